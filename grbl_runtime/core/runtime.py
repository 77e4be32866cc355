"""One agent's constitution on a ledger."""

from grbl_runtime.core.approvals import Approvals, Reviewer
from grbl_runtime.core.stored_schemas import Schemas
from grbl_runtime.guards.constitution.policy import Policy
from grbl_runtime.guards.origin.teaching import Scope
from grbl_runtime.guards.own_files import OwnFiles
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.history.held import Filter, HeldCall
from grbl_runtime.history.taught import Taught, taught
from grbl_runtime.ledger import Ledger
from grbl_runtime.telemetry import SILENT


class BaseRuntime:
    """What the runtime's own parts know of a `Runtime`. Making one writes nothing."""

    evaluators_hash: str | None = None
    rehearsing = False
    own_files = OwnFiles(())

    def __init__(self, written: Constitution, ledger: Ledger) -> None:
        self.name = written.name
        self.policy = Policy(written)
        self.ledger = ledger
        self.telemetry = SILENT
        self.schemas = Schemas(ledger)
        self.approvals = Approvals(ledger, self.policy)

    def pending(
        self,
        *,
        conversation: str | None = None,
        principal: str | None = None,
        tool: str | None = None,
        rule: str | None = None,
        group: str | None = None,
        text: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[HeldCall]:
        """The calls that wait for approval, oldest first.

        `group` keeps those that still need that group, and `text` those that mention it in any case or spacing. For
        the next page, pass the last call's id as `after`.
        """
        wanted = Filter(conversation, principal, tool, rule, group, text)
        return self.approvals.find("waiting", wanted, after=after, limit=limit)

    def held(self, id: str) -> HeldCall:
        """A held call as it stands now, waiting or not. Raises ApprovalError if there is none."""
        return self.approvals.get(id)

    def approve(self, id: str, *, by: str | Reviewer, note: str = "", teach: Scope | None = None) -> HeldCall:
        """Let the held call pass `check` once. If it needs more people, it comes back still waiting.

        `teach` lets the values that lacked a voucher pass from now on, in this "conversation" or for this "principal".
        Left out, it is the constitution's `approvals.teach`. With a quorum, the last reviewer's choice counts.
        Raises ApprovalError if it is not waiting, or if this person's approval would not count.
        """
        return self.approvals.approve(id, by, note, teach)

    def taught(self) -> list[Taught]:
        """What approvals have taught and is still in force, oldest first."""
        return taught(self.ledger, self.name)

    def revoke(self, id: str, *, by: str | Reviewer) -> None:
        """Take back what the approval of call `id` taught. Raises ApprovalError if there is nothing to take back."""
        self.approvals.revoke(id, by)

    def reject(self, id: str, *, by: str | Reviewer, note: str = "", message: str = "") -> HeldCall:
        """Deny the held call, or withdraw an approval that is still unused. Raises ApprovalError.

        The model is given `message` with the denial. `note` is only for the record.
        """
        return self.approvals.reject(id, by, note, message)

    def abandon(self, id: str) -> None:
        """Take a waiting call out of the queue, because nothing would run it any more."""
        self.approvals.abandon(id)

    def wait_for(self, id: str, *, timeout: float | None = None) -> HeldCall:
        """Return the held call once it has stopped waiting, or as it stands after `timeout` seconds."""
        return self.approvals.wait_for(id, timeout)

    async def await_for(self, id: str, *, timeout: float | None = None) -> HeldCall:  # noqa: ASYNC109
        """`wait_for`, without blocking the event loop."""
        return await self.approvals.await_for(id, timeout)

    def sign(self, purpose: str, text: str) -> str:
        """A signature for state that a framework or a client keeps. Every process with the key gives the same."""
        return self.ledger.pseudonym(purpose, text)

    @property
    def rulebook(self) -> Rulebook:
        """The constitution in force with its active repairs, as the ledger has them now."""
        return self.ledger.transact(self.policy.rulebook)

    @property
    def constitution(self) -> Constitution:
        """The text in force: the file's, under what the ledger has ratified."""
        return self.rulebook.constitution
