"""The little that the ledger needs from a database."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import orjson

from grbl_runtime.errors import LedgerAltered, LedgerError
from grbl_runtime.records import Row

FORMAT = 1
CHECKPOINTS = "/checkpoints"
"""The stream in which the ledger notes where its other streams end. It belongs to no agent."""

Progress: TypeAlias = Callable[[int], object]
"""Told now and then how many records are done."""


class Conflict(Exception):
    """Another writer moved a stream that this transaction read."""


class Storage(Protocol):
    """SQL uses `?` for parameters. Any failure of the database is a LedgerError. Safe under threads and forks."""

    name: str
    """Where the ledger is, fit for a message."""
    key_file: Path | None

    def insert(self, rows: Sequence[Row], unmoved: Sequence[str | int], durable: bool) -> None:
        """Store all the rows or none, and with them remove the payloads that any `erased` row names.

        `unmoved` alternates a stream with the position after its head. Raises Conflict if any of those positions, or
        the position of any row, is taken. With `durable`, the rows are on disk when this returns.
        """

    def load(self, rows: Iterable[Row], settings: dict[str, str]) -> None:
        """Fill an empty ledger with a copy of another, all or nothing. Raises Conflict if a row comes twice."""

    def query(self, sql: str, params: Sequence[Any] = ()) -> Generator[tuple[Any, ...], None, None]:
        """Stream a query's rows from one snapshot, without blocking writers."""

    def query_one(self, sql: str, params: Sequence[Any]) -> tuple[Any, ...]:
        """The one row of a query that reads only a few entries of an index. It costs a fraction of `query`."""

    def setting(self, name: str, default: str | None = None) -> str | None:
        """A value from the `meta` table. If it is missing and `default` is given, that is stored first."""

    def audit(self) -> None:
        """Raise LedgerAltered if the schema or an index would make the database hide or drop records."""

    def scrub(self) -> None:
        """Rewrite the database's files without the payloads that were removed. Writers wait meanwhile."""

    def close(self) -> None:
        """Close the connections. They reopen on the next use."""


def is_url(location: object) -> bool:
    """Whether this means a server, well formed or not. Such a name may hold a password, so it is never shown."""
    return re.search(r"^\s*[A-Za-z][\w+.:-]+:/|(^|\s)(host|dbname|password)=", str(location)) is not None


def count(storage: Storage) -> int:
    """How many records there are."""
    ((records,),) = storage.query("SELECT count(*) FROM records")
    return int(records)


def check_format(name: str, found: object) -> None:
    """Raise unless `found` is the format that this version reads and writes."""
    if not (isinstance(found, str) and re.fullmatch("[1-9][0-9]{0,8}", found)):
        raise LedgerAltered(f"The ledger {name} does not say which format it has. It was left untouched.")
    if int(found) > FORMAT:
        raise LedgerError(
            f"The ledger {name} has format {found}, and this version reads up to {FORMAT}. "
            "Upgrade grbl-runtime. The ledger was left untouched."
        )


def erased_by(rows: Iterable[Row]) -> Iterator[tuple[int, str]]:
    """The id and stream of each record whose payload these rows erase."""
    for row in rows:
        if row.kind == "erased":
            yield from ((int(id, 16), row.stream) for id in orjson.loads(row.facts)["records"])


def batch_sizes() -> Iterator[int]:
    """How many rows to fetch next. Most queries want very few."""
    yield from (16, 64)
    while True:
        yield 512
