"""The ledger in a SQLite file, shared by the threads and processes of one host.

Invariant: no connection to a file is open across a fork. A child would inherit SQLite's belief that it holds the
file's locks, but not the locks, and could then corrupt it.

Invariant: the log is checkpointed only while the write lock is held. Before 3.51.3, SQLite can lose a commit that
restarts the log just as a checkpoint begins (sqlite.org/wal.html#walresetbug), so its own checkpoints are switched off.

A durable commit is flushed here, and not by SQLite, which would hold the write lock meanwhile. So other processes go
on writing, and their flushes overlap. A flush covers all of the log, and so all that the commit may rest on.
"""

import os
import random
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import orjson

from grbl_runtime.errors import LedgerAltered, LedgerError, NoLedger
from grbl_runtime.ledger import scrubbing
from grbl_runtime.ledger.async_bridge import WouldWait, on_loop
from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.forks import ForkAware, guard_forks
from grbl_runtime.ledger.records import COLUMNS
from grbl_runtime.ledger.sqlite_reader import Reader
from grbl_runtime.ledger.storage import CATCH_UP_ROWS, FORMAT, Assemble, Conflict, archived_by, check_format, erased_by
from grbl_runtime.records import Row

T = TypeVar("T")

BUSY_TIMEOUT = 10.0
LOG_BYTES = 4 * 2**20
"""A log that is longer than this is copied into the file, and starts again."""
_MARKS = ", ".join("?" * len(Row._fields))
_REMOVING = {"erased", "archived", "compacted"}
_kind = attrgetter("kind")
_HEAD = "coalesce((SELECT id FROM records WHERE stream = {} ORDER BY seq DESC LIMIT 1), 0)"
_HEADS = f"SELECT json_group_object(value, {_HEAD.format('value')}) FROM json_each(?)"
_FOLLOWING = f"SELECT {COLUMNS} FROM records WHERE stream = ? AND seq > ? ORDER BY seq LIMIT {CATCH_UP_ROWS}"
_COUNT_ARCHIVED = """
    INSERT INTO meta VALUES ('archived', ?) ON CONFLICT (name) DO UPDATE SET value = value + excluded.value"""
_jitter = random.SystemRandom()


class SQLiteStorage(ForkAware):
    """One writing connection behind a lock, and a pool of readers. The name ":memory:" keeps nothing."""

    def __init__(self, path: str | os.PathLike[str], *, create: bool) -> None:
        self.name = os.fspath(path)
        self.path = None if self.name == ":memory:" else Path(path).resolve()
        self.key_file = self.path and Path(f"{self.path}.key")
        self._lock = threading.RLock()
        self._writer: sqlite3.Connection | None = None
        self._log: BinaryIO | None = None
        """The writer's log, to flush it. SQLite puts no lock on that file, so closing it drops none."""
        self._unwatched = 0
        """How many more writes may go by before the files are looked at."""
        self._enlisting = threading.RLock()
        self._readers: list[Reader] = []
        self._idle: list[Reader] = []
        guard_forks(self)
        try:
            with self._failing("open"):
                self._prepare(create)
        except BaseException:
            self.close()
            raise

    def insert(self, rows: Sequence[Row], expected: Mapping[str, int], durable: bool) -> None:
        if 0 < len(rows) <= 4 and len(expected) <= 8 and _REMOVING.isdisjoint(map(_kind, rows)):
            params = tuple(chain(*expected.items(), *rows))
            self._write(durable, _patiently, _checked_insert_sql(len(rows), len(expected)), params)
        else:
            self._write(durable, _insert_all, rows, expected)

    def insert_locked(
        self, streams: Mapping[str, bool], behind: Mapping[str, int], assemble: Assemble, durable: bool
    ) -> None:
        self._write(durable, _insert_assembled, list(streams), behind, assemble)

    def load(self, rows: Iterable[Row], settings: dict[str, str]) -> None:
        def fill(db: sqlite3.Connection) -> None:
            with db:
                _lock_out_writers(db)
                db.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", settings.items())
                db.executemany(_insert_sql(1), rows)

        self._write(True, fill)

    def upgrade(self) -> None:
        if self.format < FORMAT:
            if on_loop.get():
                raise WouldWait
            self._migrate()

    def heads(self, streams: Sequence[str]) -> dict[str, int]:
        # Every commit empties the readers' page caches, but not the writer's.
        try:
            if self._lock.acquire(False) and self._writer:
                return _heads(self._writer, streams)
        except sqlite3.Error:
            pass  # A reader waits where the writer may not, and words the error.
        finally:
            try:  # noqa: SIM105 (see _write)
                self._lock.release()
            except RuntimeError:
                pass
        ((found,),) = self.query(_HEADS, [orjson.dumps(streams).decode()])
        return dict(orjson.loads(found))

    def query(self, sql: str, params: Sequence[Any] = ()) -> Generator[tuple[Any, ...], None, None]:
        with self._failing("read"):
            if self.path is None:
                with self._lock:
                    rows = self._writing().execute(sql, params).fetchall()
                yield from rows
                return
            try:
                reader = self._idle.pop()
            except IndexError:
                with self._enlisting:
                    self._readers.append(reader := Reader())
            try:
                yield from reader.run(self._connect, sql, params)
            finally:
                self._idle.append(reader)

    def setting(self, name: str, default: str | None = None) -> str | None:
        for (value,) in list(self.query("SELECT value FROM meta WHERE name = ?", (name,))):
            return str(value)
        if default is None:
            return None
        self._write(True, _patiently, "INSERT OR IGNORE INTO meta VALUES (?, ?)", (name, default))
        return self.setting(name)

    def audit(self) -> None:
        from grbl_runtime.ledger.migrations import FENCE

        schema = "SELECT name, sql FROM sqlite_master WHERE tbl_name IN ('records', 'meta') COLLATE NOCASE"
        with closing(SQLiteStorage(":memory:", create=True)) as blank:
            expected, found = dict(blank.query(schema)), dict(self.query(schema))
        # An index that an operator added changes no answer. A trigger could swallow a capsule.
        added = {name for name, sql in found.items() if not (str(sql).startswith("CREATE INDEX") or sql == FENCE)}
        changed = {name for name in expected if found.get(name, "") != expected[name]}
        for name in sorted(added - expected.keys() | changed):
            raise LedgerAltered(f"The schema of the ledger {self.name} was changed: see {name}.")
        ((verdict,),) = self.query("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise LedgerAltered(f"The ledger {self.name} is damaged: {verdict}.")

    def scrub(self) -> None:
        if self.path is None:
            return
        self._empty_log()
        if scrubbing.holds_a_copy(self, self.path):
            self._write(True, _patiently, "VACUUM")
            self._empty_log()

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
            if self._log:
                self._log.close()
            if self._writer:
                self._writer.close()
            self._log = self._writer = None

    def _prepare(self, create: bool) -> None:
        found = self.path is None or self.path.exists()
        tables = {name for (name,) in self.query("SELECT name FROM sqlite_master")} if found else set()
        if not tables:
            if not create:
                raise NoLedger(f"There is no ledger at {self.name}. Name yours with --ledger.")
            if self.path:
                self.path.touch(0o600)
            self._migrate()
        elif not {"meta", "records"} <= tables:
            raise NoLedger(f"{self.name} is another program's database, not a ledger. It was left untouched.")
        self.format = check_format(self.name, self.setting("format"))
        self._inode = self.path and self.path.stat().st_ino

    def _migrate(self) -> None:
        from sqlite_utils import Database

        from grbl_runtime.ledger.migrations import migrations

        with self._failing("write to"), self._lock:
            with self._writing() as db:
                _lock_out_writers(db)
                migrations.apply(Database(db, recursive_triggers=False, execute_plugins=False))
            self._flush()
        self.format = FORMAT

    def _write(self, durable: bool, work: Callable[..., T], *args: object, again: bool = False) -> T:
        """Run `work(connection, *args)` on the writing connection."""
        self.upgrade()
        if durable and on_loop.get():
            raise WouldWait
        try:
            if not self._lock.acquire(False):
                if on_loop.get():
                    raise WouldWait
                if not self._lock.acquire(timeout=BUSY_TIMEOUT):
                    raise LedgerError(f"Cannot write to the ledger {self.name}: an earlier write is stuck.")
            if (durable or self._unwatched <= 0) and self.path:
                self._watch_files(self.path)
            self._unwatched -= 1
            result = work(self._writing(), *args)
            if durable:
                self._flush()
            return result
        except sqlite3.IntegrityError:
            raise Conflict from None
        except (sqlite3.Error, OSError) as error:
            if self.path:
                self._disconnect()  # A file that was read-only when it was opened stays so for that connection.
            if _code(error) != sqlite3.SQLITE_READONLY or again:
                raise self._failure("write to", error) from error
            self._unlock_companions()
            return self._write(durable, work, *args, again=True)
        finally:
            try:  # noqa: SIM105 (an interrupt can follow any call, so none comes first, and no flag says if it is held)
                self._lock.release()
            except RuntimeError:
                pass

    def _flush(self) -> None:
        if self.path:
            self._log = self._log or Path(f"{self.path}-wal").open("r+b", buffering=0)  # noqa: SIM115
            _sync(self._log.fileno())

    def _watch_files(self, path: Path) -> None:
        """Refuse to write on into a file that has lost its name, and keep the log short."""
        if not ((found := _stat(path)) and found.st_ino == self._inode):
            raise LedgerAltered(f"The ledger {self.name} was removed or replaced under this process. Restart it.")
        if self._unwatched <= 0:
            if (log := _stat(f"{path}-wal")) and log.st_size > LOG_BYTES:
                if on_loop.get():
                    raise WouldWait
                self._checkpoint()
            self._unwatched = 32

    def _checkpoint(self) -> None:
        with self._writing() as db:
            _lock_out_writers(db)
            list(self.query("PRAGMA wal_checkpoint(PASSIVE)"))

    def _empty_log(self) -> None:
        deadline = time.monotonic() + BUSY_TIMEOUT
        while not self._write(True, self._restart_log):
            if time.monotonic() > deadline:
                raise LedgerError(f"A long read of the ledger {self.name} keeps its old pages in use.")
            time.sleep(0.05)

    def _restart_log(self, db: sqlite3.Connection) -> bool:
        """The first commit after a whole checkpoint starts the log again, and cuts it to the size limit."""
        self._checkpoint()
        db.execute("PRAGMA journal_size_limit = 0")
        try:
            _patiently(db, "PRAGMA user_version = 0")  # Only the first page, which holds no record.
        finally:
            db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
        log, ((page,),) = _stat(f"{self.path}-wal"), db.execute("PRAGMA page_size")
        return not log or log.st_size <= 32 + 24 + page  # The log's header, and that page with its own.

    def _unlock_companions(self) -> None:
        """SQLite gives these two the mode that the ledger had when it made them, and never looks again."""
        for suffix in ("-wal", "-shm"):
            with suppress(OSError):
                Path(f"{self.path}{suffix}").chmod(Path(str(self.path)).stat().st_mode & 0o777)

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw" if self.path else ":memory:",
            isolation_level=None,
            check_same_thread=False,
            uri=True,
            timeout=BUSY_TIMEOUT,
        )
        # Erasure then seldom has to rewrite the file. On macOS only a full sync reaches the disk.
        db.executescript("PRAGMA secure_delete = ON; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")
        return db

    def _writing(self) -> sqlite3.Connection:
        if (db := self._writer) is None:
            db = self._connect()
            db.create_function("a_newer_grbl_runtime", 0, lambda: None)  # See migrations.FENCE.
            db.executescript(
                f"PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {LOG_BYTES}; PRAGMA busy_timeout = 0"
            )
            _patiently(db, "PRAGMA journal_mode = WAL")  # A copy that `VACUUM INTO` made is in another mode.
            _patiently(db, "PRAGMA synchronous = NORMAL")
            self._writer = db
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


def _patiently(db: sqlite3.Connection, sql: str, params: Sequence[Any] = ()) -> None:
    """Run a statement that needs the write lock. SQLite's own waiting backs off so far that a process can starve."""
    began = 0.0
    while True:
        try:
            db.execute(sql, params)
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY:
                raise
            if on_loop.get():
                raise WouldWait from None
            began = began or time.monotonic()
            if (waited := time.monotonic() - began) > BUSY_TIMEOUT:
                raise
            time.sleep(_jitter.uniform(0, min(0.003 + waited / 50, 0.01)))


def _lock_out_writers(db: sqlite3.Connection) -> None:
    """Call it inside `with db`. A transaction that an interrupt left open would swallow the commits after it."""
    _patiently(db, "BEGIN IMMEDIATE")


def _sync(file: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Only this reaches the disk, but not every file system has it.
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
            return
    getattr(os, "fdatasync", os.fsync)(file)


def _heads(db: sqlite3.Connection, streams: Sequence[str]) -> dict[str, int]:
    return dict(orjson.loads(db.execute(_HEADS, [orjson.dumps(streams).decode()]).fetchall()[0][0]))


def _insert_all(db: sqlite3.Connection, rows: Sequence[Row], expected: Mapping[str, int]) -> None:
    with db:
        _lock_out_writers(db)
        if _heads(db, list(expected)) != expected:
            raise Conflict
        _store(db, rows)


def _insert_assembled(
    db: sqlite3.Connection, streams: Sequence[str], behind: Mapping[str, int], assemble: Assemble
) -> None:
    with db:
        _lock_out_writers(db)
        newer = [Row._make(row) for position in behind.items() for row in db.execute(_FOLLOWING, position)]
        _store(db, assemble(_heads(db, streams), newer).rows)


def _store(db: sqlite3.Connection, rows: Sequence[Row]) -> None:
    # Many rows to a statement, since after each one the lock stays held until this thread has the GIL again.
    for some in batched(rows, 48):
        db.execute(_insert_sql(len(some)), list(chain.from_iterable(some)))
    if erased := list(erased_by(rows)):
        db.executemany("UPDATE records SET payload = NULL WHERE id = ? AND stream = ?", erased)
    for start in archived_by(rows):
        db.execute(_COUNT_ARCHIVED, [db.execute("DELETE FROM records WHERE stream = ? AND seq <= ?", start).rowcount])


@cache
def _insert_sql(rows: int) -> str:
    return f"INSERT OR ROLLBACK INTO records ({COLUMNS}) VALUES {', '.join([f'({_MARKS})'] * rows)}"


@cache
def _checked_insert_sql(rows: int, streams: int) -> str:
    """A whole commit in one statement. If a stream has moved, the first id becomes text, which the table refuses."""
    current = " AND ".join([f"{_HEAD.format('?')} = ?"] * streams)
    return _insert_sql(rows).replace("?", f"CASE WHEN {current} THEN ? ELSE 'moved' END", 1)


def _stat(path: Path | str) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        return os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    return None


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
