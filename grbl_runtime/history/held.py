"""Held calls as people see them: one call with its reviews, and an agent's queue."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.holds import Hold, Status, bears_on, lacking
from grbl_runtime.history.search import Search
from grbl_runtime.ledger import Ledger, queries
from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.recent import Recent
from grbl_runtime.ledger.records import parse_id
from grbl_runtime.records import Record
from grbl_runtime.records.conversation import DecisionRecord, ReviewRecord
from grbl_runtime.values import Json, Verdict, explain

_SEQUEL_TAGS = ("review", "partial", "abandoned", "released", "erased")


@dataclass(frozen=True, slots=True)
class Review:
    """One person's review. `by` is None once their name was erased."""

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


def hold_of(ledger: Ledger, held: DecisionRecord) -> Hold:
    later = queries.tagged_after(ledger, held, _SEQUEL_TAGS)
    return Hold(held, [record for record in later if held.id in bears_on(record)])


def held_calls(ledger: Ledger, holds: Iterable[Hold], lifetime: float) -> Iterator[HeldCall]:
    """Fill in what the holds' payloads say."""
    now = ledger.clock()
    for some in batched(holds, 200):
        whole = queries.by_id(ledger, [record.id for hold in some for record in (hold.held, *hold.reviews)])
        openings = queries.openings_of(ledger, {hold.held.stream for hold in some})
        for hold in some:
            held, opening = hold.held, openings[hold.held.stream].payload
            [record] = DecisionRecord.among([whole[held.id]])
            call, (status, expires) = record.call, hold.status_at(now, lifetime)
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
                needs=lacking(held.approvers, hold.reviews),
                reviews=tuple(_review(review, whole[review.id].payload) for review in hold.reviews),
                held_at=datetime.fromtimestamp(held.at, UTC),
                expires=datetime.fromtimestamp(expires, UTC),
                ran_as=next((ran.id for ran in DecisionRecord.among(hold.sequels)), None),
            )


class Queue:
    """One agent's recently held calls. Keep it: each look reads only the records that are new since the last."""

    def __init__(self, ledger: Ledger, agent: str) -> None:
        self._ledger, self._agent = ledger, agent
        self._recent = Recent(ledger, f"{agent}/conversation/", ("ask", *_SEQUEL_TAGS))

    def holds(self, seconds: float) -> list[Hold]:
        """The calls that were held in the last so many seconds, oldest first. Their records have no payloads."""
        records, sequels = self._recent.records(seconds), defaultdict[str, list[Record]](list)
        for record in sorted((r for r in records if r.row.tag != "ask"), key=lambda r: r.seq):
            for id in bears_on(record):
                sequels[id].append(record)
        held = (record for record in DecisionRecord.among(records) if record.verdict is Verdict.ASK)
        none: list[Record] = []  # One for all: a list for each of a long queue's calls sets off the garbage collector.
        return [Hold(record, sequels.get(record.id, none)) for record in held]

    def matching(self, status: Status, wanted: Filter, lifetime: float, after: str | None = None) -> Iterator[Hold]:
        """The calls that have this status and were held after the given one, oldest first."""
        conversation, principal, tool, rule, group, text = wanted
        ledger, now, first = self._ledger, self._ledger.clock(), parse_id(after) if after else 0
        stream = conversation and f"{self._agent}/conversation/{ledger.pseudonym('conversation', conversation)}"
        pseudonym = principal and ledger.pseudonym("principal", principal)
        found = (
            hold
            for hold in self.holds(2 * lifetime)  # A call waits for one lifetime, and its approval lasts another.
            if (held := hold.held).row.id > first
            and stream in (None, held.stream)
            and pseudonym in (None, held.principal)
            and tool in (None, held.tool)
            and (rule is None or rule in held.rules)
            and (group is None or group in lacking(held.approvers, hold.reviews))
            and hold.status_at(now, lifetime)[0] == status
        )
        return self._mentioning(found, text) if text else found

    def _mentioning(self, holds: Iterable[Hold], text: str) -> Iterator[Hold]:
        search, named = Search(text), self._ledger.pseudonym("conversation", text)
        for some in batched(holds, 500):
            payloads = queries.payloads_of(self._ledger, [hold.held.row.id for hold in some])
            for hold in some:
                if search.finds_in(payloads.get(hold.held.row.id)) or hold.held.stream.endswith(named):
                    yield hold


def _review(record: ReviewRecord, payload: dict[str, Json]) -> Review:
    return Review(
        by=payload.get("by"),
        approves=record.status != "rejected",
        authenticated=record.authenticated,
        note=payload.get("note", ""),
        message=payload.get("message", ""),
        at=datetime.fromtimestamp(record.at, UTC),
    )
