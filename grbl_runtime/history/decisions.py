"""Reading decisions back, for people."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from itertools import islice

import orjson

from grbl_runtime.errors import UsageError
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import agents, newest
from grbl_runtime.records import SALT_LENGTH
from grbl_runtime.records.conversation import CancelledRecord, DecisionRecord, PausedRecord, ResultRecord, ReviewRecord
from grbl_runtime.values import Action, Finding, Json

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
    """ok, error, withheld, paused, cancelled or missing if it was allowed; waiting, expired, approved, rejected or
    released if it was held; else denied."""
    result: Json
    review: dict[str, Json] | None
    ran_as: str | None
    """For a held call, the capsule under which it then ran."""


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
    needle, name_of = orjson.dumps(text or "")[1:-1].decode().lower(), cache(partial(conversation_name, ledger))
    fitting = (r for r in found if rule in (None, *r.rules) and needle in (r.row.payload or "")[SALT_LENGTH:].lower())
    return (capsule_of(record, name_of(record.stream)) for record in islice(fitting, limit))


def story(ledger: Ledger, id: str) -> Story:
    """Raises UsageError if there is no such decision."""
    record = ledger.get(id)
    if not isinstance(record, DecisionRecord):
        raise UsageError(f"There is no decision {id} in {ledger.storage.name}. `grbl log` lists them.")
    status = {"allow": "missing", "deny": "denied", "ask": "waiting"}[record.verdict]
    result = review = ran_as = None
    expires = record.expires
    for later in ledger.stream(record.stream, after=record.seq):
        match later:
            case DecisionRecord() if record.id in (later.closes or ()):
                status, ran_as = "released", later.id
                break
            case ReviewRecord(decision=record.id):
                status, expires = later.status, later.expires
                review = {"status": status, "at": datetime.fromtimestamp(later.at, UTC), **later.payload}
            case ResultRecord(decision=record.id):
                status, result = later.status, later.payload.get("result")
                break
            case PausedRecord(decision=record.id) | CancelledRecord(decision=record.id):
                status = later.kind
    if status in ("waiting", "approved") and ledger.clock() >= expires:
        status = "expired"
    return Story(capsule_of(record, conversation_name(ledger, record.stream)), status, result, review, ran_as)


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
        approval=record.approval,
        constitution=record.constitution,
        system=record.system,
        trace_id=record.trace,
        erased=record.erased,
    )


def conversation_name(ledger: Ledger, stream: str) -> str | None:
    """The id that the application gave the conversation, unless it was erased."""
    return next((opened.payload.get("conversation") for opened in islice(ledger.stream(stream), 1)), None)
