"""The ledger in PostgreSQL, shared by any number of hosts. Its schema and its one write path are in postgres.sql."""

import os
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

import orjson
import psycopg
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from grbl_runtime.errors import LedgerAltered, LedgerError, NoLedger
from grbl_runtime.ledger.postgres_pool import Connection, Lost, Pool, is_inherited, unhurried
from grbl_runtime.ledger.records import COLUMNS
from grbl_runtime.ledger.storage import Conflict, batch_sizes, check_format, erased_by
from grbl_runtime.records import Row

SCRUB_TIMEOUT = 10.0
_SCHEMA = files(__package__).joinpath("postgres.sql").read_text(encoding="utf-8")
_APPEND = "SELECT grbl_append(%s::json, %s::json, %s::json)"
_PARTS = """
    SELECT to_regclass('records') IS NOT NULL, to_regclass('meta') IS NOT NULL,
        to_regclass('records_by_stream') IS NOT NULL, current_setting('server_encoding')"""
_ODDITIES = """
    WITH ours AS (SELECT unnest(ARRAY['records', 'meta']::regclass[]) AS id)
    SELECT 'the trigger ' || tgname FROM pg_trigger JOIN ours ON tgrelid = id WHERE NOT tgisinternal
    UNION ALL SELECT 'the rule ' || rulename FROM pg_rewrite JOIN ours ON ev_class = id
    UNION ALL SELECT 'row security or persistence of ' || relname FROM pg_class JOIN ours ON oid = id
        WHERE relrowsecurity OR relpersistence <> 'p'
    UNION ALL SELECT 'the index records_by_stream' WHERE NOT EXISTS (
        SELECT FROM pg_index WHERE indexrelid = to_regclass('records_by_stream') AND indisunique AND indisvalid)
    UNION ALL SELECT 'the function grbl_append' WHERE NOT EXISTS (
        SELECT FROM pg_proc WHERE oid = to_regproc('grbl_append') AND prosrc = ?)"""
_OLDER_READERS = """
    SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
        AND greatest(age(backend_xmin), age(backend_xid)) > age(%s::xid) AND query NOT LIKE 'autovacuum:%%'"""


class PostgresStorage:
    """Tables in the first schema of the connection's search path. Every commit is synced to disk."""

    def __init__(self, url: str, *, create: bool) -> None:
        self._pool = Pool(url)
        self.name = self._pool.name
        try:
            self._prepare(create)
            check_format(self.name, self.setting("format"))
            # Named after the ledger itself, since one server has many addresses.
            label = sha256(str(self.setting("id")).encode()).hexdigest()[:16]
        except BaseException:
            self.close()
            raise
        home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111 (it never raises)
        self.key_file: Path | None = Path(home, "grbl", f"ledger-{label}.key")

    def insert(self, rows: Sequence[Row], unmoved: Sequence[str | int], durable: bool) -> None:
        heads = [{"stream": s, "seq": seq, "writes": False} for s, seq in zip(unmoved[::2], unmoved[1::2], strict=True)]
        firsts = {row.stream: row.seq for row in reversed(rows)}
        heads += [{"stream": stream, "seq": seq, "writes": True} for stream, seq in firsts.items()]
        params = [orjson.dumps(part).decode() for part in (heads, [r._asdict() for r in rows], list(erased_by(rows)))]

        def append() -> object:
            with self._pool.connection() as db, suppress(psycopg.errors.UniqueViolation):
                return db.execute(_APPEND, params).fetchall()[0][0]
            return "moved"

        with self._failing("write to"):
            try:
                outcome = append()
            except Lost:
                # The commit may have landed with only its reply lost. It must count once.
                outcome = append()
                if list(self.query("SELECT 1 FROM records WHERE id = ? AND hash = ?", [rows[0].id, rows[0].hash])):
                    return
        if outcome == "moved":
            raise Conflict
        if outcome != "stored":
            raise LedgerAltered(
                f"The ledger {self.name} has lost records that this process has read: it was restored or cut short. "
                "Run `grbl verify --seal FILE`, then restart the process."
            )

    def load(self, rows: Iterable[Row], settings: dict[str, str]) -> None:
        with self._bulk("write to") as db, db.transaction():
            db.execute("LOCK records, meta IN EXCLUSIVE MODE")
            if db.execute("SELECT FROM records UNION ALL SELECT FROM meta WHERE name = 'key' LIMIT 1").rowcount:
                raise LedgerError(f"The ledger {self.name} is in use already. Name an empty database or schema.")
            db.cursor().executemany("INSERT INTO meta VALUES (%s, %s)", list(settings.items()))
            with db.cursor().copy(f"COPY records ({COLUMNS}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            db.execute("ANALYZE records")

    def query(self, sql: str, params: Sequence[Any] = ()) -> Generator[tuple[Any, ...], None, None]:
        with self._failing("read"):
            try:
                batches = self._batches(sql, params)
                first = next(batches)
            except Lost:
                batches = self._batches(sql, params)
                first = next(batches)
            try:
                yield from first
                for batch in batches:
                    yield from batch
            finally:
                batches.close()

    def query_one(self, sql: str, params: Sequence[Any]) -> tuple[Any, ...]:
        def fetch() -> tuple[Any, ...]:
            with self._pool.connection() as db:
                return db.execute(_marked(sql), params).fetchall()[0]

        with self._failing("read"):
            try:
                return fetch()
            except Lost:
                return fetch()

    def setting(self, name: str, default: str | None = None) -> str | None:
        for (value,) in list(self.query("SELECT value FROM meta WHERE name = ?", [name])):
            return str(value)
        if default is None:
            return None
        with self._failing("write to"), self._pool.connection() as db:
            db.execute("INSERT INTO meta VALUES (%s, %s) ON CONFLICT DO NOTHING", [name, default])
        return self.setting(name)

    def audit(self) -> None:
        for (oddity,) in list(self.query(_ODDITIES, [_SCHEMA.split("$$")[1]])):
            raise LedgerAltered(f"The schema of the ledger {self.name} was changed: see {oddity}.")

    def scrub(self) -> None:
        def value(sql: str, *params: object) -> Any:
            return db.execute(sql, params).fetchall()[0][0]

        with self._bulk("rewrite") as db:
            # A rewrite would carry over every old row that some transaction can still see.
            now, file = value("SELECT pg_current_xact_id()::xid::text"), value("SELECT pg_relation_filenode('records')")
            if Retrying(
                retry=retry_if_result(bool),
                wait=wait_fixed(0.05),
                stop=stop_after_delay(SCRUB_TIMEOUT),
                retry_error_callback=lambda _: True,
            )(value, _OLDER_READERS, now):
                raise LedgerError(f"A long transaction keeps the old rows of the ledger {self.name} in use.")
            db.execute(f"SET lock_timeout = {SCRUB_TIMEOUT * 1000:.0f}")
            try:
                db.execute("VACUUM FULL records")
            finally:
                db.execute("RESET lock_timeout")
            if value("SELECT pg_relation_filenode('records')") == file:
                raise LedgerError(f"Only the role that owns the tables of the ledger {self.name} can rewrite them.")

    def close(self) -> None:
        self._pool.close()

    def _prepare(self, create: bool) -> None:
        with self._failing("open"), self._pool.connection() as db, db.transaction():
            db.execute("SET LOCAL lock_timeout = '10s'")
            if create:  # Hosts that start together take turns.
                db.execute("SELECT pg_advisory_xact_lock(hashtext('grbl ' || coalesce(current_schema(), '')))")
            # Reading a catalogue refreshes this session's cache, which may lack tables made during the wait.
            db.execute("SELECT FROM pg_class LIMIT 1")
            *parts, encoding = db.execute(_PARTS).fetchall()[0]
            if all(parts):
                return
            if any(parts):
                raise NoLedger(
                    f"{self.name} has a table named records or meta that is not a whole ledger. It was left untouched. "
                    "Give the ledger a schema of its own: create one, and add ?options=-csearch_path%3DNAME to the URL."
                )
            if not create:
                raise NoLedger(f"There is no ledger at {self.name}. Name yours with --ledger.")
            if encoding != "UTF8":
                raise LedgerError(f"The database {self.name} has the encoding {encoding}. A ledger needs UTF8.")
            db.execute(_SCHEMA)

    def _batches(self, sql: str, params: Sequence[Any]) -> Generator[list[tuple[Any, ...]], None, None]:
        """At least one batch. A short answer is handed over only once its connection is back in the pool."""
        with self._pool.connection() as db:
            cursor, sizes = psycopg.ClientCursor(db), batch_sizes()
            size = next(sizes)
            try:
                cursor.execute(
                    f"BEGIN READ ONLY; DECLARE found CURSOR FOR {_marked(sql)}; FETCH {size} FROM found", params
                )
                cursor.nextset()
                cursor.nextset()
                while len(rows := cursor.fetchall()) == size:
                    yield rows
                    if is_inherited(db):
                        raise LedgerError("A read of the ledger that began before a fork cannot go on in the child.")
                    size = next(sizes)
                    cursor.execute(f"FETCH {size} FROM found")
            finally:
                if not (db.closed or is_inherited(db)):
                    db.execute("END", prepare=False)  # ROLLBACK would make psycopg drop its prepared statements.
        yield rows

    @contextmanager
    def _bulk(self, verb: str) -> Iterator[Connection]:
        token = unhurried.set(True)
        try:
            with self._failing(verb), self._pool.connection() as db:
                yield db
        finally:
            unhurried.reset(token)

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # Only the first line: the server's details can quote a record.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise LedgerError(f"Cannot {verb} the ledger {self.name}: {cause}.") from None


@lru_cache(maxsize=256)
def _marked(sql: str) -> str:
    """The query with psycopg's placeholders."""
    return re.sub(r"'[^']*'|\?", lambda found: "%s" if found[0] == "?" else found[0], sql.replace("%", "%%"))
