"""Conversations as people read them: the list, each one's timeline, and what a search finds in them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

from grbl_runtime.errors import UsageError
from grbl_runtime.history.decisions import OBJECTION_TAGS, Capsule, capsule_of, conversation_name
from grbl_runtime.history.search import Search
from grbl_runtime.ledger import Ledger, Record, queries
from grbl_runtime.records.conversation import (
    AbandonedRecord,
    AnswerRecord,
    ContentRecord,
    DecisionRecord,
    OpenedRecord,
    ResultRecord,
    ReviewRecord,
    ShownRecord,
)
from grbl_runtime.records.memory import WriteRecord
from grbl_runtime.values import Json

_SHOWN_KINDS = {"content", "decision", "result", "answer", "review", "abandoned", "outcome", "erased"}
_STRETCH = 4_000_000
"""About how many characters one search reads. Each record also counts for a hundred."""


@dataclass(frozen=True)
class Moment:
    """One record of a conversation."""

    record: Record
    conversation: str | None
    capsule: Capsule | None
    """The call that it decides, or that it is the result or review of."""

    @property
    def body(self) -> Json:
        """What was said, shown, returned or noted."""
        payload = self.record.payload
        return next((payload[key] for key in ("value", "result", "answer", "note") if key in payload), None)


@dataclass(frozen=True)
class Timeline:
    opening: OpenedRecord
    moments: list[Moment]
    exposure: int | None
    """The position at which exposure began."""
    previous: int | None
    """The value of `after` that gives the part before this one, if there is one. Likewise `next`."""
    next: int | None


def openings(ledger: Ledger, agent: str, *, before: str | None = None, limit: int = 50) -> list[OpenedRecord]:
    """The agent's conversations, newest first."""
    found = ledger.find(tag="opened", prefix=f"{agent}/", before=before, newest_first=True, limit=limit)
    return list(OpenedRecord.among(found))


def timeline(ledger: Ledger, id: str, *, after: int | None = None, limit: int = 200) -> Timeline:
    """The part of a conversation that holds this record, or that starts after a position. Raises UsageError.

    A memory stands for the place at which it was written.
    """
    match ledger.get(id):
        case WriteRecord(conversation=stream, seen=seen):
            position = seen or 1
        case Record(stream=stream, seq=position) if "/conversation/" in stream:
            pass
        case _:
            raise UsageError(f"No conversation has a record {id}.")
    if (opened := next(OpenedRecord.among(ledger.stream(stream)), None)) is None:
        raise UsageError(f"The conversation of record {id} was archived.")
    after = (position - 1) // limit * limit if after is None else after
    records = list(islice(ledger.stream(stream, after=after), limit + 1))
    return Timeline(
        opening=opened,
        moments=moments(ledger, (record for record in records[:limit] if record.kind in _SHOWN_KINDS)),
        exposure=next((shown.seq for shown in ShownRecord.among(ledger.stream(stream)) if shown.exposes), None),
        previous=max(after - limit, 0) if after else None,
        next=after + limit if len(records) > limit else None,
    )


def moments(ledger: Ledger, records: Iterable[Record]) -> list[Moment]:
    """Each record with its conversation's name and its call."""
    name_of = cache(partial(conversation_name, ledger))

    def call_of(record: Record) -> Capsule | None:
        about_call = isinstance(record, ResultRecord | ReviewRecord | AbandonedRecord)
        call = ledger.get(record.decision) if about_call else record  # type: ignore[attr-defined]
        return capsule_of(call, name_of(call.stream)) if isinstance(call, DecisionRecord) else None

    return [Moment(record, name_of(record.stream), call_of(record)) for record in records]


def mentions(
    ledger: Ledger, agent: str, text: str, *, before: str | None = None, limit: int = 50
) -> tuple[list[Moment], str | None]:
    """Search messages, calls, results, answers and the ids of conversations, from the newest back.

    It reads one stretch of the ledger. Unless that was the last, it also returns the `before` for the next.
    """
    search, budget, ids, older = Search(text), _STRETCH, [], None
    with closing(queries.payloads_back(ledger, f"{agent}/conversation/", before)) as rows:
        for id, payload in rows:
            if search.finds_in(payload):
                ids.append(f"{id:016x}")
            if (budget := budget - 100 - len(payload or "")) < 0 or len(ids) == limit:
                older = f"{id:016x}"
                break
    # A conversation that is named exactly is found at once, however old it is.
    exact = [] if before else [f"{agent}/conversation/{ledger.pseudonym('conversation', text)}"]
    found = {record.id: record for record in queries.openings_of(ledger, exact).values()}
    found |= sorted(queries.by_id(ledger, ids).items(), reverse=True)
    return moments(ledger, (each for each in found.values() if each.kind in {*_SHOWN_KINDS, "opened"})), older


def screened_by(
    ledger: Ledger, agent: str, rule: str, *, before: str | None = None, start: str | None = None, limit: int = 50
) -> list[Moment]:
    """The results, messages and answers that a rule acted on, newest first, between two ids."""
    kinds: list[type[ShownRecord | AnswerRecord]] = [ResultRecord, ContentRecord, AnswerRecord]
    found: list[Record] = []
    for kind in kinds:
        screened = queries.newest(ledger, kind, prefix=f"{agent}/", tags=["screened"], before=before, start=start)
        found += islice((record for record in screened if rule in record.rules), limit)
    return moments(ledger, sorted(found, key=lambda record: record.id, reverse=True)[:limit])


def hits_by_rule(ledger: Ledger, agent: str) -> dict[str, int]:
    """How many calls, results and answers each rule has objected to."""
    hits: Counter[str] = Counter()
    for tag in (*OBJECTION_TAGS, "screened"):
        for record in ledger.find(tag=tag, prefix=f"{agent}/"):
            if isinstance(record, DecisionRecord | ShownRecord | AnswerRecord):
                hits.update(record.rules.keys())
    return dict(hits)
