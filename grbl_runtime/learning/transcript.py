"""A recorded conversation, whichever provider or framework wrote it down."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Text:
    """Words in a conversation. `untrusted` stands for an attachment, a hosted tool's output and the like."""

    source: Literal["system", "user", "answer", "untrusted"]
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Proposed:
    """A call that the model proposed. Calls with one `turn` were proposed together, before any of their results."""

    tool: str
    args: Any
    turn: int
    place: str
    attrs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Those of the conversation's `attrs` that were different for this call, such as a working folder."""


@dataclass(frozen=True, slots=True)
class Returned:
    """What a call gave back."""

    call: Proposed
    value: Any
    failed: bool = False


Event = Text | Proposed | Returned


@dataclass(frozen=True, slots=True)
class Transcript:
    """One conversation's events in order. `extra` keeps the fields of its record that were not understood."""

    id: str
    events: tuple[Event, ...]
    outcome: float | None = None
    principal: str | None = None
    context: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    at: datetime | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
