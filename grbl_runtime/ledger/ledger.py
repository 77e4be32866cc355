"""Reading and appending records.

Invariant: a transaction commits only if every stream that it read still ends where it did. Otherwise it runs again
on the newer state. So cached folds may be stale without ever being wrong, and writers share no lock.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, suppress
from functools import cache, cached_property, partial
from hashlib import blake2b
from importlib import import_module
from itertools import compress
from operator import attrgetter
from typing import Any, Self, TypeVar

import orjson

from grbl_runtime.errors import GrblError, LedgerError, UsageError
from grbl_runtime.ledger.async_bridge import WouldWait, on_loop
from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.folds import Fold, FoldCache
from grbl_runtime.ledger.forks import guard_forks
from grbl_runtime.ledger.keys import load_key
from grbl_runtime.ledger.records import COLUMNS, Ids, chain_hash, check_link, commit_to, parse_id, salts
from grbl_runtime.ledger.sqlite import SQLiteStorage
from grbl_runtime.ledger.storage import Conflict, Storage, is_url
from grbl_runtime.records import Record, Row, read_record
from grbl_runtime.values import Json

F = TypeVar("F", bound=Fold)
R = TypeVar("R", bound=Record)
T = TypeVar("T")

CONFLICT_TIMEOUT = 30.0

_new_row: Callable[[tuple[Any, ...]], Row] = partial(tuple.__new__, Row)
_row_of = attrgetter("row")


class Transaction:
    """What one attempt has read and wants to append. Folds show its appends only after the commit."""

    __slots__ = ("durable", "heads", "ledger", "now", "reads", "records")

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.now = ledger.clock()
        self.durable = False
        """Set this to have the commit synced to disk."""
        self.reads: dict[Fold, int] = {}
        self.heads: dict[Fold, tuple[int, str]] = {}
        self.records: list[Record] = []

    def read(self, kind: Callable[..., F], stream: str, *args: Hashable) -> F:
        """The fold `kind(stream, *args)`. The commit will check that it was current."""
        key, folds = (kind, stream, args), self.ledger._folds
        fold: F = folds.get(key) or self.ledger._load(kind, stream, args)  # type: ignore[assignment]
        if fold not in self.reads:
            self.reads[fold] = fold.seq
            folds.move_to_end(key)
        return fold

    def add(
        self, fold: Fold, record: R, payload: dict[str, Json] | bytes | None = None, *, tag: str | None = None
    ) -> R:
        """Append a record to a stream that this transaction has read. Returns a copy that has its id and position.

        Anything personal goes in `payload`, which may be serialised already. `tag` replaces the record's own.
        """
        record = record.replace()
        record.row = self._next_row(fold, record.kind, record.encode(), payload, tag or record.tag)
        self.records.append(record)
        return record

    def append(
        self,
        fold: Fold,
        kind: str,
        facts: dict[str, Json],
        payload: dict[str, Json] | bytes | None = None,
        *,
        tag: str | None = "",
    ) -> Record:
        """Going away: use `add`."""
        row = self._next_row(fold, kind, orjson.dumps(facts).decode(), payload, kind if tag == "" else tag)
        self.records.append(read_record(row))
        return self.records[-1]

    def _next_row(
        self, fold: Fold, kind: str, facts: str, payload: dict[str, Json] | bytes | None, tag: str | None
    ) -> Row:
        ledger, stream = self.ledger, fold.stream
        seq, previous = self.heads.get(fold) or (fold.seq, fold.head)
        stored = commitment = None
        if payload is not None:
            stored = next(ledger._salts) + (payload if type(payload) is bytes else orjson.dumps(payload)).decode()
            commitment = commit_to(stored)
        id, at = ledger._ids.next(), int(self.now * 1e6)
        seq += 1
        hash = chain_hash(previous, id, stream, seq, kind, at, tag, facts, commitment)
        self.heads[fold] = seq, hash
        return _new_row((id, stream, seq, kind, at, tag, facts, commitment, stored, hash))


class Ledger:
    """Hash-chained streams in SQLite or PostgreSQL. Safe under threads, processes and forks."""

    after_commit: Callable[[], None] | None = None
    """Called after each commit for as long as it is set. It must not raise or wait."""

    def __init__(
        self, location: str | os.PathLike[str], *, create: bool = True, clock: Callable[[], float] = time.time
    ) -> None:
        self.storage = _open_storage(location, create)
        self.clock = clock
        self._insert = self.storage.insert
        self._reset()
        guard_forks(self)

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` and commit what it appended, all or nothing.

        `work` may run several times, so it has no other effect. It runs under the lock that guards the folds: read
        them there and nowhere else, and wait for nothing.
        """
        try:
            return self._attempt(work)
        except Conflict:
            if on_loop.get():
                raise WouldWait from None
        with suppress(Conflict):  # Mostly it was only this process's cache that was behind, and is no longer.
            return self._attempt(work)
        from tenacity import RetryError, Retrying, retry_if_exception_type, stop_after_delay, wait_random_exponential

        def alone() -> T:
            with self._lock:  # Held through the commit, so that only other processes can get in the way again.
                return self._attempt(work)

        try:
            return Retrying(
                retry=retry_if_exception_type(Conflict),
                wait=wait_random_exponential(0.0005, max=0.02),
                stop=stop_after_delay(CONFLICT_TIMEOUT),
            )(alone)
        except RetryError:
            raise LedgerError(f"Other writers kept the ledger busy for {CONFLICT_TIMEOUT:.0f} s.") from None

    def warm(self, kind: Callable[[str], Fold], stream: str) -> None:
        """Build a large fold without the lock, so that the transaction which first reads it keeps no other waiting."""
        if (kind, stream, ()) not in self._folds:
            self._load(kind, stream, ())

    def grown(self, stream: str, seq: int) -> bool:
        """Whether the stream goes on past this position."""
        return bool(self.storage.query_one(_grown_sql(1), (stream, seq))[0])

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
        digest.update(name if isinstance(name, bytes) else name.encode(errors="surrogatepass"))
        return digest.hexdigest()

    def close(self) -> None:
        self.storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def before_fork(self) -> None:
        import_module("tenacity")  # A child would wait for ever for an import that another thread had begun.

    def after_fork(self, *, child: bool) -> None:
        if child:
            self._reset()  # Another thread may have been half-way through a fold, and ids and salts must differ.

    @cached_property
    def _keyed(self) -> blake2b:
        return blake2b(key=load_key(self.storage), digest_size=16)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._folds = FoldCache()
        self._ids = Ids()
        self._salts = salts()

    def _select(self, where: str, params: list[Any]) -> Iterator[Record]:
        with closing(self.storage.query(f"SELECT {COLUMNS} FROM records WHERE {where}", params)) as rows:
            for row in rows:
                yield read_record(_new_row(row))

    def _attempt(self, work: Callable[[Transaction], T]) -> T:
        lock, may_block = self._lock, not on_loop.get()
        if not lock.acquire(False):
            if not may_block:
                raise WouldWait
            if not lock.acquire(timeout=CONFLICT_TIMEOUT):
                raise LedgerError(f"Cannot use the ledger {self.storage.name}: an earlier transaction is stuck.")
        try:
            txn = Transaction(self)
            try:
                result = work(txn)
            except GrblError:
                self._confirm(txn)
                raise
            if not txn.records:
                self._confirm(txn)
                return result
        finally:
            lock.release()

        unmoved: list[str | int] = []
        for fold, seq in txn.reads.items():
            if fold not in txn.heads:
                unmoved += fold.stream, seq + 1
        try:
            self._insert(list(map(_row_of, txn.records)), unmoved, txn.durable)
        except Conflict:
            if may_block:
                with lock:
                    self._confirm(txn)
            raise

        if not may_block:
            on_loop.set(False)  # Something is written now, so the caller must not be started again.
        # Without the lock the folds merely stay behind, and the next transaction catches them up.
        if lock.acquire(may_block):
            try:
                for record in txn.records:
                    row = record.row
                    for fold in txn.reads:
                        if fold.stream == row.stream and fold.seq + 1 == row.seq:
                            self._folds.grew(fold.advance(record))
            finally:
                lock.release()
        if notify := self.after_commit:
            notify()
        return result

    def _confirm(self, txn: Transaction) -> None:
        """Catch up on everything that the transaction read, and raise Conflict if any of it was stale."""
        for some in batched(txn.reads, 100):
            positions = [part for fold in some for part in (fold.stream, fold.seq)]
            for fold in compress(some, self.storage.query_one(_grown_sql(len(some)), positions)):
                self._folds.grew(self._catch_up(fold))
        if any(fold.seq != seq for fold, seq in txn.reads.items()):
            raise Conflict

    def _load(self, kind: Callable[..., Fold], stream: str, args: tuple[Hashable, ...]) -> Fold:
        fold = kind(stream, *args)
        if self.grown(stream, 0):
            if fold.resumes:
                self._skip_ahead(fold)
            self._catch_up(fold)
        with self._lock:
            if (cached := self._folds.get((kind, stream, args))) is not None:
                return cached
            self._folds.admit((kind, stream, args), fold)
        return fold

    def _skip_ahead(self, fold: Fold) -> None:
        newest, found = None, False
        for record in self.backwards(fold.stream):
            if found:
                fold.seq, fold.head = record.seq, record.row.hash
                return
            newest = newest or record
            found = fold.starts_at(record, newest)

    def _catch_up(self, fold: Fold) -> int:
        added = 0
        for record in self.stream(fold.stream, after=fold.seq):
            check_link(record.row, fold.seq, fold.head)
            added += fold.advance(record)
        return added


class Sandbox(Ledger):
    """A ledger as it stands at this moment. What is appended reaches only the sandbox's own folds."""

    def __init__(self, ledger: Ledger) -> None:
        self.storage, self.clock, self._keyed = ledger.storage, ledger.clock, ledger._keyed
        self._insert = lambda rows, unmoved, durable: None
        self._reset()
        self._end = max(self._ids.next(), ledger._ids.newest)

    def close(self) -> None:
        """The storage belongs to the real ledger."""

    def _select(self, where: str, params: list[Any]) -> Iterator[Record]:
        return super()._select(f"id + 0 <= ? AND {where}", [self._end, *params])


@cache
def _grown_sql(streams: int) -> str:
    return "SELECT " + ", ".join(["EXISTS (SELECT 1 FROM records WHERE stream = ? AND seq > ?)"] * streams)


def _open_storage(location: str | os.PathLike[str], create: bool) -> Storage:
    if not is_url(location):
        return SQLiteStorage(location, create=create)
    if not str(location).startswith(("postgresql://", "postgres://")):
        raise UsageError("A ledger is the path of a SQLite file, or a URL given as text that starts postgresql://.")
    try:
        from grbl_runtime.ledger.postgres import PostgresStorage
    except ImportError as error:
        raise UsageError('PostgreSQL needs the "postgres" extra: reinstall grbl-runtime with [postgres].') from error
    return PostgresStorage(str(location), create=create)
