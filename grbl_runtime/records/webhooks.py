"""The records of `AGENT/webhook`: which events about held calls have been delivered."""

from grbl_runtime.records.base import Record


class SendingRecord(Record, kw_only=True):
    """A process is sending events, and the others should leave that to it."""

    family, kind = "webhook", "sending"

    until: float
    """When the others may take over, should it have died."""


class SentRecord(Record, kw_only=True):
    """The end of a process's turn at sending."""

    family, kind, indexed = "webhook", "sent", True

    events: list[str]
    """The ids of the events that the receiver accepted."""
