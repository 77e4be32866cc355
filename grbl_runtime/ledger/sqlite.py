"""The ledger in a SQLite file, shared by the threads and processes of one host.

Invariant: no connection to a file is open across a fork. A child would inherit SQLite's belief that it holds the
file's locks, but not the locks, and could then corrupt it.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from grbl_runtime.errors import LedgerAltered, LedgerError, NoLedger
from grbl_runtime.ledger.async_bridge import WouldWait, on_loop
from grbl_runtime.ledger.forks import guard_forks
from grbl_runtime.ledger.records import COLUMNS
from grbl_runtime.ledger.storage import Conflict, batch_sizes, check_format, erased_by
from grbl_runtime.records import Row

BUSY_TIMEOUT_MS = 10_000


class SQLiteStorage:
    """One writing connection behind a lock, and a pool of readers. The name ":memory:" keeps nothing."""

    def __init__(self, path: str | os.PathLike[str], *, create: bool) -> None:
        self.name = os.fspath(path)
        self.path = None if self.name == ":memory:" else Path(path).resolve()
        self.key_file = self.path and Path(f"{self.path}.key")
        self._lock = threading.RLock()
        self._writer: sqlite3.Connection | None = None
        self._tuning: tuple[bool, bool] | None = None
        self._enlisting = threading.RLock()
        self._readers: list[_Reader] = []
        self._idle: list[_Reader] = []
        guard_forks(self)
        try:
            with self._failing("open"):
                self._prepare(create)
        except BaseException:
            self.close()
            raise

    def insert(self, rows: Sequence[Row], unmoved: Sequence[str | int], durable: bool, again: bool = False) -> None:
        may_block = not on_loop.get()
        if durable and not may_block:
            raise WouldWait
        if not self._lock.acquire(False):
            if not may_block:
                raise WouldWait
            if not self._lock.acquire(timeout=BUSY_TIMEOUT_MS / 1000):
                raise LedgerError(f"Cannot write to the ledger {self.name}: an earlier write is stuck.")
        try:
            if self._tuning != (durable, may_block):
                self._tuned(durable, may_block)
            db, row = self._cursor, rows[0]
            sql, params = _insert_sql(len(unmoved) // 2), row + tuple(unmoved)
            if len(rows) == 1 and row.kind != "erased":
                db.execute(sql, params)
                return
            db.execute("BEGIN IMMEDIATE")
            with db.connection:
                db.execute(sql, params)
                db.executemany(_insert_sql(0), rows[1:])
                if erased := list(erased_by(rows)):
                    db.executemany("UPDATE records SET payload = NULL WHERE id = ? AND stream = ?", erased)
        except sqlite3.IntegrityError:
            raise Conflict from None
        except sqlite3.Error as error:
            if not may_block and _code(error) == sqlite3.SQLITE_BUSY:
                raise WouldWait from None
            if self.path:
                self._disconnect()  # A file that was read-only when it was opened stays so for that connection.
            if _code(error) == sqlite3.SQLITE_READONLY and not again:
                self._unlock_companions()
                self.insert(rows, unmoved, durable, again=True)
                return
            raise self._failure("write to", error) from error
        finally:
            self._lock.release()

    def load(self, rows: Iterable[Row], settings: dict[str, str]) -> None:
        with self._failing("write to"), self._lock:
            db = self._tuned(True, True)
            db.execute("BEGIN IMMEDIATE")
            try:
                with db:
                    db.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", settings.items())
                    db.executemany(_insert_sql(0), rows)
            except sqlite3.IntegrityError:
                raise Conflict from None

    def query(self, sql: str, params: Sequence[Any] = ()) -> Generator[tuple[Any, ...], None, None]:
        with self._failing("read"):
            if self.path is None:
                with self._lock:
                    rows = self._tuned(False, True).execute(sql, params).fetchall()
                yield from rows
                return
            try:
                reader = self._idle.pop()
            except IndexError:
                with self._enlisting:
                    self._readers.append(reader := _Reader())
            try:
                yield from reader.run(self._connect, sql, params)
            finally:
                self._idle.append(reader)

    def query_one(self, sql: str, params: Sequence[Any]) -> tuple[Any, ...]:
        # Every commit empties the readers' page caches, but not the writer's.
        if self._lock.acquire(False):
            try:
                if self._writer and not self._writer.in_transaction:
                    return self._writer.execute(sql, params).fetchall()[0]  # type: ignore[no-any-return]
            except sqlite3.Error:
                pass  # A reader waits where the writer may not, and words the error.
            finally:
                self._lock.release()
        (row,) = self.query(sql, params)
        return row

    def setting(self, name: str, default: str | None = None) -> str | None:
        for (value,) in list(self.query("SELECT value FROM meta WHERE name = ?", (name,))):
            return str(value)
        if default is None:
            return None
        with self._failing("write to"), self._lock:
            self._tuned(True, True).execute("INSERT OR IGNORE INTO meta VALUES (?, ?)", (name, default))
        return self.setting(name)

    def audit(self) -> None:
        schema = "SELECT name, sql FROM sqlite_master WHERE tbl_name IN ('records', 'meta') COLLATE NOCASE"
        blank = SQLiteStorage(":memory:", create=True)
        expected, found = dict(blank.query(schema)), dict(self.query(schema))
        blank.close()
        # An index that an operator added changes no answer. A trigger could swallow a capsule.
        added = {name for name in found.keys() - expected.keys() if not str(found[name]).startswith("CREATE INDEX")}
        for name in sorted(added | {name for name in expected if found.get(name, "") != expected[name]}):
            raise LedgerAltered(f"The schema of the ledger {self.name} was changed: see {name}.")
        ((verdict,),) = self.query("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise LedgerAltered(f"The ledger {self.name} is damaged: {verdict}.")

    def scrub(self) -> None:
        with self._failing("rewrite"), self._lock:
            db = self._tuned(True, True)
            # Overwriting is not enough: SQLite leaves copies of a row behind in the pages that it has moved it from.
            db.execute("VACUUM")
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise LedgerError(f"A long read of the ledger {self.name} keeps its old pages in use.")

    def close(self) -> None:
        for reader in list(self._readers):
            reader.abandon()
        self._disconnect()

    def before_fork(self) -> None:
        self._lock.acquire()
        self._enlisting.acquire()
        for reader in self._readers:
            reader.lock.acquire()
            reader.read_ahead()
        if self.path:
            self._disconnect()

    def after_fork(self, *, child: bool) -> None:
        for lock in (*(reader.lock for reader in self._readers), self._enlisting, self._lock):
            lock.release()
        if child:  # Threads that were waiting for these are gone, and may have left them marked as contended.
            self._lock, self._enlisting = threading.RLock(), threading.RLock()
            for reader in self._readers:
                reader.lock = threading.RLock()

    def _disconnect(self) -> None:
        with self._lock:
            for reader in list(self._readers):
                reader.close()
            if self._writer:
                self._cursor.close()  # Its last statement would keep the file open.
                self._writer.close()
            self._writer = self._tuning = None

    def _prepare(self, create: bool) -> None:
        if self.path and not self.path.exists() and create:
            self.path.touch(0o600)
        found = self.path is None or self.path.exists()
        tables = {name for (name,) in self.query("SELECT name FROM sqlite_master")} if found else set()
        if not tables:
            if not create:
                raise NoLedger(f"There is no ledger at {self.name}. Name yours with --ledger.")
            self._migrate()
        elif not {"meta", "records"} <= tables:
            raise NoLedger(f"{self.name} is another program's database, not a ledger. It was left untouched.")
        check_format(self.name, self.setting("format"))

    def _migrate(self) -> None:
        from sqlite_utils import Database
        from tenacity import Retrying, retry_if_exception_message, stop_after_delay, wait_random

        from grbl_runtime.ledger.migrations import migrations

        with self._lock:
            connection = self._tuned(True, True)
            # SQLite does not wait for the lock that a change of journal mode needs.
            Retrying(
                retry=retry_if_exception_message(match=".*locked"),
                wait=wait_random(0, 0.02),
                stop=stop_after_delay(BUSY_TIMEOUT_MS / 1000),
                reraise=True,
            )(connection.execute, "PRAGMA journal_mode = WAL").close()
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                migrations.apply(Database(connection, recursive_triggers=False, execute_plugins=False))

    def _unlock_companions(self) -> None:
        """SQLite gives these two the mode that the ledger had when it made them, and never looks again."""
        for suffix in ("-wal", "-shm"):
            with suppress(OSError):
                Path(f"{self.path}{suffix}").chmod(Path(str(self.path)).stat().st_mode & 0o777)

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode=rw" if self.path else ":memory:"
        db = sqlite3.connect(
            uri, timeout=BUSY_TIMEOUT_MS / 1000, isolation_level=None, check_same_thread=False, uri=True
        )
        db.execute("PRAGMA secure_delete = ON").close()  # Erasure then seldom has to rewrite the file.
        return db

    def _tuned(self, durable: bool, may_block: bool) -> sqlite3.Connection:
        if (db := self._writer) is None:
            db = self._writer = self._connect()
            self._cursor = db.cursor()  # Kept, since every insert would otherwise make one.
        was_durable, was_patient = self._tuning or (None, None)
        if may_block != was_patient:
            db.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS if may_block else 0}")
        self._tuning = None
        if durable != was_durable:
            db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        self._tuning = durable, may_block
        return db

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._failure(verb, error) from None

    def _failure(self, verb: str, error: Exception) -> LedgerError:
        if str(error).startswith("Could not decode"):  # The rest of that message quotes the content.
            return LedgerAltered(f"The ledger {self.name} holds a record that is not UTF-8 text.")
        kinds = {sqlite3.SQLITE_CORRUPT: LedgerAltered, sqlite3.SQLITE_NOTADB: NoLedger}
        kind: type[LedgerError] = kinds.get(_code(error), LedgerError)
        return kind(f"Cannot {verb} the ledger {self.name}: {error}.")


class _Reader:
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
            for size in batch_sizes():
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


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@cache
def _insert_sql(checks: int) -> str:
    """Insert one row, unless one of `checks` streams has grown."""
    marks = ", ".join("?" * len(Row._fields))
    if checks:
        # A moved stream turns the hash into NULL, which the table refuses. INSERT ... SELECT would cost a temp table.
        moved = "(?, ?)" + ", (?, ?)" * (checks - 1)
        found = f"EXISTS (SELECT 1 FROM (VALUES {moved}) JOIN records ON stream = column1 AND seq = column2)"
        if checks < 32:
            found = " OR ".join(["EXISTS (SELECT 1 FROM records WHERE stream = ? AND seq = ?)"] * checks)
        marks += f" || CASE WHEN {found} THEN NULL ELSE '' END"
    return f"INSERT INTO records ({COLUMNS}) VALUES ({marks})"
