"""Anytime-valid evidence that a challenger beats what it would replace.

Promotion is a betting e-process over a fixed grid of bets (Waudby-Smith and Ramdas). Rollback is a CUSUM e-detector
over the same grid (Shin, Ramdas and Rinaldo). If every observation has mean at most 0 given those before it, rung k
is ever reached with probability at most ALPHAS[k - 1], however often one looks and over all restarts. If every one
has mean at least 0, a false rollback takes at least ALARM observations on average.

Both hold only if observations are independent units, fed in the order they were assigned, with none left out.
"""

import math
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from operator import add
from typing import NamedTuple

BETS = (0.03, 0.06, 0.10, 0.15, 0.25, 0.35, 0.50, 0.80)
ALPHAS = (0.2, 0.05, 0.01, 0.001)
ALARM = 1000.0
TOP = len(ALPHAS)
MAX_MARGIN = 0.2
FLOOR = 0.05
HOLD = 60

_SHARES = (0.0, 0.05, 0.25, 0.60)
_LOG_THRESHOLDS = tuple(-math.log(alpha) for alpha in ALPHAS)


class Office(StrEnum):
    """The standing of a successor in one context."""

    SHADOW = "shadow"
    PROBATION = "probation"
    CO_AUTHORITY = "co-authority"
    DOMINANT = "dominant"


_OFFICES = (Office.SHADOW, Office.PROBATION, Office.CO_AUTHORITY, Office.CO_AUTHORITY, Office.CO_AUTHORITY)


class Observation(NamedTuple):
    """The challenger's advantage on one unit. `imputed` marks a worst case that stands in for a missing score."""

    x: float
    imputed: bool = False


def paired(successor: float | None, incumbent: float | None, margin: float = 0.0) -> Observation:
    """Both answered the same input. Scores lie in [0, 1]; None is a score that never came."""
    x = (0.0 if successor is None else successor) - (1.0 if incumbent is None else incumbent) + margin
    return Observation(x, successor is None or incumbent is None)


def unpaired(
    score: float | None, *, by_successor: bool, probability: float, baseline: float, margin: float = 0.0
) -> Observation:
    """One answered. `probability` (of the successor) and `baseline` must be those of the moment of assignment."""
    y = float(not by_successor) if score is None else score
    x = contrast((1, -1), y if by_successor else None, None if by_successor else y, probability, baseline)
    return Observation(x + probability * (1 - probability) * margin, score is None)


def contrast(
    weights: tuple[float, float],
    successor: float | None,
    incumbent: float | None,
    probability: float | None,
    baseline: float,
) -> float:
    """An observation whose mean has the sign of the weighted sum of the two models' means.

    Values lie in [0, 1], and weights in [-1, 1] with opposite signs. With a `probability` of the successor, only the
    model that answered has a value, and the mean shrinks by the factor `probability * (1 - probability)`.
    """
    ours, theirs = weights
    if probability is None:
        return ours * (successor or 0) + theirs * (incumbent or 0)
    if successor is not None:
        seen = (1 - probability) * ours * (successor - baseline)
    else:
        seen = probability * theirs * ((incumbent or 0) - baseline)
    return seen + probability * (1 - probability) * (ours + theirs) * baseline


def next_baseline(baseline: float, score: float, scored: int) -> float:
    """The running mean after the `scored`-th score. It starts at 0.5 and affects speed, never validity."""
    return baseline + max(1 / (scored + 1), 0.01) * (score - baseline)


class Ladder(NamedTuple):
    """All the evidence about one challenger in one context. `observe` returns the next state."""

    rung: int = 0
    rollbacks: int = 0
    observations: int = 0
    held: int = 0
    """Observations since the top rung was reached."""
    log_wealth: Sequence[float] = (0.0,) * len(BETS)
    cusum: Sequence[float] = (1.0,) * len(BETS)
    weight: float = 1.0
    """Its part of the stake, where several ladders share one error rate."""

    def observe(self, x: float, imputed: bool = False, *, ceiling: int = TOP) -> "Ladder":
        """Add one observation, and climb as far as `ceiling`. The detector never sees an imputed one.

        Raises ValueError unless -1 <= x <= 1 + MAX_MARGIN, the range in which no bet can lose more than it has.
        """
        rung, rollbacks, observations, held, log_wealth, cusum, weight = self
        gains, losses = _payoffs(x)
        if not imputed:
            cusum = [c * loss if c > 1.0 else loss for c, loss in zip(cusum, losses, strict=True)]
            if sum(cusum) >= ALARM * len(BETS):
                return Ladder(0, rollbacks + 1, observations + 1, weight=weight)
            held += rung == TOP
        if x:
            log_wealth = list(map(add, log_wealth, gains))
        # The best bet bounds the mean, which saves the exponentials on nearly every step.
        if rung < ceiling and max(log_wealth) >= _LOG_THRESHOLDS[rung]:
            rung = max(rung, min(ceiling, _earned(_log_evidence(log_wealth, self.stake))))
        return Ladder(rung, rollbacks, observations + 1, held, log_wealth, cusum, weight)

    def rolled_back(self) -> "Ladder":
        """Back to the first rung, with no evidence and a smaller stake."""
        return Ladder(0, self.rollbacks + 1, self.observations, weight=self.weight)

    @property
    def stake(self) -> float:
        """The stakes of all restarts sum to `weight`, so trying again cannot add to the error rate."""
        return self.weight * (0.1 / (self.rollbacks * (self.rollbacks + 1)) if self.rollbacks else 0.9)

    @property
    def log_evidence(self) -> float:
        """The logarithm of the e-value, which itself outgrows a float after a long good run."""
        return _log_evidence(self.log_wealth, self.stake)

    @property
    def evidence(self) -> float:
        """The e-value, capped at 1e300. Rung k needs 1 / ALPHAS[k - 1]."""
        return min(math.exp(min(self.log_evidence, 700.0)), 1e300)

    @property
    def earned(self) -> int:
        """The rung that the evidence supports now."""
        return _earned(self.log_evidence)

    @property
    def alarm(self) -> float:
        """The detector's level; it rolls back at ALARM."""
        return sum(self.cusum) / len(BETS)

    def share(self, floor: float = FLOOR) -> float:
        """The share of traffic that this rung carries."""
        return 1 - floor if self.rung == TOP else _SHARES[self.rung]

    def office(self, hold: int = HOLD) -> Office:
        """The top rung counts as dominant once it has lasted for `hold` scored observations."""
        return Office.DOMINANT if self.rung == TOP and self.held >= hold else _OFFICES[self.rung]

    def to_next_rung(self, mean: float, mean_square: float) -> int | None:
        """Roughly how many more observations with these moments reach the next rung; None if they never would."""
        if self.rung == TOP:
            return None
        need = _LOG_THRESHOLDS[self.rung] - math.log(self.stake)
        # Neighbouring bets grow almost alike, so about a third of the grid carries the mean.
        need += math.log(3)
        waits = [
            (need - wealth) / growth
            for bet, wealth in zip(BETS, self.log_wealth, strict=True)
            if (growth := bet * mean - bet * bet * mean_square / 2) > 0
        ]
        return max(1, math.ceil(min(waits))) if waits else None


@lru_cache(maxsize=64)
def _payoffs(x: float) -> tuple[list[float], list[float]]:
    if not -1 <= x <= 1 + MAX_MARGIN:
        raise ValueError(f"An observation must lie between -1 and {1 + MAX_MARGIN}, not {x}.")
    return [math.log1p(bet * x) for bet in BETS], [1 - bet * x for bet in BETS]


def _earned(log_evidence: float) -> int:
    return sum(log_evidence >= threshold for threshold in _LOG_THRESHOLDS)


def _log_evidence(log_wealth: Sequence[float], stake: float) -> float:
    best = max(log_wealth)
    return best + math.log(stake * sum(math.exp(w - best) for w in log_wealth) / len(BETS))
