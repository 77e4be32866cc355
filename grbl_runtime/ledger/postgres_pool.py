"""Connections to PostgreSQL.

Invariant: nothing here waits without a deadline or on an event loop, and no message holds a password.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import Literal
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from grbl_runtime.errors import LedgerError, UsageError
from grbl_runtime.ledger.async_bridge import WouldWait, on_loop
from grbl_runtime.ledger.forks import ForkAware, guard_forks

MAX_CONNECTIONS = 4
POOL_TIMEOUT = 10.0
REPLY_TIMEOUT = 30.0
_DEFAULTS = {
    "fallback_application_name": "grbl",
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
}

_SEARCH_PATH = re.compile(r"(?:^|\s)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)")
_unhurried: ContextVar[bool] = ContextVar("grbl_unhurried", default=False)


@contextmanager
def unhurried() -> Iterator[None]:
    """For an operator's bulk work, whose replies may take any time."""
    token = _unhurried.set(True)
    try:
        yield
    finally:
        _unhurried.reset(token)


class Unanswered(psycopg.Error):
    """The server is there, but silent."""


class Lost(psycopg.Error):
    """A connection that once worked has broken. The next one may work."""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or (None if _unhurried.get() else REPLY_TIMEOUT))
        except psycopg.OperationalError as error:
            if self.closed or self.info.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.pgconn.finish()
            raise Unanswered(f"the server did not answer ({error})") from None


class Session:
    """One transaction. Several statements go in one message, with their parameters quoted into it by psycopg."""

    def __init__(self, connection: Connection, begin: str) -> None:
        self._connection, self._begin = connection, begin
        self.cursor = psycopg.ClientCursor(connection)

    def run(self, sql: str, params: Sequence[Any] = ()) -> list[list[tuple[Any, ...]]]:
        """The rows of each statement that gives rows. The first use begins the transaction."""
        if getattr(self._connection, "_pool", None) in _inherited:
            raise LedgerError("A read of the ledger that began before a fork cannot go on in the child.")
        begin, self._begin = self._begin, ""
        self.cursor.execute(begin.replace("%", "%%") + _marked(sql) if params else begin + sql, params or None)
        return [result.fetchall() for result in self.cursor.results() if result.rownumber is not None]

    def commit(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Run the last statements, and commit. Returns the last rows, if any statement gave some."""
        results = self.run(f"{sql};\nCOMMIT", params)
        return results[-1] if results else []


class Pool(ForkAware):
    """A pool that opens on first use, starts afresh after a broken connection, and is not shared with a child."""

    def __init__(self, url: str) -> None:
        given = _parse(url)
        self.name = _without_secrets(given)
        self._begin = "BEGIN ISOLATION LEVEL READ COMMITTED;"
        # A pooler refuses the option, or forgets it between transactions. So each one sets the path for itself.
        for path in _SEARCH_PATH.findall(given.get("options", ""))[-1:]:
            self._begin += f"SET LOCAL search_path = {_schemas(path)};"
            given["options"] = _SEARCH_PATH.sub("", given["options"]).strip() or None
        self._options = {**_DEFAULTS, **given, "client_encoding": "UTF8", "autocommit": True, "prepare_threshold": None}
        self._lingering = threading.Semaphore(MAX_CONNECTIONS // 2)
        self._lock = threading.Lock()
        self._pool: ConnectionPool[Connection] | None = None
        guard_forks(self)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """What is not committed is rolled back. Raises WouldWait on an event loop, or psycopg's errors, or Lost."""
        if on_loop.get():
            raise WouldWait
        pool = self._pool or self._open()
        try:
            connection = pool.getconn()
        except (PoolClosed, PoolTimeout) as error:
            self._discard(pool)
            raise (Lost if isinstance(error, PoolClosed) else Unanswered)("no connection came free") from None
        try:
            try:
                yield Session(connection, self._begin)
            finally:
                if not (connection.closed or pool in _inherited):
                    connection.rollback()
        except psycopg.Error as error:
            if not connection.closed:
                raise
            # Its idle fellows are most likely dead too, and the pool would retry them one by one, ever more slowly.
            self._discard(pool)
            if isinstance(error, Unanswered):
                raise
            raise Lost(str(error)) from None
        finally:
            if pool in _inherited:
                _inherited.append(connection)
            else:
                pool.putconn(connection)

    @contextmanager
    def lingering(self) -> Iterator[bool]:
        """Whether a read may keep its connection while its caller works. Half of the connections may be kept so."""
        permits = self._lingering
        granted = permits.acquire(blocking=False)
        try:
            yield granted
        finally:
            if granted:
                permits.release()

    def close(self) -> None:
        if pool := self._pool:
            self._discard(pool)

    def after_fork(self, *, child: bool) -> None:
        if child:
            if self._pool:
                _inherited.append(self._pool)  # Never closed or collected: that would end the parent's sessions.
            self._lock, self._pool = threading.Lock(), None
            self._lingering = threading.Semaphore(MAX_CONNECTIONS // 2)

    def _open(self) -> ConnectionPool[Connection]:
        if not self._lock.acquire(timeout=POOL_TIMEOUT):
            raise Unanswered("no connection could be made")
        try:
            if self._pool is None:
                # The pool connects in the background, and would turn "wrong password" into a timeout.
                Connection.connect(**self._options).close()
            self._pool = self._pool or ConnectionPool(
                connection_class=Connection,
                kwargs=self._options,
                min_size=1,
                max_size=MAX_CONNECTIONS,
                max_idle=60,
                timeout=POOL_TIMEOUT,
                num_workers=2,
                name="grbl",
                open=True,
            )
            return self._pool
        finally:
            self._lock.release()

    def _discard(self, pool: ConnectionPool[Connection]) -> None:
        with self._lock:
            if self._pool is pool:
                self._pool = None
        pool.close(timeout=1)


_inherited: list[object] = []


@lru_cache(maxsize=256)
def _marked(sql: str) -> str:
    """The query with psycopg's placeholders."""
    return re.sub(r"'[^']*'|\?", lambda found: "%s" if found[0] == "?" else found[0], sql.replace("%", "%%"))


def _schemas(option: str) -> str:
    """The value of the `search_path` option, as SET takes it. A name is in lower case unless it was quoted."""
    names = re.findall(r'"((?:[^"]|"")*)"|([^,\s]+)', re.sub(r"\\(.)", r"\1", option))
    return ", ".join(Literal(quoted.replace('""', '"') or plain.lower()).as_string() for quoted, plain in names) or "''"


def _parse(url: str) -> dict[str, Any]:
    # An unescaped @ or / in a password makes the rest of it look like the host or the database, which messages show.
    address = url.partition("://")[2].partition("?")[0]
    try:
        given: dict[str, Any] = conninfo_to_dict(url)
        if "@" not in address or re.fullmatch("[^@/]*@[^@]*", address):
            return given
    except (psycopg.Error, ValueError):
        pass
    raise UsageError(
        "The ledger's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "and percent-encode any @, /, ? or % in the password."
    )


def _without_secrets(given: dict[str, Any]) -> str:
    user, host, port, database = (str(given.get(key, "")) for key in ("user", "host", "port", "dbname"))
    kept: dict[str, str] = {key: given[key] for key in ("options", "service", "sslmode") if key in given}
    if re.search("[/:,]", host):
        kept, host, port = {"host": host, **({"port": port} if port else {}), **kept}, "", ""
    query = urlencode(kept, safe="/", quote_via=quote)
    return f"postgresql://{user and quote(user) + '@'}{host}{port and ':' + port}/{database}{query and '?' + query}"
