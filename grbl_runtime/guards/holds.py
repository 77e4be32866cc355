"""Calls that wait for a person, and what people's reviews mean when such a call is checked again.

Invariant: an approval is for one conversation, principal, tool and set of arguments, covers only the objections that
its reviewers were shown, expires, and is used once.
"""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Literal, NamedTuple, TypeAlias

from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.approvals import Approver
from grbl_runtime.ledger import CLOCK_SKEW
from grbl_runtime.records import Record
from grbl_runtime.records.conversation import AbandonedRecord, DecisionRecord, Quorum, ReviewRecord
from grbl_runtime.records.integrity import ErasedRecord
from grbl_runtime.values import Call, Finding, Json, Verdict

Status: TypeAlias = Literal["waiting", "approved", "rejected", "expired", "abandoned", "ran"]

_REJECTED = Finding("grbl/rejected", "deny", "A reviewer rejected this call.", "Do not try it again.", True)


class Hold(NamedTuple):
    """The record of a held call, and the later records that bear on it."""

    held: DecisionRecord
    sequels: list[Record]

    @property
    def reviews(self) -> list[ReviewRecord]:
        return list(ReviewRecord.among(self.sequels))

    @property
    def review(self) -> ReviewRecord | None:
        """The latest review that approved or rejected it."""
        for record in reversed(self.sequels):
            if isinstance(record, ReviewRecord) and record.status != "partial":
                return record
        return None

    @property
    def status(self) -> Status:
        """What has become of it, whatever the time."""
        status: Status = "waiting"
        for record in self.sequels:
            match record:
                case ReviewRecord() if record.status != "partial":
                    status = record.status
                case DecisionRecord():
                    return "ran"
                case AbandonedRecord() | ErasedRecord() if status == "waiting":
                    status = "abandoned"
        return status

    def expires(self, lifetime: float = inf) -> float:
        """When it stops waiting, or its review lapses. `lifetime` is `approvals.expire`, which may have been cut."""
        return review.expires if (review := self.review) else min(self.held.expires, self.held.at + lifetime)

    def status_at(self, now: float, lifetime: float = inf) -> tuple[Status, float]:
        """Its status at this time, and when it expires."""
        status, expires = self.status, self.expires(lifetime)
        # An approval from a clock that runs far ahead would otherwise last for as long as that clock is wrong.
        if status != "waiting" and (review := self.review) and review.at > now + CLOCK_SKEW:
            expires = now
        return "expired" if status in ("waiting", "approved") and now >= expires else status, expires


def bears_on(record: Record) -> Sequence[str]:
    """The ids of the held calls whose status a record may change."""
    match record:
        case ReviewRecord() | AbandonedRecord():
            return [record.decision]
        case DecisionRecord():  # Once a call has run, what was waiting for it must not let it run again.
            return record.closes or ()
        case ErasedRecord():
            return record.records
    return ()


class Holds:
    """A conversation's holds."""

    def __init__(self) -> None:
        self.by_id: dict[str, Hold] = {}
        self._by_digest: dict[str, list[Hold]] = {}

    def apply(self, record: Record) -> None:
        if isinstance(record, DecisionRecord) and record.verdict is Verdict.ASK and record.digest is not None:
            new = self.by_id[record.id] = Hold(record.without_payload(), [])
            self._by_digest.setdefault(record.digest, []).append(new)
        elif self.by_id:
            for id in self.by_id.keys() & bears_on(record):
                self.by_id[id].sequels.append(record)
            if isinstance(record, ErasedRecord):
                erased = set(record.records)
                for _, sequels in self.by_id.values():
                    sequels[:] = [each.without_payload() if each.id in erased else each for each in sequels]

    def left_behind(self, user_spoke: int, now: float) -> list[AbandonedRecord]:
        """The records to add when the model replies.

        If a run was suspended on a call, and the user wrote again instead of resuming it, nothing will run that call.
        """
        return [
            AbandonedRecord(decision=id)
            for id, hold in self.by_id.items()
            if hold.held.pauses and hold.held.seq < user_spoke and now < hold.held.expires and hold.status == "waiting"
        ]

    def about(self, digest: str, call_id: str | None, now: float, user_spoke: int) -> list[Hold]:
        """The holds that bear on this call. Its own come alone, so parallel twins never share a review.

        A rejection stands for good against the same call id, and against a new attempt until the user speaks again.
        """

        def is_own(hold: Hold) -> bool:
            return call_id is not None and hold.held.call_id == call_id

        def stands(hold: Hold) -> bool:
            if (review := hold.review) and review.status == "rejected":
                return is_own(hold) or (now < review.expires and review.seq > user_spoke)
            return hold.status_at(now)[0] in ("waiting", "approved")

        standing = list(filter(stands, self._by_digest.get(digest, ())))
        return list(filter(is_own, standing)) or standing


class Settlement(NamedTuple):
    """A verdict after people's reviews were applied to it."""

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
    approval = next((h.held for h in holds if h.status == "approved" and {*objections} <= {*h.held.objections}), None)
    fields: dict[str, Json] = {}
    if approval and verdict is not Verdict.DENY:
        verdict, findings, fields["approval"] = Verdict.ALLOW, [f for f in findings if f not in asks], approval.id
    elif rejection := next((hold.review for hold in holds if hold.status == "rejected"), None):
        instead = rejection.payload.get("message") or _REJECTED.instead
        verdict, findings = Verdict.DENY, [*findings, _REJECTED._replace(instead=instead)]

    if verdict is Verdict.ALLOW and holds:
        fields["closes"] = [hold.held.id for hold in holds if hold.held is approval or hold.status == "waiting"]
    elif verdict is Verdict.ASK:
        for hold in holds:
            if (hold.status, hold.held.call_id, hold.held.objections) == ("waiting", call.call_id, objections):
                return Settlement(verdict, findings, {}, hold.held.id)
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
