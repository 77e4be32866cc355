"""Changing protected text.

Invariant: protected text changes here and nowhere else: expressly, under a name and a reason, with the stewards'
quorum if there are stewards, and never where it is eternity.
"""

import base64
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from difflib import unified_diff
from itertools import product

import yaml
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from grbl_runtime.errors import AmendmentError, UsageError
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.guards.constitution.policy import PolicyState, file_digest, policy_of, record_of, text_of
from grbl_runtime.guards.constitution.protection import changed_parts, narrows_origin, protected_hash
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.packs.first_wording import as_ratified
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.stewards import Stewards
from grbl_runtime.ledger import Ledger, Transaction
from grbl_runtime.records.policy import ConstitutionRecord
from grbl_runtime.values import Json


@dataclass(frozen=True)
class Change:
    part: str
    before: Json
    after: Json
    final: bool
    """It can never change again."""


@dataclass(frozen=True)
class Amendment:
    """A proposed change to protected text."""

    constitution: Constitution
    follows: ConstitutionRecord
    """The ratification that it would replace."""
    changes: list[Change]
    stewards: Stewards | None
    """Those in office now, whose quorum it needs."""

    @property
    def version(self) -> int:
        return self.follows.version + 1

    @property
    def statement(self) -> bytes:
        """What a steward signs. It names the text that is replaced, so a signature works once, in one ledger."""
        return f"grbl amendment\n{self.follows.row.hash}\n{protected_hash(self.constitution)}\n".encode()

    def sign(self, private_key: bytes, passphrase: Callable[[], str] = str) -> str:
        """A steward's signature, from an OpenSSH Ed25519 private key. Raises UsageError."""
        try:
            try:
                key = load_ssh_private_key(private_key, None)
            except TypeError:  # It is encrypted.
                key = load_ssh_private_key(private_key, passphrase().encode())
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            raise UsageError(f"Cannot read the private key ({error}). Check the file and its passphrase.") from None
        signature = base64.b64encode(key.sign(self.statement)).decode() if isinstance(key, Ed25519PrivateKey) else ""
        if not self.signers([signature]):
            raise UsageError("That key belongs to none of the stewards in the ratified text.")
        return signature

    def signers(self, signatures: Iterable[str]) -> dict[str, str]:
        """The stewards who made these signatures."""
        signed = {}
        if self.stewards:
            for signature, name in product(signatures, self.stewards.keys):
                with suppress(InvalidSignature, ValueError):
                    self.stewards.public_key(name).verify(base64.b64decode(signature), self.statement)
                    signed[name] = signature.strip()
        return signed


def propose(ledger: Ledger, constitution: Constitution) -> Amendment:
    """Compare with what is ratified. Raises AmendmentError if eternity text would change."""
    law = policy_of(ledger, constitution.name).ratification
    if law is None:
        raise AmendmentError(f"{constitution.name} has never started on this ledger. Its first start ratifies it.")
    ratified, constitution = text_of(law), as_ratified(constitution, law.text, only_eternity=True)
    changes = []
    for name, (before, after) in changed_parts(ratified, constitution).items():
        if before.final and not (name == "origin" and after.text and narrows_origin(before.text, after.text)):
            reason = f"{', '.join(before.frozen_by)} depends on it" if before.frozen_by else "it is eternity text"
            raise AmendmentError(f"{name} cannot change: {reason}, and eternity is final.")
        changes.append(Change(name, before.text, after.text, after.final))
    return Amendment(constitution, law, changes, ratified.stewards)


def ratify(ledger: Ledger, amendment: Amendment, *, by: str, why: str, signatures: Iterable[str] = ()) -> None:
    """Make it the law, for every process at its next call. Raises AmendmentError."""
    if not why.strip():
        raise UsageError("An amendment goes on the record with its reason: give `why`.")
    if not amendment.changes:
        raise AmendmentError("The protected text is unchanged, so there is nothing to amend.")
    signed, stewards = amendment.signers(signatures), amendment.stewards
    if stewards and len(signed) < stewards.quorum:
        missing = ", ".join(name for name in stewards.keys if name not in signed)
        raise AmendmentError(
            f"It has {len(signed)} of the {stewards.quorum} stewards' signatures that it needs. "
            f"Yet to sign this very text, with `grbl amend --sign KEYFILE`: {missing}."
        )
    record = record_of(
        amendment.constitution,
        file=file_digest(amendment.constitution),
        ratifies=[protected_hash(amendment.constitution)],
        version=amendment.version,
        by=named(by),
        why=readable(why),
        signatures=signed,
    )

    def commit(txn: Transaction) -> None:
        state = txn.read(PolicyState, amendment.follows.stream)
        if state.ratification is None or state.ratification.id != amendment.follows.id:
            raise AmendmentError("Another amendment was ratified meanwhile. Look at the change again.")
        txn.add(state, record)
        txn.durable = True

    ledger.transact(commit)


def difference(before: Json, after: Json) -> list[str]:
    """A unified diff of two texts, as YAML."""
    return list(unified_diff(as_yaml(before).splitlines(), as_yaml(after).splitlines(), lineterm=""))[2:]


def as_yaml(text: Json) -> str:
    dumped = "" if text is None else yaml.safe_dump(text, sort_keys=False, allow_unicode=True, width=200)
    return dumped.removesuffix("...\n").strip()
