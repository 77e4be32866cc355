"""The records by which guards keep state across conversations: `budget/...`, `store/...` and `taught`."""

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


class TrustedWriteRecord(StoreWriteRecord):
    """The entry is trusted only while the constitution still gives this trust to tools."""

    kind = "trusted-write"

    rests_on: list[str]


class TaughtRecord(Record, kw_only=True):
    """An approval goes on vouching for the values that its call was held for."""

    family, kind = "taught", "taught"

    decision: str
    conversation: str
    principal: str | None = None
    """A pseudonym, if it holds in all of that principal's conversations."""
    expires: float


class UntaughtRecord(Record, kw_only=True):
    """An approval stops vouching. The payload has `by`."""

    family, kind = "taught", "untaught"

    decision: str
    principal: str
    """The pseudonym of whoever revoked it."""
