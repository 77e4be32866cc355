"""How a conversation counts as evidence.

Invariant: only work that the agent did alone, and that somebody scored, earns credit. Whatever hides what would have
happened counts as the worst case: a missing outcome, a refusal, a call that a person stopped.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from grbl_runtime.guards.schema.regions import Terms
from grbl_runtime.learning.envelope.episodes import EpisodeSummary
from grbl_runtime.learning.incidents.episodes import PASS_MARK
from grbl_runtime.ledger import CLOCK_SKEW

GRACE = 3600.0
IN_FLIGHT = 100


class Ending(StrEnum):
    """What became of a conversation."""

    USEFUL = "useful"
    FAILED = "failed"
    VIOLATED = "violated"
    APPROVED = "approved"
    STOPPED = "stopped"
    REFUSED = "refused"
    UNOBSERVED = "unobserved"


class Trial(NamedTuple):
    """A conversation, judged by a region's terms."""

    episode: EpisodeSummary
    ending: Ending
    loss: float
    pending: bool = False
    """Unobserved, and so recent that it may still be running. It widens the bound, but is no sign of a change."""

    @property
    def succeeded(self) -> bool:
        return self.ending is Ending.USEFUL or self.ending is Ending.APPROVED


def judge(episode: EpisodeSummary, terms: Terms) -> Trial:
    """Of several outcomes, the worst counts."""
    loss, passed, scored = 0.0, True, False
    for evaluator, score, severity, _ in episode.scores:
        loss = max(loss, (1 - score) * severity)
        passed = passed and score >= PASS_MARK
        scored = scored or terms.evaluators is None or evaluator in terms.evaluators or evaluator == terms.audit
    if episode.violated:
        return Trial(episode, Ending.VIOLATED, 1.0)
    if episode.rejected:
        return Trial(episode, Ending.STOPPED, 1.0)
    if not scored or (episode.gap and passed):
        return Trial(episode, Ending.UNOBSERVED if passed else Ending.FAILED, 1.0)
    if episode.asked > episode.approved:
        return Trial(episode, Ending.STOPPED, 1.0)
    if episode.withheld or (terms.acts and not episode.acted):
        return Trial(episode, Ending.REFUSED, 1.0)
    if not passed:
        return Trial(episode, Ending.FAILED, 1.0 if episode.gap else loss)
    return Trial(episode, Ending.APPROVED if episode.escalated else Ending.USEFUL, loss)


def settled(trials: list[Trial], terms: Terms, now: float) -> list[Trial]:
    """Drop what is too young to count, unless it failed already, and mark what may still be running."""
    cutoff = now - terms.settle if terms.settle else now + CLOCK_SKEW  # A date in the future would prolong the lease.
    waiting = (Ending.USEFUL, Ending.APPROVED, Ending.UNOBSERVED)
    trials = [t for t in trials if t.episode.at <= cutoff or t.ending not in waiting]
    recent = [
        trial._replace(pending=True) if trial.ending is Ending.UNOBSERVED and trial.episode.at > now - GRACE else trial
        for trial in trials[-IN_FLIGHT:]
    ]
    return trials[:-IN_FLIGHT] + recent


def tasks(trials: Iterable[Trial]) -> list[list[Trial]]:
    """The attempts at each task, in the order of their first."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.episode.group or trial.episode.stream, []).append(trial)
    return list(groups.values())


def units(trials: Iterable[Trial], terms: Terms) -> list[Trial]:
    """The independent observations that the risk bound takes: one for each task, and none that an approver earned.

    A task's loss is its first attempt's, or the mean of its attempts if that is worse, so retrying dilutes nothing.
    """
    found = []
    for attempts in tasks(trials):
        first = attempts[0]
        if len(attempts) > 1:
            first = first._replace(loss=max(first.loss, sum(trial.loss for trial in attempts) / len(attempts)))
        if first.ending is not Ending.APPROVED or first.loss > terms.max_risk:
            found.append(first)
    return found
