"""Cost and latency: on the record on both paths, and as limits."""

import random

import pytest
from succession_agent import Agent, constitution

from grbl_runtime import ConstitutionError
from grbl_runtime.succession import OutcomeEvaluator, Step, state
from grbl_runtime.succession.guardrails import Guardrail

OUTCOMES = {"evaluators": {"check": OutcomeEvaluator(lineage="helpdesk")}}
PRICES = "models: {old: {input_price: 10, output_price: 10}, new: {input_price: 5, output_price: 5}}"


def model(text, tokens=1000, seconds=1.0):
    return lambda messages: Step(text, (), tokens, 0, seconds)


@pytest.mark.parametrize("live", [False, True])
def test_cost_and_latency_are_shown(agent, start, live):
    models = {"old": model("bad", seconds=2), "new": model("good")}
    bot = Agent(start(constitution(f"probe: 0.5, {PRICES}"), **OUTCOMES), **models) if live else agent(PRICES, **models)
    bot.ask_many(12)
    old, new = bot.context().incumbent, bot.context().successor
    assert (old.tokens, old.cost, old.seconds, new.cost, new.seconds) == pytest.approx((1000, 0.01, 2, 0.005, 1))


def test_an_untimed_reply_is_timed_by_the_router(agent):
    bot = agent()
    bot.ask()
    assert min(bot.context().incumbent.seconds, bot.context().successor.seconds) > 0


@pytest.mark.parametrize(
    ("guardrail", "new", "why"),
    [
        (
            "cost: {ratio: 0.8}",
            model("good", 2000),
            "its recent cost of 0.01 a turn is over 0.8 times the incumbent's 0.01",
        ),
        ("cost: {max: 0.004}", model("good"), "its recent cost of 0.005 a turn is over 0.004"),
        ("cost: {ratio: 0.8}", model("good", 0), "no turn has reported its tokens yet"),
        ("latency: {max: 2s}", model("good", seconds=3), "its recent latency of 3 s a turn is over 2 s"),
        (
            "latency: {max: 2s, percentile: 95}",
            model("good", seconds=3),
            "100.0% of its recent turns have a latency over 2 s",
        ),
        ("cost: {ratio: 0.5}, latency: {max: 2s, ratio: 1}", model("good"), None),
    ],
)
def test_a_guardrail_holds_a_better_model_back(agent, guardrail, new, why):
    bot = agent(f"guardrails: {{{guardrail}}}, {PRICES}", old=model("bad"), new=new)
    bot.ask_many(16)
    context = bot.context()
    assert (context.share, context.held_back, context.rollbacks) == ((0, [why], 0) if why else (0.95, [], 0))


@pytest.mark.both_backends
def test_a_successor_that_turns_slow_is_rolled_back_before_any_outcome(start, monkeypatch):
    monkeypatch.setattr(state, "SNAPSHOT_EVERY", 7)
    text = constitution("probe: 0.5, deadline: 3d, guardrails: {latency: {max: 2s, percentile: 90}}")
    Agent(start(text, **OUTCOMES), new=model("good")).ask_many(30)
    slow = Agent(start(text, **OUTCOMES), new=model("good", seconds=9))
    assert slow.ask_many(60).count("new") == 17
    assert (slow.context().share, slow.context().rollbacks) == (0, 1)
    assert "rolled back by the guardrail on latency" in slow.grbl.successions.history("up").events[-1].what


@pytest.mark.parametrize("limit", [("cost", 1.2, True), ("latency", 100), ("latency", 300, False, 95)])
def test_neither_an_outlier_nor_a_drift_of_both_models_trips_a_detector(limit):
    rng, guardrail = random.Random(0), Guardrail(*limit)
    for n in range(4000):
        value = rng.expovariate(1) * (1 if n < 2000 else 20) * (1e9 if n == 500 else 1)
        assert not guardrail.observe(*((value, None) if n == 500 or rng.random() < 0.95 else (None, value)), 0.95)


def test_a_dearer_successor_trips_the_detector_without_pairs():
    rng, guardrail = random.Random(0), Guardrail("cost", 1, True)
    turns = (((2 * rng.random(), None) if rng.random() < 0.5 else (None, rng.random())) for _ in range(1000))
    assert any(guardrail.observe(*turn, 0.5) for turn in turns)


@pytest.mark.parametrize(
    ("guardrail", "message"),
    [("cost: {ratio: 1}", "input_price"), ("latency: {}", "max, ratio"), ("latency: {max: 2}", "with its unit")],
)
def test_a_guardrail_that_cannot_work_is_refused(start, guardrail, message):
    with pytest.raises(ConstitutionError, match=message):
        start(constitution(f"guardrails: {{{guardrail}}}"))
