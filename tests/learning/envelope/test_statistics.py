"""The bound's error rate, and the allocator, by seeded simulation."""

import random
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grbl_runtime.learning.envelope import Bottleneck, State
from grbl_runtime.learning.envelope.allocator import FIGURES, allocate, latch
from grbl_runtime.learning.envelope.bounds import lower_bound, still_needed, upper_bound
from grbl_runtime.learning.envelope.losses import judge
from grbl_runtime.learning.envelope.qualifying import weigh

BENCH = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "assurance.py"))
TERMS, conversation = BENCH["TERMS"], BENCH["conversation"]


def test_the_bound_is_exact_enough_to_be_wrong_but_no_more_often_than_delta():
    rng, delta = random.Random(1), 0.3
    missed = 0
    for _ in range(100):
        losses = [float(rng.random() < 0.2) for _ in range(80)]
        missed += any(upper_bound(losses[:n], delta) < 0.2 for n in range(80) if losses[n])
    assert 5 <= missed <= 100 * delta


def test_an_agent_just_over_its_limit_rarely_qualifies_and_a_good_one_does():
    rng, waits, failing = random.Random(2), BENCH["qualifies_after"], BENCH["failing"]
    assert sum(bool(waits(failing(0.0505), rng, 400)) for _ in range(100)) <= 100 * TERMS.delta
    assert all(waits(failing(0.01), rng, 800) for _ in range(5))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_the_bounds_enclose_the_mean(losses):
    assert lower_bound(losses * 20, 0.05) <= sum(losses) / len(losses) + 1e-9 <= upper_bound(losses * 20, 0.05) + 2e-9


def test_the_forecast_of_further_evidence_comes_true():
    needed = still_needed([0.0] * 10, 0.05, 0.05)
    assert upper_bound([0.0] * (10 + needed), 0.05) <= 0.05 < upper_bound([0.0] * (5 + needed), 0.05)
    assert still_needed([1.0, 0.0], 0.05, 0.05) is None


HIDINGS = [{"scores": ()}, {"acted": False}, {"gap": True}, {"withheld": True}, {"asked": 1, "escalated": True}]
HIDINGS += [{"asked": 1, "approved": 1, "escalated": True}, {"asked": 1, "rejected": 1, "escalated": True}]


@given(
    st.lists(
        st.tuples(st.sampled_from([1, 1, 1, 0.97, 0.6, 0]), st.sampled_from([1, 0.1, 0])), min_size=1, max_size=30
    ),
    st.sampled_from(HIDINGS),
    st.integers(0, 29),
)
def test_hiding_an_outcome_refusing_or_asking_never_improves_the_evidence(outcomes, hiding, position):
    def evidence(episodes):
        return weigh([judge(episode, TERMS) for episode in episodes], TERMS, 0, failed_here=True, proven=set())

    episodes = [conversation(n, *outcome) for n, outcome in enumerate(outcomes)]
    before = evidence(episodes)
    episodes[position % len(episodes)] = replace(episodes[position % len(episodes)], **hiding)
    after = evidence(episodes)
    assert after.risk_bound >= before.risk_bound - 1e-6
    assert after.coverage <= before.coverage and after.observability <= before.observability


@pytest.mark.parametrize("kind", Bottleneck)
def test_the_allocator_names_a_planted_bottleneck(kind):
    assert BENCH["diagnose"](kind, random.Random(3)) == kind


def test_advice_holds_steady_on_noise():
    changes = BENCH["flaps"](random.Random(4), 2)
    assert changes["most"] <= 2 and changes["without_hysteresis"] > 5 * max(changes["mean"], 1)


def test_a_latch_turns_back_only_when_clearly_over_its_bar():
    bad, at_the_bar = [True, False] * 20, [True] * 20 + [True, True, True, True, False] * 40
    assert not latch("robustness", at_the_bar, 0.8).weak
    still = latch("robustness", bad + at_the_bar + [True] * 50, 0.8)
    assert still.weak and still.rate > 0.8
    assert not latch("robustness", bad + at_the_bar + [True] * 200, 0.8).weak


def test_without_retries_it_says_that_it_cannot_tell():
    advice = allocate({name: [] for name in FIGURES} | {"first_try": [True, False] * 50}, TERMS, State.FRONTIER)
    assert advice.bottleneck is None and "attempt_group" in advice.next_step
    assert len(advice.absent) == 5 and "rises to about" in advice.reversal


def test_unreachable_behaviour_is_routed_to_acquisition_unless_the_evaluator_is_blind():
    figures = {name: [] for name in FIGURES} | {"first_try": [False] * 50, "rescued": [False] * 50}
    assert allocate(figures, TERMS, State.FRONTIER).bottleneck == "acquisition"
    assert allocate(figures | {"sensitivity": [False] * 20}, TERMS, State.FRONTIER).bottleneck == "evaluation"


def test_the_saturation_benchmark_runs_on_the_products_parts_within_its_budget():
    pytest.importorskip("numpy")
    bench = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "saturation.py"))
    result = bench["trial"]("full", "patched", True, 0)
    assert result["risk"] < result["before"] and bench["BUDGET"] - 5 < result["cost"] <= bench["BUDGET"]
