"""The records of `AGENT/mcp/tools`: which definition of each tool the MCP gateway accepts."""

from grbl_runtime.records.base import Record


class PinRecord(Record, kw_only=True):
    family, indexed = "mcp", True

    tool: str
    digest: str


class ToolPinnedRecord(PinRecord):
    """The first definition that was seen. The payload has the `definition`."""

    kind = "tool-pinned"


class ToolChangedRecord(PinRecord):
    """A different definition, which waits for a person. The payload has the `definition`."""

    kind = "tool-changed"


class ToolAcceptedRecord(PinRecord, kw_only=True):
    """A person accepted a changed definition. The payload has their name, as `by`."""

    kind = "tool-accepted"

    by: str
    """A pseudonym."""
