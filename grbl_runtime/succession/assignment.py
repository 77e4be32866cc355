"""Which model a conversation gets, and which of its turns is observed.

Invariant: the model, the probability, the turn and the budget are all settled before the turn is answered, from
keyed draws and earlier records alone. Nothing about a turn's outcome can decide whether it counts.
"""

import math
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


class Choice(NamedTuple):
    """Who answers a request."""

    model: str
    office: str
    """The successor's office if it answers, else "incumbent" or "emeritus"."""
    probability: float = 1.0
    """The chance that this conversation had of getting this model."""


class Pairing(NamedTuple):
    """A turn that is to be shadowed."""

    context: str
    ticket: int
    served: str
    shadow: str


class Assignment(NamedTuple):
    choice: Choice
    pairing: Pairing | None = None
    holds_at: int | None = None
    """The choice holds for the conversation's later requests, for as long as the succession's stream ends here."""


class Assigner:
    """Routes one request."""

    def __init__(self, experiment: Experiment, chat: Journal, new_turn: bool) -> None:
        self._experiment, self._spec, self._chat, self._new_turn = experiment, experiment.spec, chat, new_turn
        self._context = POOLED if self._spec.pooled else chat.context or NO_CONTEXT
        self._reserved = False

    def assign(self) -> Assignment:
        """A pairing comes with a place in this process's budget of shadows, which the caller must release."""
        assignment = None
        try:
            return (assignment := write(self._chat.runtime, self._spec, self._commit))
        finally:
            if self._reserved and not (assignment and assignment.pairing):
                self._experiment.slots.release()

    def _commit(self, txn: Transaction, state: SuccessionState) -> Assignment:
        spec, generation = self._spec, state.generation
        if generation.terms != self._experiment.terms:
            return Assignment(self._out_of_date(generation))

        seats = _seats(txn, spec, self._chat)
        seat = seat_of(txn, spec, self._chat, generation) or self._draw(generation, seats)
        choice, pairing = current_choice(spec, generation, seat, txn.now), None
        if choice.model not in self._experiment.models:
            choice = Choice(spec.incumbent, "incumbent")
        if self._new_turn and seat.observe is not None:
            seat = seat.replace(turn=seat.turn + 1)
            if seat.turn == seat.observe:
                seat.observe = self._turn_to_observe(seat.turn)
                if self._observable(generation, seat, choice.model, txn.now):
                    pairing = self._observe(txn, state, seat, choice.model)
        if seat is not seats.last:
            txn.add(seats, seat)
        lasts = seat.observe is None and not any(generation.outage(name, txn.now) for name in generation.outages)
        return Assignment(choice, pairing, state.seq if lasts else None)

    def _draw(self, generation: Generation, seats: Tail) -> SeatRecord:
        spec, context, before = (
            self._spec,
            generation.context(self._context),
            next(SeatRecord.among([seats.last]), None),
        )
        # A conversation that is under way was not drawn afresh, so it is no part of the probe.
        share = context.share(spec.floor, None if before else spec.probe)
        model, probability = generation.successor, share
        if before and before.model == spec.incumbent:
            model, probability = spec.incumbent, 1.0
        elif self._uniform("model") >= share:
            model, probability = context.incumbent, 1 - share
        observed = self._chat.traffic == "natural" and (before is None or spec.window is not None)
        return SeatRecord(
            generation=generation.number,
            context=self._context,
            model=model,
            probability=probability,
            rollbacks=context.recalls,
            turn=0,
            observe=self._turn_to_observe(0) if observed else None,
        )

    def _turn_to_observe(self, after: int) -> int | None:
        """The observed turn of the first window that starts after turn `after`."""
        spec = self._spec
        if after and spec.window is None:
            return None
        start = math.ceil(after / spec.window) * spec.window if spec.window else 0
        if spec.shadow.turns == 1 or not spec.shadowed:
            return start + 1
        return start + 1 + int(self._uniform(f"turn {start}") * spec.shadow.turns)

    def _observable(self, generation: Generation, seat: SeatRecord, model: str, now: float) -> bool:
        context = generation.context(seat.context)
        models = context.incumbent, generation.successor
        return (
            not (context.paused or context.sunset)
            and model in models
            and seat.context == self._context
            and context.incumbent in self._experiment.models
            and not any(generation.outage(name, now) for name in (*models, EVALUATOR))
            and _has_room(generation, seat)
        )

    def _observe(self, txn: Transaction, state: SuccessionState, seat: SeatRecord, model: str) -> Pairing | None:
        """Queue this turn for a score. A live outcome's ticket goes in the seat, and a shadow's in the pairing."""
        spec, generation = self._spec, state.generation
        ours, deadline = model == spec.successor, txn.now + spec.deadline
        ticket = AssignedRecord(context=seat.context, deadline=deadline, by_successor=ours, probability=None)
        if not spec.shadowed:
            if model == seat.model and seat.probability < 1:
                seat.ticket = state.add(txn, ticket.replace(probability=_successors_chance(spec, seat))).seq
            return None
        sampled = spec.shadow.sample == 1 or self._uniform(f"sample {seat.turn}") < spec.shadow.sample
        if not (sampled and generation.shadows_at(txn.now) < spec.shadow.per_hour and self._reserve()):
            return None
        shadow = generation.context(seat.context).incumbent if ours else spec.successor
        return Pairing(seat.context, state.add(txn, ticket).seq, model, shadow)

    def _reserve(self) -> bool:
        """A transaction may run more than once, and takes only one place."""
        self._reserved = self._reserved or self._experiment.slots.acquire(blocking=False)
        return self._reserved

    def _out_of_date(self, generation: Generation) -> Choice:
        """Another process has started a newer generation. This one adds no evidence, and serves whoever is dominant."""
        known = {name for name, id in self._experiment.models.items() if generation.models.get(name) == id}
        context = generation.context(self._context)
        if context.office(generation.hold) is Office.DOMINANT and not context.paused and generation.successor in known:
            return Choice(generation.successor, Office.DOMINANT.value)
        return Choice(context.incumbent if context.incumbent in known else self._spec.incumbent, "incumbent")

    def _uniform(self, purpose: str) -> float:
        """The same in every process and on every retry, and beyond the guess of anyone without the ledger's key."""
        digest = self._chat.ledger.pseudonym("draw", f"{self._spec.id}\n{purpose}\n{self._chat.stream}")
        return int(digest[:13], 16) / 16**13


def seat_of(txn: Transaction, spec: SuccessionSpec, chat: Journal, generation: Generation) -> SeatRecord | None:
    """The record of which model the conversation was given, if that was in this generation."""
    seat = _seats(txn, spec, chat).last
    return seat if isinstance(seat, SeatRecord) and seat.generation == generation.number else None


def current_choice(spec: SuccessionSpec, generation: Generation, seat: SeatRecord, now: float) -> Choice:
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
        return Choice(model, office.value, probability)
    return Choice(model, "emeritus" if office is Office.DOMINANT else "incumbent", probability)


def score_live(spec: SuccessionSpec, chat: Journal, score: float | None) -> None:
    """Score the conversation's unpaired ticket, if it has one that still waits."""

    def commit(txn: Transaction, state: SuccessionState) -> None:
        seat = seat_of(txn, spec, chat, state.generation)
        if seat and seat.ticket and state.generation.context(seat.context).awaits(seat.ticket, txn.now):
            old, new = (None, score) if seat.model == spec.successor else (score, None)
            state.add(txn, ScoredRecord(context=seat.context, ticket=seat.ticket, incumbent=old, successor=new))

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


def _has_room(generation: Generation, seat: SeatRecord) -> bool:
    return seat.context in generation.contexts or len(generation.contexts) < MAX_CONTEXTS


def _successors_chance(spec: SuccessionSpec, seat: SeatRecord) -> float:
    return seat.probability if seat.model == spec.successor else 1 - seat.probability


def _diverted(generation: Generation, model: str, now: float) -> bool:
    outage = generation.outage(model, now)
    return outage is not None and outage.diverts
