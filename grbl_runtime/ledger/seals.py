"""Seals: signed lists of where streams end.

Invariant: a record's hash covers its whole stream up to there, so a seal that is kept out of a writer's reach pins
everything that it lists. The signing key is derived from the ledger's key, and is stored nowhere.
"""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from grbl_runtime.errors import LedgerAltered, UsageError
from grbl_runtime.ledger.ledger import Ledger

Heads: TypeAlias = Mapping[str, tuple[int, str]]
"""For each stream, the position and hash of its last record."""
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Seal(BaseModel):
    """A signed statement that these streams reached these records."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    seal: Literal[1]
    """The version of this document's format."""
    ledger: Digest
    """The fingerprint of the ledger's key."""
    at: str
    key: Digest
    """The public key."""
    signature: str
    heads: dict[Annotated[str, Field(pattern=r"^[^\n\x00]+$")], tuple[Annotated[int, Field(gt=0, lt=2**63)], Digest]]

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """The seal in a file. Raises UsageError if there is none."""
        try:
            return cls.model_validate(json.loads(Path(path).read_bytes()))
        except OSError as error:
            problem = error.strerror
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc'])) or 'the document'}: {first['msg']}"
        except (ValueError, RecursionError) as error:
            problem = f"it is not JSON ({error})"
        raise UsageError(f"Cannot read a seal from {path}: {problem}. Give a file that `grbl seal` printed.")

    def check_signature(self) -> None:
        """Raises LedgerAltered unless the seal is as `key` signed it."""
        if not is_signed(self.key, self.signature, _statement(self.ledger, self.at, self.heads)):
            raise LedgerAltered("The seal does not match its signature, so it was changed after it was made.")


class Signer:
    """Signs for one ledger. Raises LedgerError if the ledger's key is not at hand."""

    def __init__(self, ledger: Ledger) -> None:
        seed = ledger.pseudonym("signing key", "1") + ledger.pseudonym("signing key", "2")
        self._key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(seed))
        self._ledger = ledger
        self.public_key = self._key.public_key().public_bytes_raw().hex()

    def sign(self, statement: str) -> str:
        return self._key.sign(statement.encode()).hex()

    def seal(self, heads: Heads) -> Seal:
        fingerprint = str(self._ledger.storage.setting("key"))
        at = datetime.fromtimestamp(self._ledger.clock(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        signature = self.sign(_statement(fingerprint, at, heads))
        return Seal(seal=1, ledger=fingerprint, at=at, key=self.public_key, signature=signature, heads=dict(heads))


def seal(ledger: Ledger) -> Seal:
    """A seal that lists every stream. It writes nothing."""
    return Signer(ledger).seal(heads(ledger))


def heads(ledger: Ledger, after: int = 0) -> Heads:
    """Where the streams end: all of them, or those that have a record whose id is above `after`."""
    # Grouping by an expression keeps SQLite on the range of ids, and off the index of all streams.
    stream, where = ("stream || ''", f"WHERE id > {after:d}") if after else ("stream", "")
    rows = ledger.storage.query(
        f"SELECT records.stream, records.seq, hash FROM (SELECT {stream} AS name, max(seq) AS last FROM records {where}"
        " GROUP BY 1) AS ends JOIN records ON records.stream = name AND records.seq = last ORDER BY 1"
    )
    return {name: (seq, hash) for name, seq, hash in rows}


def is_signed(public_key: str, signature: object, statement: str) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        key.verify(bytes.fromhex(str(signature)), statement.encode())
    except (InvalidSignature, ValueError):
        return False
    return True


def _statement(ledger: str, at: str, heads: Heads) -> str:
    lines = (f"{stream}\n{seq}\n{hash}" for stream, (seq, hash) in sorted(heads.items()))
    return "\n".join(["grbl seal 1", ledger, at, *lines])
