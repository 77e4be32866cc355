"""Reports that read the whole ledger. On a large one they run in another process, so that no page waits for them."""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from grbl_runtime import Runtime
from grbl_runtime.errors import GrblError
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.history.timeline import hits_by_rule
from grbl_runtime.learning.envelope import assess
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import id_back
from grbl_runtime.ledger.verifying import naming_damage, verify
from grbl_runtime.memory import Curator

SMALL_LEDGER = 3000
"""Up to this many records, a report is made while the page waits."""

_REPORTS: dict[str, Callable[[Runtime], object]] = {
    "verification": lambda grbl: verify(grbl.ledger),
    "envelope": assess,
    "hits": lambda grbl: hits_by_rule(grbl.ledger, grbl.name),
    "memories": lambda grbl: Curator(grbl).counts(),
}
# Multiprocessing would import the main module of the application in which the console is mounted.
_CHILD = [sys.executable, "-P", "-c", f"from {__name__} import _serve_parent; _serve_parent()"]


@dataclass(frozen=True)
class Report:
    value: Any = None
    error: str | None = None
    at: float | None = None
    """When it was begun. None if there has been none yet."""
    stale: bool = False
    """It was begun before the page was opened, and a newer one is on its way."""


class Reports:
    """The latest of each report, and the processes that are making newer ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[tuple[str, str], Report] = {}
        self._running: dict[tuple[str, str], tuple[subprocess.Popen[bytes], threading.Thread]] = {}

    def get(self, name: str, grbl: Runtime, since: float) -> Report:
        """A report that was begun after `since`, or else the last one, marked as stale."""
        if id_back(grbl.ledger, SMALL_LEDGER) is None:
            return _make(name, grbl)
        key = name, grbl.name
        with self._lock:
            latest = self._latest.get(key, Report())
            if (latest.at or 0) >= since:
                return latest
            if key not in self._running:
                order = pickle.dumps((name, grbl.constitution.text, grbl.ledger.location))
                # Its own group keeps Ctrl-C from it. In a session of its own, Linux would ignore its low priority.
                child = subprocess.Popen(_CHILD, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
                waiter = threading.Thread(target=self._collect, args=(key, child, order), daemon=True)
                self._running[key] = child, waiter
                waiter.start()
            return replace(latest, stale=True)

    def close(self) -> None:
        for child, waiter in list(self._running.values()):
            child.kill()
            waiter.join()

    def _collect(self, key: tuple[str, str], child: subprocess.Popen[bytes], order: bytes) -> None:
        output, _ = child.communicate(order)
        failure = Report(error="The report could not be made. The server's log may say why.", at=time.time())
        with self._lock:
            self._latest[key] = failure if child.returncode else pickle.loads(output)
            del self._running[key]


def _make(name: str, grbl: Runtime) -> Report:
    started = time.time()
    try:
        with naming_damage(grbl.ledger):
            return Report(_REPORTS[name](grbl), None, started)
    except GrblError as error:
        return Report(None, str(error), started)


def _serve_parent() -> None:
    if hasattr(os, "nice"):
        os.nice(15)  # The processors are for whatever a person is waiting for.
    name, text, location = pickle.load(sys.stdin.buffer)
    with Runtime.attached(Constitution.model_validate(text), Ledger(location, create=False)) as grbl:
        pickle.dump(_make(name, grbl), sys.stdout.buffer)
