"""Which model a conversation gets, and which of its turns is observed.

Invariant: the model, the probability, the turn and the budget are all settled before the turn is answered, from
keyed draws and earlier records alone. Nothing about a turn's outcome can decide whether it counts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.ledger import Transaction
from grbl_runtime.ledger.folds import Tail
from grbl_runtime.succession.evidence import Office
from grbl_runtime.succession.experiment import Experiment
from grbl_runtime.succession.state import EVALUATOR, MAX_CONTEXTS, Generation, SuccessionState, succession_stream
from grbl_runtime.succession.table import POOLED
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation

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


def read_assignment(txn: Transaction, spec: SuccessionSpec, chat: Conversation) -> Tail:
    """The conversation's own small stream, whose last record says all there is to say."""
    return txn.read(Tail, f"{chat.runtime.name}/seat/{spec.id}/{chat.stream.rpartition('/')[2]}")


def assign(
    txn: Transaction, experiment: Experiment, chat: Conversation, new_turn: bool, reserve: Callable[[], bool]
) -> Assignment:
    """Route one request. `reserve` takes a place in this process's budget of shadows, if one is free."""
    spec, state = experiment.spec, experiment.state(txn)
    generation = state.generation
    if generation.terms != experiment.terms:
        return Assignment(_out_of_date(experiment, generation, _context(spec, chat)))

    tail = read_assignment(txn, spec, chat)
    before = tail.last.facts if tail.last else None
    facts = before if before and before["generation"] == generation.number else _draw(txn, experiment, chat, before)
    route, pairing = current_route(spec, generation, facts, txn.now), None
    if route.model not in experiment.models:
        route = Route(spec.incumbent, "incumbent", 1.0)
    if new_turn and facts["observe"] is not None:
        facts = facts | {"turn": facts["turn"] + 1}
        if facts["turn"] == facts["observe"]:
            facts["observe"] = _turn_to_observe(experiment, chat, facts["turn"])
            pairing = _observe(txn, experiment, state, chat, facts, route, reserve)
    if facts is not before:
        txn.append(tail, "seat", facts, tag=None)
    lasts = facts["observe"] is None and not any(generation.outage(name, txn.now) for name in generation.outages)
    return Assignment(route, pairing, state.seq if lasts else None)


def current_route(spec: SuccessionSpec, generation: Generation, facts: dict[str, Json], now: float) -> Route:
    """A conversation keeps its model, unless that was rolled back or is out."""
    standing, model, successor = generation.context(facts["context"]), facts["model"], generation.successor
    office, probability = standing.office(spec.hold), facts["probability"]
    if model == successor and facts["rollbacks"] != standing.ladder.rollbacks:
        model, probability = standing.incumbent, 1.0
    if generation.outages and _diverted(generation, model, now):
        # An outage is no reason to trust a successor that has not earned the context, or to recall a sunset model.
        if model == successor and not standing.sunset and not _diverted(generation, standing.incumbent, now):
            model, probability = standing.incumbent, 1.0
        elif office is Office.DOMINANT and not standing.paused and not _diverted(generation, successor, now):
            model, probability = successor, 1.0
    if model == successor:
        return Route(model, office.value, probability)
    return Route(model, "emeritus" if office is Office.DOMINANT else "incumbent", probability)


def settle_live(txn: Transaction, spec: SuccessionSpec, chat: Conversation, score: float | None) -> bool:
    """Score the conversation's unpaired ticket. False if it has none that still waits."""
    last = read_assignment(txn, spec, chat).last
    if last is None or "ticket" not in last.facts:
        return False
    context, ticket = last.facts["context"], last.facts["ticket"]
    state = txn.read(SuccessionState, succession_stream(chat.runtime.name, spec.id))
    standing = state.generation.context(context)
    if not standing.awaits(ticket, txn.now):
        return False
    side = "successor" if standing.pending[ticket].by_successor else "incumbent"
    facts = {"context": context, "ticket": ticket, "successor": None, "incumbent": None, side: score}
    state.append(txn, "scored", facts, routine=True)
    return True


def _draw(
    txn: Transaction, experiment: Experiment, chat: Conversation, before: dict[str, Json] | None
) -> dict[str, Json]:
    spec, generation = experiment.spec, experiment.state(txn).generation
    context = _context(spec, chat)
    standing = generation.context(context)
    # A conversation that is under way was not drawn afresh, so it is no probe.
    share = standing.share(spec.floor, None if before else spec.probe)
    model, probability = generation.successor, share
    if before and before["model"] == spec.incumbent:
        model, probability = spec.incumbent, 1.0
    elif _uniform(chat, spec, "model") >= share:
        model, probability = standing.incumbent, 1 - share
    observed = chat.traffic == "natural" and (before is None or spec.window is not None)
    return {
        "generation": generation.number,
        "context": context,
        "model": model,
        "probability": probability,
        "rollbacks": standing.ladder.rollbacks,
        "turn": 0,
        "observe": _turn_to_observe(experiment, chat, 0) if observed else None,
    }


def _turn_to_observe(experiment: Experiment, chat: Conversation, after: int) -> int | None:
    """The observed turn of the first window that starts after turn `after`."""
    spec = experiment.spec
    if after and spec.window is None:
        return None
    start = -(-after // spec.window) * spec.window if spec.window else 0
    if spec.shadow.turns == 1 or spec.probe is not None:
        return start + 1
    return start + 1 + int(_uniform(chat, spec, f"turn {start}") * spec.shadow.turns)


def _observe(
    txn: Transaction,
    experiment: Experiment,
    state: SuccessionState,
    chat: Conversation,
    facts: dict[str, Json],
    route: Route,
    reserve: Callable[[], bool],
) -> Pairing | None:
    spec, generation, context = experiment.spec, state.generation, facts["context"]
    standing = generation.context(context)
    pair = [standing.incumbent, generation.successor]
    if (
        standing.paused
        or standing.sunset
        or route.model is None
        or route.model not in pair
        or context != _context(spec, chat)
        or standing.incumbent not in experiment.models
        or any(generation.outage(name, txn.now) for name in (*pair, EVALUATOR))
        or (context not in generation.contexts and len(generation.contexts) >= MAX_CONTEXTS)
    ):
        return None
    by_successor = route.model == generation.successor
    ticket = {"context": context, "deadline": txn.now + spec.deadline, "by_successor": by_successor}
    if spec.probe is not None:
        if route.model == facts["model"] and facts["probability"] < 1:
            probability = facts["probability"] if by_successor else 1 - facts["probability"]
            facts["ticket"] = state.append(txn, "assigned", ticket | {"probability": probability}, routine=True).seq
        return None
    sampled = spec.shadow.sample == 1 or _uniform(chat, spec, f"sample {facts['turn']}") < spec.shadow.sample
    if not (sampled and generation.shadows_at(txn.now) < spec.shadow.per_hour and reserve()):
        return None
    record = state.append(txn, "assigned", ticket | {"probability": None}, routine=True)
    return Pairing(context, record.seq, route.model, pair[not by_successor])


def _out_of_date(experiment: Experiment, generation: Generation, context: str) -> Route:
    """Another process has started a newer generation. This one adds no evidence, and serves whoever is dominant."""
    standing = generation.context(context)
    routes = [Route(standing.incumbent, "incumbent", 1.0)]
    if standing.office(generation.hold) is Office.DOMINANT and not standing.paused:
        routes.insert(0, Route(generation.successor, Office.DOMINANT.value, 1.0))
    known = {name for name, id in experiment.models.items() if generation.models.get(name) == id}
    return next((route for route in routes if route.model in known), Route(experiment.spec.incumbent, "incumbent", 1.0))


def _context(spec: SuccessionSpec, chat: Conversation) -> str:
    return POOLED if spec.pooled else chat.context or NO_CONTEXT


def _diverted(generation: Generation, model: str, now: float) -> bool:
    outage = generation.outage(model, now)
    return outage is not None and outage.diverts


def _uniform(chat: Conversation, spec: SuccessionSpec, purpose: str) -> float:
    """The same in every process and on every retry, and beyond the guess of anyone without the ledger's key."""
    return int(chat.ledger.pseudonym("draw", f"{spec.id}\n{purpose}\n{chat.stream}")[:13], 16) / 16**13
