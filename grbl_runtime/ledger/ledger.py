"""Reading and appending records.

Invariant: a transaction commits only if every stream that it read still ends where it did. Otherwise it runs again
on the newer state. So cached folds may be stale without ever being wrong, and conversations share no lock.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any, Self, TypeVar

import orjson
from msgspec.structs import replace

from grbl_runtime.errors import GrblError, LedgerAltered, LedgerError
from grbl_runtime.ledger.async_bridge import ON_LOOP_BYTES, WouldWait, on_loop
from grbl_runtime.ledger.commits import Activity, Commit, Committer, Step
from grbl_runtime.ledger.folds import PATIENCE, Fold, FoldCache, Key, Slot
from grbl_runtime.ledger.forks import ForkAware, guard_forks
from grbl_runtime.ledger.keys import load_key
from grbl_runtime.ledger.opening import Marker, is_empty, open_storage
from grbl_runtime.ledger.records import COLUMNS, Ids, check_link, link, parse_id
from grbl_runtime.ledger.storage import Conflict, is_url
from grbl_runtime.records import Record, Row, read_record
from grbl_runtime.records.integrity import ArchivedRecord, CompactedRecord
from grbl_runtime.values import Json

F = TypeVar("F", bound=Fold)
R = TypeVar("R", bound=Record)
T = TypeVar("T")

CONFLICT_TIMEOUT = 30.0
_EMPTY_FOR = 3600.0
"""For how many seconds a stream is believed to be empty. A commit cannot tell if it was since filled and compacted."""
_jitter = random.SystemRandom()


class Transaction(Commit):
    """What one attempt has read and wants to append. Folds show its appends only after the commit."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.now = ledger, ledger.clock()
        self.expected, self.rows, self.steps = {}, [], []
        self.reads: dict[Fold, Slot] = {}
        """The folds that were read, each with its place in the cache."""
        self.added: dict[Fold, list[Record]] = {}
        """The folds that were appended to, each with its new records."""
        self._folds: dict[Key, Fold] = {}
        self._held: list[Slot] = []

    @property
    def records(self) -> list[Record]:
        """All that was appended, stream by stream."""
        return [record for records in self.added.values() for record in records]

    def read(self, kind: Callable[..., F], stream: str, *args: Hashable) -> F:
        """The fold `kind(stream, *args)`. The commit will check that it was current."""
        key = kind, stream, args
        if (fold := self._folds.get(key)) is None:
            slot = self.ledger._take(key, self._held)
            fold = self._folds[key] = slot.fold
            self.reads[fold] = slot
            if self.expected.setdefault(stream, fold.last_id) != fold.last_id:
                self.expected[stream] = -1  # Two folds of one stream disagree, so one of them is behind.
            if fold.content > ON_LOOP_BYTES and on_loop.get():
                raise WouldWait  # A rule may have to parse or index all of it.
        return fold  # type: ignore[return-value]

    def add(
        self, fold: Fold, record: R, payload: dict[str, Json] | bytes | None = None, *, tag: str | None = None
    ) -> R:
        """Append a record to a stream that this transaction has read. Returns a copy that has its id and position.

        Anything personal goes in `payload`, which may be serialised already. `tag` replaces the record's own.
        """
        if isinstance(payload, dict):
            payload = orjson.dumps(payload)
        if payload and len(payload) > ON_LOOP_BYTES and on_loop.get():
            raise WouldWait
        added = self.added.get(fold)
        seq, head = (added[-1].row.seq, added[-1].row.hash) if added else (fold.seq, fold.head)
        record = replace(record)
        self.rows.append(link(self.ledger._ids, record, fold.stream, seq, head, self.now, tag, payload))
        self.added.setdefault(fold, []).append(record)
        return record

    def at_commit(self, fold: Fold, step: Step) -> None:
        """Let the stream of a shared fold move on without making this transaction run again.

        In its place, `step` is given the fold as it stands at the commit, while other writers wait. It must be quick.
        What it returns is stored only if the transaction adds other records too, or is durable.
        """
        self.expected.pop(fold.stream, None)
        self.steps.append((self.reads[fold], step))

    def _let_go_of_reads(self) -> None:
        """Folds that were appended to are held through the commit, so that threads which share one take turns."""
        held, self._held = self._held, [slot for slot in self._held if slot.fold in self.added]
        for slot in held:
            if slot.fold not in self.added:
                self.ledger._folds.give_back(slot)


class Ledger(ForkAware):
    """Hash-chained streams in SQLite or PostgreSQL. Safe under threads, processes and forks."""

    after_commit: Callable[[], None] | None = None
    """Called after each commit for as long as it is set. It must not raise or wait."""
    _patience = PATIENCE

    def __init__(
        self, location: str | os.PathLike[str], *, create: bool = True, clock: Callable[[], float] = time.time
    ) -> None:
        """With `create`, a ledger is made where there never was one. Raises LedgerError."""
        self._marker = Marker(location) if create and location != ":memory:" else None
        self.storage = self._marker.open() if self._marker else open_storage(location, create)
        self.location = location if is_url(location) else Path(location).absolute()
        """What another process opens. Unlike `storage.name`, it may hold a password."""
        self.clock = clock
        self._reset()
        guard_forks(self)
        if self._marker and not is_empty(self.storage):
            self._mark()

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` and commit what it appended, all or nothing.

        `work` may run several times, so it has no other effect. Read folds there and nowhere else.
        """
        tries, deadline = 0, 0.0
        while True:
            try:
                return self._attempt(work)
            except Conflict:
                self.activity.conflicts += 1
            except LedgerError:
                self.activity.failures += 1
                raise
            tries, deadline = tries + 1, deadline or time.monotonic() + CONFLICT_TIMEOUT
            if tries > 1:  # At first it was most likely only this process's cache that was behind.
                if on_loop.get():
                    raise WouldWait
                if time.monotonic() > deadline:
                    self.activity.failures += 1
                    raise LedgerError(f"Other writers kept the ledger busy for {CONFLICT_TIMEOUT:.0f} s.")
                time.sleep(_jitter.uniform(0, min(tries, 10) / 2000))

    def warm(self, kind: Callable[[str], Fold], stream: str) -> None:
        """Build a large fold now, so that the transaction which first reads it holds no other fold meanwhile."""
        if not self._folds.get((kind, stream, ())):
            self._load((kind, stream, ()))

    def grown(self, stream: str, seq: int) -> bool:
        """Whether the stream goes on past this position."""
        found = self.storage.query("SELECT 1 FROM records WHERE stream = ? AND seq > ? LIMIT 1", [stream, seq])
        return bool(list(found))

    def archived(self, stream: str) -> ArchivedRecord | None:
        """The record that stands for the start of the stream, if that was archived."""
        found = self._select("stream = ? AND kind = 'archived' ORDER BY seq DESC LIMIT 1", [stream])
        return next(iter([*ArchivedRecord.among(found)] or self.compacted(stream)), None)

    def compacted(self, stream: str) -> list[ArchivedRecord]:
        """For each time that nothing was left of the stream, newest first, the stub with which it goes on."""
        if not (tags := CompactedRecord.prefixes(stream)):
            return []
        found = CompactedRecord.among(self._select("tag IN (?, ?, ?, ?, ?)", tags))
        stubs = [each.restored()[stream] for each in found if stream.removeprefix(each.prefix) in each.names]
        return sorted(stubs, key=lambda stub: -stub.through)

    def get(self, id: str) -> Record | None:
        """The record with this id."""
        return next(iter(list(self._select("id = ?", [parse_id(id)]))), None)

    def stream(self, stream: str, *, after: int = 0) -> Iterator[Record]:
        """One stream's records in order."""
        return self._select("stream = ? AND seq > ? ORDER BY seq", [stream, after])

    def backwards(self, stream: str, *, start: int = 2**62) -> Iterator[Record]:
        """One stream's records from position `start`, or the end, back to the first."""
        return self._select("stream = ? AND seq <= ? ORDER BY seq DESC", [stream, start])

    def streams(self, prefix: str = "") -> Iterator[Record]:
        """The records of all streams whose names start with `prefix`, stream by stream."""
        return self._select("stream >= ? AND stream < ? ORDER BY stream, seq", [prefix, prefix + "\U0010ffff"])

    def find(
        self,
        *,
        tag: str | None = None,
        kind: str | None = None,
        prefix: str = "",
        since: float | None = None,
        before: str | None = None,
        newest_first: bool = False,
        limit: int | None = None,
    ) -> Iterator[Record]:
        """Records in order of id, which is the order of writing up to the skew between hosts' clocks.

        Only `tag` and `before` (an id) use an index. `prefix` is the start of a stream's name.
        """
        filters = {
            "tag = ?": tag,
            "kind = ?": kind,
            f"substr(stream, 1, {len(prefix)}) = ?": prefix,
            "at >= ?": None if since is None else int(since * 1e6),
            "id < ?": None if before is None else parse_id(before),
        }
        used = {clause: value for clause, value in filters.items() if value is not None}
        order = f" ORDER BY id {'DESC' if newest_first else 'ASC'}" + ("" if limit is None else f" LIMIT {limit:d}")
        return self._select(" AND ".join(used) + order, list(used.values()))

    def pseudonym(self, purpose: str, name: str | bytes) -> str:
        """A keyed digest: stable within this ledger, and meaningless to anyone without its key."""
        digest = self._keyed.copy()
        digest.update(f"{purpose}\n".encode())
        digest.update(name if isinstance(name, bytes) else name.encode("utf-8", "surrogatepass"))
        return digest.hexdigest()

    def close(self) -> None:
        self.storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def after_fork(self, *, child: bool) -> None:
        if child:
            self._reset()  # Another thread may have been half-way through a fold, and ids and salts must differ.

    @cached_property
    def _keyed(self) -> blake2b:
        return blake2b(key=load_key(self.storage), digest_size=16)

    def _reset(self) -> None:
        self.activity = Activity()
        self._folds = FoldCache()
        self._ids = Ids()
        self._committer = Committer(self.storage, self._ids, self.activity)

    def _select(self, where: str, params: list[Any]) -> Iterator[Record]:
        with closing(self.storage.query(f"SELECT {COLUMNS} FROM records WHERE {where}", params)) as rows:
            for row in rows:
                yield read_record(tuple.__new__(Row, row))

    def _attempt(self, work: Callable[[Transaction], T]) -> T:
        txn = Transaction(self)
        try:
            try:
                result = work(txn)
            except GrblError:
                txn.added.clear()
                self._confirm(txn)
                raise
            if txn.rows or txn.durable:
                self._commit(txn)
            else:
                self._confirm(txn)
            return result
        finally:
            for slot in txn._held:
                self._folds.give_back(slot)

    def _commit(self, txn: Transaction) -> None:
        for fold in txn.reads:
            if not fold.last_id and fold.seq:
                self._restore(txn)
        if len(txn._held) > len(txn.added):
            txn._let_go_of_reads()
        try:
            self._committer.commit(txn)
        except Conflict:
            self._mark_stale(txn)
            raise
        if on_loop.get():
            on_loop.set(False)  # Something is written now, so the caller must not be started again.
        for fold, records in txn.added.items():
            slot = txn.reads[fold]
            try:
                slot.fold = fold.after(records)
            except BaseException:
                self._folds.discard(slot.key)
                raise
        if self._marker:
            self._mark()
        if notify := self.after_commit:
            notify()

    def _mark(self) -> None:
        marker, self._marker = self._marker, None
        if marker:
            marker.write(self.storage)

    def _confirm(self, txn: Transaction) -> None:
        """Raise Conflict unless what the transaction read is current, or its steps accept what is."""
        txn._let_go_of_reads()
        if txn.reads and self._mark_stale(txn):
            raise Conflict
        for slot, step in txn.steps:
            step(self._take(slot.key, []).fold)

    def _mark_stale(self, txn: Transaction) -> bool:
        """Mark the folds that are behind the database. Returns whether a stream has moved that had to stay."""
        heads = self.storage.heads([fold.stream for fold in txn.reads])
        for fold, slot in txn.reads.items():
            if heads[fold.stream] != fold.last_id:
                slot.stale = True
        return any(heads[stream] != head for stream, head in txn.expected.items())

    def _take(self, key: Key, held: list[Slot]) -> Slot:
        """The slot of a fold that is as current as is known. Unless it is shared, it is locked and added to `held`."""
        slot = self._folds.get(key) or self._load(key)
        slot.used = True
        if not slot.fold.shared:
            while not (slot.lock.acquire(False) or slot.wait(self._patience)):
                slot = self._load(key, replacing=slot)
            slot.turns += 1
            held.append(slot)
        if slot.stale or (not slot.fold.last_id and abs(self.clock() - slot.checked) > _EMPTY_FOR):
            self._refresh(slot)
        return slot

    def _load(self, key: Key, replacing: Slot | None = None) -> Slot:
        return self._folds.admit(Slot(key, self._build(key), self.clock()), replacing)

    def _build(self, key: Key) -> Fold:
        kind, stream, args = key
        fold = kind(stream, *args)
        if self.storage.heads([stream])[stream]:
            if fold.resumes:
                self._skip_ahead(fold)
            fold = fold.after(self._following(fold))
        if not fold.seq and (stub := self._stub(stream)):
            fold.advance(stub)
            fold.last_id = 0  # To read is not to write, so the stream is empty until a commit restores it.
        return fold

    def _stub(self, stream: str) -> ArchivedRecord | None:
        """The record with which a compacted stream goes on. It is not stored."""
        for stub in self.compacted(stream):
            link(self._ids, stub, stream, stub.through, stub.previous, self.clock())
            return stub
        return None

    def _restore(self, txn: Transaction) -> None:
        """Store the stubs of the compacted streams that the transaction read, and have it run again on those."""
        for fold, slot in txn.reads.items():
            if not fold.last_id:
                slot.stale = True
                if stub := self._stub(fold.stream):
                    with suppress(Conflict):  # Another thread or process was first.
                        self.storage.insert([stub.row], {fold.stream: 0}, False)
        raise Conflict

    def _skip_ahead(self, fold: Fold) -> None:
        newest, found = None, False
        for record in _rationed(self.backwards(fold.stream)):
            if found:
                fold.move_to(record.row)
                return
            newest = newest or record
            found = fold.starts_at(record, newest)

    def _refresh(self, slot: Slot) -> None:
        """Catch a fold up. Raises LedgerAltered if the database no longer holds the record at which it stands."""
        slot.stale, slot.checked = False, self.clock()
        try:
            fold = slot.fold
            if fold.last_id and self._holds(fold):
                slot.fold = fold.after(self._following(fold))
            elif not fold.last_id or ((archived := self.archived(fold.stream)) and archived.through >= fold.seq):
                slot.fold = self._build(slot.key)
            else:
                raise LedgerAltered(
                    f"The ledger {self.storage.name} has lost records that this process has read: it was restored or "
                    "cut short. Run `grbl verify --seal FILE`, then restart the process.",
                    stream=fold.stream,
                    seq=fold.seq,
                )
        except BaseException:
            slot.stale = True
            raise

    def _holds(self, fold: Fold) -> bool:
        found = self.storage.query("SELECT hash FROM records WHERE stream = ? AND seq = ?", [fold.stream, fold.seq])
        return list(found) == [(fold.head,)]

    def _following(self, fold: Fold) -> Iterator[Record]:
        """The records after a fold's position, each checked against the one before."""
        seq, head = fold.seq, fold.head
        for record in _rationed(self.stream(fold.stream, after=seq)):
            if record.row.seq > seq + 1 and (archived := self.archived(fold.stream)):
                seq, head = archived.through, archived.previous
            check_link(record.row, seq, head)
            seq, head = record.row.seq, record.row.hash
            yield record


def _rationed(records: Iterator[Record]) -> Iterator[Record]:
    """The records, but only a few milliseconds' worth on an event loop."""
    left = ON_LOOP_BYTES
    for record in records:
        left -= 512 + len(record.row.payload or "")
        if left < 0 and on_loop.get():
            raise WouldWait
        yield record
