"""Finding what has grown old in a ledger."""

from collections.abc import Iterator
from typing import NamedTuple

from grbl_runtime.ledger.archiving import RECORDS_PER_COMMIT, Cut
from grbl_runtime.ledger.ledger import Ledger
from grbl_runtime.ledger.storage import CHECKPOINTS
from grbl_runtime.records.integrity import ArchivedRecord

_WITHIN = "FROM records WHERE stream >= ? AND stream < ?"
_ACTIVITY = "kind NOT IN ('erased', 'archived')"
_STUBS_SETTLE = 86_400
"""Far longer than a process believes a stream to be empty."""
_STUBS_GATHER = 30 * 86_400
"""Each compaction adds a record to those that are searched when a conversation starts, so there are few."""


class Idle(NamedTuple):
    """A stream in which nothing has happened for a while."""

    stream: str
    end: int
    payloads: int


def idle_streams(ledger: Ledger, prefix: str, since: float) -> list[Idle]:
    """The streams under `prefix` with no activity since then. Being erased or archived is no activity."""
    sql = f"""SELECT stream, max(seq), sum(CASE WHEN payload IS NULL THEN 0 ELSE 1 END) {_WITHIN}
              GROUP BY stream HAVING max(CASE WHEN {_ACTIVITY} THEN at END) < ?"""
    return [Idle._make(row) for row in ledger.storage.query(sql, [*_bounds(prefix), _micros(since)])]


def streams_with_old_payloads(ledger: Ledger, prefix: str, before: float) -> list[str]:
    sql = f"SELECT DISTINCT stream {_WITHIN} AND at < ? AND payload IS NOT NULL"
    return [stream for (stream,) in ledger.storage.query(sql, [*_bounds(prefix), _micros(before)])]


def old_starts(ledger: Ledger, prefix: str, before: float) -> Iterator[Cut]:
    """For each stream under `prefix`, the records ahead of the first from that moment on, or all if none is."""
    sql = f"""SELECT stream, min(seq), max(seq), min(CASE WHEN at >= ? AND {_ACTIVITY} THEN seq END),
                     max(CASE WHEN {_ACTIVITY} THEN seq END) {_WITHIN} GROUP BY stream"""
    for stream, first, end, young, last in list(ledger.storage.query(sql, [_micros(before), *_bounds(prefix)])):
        if last and not young and end - first <= RECORDS_PER_COMMIT:
            yield Cut(stream, end, whole=True)
        elif (kept := young or last or 0) > first + 2:  # The record that is added takes the room of two.
            yield Cut(stream, kept - 1, whole=False)


def old_stubs(ledger: Ledger, prefix: str, now: float) -> list[ArchivedRecord]:
    """The stubs under `prefix` that are a day old, in order of streams, once one of them has stood for a month."""
    sql = f"""SELECT max(id), max(at) {_WITHIN} GROUP BY stream
              HAVING count(*) = 1 AND max(kind) = 'archived' AND max(at) < ? ORDER BY stream"""
    found = dict(ledger.storage.query(sql, [*_bounds(prefix), _micros(now - _STUBS_SETTLE)]))
    due = any(at < _micros(now - _STUBS_GATHER) for at in found.values())
    return list(ArchivedRecord.among(ledger.get(f"{id:016x}") for id in found)) if due else []


def old_checkpoints(ledger: Ledger, before: float) -> tuple[list[Cut], bool]:
    """The checkpoints that no seal made since then rests on, and whether it is time to list all streams again."""
    sql = "SELECT seq, at FROM records WHERE tag = 'whole checkpoint' OR (stream = ? AND seq = 1)"
    lists = list(ledger.storage.query(sql, [CHECKPOINTS]))
    old = [seq for seq, at in lists if at < _micros(before)]
    cuts = [Cut(CHECKPOINTS, max(old) - 1, whole=False)] if len(old) > 1 else []
    return cuts, 0 < len(old) == len(lists)


def _bounds(prefix: str) -> tuple[str, str]:
    return prefix, prefix + "\U0010ffff"


def _micros(seconds: float) -> int:
    return int(max(seconds, 0) * 1e6)
