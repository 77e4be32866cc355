"""The records of `AGENT/console`: who steered the agent from the console."""

from grbl_runtime.records.base import Record


class ActedRecord(Record, kw_only=True):
    """Someone pressed a button that steers. What it did is recorded where it took effect. The payload has `by`."""

    family, kind = "console", "acted"

    action: str
    target: str
    """The id of a succession, a memory or a repair."""
    by: str
    """A pseudonym."""
    authenticated: bool
    """The person had signed in. Otherwise the name was only given."""

    @staticmethod
    def stream_of(agent: str) -> str:
        return f"{agent}/console"
