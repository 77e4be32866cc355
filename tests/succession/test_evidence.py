import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grbl_runtime.succession.context_state import ContextState
from grbl_runtime.succession.evidence import ALPHAS, BETS, TOP, Ladder, paired, unpaired


def fed(xs, ladder=None):
    ladder = ladder or Ladder()
    for x in xs:
        ladder = ladder.observe(x)
    return ladder


def rung_steps(x, limit):
    ladder, steps = Ladder(), []
    for step in range(1, limit):
        before, ladder = ladder, ladder.observe(x)
        steps += [step] * (ladder.rung - before.rung)
    return steps


def test_published_vectors():
    assert rung_steps(1, 30) == [6, 9, 12, 16]
    assert rung_steps(0.02, 700) == [202, 310, 421, 571]
    assert fed([-1] * 15).alarm == pytest.approx(914.92294)
    assert fed([-1] * 16).rollbacks == 1
    mixed = fed([1] * 30 + [-1] * 10)
    assert (mixed.evidence, mixed.alarm, mixed.rung) == (pytest.approx(41.719861), pytest.approx(56.738201), 4)
    ties = fed([0] * 500)
    assert (ties.evidence, ties.alarm) == (pytest.approx(0.9), 1)


@given(st.lists(st.sampled_from([-1, 1, 0]) | st.floats(-1, 1.2), max_size=12), st.integers(1, 25))
def test_matches_the_formulas_in_logs(pattern, repeats):
    xs = [x for x in pattern for _ in range(repeats)]
    wealth, cusum, rung, epoch = [0] * 8, [0] * 8, 0, 0
    for x in xs:
        wealth = [w + math.log1p(bet * x) for w, bet in zip(wealth, BETS, strict=True)]
        cusum = [max(c, 0) + math.log1p(-bet * x) for c, bet in zip(cusum, BETS, strict=True)]
        evidence = (0.1 / (epoch * (epoch + 1)) if epoch else 0.9) * sum(map(math.exp, wealth)) / 8
        rung = max(rung, sum(evidence >= 1 / alpha for alpha in ALPHAS))
        if sum(map(math.exp, cusum)) / 8 >= 1000:
            wealth, cusum, rung, epoch = [0] * 8, [0] * 8, 0, epoch + 1
    assert fed(xs)[:2] == (rung, epoch)


def test_long_good_history_neither_overflows_nor_slows_a_rollback():
    veteran = fed([1] * 5000)
    assert veteran.evidence == 1e300
    assert fed([-1] * 16, veteran).rollbacks == 1


def test_one_outlier_never_trips_the_detector():
    assert fed([0] * 1000 + [-1]).alarm < 1.3


@pytest.mark.parametrize("x", [-1.01, 1.21, math.nan, math.inf])
def test_an_observation_out_of_range_is_refused(x):
    with pytest.raises(ValueError, match="between"):
        Ladder().observe(x)


def test_the_top_rung_is_dominant_only_once_held():
    assert (fed([1] * 16).office(), fed([1] * 16).share()) == ("co-authority", 0.95)
    assert fed([1] * 75).office() == "co-authority"
    assert fed([1] * 76).office() == "dominant"


def test_an_equal_successor_is_promoted_within_alpha():
    rng, runs, highest = random.Random(1), 400, []
    for _ in range(runs):
        ladder, best = Ladder(), 0
        for x in rng.choices([-1, 1], k=300):
            ladder = ladder.observe(x)
            best = max(best, ladder.rung)
        highest.append(best)
    assert any(highest)
    for rung, alpha in enumerate(ALPHAS):
        assert sum(best > rung for best in highest) / runs <= alpha + 2 * math.sqrt(alpha / runs)


@pytest.mark.parametrize("baseline", [0, 0.3, 1])
def test_unpaired_evidence_has_mean_zero_at_the_margin(baseline):
    def x(score, z):
        return unpaired(score, by_successor=z, probability=0.25, baseline=baseline, margin=0.1).x

    assert 0.25 * x(0.6, True) + 0.75 * x(0.7, False) == pytest.approx(0)
    assert x(None, True) == x(0, True)
    assert x(None, False) == x(1, False)


def test_missing_scores_hold_promotion_back_and_never_roll_back():
    ladder = fed([1] * 16)
    for _ in range(200):
        ladder = ladder.observe(*paired(None, None))
    assert (ladder.rung, ladder.rollbacks, ladder.held) == (TOP, 0, 0)
    assert ladder.evidence < 0.01


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1)), max_size=40), st.randoms())
def test_late_and_repeated_scores_change_nothing(scores, rng):
    standing = ContextState()
    for number in range(len(scores)):
        standing.assign(number, deadline=10)
    arrivals = [*enumerate(scores)] * 3
    rng.shuffle(arrivals)
    for number, pair in arrivals:
        standing.settle(number, *pair, now=1)
    assert standing.ladder == fed(s - i for s, i in scores)


def test_a_score_after_its_deadline_is_the_worst_case():
    standing = ContextState()
    standing.assign(1, deadline=10)
    standing.assign(2, deadline=20)
    standing.settle(2, 1, 0, now=5)
    assert standing.ladder.observations == 0
    standing.settle(1, 1, 0, now=11)
    assert (standing.ladder.observations, standing.missing) == (2, 1)
    assert standing.ladder.evidence == pytest.approx(fed([-1, 1]).evidence)


def test_the_estimate_of_the_next_rung_is_roughly_right():
    xs = [1, 0, 0, 0, -1, 0, 0, 1, 0, 0] * 100
    actual = next(n for n in range(1000) if fed(xs[:n]).rung)
    assert actual / 2 < Ladder().to_next_rung(0.1, 0.3) < actual * 2
    assert Ladder().to_next_rung(-0.01, 0.2) is None
