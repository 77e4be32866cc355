"""The two checks on response rates that make it safe to ignore missing scores.

Leaving out the unscored conversations rewards a successor whose failures go unrated. Both checks are ladders, fed with
every conversation, on whether it got a score at all:

- `enough` gathers evidence that the successor is rated more than LEAST_RATIO as often as the incumbent. No rung is
  granted before this ladder has it too. So a successor at or below that ratio keeps each rung's bound, whatever its
  scores are.
- `quieter` gathers evidence that it is rated less often at all. That holds promotions, and then rolls back.
"""

from dataclasses import dataclass, field

from grbl_runtime.succession.evidence import TOP, Ladder, contrast, next_baseline

LEAST_RATIO = 0.6
_SUSPICIOUS = 1.5
"""Slight evidence is enough to hold a promotion, since that costs an honest successor only a little time."""


@dataclass(slots=True)
class ResponseRates:
    enough: Ladder = field(default_factory=Ladder)
    quieter: Ladder = field(default_factory=Ladder)
    baseline: float = 0.5
    seen: int = 0

    def observe(self, successor: bool | None, incumbent: bool | None, probability: float | None) -> None:
        """Take in whether each model was rated. None stands for a model that did not answer this conversation."""
        self.enough = self.enough.observe(contrast((1, -LEAST_RATIO), successor, incumbent, probability, self.baseline))
        self.quieter = self.quieter.observe(contrast((-1, 1), successor, incumbent, probability, self.baseline))
        self.seen += 1
        self.baseline = next_baseline(self.baseline, bool(successor or incumbent), self.seen)

    @property
    def ceiling(self) -> int:
        """The highest rung that may be granted now."""
        return 0 if self.suspicious else self.enough.rung

    @property
    def suspicious(self) -> bool:
        return self.quieter.evidence >= _SUSPICIOUS

    @property
    def failed(self) -> bool:
        return self.quieter.rung == TOP

    def restart(self) -> None:
        self.enough, self.quieter = self.enough.rolled_back(), self.quieter.rolled_back()
