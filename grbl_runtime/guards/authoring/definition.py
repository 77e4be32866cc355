"""A tool as its model is shown it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from grbl_runtime.values import Json

MCP_CONTENT = ("resources/read", "prompts/get")
"""The names under which a constitution knows an MCP server's resources and prompts."""


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """`schema` is the JSON Schema of the tool's arguments, and `returns` that of its result."""

    name: str
    description: str = ""
    schema: Mapping[str, Json] = field(default_factory=dict)
    returns: Mapping[str, Json] = field(default_factory=dict)
    claims: Mapping[str, Json] = field(default_factory=dict)
    """An MCP server's annotations."""
    kind: Literal["tool", "hosted", "handoff"] = "tool"
    """A hosted tool is out of the guard's reach. A plain handoff is checked only if the constitution names it."""
    scratch: bool = False
    """Its files exist only in the conversation's own state, as deepagents' do by default."""

    @property
    def own_name(self) -> str:
        """The name without the prefix that the gateway gives to a server's tools."""
        return self.name.rpartition("__")[2] or self.name

    @property
    def arguments(self) -> Mapping[str, Json]:
        return self.schema.get("properties") or {}

    @property
    def required(self) -> list[str]:
        required = self.schema.get("required")
        return [name for name in self.arguments if name in required] if isinstance(required, list) else []
