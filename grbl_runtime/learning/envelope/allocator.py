"""Which of six bottlenecks holds a region back, and what to do about it.

Each figure is a latch over its own history: it turns weak when its recent rate is clearly under its bar, and back
only when the rate is clearly over it. Between the two, noise changes nothing. The latches are replayed from the
ledger, so the advice does not depend on when anybody looked.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from grbl_runtime.guards.rules.envelope_lookup import State
from grbl_runtime.guards.schema.regions import Terms

WINDOW = 1000
MINIMUM = 10
BAR = 0.8
"""The bar of the figures that a region sets none for."""
FIRST, LATER = 3.0, 4.0
"""The log-likelihood ratios against the bar that move a latch for the first time, and after that."""


class Bottleneck(StrEnum):
    """What most limits a region."""

    ACQUISITION = "acquisition"
    SELECTION = "selection"
    ROBUSTNESS = "robustness"
    EVALUATION = "evaluation"
    ASSURANCE = "assurance"
    RECOVERY = "recovery"


NEXT_STEP = {
    Bottleneck.EVALUATION: "Fix the evidence first: score every conversation, and repair the evaluator. Until then, "
    "no change to the agent can be shown to help.",
    Bottleneck.ACQUISITION: "Most failed tasks fail on retries too, so success is out of reach. Add examples, tools "
    "or a stronger model. Bans and negative examples cannot build it.",
    Bottleneck.SELECTION: "Retries often succeed, so the agent can do this and picks badly. Turn its failures into "
    "repairs or preference pairs (`grbl incident mine`), or verify and retry.",
    Bottleneck.ROBUSTNESS: "It handles ordinary work and fails tests. Repair what they expose, and test nearby.",
    Bottleneck.RECOVERY: "Failures are rare, but are not put right. Contain open incidents, and record how their "
    "effects were compensated.",
    Bottleneck.ASSURANCE: "No weakness of the agent is clear. Supply what the claim still lacks, with more scored "
    "real traffic, and test for rare failures.",
}

# Figure -> what it is, and how to get it if it is absent.
FIGURES = {
    "reported": ("conversations with an outcome", "Call chat.outcome()."),
    "sensitivity": ("failures that the evaluators catch", "Have a second evaluator, or an `audit`, score a sample."),
    "first_try": ("tasks done at the first try", "Call chat.outcome()."),
    "rescued": ("failed tasks that a retry completes", "Retry failed tasks under one `attempt_group`."),
    "robustness": ("tests passed", 'Run and score conversations with traffic="probe".'),
    "recovery": ("incidents put right", "Record containment and recovery with `grbl incident`."),
}


@dataclass(frozen=True, slots=True)
class Latch:
    """One figure over its latest WINDOW observations, against its bar."""

    figure: str
    rate: float
    observations: int
    bar: float
    weak: bool
    held: int
    """Observations since the latch last moved."""

    def __str__(self) -> str:
        return f"{FIGURES[self.figure][0]}: {self.rate:.1%} of {self.observations} (bar {self.bar:.1%})"


@dataclass(frozen=True, slots=True)
class Advice:
    """Where the next effort should go. `bottleneck` is None if there is none, or the data cannot tell."""

    bottleneck: Bottleneck | None
    next_step: str
    reversal: str
    """What would change this advice."""
    evidence: tuple[Latch, ...]
    absent: tuple[str, ...]
    """The figures that have too little data, and how to get it."""


def latch(figure: str, passes: Sequence[bool], bar: float, *, leans: bool = False) -> Latch | None:
    """Replay a figure's history. It starts as not weak or, if it `leans`, on the side of its first observations."""
    if len(passes) < MINIMUM:
        return None
    count, moved, floor = sum(passes[: MINIMUM - 1]), 0, FIRST * bar * (1 - bar)
    weak = leans and sum(passes[:MINIMUM]) < bar * MINIMUM
    for seen in range(MINIMUM, len(passes) + 1):
        count += passes[seen - 1]
        if seen > WINDOW:
            count -= passes[seen - 1 - WINDOW]
        size = seen if seen < WINDOW else WINDOW
        excess = count - bar * size
        # Chi-square is never below the evidence, and spares its logarithms on most steps.
        pressed = (excess < 0) != weak and excess * excess >= floor * size
        if pressed and _evidence(count, size, bar) >= (LATER if moved else FIRST):
            weak, moved = not weak, seen
    return Latch(figure, count / size, size, bar, weak, len(passes) - moved)


def allocate(figures: Mapping[str, Sequence[bool]], terms: Terms, state: State) -> Advice:
    """`figures` holds, for each name in FIGURES, the passes and failures in the order they happened."""
    if state is State.PROHIBITED:
        step = 'Keep the agent out by design: remove its tools here, or deny when envelope == "prohibited".'
        return Advice(None, step, "Only a change to the region's `risk`.", (), ())
    bars = {"reported": terms.min_observability, "first_try": terms.min_coverage, "rescued": 0.5}
    signals = {name: latch(name, figures[name], bars.get(name, BAR), leans=name == "rescued") for name in FIGURES}
    absent = tuple(
        f"{what}: {len(figures[name])} of the {MINIMUM} observations needed. {how}"
        for name, (what, how) in FIGURES.items()
        if signals[name] is None
    )
    evidence = tuple(filter(None, signals.values()))

    # In order of precedence. Last comes an agent that is mostly right, but not often enough for this region.
    short = latch("first_try", figures["first_try"], 1 - terms.max_risk) if state is not State.QUALIFIED else None
    candidates = (
        (signals["reported"], Bottleneck.EVALUATION),
        (signals["sensitivity"], Bottleneck.EVALUATION),
        (signals["first_try"], None),
        (signals["robustness"], Bottleneck.ROBUSTNESS),
        (signals["recovery"], Bottleneck.RECOVERY),
        (short, None),
    )
    for signal, bottleneck in candidates:
        if signal and signal.weak:
            reversal = _reversal(signal)
            if bottleneck is None:
                evidence = tuple(signal if other.figure == "first_try" else other for other in evidence)
                if (rescued := signals["rescued"]) is None:
                    step = "It is acquisition or selection, and only retries can tell which. " + FIGURES["rescued"][1]
                    return Advice(None, step, reversal, evidence, absent)
                bottleneck = Bottleneck.ACQUISITION if rescued.weak else Bottleneck.SELECTION
                reversal += f" Or: {_reversal(rescued)}"
            return Advice(bottleneck, NEXT_STEP[bottleneck], reversal, evidence, absent)
    reversal = "Any figure falls clearly under its bar."
    if doubtful := [str(signal) for signal in evidence if signal.rate < signal.bar and signal.figure != "rescued"]:
        reversal += f" Under it, but not yet clearly: {'; '.join(doubtful)}."
    if state is State.QUALIFIED:
        step = "Nothing holds it back. Keep scoring, and spend on tests: ordinary successes now teach little."
        return Advice(None, step, reversal, evidence, absent)
    step = NEXT_STEP[Bottleneck.ASSURANCE]
    return Advice(Bottleneck.ASSURANCE, step, f"The region qualifies. Or: {reversal}", evidence, absent)


def _evidence(count: int, size: int, bar: float) -> float:
    return sum(k * math.log(k / (size * p)) for k, p in ((count, bar), (size - count, 1 - bar)) if k)


def _reversal(signal: Latch) -> str:
    what, size, bar = FIGURES[signal.figure][0], signal.observations, signal.bar
    counts = range(math.ceil(bar * size), size + 1) if signal.weak else range(math.floor(bar * size), -1, -1)
    for count in counts:
        if _evidence(count, size, bar) >= LATER:
            return f"The share of {what} {'rises' if signal.weak else 'falls'} to about {count / size:.1%}."
    return f"The share of {what} stays {'over' if signal.weak else 'under'} {bar:.1%} on many more observations."
