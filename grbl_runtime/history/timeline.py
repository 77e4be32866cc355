"""Conversations as people read them: the list, each one's timeline, and the passages that arguments came from."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import orjson

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.matching import leaves
from grbl_runtime.history.decisions import OBJECTION_TAGS, Capsule, capsule_of
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.records.conversation import AnswerRecord, DecisionRecord, OpenedRecord, ShownRecord
from grbl_runtime.records.policy import ConstitutionRecord
from grbl_runtime.values import Json

_SEARCHED_CHARACTERS = 500_000
_AROUND = 140
_SHOWN_KINDS = {"content", "decision", "result", "answer", "review", "outcome", "erased"}


@dataclass(frozen=True)
class Opening:
    """A conversation in a list. `id` is that of its first record."""

    id: str
    at: float
    name: str | None
    principal: str | None
    context: str | None
    traffic: str


@dataclass(frozen=True)
class Moment:
    """One record of a timeline."""

    record: Record
    exposes: bool
    """Exposure began here."""
    capsule: Capsule | None


@dataclass(frozen=True)
class Timeline:
    opening: Opening
    moments: list[Moment]
    next: int | None
    """The position to go on after, if there is more."""


@dataclass(frozen=True)
class Passage:
    """Where a value stands in something that the model saw. `match` is empty if it was worded too differently."""

    record: str
    source: str
    trusted: bool
    before: str
    match: str
    after: str


def openings(ledger: Ledger, agent: str, *, before: str | None = None, limit: int = 50) -> list[Opening]:
    """The agent's conversations, newest first."""
    found = ledger.find(tag="opened", prefix=f"{agent}/", before=before, newest_first=True, limit=limit)
    return [_opening(record) for record in OpenedRecord.among(found)]


def timeline(ledger: Ledger, id: str, *, after: int = 0, limit: int = 400) -> Timeline:
    """The conversation that a record belongs to, from position `after` on. Raises UsageError."""
    anchor = ledger.get(id)
    if anchor is None or "/conversation/" not in anchor.stream:
        raise UsageError(f"No conversation has a record {id}.")
    first = next(OpenedRecord.among(ledger.stream(anchor.stream)))
    began = next((shown.seq for shown in ShownRecord.among(ledger.stream(anchor.stream)) if shown.exposes), None)
    records, name = (
        list(islice(ledger.stream(anchor.stream, after=after), limit + 1)),
        first.payload.get("conversation"),
    )
    moments = [
        Moment(r, r.seq == began, capsule_of(r, name) if isinstance(r, DecisionRecord) else None)
        for r in records[:limit]
        if r.kind in _SHOWN_KINDS
    ]
    return Timeline(_opening(first), moments, records[limit - 1].seq if len(records) > limit else None)


def passages(ledger: Ledger, id: str) -> dict[str, list[Passage]]:
    """For each argument of a call, where its first few values came from: their vouchers, or else the latest mention."""
    capsule = ledger.get(id)
    if not isinstance(capsule, DecisionRecord):
        return {}
    payload, seen = capsule.payload, list(_seen_before(ledger, capsule))
    found: dict[str, list[Passage]] = {}
    for name, value in payload.get("args", {}).items():
        vouchers = payload.get("vouchers", {}).get(name) or ()
        vouching = [
            (r, _text(r)) for r in ShownRecord.among(ledger.get(v["record"]) for v in vouchers[:3] if "record" in v)
        ]
        found[name] = []
        for pattern in filter(None, map(_spelling, islice(leaves(value), 3))):
            hits = ((record, text, match) for record, text in vouching or seen if (match := pattern.search(text)))
            found[name] += [
                _passage(record, text, *match.span(), bool(vouching)) for record, text, match in islice(hits, 1)
            ]
        found[name] = found[name] or [_passage(record, text, 0, 0, True) for record, text in vouching[:1]]
    return found


def hits_by_rule(ledger: Ledger, agent: str) -> dict[str, int]:
    """How many calls, results and answers each rule has objected to."""
    hits: Counter[str] = Counter()
    for tag in (*OBJECTION_TAGS, "screened"):
        for record in ledger.find(tag=tag, prefix=f"{agent}/"):
            if isinstance(record, DecisionRecord | ShownRecord | AnswerRecord):
                hits.update(record.rules.keys())
    return dict(hits)


def clauses_of(ledger: Ledger, capsule: Capsule) -> dict[str, Json]:
    """The text of each rule, limit or repair that objected to a call, as it stood then."""
    record = ledger.get(capsule.id)
    policy = f"{capsule.agent}/policy"
    read = record.read.get(policy, 0) if isinstance(record, DecisionRecord) else 0
    clauses: dict[str, Json] = {}
    exact: dict[str, Json] = {}
    for entry in islice(ledger.stream(policy), read if capsule.rules else 0):
        text = entry.text if isinstance(entry, ConstitutionRecord) else entry.as_json()
        written = {clause["id"]: clause for key in ("rules", "limits", "vouches") for clause in text.get(key, ())}
        clauses |= written
        exact = written if isinstance(entry, ConstitutionRecord) and entry.hash == capsule.constitution else exact
    return {id: clause for id, clause in (clauses | exact).items() if id in capsule.rules}


def _opening(record: OpenedRecord) -> Opening:
    who = record.payload
    return Opening(record.id, record.at, who.get("conversation"), who.get("principal"), record.context, record.traffic)


def _seen_before(ledger: Ledger, capsule: DecisionRecord) -> Iterator[tuple[ShownRecord, str]]:
    budget = _SEARCHED_CHARACTERS
    for record in ledger.backwards(capsule.stream, start=capsule.seen):
        if isinstance(record, ShownRecord):
            yield record, (text := _text(record))
            if (budget := budget - len(text) - 1000) < 0:
                return


def _text(record: Record) -> str:
    payload = record.payload
    value = structure(payload.get("result", payload.get("value", "")))
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _spelling(value: Json) -> re.Pattern[str] | None:
    """The value, however it is spaced or grouped."""
    letters = str(value).removesuffix(".0" if isinstance(value, float) else "").replace(" ", "")
    if isinstance(value, bool) or not 0 < len(letters) <= 300:
        return None
    ending = r"(?:\.?0+\b)?" if isinstance(value, float) else r"(?:\.0+\b)?"
    return re.compile(rf"(?<![^\W_]){'[ ,]?'.join(map(re.escape, letters))}{ending}(?![^\W_])", re.IGNORECASE)


def _passage(record: ShownRecord, text: str, start: int, end: int, vouches: bool) -> Passage:
    before = ("…" if start > _AROUND else "") + text[max(start - _AROUND, 0) : start]
    after = text[end : end + _AROUND] + ("…" if end + _AROUND < len(text) else "")
    trusted = vouches or not record.exposes
    return Passage(record.id, record.source, trusted, before, text[start:end], after)
