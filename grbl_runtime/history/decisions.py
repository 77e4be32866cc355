"""Reading decisions back, for people."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

import orjson

from grbl_runtime.errors import UsageError
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.ledger.records import COLUMNS, parse_id
from grbl_runtime.records import Row, read_record
from grbl_runtime.values import Finding, Json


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
    rules: dict[str, str]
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
    where: list[tuple[str, *tuple[object, ...]]] = [("kind = 'decision'",)]
    if conversation is not None:
        name = ledger.pseudonym("conversation", conversation)
        streams = [f"{each}/conversation/{name}" for each in ([agent] if agent else agents(ledger))] or [""]
        where.append((f"stream IN ({', '.join('?' * len(streams))})", *streams))
    elif agent is not None:
        where.append((f"substr(stream, 1, {len(agent) + 1}) = ?", f"{agent}/"))
    if verdict in ("ask", "deny"):
        where.append(("tag = ?", verdict))
    elif rule is not None:
        where.append(("tag IN ('ask', 'deny', 'warn', 'released')",))
    members = {"tool": tool, "verdict": "allow" if verdict == "allow" else None}
    members["principal"] = principal and ledger.pseudonym("principal", principal)
    where += [_has("facts", orjson.dumps({key: value})[1:-1]) for key, value in members.items() if value is not None]
    if rule is not None:
        where.append(_has("facts", orjson.dumps(rule) + b":"))
    if text:
        where.append(_has("lower(payload)", orjson.dumps(text)[1:-1].lower()))
    if since is not None:
        where.append(("at >= ?", int(since * 1e6)))
    if before is not None:
        where.append(("id < ?", parse_id(before)))
    if start is not None:
        where.append(("id >= ?", parse_id(start)))
    sql = f"SELECT {COLUMNS} FROM records WHERE {' AND '.join(clause for clause, *_ in where)} ORDER BY id DESC"
    rows = ledger.storage.query(
        sql + ("" if limit is None else f" LIMIT {limit:d}"), [p for _, *ps in where for p in ps]
    )
    names: dict[str, str | None] = {}
    for row in rows:
        record = read_record(Row._make(row))
        if record.stream not in names:
            names[record.stream] = conversation_name(ledger, record.stream)
        yield capsule_of(record, names[record.stream])


def window(ledger: Ledger, records: int, before: str | None) -> str | None:
    """The id that lies so many records back from `before`, or from the end. None if there are fewer."""
    sql = f"SELECT id FROM records WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET {records:d}"
    found = list(ledger.storage.query(sql, [parse_id(before) if before else 2**63 - 1]))
    return f"{found[0][0]:016x}" if found else None


def story(ledger: Ledger, id: str) -> Story:
    """Raises UsageError if there is no such decision."""
    record = ledger.get(id)
    if record is None or record.kind != "decision":
        raise UsageError(f"There is no decision {id} in {ledger.storage.name}. `grbl log` lists them.")
    status = {"allow": "missing", "deny": "denied", "ask": "waiting"}[record.facts["verdict"]]
    result = review = ran_as = None
    expires = record.facts.get("expires")
    for later in ledger.stream(record.stream, after=record.seq):
        facts = later.facts
        if record.id in facts.get("closes", ()):
            status, ran_as = "released", later.id
            break
        if facts.get("decision") != record.id:
            continue
        if later.kind == "review":
            status, expires = facts["status"], facts["expires"]
            review = {"status": status, "at": datetime.fromtimestamp(later.at, UTC), **later.payload}
        elif later.kind == "result":
            status, result = facts["status"], later.payload.get("result")
            break
        elif later.kind in ("paused", "cancelled"):
            status = later.kind
    if status in ("waiting", "approved") and ledger.clock() >= (expires or 0):
        status = "expired"
    return Story(capsule_of(record, conversation_name(ledger, record.stream)), status, result, review, ran_as)


def capsule_of(record: Record, conversation: str | None) -> Capsule:
    facts, payload = record.facts, record.payload
    return Capsule(
        id=record.id,
        at=datetime.fromtimestamp(record.at, UTC),
        agent=record.stream.partition("/")[0],
        stream=record.stream,
        conversation=conversation,
        principal=payload.get("principal"),
        context=facts.get("context"),
        tool=facts["tool"],
        effect=facts["effect"],
        args=payload.get("args"),
        verdict=facts["verdict"],
        observed=facts.get("observed") or facts["verdict"],
        rules=facts.get("rules", {}),
        findings=[Finding._field_defaults | finding for finding in payload.get("findings", ())],
        vouchers=payload.get("vouchers", {}),
        exposed_by=facts.get("exposed"),
        approval=facts.get("approval"),
        constitution=facts["constitution"],
        system=facts.get("system", {}),
        trace_id=facts.get("trace"),
        erased=record.erased,
    )


def conversation_name(ledger: Ledger, stream: str) -> str | None:
    """The id that the application gave the conversation, unless it was erased."""
    return next((opened.payload.get("conversation") for opened in islice(ledger.stream(stream), 1)), None)


def agents(ledger: Ledger) -> list[str]:
    """The names of the agents that have started on this ledger."""
    streams = ledger.storage.query("SELECT DISTINCT stream FROM records WHERE tag = 'constitution'")
    return sorted(stream.partition("/")[0] for (stream,) in streams)


def _has(column: str, needle: bytes) -> tuple[str, str]:
    escaped = needle.decode().replace("!", "!!").replace("%", "!%").replace("_", "!_")
    return f"{column} LIKE ? ESCAPE '!'", f"%{escaped}%"
