"""Guard a tool-using agent outside the model."""

from typing import TYPE_CHECKING

from grbl_runtime.errors import (
    ApprovalError,
    CallRefused,
    ConstitutionError,
    GrblError,
    LedgerAltered,
    LedgerError,
    ToolFailed,
    UsageError,
)
from grbl_runtime.values import Decision, Origin, Verdict

if TYPE_CHECKING:
    from grbl_runtime.runtime import Conversation, Runtime

__all__ = [
    "ApprovalError",
    "CallRefused",
    "ConstitutionError",
    "Conversation",
    "Decision",
    "GrblError",
    "LedgerAltered",
    "LedgerError",
    "Origin",
    "Runtime",
    "ToolFailed",
    "UsageError",
    "Verdict",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # These two load pydantic, CEL and OpenTelemetry, which `grbl --help` should not wait for.
        if name in ("Conversation", "Runtime"):
            from importlib import import_module

            return getattr(import_module(f"{__name__}.runtime"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
