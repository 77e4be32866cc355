"""What a missing score counts as, and the checks that make it safe to ignore one."""

import random

import pytest
from succession_agent import Agent, constitution, judged_by, says

from grbl_runtime import ConstitutionError
from grbl_runtime.succession import OutcomeEvaluator
from grbl_runtime.succession.context_state import ContextState
from grbl_runtime.succession.silence import ResponseRates

OUTCOMES = {"evaluators": {"check": OutcomeEvaluator(lineage="helpdesk")}}


def simulate(context, seed, count, *, new, rated):
    """The highest rung reached, against an incumbent of 0.7. `rated(by_successor, score)` is the chance of a score."""
    rng, highest = random.Random(seed), 0
    for now in range(count):
        context.commit(now)
        if not (share := context.share(0.05, 0.5)):
            break
        z = rng.random() < share
        y = float(rng.random() < (new if z else 0.7))
        context.assign(now, now + 20, z, share)
        if rng.random() < rated(z, y):
            context.settle(now, y if z else None, None if z else y, now)
        highest = max(highest, context.ladder.rung)
    return highest


@pytest.mark.parametrize(("options", "rung"), [({}, 0), ({"rates": ResponseRates()}, 4), ({"silent_score": 0.7}, 4)])
def test_a_better_model_with_few_ratings_climbs_unless_silence_is_the_worst_case(options, rung):
    assert simulate(ContextState(**options), 0, 3000, new=0.95, rated=lambda z, y: 0.3) == rung


@pytest.mark.parametrize("seed", range(5))
def test_a_worse_model_that_silences_its_failures_is_stopped(seed):
    context = ContextState(rates=ResponseRates())
    highest = simulate(context, seed, 4000, new=0.5, rated=lambda z, y: 0.05 if z and not y else 0.5)
    assert (highest, context.rolled_back_by, context.share(0.05, 0.5)) == (0, "silence", 0)


@pytest.mark.both_backends
@pytest.mark.parametrize(
    ("missing", "observations", "ahead"), [("worst", 40, False), ("ignore", 20, True), (0.5, 40, True)]
)
def test_silence_counts_as_declared_after_a_restart(start, clock, missing, observations, ahead):
    text = constitution(f"probe: 0.5, deadline: 1h, missing: {missing}")
    bot = Agent(start(text, **OUTCOMES))
    for n in range(40):
        solved = bot.ask(f"ticket-{n}") == "new"
        if n % 2:
            bot.grbl.conversation(f"ticket-{n}").outcome(solved, evaluator="check")
    clock.advance(3601)
    context = Agent(start(text, **OUTCOMES)).context()
    assert (context.observations, context.missing, context.evidence > 1) == (observations, 20, ahead)
    assert 0.3 < context.successor.rated < 0.7


def test_an_evaluator_that_abstains_on_the_successors_failures_promotes_nobody(agent):
    answers = iter(["good", "bad"] * 100)
    bot = agent(
        "missing: ignore",
        score=lambda case, attempt: {"good": 1, "fair": 0.7, "bad": None}[attempt.answer],
        old=says("fair"),
        new=lambda messages: says(next(answers))(messages),
    )
    bot.ask_many(20)
    assert (bot.context().evidence > 2, bot.context().share) == (True, 0)
    assert bot.context().held_back == ["it seems to be rated less often than the incumbent"]


@pytest.mark.parametrize(("score", "office"), [(lambda *_: None, "probation"), (lambda *_: 1 / 0, "shadow")])
def test_a_declared_score_stands_for_an_abstention_and_not_for_a_failure(start, clock, score, office):
    bot = Agent(start(constitution("missing: 0.5, margin: 0.2"), **judged_by(score)))
    for _ in range(25):
        bot.ask()
        clock.advance(1000)
    assert bot.context().office == office


@pytest.mark.parametrize("missing", ["skip", "1.5", "true"])
def test_an_unknown_meaning_is_refused(start, missing):
    with pytest.raises(ConstitutionError, match="missing"):
        start(constitution(f"missing: {missing}"))
