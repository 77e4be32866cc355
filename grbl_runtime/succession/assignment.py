"""Which model a conversation gets, and which of its turns is observed.

Invariant: the model, the probability, the turn and the budget are all settled before the turn is answered, from
keyed draws and earlier records alone. Nothing about a turn's outcome can decide whether it counts.
"""

from collections.abc import Callable
from typing import NamedTuple

from grbl_runtime.core.journal import Journal
from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.ledger import Tail, Transaction
from grbl_runtime.records.succession import AssignedRecord, ScoredRecord, SeatRecord, UsedRecord
from grbl_runtime.succession.context_state import Usage
from grbl_runtime.succession.evidence import Office
from grbl_runtime.succession.experiment import Experiment
from grbl_runtime.succession.state import EVALUATOR, MAX_CONTEXTS, Generation, SuccessionState
from grbl_runtime.succession.table import POOLED
from grbl_runtime.succession.writing import write

NO_CONTEXT = "default"


class Route(NamedTuple):
    """Who answers a request. `model` is None where no succession applies."""

    model: str | None = None
    office: str | None = None
    """The successor's office if it answers, else "incumbent" or "emeritus"."""
    probability: float | None = None
    """The chance that this conversation had of getting this model."""


class Pairing(NamedTuple):
    """A turn that is to be shadowed."""

    context: str
    ticket: int
    served: str
    shadow: str


class Assignment(NamedTuple):
    route: Route = Route()
    pairing: Pairing | None = None
    holds_at: int | None = None
    """The route holds for the conversation's later requests, for as long as the succession's stream ends here."""


def seat_of(txn: Transaction, spec: SuccessionSpec, chat: Journal, generation: Generation) -> SeatRecord | None:
    """The record of which model the conversation was given, if that was in this generation."""
    seat = _seats(txn, spec, chat).last
    return seat if isinstance(seat, SeatRecord) and seat.generation == generation.number else None


def assign(
    txn: Transaction,
    state: SuccessionState,
    experiment: Experiment,
    chat: Journal,
    new_turn: bool,
    reserve: Callable[[], bool],
) -> Assignment:
    """Route one request. `reserve` takes a place in this process's budget of shadows, if one is free."""
    spec, generation = experiment.spec, state.generation
    if generation.terms != experiment.terms:
        return Assignment(_out_of_date(experiment, generation, _context(spec, chat)))

    seats = _seats(txn, spec, chat)
    seat = seat_of(txn, spec, chat, generation) or _draw(spec, generation, chat, seats)
    route, pairing = current_route(spec, generation, seat, txn.now), None
    if route.model not in experiment.models:
        route = Route(spec.incumbent, "incumbent", 1.0)
    if new_turn and seat.observe is not None:
        seat = seat.replace(turn=seat.turn + 1)
        if seat.turn == seat.observe:
            seat.observe = _turn_to_observe(spec, chat, seat.turn)
            if route.model and _observable(txn, experiment, generation, chat, seat, route.model):
                pairing = _observe(txn, spec, state, chat, seat, route.model, reserve)
    if seat is not seats.last:
        txn.add(seats, seat)
    lasts = seat.observe is None and not any(generation.outage(name, txn.now) for name in generation.outages)
    return Assignment(route, pairing, state.seq if lasts else None)


def current_route(spec: SuccessionSpec, generation: Generation, seat: SeatRecord, now: float) -> Route:
    """A conversation keeps its model, unless that was rolled back or is out."""
    context, model, successor = generation.context(seat.context), seat.model, generation.successor
    office, probability = context.office(spec.hold), seat.probability
    if model == successor and seat.rollbacks != context.recalls:
        model, probability = context.incumbent, 1.0
    if generation.outages and _diverted(generation, model, now):
        # An outage is no reason to trust a successor that has not earned the context, or to recall a sunset model.
        if model == successor and not context.sunset and not _diverted(generation, context.incumbent, now):
            model, probability = context.incumbent, 1.0
        elif office is Office.DOMINANT and not context.paused and not _diverted(generation, successor, now):
            model, probability = successor, 1.0
    if model == successor:
        return Route(model, office.value, probability)
    return Route(model, "emeritus" if office is Office.DOMINANT else "incumbent", probability)


def score_live(spec: SuccessionSpec, chat: Journal, score: float | None) -> None:
    """Score the conversation's unpaired ticket, if it has one that still waits."""

    def commit(txn: Transaction, state: SuccessionState) -> None:
        seat = seat_of(txn, spec, chat, state.generation)
        if seat and seat.ticket and state.generation.context(seat.context).awaits(seat.ticket, txn.now):
            scores = (None, score) if seat.model == spec.successor else (score, None)
            state.add(
                txn, ScoredRecord(context=seat.context, ticket=seat.ticket, incumbent=scores[0], successor=scores[1])
            )

    write(chat.runtime, spec, commit)


def record_usage(experiment: Experiment, chat: Journal, model: str, usage: Usage) -> None:
    """Record what a live turn used, if the model that was drawn for the conversation served it."""
    spec = experiment.spec

    def commit(txn: Transaction, state: SuccessionState) -> None:
        generation = state.generation
        seat = seat_of(txn, spec, chat, generation)
        if seat and seat.model == model and generation.terms == experiment.terms and _has_room(generation, seat):
            facts = experiment.usage_facts({model: usage})
            state.add(txn, UsedRecord(context=seat.context, probability=_successors_chance(spec, seat), **facts))

    write(chat.runtime, spec, commit)


def _seats(txn: Transaction, spec: SuccessionSpec, chat: Journal) -> Tail:
    return txn.read(Tail, f"{chat.runtime.name}/seat/{spec.id}/{chat.stream.rpartition('/')[2]}")


def _draw(spec: SuccessionSpec, generation: Generation, chat: Journal, seats: Tail) -> SeatRecord:
    name, before = _context(spec, chat), next(SeatRecord.among([seats.last]), None)
    context = generation.context(name)
    # A conversation that is under way was not drawn afresh, so it is no probe.
    share = context.share(spec.floor, None if before else spec.probe)
    model, probability = generation.successor, share
    if before and before.model == spec.incumbent:
        model, probability = spec.incumbent, 1.0
    elif _uniform(chat, spec, "model") >= share:
        model, probability = context.incumbent, 1 - share
    observed = chat.traffic == "natural" and (before is None or spec.window is not None)
    return SeatRecord(
        generation=generation.number,
        context=name,
        model=model,
        probability=probability,
        rollbacks=context.recalls,
        turn=0,
        observe=_turn_to_observe(spec, chat, 0) if observed else None,
    )


def _turn_to_observe(spec: SuccessionSpec, chat: Journal, after: int) -> int | None:
    """The observed turn of the first window that starts after turn `after`."""
    if after and spec.window is None:
        return None
    start = -(-after // spec.window) * spec.window if spec.window else 0
    if spec.shadow.turns == 1 or spec.probe is not None:
        return start + 1
    return start + 1 + int(_uniform(chat, spec, f"turn {start}") * spec.shadow.turns)


def _observable(
    txn: Transaction, experiment: Experiment, generation: Generation, chat: Journal, seat: SeatRecord, model: str
) -> bool:
    context = generation.context(seat.context)
    models = context.incumbent, generation.successor
    return (
        not (context.paused or context.sunset)
        and model in models
        and seat.context == _context(experiment.spec, chat)
        and context.incumbent in experiment.models
        and not any(generation.outage(name, txn.now) for name in (*models, EVALUATOR))
        and _has_room(generation, seat)
    )


def _observe(
    txn: Transaction,
    spec: SuccessionSpec,
    state: SuccessionState,
    chat: Journal,
    seat: SeatRecord,
    model: str,
    reserve: Callable[[], bool],
) -> Pairing | None:
    """Queue this turn for a score. A live outcome's ticket goes in the seat, and a shadow's in the pairing."""
    generation, by_successor = state.generation, model == spec.successor
    ticket = AssignedRecord(
        context=seat.context, deadline=txn.now + spec.deadline, by_successor=by_successor, probability=None
    )
    if spec.probe is not None:
        if model == seat.model and seat.probability < 1:
            seat.ticket = state.add(txn, ticket.replace(probability=_successors_chance(spec, seat))).seq
        return None
    sampled = spec.shadow.sample == 1 or _uniform(chat, spec, f"sample {seat.turn}") < spec.shadow.sample
    if not (sampled and generation.shadows_at(txn.now) < spec.shadow.per_hour and reserve()):
        return None
    shadow = generation.context(seat.context).incumbent if by_successor else spec.successor
    return Pairing(seat.context, state.add(txn, ticket).seq, model, shadow)


def _has_room(generation: Generation, seat: SeatRecord) -> bool:
    return seat.context in generation.contexts or len(generation.contexts) < MAX_CONTEXTS


def _successors_chance(spec: SuccessionSpec, seat: SeatRecord) -> float:
    return seat.probability if seat.model == spec.successor else 1 - seat.probability


def _out_of_date(experiment: Experiment, generation: Generation, context: str) -> Route:
    """Another process has started a newer generation. This one adds no evidence, and serves whoever is dominant."""
    state = generation.context(context)
    routes = [Route(state.incumbent, "incumbent", 1.0)]
    if state.office(generation.hold) is Office.DOMINANT and not state.paused:
        routes.insert(0, Route(generation.successor, Office.DOMINANT.value, 1.0))
    known = {name for name, id in experiment.models.items() if generation.models.get(name) == id}
    return next((route for route in routes if route.model in known), Route(experiment.spec.incumbent, "incumbent", 1.0))


def _context(spec: SuccessionSpec, chat: Journal) -> str:
    return POOLED if spec.pooled else chat.context or NO_CONTEXT


def _diverted(generation: Generation, model: str, now: float) -> bool:
    outage = generation.outage(model, now)
    return outage is not None and outage.diverts


def _uniform(chat: Journal, spec: SuccessionSpec, purpose: str) -> float:
    """The same in every process and on every retry, and beyond the guess of anyone without the ledger's key."""
    return int(chat.ledger.pseudonym("draw", f"{spec.id}\n{purpose}\n{chat.stream}")[:13], 16) / 16**13
