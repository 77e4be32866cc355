"""Guard a tool-using agent outside the model."""

from importlib import import_module
from typing import TYPE_CHECKING

from grbl_runtime.errors import (
    ApprovalError,
    CallRefused,
    ConstitutionError,
    GrblError,
    LedgerAltered,
    LedgerError,
    ResultNotRecorded,
    ToolFailed,
    UsageError,
)
from grbl_runtime.values import Decision, Origin, Verdict

if TYPE_CHECKING:
    from grbl_runtime.core.approvals import Reviewer
    from grbl_runtime.core.messages import Message, Reply, ToolSpec, retrieved
    from grbl_runtime.core.routing import ToolCall
    from grbl_runtime.core.shadowing import Shadow
    from grbl_runtime.core.tool_call import Pause, Proceed, Refuse
    from grbl_runtime.history.held import HeldCall
    from grbl_runtime.runtime import Conversation, Run, Runtime

__all__ = [
    "ApprovalError",
    "CallRefused",
    "ConstitutionError",
    "Conversation",
    "Decision",
    "GrblError",
    "HeldCall",
    "LedgerAltered",
    "LedgerError",
    "Message",
    "Origin",
    "Pause",
    "Proceed",
    "Refuse",
    "Reply",
    "ResultNotRecorded",
    "Reviewer",
    "Run",
    "Runtime",
    "Shadow",
    "ToolCall",
    "ToolFailed",
    "ToolSpec",
    "UsageError",
    "Verdict",
    "retrieved",
]

if not TYPE_CHECKING:
    # These load pydantic, CEL and OpenTelemetry, which `grbl --help` should not wait for.
    _LAZY = {
        "runtime": ("Conversation", "Run", "Runtime"),
        "core.approvals": ("Reviewer",),
        "history.held": ("HeldCall",),
        "core.messages": ("Message", "Reply", "ToolSpec", "retrieved"),
        "core.routing": ("ToolCall",),
        "core.shadowing": ("Shadow",),
        "core.tool_call": ("Pause", "Proceed", "Refuse"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
