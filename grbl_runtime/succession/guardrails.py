"""Limits on a successor's cost and latency.

A guardrail holds promotions while the recent turns are over its limit, or while there are none to judge by. It rolls
back when a CUSUM detector, the one that watches scores, finds them over it for good. It never promotes, so the
ladder's bounds are untouched.
"""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from grbl_runtime.succession.evidence import Ladder, contrast

Measure: TypeAlias = Literal["cost", "latency"]

RECENT_TURNS = 200
_OUTLIER = 4
"""The detector counts a turn as at most this many times the usual, so that no single one can trip it."""


@dataclass(slots=True)
class RecentMean:
    """A mean that forgets what lies more than about RECENT_TURNS back."""

    count: int = 0
    value: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        self.value += (value - self.value) / min(self.count, RECENT_TURNS)


@dataclass(slots=True)
class Guardrail:
    """One limit, and how one context stands against it.

    `limit` bounds the successor's mean; or with `ratio`, that mean over the incumbent's; or with `percentile`, so many
    of every hundred turns.
    """

    measure: Measure
    limit: float
    ratio: bool = False
    percentile: float | None = None
    successor: RecentMean = field(default_factory=RecentMean)
    incumbent: RecentMean = field(default_factory=RecentMean)
    detector: Ladder = field(default_factory=Ladder)

    def observe(self, successor: float | None, incumbent: float | None, probability: float | None) -> bool:
        """Take in one turn of either model or, with no `probability`, of both. True if the detector fires."""
        slack = self._slack(successor, incumbent, probability)
        if successor is not None:
            self.successor.add(successor if self.percentile is None else successor > self.limit)
        if incumbent is not None:
            self.incumbent.add(incumbent)
        before = self.detector
        self.detector = before if slack is None else before.observe(slack)
        return self.detector.rollbacks != before.rollbacks

    @property
    def measured(self) -> bool:
        return bool(self.successor.count and (self.incumbent.count or not self.ratio))

    @property
    def exceeded(self) -> bool:
        if self.percentile is not None:
            return self.successor.value > 1 - self.percentile / 100
        # Equal costs, summed in another order, must not exceed a ratio of 1.
        allowed = self.limit * (self.incumbent.value if self.ratio else 1) * (1 + 1e-9)
        return self.measured and self.successor.value > allowed

    def _slack(self, successor: float | None, incumbent: float | None, probability: float | None) -> float | None:
        """How far within the limit this turn was, from -1 to 1. None if it says nothing about that."""
        if not self.ratio:
            if successor is None:
                return None
            if self.percentile is not None:
                return 1 - self.percentile / 100 - (successor > self.limit)
            return (1 - min(successor / self.limit, _OUTLIER)) / (_OUTLIER - 1)
        cap = _OUTLIER * max(self.successor.value, self.incumbent.value)
        if not cap or (probability is None and None in (successor, incumbent)):
            return None
        ours, theirs = (None if value is None else min(value / cap, 1) for value in (successor, incumbent))
        scale = max(self.limit, 1)
        return contrast((-1 / scale, self.limit / scale), ours, theirs, probability, 1 / _OUTLIER)
