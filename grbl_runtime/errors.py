"""Every error that the runtime raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from grbl_runtime.values import Decision


class GrblError(Exception):
    """The base of every error in this package."""


class UsageError(GrblError, ValueError):
    """The set-up is wrong, or a function was given something that it cannot take."""


class ConstitutionError(UsageError):
    """The constitution cannot be loaded."""

    def __init__(self, cause: str, *, file: str | None = None, line: int | None = None) -> None:
        place = ":".join(str(part) for part in (file, line) if part is not None)
        super().__init__(f"{place}: {cause}" if place else cause)
        self.cause = cause
        self.file = file
        self.line = line


class ApprovalError(GrblError):
    """The call cannot be approved or rejected: it is not waiting, or not for this reviewer."""


class AmendmentError(GrblError):
    """The change to protected text cannot be ratified."""


class CallRefused(GrblError):
    """A guarded call did not run. `decision.verdict` says whether it was denied or is held for approval."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.message)
        self.decision = decision

    def __reduce__(self) -> tuple[type[CallRefused], tuple[Decision]]:
        return type(self), (self.decision,)


class ToolFailed(GrblError):
    """Stands in for a tool's own error, when that error's text was redacted or withheld."""


class LedgerError(GrblError):
    """The ledger cannot be opened, read or written, so nothing that needs a record may happen."""


class ResultNotRecorded(LedgerError):
    """The tool has run, and must not be run again. Its result is not on the record, so the model may not see it."""


class NoLedger(LedgerError, UsageError):
    """What was named is not a ledger."""


class LedgerAltered(LedgerError):
    """A record is not what was written."""

    def __init__(self, message: str, *, stream: str | None = None, seq: int | None = None) -> None:
        super().__init__(message)
        self.stream = stream
        self.seq = seq
