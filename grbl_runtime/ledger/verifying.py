"""Re-hashing a whole ledger. Nothing here writes, and nothing here needs the ledger's key."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn, TypeAlias, TypeGuard

from grbl_runtime.errors import GrblError, LedgerAltered
from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.keys import has_key, is_keyed
from grbl_runtime.ledger.ledger import Ledger
from grbl_runtime.ledger.records import GENESIS, check_link
from grbl_runtime.ledger.seals import Heads, Seal, Signer, is_signed
from grbl_runtime.ledger.storage import CHECKPOINTS, COMPACTED, Progress, all_rows
from grbl_runtime.records import Record, Row, read_record
from grbl_runtime.records.integrity import ArchivedRecord, CheckpointRecord, CompactedRecord, ErasedRecord

Removal: TypeAlias = ErasedRecord | ArchivedRecord | CompactedRecord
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
    archived: int = 0
    """Records that were moved to archives, on the record, and so were not checked."""


def verify(
    ledger: Ledger,
    seal: Seal | None = None,
    *,
    key: str | None = None,
    progress: Progress | None = None,
    with_archives: bool = False,
) -> Verified:
    """Check every record, and that the ledger still holds all that its checkpoints and `seal` list.

    `key` is the public key that must have signed. Left out, it is the ledger's own if its key is at hand, and
    otherwise the seal's. `with_archives` is for a copy into which the archived records were put back.
    Raises LedgerAltered, naming the first bad record in the order of streams.
    """
    if key is None and is_keyed(ledger.storage) and has_key(ledger.storage):
        key = Signer(ledger).public_key
    if seal:
        check_seal(ledger, seal, key := key or seal.key)

    chains = _Chains(ledger, key, with_archives)
    chains.walk(all_rows(ledger.storage, "stream, seq", progress))
    if seal:
        if seal.heads.keys() == {CHECKPOINTS}:
            _check_short_seal(ledger, seal)
        check_heads(ledger, seal.heads, f"the seal of {seal.at}")
    for checkpoint in CheckpointRecord.among(ledger.stream(CHECKPOINTS)):
        try:
            check_heads(ledger, checkpoint.heads, f"checkpoint {checkpoint.id}")
        except OverflowError:
            _refuse(checkpoint.row, "is not a checkpoint")
    ledger.storage.audit()
    return Verified(chains.records, chains.streams, chains.erased, seal.at if seal else None, key, chains.archived)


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
    """One pass over the records. It remembers only the stream that it is in, and the streams that were compacted."""

    def __init__(self, ledger: Ledger, key: str | None, with_archives: bool) -> None:
        self._ledger, self.key, self._with_archives = ledger, key, with_archives
        self.records = self.streams = self.erased = self.archived = 0
        self._missing: dict[int, int] = {}
        """The ids and positions of this stream's lost payloads that no `erased` record has named yet."""
        self._unlinked: Row | None = None
        """This stream's first row, if its position is not 1 and no `archived` record has accounted for that yet."""
        self._compacted = {
            stream: stub.through
            for record in CompactedRecord.among(ledger.stream(COMPACTED))
            for stream, stub in record.restored().items()
        }
        """Where each compacted stream ended, unless the pass has since met it at that position or beyond."""

    def walk(self, rows: Iterable[Row]) -> None:
        last = None
        for row in rows:
            note = read_record(row) if row.kind in ("erased", "archived", "compacted") else None
            if last is None or row.stream != last.stream:
                self._end_stream(last)
                self.streams += 1
                if row.seq <= self._compacted.get(row.stream, 0) and not self._with_archives:
                    _refuse(row, "takes the place of one that was compacted, and hides what its stub said")
                if row.seq == 1:
                    _check(row, 0, GENESIS)
                else:
                    self._unlinked = row
            else:
                _check(row, last.seq, note.previous if _is_restored(note) else last.hash)
            if row.payload is None and row.commitment is not None:
                self._missing[row.id] = row.seq
            if isinstance(note, Removal):
                self._account_for(note)
            last = row
            self.records += 1
        self._end_stream(last)
        self.archived += sum(self._compacted.values())

    def _account_for(self, record: Removal) -> None:
        check_signed(self._ledger, record, self.key)
        if isinstance(record, ErasedRecord):
            try:
                self.erased += sum(self._missing.pop(int(id, 16), None) is not None for id in record.records)
            except ValueError:
                _refuse(record.row, "does not say what it erased")
        elif isinstance(record, ArchivedRecord) and self._unlinked and self._unlinked.seq == record.through + 1:
            _check(self._unlinked, record.through, record.previous)
            self._unlinked, self.archived = None, self.archived + record.through

    def _end_stream(self, last: Row | None) -> None:
        if self._unlinked:
            _check(self._unlinked, 0, GENESIS)
        if last and self._missing:
            _refuse(last._replace(seq=min(self._missing.values())), "has lost its payload, and no erasure is on record")
        if last and self._compacted.get(last.stream, 0) <= last.seq:
            self._compacted.pop(last.stream, None)


def check_signed(ledger: Ledger, record: Removal, key: str | None) -> None:
    """Raise LedgerAltered unless `key` signed the record, or the one that it was restored from."""
    if _is_restored(record):
        signed = record in ledger.compacted(record.stream)
    else:
        signed = not key or is_signed(key, record.signature, record.statement(record.stream))
    if not signed:
        _refuse(record.row, f"claims that records were {record.kind}, which the ledger's key did not sign")


def _is_restored(record: Record | None) -> TypeGuard[ArchivedRecord]:
    """Whether it is a stub that goes on from the `compacted` record which lists its stream."""
    return isinstance(record, ArchivedRecord) and not record.signature


def _check(row: Row, seq: int, previous: str) -> None:
    try:
        check_link(row, seq, previous)
    except (AttributeError, TypeError):
        _refuse(row, "has a column of the wrong type")


def _check_short_seal(ledger: Ledger, seal: Seal) -> None:
    """Such a seal pins streams through the checkpoints before it, so it shows nothing once they have all left."""
    if ledger.archived(CHECKPOINTS) and next(ledger.stream(CHECKPOINTS)).seq > seal.heads[CHECKPOINTS][0]:
        raise LedgerAltered(
            f"The checkpoints that the seal of {seal.at} rests on were archived. Give --archive, or a newer seal."
        )


def check_seal(ledger: Ledger, seal: Seal, key: str) -> None:
    """Raise LedgerAltered unless `key` signed the seal, for this ledger."""
    seal.check_signature()
    if seal.ledger != ledger.storage.setting("key"):
        raise LedgerAltered("The seal is of another ledger, or the key fingerprint in this one was changed.")
    if seal.key != key:
        raise LedgerAltered(f"The seal was signed by the key {seal.key}, not by {key}.")


def check_heads(ledger: Ledger, heads: Heads, listed_by: str) -> None:
    """Raise LedgerAltered unless the ledger holds each of these records, or says that it was archived."""
    for stream, found in look_up(ledger, {stream: seq for stream, (seq, _) in heads.items()}):
        seq, hash = heads[stream]
        if found is None and (archived := ledger.archived(stream)) and archived.through >= seq:
            found = archived.previous if archived.through == seq and not _is_restored(archived) else hash
        if found is None:
            ((last,),) = ledger.storage.query("SELECT coalesce(max(seq), 0) FROM records WHERE stream = ?", [stream])
            loss = f"ends at record {last}" if last else "is gone"
            message = (
                f"Record {last + 1} of stream {stream} is missing: the stream {loss}, and {listed_by} lists {seq}."
            )
            raise LedgerAltered(message, stream=stream, seq=last + 1)
        if found != hash:
            raise LedgerAltered(
                f"Record {seq} of stream {stream} hashes to {found[:8]}…, but {listed_by} lists {hash[:8]}…. "
                "The stream was rewritten at or before that record.",
                stream=stream,
                seq=seq,
            )


def look_up(ledger: Ledger, positions: Mapping[str, int]) -> Iterator[tuple[str, str | None]]:
    """Each stream, with the hash that the ledger has at the given position in it."""
    for batch in batched(positions.items(), _LOOKUPS):
        sql = (
            f"WITH wanted (name, place) AS (VALUES {', '.join(['(?, ?)'] * len(batch))})"
            " SELECT stream, hash FROM wanted JOIN records ON stream = name AND seq = place"
        )
        found = dict(ledger.storage.query(sql, [part for position in batch for part in position]))
        yield from ((stream, found.get(stream)) for stream, _ in batch)


def _refuse(row: Row, problem: str) -> NoReturn:
    raise LedgerAltered(f"Record {row.seq} of stream {row.stream} {problem}.", stream=row.stream, seq=row.seq) from None
