"""Whether a region is qualified for one system, and if not, why.

Invariant: the risk bound is the only way in. Every other check can only keep a region out, so none adds to delta.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from grbl_runtime.guards.rules.envelope_lookup import State
from grbl_runtime.guards.schema.regions import Terms
from grbl_runtime.learning.envelope.bounds import alarms, lower_bound, still_needed, upper_bound
from grbl_runtime.learning.envelope.losses import Ending, Trial, units

TELLING = 30
"""Fewer observations than this show no weakness, only a lack of evidence."""
SEARCHED = 5


@dataclass(frozen=True, slots=True)
class Reason:
    """Something that keeps a region out: a known weakness (frontier) or a lack of evidence (unknown)."""

    check: str
    state: State
    text: str


@dataclass(frozen=True, slots=True)
class Subgroup:
    """The conversations with one context, or one value of an attribute."""

    key: str
    value: str
    observations: int
    risk: float
    at_least: float
    """A lower bound on its risk, corrected for the number of subgroups."""


@dataclass(frozen=True, slots=True)
class Evidence:
    """What real traffic shows. A figure is None if there is nothing to take it from."""

    conversations: int
    endings: dict[str, int]
    observations: int
    """Independent tasks that the bound rests on."""
    risk: float | None
    """The mean loss, with whatever is hidden counted as the worst case."""
    risk_bound: float
    coverage: float | None
    observability: float | None
    worst_subgroup: Subgroup | None
    expires: float | None
    reasons: tuple[Reason, ...]


def weigh(trials: Sequence[Trial], terms: Terms, now: float, *, failed_here: bool, proven: Set[str]) -> Evidence:
    """`trials` are natural and settled.

    Until its first failure, an agent whose failures go unreported looks like a perfect one, so silence needs a control.
    `failed_here` says that a conversation or a test of this claim was scored as bad. `proven` are the evaluators that
    have given a bad score anywhere.
    """
    total, endings, observed = len(trials), Counter(trial.ending for trial in trials), units(trials, terms)
    if not trials:
        empty = Reason("risk", State.UNKNOWN, "No real traffic yet.")
        return Evidence(0, {}, 0, None, 1.0, None, None, None, None, (empty,))

    bound, reasons = _bound(observed, terms)
    coverage = endings[Ending.USEFUL] / total
    observability = sum(1 for t in trials if t.ending is not Ending.UNOBSERVED and t.episode.scores) / total
    newest = max((t.episode.at for t in trials if t.succeeded), default=trials[-1].episode.at)
    worst = _worst_subgroup(observed, terms)

    if observability < terms.min_observability:
        text = f"{observability:.1%} of conversations were observed, and {terms.min_observability:.1%} must be."
        reasons.append(Reason("observability", State.UNKNOWN, text))
    elif not failed_here and not any(s.evaluator in proven for trial in trials for s in trial.episode.scores):
        text = "Its evaluators have never reported a failure, so nothing shows that they can. Have them score a "
        reasons.append(Reason("observability", State.UNKNOWN, text + 'conversation with traffic="probe" that fails.'))
    elif not failed_here and _skips(trials):
        text = "Some outcomes are missing and no failure was ever reported, so failures may be going unreported. "
        reasons.append(Reason("observability", State.UNKNOWN, text + "Score the rest, or a test that fails."))
    if coverage < terms.min_coverage:
        known = total - endings[Ending.UNOBSERVED]
        shown = known >= TELLING and endings[Ending.USEFUL] < terms.min_coverage * known
        text = f"{coverage:.1%} of conversations were useful without help, and {terms.min_coverage:.1%} must be."
        reasons.append(Reason("coverage", State.FRONTIER if shown else State.UNKNOWN, text))
    if worst and worst.at_least > terms.max_risk and bound <= terms.max_risk:
        # The value stays out of the text: it is erasable, and reasons are published for good.
        text = f"The average hides a subgroup by {worst.key} whose risk is at least {worst.at_least:.1%}."
        reasons.append(Reason("subgroup", State.FRONTIER, text))
    if now >= (expires := newest + terms.settle + terms.lease):
        text = f"The newest evidence is {(now - newest) / 86_400:.1f} days old."
        reasons.append(Reason("stale", State.UNKNOWN, text))

    counts = {ending.value: endings[ending] for ending in Ending}
    risk = _mean(observed) if observed else None
    return Evidence(total, counts, len(observed), risk, bound, coverage, observability, worst, expires, tuple(reasons))


def since_repair(trials: list[Trial], activations: Iterable[float], terms: Terms) -> tuple[list[Trial], float | None]:
    """The trials that bear on today's agent, and the time from which they were taken if some were set aside.

    An agent that was over its limit starts afresh when a repair becomes active, as a new model would. Only what came
    before the repair decides that, so one bound is in use at a time.
    """
    since = None
    for at in sorted(activations):
        before = [trial for trial in trials if trial.episode.at <= at]
        if before and _mean(before) > terms.max_risk:
            trials, since = [trial for trial in trials if trial.episode.at > at], at
    return trials, since


def state_of(reasons: Sequence[Reason]) -> State:
    """A prohibition outranks a weakness, and a weakness outranks a lack of evidence."""
    states = {reason.state for reason in reasons}
    return next((s for s in (State.PROHIBITED, State.FRONTIER, State.UNKNOWN) if s in states), State.QUALIFIED)


def _bound(observed: list[Trial], terms: Terms) -> tuple[float, list[Reason]]:
    """The bound over all the evidence, or over what followed a change if that is worse."""
    losses = [trial.loss for trial in observed]
    bound = upper_bound(losses, terms.delta)
    if bound > terms.max_risk:
        known = [trial for trial in observed if trial.ending is not Ending.UNOBSERVED]
        weak = len(known) >= TELLING and _mean(known) > terms.max_risk
        needed = still_needed(losses, terms.max_risk, terms.delta)
        text = f"Risk may be as high as {bound:.1%}, and {terms.max_risk:.1%} is allowed."
        text += f" About {needed} more tasks like these would settle it." if needed else ""
        return bound, [Reason("risk", State.FRONTIER if weak else State.UNKNOWN, text)]

    reasons = []
    for check, state, start, delta, what in _changes(observed, terms):
        if (since := upper_bound(losses[start:], delta)) > terms.max_risk:
            text = f"{what} On the {len(losses) - start} tasks since, risk may be as high as {since:.1%}."
            reasons.append(Reason(check, state, text))
        bound = max(bound, since)
    return bound, reasons


def _changes(observed: list[Trial], terms: Terms) -> Iterator[tuple[str, State, int, float, str]]:
    if drifts := alarms((0.0 if trial.pending else trial.loss for trial in observed), terms.max_risk):
        # The shares of all restarts sum to delta, so that trying again adds nothing to the error rate.
        delta = terms.delta / (len(drifts) * (len(drifts) + 1))
        yield "drift", State.FRONTIER, drifts[-1] + 1, delta, "Losses rose."
    seen: set[str] = set()
    change = None
    for position, trial in enumerate(observed):
        if (scores := trial.episode.scores) and (len(scores) > 1 or scores[0].evaluator not in seen):
            names = {score.evaluator for score in scores}
            if seen and seen.isdisjoint(names):
                change = position, min(names)
            seen |= names
    if change:
        yield "evaluator", State.UNKNOWN, change[0], terms.delta, f'A new evaluator, "{change[1]}", began to score.'


def _skips(trials: Sequence[Trial]) -> bool:
    """Is any outcome missing, but for the newest, which may still be running?"""
    end = len(trials)
    while end and trials[end - 1].pending:
        end -= 1
    return any(trial.ending is Ending.UNOBSERVED for trial in trials[:end])


def _worst_subgroup(observed: list[Trial], terms: Terms) -> Subgroup | None:
    groups: dict[tuple[str, str], list[float]] = {}
    for episode, _, loss, pending in observed:
        if not pending:
            for label in (("context", episode.context or "(none)"), *episode.attrs):
                groups.setdefault(label, []).append(loss)
    keys = Counter(key for key, _ in groups)
    groups = {label: losses for label, losses in groups.items() if keys[label[0]] > 1}
    # A bound for each of thousands of tenants would be slow, so only those that stand out most get one.
    excess = {label: (sum(x) - terms.max_risk * len(x)) / len(x) ** 0.5 for label, x in groups.items() if any(x)}
    found = []
    for label in sorted(excess, key=excess.__getitem__, reverse=True)[:SEARCHED]:
        losses = groups[label]
        at_least = lower_bound(losses, terms.delta / len(groups))
        found.append(Subgroup(*label, len(losses), sum(losses) / len(losses), at_least))
    return max(found, key=lambda subgroup: (subgroup.at_least, subgroup.risk), default=None)


def _mean(trials: Sequence[Trial]) -> float:
    return sum(trial.loss for trial in trials) / len(trials)
