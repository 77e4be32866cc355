"""One context of a succession: its ladder, and the queue that feeds it.

Invariant: observations reach the ladder in the order of assignment, each exactly once. One that is not scored by its
deadline reaches it as the worst case. So neither the timing nor the loss of a score can favour the successor.
"""

from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from grbl_runtime.succession.evidence import TOP, Ladder, Observation, Office, next_baseline, paired, unpaired

Order: TypeAlias = Literal["pause", "resume", "rollback", "appoint", "sunset"]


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


@dataclass(slots=True)
class Tally:
    """What one model scored and used in a context. It is shown to people and decides nothing."""

    scores: int = 0
    total: float = 0.0
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    shadow_input_tokens: int = 0
    shadow_output_tokens: int = 0

    def used(self, input_tokens: int, output_tokens: int, *, as_shadow: bool) -> None:
        self.turns += 1
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens
        if as_shadow:
            self.shadow_input_tokens += input_tokens
            self.shadow_output_tokens += output_tokens


@dataclass(slots=True)
class ContextState:
    """Where the successor stands against the model named `incumbent`."""

    incumbent: str = ""
    margin: float = 0.0
    ladder: Ladder = field(default_factory=Ladder)
    pending: OrderedDict[int, Ticket] = field(default_factory=OrderedDict)
    appointed: bool = False
    sunset: bool = False
    paused: bool = False
    probing: bool = True
    """A rollback ends the probe, which is real traffic, until an operator resumes it."""
    dominant_at: int | None = None
    missing: int = 0
    baseline: float = 0.5
    mean: float = 0.0
    mean_square: float = 0.0
    """Moments of the recent observations, for the estimate of how far the next rung is."""
    successor_tally: Tally = field(default_factory=Tally)
    incumbent_tally: Tally = field(default_factory=Tally)

    def office(self, hold: int) -> Office:
        return Office.DOMINANT if self.appointed else self.ladder.office(hold)

    def share(self, floor: float, probe: float | None = None) -> float:
        """The probability that a new conversation goes to the successor."""
        if self.paused or self.sunset:
            return 0.0 if self.paused else 1.0
        return 1 - floor if self.appointed else max(self.ladder.share(floor), (self.probing and probe) or 0.0)

    def assign(
        self, number: int, deadline: float, by_successor: bool = False, probability: float | None = None
    ) -> None:
        """Queue an observation before anything is known about how it will turn out."""
        self.pending[number] = Ticket(deadline, by_successor, probability, self.baseline)

    def awaits(self, number: int, now: float) -> bool:
        """Whether a score for this ticket would still count. Only the first does, and only in time."""
        ticket = self.pending.get(number)
        return ticket is not None and not ticket.scored and now <= ticket.deadline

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
            if not ticket.scored and now <= ticket.deadline:
                return
            self.pending.popitem(last=False)
            self._observe(self._weigh(ticket))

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
                self.ladder = self.ladder.rolled_back()
                self.appointed = self.sunset = self.probing = False

    def blank(self) -> "ContextState":
        """The same office with nothing observed: the start of a context that has not been seen before."""
        return replace(self, pending=OrderedDict(), successor_tally=Tally(), incumbent_tally=Tally())

    def _weigh(self, ticket: Ticket) -> Observation:
        for tally, score in (self.successor_tally, ticket.successor), (self.incumbent_tally, ticket.incumbent):
            if score is not None:
                tally.scores += 1
                tally.total += score
        if ticket.probability is None:
            return paired(ticket.successor, ticket.incumbent, self.margin)
        score = ticket.successor if ticket.by_successor else ticket.incumbent
        if score is not None:
            scored = self.successor_tally.scores + self.incumbent_tally.scores
            self.baseline = next_baseline(self.baseline, score, scored)
        return unpaired(
            score,
            by_successor=ticket.by_successor,
            probability=ticket.probability,
            baseline=ticket.baseline,
            margin=self.margin,
        )

    def _observe(self, observation: Observation) -> None:
        before, ladder = self.ladder, self.ladder.observe(*observation)
        self.ladder = ladder
        self.missing += observation.imputed
        weight = max(1 / ladder.observations, 0.0005)
        self.mean += weight * (observation.x - self.mean)
        self.mean_square += weight * (observation.x**2 - self.mean_square)
        if ladder.rollbacks != before.rollbacks:
            self.appointed = self.sunset = self.probing = False
        elif ladder.rung == TOP and self.dominant_at is None:
            self.dominant_at = ladder.observations
