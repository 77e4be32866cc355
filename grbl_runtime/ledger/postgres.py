"""The ledger in PostgreSQL, shared by any number of hosts. Its schema and its functions are in the .sql files.

Invariant: nothing is left in a session once a transaction has ended: no setting, lock, cursor or prepared statement.
So a pooler such as PgBouncer may give each transaction another session.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import orjson
import psycopg
from psycopg.sql import Identifier
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from grbl_runtime.errors import LedgerAltered, LedgerError, NoLedger
from grbl_runtime.ledger.keys import config_folder
from grbl_runtime.ledger.postgres_pool import Lost, Pool, unhurried
from grbl_runtime.ledger.records import COLUMNS
from grbl_runtime.ledger.storage import (
    CATCH_UP_ROWS,
    FORMAT,
    Assemble,
    Conflict,
    Write,
    archived_by,
    check_format,
    erased_by,
)
from grbl_runtime.records import Row

T = TypeVar("T")

SCRUB_TIMEOUT = 10.0
_FETCHED = 512
_SCHEMAS = [files(__package__).joinpath(f"postgres_{n}.sql").read_text(encoding="utf-8") for n in range(1, FORMAT + 1)]
_FUNCTIONS = {1: ["grbl_append"], 2: ["grbl_lock", "grbl_store"]}
_STORE = "grbl_store(?, ?, ?)"
_HEADS = """
    SELECT name, coalesce((SELECT id FROM records WHERE stream = name ORDER BY seq DESC LIMIT 1), 0)
    FROM json_array_elements_text(?) AS name"""
_FOLLOWING = f"SELECT {COLUMNS} FROM records WHERE stream = ? AND seq > ? ORDER BY seq LIMIT {CATCH_UP_ROWS}"
_PARTS = """
    SELECT to_regclass('records') IS NOT NULL, to_regclass('meta') IS NOT NULL,
        to_regclass('records_by_stream') IS NOT NULL, current_setting('server_encoding')"""
# Hosts that start together take turns. Reading a catalogue then shows this session the tables made during its wait.
_TAKE_TURNS = """
    SET LOCAL lock_timeout = '10s'; SELECT pg_advisory_xact_lock(hashtext('grbl ' || coalesce(current_schema(), '')));
    SELECT FROM pg_class LIMIT 1"""
_ODDITIES = """
    WITH ours AS (SELECT unnest(ARRAY['records', 'meta']::regclass[]) AS id)
    SELECT 'the trigger ' || tgname FROM pg_trigger JOIN ours ON tgrelid = id WHERE NOT tgisinternal
    UNION ALL SELECT 'the rule ' || rulename FROM pg_rewrite JOIN ours ON ev_class = id
    UNION ALL SELECT 'row security or persistence of ' || relname FROM pg_class JOIN ours ON oid = id
        WHERE relrowsecurity OR relpersistence <> 'p'
    UNION ALL SELECT 'the index records_by_stream' WHERE NOT EXISTS (
        SELECT FROM pg_index WHERE indexrelid = to_regclass('records_by_stream') AND indisunique AND indisvalid)
    UNION ALL SELECT 'the function ' || key FROM json_each_text(?) WHERE NOT EXISTS (
        SELECT FROM pg_proc WHERE oid = to_regproc(key) AND prosrc = value)"""
_OWNER = """
    SELECT pg_has_role(relowner, 'USAGE'), nspname, pg_current_xact_id()::xid::text
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = 'records'::regclass"""
_BEHIND = "SELECT age(relfrozenxid) > age(?::xid) FROM pg_class WHERE oid = ?::regclass"


class PostgresStorage:
    """Tables in the first schema of the connection's search path. Every commit is synced to disk."""

    def __init__(self, url: str, *, create: bool) -> None:
        self._pool = Pool(url)
        self.name = self._pool.name
        try:
            self._prepare(create)
            self.format = check_format(self.name, self.setting("format"))
            # Named after the ledger itself, since one server has many addresses.
            label = sha256(str(self.setting("id")).encode()).hexdigest()[:16]
        except BaseException:
            self.close()
            raise
        self.key_file: Path | None = config_folder() / f"ledger-{label}.key"

    def insert(self, rows: Sequence[Row], expected: Mapping[str, int], durable: bool) -> None:
        with self._writing():
            try:
                stored = self._insert(Write(rows, expected))
            except Lost:
                stored = self._insert_again(Write(rows, expected))
        if not stored:
            raise Conflict

    def insert_locked(
        self, streams: Mapping[str, bool], behind: Mapping[str, int], assemble: Assemble, durable: bool
    ) -> None:
        lock = "SET LOCAL idle_in_transaction_session_timeout = '5s'; SELECT grbl_lock(?)"
        params = [_json(streams), *(part for position in behind.items() for part in position)]
        write = None
        with self._writing():
            try:
                with self._pool.session() as db:
                    ((heads,),), *newer = db.run("; ".join([lock, *[_FOLLOWING] * len(behind)]), params)
                    write = assemble(heads, [Row._make(row) for rows in newer for row in rows])
                    db.commit(f"SELECT {_STORE}", _changes(write.rows))
            except Lost:
                if not (write and self._insert_again(write)):
                    raise Conflict from None

    def load(self, rows: Iterable[Row], settings: dict[str, str]) -> None:
        with self._writing(), unhurried(), self._pool.session() as db:
            db.run("LOCK records, meta IN EXCLUSIVE MODE")
            if db.run("SELECT 1 FROM records UNION ALL SELECT 1 FROM meta WHERE name = 'key' LIMIT 1")[0]:
                raise LedgerError(f"The ledger {self.name} is in use already. Name an empty database or schema.")
            for setting in settings.items():
                db.run("INSERT INTO meta VALUES (?, ?)", setting)
            with db.cursor.copy(f"COPY records ({COLUMNS}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            db.commit("ANALYZE records")

    def upgrade(self) -> None:
        if self.format < FORMAT:
            with self._failing("write to"):
                _twice(self._migrate)

    def heads(self, streams: Sequence[str]) -> dict[str, int]:
        with self._failing("read"):
            return dict(_twice(lambda: self._once(_HEADS, [_json(streams)])))

    def query(self, sql: str, params: Sequence[Any] = ()) -> Generator[tuple[Any, ...], None, None]:
        def start() -> tuple[list[tuple[Any, ...]], Generator[list[tuple[Any, ...]], None, None]]:
            batches = self._batches(sql, params)
            return next(batches), batches

        with self._failing("read"):
            first, batches = _twice(start)
            try:
                yield from first
                for batch in batches:
                    yield from batch
            finally:
                batches.close()

    def setting(self, name: str, default: str | None = None) -> str | None:
        for (value,) in list(self.query("SELECT value FROM meta WHERE name = ?", [name])):
            return str(value)
        if default is None:
            return None
        with self._writing():
            self._once("INSERT INTO meta VALUES (?, ?) ON CONFLICT DO NOTHING", [name, default])
        return self.setting(name)

    def audit(self) -> None:
        format = check_format(self.name, self.setting("format"))
        bodies = dict(zip(_FUNCTIONS[format], _SCHEMAS[format - 1].split("$$")[1::2], strict=True))
        for (oddity,) in list(self.query(_ODDITIES, [_json(bodies)])):
            raise LedgerAltered(f"The schema of the ledger {self.name} was changed: see {oddity}.")

    def scrub(self) -> None:
        """A rewrite carries over each old row that anything may still read, be it a transaction here or on a standby.

        The server notes that limit in `relfrozenxid` of each table that it freezes or rewrites, where any role can see
        it. So the small table is frozen until the limit has passed the erasure, and only then is the large one locked.
        """

        def behind() -> bool:
            with self._pool.session() as db:
                db.cursor.execute(freeze)
            return bool(self._once(_BEHIND, [now, "meta"])[0][0])

        with self._failing("rewrite"), unhurried():
            ((owned, schema, now),) = self._once(_OWNER)
            if not owned:
                raise LedgerError(f"Only the role that owns the tables of the ledger {self.name} can rewrite them.")
            freeze = f"VACUUM (FREEZE, SKIP_LOCKED) {Identifier(schema, 'meta').as_string()}"
            still_behind = Retrying(
                retry=retry_if_result(bool),
                wait=wait_fixed(0.05),
                stop=stop_after_delay(SCRUB_TIMEOUT),
                retry_error_callback=lambda _: True,
            )(behind)
            rewrite = f"SET LOCAL lock_timeout = {SCRUB_TIMEOUT * 1000:.0f}; CLUSTER records USING records_pkey"
            if still_behind or self._once(f"{rewrite}; {_BEHIND}", [now, "records"])[0][0]:
                raise LedgerError(
                    f"A long transaction, a standby or a replication slot keeps the old rows of {self.name} in use."
                )

    def close(self) -> None:
        self._pool.close()

    def _prepare(self, create: bool) -> None:
        with self._failing("open"), self._pool.session() as db:
            ((*parts, encoding),) = db.run(f"{_TAKE_TURNS}; {_PARTS}" if create else _PARTS)[-1]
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
            db.commit("".join(_SCHEMAS))

    def _migrate(self) -> None:
        try:
            with self._pool.session() as db:
                ((found,),) = db.run(f"{_TAKE_TURNS}; SELECT value FROM meta WHERE name = 'format'")[-1]
                db.commit("".join(_SCHEMAS[check_format(self.name, found) :]))
        except psycopg.errors.InsufficientPrivilege:
            raise LedgerError(
                f"The ledger {self.name} has format {self.format}, and only the role that owns its tables can upgrade "
                "it. Run `grbl maintain` once as that role."
            ) from None
        self.format = FORMAT

    def _insert(self, write: Write) -> bool:
        """One round trip. Returns whether the rows were stored."""
        streams = dict.fromkeys(write.expected, False) | {row.stream: True for row in write.rows}
        sql = f"SELECT CASE WHEN grbl_lock(?) @> ? THEN {_STORE} END"
        try:
            return bool(self._once(sql, [_json(streams), _json(write.expected), *_changes(write.rows)])[0][0])
        except psycopg.errors.UniqueViolation:
            return False

    def _insert_again(self, write: Write) -> bool:
        """After a lost connection. The commit may have landed with only its reply lost, and must count once."""
        found = "SELECT 1 FROM records WHERE id = ? AND hash = ?"
        return self._insert(write) or any(self._once(found, [row.id, row.hash]) for row in write.rows[:1])

    def _once(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """A whole transaction in one round trip. Returns the rows of its last statement."""
        with self._pool.session() as db:
            return db.commit(sql, params)

    def _batches(self, sql: str, params: Sequence[Any]) -> Generator[list[tuple[Any, ...]], None, None]:
        """At least one batch. Only a few reads keep a connection while their callers work, so none waits for ever."""
        fetch = f"FETCH {_FETCHED} FROM found"
        with self._pool.session() as db:
            rows = db.run(f"DECLARE found NO SCROLL CURSOR FOR {sql}; {fetch}", params)[-1]
            if len(rows) == _FETCHED:
                with self._pool.lingering() as may_linger:
                    while may_linger and len(rows) == _FETCHED:
                        yield rows
                        (rows,) = db.run(fetch)
                if not may_linger:
                    rows += db.run("FETCH ALL FROM found")[0]
        yield rows

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self.upgrade()
        with self._failing("write to"):
            try:
                yield
            except psycopg.errors.UniqueViolation:
                raise Conflict from None

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # Only the first line: the server's details can quote a record.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise LedgerError(f"Cannot {verb} the ledger {self.name}: {cause}.") from None


def _twice(attempt: Callable[[], T]) -> T:
    try:
        return attempt()
    except Lost:
        return attempt()


def _json(value: object) -> str:
    return orjson.dumps(value).decode()


def _changes(rows: Sequence[Row]) -> list[str]:
    return [_json([row._asdict() for row in rows]), _json(list(erased_by(rows))), _json(list(archived_by(rows)))]
