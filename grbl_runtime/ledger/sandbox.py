"""A ledger in which calls can be tried without being kept."""

from collections.abc import Iterator
from typing import Any

from grbl_runtime.ledger.commits import Rehearser
from grbl_runtime.ledger.ledger import CONFLICT_TIMEOUT, Ledger, Transaction
from grbl_runtime.ledger.records import CLOCK_SKEW, first_id
from grbl_runtime.records import Record


class Sandbox(Ledger):
    """A ledger as it stands at this moment. What is appended reaches only the sandbox's own folds."""

    _marker = None
    _patience = CONFLICT_TIMEOUT  # A fold that is built again would lack what was appended.

    def __init__(self, ledger: Ledger) -> None:
        self.storage, self.clock, self._keyed = ledger.storage, ledger.clock, ledger._keyed
        self._reset()
        self._ids = ledger._ids
        self._committer = Rehearser(self.storage, self._ids, self.activity)
        self._end = self._ids.next()

    def close(self) -> None:
        """The storage belongs to the real ledger."""

    def _select(self, where: str, params: list[Any]) -> Iterator[Record]:
        # An id that is still in the future came from a wrong clock, and says nothing of when it was written.
        return super()._select(f"id + 0 NOT BETWEEN ? AND ? AND {where}", [self._end, first_id(-CLOCK_SKEW), *params])

    def _restore(self, txn: Transaction) -> None:
        """The folds have taken in the stubs already."""

    def _confirm(self, txn: Transaction) -> None:
        """Nothing moves under a sandbox."""
