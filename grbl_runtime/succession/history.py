"""What has happened in a succession, read back for people: its curves, its events and its shadowed turns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.records.succession import OrderRecord, OutageRecord, PairRecord, SnapshotRecord, StartedRecord
from grbl_runtime.succession.context_state import Cause, ContextState
from grbl_runtime.succession.evidence import Office
from grbl_runtime.succession.state import Generation, SuccessionState, succession_stream
from grbl_runtime.values import Json

ROLLED_BACK_BY: dict[Cause, str] = {
    "scores": "the detector",
    "silence": "the check on response rates",
    "cost": "the guardrail on cost",
    "latency": "the guardrail on latency",
    "order": "an order",
}
_SPACING = 1.025


@dataclass(frozen=True, slots=True)
class Point:
    at: float
    observations: int
    evidence: float
    share: float
    office: Office


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    context: str | None
    what: str


@dataclass(frozen=True, slots=True)
class History:
    curves: dict[str, list[Point]] = field(default_factory=dict)
    """By context: every change of share, and a few hundred points between."""
    events: list[Event] = field(default_factory=list)


def read_history(runtime: BaseRuntime, spec: SuccessionSpec) -> History:
    state, found = SuccessionState(succession_stream(runtime.name, spec.id)), History()
    for record in _eventful(runtime.ledger, spec, state.stream):
        state.apply(record)
        moves = [move for move in state.moves[-len(state.generation.contexts) :] if move.seq == record.seq]
        contexts, named = state.generation.contexts, getattr(record, "context", None)
        if what := _happened(record, state.generation):
            found.events.append(Event(record.at, named, what))
        if isinstance(record, StartedRecord):
            found.curves.clear()
        for move in [] if what else moves:
            context = contexts[move.context]
            moved = f"{move.office} at {context.share(spec.floor, spec.probe):.0%}"
            if move.rolled_back_by:
                moved = f"rolled back by {ROLLED_BACK_BY[move.rolled_back_by]}"
            elif context.inherits:
                moved += " by inheritance"
            seen = context.ladder.observations
            found.events.append(Event(record.at, move.context, f"{moved}, after {seen} observations"))
        for name in [named] if named and not moves else contexts:
            curve, ladder = found.curves.setdefault(name, []), contexts[name].ladder
            office, share, _ = _mark(spec, contexts[name])
            # The last point is always the newest state. It stays only if it is a change, or far from the one before.
            if len(curve) > 1 and _redundant(*curve[-2:]):
                curve.pop()
            curve.append(Point(record.at, ladder.observations, ladder.evidence, share, office))
    return found


def read_pairs(runtime: BaseRuntime, spec: SuccessionSpec, context: str | None, limit: int) -> list[dict[str, Json]]:
    records = PairRecord.among(runtime.ledger.find(tag="pair", prefix=f"{runtime.name}/", newest_first=True))
    mine = (record for record in records if record.succession == spec.id and context in (None, record.ladder))
    return [
        {"id": record.id, "at": record.at, "context": record.ladder, "shadow": record.shadow, "erased": record.erased}
        | {"incumbent": {"score": record.incumbent}, "successor": {"score": record.successor}}
        | record.payload
        for record in islice(mine, limit)
    ]


def _redundant(earlier: Point, later: Point) -> bool:
    same = (earlier.office, earlier.share) == (later.office, later.share)
    return same and later.observations <= earlier.observations * _SPACING


def _mark(spec: SuccessionSpec, context: ContextState) -> tuple[Office, float, int]:
    return context.office(spec.hold), context.share(spec.floor, spec.probe), context.recalls


def _eventful(ledger: Ledger, spec: SuccessionSpec, stream: str) -> Iterator[Record]:
    """The stream, less every stretch between two snapshots in which no office changed."""
    tagged = [record for record in ledger.find(tag="succession", prefix=stream) if record.stream == stream]
    state, position, marks, quiet = SuccessionState(stream), 0, None, False
    for record in sorted(tagged, key=lambda record: record.seq):
        if not isinstance(record, SnapshotRecord):
            quiet = False
            continue
        state.apply(record)
        before, marks = marks, {name: _mark(spec, context) for name, context in state.generation.contexts.items()}
        if not quiet or before != marks:
            yield from list(islice(ledger.stream(stream, after=position), record.seq - position - 1))
        yield record
        position, quiet = record.seq, True
    yield from ledger.stream(stream, after=position)


def _happened(record: Record, generation: Generation) -> str | None:
    match record:
        case StartedRecord():
            old, new = record.terms["incumbent"], record.terms["successor"]
            return f"generation {generation.number} started: {old[0]} ({old[1]}) to {new[0]} ({new[1]})"
        case OutageRecord():
            return f"{record.model} kept failing, and rested for {record.until - record.at:.0f} s"
        case OrderRecord() if record.rule:
            return f'rollback by the rule "{record.rule}"'
        case OrderRecord():
            reason = record.payload.get("reason")
            return f"{record.order} by {record.payload.get('by', '(erased)')}{f': {reason}' if reason else ''}"
    return None
