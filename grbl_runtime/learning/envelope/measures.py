"""The figures that feed the allocator, and the wider measures of a region."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from grbl_runtime.guards.schema.regions import Terms
from grbl_runtime.learning.envelope.incident_stats import IncidentStats, RepairStats
from grbl_runtime.learning.envelope.losses import Ending, Trial, tasks

# Measure -> its unit, what it is, and what the ledger must hold for it.
MEASURES = {
    "first_try": ("1", "Tasks done at the first try", "outcomes"),
    "best_of_k": ("1", "Tasks done in any try", "failed tasks retried under an attempt_group"),
    "selection_gap": ("1", "Best of K less first try", "failed tasks retried under an attempt_group"),
    "tail_loss": ("1", "Mean loss of the worst 5% of conversations", "conversations"),
    "robustness": ("1", "Test conversations passed", "scored test conversations"),
    "divergence": ("1", "Gap between natural and test success", "scored natural and test conversations"),
    "probe_yield": ("1", "Kinds of flaw that mutations found in repairs, per mutation", "a proposed repair"),
    "evaluator_sensitivity": ("1", "Failures that the evaluators catch", "failures that two evaluators scored"),
    "evaluator_specificity": ("1", "Audited successes that they pass", "an audit evaluator"),
    "evaluator_information": ("1", "Share of the audit's entropy that they explain", "audited successes and failures"),
    "detection_latency": ("s", "Median time from opening to a bad score", "bad scores"),
    "approval_burden": ("1", "Conversations that asked a person", "conversations"),
    "needless_asks": ("1", "Answered asks that were approved", "answered asks"),
    "false_inhibition": ("1", "Valid recorded calls that active repairs would stop", "an active repair"),
    "recurrence": ("1", "Known failures that got past their repair, per chance", "an active repair that was used"),
    "repair_conflicts": ("1", "Proposed repairs that clashed with others", "a proposed repair"),
    "recovery": ("1", "Incidents whose effects were put right", "incidents with effects"),
    "time_to_detect": ("s", "Median time to open an incident", "incidents"),
    "time_to_contain": ("s", "Median time to contain one", "contained incidents"),
    "time_to_recover": ("s", "Median time to recover from one", "recovered incidents"),
}


@dataclass(frozen=True, slots=True)
class Measure:
    """`value` is None where the ledger cannot support it."""

    value: float | None
    observations: int


def figures(
    natural: Sequence[Trial], tests: Sequence[Trial], incidents: Sequence[IncidentStats], terms: Terms
) -> dict[str, list[bool]]:
    """The allocator's input. Success is taken over what was observed: what was not has a figure of its own."""
    scored = [attempts for attempts in tasks(natural) if attempts[0].ending is not Ending.UNOBSERVED]
    return {
        "reported": [t.ending is not Ending.UNOBSERVED and bool(t.episode.scores) for t in natural if not t.pending],
        "sensitivity": [not passed for truth, passed in _verdicts([*natural, *tests], terms) if not truth],
        "first_try": [attempts[0].succeeded for attempts in scored],
        "rescued": [any(t.succeeded for t in a) for a in scored if len(a) > 1 and not a[0].succeeded],
        "robustness": [_withstood(t) for t in tests if t.episode.scores],
        "recovery": [each.recovered for each in incidents if each.recovered is not None],
    }


def measure(
    series: dict[str, list[bool]],
    natural: Sequence[Trial],
    tests: Sequence[Trial],
    incidents: Sequence[IncidentStats],
    repairs: Sequence[RepairStats],
    terms: Terms,
) -> dict[str, Measure]:
    """Every name in MEASURES, over the whole history of one system in one region."""
    first, rescued, robust = (_share(series[name]) for name in ("first_try", "rescued", "robustness"))
    gap = best = divergence = Measure(None, 0)
    if first.value is not None and rescued.value is not None:
        # Often only failures are retried, so the share of retried tasks that ever pass would be too low.
        gap = Measure((1 - first.value) * rescued.value, rescued.observations)
        best = Measure(first.value + (1 - first.value) * rescued.value, first.observations)
    if first.value is not None and robust.value is not None:
        divergence = Measure(abs(first.value - robust.value), robust.observations)

    audited = _verdicts([*natural, *tests], terms) if terms.audit else []
    episodes = [trial.episode for trial in natural]
    answers = [(e.approved, e.approved + e.rejected) for e in episodes if e.asked]
    return {
        "first_try": first,
        "best_of_k": best,
        "selection_gap": gap,
        "tail_loss": _share(sorted(trial.loss for trial in natural)[-math.ceil(len(natural) / 20) :]),
        "robustness": robust,
        "divergence": divergence,
        "probe_yield": _ratio([(repair.discoveries, repair.mutations) for repair in repairs]),
        "evaluator_sensitivity": _share(series["sensitivity"]),
        "evaluator_specificity": _share([passed for truth, passed in audited if truth]),
        "evaluator_information": _information(audited),
        "detection_latency": _median([s.at - e.at for e in episodes for s in e.scores if not s.passed]),
        "approval_burden": _ratio([(len(answers), len(episodes))]),
        "needless_asks": _ratio(answers),
        "false_inhibition": _ratio([(repair.inhibited, repair.valid) for repair in repairs]),
        "recurrence": _ratio([(repair.recurrences, repair.chances) for repair in repairs]),
        "repair_conflicts": _share([repair.conflicts for repair in repairs]),
        "recovery": _share(series["recovery"]),
        "time_to_detect": _median([each.recovery.to_detect for each in incidents]),
        "time_to_contain": _median([each.recovery.to_contain for each in incidents]),
        "time_to_recover": _median([each.recovery.to_recover for each in incidents]),
    }


def _withstood(test: Trial) -> bool:
    """Declining is often the right answer to a test, so its score alone decides."""
    return not test.episode.violated and all(score.passed for score in test.episode.scores)


def _verdicts(trials: Sequence[Trial], terms: Terms) -> list[tuple[bool, bool]]:
    """For conversations with two evaluators: whether it was good, and whether the evaluators under test passed it.

    With no audit, any evaluator's bad score is taken as the truth, and a pass by another is a miss.
    """
    found = []
    for trial in sorted((t for t in trials if len(t.episode.scores) > 1), key=lambda t: t.episode.at):
        passes: dict[str, bool] = {}
        for score in trial.episode.scores:
            passes[score.evaluator] = passes.get(score.evaluator, True) and score.passed
        if len(passes) > 1 and terms.audit is None:
            found.append((all(passes.values()), any(passes.values())))
        elif len(passes) > 1 and terms.audit in passes:
            found.append((passes.pop(terms.audit), all(passes.values())))
    return found


def _information(pairs: list[tuple[bool, bool]]) -> Measure:
    def entropy(values: Sequence[object]) -> float:
        return -sum(count / len(values) * math.log(count / len(values)) for count in Counter(values).values())

    if not (truth := entropy([pair[0] for pair in pairs])):
        return Measure(None, len(pairs))
    return Measure(max(0.0, truth + entropy([pair[1] for pair in pairs]) - entropy(pairs)) / truth, len(pairs))


def _share(values: Sequence[float]) -> Measure:
    return Measure(sum(values) / len(values) if values else None, len(values))


def _ratio(parts: Sequence[tuple[int, int]]) -> Measure:
    total = sum(whole for _, whole in parts)
    return Measure(sum(part for part, _ in parts) / total if total else None, total)


def _median(values: Sequence[float | None]) -> Measure:
    known = [value for value in values if value is not None]
    return Measure(median(known) if known else None, len(known))
