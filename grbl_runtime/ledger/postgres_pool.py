"""Connections to PostgreSQL.

Invariant: nothing here waits without a deadline or on an event loop, and no message holds a password.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from grbl_runtime.errors import UsageError
from grbl_runtime.ledger.async_bridge import WouldWait, on_loop
from grbl_runtime.ledger.forks import guard_forks

MAX_CONNECTIONS = 16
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

unhurried: ContextVar[bool] = ContextVar("grbl_unhurried", default=False)
"""True during an operator's bulk work, whose replies may take any time."""


class Unanswered(psycopg.Error):
    """The server is there, but silent."""


class Lost(psycopg.Error):
    """A connection that once worked has broken. The next one may work."""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or (None if unhurried.get() else REPLY_TIMEOUT))
        except psycopg.OperationalError as error:
            if self.closed or self.info.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.pgconn.finish()
            raise Unanswered(f"the server did not answer ({error})") from None


class Pool:
    """A pool that opens on first use, starts afresh after a broken connection, and is not shared with a child."""

    def __init__(self, url: str) -> None:
        given = _parse(url)
        self.name = _without_secrets(given)
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8", "autocommit": True}
        self._lock = threading.Lock()
        self._pool: ConnectionPool[Connection] | None = None
        guard_forks(self)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Raises WouldWait on an event loop, and otherwise psycopg's errors, among them Lost."""
        if on_loop.get():
            raise WouldWait
        pool = self._pool or self._open()
        try:
            connection = pool.getconn()
        except (PoolClosed, PoolTimeout) as error:
            self._discard(pool)
            raise (Lost if isinstance(error, PoolClosed) else Unanswered)("no connection came free") from None
        try:
            yield connection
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

    def close(self) -> None:
        if pool := self._pool:
            self._discard(pool)

    def before_fork(self) -> None:
        """The parent keeps its connections."""

    def after_fork(self, *, child: bool) -> None:
        if child:
            if self._pool:
                _inherited.append(self._pool)  # Never closed or collected: that would end the parent's sessions.
            self._lock, self._pool = threading.Lock(), None

    def _open(self) -> ConnectionPool[Connection]:
        # The pool connects in the background, and would turn "wrong password" into a timeout.
        Connection.connect(**self._options).close()
        with self._lock:
            self._pool = self._pool or ConnectionPool(
                connection_class=Connection,
                kwargs=self._options,
                configure=_configure,
                min_size=1,
                max_size=MAX_CONNECTIONS,
                timeout=POOL_TIMEOUT,
                num_workers=2,
                name="grbl",
                open=True,
            )
            return self._pool

    def _discard(self, pool: ConnectionPool[Connection]) -> None:
        with self._lock:
            if self._pool is pool:
                self._pool = None
        pool.close(timeout=1)


_inherited: list[object] = []


def is_inherited(connection: Connection) -> bool:
    """Whether the connection was made by the process that this one was forked from."""
    return getattr(connection, "_pool", None) in _inherited


def _configure(connection: Connection) -> None:
    connection.execute("SET default_transaction_isolation = 'read committed'")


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
