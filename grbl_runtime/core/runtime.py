"""One agent's constitution on a ledger."""

from typing import TYPE_CHECKING

from grbl_runtime.core import approvals
from grbl_runtime.core.approvals import Pending
from grbl_runtime.guards.constitution.policy import Policy
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Ledger
from grbl_runtime.telemetry import SILENT


class BaseRuntime:
    """What the runtime's own parts know of a `Runtime`. Making one writes nothing."""

    evaluators_hash: str | None = None
    rehearsing = False

    def __init__(self, written: Constitution, ledger: Ledger) -> None:
        self.name = written.name
        self.policy = Policy(written)
        self.ledger = ledger
        self.telemetry = SILENT

    def pending(self) -> list[Pending]:
        """The calls that wait for approval, oldest first."""
        return list(approvals.pending(self.ledger, self.name, self.constitution.approvals.expire))

    def approve(self, id: str, *, by: str, note: str = "") -> None:
        """Let the held call pass `check` once. Raises ApprovalError if it is not waiting, or not for this person."""
        approvals.review(self.ledger, self.name, id, "approved", by, note, self.constitution.approvals.expire)

    def reject(self, id: str, *, by: str, note: str = "") -> None:
        """Deny the held call, or withdraw an approval that is still unused. Raises ApprovalError."""
        approvals.review(self.ledger, self.name, id, "rejected", by, note, self.constitution.approvals.expire)

    @property
    def rulebook(self) -> Rulebook:
        """The constitution in force with its active repairs, as the ledger has them now."""
        return self.ledger.transact(self.policy.rulebook)

    @property
    def constitution(self) -> Constitution:
        """The text in force: the file's, under what the ledger has ratified."""
        return self.rulebook.constitution


# Going away: import Runtime from grbl_runtime.
if TYPE_CHECKING:
    from grbl_runtime.runtime import Runtime as Runtime
else:

    def __getattr__(name):
        if name != "Runtime":
            raise AttributeError(name)
        return getattr(__import__("grbl_runtime.runtime", fromlist=[name]), name)
