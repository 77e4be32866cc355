"""Periodic seals that stay one line long, however many streams there are.

A checkpoint is a record that lists the streams which have grown since the last one. So the hash of the newest
checkpoint pins every stream, and a seal need only list that.
"""

from __future__ import annotations

import logging
import threading
import weakref
from functools import partial
from typing import TYPE_CHECKING

from grbl_runtime.errors import LedgerError
from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.folds import Fold
from grbl_runtime.ledger.forks import ForkAware, guard_forks
from grbl_runtime.ledger.ledger import Ledger, Transaction
from grbl_runtime.ledger.records import first_id
from grbl_runtime.ledger.storage import CHECKPOINTS
from grbl_runtime.records import Record
from grbl_runtime.records.integrity import CheckpointRecord, Cursor

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from grbl_runtime.ledger.seals import Seal

SEAL_EVERY = 600.0
_HEADS_PER_RECORD = 500
_IN_FLIGHT = 60.0
"""Records that are younger than this many seconds may still be overtaken by a slow commit with a lower id."""
_START = Cursor(0, 0, 0)
_WRITTEN = """(SELECT count(*) FROM records)
    + coalesce((SELECT CAST(value AS bigint) FROM meta WHERE name = 'archived'), 0)"""
_ABOVE = "(SELECT count(*) FROM records WHERE id > ?)"
_COUNTS = f"SELECT {_WRITTEN}, {_ABOVE}, {_ABOVE}"

logger = logging.getLogger("grbl_runtime.seal")


def short_seal(ledger: Ledger) -> Seal:
    """Write a checkpoint, unless nothing is new, and seal it."""
    from grbl_runtime.ledger.seals import Signer

    signer = Signer(ledger)
    last = checkpoint(ledger)
    return signer.seal({CHECKPOINTS: (last.seq, last.row.hash)} if last else {})


def checkpoint(ledger: Ledger, *, whole: bool = False) -> CheckpointRecord | None:
    """List the streams that grew, or with `whole` all of them. Returns the newest checkpoint."""
    from grbl_runtime.ledger.seals import heads

    last = _latest(ledger)
    previous, settled = last.cursor if last else _START, first_id(_IN_FLIGHT)
    ((total, above_previous, above),) = ledger.storage.query(_COUNTS, [previous.settled, settled])
    if total == previous.records and not whole:
        return last
    # A host whose clock is far behind writes ids below the cursor. The count shows that, and all is listed again.
    whole = whole or last is None or total - above_previous != previous.below
    grown = (item for item in heads(ledger, 0 if whole else previous.settled).items() if item[0] != CHECKPOINTS)
    parts = [dict(batch) for batch in batched(grown, _HEADS_PER_RECORD)]
    cursor = Cursor(settled, total - above, total + len(parts))
    for part in parts:  # One small commit each, so that no call waits. Only the last moves the cursor.
        record = CheckpointRecord(
            heads=part, cursor=cursor if part is parts[-1] else previous, whole=whole and part is parts[0]
        )
        last = ledger.transact(partial(_append, record))
    return last


def _append(record: CheckpointRecord, txn: Transaction) -> CheckpointRecord:
    txn.durable = True  # A seal must never list what a power cut could take back.
    return txn.add(txn.read(_Checkpoints, CHECKPOINTS), record)


def _latest(ledger: Ledger) -> CheckpointRecord | None:
    return ledger.transact(lambda txn: txn.read(_Checkpoints, CHECKPOINTS).last)


class _Checkpoints(Fold):
    resumes = True
    last: CheckpointRecord | None = None

    def starts_at(self, record: Record, newest: Record) -> bool:
        return isinstance(record, CheckpointRecord)

    def apply(self, record: Record) -> None:
        self.last = record if isinstance(record, CheckpointRecord) else self.last


class Sealer(ForkAware):
    """Seals at most `every` seconds after a commit, and sends the seal as a `grbl.seal` span and a log line.

    It has a thread only between a commit and the seal that covers it.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, every: float = SEAL_EVERY) -> None:
        self._ledger, self._tracer, self._every = weakref.ref(ledger), tracer, every
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._closed = False
        ledger.after_commit = self._arm
        guard_forks(self)

    def close(self) -> None:
        """Stop. What is unsealed is sealed now, if a tracer is there to carry the seal away."""
        with self._lock:
            timer, self._timer, self._closed = self._timer, None, True
        if timer:
            timer.cancel()
            timer.join()
            if (ledger := self._ledger()) and _is_listening(self._tracer):
                self._seal(ledger)

    def after_fork(self, *, child: bool) -> None:
        if child and (ledger := self._ledger()):
            self._lock, self._timer, ledger.after_commit = threading.Lock(), None, self._arm

    def _arm(self) -> None:
        with self._lock:
            if (ledger := self._ledger()) is None or ledger.after_commit is None or self._closed:
                return
            ledger.after_commit = None
            timer = threading.Timer(self._every, self._due)
            timer.name, timer.daemon = "grbl-sealer", True
            try:
                timer.start()
                self._timer = timer
            except RuntimeError:  # The interpreter is exiting or out of threads, and the commit stands regardless.
                ledger.after_commit = self._arm

    def _due(self) -> None:
        if ledger := self._ledger():
            self._seal(ledger, periodic=True)

    def _seal(self, ledger: Ledger, *, periodic: bool = False) -> None:
        try:
            last = _latest(ledger)
            # In a fleet, whoever comes first seals for all.
            if not (periodic and last and 0 <= ledger.clock() - last.at < self._every / 2):
                self._send(short_seal(ledger))
                last = _latest(ledger)
            ledger.after_commit = self._arm
            if last is None or [(last.cursor.records,)] == list(ledger.storage.query(f"SELECT {_WRITTEN}")):
                return
        except LedgerError as error:
            logger.warning("The ledger was not sealed. %s", error)
        ledger.after_commit = self._arm
        self._arm()

    def _send(self, seal: Seal) -> None:
        from opentelemetry.context import Context

        text = seal.model_dump_json()
        self._tracer.start_span("grbl.seal", Context(), attributes={"grbl.seal": text}).end()
        logger.info("%s", text)


def _is_listening(tracer: Tracer) -> bool:
    from opentelemetry.context import Context

    return tracer.start_span("grbl.seal", Context()).is_recording()  # Never ended, so never sent.
