"""The little that the ledger needs from a database."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from grbl_runtime.errors import LedgerAltered, LedgerError
from grbl_runtime.ledger.records import COLUMNS
from grbl_runtime.records import Row, read_record
from grbl_runtime.records.integrity import ArchivedRecord, CompactedRecord, ErasedRecord

FORMAT = 2
CHECKPOINTS = "/checkpoints"
"""The stream in which the ledger notes where its other streams end. It belongs to no agent."""
COMPACTED = "/compacted"
"""The stream that lists the streams of which nothing is left."""

Progress: TypeAlias = Callable[[int], object]
"""Told now and then how many records are done."""


class Conflict(Exception):
    """Another writer moved a stream that this transaction read."""


class Write(NamedTuple):
    rows: Sequence[Row]
    expected: Mapping[str, int]
    """The id at which each stream must end before the rows are added."""


Assemble: TypeAlias = Callable[[Mapping[str, int], Sequence[Row]], Write]
CATCH_UP_ROWS = 2000
"""The most rows of a stream that are read while it is locked."""


class Storage(Protocol):
    """SQL uses `?` for parameters. Any failure of the database is a LedgerError. Safe under threads and forks."""

    name: str
    """Where the ledger is, fit for a message."""
    key_file: Path | None
    format: int
    """The format that it had when it was opened, or has been given since. The first write upgrades it."""

    def insert(self, rows: Sequence[Row], expected: Mapping[str, int], durable: bool) -> None:
        """Store all the rows or none, and with them remove whatever a row erases, archives or compacts.

        Raises Conflict unless each stream in `expected` ends at that id. With `durable`, the rows are on disk when
        this returns.
        """

    def insert_locked(
        self, streams: Mapping[str, bool], behind: Mapping[str, int], assemble: Assemble, durable: bool
    ) -> None:
        """Wait in the database for the streams, each marked True if it is to be written, and then `insert`.

        `assemble` is given the streams' heads, and the rows that follow each position in `behind`.
        """

    def heads(self, streams: Sequence[str]) -> dict[str, int]:
        """The id of each stream's last record, or 0. Unlike a position, it does not come again after a restore."""

    def load(self, rows: Iterable[Row], settings: dict[str, str]) -> None:
        """Fill an empty ledger with a copy of another, all or nothing. Raises Conflict if a row comes twice."""

    def upgrade(self) -> None:
        """Bring the ledger to this version's format, as any write does first."""

    def query(self, sql: str, params: Sequence[Any] = ()) -> Generator[tuple[Any, ...], None, None]:
        """Stream a query's rows from one snapshot, without blocking writers."""

    def setting(self, name: str, default: str | None = None) -> str | None:
        """A value from the `meta` table. If it is missing and `default` is given, that is stored first."""

    def audit(self) -> None:
        """Raise LedgerAltered if the schema or an index would make the database hide or drop records."""

    def scrub(self) -> None:
        """Clear the database's files of the payloads that were removed. Writers may have to wait."""

    def close(self) -> None:
        """Close the connections. They reopen on the next use."""


def is_url(location: object) -> bool:
    """Whether this means a server, well formed or not. Such a name may hold a password, so it is never shown."""
    return re.search(r"^\s*[A-Za-z][\w+.:-]+:/|(^|\s)(host|dbname|password)=", str(location)) is not None


def count(storage: Storage) -> int:
    """How many records there are."""
    ((records,),) = storage.query("SELECT count(*) FROM records")
    return int(records)


def all_rows(storage: Storage, order: str, progress: Progress | None = None) -> Iterator[Row]:
    """Every row as of one moment, in the order of these columns."""
    with closing(storage.query(f"SELECT {COLUMNS} FROM records ORDER BY {order}")) as rows:
        for done, row in enumerate(rows):
            if progress and not done % 4096:
                progress(done)
            yield Row._make(row)


def check_format(name: str, found: object) -> int:
    """The format that `found` names. Raises unless this version can read it."""
    if not (isinstance(found, str) and re.fullmatch("[1-9][0-9]{0,8}", found)):
        raise LedgerAltered(f"The ledger {name} does not say which format it has. It was left untouched.")
    if int(found) > FORMAT:
        raise LedgerError(
            f"The ledger {name} has format {found}, and this version reads up to {FORMAT}. "
            "Upgrade grbl-runtime. The ledger was left untouched."
        )
    return int(found)


def erased_by(rows: Iterable[Row]) -> Iterator[tuple[int, str]]:
    """The id and stream of each record whose payload these rows erase."""
    for row in rows:
        if row.kind == "erased":
            for record in ErasedRecord.among([read_record(row)]):
                yield from ((int(id, 16), row.stream) for id in record.records)


def archived_by(rows: Iterable[Row]) -> Iterator[tuple[str, int]]:
    """The streams that these rows archive or compact, and up to which position."""
    for row in rows:
        if row.kind == "archived":
            yield from ((row.stream, record.through) for record in ArchivedRecord.among([read_record(row)]))
        elif row.kind == "compacted":
            for record in CompactedRecord.among([read_record(row)]):
                yield from ((stream, stub.through) for stream, stub in record.restored().items())
