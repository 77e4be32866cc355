"""A succession's stream, folded: its generation, and the state of each context.

Invariant: the state depends on the records and their times alone, so every process reaches the same one.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeVar

from pydantic import TypeAdapter

from grbl_runtime.ledger import CLOCK_SKEW, Fold, Record, Transaction
from grbl_runtime.records.succession import (
    AssignedRecord,
    OrderRecord,
    OutageRecord,
    ScoredRecord,
    Side,
    SnapshotRecord,
    StartedRecord,
    SuccessionRecord,
    UsageRecord,
    UsedRecord,
)
from grbl_runtime.succession.context_state import Cause, ContextState, Usage
from grbl_runtime.succession.evidence import TOP, Ladder, Office
from grbl_runtime.succession.guardrails import Guardrail
from grbl_runtime.succession.silence import ResponseRates
from grbl_runtime.values import Json

R = TypeVar("R", bound=SuccessionRecord)

EVALUATOR = "(evaluator)"
"""Stands beside the models' names in `outages`."""
LONGEST_OUTAGE = 900.0
MAX_CONTEXTS = 1000
SNAPSHOT_EVERY = 500


@dataclass(slots=True)
class Outage:
    until: float
    diverts: bool
    """Served requests failed, so traffic avoids the model. Failed shadows only suspend the evidence."""


class Move(NamedTuple):
    """A promotion or a rollback in one context, which the record at position `seq` brought about."""

    seq: int
    context: str
    office: Office
    rung: int
    rolled_back_by: Cause | None


@dataclass(slots=True)
class Generation:
    """One experiment under fixed terms. Number 0 means that no process has started the succession."""

    number: int = 0
    terms: dict[str, Json] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)
    hold: int = 0
    contexts: dict[str, ContextState] = field(default_factory=dict)
    elsewhere: ContextState = field(default_factory=ContextState)
    """The state of every context that has no record of its own."""
    pool: ContextState | None = None
    """All contexts taken as one, where they inherit its rung."""
    outages: dict[str, Outage] = field(default_factory=dict)
    hour: int = 0
    shadows: int = 0
    """How many shadows were assigned in that clock hour."""

    @property
    def successor(self) -> str:
        name: str = self.terms["successor"][0]
        return name

    def context(self, name: str) -> ContextState:
        return self.contexts.get(name, self.elsewhere)

    def shadows_at(self, now: float) -> int:
        """An hour that lies far ahead came from a wrong clock, and counts for nothing."""
        return self.shadows if 0 <= self.hour - now // 3600 <= 1 else 0

    def outage(self, model: str, now: float) -> Outage | None:
        outage = self.outages.get(model)
        return outage if outage and now < outage.until <= now + LONGEST_OUTAGE + CLOCK_SKEW else None

    def open(self, name: str, like: ContextState) -> ContextState:
        """Give a context a state of its own. Under `familywise`, the weights of all contexts sum to at most 1."""
        family, nth = self.terms.get("familywise"), len(self.contexts) + 1
        weight = 1 if family is None else 1 / (len(family) or nth * (nth + 1))
        self.contexts[name] = like.blank(weight)
        return self.contexts[name]


class SuccessionState(Fold):
    """Reads from the newest snapshot on, so that a restart does not replay the whole history."""

    resumes = True

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.generation = Generation()
        self.moves: tuple[Move, ...] = ()
        """The latest ones. It is replaced and never changed, so it can be read outside a transaction."""
        self._snapshot_due = SNAPSHOT_EVERY

    def starts_at(self, record: Record, newest: Record) -> bool:
        return isinstance(record, SnapshotRecord)

    def apply(self, record: Record) -> None:
        generation = self.generation
        match record:
            case StartedRecord():
                self.generation = _succeed(generation, record)
            case AssignedRecord() | ScoredRecord() | UsedRecord() | OrderRecord():
                self._advance(record)
            case OutageRecord():
                generation.outages[record.model] = Outage(record.until, record.diverts)
            case SnapshotRecord():
                self.generation = generation = _schema().validate_python(record.as_json())
                # A long queue makes a large snapshot, so take fewer: the cost per record stays constant.
                size = sum(20 + len(context.pending) for context in generation.contexts.values())
                self._snapshot_due = record.seq + max(SNAPSHOT_EVERY, 4 * size)

    def add(self, txn: Transaction, record: R, payload: bytes | None = None) -> R:
        """Add a record, after a snapshot if one is due."""
        if self.seq >= self._snapshot_due and self not in txn.added:
            txn.add(self, SnapshotRecord(**_schema().dump_python(self.generation, mode="json", exclude_none=True)))
        return txn.add(self, record, payload)

    def _advance(self, record: AssignedRecord | ScoredRecord | UsedRecord | OrderRecord) -> None:
        generation, pool = self.generation, self.generation.pool
        if record.context is None:
            contexts, others = generation.contexts, [generation.elsewhere, pool]
        else:
            own = generation.contexts.get(record.context) or generation.open(record.context, generation.elsewhere)
            contexts, others = {record.context: own}, [] if isinstance(record, OrderRecord) else [pool]
        before = {name: self._mark(context) for name, context in contexts.items()}
        for context in filter(None, (*contexts.values(), *others)):
            _apply(context, record)
        if isinstance(record, AssignedRecord) and record.probability is None:
            generation.shadows = generation.shadows_at(record.at) + 1
            if generation.shadows == 1:
                generation.hour = int(record.at // 3600)
        if pool and pool.ladder.rung != generation.elsewhere.pooled_rung:
            before = {name: self._mark(context) for name, context in generation.contexts.items()} | before
            for context in generation.elsewhere, *generation.contexts.values():
                context.follow(pool)
        for name, was in before.items():
            context = generation.contexts[name]
            if (mark := self._mark(context)) != was:
                office, rung, recalls = mark
                cause = context.rolled_back_by if recalls != was[2] else "scores" if rung < was[1] else None
                self.moves = *self.moves[-MAX_CONTEXTS:], Move(record.seq, name, office, rung, cause)

    def _mark(self, context: ContextState) -> tuple[Office, int, int]:
        return context.office(self.generation.hold), context.rung, context.recalls


def succession_stream(agent: str, id: str) -> str:
    return f"{agent}/succession/{id}"


@cache
def _schema() -> TypeAdapter[Generation]:
    return TypeAdapter(Generation)


def _apply(context: ContextState, record: AssignedRecord | ScoredRecord | UsedRecord | OrderRecord) -> None:
    context.commit(record.at)
    match record:
        case AssignedRecord():
            context.assign(record.seq, record.deadline, record.by_successor, record.probability, record.at)
        case ScoredRecord():
            context.used(_usage(record, "successor"), _usage(record, "incumbent"), record.shadow, None)
            context.settle(record.ticket, record.successor, record.incumbent, record.at)
        case UsedRecord():
            context.used(_usage(record, "successor"), _usage(record, "incumbent"), None, record.probability)
        case OrderRecord():
            context.obey(record.order)


def _usage(record: UsageRecord, side: Side) -> Usage | None:
    tokens = record.tokens.get(side)
    return tokens and Usage(*tokens, record.seconds.get(side), record.cost.get(side))


def _fresh(terms: dict[str, Json]) -> ContextState:
    missing = terms.get("missing")
    return ContextState(
        incumbent=terms["incumbent"][0],
        margin=terms["margin"],
        silent_score=None if missing == "ignore" else missing,
        rates=ResponseRates() if missing == "ignore" else None,
        guardrails=[Guardrail(*limit) for limit in terms.get("guardrails", ())],
    )


def _succeed(old: Generation, started: StartedRecord) -> Generation:
    """The next generation. Evidence starts from nothing, and in each context the model then dominant is incumbent."""
    terms, models = started.terms, started.models
    new = Generation(old.number + 1, terms, models, started.hold, hour=old.hour, shadows=old.shadows)
    declared = terms["incumbent"][0]
    # Declaring another incumbent is the operator's own handover, and holds everywhere.
    continues = all(old.terms.get(key) == terms[key] for key in ("incumbent", "pooled"))

    def renamed(name: str) -> str:
        same = [other for other, id in models.items() if id == old.models[name]]
        unique = len(same) == 1 and list(old.models.values()).count(old.models[name]) == 1
        return name if name in same else same[0] if unique else declared

    def carried_over(before: ContextState) -> ContextState:
        after = _fresh(terms)
        after.paused = before.paused
        if not continues:
            return after
        before.commit(started.at)
        dominant = before.office(old.hold) is Office.DOMINANT
        ruler, predecessor = renamed(old.successor if dominant else before.incumbent), renamed(before.incumbent)
        if ruler != new.successor:
            after.incumbent = ruler
            return after
        # It cannot succeed itself: it stays in office, watched against its predecessor under the new terms.
        after.incumbent = declared if predecessor == ruler else predecessor
        after.appointed, after.sunset = before.appointed, before.sunset
        if not before.appointed:
            after.ladder = Ladder(rung=TOP, held=new.hold)
        return after

    new.elsewhere = carried_over(old.elsewhere)
    new.pool = _fresh(terms) if terms.get("inherit") else None
    if old.terms.get("pooled") == terms["pooled"]:
        for name, before in old.contexts.items():
            new.open(name, carried_over(before))
    return new
