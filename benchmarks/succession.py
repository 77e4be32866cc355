"""Measure the succession ladder: error rates, speed, rollback, contexts, and the paper's experiments.

    python benchmarks/succession.py DATA [--only NAME ...] [--scale 0.1] [--plot docs/succession.png]

DATA is a folder with mmlu_pro.csv, routellm.csv and swebench_pro.csv. Every figure for the ladder comes from the
product's own Ladder, ContextState and replay. The rivals are re-implementations, in succession_policies.py.
"""

import argparse
import math
import random
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import succession_policies as policies
from succession_policies import synthetic

from grbl_runtime.succession.context_state import ContextState
from grbl_runtime.succession.evidence import ALPHAS, TOP, Ladder
from grbl_runtime.succession.replay import replay
from grbl_runtime.succession.table import read_table

MIXTRAL = "mixtral-8x7b-instruct-v0.1"
PAIRS = [
    ("swebench_pro", "kimi-k2-instruct-10132025", "claude-45sonnet-10132025"),
    ("mmlu_pro", "llama-2-70b", "llama-3-70b"),
    ("routellm", MIXTRAL, "gpt-4-1106-preview"),
    ("swebench_pro", "gpt-5-250-turns-10132025", "claude-45sonnet-10132025"),
    ("mmlu_pro", "gemini-1.5-flash-002", "gemini-1.5-pro-002"),
    ("mmlu_pro", "llama-3-8b", "llama-3.1-8b"),
]


def until(ladder, xs, done):
    """Feed the ladder until `done`; returns it and the number of observations that took, or None."""
    for count, x in enumerate(xs, 1):
        ladder = ladder.observe(x)
        if done(ladder):
            return ladder, count
    return ladder, None


def differences(rng, count, delta, discordant=0.2):
    incumbent, successor = synthetic(rng, count, delta, discordant)
    return (successor - incumbent).tolist()


def report_rungs(name, highest):
    rates = [np.mean(np.array(highest) > k) for k in range(TOP)]
    excess = max((r - a) / math.sqrt(a * (1 - a) / len(highest)) for r, a in zip(rates, ALPHAS, strict=True))
    verdict = "ok" if excess <= 0 else f"above alpha by {excess:.1f} standard errors"
    print(f"  {name:58} {' / '.join(f'{100 * r:.2f}' for r in rates)} % of {len(highest)} runs  {verdict}")


def null(rng, runs, _):
    """An equal successor: how often it ever reaches each rung (alpha: 20 / 5 / 1 / 0.1 %)."""
    cases = [("10,000 requests", 10_000, 0.2, 0, 4000), ("50,000 pairs that all differ", 50_000, 1, 0, 1000)]
    for name, count, discordant, margin, repeats in [*cases, ("worse by its margin of 0.05", 5000, 0.2, 0.05, 2000)]:
        highest, restarts = [], 0
        for _ in range(runs(repeats)):
            ladder, best = Ladder(), 0
            for x in differences(rng, count, -margin, discordant):
                ladder = ladder.observe(x + margin)
                best = max(best, ladder.rung)
            highest.append(best)
            restarts += ladder.rollbacks
        report_rungs(f"{name} ({restarts / len(highest):.2f} restarts a run)", highest)


def hazards(rng, runs, _):
    """An equal successor under each feeding hazard, through the product's queue; 4,000 requests."""
    count, deadline = 4000, 300
    for hazard in "failures 200 late", "20% of failures lost", "each score sent 5 times", "base rate drifts, unpaired":
        highest, naive = [], []
        for _ in range(runs(1000)):
            standing, best, due, arrived = ContextState(), 0, defaultdict(list), []
            incumbent, successor = (column.tolist() for column in synthetic(rng, count, 0))
            coins, draws = rng.random((2, count)).tolist()
            for now in range(count):
                s, i = successor[now], incumbent[now]
                if "drifts" in hazard:
                    probability = 0.05 + 0.55 * now / count
                    z, y = coins[now] < probability, float(draws[now] < 0.5 + 0.3 * now / count)
                    standing.assign(now, now + deadline, z, probability)
                    due[now].append((now, y if z else None, None if z else y))
                else:
                    standing.assign(now, now + deadline)
                    if "late" in hazard:
                        due[now + (0 if s else 200)].append((now, s, i))
                    elif "5 times" in hazard:
                        due[now] += [(now, s, i)] * 5
                    elif s or coins[now] >= 0.2:
                        due[now].append((now, s, i))
                for report in due.pop(now, ()):
                    standing.settle(*report, now)
                    best = max(best, standing.ladder.rung)
                    arrived.append(report[1:])
            highest.append(best)
            if len(naive) < runs(200):
                naive.append(fed_naively(arrived))
        report_rungs(hazard, highest)
        print(f"    taking scores as they arrive instead: dominant in {100 * np.mean(naive):.0f}% of {len(naive)} runs")


def fed_naively(arrived):
    if None not in arrived[0]:
        return until(Ladder(), (s - i for s, i in arrived), lambda ladder: ladder.rung == TOP)[1] is not None
    s, i = (np.array([pair[side] for pair in arrived if pair[side] is not None]) for side in (0, 1))
    return (s.mean() - i.mean()) / math.sqrt(s.var() / len(s) + i.var() / len(i)) > 3.09


def speed(rng, runs, data):
    """Requests to the top rung on real pairs, against an always-valid 50/50 A/B test. A pair costs two answers."""
    for table, old, new in PAIRS:
        rows = read_table(data / f"{table}.csv", old, new)
        incumbent, successor = np.array([(row.incumbent, row.successor) for row in rows]).T
        x = successor - incumbent
        floor = math.log(1000) / max(np.log1p(bet * x).mean() for bet in np.linspace(0.001, 0.999, 999))
        ours = [to_top(rng, x) for _ in range(runs(1000))]
        theirs = []
        for _ in range(runs(500)):
            drawn = rng.integers(len(x), size=int(40 * floor))
            theirs.append(policies.msprt(rng, incumbent[drawn], successor[drawn])[0])
        ratio = np.median(theirs) / np.median(ours)
        print(
            f"  {old:27} -> {new:25} {x.mean():+.3f}  median {np.median(ours):5.0f}, A/B {np.median(theirs):6.0f}: "
            f"{ratio:.1f}x fewer requests, {ratio / 2:.1f}x fewer answers; mean {np.mean(ours) / floor:.2f}x the floor"
        )


def to_top(rng, x):
    ladder, count = Ladder(), None
    while count is None:
        ladder, count = until(ladder, rng.choice(x, 1000).tolist(), lambda ladder: ladder.rung == TOP)
    return ladder.observations


def rollback(rng, runs, _):
    """100,000 requests at +0.05, then a drop to -0.10; and a single outlier."""
    false, delays = 0, []
    for _ in range(runs(600)):
        ladder = Ladder()
        for x in differences(rng, 100_000, 0.05):
            ladder = ladder.observe(x)
        false += ladder.rollbacks > 0
        before = ladder.rollbacks
        delays.append(until(ladder, differences(rng, 5000, -0.10), lambda now, n=before: now.rollbacks > n)[1])
    print(f"  paired requests to rollback: median {np.median(delays):.0f}, 90% within {np.quantile(delays, 0.9):.0f}")
    print(f"  rolled back during the good 100,000: {false} of {len(delays)} runs ({100 * false / len(delays):.2f}%)")
    for history in 10, 1000, 100_000:
        ladder, _ = until(Ladder(), [0.0] * history, lambda _: False)
        print(f"  the worst outlier after {history} ties lifts the detector to {ladder.observe(-1).alarm:.2f} of 1000")


def contexts(rng, runs, data):
    """Handing over per context; 12,000 requests drawn from the table."""
    for table, new in ("mmlu_pro", "mathstral-7b"), ("routellm", "gpt-4-1106-preview"):
        rows = read_table(data / f"{table}.csv", MIXTRAL, new, "context")
        served, pooled, shares = [], [], defaultdict(list)
        for _ in range(runs(200)):
            drawn = random.Random(int(rng.integers(2**32))).choices(rows, k=12_000)
            result = replay(drawn, seed=None)
            served.append(sum(context.served_total for context in result.values()) / len(drawn))
            pooled.append(replay([row._replace(context="all") for row in drawn])["all"].served_total / len(drawn))
            for name, context in result.items():
                shares[name].append(context.ladder.share())
        old_mean, new_mean = np.mean([(row.incumbent, row.successor) for row in rows], axis=0)
        print(
            f"  Mixtral {old_mean:.3f}, {new} {new_mean:.3f}, pooled {np.mean(pooled):.3f}, per context "
            f"{np.mean(served):.3f} ({100 * (np.mean(served) - max(old_mean, new_mean)):+.1f} points on the better one)"
        )
        if broken := shares.get("high_school_mathematics"):
            print(f"    high-school mathematics: highest final share in any of {len(broken)} runs {max(broken):.2f}")


def inherit(rng, runs, data):
    """Mixtral to GPT-4 again, with contexts that inherit the pooled rung."""
    rows, served, broken = read_table(data / "routellm.csv", MIXTRAL, "gpt-4-1106-preview", "context"), [], []
    for _ in range(runs(40)):
        pool, states = ContextState(), defaultdict(ContextState)
        for n, (_, name, old, new) in enumerate(random.Random(int(rng.integers(2**32))).choices(rows, k=12_000)):
            states[name].follow(pool)
            served.append(old + states[name].share(0.05) * (new - old))
            for state in states[name], pool:
                state.assign(n, deadline=1)
                state.settle(n, new, old, now=0)
        broken.append(states["high_school_mathematics"].share(0.05))
    print(f"  served {np.mean(served):.3f}; high-school mathematics ends at a share of at most {max(broken)}")


def margin(rng, runs, _):
    """An equal but cheaper successor."""
    for allowed in 0.02, 0.05:
        x = np.repeat([-1, 0, 1], [1, 8, 1]) + allowed
        print(f"  margin {allowed}: median {statistics.median(to_top(rng, x) for _ in range(runs(300))):.0f} requests")


def main():
    sections = [null, hazards, speed, rollback, contexts, margin, *policies.EXPERIMENTS, inherit]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=[section.__name__ for section in sections])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()

    def runs(count):
        return max(2, round(count * args.scale))

    for index, section in enumerate(sections):
        if args.only is None or section.__name__ in args.only:
            print(f"{section.__name__}: {section.__doc__}")
            started = time.process_time()
            section(np.random.default_rng([args.seed, index]), runs, args.data)
            print(f"  ({time.process_time() - started:.0f} s)", flush=True)
    if args.plot:
        policies.plot(np.random.default_rng(args.seed), runs, args.plot)


if __name__ == "__main__":
    main()
