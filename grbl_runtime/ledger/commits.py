"""Committing transactions in groups, so that threads share one write and one flush of the disk.

The first thread to arrive writes at once. Those that arrive meanwhile wait, and the first of them then writes for all.
Invariant: no caller's `work` runs here, so the database is never locked while a call is being decided.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias

from grbl_runtime.errors import LedgerError
from grbl_runtime.ledger.async_bridge import WouldWait, on_loop
from grbl_runtime.ledger.folds import Fold, Slot
from grbl_runtime.ledger.records import Ids, check_link, next_row
from grbl_runtime.ledger.storage import Conflict, Storage, Write
from grbl_runtime.records import Record, Row, read_record

Step: TypeAlias = Callable[[Any], Record | None]
"""Given a shared fold as it stands at the commit, returns a record to append to its stream, or raises Conflict."""


@dataclass(slots=True)
class Activity:
    """Running totals of one process's use of the ledger. Threads may lose a count now and then."""

    commits: int = 0
    seconds: float = 0
    """Spent in commits, with the waits for other writers, the network and the disk."""
    conflicts: int = 0
    """Transactions that ran again because a stream had moved."""
    failures: int = 0


class Commit:
    """What one transaction asks to have stored."""

    __slots__ = ("_done", "_error", "_turn", "durable", "expected", "now", "rows", "steps")

    def __init__(self, now: float) -> None:
        self.now = now
        self.durable = False
        """Set this to have the commit synced to disk."""
        self.expected: dict[str, int] = {}
        """The id of the record at which each stream must still end, or 0 if it must be empty."""
        self.rows: list[Row] = []
        self.steps: list[tuple[Slot, Step]] = []
        self._done = False
        self._error: Exception | None = None
        self._turn: threading.Lock


class Committer:
    """One process's queue of commits."""

    def __init__(self, storage: Storage, ids: Ids) -> None:
        self._storage, self._ids = storage, ids
        self._lock = threading.Lock()
        self._writer: Commit | None = None
        """The commit whose thread writes now, or has been told to."""
        self._queue: list[Commit] = []
        self._contended: set[str] = set()
        """The streams of the last steps, if another process was found to write to them too."""

    def commit(self, commit: Commit) -> None:
        """Returns once it is stored. Raises Conflict, WouldWait or LedgerError."""
        with self._lock:
            if waits := self._writer is not None:
                if on_loop.get():
                    raise WouldWait
                commit._turn = threading.Lock()
                commit._turn.acquire()
                self._queue.append(commit)
            else:
                self._writer = commit
        if waits:
            self._wait(commit)
        if not commit._done:
            self._lead(commit)
        if commit._error:
            raise commit._error

    def _wait(self, commit: Commit) -> None:
        try:
            commit._turn.acquire()
        except BaseException:  # A signal's handler raised. The others must not wait for this thread.
            with self._lock:
                if commit in self._queue:
                    self._queue.remove(commit)
            if commit is self._writer:
                self._hand_over()
            raise

    def _lead(self, own: Commit) -> None:
        others: list[Commit] = []
        try:
            if self._queue and not on_loop.get():
                with self._lock:
                    others, self._queue = self._queue, []
            if others or own.steps:
                self._write([own, *others])
            else:
                self._storage.insert(own.rows, own.expected, own.durable)
        except BaseException as error:
            failure = error if isinstance(error, LedgerError | Conflict) else LedgerError("The commit was interrupted.")
            for other in others:
                other._error = copy(failure)
            raise
        finally:
            self._hand_over()
            for other in others:
                other._done = True
                other._turn.release()

    def _hand_over(self) -> None:
        with self._lock:
            self._writer = self._queue.pop(0) if self._queue else None
            if self._writer:
                self._writer._turn.release()

    def _write(self, commits: list[Commit]) -> None:
        """Try on the cached state first. If that is behind, lock the streams in the database and catch up there."""
        group = _Group(commits, self._ids)
        durable = any(commit.durable for commit in commits)
        if self._contended.isdisjoint(group.behind):
            try:
                rows, expected = group.assemble({}, ())
                if rows:
                    self._storage.insert(rows, expected, durable)
                group.publish()
                return
            except Conflict:
                pass
        self._storage.insert_locked(group.streams(), group.behind, group.assemble, durable)
        self._contended = group.overtaken
        group.publish()


def rehearse(commit: Commit, ids: Ids) -> None:
    """Show the outcome of a commit's steps to their folds, and store nothing."""
    group = _Group([commit], ids)
    group.assemble({}, ())
    group.publish()


class _Group:
    """Commits that are written together. One that conflicts is left out, and the rest go ahead."""

    def __init__(self, commits: list[Commit], ids: Ids) -> None:
        self._commits, self._ids = commits, ids
        self._cached = {slot: slot.fold for commit in commits for slot, _ in commit.steps}
        self._folds: dict[Slot, Fold] = {}
        self.behind = {fold.stream: fold.seq for fold in sorted(self._cached.values(), key=lambda fold: -fold.seq)}
        """For each stream that has a step, how far this process knows it."""
        self.overtaken: set[str] = set()

    def streams(self) -> dict[str, bool]:
        """Each stream that was read, and whether it may be written."""
        read = {stream: False for commit in self._commits for stream in commit.expected}
        written = {row.stream: True for commit in self._commits for row in commit.rows}
        return read | written | dict.fromkeys(self.behind, True)

    def assemble(self, heads: Mapping[str, int], newer: Sequence[Row]) -> Write:
        """The rows to store, given what is known of where streams end, and the rows that follow those `behind`."""
        self.overtaken = {row.stream for row in newer}
        self._folds = {
            slot: fold.after(_following(fold, newer)) if newer else fold for slot, fold in self._cached.items()
        }
        rows: list[Row] = []
        expected, ends = dict(heads), dict(heads)
        for commit in self._commits:
            read = commit.expected | {slot.fold.stream: self._folds[slot].last_id for slot, _ in commit.steps}
            try:
                if any(ends.get(stream, head) != head for stream, head in read.items()):
                    raise Conflict
                added = commit.rows + self._run_steps(commit)
            except Conflict as conflict:
                commit._error = conflict
                continue
            commit._error = None
            for stream, head in read.items():
                ends[stream] = head
                expected.setdefault(stream, head)
            for row in added:
                ends[row.stream] = row.id
            rows += added
        return Write(rows, expected)

    def publish(self) -> None:
        for slot, fold in self._folds.items():
            if fold.seq > slot.fold.seq:
                slot.fold = fold

    def _run_steps(self, commit: Commit) -> list[Row]:
        rows: list[Row] = []
        moved: dict[Slot, Fold] = {}
        for slot, step in commit.steps:
            fold = moved.get(slot) or self._folds[slot]
            if record := step(fold):
                at, facts = int(commit.now * 1e6), record.encode()
                record.row = next_row(self._ids, fold.stream, fold.seq, fold.head, record.kind, at, record.tag, facts)
                rows.append(record.row)
                moved[slot] = fold.after([record])
        self._folds |= moved
        return rows


def _following(fold: Fold, rows: Sequence[Row]) -> list[Record]:
    """The rows that carry on from the fold. If one does not fit, the commit conflicts, and its next read says why."""
    records, seq, head = [], fold.seq, fold.head
    for row in rows:
        if row.stream == fold.stream and row.seq > seq:
            try:
                check_link(row, seq, head)
                records.append(read_record(row))
            except LedgerError:
                break
            seq, head = row.seq, row.hash
    return records
