"""Held calls as people see them: one call with its answers, and an agent's queue."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple, TypeAlias

from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.holds import lacking, misdated
from grbl_runtime.history.search import Search
from grbl_runtime.ledger import Ledger, queries
from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.recent import Recent
from grbl_runtime.ledger.records import parse_id
from grbl_runtime.records import Record
from grbl_runtime.records.conversation import AbandonedRecord, DecisionRecord, ReviewRecord
from grbl_runtime.records.integrity import ErasedRecord
from grbl_runtime.values import Json, Verdict, explain

Status: TypeAlias = Literal["waiting", "approved", "rejected", "expired", "abandoned", "ran"]

_SEQUEL_TAGS = ("review", "partial", "abandoned", "released", "erased")


@dataclass(frozen=True, slots=True)
class Review:
    """One person's answer. `by` is None once their name was erased."""

    by: str | None
    approves: bool
    authenticated: bool
    """The person signed in. Otherwise the name was only given."""
    note: str
    message: str
    """A rejection's words for the model."""
    at: datetime


@dataclass(frozen=True, slots=True)
class HeldCall:
    """A call that was held for approval, as it stands now. Credentials in `args` are masked."""

    id: str
    status: Status
    """It is "approved" while the approval is unused, and "ran" afterwards."""
    agent: str
    conversation: str | None
    principal: str | None
    context: str | None
    attrs: dict[str, Json]
    tool: str
    args: dict[str, Json]
    reason: str
    rules: tuple[str, ...]
    self_approval: bool
    """The principal may approve it."""
    needs: dict[str, int]
    """How many more approvals each group must give. It is empty if any one reviewer will do."""
    reviews: tuple[Review, ...]
    held_at: datetime
    expires: datetime
    """When it stops waiting, or when its approval lapses."""
    ran_as: str | None
    """The id of the decision under which it ran."""

    @property
    def needs_text(self) -> str:
        return needs_text(self.needs)


class Filter(NamedTuple):
    """Which held calls are wanted. `Runtime.pending` describes the fields."""

    conversation: str | None = None
    principal: str | None = None
    tool: str | None = None
    rule: str | None = None
    group: str | None = None
    text: str | None = None


class Trail(NamedTuple):
    """The record of a held call, and the later records that bear on it."""

    held: DecisionRecord
    sequels: Sequence[Record]

    @property
    def reviews(self) -> list[ReviewRecord]:
        return list(ReviewRecord.among(self.sequels))

    def status_at(self, now: float, lifetime: float) -> tuple[Status, float]:
        """The call's status, and when it expires. `lifetime` is `approvals.expire`, which may have been shortened."""
        status: Status = "waiting"
        expires = min(self.held.expires, self.held.at + lifetime)
        for record in self.sequels:
            match record:
                case ReviewRecord() if record.status != "partial":
                    status, expires = record.status, now if misdated(record, now) else record.expires
                case DecisionRecord():
                    return "ran", expires
                case AbandonedRecord() | ErasedRecord() if status == "waiting":
                    status = "abandoned"
        return "expired" if status in ("waiting", "approved") and now >= expires else status, expires


def needs_text(needs: dict[str, int]) -> str:
    """Such as "2 approvals from finance"."""
    return " and ".join(f"{n} approval{'s' * (n > 1)} from {group}" for group, n in needs.items())


def held_record(ledger: Ledger, agent: str, id: str) -> DecisionRecord:
    """Raises ApprovalError unless this is the id of a call that the agent proposed and that was held."""
    try:
        record = ledger.get(id)
    except UsageError as error:
        raise ApprovalError(str(error)) from None
    if not (isinstance(record, DecisionRecord) and record.stream.startswith(f"{agent}/")):
        raise ApprovalError(f"{agent} has no call {id}. `grbl approve` with no id lists those that wait.")
    if record.verdict is not Verdict.ASK:
        raise ApprovalError(f"Call {id} was never held: its verdict was {record.verdict}, which is final.")
    return record


def trail_of(ledger: Ledger, held: DecisionRecord) -> Trail:
    later = queries.tagged_after(ledger, held, _SEQUEL_TAGS)
    return Trail(held, [record for record in later if held.id in _concerns(record)])


def held_calls(ledger: Ledger, trails: Iterable[Trail], lifetime: float) -> Iterator[HeldCall]:
    """Fill in what the trails' payloads say."""
    now = ledger.clock()
    for some in batched(trails, 200):
        whole = queries.by_id(ledger, [record.id for trail in some for record in (trail.held, *trail.reviews)])
        openings = queries.openings_of(ledger, {trail.held.stream for trail in some})
        for trail in some:
            held, opening = trail.held, openings[trail.held.stream].payload
            [record] = DecisionRecord.among([whole[held.id]])
            call, (status, expires) = record.call, trail.status_at(now, lifetime)
            asks = [finding for finding in record.findings if finding.then == "ask" and finding.enforced]
            yield HeldCall(
                id=held.id,
                status=status,
                agent=held.stream.partition("/")[0],
                conversation=opening.get("conversation"),
                # A worker may have continued the conversation without saying again whose it is.
                principal=call.principal or opening.get("principal"),
                context=held.context,
                attrs=dict(call.attrs),
                tool=held.tool,
                args=dict(call.args),
                reason=explain(asks),
                rules=tuple(dict.fromkeys(finding.rule for finding in asks)),
                self_approval=held.self_approval,
                needs=lacking(held.approvers, trail.reviews),
                reviews=tuple(_review(review, whole[review.id].payload) for review in trail.reviews),
                held_at=datetime.fromtimestamp(held.at, UTC),
                expires=datetime.fromtimestamp(expires, UTC),
                ran_as=next((ran.id for ran in DecisionRecord.among(trail.sequels)), None),
            )


class Queue:
    """One agent's recently held calls. Keep it: each look reads only the records that are new since the last."""

    def __init__(self, ledger: Ledger, agent: str) -> None:
        self._ledger, self._agent = ledger, agent
        self._recent = Recent(ledger, f"{agent}/conversation/", ("ask", *_SEQUEL_TAGS))

    def trails(self, seconds: float) -> list[Trail]:
        """The calls that were held in the last so many seconds, oldest first. Their records have no payloads."""
        records, sequels = self._recent.records(seconds), defaultdict[str, list[Record]](list)
        for record in sorted((r for r in records if r.row.tag != "ask"), key=lambda r: r.seq):
            for id in _concerns(record):
                sequels[id].append(record)
        held = (record for record in DecisionRecord.among(records) if record.verdict is Verdict.ASK)
        return [Trail(record, sequels.get(record.id, ())) for record in held]

    def matching(self, status: Status, wanted: Filter, lifetime: float, after: str | None = None) -> Iterator[Trail]:
        """The calls that have this status and were held after the given one, oldest first."""
        conversation, principal, tool, rule, group, text = wanted
        ledger, now, first = self._ledger, self._ledger.clock(), parse_id(after) if after else 0
        stream = conversation and f"{self._agent}/conversation/{ledger.pseudonym('conversation', conversation)}"
        pseudonym = principal and ledger.pseudonym("principal", principal)
        found = (
            trail
            for trail in self.trails(2 * lifetime)  # A call waits for one lifetime, and its approval lasts another.
            if (held := trail.held).row.id > first
            and stream in (None, held.stream)
            and pseudonym in (None, held.principal)
            and tool in (None, held.tool)
            and (rule is None or rule in held.rules)
            and (group is None or group in lacking(held.approvers, trail.reviews))
            and trail.status_at(now, lifetime)[0] == status
        )
        return self._mentioning(found, text) if text else found

    def _mentioning(self, trails: Iterable[Trail], text: str) -> Iterator[Trail]:
        search, named = Search(text), self._ledger.pseudonym("conversation", text)
        for some in batched(trails, 500):
            payloads = queries.payloads_of(self._ledger, [trail.held.row.id for trail in some])
            for trail in some:
                if search.finds_in(payloads.get(trail.held.row.id)) or trail.held.stream.endswith(named):
                    yield trail


def _concerns(record: Record) -> Sequence[str]:
    """The held calls that a later record bears on."""
    match record:
        case ReviewRecord() | AbandonedRecord():
            return [record.decision]
        case DecisionRecord():
            return record.closes or ()
        case ErasedRecord():
            return record.records
    return ()


def _review(record: ReviewRecord, payload: dict[str, Json]) -> Review:
    return Review(
        by=payload.get("by"),
        approves=record.status != "rejected",
        authenticated=record.authenticated,
        note=payload.get("note", ""),
        message=payload.get("message", ""),
        at=datetime.fromtimestamp(record.at, UTC),
    )
