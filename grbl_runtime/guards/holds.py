"""Calls that wait for a person, and what people's answers mean when such a call is checked again.

Invariant: an approval is for one conversation, principal, tool and set of arguments, covers only the objections that
its reviewers were shown, expires, and is used once.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.approvals import Approver
from grbl_runtime.ledger import Record
from grbl_runtime.values import Call, Finding, Json, Verdict

_REJECTED = Finding("grbl/rejected", "deny", "A reviewer rejected this call.", "Do not try it again.", True)


@dataclass(slots=True)
class Hold:
    """One held call, as far as a later check needs to know it."""

    id: str
    call_id: str | None
    digest: str
    objections: list[str]
    expires: float
    seq: int
    """The position of its latest change."""
    pauses: bool
    """The agent's run is suspended on this very call."""
    status: Literal["pending", "approved", "rejected", "abandoned", "closed"] = "pending"
    review: Record | None = None
    """The answer that settled it."""


class Holds:
    """A conversation's holds."""

    def __init__(self) -> None:
        self.by_id: dict[str, Hold] = {}
        self._by_digest: dict[str, list[Hold]] = {}

    def held(self, record: Record) -> None:
        facts = record.facts
        hold = Hold(
            record.id, facts.get("call"), facts["digest"], facts["objections"], facts["expires"], record.seq,
            facts.get("pauses", False),
        )  # fmt: skip
        self.by_id[hold.id] = hold
        self._by_digest.setdefault(hold.digest, []).append(hold)

    def reviewed(self, record: Record) -> None:
        if (hold := self.by_id.get(record.facts["decision"])) and record.facts["status"] != "partial":
            hold.status, hold.expires, hold.seq = record.facts["status"], record.facts["expires"], record.seq
            hold.review = record

    def ran(self, facts: dict[str, Json]) -> None:
        """Once a call has run, what was waiting for it must not let it run again."""
        for id in facts.get("closes", ()):
            if hold := self.by_id.get(id):
                hold.status = "closed"

    def about(self, digest: str, call_id: str | None, now: float, user_spoke: int) -> list[Hold]:
        """The holds that bear on this call. Its own come alone, so parallel twins never share an answer.

        A rejection stands for good against the same call id, and against a new attempt until the user speaks again.
        """
        live = []
        for hold in self._by_digest.get(digest, ()):
            own = call_id is not None and hold.call_id == call_id
            if hold.status == "rejected":
                if own or (now < hold.expires and hold.seq > user_spoke):
                    live.append(hold)
            elif hold.status in ("pending", "approved") and now < hold.expires:
                live.append(hold)
        return [hold for hold in live if call_id is not None and hold.call_id == call_id] or live


class Settlement(NamedTuple):
    """A verdict after people's answers were applied to it."""

    verdict: Verdict
    findings: list[Finding]
    facts: dict[str, Json]
    """What the decision's record must add."""
    repeats: str | None = None
    """The id under which this call is waiting already. If so, nothing needs recording."""


def settle(
    book: Rulebook,
    holds: list[Hold],
    call: Call,
    findings: list[Finding],
    verdict: Verdict,
    now: float,
    *,
    pauses: bool = False,
) -> Settlement:
    """Apply what people have said about this call. That comes first, even if no rule would ask any more.

    `holds` come from `Holds.about`. `pauses` says that the agent's run will be suspended if the call is held.
    """
    asks = [finding for finding in findings if finding.then == "ask" and finding.enforced]
    approvers = _approvers(book, call.tool, asks)
    objections = sorted(
        {f"{f.rule}{'' if f.self_approval else ' (reviewer)'}" for f in asks} | {str(each) for each in approvers}
    )
    approval = next((h for h in holds if h.status == "approved" and set(objections) <= set(h.objections)), None)
    facts: dict[str, Json] = {}
    if approval and verdict is not Verdict.DENY:
        verdict, findings, facts["approval"] = Verdict.ALLOW, [f for f in findings if f not in asks], approval.id
    elif rejection := next((hold for hold in holds if hold.status == "rejected"), None):
        verdict, findings = Verdict.DENY, [*findings, _rejected(rejection)]

    if verdict is Verdict.ALLOW and holds:
        facts["closes"] = [hold.id for hold in holds if hold is approval or hold.status == "pending"]
    elif verdict is Verdict.ASK:
        for hold in holds:
            if (hold.status, hold.call_id, hold.objections) == ("pending", call.call_id, objections):
                return Settlement(verdict, findings, {}, hold.id)
        terms = book.constitution.approvals
        facts["objections"] = objections
        facts["self_approval"] = not approvers and all(finding.self_approval for finding in asks)
        facts["expires"] = now + terms.expire
        extras = {"approvers": [each.model_dump() for each in approvers], "pauses": pauses}
        facts |= {name: value for name, value in (extras | {"announce": bool(terms.webhook)}).items() if value}
    return Settlement(verdict, findings, facts)


def _approvers(book: Rulebook, tool: str, asks: list[Finding]) -> list[Approver]:
    """The groups that must approve: the tool's, and that of each rule or limit which asks."""
    clauses = (book.rules.get(finding.rule) or book.limits.get(finding.rule) for finding in asks)
    named = [book.plan(tool).tool.approver, *(clause.approver for clause in clauses if clause)] if asks else []
    return list(dict.fromkeys(approver for approver in named if isinstance(approver, Approver)))


def _rejected(hold: Hold) -> Finding:
    words = hold.review and hold.review.payload.get("message")
    return _REJECTED._replace(instead=words) if words else _REJECTED
