"""Calls that wait for a person, and what people's answers mean when such a call is checked again.

Invariant: an approval is for one conversation, principal, tool and set of arguments, covers only the objections that
its reviewers were shown, expires, and is used once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.approvals import Approver
from grbl_runtime.ledger import CLOCK_SKEW
from grbl_runtime.records import Record
from grbl_runtime.records.conversation import AbandonedRecord, DecisionRecord, Quorum, ReviewRecord
from grbl_runtime.records.integrity import ErasedRecord
from grbl_runtime.values import Call, Finding, Json, Verdict

_REJECTED = Finding("grbl/rejected", "deny", "A reviewer rejected this call.", "Do not try it again.", True)


@dataclass(slots=True)
class Hold:
    """One held call, as far as a later check needs to know it."""

    id: str
    call_id: str | None
    objections: list[str]
    expires: float
    seq: int
    """The position of its latest change."""
    pauses: bool
    """The agent's run is suspended on this very call."""
    status: Literal["pending", "approved", "rejected", "abandoned", "closed"] = "pending"
    reviews: list[ReviewRecord] = field(default_factory=list)

    def is_open(self, now: float) -> bool:
        """Whether it waits, or has an approval that can still be used."""
        if self.status == "approved" and misdated(self.reviews[-1], now):
            return False
        return self.status in ("pending", "approved") and now < self.expires


def misdated(review: ReviewRecord, now: float) -> bool:
    """An approval from a clock that runs far ahead would otherwise last for as long as that clock is wrong."""
    return review.at > now + CLOCK_SKEW


class Holds:
    """A conversation's holds."""

    def __init__(self) -> None:
        self.by_id: dict[str, Hold] = {}
        self._by_digest: dict[str, list[Hold]] = {}

    def apply(self, record: Record) -> None:
        match record:
            case DecisionRecord(verdict=Verdict.ASK, digest=str(digest)):
                new = Hold(record.id, record.call_id, record.objections, record.expires, record.seq, record.pauses)
                self.by_id[new.id] = new
                self._by_digest.setdefault(digest, []).append(new)
            case _ if not self.by_id:
                pass
            case DecisionRecord():
                # Once a call has run, what was waiting for it must not let it run again.
                for id in self.by_id.keys() & (record.closes or ()):
                    self.by_id[id].status = "closed"
            case ReviewRecord() if hold := self.by_id.get(record.decision):
                hold.reviews.append(record)
                if record.status != "partial":
                    hold.status, hold.expires, hold.seq = record.status, record.expires, record.seq
            case AbandonedRecord() if hold := self.by_id.get(record.decision):
                hold.status = "abandoned"
            case ErasedRecord(records=ids):
                for hold in self.by_id.values():
                    hold.reviews = [each.without_payload() if each.id in ids else each for each in hold.reviews]

    def left_behind(self, user_spoke: int, now: float) -> list[AbandonedRecord]:
        """The records to add when the model replies.

        If a run was suspended on a call, and the user wrote again instead of resuming it, nothing will run that call.
        """
        return [
            AbandonedRecord(decision=hold.id)
            for hold in self.by_id.values()
            if hold.pauses and hold.status == "pending" and hold.seq < user_spoke and now < hold.expires
        ]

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
            elif hold.is_open(now):
                live.append(hold)
        return [hold for hold in live if call_id is not None and hold.call_id == call_id] or live


class Settlement(NamedTuple):
    """A verdict after people's answers were applied to it."""

    verdict: Verdict
    findings: list[Finding]
    fields: dict[str, Json]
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
    fields: dict[str, Json] = {}
    if approval and verdict is not Verdict.DENY:
        verdict, findings, fields["approval"] = Verdict.ALLOW, [f for f in findings if f not in asks], approval.id
    elif rejection := next((hold for hold in holds if hold.status == "rejected"), None):
        verdict, findings = Verdict.DENY, [*findings, _rejected(rejection)]

    if verdict is Verdict.ALLOW and holds:
        fields["closes"] = [hold.id for hold in holds if hold is approval or hold.status == "pending"]
    elif verdict is Verdict.ASK:
        for hold in holds:
            if (hold.status, hold.call_id, hold.objections) == ("pending", call.call_id, objections):
                return Settlement(verdict, findings, {}, hold.id)
        terms = book.constitution.approvals
        fields["objections"] = objections
        fields["self_approval"] = not approvers and all(finding.self_approval for finding in asks)
        fields["expires"] = now + terms.expire
        fields["approvers"] = [Quorum(each.group, each.quorum, each.authenticated) for each in approvers]
        fields["pauses"], fields["announce"] = pauses, terms.webhook is not None
    return Settlement(verdict, findings, fields)


def lacking(approvers: Iterable[Quorum], reviews: Sequence[ReviewRecord]) -> dict[str, int]:
    """How many more people must approve, for each group that has not reached its quorum."""
    needs: dict[str, int] = {}
    for each in approvers:
        people = {r.person for r in reviews if each.group in r.groups and (r.authenticated or not each.authenticated)}
        if (more := each.quorum - len(people)) > needs.get(each.group, 0):
            needs[each.group] = more
    return needs


def _approvers(book: Rulebook, tool: str, asks: list[Finding]) -> list[Approver]:
    """The groups that must approve: the tool's, and that of each rule or limit which asks."""
    clauses = (book.rules.get(finding.rule) or book.limits.get(finding.rule) for finding in asks)
    named = [book.plan(tool).tool.approver, *(clause.approver for clause in clauses if clause)] if asks else []
    return list(dict.fromkeys(approver for approver in named if isinstance(approver, Approver)))


def _rejected(hold: Hold) -> Finding:
    words = hold.reviews[-1].payload.get("message")
    return _REJECTED._replace(instead=words) if words else _REJECTED
