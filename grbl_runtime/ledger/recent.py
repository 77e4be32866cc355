"""A cache of the latest records under some tags, for readers that look again and again."""

from collections.abc import Sequence

from grbl_runtime.ledger import queries
from grbl_runtime.ledger.ledger import Ledger
from grbl_runtime.ledger.records import first_id
from grbl_runtime.records import Record

_SKEW = 3600
"""Ids follow their writers' clocks, which may be this many seconds apart."""


class Recent:
    """Each look lists the ids afresh from the index, and facts never change, so what it returns is never stale."""

    def __init__(self, ledger: Ledger, prefix: str, tags: Sequence[str]) -> None:
        self._ledger, self._prefix, self._tags = ledger, prefix, tags
        self._known: dict[int, Record | None] = {}

    def records(self, seconds: float) -> list[Record]:
        """At least the records of the last so many seconds, by id. Payloads, which can be erased, are left out."""
        ids = queries.tagged_ids(self._ledger, self._tags, max(first_id(seconds + _SKEW), 0))
        known = self._known
        new = queries.without_payloads(self._ledger, (id for id in ids if id not in known))
        own = {record.row.id: record for record in new if record.stream.startswith(self._prefix)}
        # The cache is replaced and never changed, so threads need no lock.
        self._known = known = {id: known.get(id) or own.get(id) for id in ids}
        return [record for record in known.values() if record is not None]
