"""One context of a succession: its ladder, the checks beside it, and the queue that feeds them.

Invariant: observations reach the ladder in the order of assignment, each exactly once. One that is not scored by its
deadline counts as the succession's `missing` says. So the timing of a score cannot favour the successor.
"""

from collections import OrderedDict
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

from grbl_runtime.core.routing import Step
from grbl_runtime.records.succession import Order, Side
from grbl_runtime.succession.evidence import TOP, Ladder, Observation, Office, next_baseline, paired, unpaired
from grbl_runtime.succession.guardrails import Guardrail
from grbl_runtime.succession.silence import ResponseRates

Cause: TypeAlias = Literal["scores", "silence", "cost", "latency", "order"]

_DOUBTFUL = 20.0
"""At this level of its own detector, a context stops inheriting."""


@dataclass(slots=True)
class Ticket:
    """An observation that was assigned. Only an unpaired one has a `probability`, and only one of the scores."""

    deadline: float
    by_successor: bool = False
    probability: float | None = None
    baseline: float = 0.5
    scored: bool = False
    successor: float | None = None
    incumbent: float | None = None
    assigned_at: float = 0.0

    def waits(self, now: float) -> bool:
        return not self.scored and now <= self.deadline


class Usage(NamedTuple):
    """What one model used in one turn. The cost needs declared prices, and tokens to count."""

    input_tokens: int = 0
    output_tokens: int = 0
    latency: float | None = None
    cost: float | None = None

    def plus(self, step: Step) -> "Usage":
        tokens = self.input_tokens + int(step.input_tokens or 0), self.output_tokens + int(step.output_tokens or 0)
        return Usage(*tokens, (self.latency or 0.0) + (step.seconds or 0.0))


@dataclass(slots=True)
class Tally:
    """What one model scored and used in a context. It is shown to people and decides nothing."""

    scores: int = 0
    total: float = 0.0
    unscored: int = 0
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    shadow_input_tokens: int = 0
    shadow_output_tokens: int = 0
    timed_turns: int = 0
    seconds: float = 0.0

    def scored(self, score: float | None) -> None:
        self.scores += score is not None
        self.unscored += score is None
        self.total += score or 0.0

    def used(self, usage: Usage, *, as_shadow: bool) -> None:
        self.turns += 1
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.timed_turns += usage.latency is not None
        self.seconds += usage.latency or 0.0
        if as_shadow:
            self.shadow_input_tokens += usage.input_tokens
            self.shadow_output_tokens += usage.output_tokens


@dataclass(slots=True)
class ContextState:
    """Where the successor stands against the model named `incumbent`."""

    incumbent: str = ""
    margin: float = 0.0
    silent_score: float | None = None
    """What a live outcome that never came counts as, where a score is declared for that."""
    rates: ResponseRates | None = None
    """Set where missing scores are ignored."""
    guardrails: list[Guardrail] = field(default_factory=list)
    ladder: Ladder = field(default_factory=Ladder)
    pooled_rung: int = 0
    """The rung of the ladder over all contexts, where contexts inherit it."""
    disinherited: int = 0
    """How often a rollback of that ladder took traffic away here."""
    pending: OrderedDict[int, Ticket] = field(default_factory=OrderedDict)
    appointed: bool = False
    sunset: bool = False
    paused: bool = False
    probing: bool = True
    """A rollback ends the probe, which is real traffic, until an operator resumes it."""
    rolled_back_by: Cause | None = None
    dominant_at: int | None = None
    missing: int = 0
    baseline: float = 0.5
    mean: float = 0.0
    mean_square: float = 0.0
    """Moments of the recent observations, for the estimate of how far the next rung is."""
    successor_tally: Tally = field(default_factory=Tally)
    incumbent_tally: Tally = field(default_factory=Tally)

    @property
    def inherits(self) -> bool:
        """Whether the pooled ladder gives the successor more here than it has earned here."""
        if self.pooled_rung <= self.ladder.rung or self.ladder.rollbacks or self.ladder.alarm >= _DOUBTFUL:
            return False
        return not (any(guardrail.exceeded for guardrail in self.guardrails) or (self.rates and self.rates.suspicious))

    @property
    def rung(self) -> int:
        """The rung that decides the successor's share."""
        return TOP if self.appointed else self.pooled_rung if self.inherits else self.ladder.rung

    @property
    def recalls(self) -> int:
        """Rises whenever conversations that are under way must leave the successor."""
        return self.ladder.rollbacks + self.disinherited

    @property
    def ceiling(self) -> int:
        """The highest rung that the guardrails and the response rates allow now."""
        if any(guardrail.exceeded or not guardrail.measured for guardrail in self.guardrails):
            return 0
        return self.rates.ceiling if self.rates else TOP

    def office(self, hold: int) -> Office:
        if self.appointed:
            return Office.DOMINANT
        # An inherited rung never makes a model dominant: that would hand it the context for good.
        return Ladder(self.pooled_rung).office(hold=1) if self.inherits else self.ladder.office(hold)

    def share(self, floor: float, probe: float | None = None) -> float:
        """The probability that a new conversation goes to the successor."""
        if self.paused or self.sunset:
            return 0.0 if self.paused else 1.0
        return max(Ladder(self.rung).share(floor), (self.probing and probe) or 0.0)

    def assign(
        self, number: int, deadline: float, by_successor: bool = False, probability: float | None = None, at: float = 0
    ) -> None:
        """Queue an observation before anything is known about how it will turn out."""
        # Tickets from over a day ahead were assigned under a wrong clock, and must not hold up the queue.
        for ticket in takewhile(lambda ticket: ticket.assigned_at > at + 86_400, reversed(self.pending.values())):
            ticket.deadline = at - 1
        self.pending[number] = Ticket(deadline, by_successor, probability, self.baseline, assigned_at=at)

    def awaits(self, number: int, now: float) -> bool:
        """Whether a score for this ticket would still count. Only the first does, and only in time."""
        ticket = self.pending.get(number)
        return ticket is not None and ticket.waits(now)

    def settle(self, number: int, successor: float | None, incumbent: float | None, now: float) -> None:
        """Take in a ticket's scores, and commit whatever no longer waits behind an earlier ticket."""
        if self.awaits(number, now):
            ticket = self.pending[number]
            ticket.scored, ticket.successor, ticket.incumbent = True, successor, incumbent
        self.commit(now)

    def commit(self, now: float) -> None:
        """Feed the ladder from the front of the queue, up to the first ticket that may yet be scored."""
        while self.pending:
            ticket = next(iter(self.pending.values()))
            if ticket.waits(now):
                return
            self.pending.popitem(last=False)
            self._count(ticket)

    def used(
        self, successor: Usage | None, incumbent: Usage | None, shadow: Side | None, probability: float | None
    ) -> None:
        """Take in a turn's usage: of both models with the role of the `shadow`, or of one with its `probability`."""
        if successor:
            self.successor_tally.used(successor, as_shadow=shadow == "successor")
        if incumbent:
            self.incumbent_tally.used(incumbent, as_shadow=shadow == "incumbent")
        serves = self.rung or (self.probing and shadow is None)
        for guardrail in self.guardrails:
            ours, theirs = (getattr(usage, guardrail.measure, None) for usage in (successor, incumbent))
            if (ours, theirs) != (None, None) and guardrail.observe(ours, theirs, probability) and serves:
                self._roll_back(guardrail.measure)
                serves = False

    def obey(self, order: Order) -> None:
        match order:
            case "pause":
                self.paused = True
            case "resume":
                self.paused, self.probing = False, True
            case "appoint":
                self.appointed = True
            case "sunset":
                self.sunset = True
            case "rollback":
                self._roll_back("order")

    def follow(self, pool: "ContextState") -> None:
        """Take the pooled ladder's new rung."""
        if self.inherits and not (self.appointed or pool.ladder.rung):
            self.disinherited, self.rolled_back_by = self.disinherited + 1, pool.rolled_back_by
        self.pooled_rung = pool.ladder.rung

    def blank(self, weight: float = 1.0) -> "ContextState":
        """A new context in the office of this one, which has observed nothing. `weight` is its part of the stake."""
        return replace(deepcopy(self), ladder=self.ladder._replace(weight=weight))

    def _count(self, ticket: Ticket) -> None:
        both = ticket.probability is None
        ours = ticket.successor is not None if both or ticket.by_successor else None
        theirs = ticket.incumbent is not None if both or not ticket.by_successor else None
        if ours is not None:
            self.successor_tally.scored(ticket.successor)
        if theirs is not None:
            self.incumbent_tally.scored(ticket.incumbent)
        self.missing += (silent := False in (ours, theirs))
        if self.rates:
            self.rates.observe(ours, theirs, ticket.probability)
            if self.rates.failed:
                self._roll_back("silence")
        if not (silent and self.rates):
            self._observe(self._weigh(ticket))

    def _weigh(self, ticket: Ticket) -> Observation:
        if ticket.probability is None:
            return paired(ticket.successor, ticket.incumbent, self.margin)
        ours = ticket.by_successor
        score = (ticket.successor if ours else ticket.incumbent) if ticket.scored else self.silent_score
        # Ignoring compares means only if the baseline is near them, so it cannot wait out a deadline for the latest.
        baseline = self.baseline if self.rates else ticket.baseline
        if score is not None:
            counted = self.successor_tally.scores + self.incumbent_tally.scores
            counted += 0 if self.silent_score is None else self.missing
            self.baseline = next_baseline(self.baseline, score, counted)
        return unpaired(score, by_successor=ours, probability=ticket.probability, baseline=baseline, margin=self.margin)

    def _observe(self, observation: Observation) -> None:
        before, ladder = self.ladder, self.ladder.observe(*observation, ceiling=self.ceiling)
        self.ladder = ladder
        weight = max(1 / ladder.observations, 0.0005)
        self.mean += weight * (observation.x - self.mean)
        self.mean_square += weight * (observation.x**2 - self.mean_square)
        if ladder.rollbacks != before.rollbacks:
            self._withdraw("scores")
        elif ladder.rung == TOP and self.dominant_at is None:
            self.dominant_at = ladder.observations

    def _roll_back(self, cause: Cause) -> None:
        self.ladder = self.ladder.rolled_back()
        self._withdraw(cause)

    def _withdraw(self, cause: Cause) -> None:
        self.appointed = self.sunset = self.probing = False
        self.rolled_back_by = cause
        if self.rates:
            self.rates.restart()
