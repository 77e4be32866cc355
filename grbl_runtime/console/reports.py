"""Reports that read the whole ledger. They run in other processes, so that no page waits for one."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.pool import AsyncResult, Pool
from typing import Any

from grbl_runtime.core.runtime import Runtime
from grbl_runtime.errors import GrblError
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.history.timeline import hits_by_rule
from grbl_runtime.learning.envelope import assess
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.verifying import naming_damage, verify
from grbl_runtime.memory import Curator
from grbl_runtime.values import Json

_REPORTS: dict[str, Callable[[Runtime], object]] = {
    "verification": lambda grbl: verify(grbl.ledger),
    "envelope": assess,
    "hits": lambda grbl: hits_by_rule(grbl.ledger, grbl.name),
    "memories": lambda grbl: Curator(grbl).counts(),
}
_PATIENCE = 0.05


@dataclass(frozen=True)
class Report:
    """With neither a value nor an error, it is not ready yet."""

    value: Any = None
    error: str | None = None
    at: float | None = None
    seconds: float = 0


class Reports:
    """The latest of each report. One is made again once it is twenty times older than it took to make."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._lock = threading.Lock()
        self._pool: Pool | None = None
        self._latest: dict[tuple[str, str], Report] = {}
        self._running: dict[tuple[str, str], AsyncResult[Report]] = {}

    def get(self, name: str, grbl: Runtime) -> Report:
        key = name, grbl.name
        with self._lock:
            latest = self._latest.get(key, Report())
            if key not in self._running and time.time() - (latest.at or 0) > 21 * latest.seconds:
                spawn = multiprocessing.get_context("spawn")
                self._pool = self._pool or spawn.Pool(2, _step_back)
                self._running[key] = self._pool.apply_async(_make, (name, grbl.constitution.text, self._location))
            if running := self._running.get(key):
                running.wait(_PATIENCE)
                if running.ready():
                    latest = self._latest[key] = self._running.pop(key).get()
            return latest

    def close(self) -> None:
        if self._pool:
            self._pool.terminate()
            self._pool.join()


def _step_back() -> None:
    """Leave Ctrl-C to the server, and the processors to whatever a person is waiting for."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)


def _make(name: str, text: dict[str, Json], location: str) -> Report:
    started = time.time()
    try:
        ledger = Ledger(location, create=False)
        with Runtime.attached(Constitution.model_validate(text), ledger) as grbl, naming_damage(ledger):
            return Report(_REPORTS[name](grbl), None, started, time.time() - started)
    except GrblError as error:
        return Report(None, str(error), started, time.time() - started)
