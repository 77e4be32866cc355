"""Successions on live ratings that most conversations lack, through the real router and ledger.

python benchmarks/succession_signals.py [speed] [silencers] [bounds] [guardrails]

The incumbent scores 0.70. There are 1,000 conversations a day, a probe of 0.2 and a deadline of one day.
"""

import logging
import os
import random
import statistics
import sys

from grbl_runtime import Runtime
from grbl_runtime.succession import OutcomeEvaluator, Step
from grbl_runtime.succession.planning import plan
from grbl_runtime.succession.state import SuccessionState

PER_DAY = 1000
TERMS = {"id": "up", "incumbent": "old", "successor": "new", "evaluator": "thumbs", "probe": 0.2, "deadline": "1d"}


def start(clock=lambda: 0.0, **terms):
    evaluators = {"thumbs": OutcomeEvaluator(lineage="customers")}
    return Runtime({"name": "a", "successions": [TERMS | terms]}, ledger=":memory:", evaluators=evaluators, clock=clock)


def run(seed, longest, score, rated, failures_rated=1.0, seconds=1.0, **terms):
    """The conversations until the top rung or a rollback, and the highest rung by then."""
    rng, now = random.Random(seed), 1.8e9
    with start(lambda: now, **terms) as grbl:
        router, highest = grbl.successions.router({"old": "old-1", "new": "new-1"}), 0
        for count in range(1, longest + 1):
            now += 86_400 / PER_DAY
            chat = grbl.conversation(f"{seed}-{count}")
            with router.serve(chat, new_turn=True, shadow=None) as serving:
                new = serving.model == "new"
                serving.answered(Step("done", seconds=rng.lognormvariate(0, 0.5) * (seconds if new else 1)))
            good = rng.random() < (score if new else 0.7)
            if rng.random() < rated * (failures_rated if new and not good else 1):
                chat.outcome(good, evaluator="thumbs")
            context = current(grbl)
            highest = max(highest, context.ladder.rung)
            if highest == 4 or context.ladder.rollbacks:
                break
    return count, highest


def current(grbl):
    return grbl.ledger.transact(lambda txn: txn.read(SuccessionState, "a/succession/up").generation.context("default"))


def speed():
    print("Median conversations to the top rung, and `plan`'s forecast")
    for runs, score, rated, terms in (
        (41, 0.85, 1.0, {"missing": "ignore"}),
        (41, 0.85, 0.2, {"missing": "ignore"}),
        (15, 0.85, 0.2, {"missing": 0.7}),
        (41, 0.70, 1.0, {"missing": "ignore", "margin": 0.05}),
        (41, 0.70, 0.95, {"missing": "ignore", "margin": 0.05}),
    ):
        ends = [run(seed, 14_000, score, rated, **terms) for seed in range(runs)]
        median = statistics.median(count if rung == 4 else float("inf") for count, rung in ends)
        with start(**terms) as grbl:
            forecast = plan(grbl.constitution.successions[0], per_day=PER_DAY, gain=score - 0.7, rated=rated).rungs[-1]
        print(f"  {score}, {rated:.0%} rated, {terms}: {median}, forecast {forecast.conversations}", flush=True)


def rungs(name, ends):
    reached = " / ".join(f"{100 * sum(rung >= k for _, rung in ends) / len(ends):.1f}" for k in (1, 2, 3, 4))
    print(f"  {name}: {reached} % of {len(ends)} runs; median end {statistics.median(n for n, _ in ends)}", flush=True)


def silencers():
    print("Successors whose failures are rated less often, with 20% rated and `missing: ignore`, by rung")
    for runs, score, factor in (40, 0.5, 0.1), (12, 0.7, 0.1), (12, 0.7, 0.5):
        ends = [run(seed, 14_000, score, 0.2, factor, missing="ignore") for seed in range(runs)]
        rungs(f"{score}, failures rated {factor} times as often", ends)


def bounds():
    print("An equal successor with 50% rated, over 3,000 conversations, by rung")
    for runs, missing in (20, "worst"), (100, "ignore"), (100, 0.7):
        rungs(f"missing: {missing}", [run(seed, 3000, 0.7, 0.5, missing=missing) for seed in range(runs)])


def guardrails():
    print("A successor of 0.85, all rated, under a limit of 1.2 times the incumbent's latency, by rung")
    for seconds in 1.0, 2.0:
        ends = [run(seed, 3000, 0.85, 1, seconds=seconds, guardrails={"latency": {"ratio": 1.2}}) for seed in range(20)]
        rungs(f"{seconds} times as slow", ends)


if __name__ == "__main__":
    os.environ["GRBL_LEDGER_KEY"] = "a fixed key, which seeds the assignments"
    logging.disable(logging.WARNING)
    for part in speed, silencers, bounds, guardrails:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
