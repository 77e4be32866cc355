"""Committing transactions in groups, so that threads share one write and one flush of the disk.

The first thread to arrive writes at once. Those that arrive meanwhile wait, and the next to write does so for all.
Invariant: no caller's `work` runs here, so the database is never locked while a call is being decided.
"""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from queue import SimpleQueue
from time import perf_counter, sleep
from typing import Any, NamedTuple, TypeAlias

from grbl_runtime.errors import LedgerError
from grbl_runtime.ledger.async_bridge import WouldWait, on_loop
from grbl_runtime.ledger.folds import Fold, Slot
from grbl_runtime.ledger.records import Ids, check_link, link
from grbl_runtime.ledger.storage import Conflict, Storage, Write
from grbl_runtime.records import Record, Row, read_record

MAX_DELAY = 0.002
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

    now: float
    durable = False
    """Set this to have the commit synced to disk."""
    expected: dict[str, int]
    """The id of the record at which each stream must still end, or 0 if it must be empty."""
    rows: list[Row]
    steps: list[tuple[Slot, Step]]
    error: Exception | None = None
    """Why it was not stored, if it was written in a group."""


class _Waiter(NamedTuple):
    commit: Commit
    done: SimpleQueue[bool]
    """Gets True when another thread has dealt with the commit, and False when the way may be free."""


class Committer:
    """One process's queue of commits."""

    def __init__(self, storage: Storage, ids: Ids, activity: Activity) -> None:
        self._storage, self._ids, self._activity = storage, ids, activity
        self._writing = threading.Lock()
        self._queue: deque[_Waiter] = deque()
        self._delay = 0.0
        """How long to wait before a write, for the last group's threads to join it. Zero after a lone commit."""
        self._contended: set[str] = set()
        """The streams of the last steps, if another process was found to write to them too."""

    def commit(self, commit: Commit) -> None:
        """Returns once it is stored. Raises Conflict, WouldWait or LedgerError."""
        began = perf_counter()
        try:
            if not self._writing.acquire(False):
                self._wait(commit)
            elif commit.steps or self._queue or self._delay:
                self._lead([commit])
            else:
                try:
                    self._storage.insert(commit.rows, commit.expected, commit.durable)
                finally:
                    self._hand_over()
        finally:
            self._activity.seconds += perf_counter() - began
        if commit.error:
            raise commit.error
        self._activity.commits += 1

    def _wait(self, commit: Commit) -> None:
        """A waiter joins the queue before it tries the lock, and a writer looks there after letting go of it."""
        if on_loop.get():
            raise WouldWait
        self._queue.append(waiter := _Waiter(commit, SimpleQueue()))
        try:
            while True:
                if self._writing.acquire(False):
                    self._lead([])
                if waiter.done.get():
                    return
        except BaseException:  # A signal's handler raised. The others must not wait for this thread.
            with suppress(ValueError):
                self._queue.remove(waiter)
            if self._writing.acquire(False):
                self._hand_over()
            raise

    def _lead(self, own: list[Commit]) -> None:
        """Write for this thread and for all that wait."""
        waiters: list[_Waiter] = []
        try:
            if self._delay and not on_loop.get():
                sleep(self._delay)
            began = perf_counter()
            with suppress(IndexError):
                while not on_loop.get():
                    waiters.append(self._queue.popleft())
            self._write(commits := own + [waiter.commit for waiter in waiters])
            self._delay = min((perf_counter() - began) / 2, MAX_DELAY) if len(commits) > 1 else 0
        except BaseException as error:
            failure = error if isinstance(error, LedgerError | Conflict) else LedgerError("The commit was interrupted.")
            for waiter in waiters:
                waiter.commit.error = copy(failure)
            if own or failure is not error:
                raise
        finally:
            self._hand_over()
            for waiter in waiters:
                waiter.done.put(True)

    def _hand_over(self) -> None:
        self._writing.release()
        if self._queue:
            with suppress(IndexError):
                self._queue[0].done.put(False)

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


class Rehearser(Committer):
    """Shows the outcome of a commit's steps to their folds, and stores nothing."""

    def commit(self, commit: Commit) -> None:
        group = _Group([commit], self._ids)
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
            read, added = commit.expected, commit.rows
            if commit.steps:
                read = read | {slot.fold.stream: self._folds[slot].last_id for slot, _ in commit.steps}
            try:
                for stream, head in read.items():
                    if ends.get(stream, head) != head:
                        raise Conflict
                if commit.steps:
                    added = added + self._run_steps(commit)
            except Conflict as conflict:
                commit.error = conflict
                continue
            commit.error = None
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
                rows.append(link(self._ids, record, fold.stream, fold.seq, fold.head, commit.now))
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
