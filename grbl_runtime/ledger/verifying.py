"""Re-hashing a whole ledger. Nothing here writes, and nothing here needs the ledger's key."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NoReturn

import orjson

from grbl_runtime.errors import GrblError, LedgerAltered
from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.keys import has_key, is_keyed
from grbl_runtime.ledger.ledger import Ledger
from grbl_runtime.ledger.records import COLUMNS, GENESIS, check_link
from grbl_runtime.ledger.seals import Heads, Seal, Signer, erasure_statement, is_signed
from grbl_runtime.ledger.storage import CHECKPOINTS, Progress
from grbl_runtime.records import Row

_LOOKUPS = 200


@dataclass(frozen=True, slots=True)
class Verified:
    """What a ledger that passed holds."""

    records: int
    streams: int
    erased: int
    """Payloads that are gone, each named by an `erased` record."""
    sealed_at: str | None
    """When the seal that it was held against was made."""
    key: str | None
    """The public key that signatures were checked with. None if there was neither a seal nor a key."""


def verify(
    ledger: Ledger, seal: Seal | None = None, *, key: str | None = None, progress: Progress | None = None
) -> Verified:
    """Check every record, and that the ledger still holds all that its checkpoints and `seal` list.

    `key` is the public key that must have signed. Left out, it is the ledger's own if its key is at hand, and
    otherwise the seal's. Raises LedgerAltered, naming the first bad record in the order of streams.
    """
    if key is None and is_keyed(ledger.storage) and has_key(ledger.storage):
        key = Signer(ledger).public_key
    if seal:
        check_seal(ledger, seal, key := key or seal.key)

    chains = _Chains(key)
    chains.walk(ledger, progress or (lambda done: None))
    if seal:
        check_heads(ledger, seal.heads, f"the seal of {seal.at}")
    for checkpoint in ledger.stream(CHECKPOINTS):
        try:
            check_heads(ledger, checkpoint.facts["heads"], f"checkpoint {checkpoint.id}")
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            _refuse(checkpoint.row, "is not a checkpoint")
    ledger.storage.audit()
    return Verified(chains.records, chains.streams, chains.erased, seal.at if seal else None, key)


@contextmanager
def naming_damage(ledger: Ledger) -> Iterator[None]:
    """Turn an unforeseen error into LedgerAltered, if the ledger does not verify.

    Reports read records without hashing them, so a damaged one can break them in any way.
    """
    try:
        yield
    except GrblError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        verify(ledger)
        raise


class _Chains:
    """One pass over the records. It remembers only the stream that it is in."""

    def __init__(self, key: str | None) -> None:
        self.key = key
        self.records = self.streams = self.erased = 0
        self._missing: dict[int, int] = {}
        """The ids and positions of this stream's lost payloads that no `erased` record has named yet."""

    def walk(self, ledger: Ledger, progress: Progress) -> None:
        last = Row(0, "", 0, "", 0, None, "", None, None, GENESIS)
        with closing(ledger.storage.query(f"SELECT {COLUMNS} FROM records ORDER BY stream, seq")) as rows:
            for row in map(Row._make, rows):
                starts = row.stream != last.stream or not self.records
                if starts:
                    self._end_stream(last.stream)
                    self.streams += 1
                try:
                    check_link(row, *((0, GENESIS) if starts else (last.seq, last.hash)))
                except (AttributeError, TypeError):
                    _refuse(row, "has a column of the wrong type")
                if row.payload is None and row.commitment is not None:
                    self._missing[row.id] = row.seq
                if row.kind == "erased":
                    self._account_for(row)
                last = row
                self.records += 1
                if not self.records % 4096:
                    progress(self.records)
        self._end_stream(last.stream)
        progress(self.records)

    def _account_for(self, row: Row) -> None:
        try:
            facts = orjson.loads(row.facts)
            ids = [int(id, 16) for id in facts["records"]]
        except (LookupError, TypeError, ValueError):
            _refuse(row, "does not say what it erased")
        statement = erasure_statement(row.stream, facts["records"])
        if self.key and not is_signed(self.key, facts.get("signature"), statement):
            _refuse(row, "claims an erasure that the ledger's key did not sign")
        self.erased += sum(self._missing.pop(id, None) is not None for id in ids)

    def _end_stream(self, stream: str) -> None:
        for seq in self._missing.values():
            message = f"Record {seq} of stream {stream} has lost its payload, and no erasure is on record."
            raise LedgerAltered(message, stream=stream, seq=seq)


def check_seal(ledger: Ledger, seal: Seal, key: str) -> None:
    """Raise LedgerAltered unless `key` signed the seal, for this ledger."""
    seal.check_signature()
    if seal.ledger != ledger.storage.setting("key"):
        raise LedgerAltered("The seal is of another ledger, or the key fingerprint in this one was changed.")
    if seal.key != key:
        raise LedgerAltered(f"The seal was signed by the key {seal.key}, not by {key}.")


def check_heads(ledger: Ledger, heads: Heads, witness: str) -> None:
    """Raise LedgerAltered unless the ledger holds each of these records."""
    for stream, seq, hash, found in _look_up(ledger, heads):
        if found is None:
            ((last,),) = ledger.storage.query("SELECT coalesce(max(seq), 0) FROM records WHERE stream = ?", [stream])
            loss = f"ends at record {last}" if last else "is gone"
            message = f"Record {last + 1} of stream {stream} is missing: the stream {loss}, and {witness} lists {seq}."
            raise LedgerAltered(message, stream=stream, seq=last + 1)
        if found != hash:
            raise LedgerAltered(
                f"Record {seq} of stream {stream} hashes to {found[:8]}…, but {witness} lists {hash[:8]}…. "
                "The stream was rewritten at or before that record.",
                stream=stream,
                seq=seq,
            )


def _look_up(ledger: Ledger, heads: Heads) -> Iterator[tuple[str, int, str, str | None]]:
    """Each head, with the hash that the ledger has in its place."""
    for batch in batched(heads.items(), _LOOKUPS):
        sql = (
            f"WITH wanted (name, place) AS (VALUES {', '.join(['(?, ?)'] * len(batch))})"
            " SELECT stream, hash FROM wanted JOIN records ON stream = name AND seq = place"
        )
        found = dict(ledger.storage.query(sql, [part for stream, (seq, _) in batch for part in (stream, seq)]))
        yield from ((stream, seq, hash, found.get(stream)) for stream, (seq, hash) in batch)


def _refuse(row: Row, problem: str) -> NoReturn:
    raise LedgerAltered(f"Record {row.seq} of stream {row.stream} {problem}.", stream=row.stream, seq=row.seq) from None
