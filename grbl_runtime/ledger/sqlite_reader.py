"""A connection that streams a query's rows from SQLite, and can be closed under it when the process forks."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any


class Reader:
    """A connection for one query at a time. Its lock is held only while SQLite works, never while a caller does."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._cursor: sqlite3.Cursor | None = None
        self._rows: Iterator[tuple[Any, ...]] = iter(())

    def run(self, connect: Callable[[], sqlite3.Connection], sql: str, params: Sequence[Any]) -> Iterator[Any]:
        with self.lock:
            self._db = self._db or connect()
            self._rows = self._cursor = self._db.execute(sql, params)
        try:
            for size in chain((16, 64), repeat(512)):  # Most queries want very few rows.
                with self.lock:
                    rows = list(islice(self._rows, size))
                yield from rows
                if len(rows) < size:
                    return
        finally:
            with self.lock:
                if self._cursor:
                    self._cursor.close()
                self._cursor, self._rows = None, iter(())

    def read_ahead(self) -> None:
        """Take the rest of a running query into memory, so that the connection can close under it."""
        if self._cursor:
            try:
                self._rows = iter(self._cursor.fetchall())
            except sqlite3.Error as error:
                self._rows = _raising(error)
            self._cursor.close()
            self._cursor = None

    def abandon(self) -> None:
        """End a running query. Whoever reads on gets an error."""
        with self.lock:
            if self._cursor:
                self._cursor.close()
                self._cursor, self._rows = None, _raising(sqlite3.ProgrammingError("it was closed"))

    def close(self) -> None:
        """Close the connection, unless a query is running on it."""
        with self.lock:
            if self._db and not self._cursor:
                self._db.close()
                self._db = None


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error
