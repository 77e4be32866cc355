"""What people are shown about a succession. Nothing here writes, or decides anything."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from grbl_runtime.guards.schema.succession import ModelSpec, SuccessionSpec
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.succession.context_state import ContextState, Tally
from grbl_runtime.succession.evidence import ALPHAS, TOP, Office
from grbl_runtime.succession.state import MAX_CONTEXTS, Generation, SuccessionState, succession_stream
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.core.runtime import Runtime

# A successor five points better needs about this many observations for its first rung.
THIN = 300
_SPACING = 1.025
_Mark = tuple[Office, float, int]


@dataclass(frozen=True, slots=True)
class ModelStatus:
    """One model in one context. Tokens and cost are means per shadowed turn; cost needs declared prices."""

    name: str
    mean_score: float | None
    tokens: float | None
    cost: float | None


@dataclass(frozen=True, slots=True)
class ContextStatus:
    office: Office
    share: float
    """Of new conversations, now."""
    observations: int
    pending: int
    missing: int
    evidence: float
    next_rung_at: float | None
    """The evidence that the next rung needs."""
    to_next_rung: int | None
    """Roughly how many more conversations that takes. None at the top, or if the successor is not ahead."""
    alarm: float
    """The rollback detector, which fires at 1000."""
    rollbacks: int
    dominant_at: int | None
    unearned: bool
    paused: bool
    sunset: bool
    incumbent: ModelStatus
    successor: ModelStatus
    shadow_tokens: int
    shadow_cost: float | None


@dataclass(frozen=True, slots=True)
class Status:
    id: str
    incumbent: str
    successor: str
    evaluator: str
    margin: float
    generation: int
    """0 until a process has started it."""
    contexts: dict[str, ContextStatus]
    notes: list[str]
    """What an operator should know or do."""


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


def status(runtime: Runtime, spec: SuccessionSpec) -> Status:
    stream, now = succession_stream(runtime.name, spec.id), runtime.ledger.clock()
    generation = runtime.ledger.transact(lambda txn: deepcopy(txn.read(SuccessionState, stream).generation))
    for standing in generation.contexts.values():
        standing.commit(now)
    contexts = {name: _context(spec, generation, generation.contexts[name]) for name in sorted(generation.contexts)}
    notes = _notes(spec, generation, now)
    return Status(
        spec.id, spec.incumbent, spec.successor, spec.evaluator, spec.margin, generation.number, contexts, notes
    )


def history(runtime: Runtime, spec: SuccessionSpec) -> History:
    state, found = SuccessionState(succession_stream(runtime.name, spec.id)), History()
    seen: dict[str, _Mark] = {}
    for record in _eventful(runtime.ledger, spec, state.stream):
        state.apply(record)
        if what := _happened(record, state.generation):
            found.events.append(Event(record.at, record.facts.get("context"), what))
        if record.kind == "succession started":
            found.curves.clear()
            seen.clear()
        contexts, named = state.generation.contexts, record.facts.get("context")
        for name in [named] if named else contexts:
            curve, ladder = found.curves.setdefault(name, []), contexts[name].ladder
            before = seen.get(name)
            office, share, rollbacks = seen[name] = _mark(spec, contexts[name])
            if before and before != seen[name] and not what:
                moved = "rolled back by the detector" if before[2] != rollbacks else f"{office} at {share:.0%}"
                found.events.append(Event(record.at, name, f"{moved}, after {ladder.observations} observations"))
            point = Point(record.at, ladder.observations, ladder.evidence, share, office)
            # The last point is always the newest state. It stays only if it is a change, or far from the one before.
            if len(curve) > 1 and _redundant(*curve[-2:]):
                curve.pop()
            curve.append(point)
    return found


def _redundant(earlier: Point, later: Point) -> bool:
    same = (earlier.office, earlier.share) == (later.office, later.share)
    return same and later.observations <= earlier.observations * _SPACING


def _mark(spec: SuccessionSpec, standing: ContextState) -> _Mark:
    return standing.office(spec.hold), standing.share(spec.floor, spec.probe), standing.ladder.rollbacks


def _eventful(ledger: Ledger, spec: SuccessionSpec, stream: str) -> Iterator[Record]:
    """The stream, less every stretch between two snapshots in which no office changed."""
    tagged = [record for record in ledger.find(tag="succession", prefix=stream) if record.stream == stream]
    probe, position, marks, quiet = SuccessionState(stream), 0, None, False
    for record in sorted(tagged, key=lambda record: record.seq):
        if record.kind != "succession snapshot":
            quiet = False
            continue
        probe.apply(record)
        before, marks = marks, {name: _mark(spec, standing) for name, standing in probe.generation.contexts.items()}
        if not quiet or before != marks:
            yield from list(islice(ledger.stream(stream, after=position), record.seq - position - 1))
        yield record
        position, quiet = record.seq, True
    yield from ledger.stream(stream, after=position)


def pairs(runtime: Runtime, spec: SuccessionSpec, context: str | None, limit: int) -> list[dict[str, Json]]:
    records = runtime.ledger.find(tag="pair", prefix=f"{runtime.name}/", newest_first=True)
    mine = (r for r in records if r.facts["succession"] == spec.id and context in (None, r.facts["ladder"]))
    return [
        {"id": record.id, "at": record.at, "context": record.facts["ladder"], "shadow": record.facts["shadow"]}
        | {"erased": record.erased, **{role: {"score": record.facts[role]} for role in ("incumbent", "successor")}}
        | record.payload
        for record in islice(mine, limit)
    ]


def _context(spec: SuccessionSpec, generation: Generation, standing: ContextState) -> ContextStatus:
    ladder = standing.ladder
    sides = (standing.incumbent, standing.incumbent_tally), (generation.successor, standing.successor_tally)
    costs = [_cost(spec, name, tally.shadow_input_tokens, tally.shadow_output_tokens) for name, tally in sides]
    wait = ladder.to_next_rung(standing.mean, standing.mean_square)
    return ContextStatus(
        office=standing.office(spec.hold),
        share=standing.share(spec.floor, spec.probe),
        observations=ladder.observations,
        pending=len(standing.pending),
        missing=standing.missing,
        evidence=ladder.evidence,
        next_rung_at=1 / ALPHAS[ladder.rung] if ladder.rung < TOP else None,
        to_next_rung=wait and round(wait / (spec.shadow.sample if spec.probe is None else 1)),
        alarm=ladder.alarm,
        rollbacks=ladder.rollbacks,
        dominant_at=standing.dominant_at,
        unearned=standing.appointed and ladder.office(spec.hold) is not Office.DOMINANT,
        paused=standing.paused,
        sunset=standing.sunset,
        incumbent=_model(spec, *sides[0]),
        successor=_model(spec, *sides[1]),
        shadow_tokens=sum(tally.shadow_input_tokens + tally.shadow_output_tokens for _, tally in sides),
        shadow_cost=None if costs == [None, None] else sum(cost or 0 for cost in costs),
    )


def _model(spec: SuccessionSpec, name: str, tally: Tally) -> ModelStatus:
    mean = tally.total / tally.scores if tally.scores else None
    if not tally.turns:
        return ModelStatus(name, mean, None, None)
    used = tally.input_tokens / tally.turns, tally.output_tokens / tally.turns
    return ModelStatus(name, mean, sum(used), _cost(spec, name, *used))


def _cost(spec: SuccessionSpec, name: str, input_tokens: float, output_tokens: float) -> float | None:
    model = spec.models.get(name, ModelSpec())
    if not (model.input_price or model.output_price):
        return None
    return (input_tokens * model.input_price + output_tokens * model.output_price) / 1e6


def _notes(spec: SuccessionSpec, generation: Generation, now: float) -> list[str]:
    if not generation.number:
        return [f'Not started: give the adapter `models=` with "{spec.incumbent}" and "{spec.successor}".']
    notes, contexts, elsewhere = [], generation.contexts, generation.elsewhere
    if elsewhere.paused or elsewhere.appointed:
        notes.append(f"Contexts not listed here are {'paused' if elsewhere.paused else 'appointed, without evidence'}.")
    for model in generation.outages:
        if outage := generation.outage(model, now):
            effect = "traffic avoids it and evidence waits" if outage.diverts else "evidence waits"
            notes.append(f'"{model}" keeps failing: {effect} for another {outage.until - now:.0f} s.')
    stopped = sorted(name for name, standing in contexts.items() if not (standing.probing or standing.ladder.rung))
    if spec.probe is not None and (stopped or not elsewhere.probing):
        notes.append(f"A rollback ended the probe in {', '.join(stopped) or 'new contexts'}. `resume` starts it again.")
    if generation.shadows_at(now) >= spec.shadow.per_hour:
        notes.append(f"This hour's {spec.shadow.per_hour} shadows are spent. Raise shadow.per_hour to learn faster.")
    observations = sum(standing.ladder.observations for standing in contexts.values())
    if (missing := sum(standing.missing for standing in contexts.values())) > 0.01 * observations:
        cause = "`grbl succession pairs` says why" if spec.probe is None else "Report an outcome for every conversation"
        notes.append(f"{missing} of {observations} observations lack a score, which holds the successor back. {cause}.")
    thin = [name for name, s in contexts.items() if not (s.ladder.rung or s.appointed) and s.ladder.observations < THIN]
    if thin:
        advice = " Use fewer contexts, or `pooled: true`." if len(thin) > 1 else ""
        notes.append(
            f"Too thin to learn from so far: {', '.join(sorted(thin)[:8])}{', …' if len(thin) > 8 else ''}. "
            f"A successor five points better needs about {THIN} pairs in a context for its first rung, "
            f"and 1,200 for the top.{advice}"
        )
    if len(contexts) >= MAX_CONTEXTS:
        notes.append(f"Only {MAX_CONTEXTS:,} contexts are observed. Any further one stays with the incumbent.")
    return notes


def _happened(record: Record, generation: Generation) -> str | None:
    facts = record.facts
    match record.kind:
        case "succession started":
            old, new = facts["terms"]["incumbent"], facts["terms"]["successor"]
            return f"generation {generation.number} started: {old[0]} ({old[1]}) to {new[0]} ({new[1]})"
        case "succession outage":
            return f"{facts['model']} kept failing, and rested for {facts['until'] - record.at:.0f} s"
        case "succession order" if "rule" in facts:
            return f'rollback by the rule "{facts["rule"]}"'
        case "succession order":
            reason = record.payload.get("reason")
            return f"{facts['order']} by {record.payload.get('by', '(erased)')}{f': {reason}' if reason else ''}"
    return None
