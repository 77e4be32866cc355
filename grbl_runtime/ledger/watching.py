"""Tells whatever keeps copies outside the ledger that something was erased, whichever process erased it."""

import logging
import threading
import weakref
from collections.abc import Callable

from grbl_runtime.ledger.ledger import Ledger
from grbl_runtime.ledger.queries import newest
from grbl_runtime.records.integrity import ErasedRecord

POLL_SECONDS = 5.0

_watches: "weakref.WeakSet[ErasureWatch]" = weakref.WeakSet()
_lock = threading.Lock()
logger = logging.getLogger("grbl_runtime")


class ErasureWatch:
    """Calls `clear` after an erasure in the streams under `prefix`, including any from before the watch was made.

    That happens at once if this process erased, and otherwise within seconds, on a thread. If `clear` fails, it is
    tried again. The watch lasts as long as something holds it, or until `stop_watching`.
    """

    def __init__(self, ledger: Ledger, prefix: str, clear: Callable[[], object]) -> None:
        self.ledger, self._prefix, self._clear = ledger, prefix, clear
        self._looked: tuple[str | None, str | None] = None, None
        self._cleared: str | None = None
        self._failed: str | None = None
        self._stopped = threading.Event()
        weakref.finalize(self, self._stopped.set)
        self._start()
        with _lock:
            _watches.add(self)

    def pending(self) -> str | None:
        """The id of the latest erasure, unless it has been dealt with."""
        if not (self._thread.is_alive() or self._stopped.is_set()):  # A fork leaves threads behind.
            self._start()
        looked, ours = self._looked
        # Erasures elsewhere can be many, so only those since the last look are searched.
        if (latest := self._latest("", None)) != looked:
            ours = self._latest(self._prefix, looked) or ours
            self._looked = latest, ours
        return None if ours == self._cleared else ours

    def done(self, erasure: str) -> None:
        self._cleared = erasure

    def catch_up(self) -> None:
        """Call `clear` if that is due. This never raises."""
        try:
            if erasure := self.pending():
                self._clear()
                self.done(erasure)
            self._failed = None
        except Exception as error:
            if self._failed != (cause := type(error).__name__):
                logger.warning("Erased memories may still be in a store (%s). This will be tried again.", cause)
            self._failed = cause

    def stop(self) -> None:
        self._stopped.set()
        if self._thread is not threading.current_thread():
            self._thread.join(POLL_SECONDS)

    def _latest(self, prefix: str, start: str | None) -> str | None:
        found = list(newest(self.ledger, ErasedRecord, prefix=prefix, tags=[ErasedRecord.kind], start=start, limit=1))
        return found[0].id if found else None

    def _start(self) -> None:
        self._thread = threading.Thread(
            target=_poll, args=(weakref.ref(self), self._stopped), name="grbl-erasures", daemon=True
        )
        self._thread.start()


def tell_watches() -> None:
    """Have every watch in this process look now."""
    for watch in _all():
        watch.catch_up()


def stop_watching(ledger: Ledger) -> None:
    """End the watches on a ledger that is being closed."""
    for watch in _all():
        if watch.ledger is ledger:
            watch.stop()
            with _lock:
                _watches.discard(watch)


def _all() -> list[ErasureWatch]:
    with _lock:
        return list(_watches)


def _poll(reference: "weakref.ref[ErasureWatch]", stopped: threading.Event) -> None:
    while not stopped.wait(POLL_SECONDS) and (watch := reference()):
        watch.catch_up()
        del watch
