"""Committing transactions in groups, so that threads share one write and one flush of the disk.

The first thread to arrive writes at once. Those that arrive meanwhile wait, and the next to write does so for all.
Invariant: no caller's `work` runs here, so the database is never locked while a call is being decided.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import get_ident
from time import perf_counter
from typing import Any, TypeAlias

from grbl_runtime.errors import LedgerError
from grbl_runtime.ledger.async_bridge import WouldWait, on_loop
from grbl_runtime.ledger.folds import Fold, Slot
from grbl_runtime.ledger.records import Ids, check_link, link
from grbl_runtime.ledger.storage import Conflict, Storage, Write
from grbl_runtime.records import Record, Row, read_record

_LOOK_AGAIN_AFTER = 1.0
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
    thread: int
    bell: SimpleQueue[None] | None = None
    """What it waits on. A commit on an event loop has none: it neither waits, nor is written with others."""
    taken = False
    """Whether another thread writes it."""
    error: Exception | None = None
    """Why it was not stored, if it was written in a group."""


class Committer:
    """One process's line of commits. The first writes for all that wait behind it, unless it was written itself.

    A signal's handler may raise anywhere in here. So there is no lock to leak, a waiter that is not woken looks again,
    and a commit that was taken counts as failed until it is known to be stored.
    """

    def __init__(self, storage: Storage, ids: Ids, activity: Activity) -> None:
        self._storage, self._ids, self._activity = storage, ids, activity
        self._line: deque[Commit] = deque()
        """Each commit is added and removed by its own thread."""
        self._contended: set[str] = set()
        """The streams of the last steps, if another process was found to write to them too."""

    def commit(self, commit: Commit) -> None:
        """Returns once it is stored. Raises Conflict, WouldWait or LedgerError."""
        began, line, commit.thread = perf_counter(), self._line, get_ident()
        try:
            line.append(commit)
            if len(line) == 1 and not commit.steps:
                self._storage.insert(commit.rows, commit.expected, commit.durable)
            else:
                self._wait(commit)
                if not commit.taken:
                    self._lead(commit)
        finally:
            line.remove(commit)
            if line:
                self._wake_first()
            self._activity.seconds += perf_counter() - began
        if commit.error:
            raise commit.error
        self._activity.commits += 1

    def _wait(self, commit: Commit) -> None:
        """Until it is the first in line."""
        if not on_loop.get():
            commit.bell = SimpleQueue()
        while (first := self._line[0]) is not commit:
            if not commit.bell:
                raise WouldWait
            if first.thread == commit.thread:
                raise LedgerError("A signal's handler or a finaliser cannot write to the ledger during a commit.")
            with suppress(Empty):
                commit.bell.get(timeout=_LOOK_AGAIN_AFTER)

    def _wake_first(self) -> None:
        """One at a time: threads that wake together fight over the interpreter's lock. Meanwhile a group gathers."""
        with suppress(IndexError):
            if bell := self._line[0].bell:
                bell.put(None)

    def _lead(self, own: Commit) -> None:
        behind = list(self._line)[1:] if own.bell else []
        followers = [each for each in behind if each.bell and not each.taken]
        for each in followers:
            each.error, each.taken = LedgerError("The commit was interrupted."), True
        try:
            self._write([own, *followers])
        except (LedgerError, Conflict) as error:
            for each in followers:
                each.error = copy(error)
            raise

    def _write(self, commits: list[Commit]) -> None:
        """Try on the cached state first. If that is behind, lock the streams in the database and catch up there."""
        group = _Group(commits, self._ids)
        durable = any(commit.durable for commit in commits)
        if self._contended.isdisjoint(group.behind):
            with suppress(Conflict):
                self._storage.insert(*group.assemble({}, ()), durable)
                group.publish()
                return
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
        self._conflicts: dict[Commit, Conflict] = {}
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
        self._conflicts.clear()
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
                self._conflicts[commit] = conflict
                continue
            for stream, head in read.items():
                ends[stream] = head
                expected.setdefault(stream, head)
            for row in added:
                ends[row.stream] = row.id
            rows += added
        return Write(rows, expected)

    def publish(self) -> None:
        """Say that the rows are stored."""
        for commit in self._commits:
            commit.error = self._conflicts.get(commit)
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
