"""Where a succession stands, for people. Nothing here writes, or decides anything."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.succession.context_state import ContextState, Tally
from grbl_runtime.succession.evidence import ALPHAS, TOP, Office
from grbl_runtime.succession.guardrails import Guardrail
from grbl_runtime.succession.history import ROLLED_BACK_BY
from grbl_runtime.succession.state import MAX_CONTEXTS, Generation, SuccessionState, succession_stream

# A successor five points better needs about this many observations for its first rung.
THIN = 300


@dataclass(frozen=True, slots=True)
class ModelStatus:
    """One model in one context. Tokens, cost and seconds are means per user turn; cost needs declared prices."""

    name: str
    mean_score: float | None
    tokens: float | None
    cost: float | None
    seconds: float | None
    rated: float | None
    """The fraction of its observed conversations that got a score."""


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
    inherited: bool
    """The share comes from the ladder over all contexts."""
    held_back: list[str]
    """Why no promotion can happen now, however good the scores are."""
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


def status(runtime: BaseRuntime, spec: SuccessionSpec) -> Status:
    stream, now = succession_stream(runtime.name, spec.id), runtime.ledger.clock()
    generation = runtime.ledger.transact(lambda txn: deepcopy(txn.read(SuccessionState, stream).generation))
    for context in generation.contexts.values():
        context.commit(now)
    contexts = {name: _context(spec, generation, generation.contexts[name]) for name in sorted(generation.contexts)}
    number, notes = generation.number, _notes(spec, generation, now)
    return Status(spec.id, spec.incumbent, spec.successor, spec.evaluator, spec.margin, number, contexts, notes)


def _context(spec: SuccessionSpec, generation: Generation, context: ContextState) -> ContextStatus:
    ladder = context.ladder
    sides = (context.incumbent, context.incumbent_tally), (generation.successor, context.successor_tally)
    costs = [spec.cost(name, tally.shadow_input_tokens, tally.shadow_output_tokens) for name, tally in sides]
    wait = ladder.to_next_rung(context.mean, context.mean_square)
    counted = spec.shadow.sample if spec.shadowed else 1
    if wait and context.rates:
        counted *= ladder.observations / context.rates.seen
    return ContextStatus(
        office=context.office(spec.hold),
        share=context.share(spec.floor, spec.probe),
        observations=ladder.observations,
        pending=len(context.pending),
        missing=context.missing,
        evidence=ladder.evidence,
        next_rung_at=1 / ALPHAS[ladder.rung] if ladder.rung < TOP else None,
        to_next_rung=wait and round(wait / counted),
        alarm=ladder.alarm,
        rollbacks=ladder.rollbacks,
        dominant_at=context.dominant_at,
        unearned=context.appointed and ladder.office(spec.hold) is not Office.DOMINANT,
        inherited=context.inherits and not context.appointed,
        held_back=list(_held_back(context)),
        paused=context.paused,
        sunset=context.sunset,
        incumbent=_model(spec, *sides[0]),
        successor=_model(spec, *sides[1]),
        shadow_tokens=sum(tally.shadow_input_tokens + tally.shadow_output_tokens for _, tally in sides),
        shadow_cost=None if costs == [None, None] else sum(cost or 0 for cost in costs),
    )


def _model(spec: SuccessionSpec, name: str, tally: Tally) -> ModelStatus:
    tokens = _mean(tally.input_tokens + tally.output_tokens, tally.turns) or None
    cost = spec.cost(name, tally.input_tokens / tally.turns, tally.output_tokens / tally.turns) if tokens else None
    seconds, rated = _mean(tally.seconds, tally.timed_turns), _mean(tally.scores, tally.scores + tally.unscored)
    return ModelStatus(name, _mean(tally.total, tally.scores), tokens, cost, seconds, rated)


def _mean(total: float, count: int) -> float | None:
    return total / count if count else None


def _held_back(context: ContextState) -> Iterator[str]:
    for guardrail in context.guardrails:
        if guardrail.exceeded:
            yield _excess(guardrail)
        elif not guardrail.measured:
            yield f"no turn has reported its {'tokens' if guardrail.measure == 'cost' else 'latency'} yet"
    if context.rates and context.rates.suspicious:
        yield "it seems to be rated less often than the incumbent"
    elif context.rates and context.rates.ceiling <= context.ladder.rung < context.ladder.earned:
        yield "too few conversations show yet that it is rated about as often as the incumbent"


def _excess(guardrail: Guardrail) -> str:
    what, ours, limit = guardrail.measure, guardrail.successor.value, guardrail.limit
    unit = " s" if what == "latency" else ""
    if guardrail.percentile is not None:
        return f"{ours:.1%} of its recent turns have a {what} over {limit:g}{unit}"
    allowed = f"{limit:g} times the incumbent's {guardrail.incumbent.value:.3g}" if guardrail.ratio else f"{limit:g}"
    return f"its recent {what} of {ours:.3g}{unit} a turn is over {allowed}{unit}"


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
    for name, context in sorted(contexts.items()):
        if context.rolled_back_by and context.rolled_back_by != "order" and not context.rung:
            notes.append(f"In {name} the successor was rolled back by {ROLLED_BACK_BY[context.rolled_back_by]}.")
        if context.ladder.rung < TOP:
            notes += [f"In {name} the successor cannot be promoted: {why}." for why in _held_back(context)]
    stopped = sorted(name for name, context in contexts.items() if not (context.probing or context.ladder.rung))
    if not spec.shadowed and (stopped or not elsewhere.probing):
        notes.append(f"A rollback ended the probe in {', '.join(stopped) or 'new contexts'}. `resume` starts it again.")
    if generation.shadows_at(now) >= spec.shadow.per_hour:
        notes.append(f"This hour's {spec.shadow.per_hour} shadows are spent. Raise shadow.per_hour to learn faster.")
    observations = sum(context.ladder.observations for context in contexts.values())
    missing = sum(context.missing for context in contexts.values())
    if spec.missing == "worst" and missing > 0.01 * observations:
        cause = "`grbl succession pairs` says why" if spec.shadowed else "Say what silence means with `missing`"
        notes.append(f"{missing} of {observations} observations lack a score, which holds the successor back. {cause}.")
    thin = [name for name, s in contexts.items() if not s.rung and s.ladder.observations < THIN]
    if thin:
        advice = " Use fewer contexts, `inherit: true` or `pooled: true`." if len(thin) > 1 else ""
        notes.append(
            f"Too thin to learn from so far: {', '.join(sorted(thin)[:8])}{', …' if len(thin) > 8 else ''}. "
            f"A successor five points better needs about {THIN} pairs in a context for its first rung, "
            f"and 1,200 for the top.{advice}"
        )
    if len(contexts) >= MAX_CONTEXTS:
        notes.append(f"Only {MAX_CONTEXTS:,} contexts are observed. Any further one stays with the incumbent.")
    return notes
