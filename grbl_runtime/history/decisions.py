"""Reading decisions back, for people."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from itertools import islice

from grbl_runtime.errors import UsageError
from grbl_runtime.history.held import Review, held_calls, hold_of
from grbl_runtime.history.search import Search
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import agents, newest
from grbl_runtime.records.conversation import (
    CancelledRecord,
    DecisionRecord,
    OpenedRecord,
    PausedRecord,
    ResultRecord,
    ShownRecord,
)
from grbl_runtime.values import Action, Finding, Json, Verdict

OBJECTION_TAGS = ("ask", "deny", "warn", "released")
"""A call that any rule objected to has one of these tags."""


@dataclass(frozen=True)
class Capsule:
    """What was known when a call was decided. After erasure, only the fields that name no one are filled."""

    id: str
    at: datetime
    agent: str
    stream: str
    conversation: str | None
    principal: str | None
    context: str | None
    tool: str
    effect: str
    args: dict[str, Json] | None
    verdict: str
    observed: str
    rules: dict[str, Action]
    """Each rule that objected, with its action."""
    findings: list[dict[str, Json]]
    vouchers: dict[str, Json]
    exposed_by: dict[str, str] | None
    """The `source` and `record` of the first untrusted content."""
    unvouched: bool
    """An outsider may have chosen some argument."""
    approval: str | None
    """The held call whose approval let this one run."""
    constitution: str
    system: dict[str, Json]
    trace_id: str | None
    erased: bool

    @property
    def wanting(self) -> set[str]:
        """The arguments that were objected to for want of a voucher, for themselves or for a link in them."""
        return {finding["argument"] for finding in self.findings if finding["argument"] is not None}


@dataclass(frozen=True)
class Story:
    """A capsule, and what came of it."""

    capsule: Capsule
    status: str
    """ok, error, withheld, paused, cancelled or missing if it was allowed; waiting, expired, approved, rejected,
    abandoned or released if it was held; else denied."""
    result: Json = None
    reviews: tuple[Review, ...] = ()
    ran_as: str | None = None
    """For a held call, the capsule under which it then ran."""
    result_id: str | None = None


def capsules(
    ledger: Ledger,
    *,
    agent: str | None = None,
    conversation: str | None = None,
    principal: str | None = None,
    tool: str | None = None,
    verdict: str | None = None,
    rule: str | None = None,
    text: str | None = None,
    since: float | None = None,
    before: str | None = None,
    start: str | None = None,
    limit: int | None = None,
) -> Iterator[Capsule]:
    """Decisions, newest first. `verdict` ask or deny also finds those only observed; `text` searches calls."""
    streams = None
    if conversation is not None:
        name = ledger.pseudonym("conversation", conversation)
        streams = [f"{each}/conversation/{name}" for each in ([agent] if agent else agents(ledger))]
    tags = [verdict] if verdict in ("ask", "deny") else None if rule is None else OBJECTION_TAGS
    having = {"tool": tool, "verdict": None if verdict in ("ask", "deny") else verdict}
    having["principal"] = principal and ledger.pseudonym("principal", principal)
    found = newest(
        ledger, DecisionRecord, prefix="" if agent is None else f"{agent}/", streams=streams, tags=tags,
        having=having, since=since, before=before, start=start,
    )  # fmt: skip
    if rule is not None:
        found = (record for record in found if rule in record.rules)
    if text:
        search, named = Search(text), ledger.pseudonym("conversation", text)
        found = (record for record in found if search.finds_in(record.row.payload) or record.stream.endswith(named))
    name_of = cache(partial(conversation_name, ledger))
    return (capsule_of(record, name_of(record.stream)) for record in islice(found, limit))


def decision_record(ledger: Ledger, id: str) -> DecisionRecord:
    """Raises UsageError if there is no such decision."""
    if not isinstance(record := ledger.get(id), DecisionRecord):
        raise UsageError(f"There is no decision {id} in {ledger.storage.name}. `grbl log` lists them.")
    return record


def story(ledger: Ledger, id: str) -> Story:
    """Raises UsageError if there is no such decision."""
    record = decision_record(ledger, id)
    capsule = capsule_of(record, conversation_name(ledger, record.stream))
    if capsule.exposed_by and isinstance(shown := ledger.get(capsule.exposed_by["record"]), ShownRecord):
        capsule.exposed_by["source"] = shown.label
    if record.verdict is Verdict.ASK:
        [call] = held_calls(ledger, [hold_of(ledger, record)], lifetime=float("inf"))
        return Story(capsule, "released" if call.ran_as else call.status, None, call.reviews, call.ran_as)
    status = "missing" if record.verdict is Verdict.ALLOW else "denied"
    for later in ledger.stream(record.stream, after=record.seq) if status == "missing" else ():
        match later:
            case ResultRecord(decision=record.id):
                return Story(capsule, later.status, later.payload.get("result"), result_id=later.id)
            case PausedRecord(decision=record.id) | CancelledRecord(decision=record.id):
                status = later.kind
    return Story(capsule, status)


def capsule_of(record: DecisionRecord, conversation: str | None) -> Capsule:
    payload, exposed = record.payload, record.exposed
    return Capsule(
        id=record.id,
        at=datetime.fromtimestamp(record.at, UTC),
        agent=record.stream.partition("/")[0],
        stream=record.stream,
        conversation=conversation,
        principal=payload.get("principal"),
        context=record.context,
        tool=record.tool,
        effect=record.effect,
        args=payload.get("args"),
        verdict=record.verdict.value,
        observed=(record.observed or record.verdict).value,
        rules=record.rules,
        findings=[Finding._field_defaults | finding for finding in payload.get("findings", ())],
        vouchers=payload.get("vouchers", {}),
        exposed_by={"record": exposed.record, "source": exposed.source} if exposed else None,
        unvouched=record.unvouched,
        approval=record.approval,
        constitution=record.constitution,
        system=record.system,
        trace_id=record.trace,
        erased=record.erased,
    )


def conversation_name(ledger: Ledger, stream: str) -> str | None:
    """The id that the application gave the conversation, unless it was erased."""
    ids = (opened.payload.get("conversation") for opened in OpenedRecord.among(ledger.stream(stream)))
    return next(filter(None, ids), None)
