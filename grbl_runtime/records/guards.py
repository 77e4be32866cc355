"""The records by which guards keep state across conversations: `AGENT/budget/...` and `AGENT/store/...`."""

from decimal import Decimal

from grbl_runtime.records.base import Record


class ChargeRecord(Record, kw_only=True):
    """What an allowed call cost one budget."""

    family, kind = "budget", "charge"

    limit: str
    decision: str
    time: float
    """The time at which it counts, by the budget's own clock."""
    clock: float | None = None
    """What its writer's clock said, if that was well behind `time`."""
    amount: Decimal
    total: Decimal
    """The sum of all the budget's charges so far."""


class StoreWriteRecord(Record, kw_only=True):
    """A write to a tool's store that changes how later reads are labelled."""

    family, indexed = "store", True

    key: str
    """A pseudonym, or "*" for any entry."""
    decision: str


class UntrustedWriteRecord(StoreWriteRecord):
    """The entry may hold an outsider's text."""

    kind = "untrusted-write"


class SecretWriteRecord(StoreWriteRecord):
    """The entry may hold a secret."""

    kind = "secret-write"
