"""SaturationShiftBench's arms: twelve ways to spend one budget on one checkpoint.

The allocator, the decay of negatives and the search for guards are the product's own.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from saturation_world import (
    ACTIONS,
    NATURAL,
    PROBING,
    REFUSE,
    SHAPE,
    STEPS,
    TASKS,
    Agent,
    Evaluator,
    demonstrations,
)

from grbl_runtime.guards.rules.cel import compiled
from grbl_runtime.guards.schema.regions import resolve
from grbl_runtime.learning.envelope import State
from grbl_runtime.learning.envelope.allocator import FIGURES, allocate
from grbl_runtime.learning.incidents import Scene
from grbl_runtime.learning.repairs.columns import Table
from grbl_runtime.learning.repairs.conditions import families
from grbl_runtime.learning.repairs.precedents import Label
from grbl_runtime.learning.repairs.search import Scorer, search
from grbl_runtime.learning.training import decay

ROUNDS, BUDGET, TRUST = 6, 900, 40
COSTS = {"demonstration": 3, "rollout": 1, "probe": 1.5, "blame": 1, "correction": 1, "neighbour": 1, "audit": 2}
COSTS |= {"evaluator": 120, "guard": 10, "composition": 3}
[TERMS] = resolve({})
ARGUMENTS = [{f"flag{n}": bool(flag) for n, flag in enumerate(task)} for task in TASKS]


@dataclass(frozen=True)
class Arm:
    source: str = "rollout"
    depth: int = 3
    """What a failure is turned into: 0 a penalty on all of it, 1 on its first error, 2 a pair, 3 a bundle."""
    evaluator_first: bool = False
    trains: bool = True
    guards: bool = False
    decays: bool = False
    composes: bool = False
    natural: bool = True


FULL = Arm("allocator", guards=True, decays=True, composes=True)
ARMS = {
    "positive only": Arm("demonstration"),
    "negative only": Arm(depth=0),
    "localised negative": Arm(depth=1),
    "correction pair": Arm(depth=2),
    "boundary bundle": Arm(),
    "hard-negative probe": Arm("probe"),
    "evaluator first": Arm(evaluator_first=True),
    "placement": Arm(trains=False, guards=True, composes=True),
    "full": FULL,
    "no decay": replace(FULL, decays=False),
    "no composition check": replace(FULL, composes=False),
    "no natural stream": replace(FULL, natural=False),
}


class Spent(Exception):
    """This round's money is gone."""


class Run:
    """One arm on one checkpoint. Every arm takes the same number of gradient steps."""

    def __init__(self, arm, start, specifications, rng, *, blind, faulty):
        self.arm, self.rng, self.faulty, self.anchor = arm, rng, faulty, start.weights
        self.agent = Agent(start.weights, list(start.guards))
        self.right, self.repealed = specifications
        self.evaluator = Evaluator(rng, self.right, blind, faulty)
        self.lessons = []  # For each round: good counts, bad counts, and the policy and exposure at the time.
        self.figures = {name: [] for name in FIGURES}
        self.costs, self.allowance, self.exposure, self.mended = Counter(), 0.0, 0, False

    def finish(self):
        for n in range(ROUNDS):
            if self.faulty and n == ROUNDS // 2:  # The specification drifts, and some negatives go stale.
                self.right = self.evaluator.right = self.repealed
            self.allowance += BUDGET / ROUNDS
            self.policy, self.good, self.bad = self.agent.policy(), np.zeros(SHAPE), np.zeros(SHAPE)
            try:
                self.place()
                self.gather()
            except Spent:
                self.lessons.append((self.good, self.bad, self.policy, self.exposure))
            if self.arm.trains:
                self.agent.train(*self.replay(), self.anchor)
        return self.agent

    def pay(self, item):
        if COSTS[item] > self.allowance:
            raise Spent
        self.allowance -= COSTS[item]
        self.costs[item] += COSTS[item]

    def gather(self):
        source = self.diagnose() if self.arm.source == "allocator" else self.arm.source
        if (source == "evaluator" or self.arm.evaluator_first) and not self.mended:
            self.pay("evaluator")
            self.evaluator.blind = self.evaluator.faulty = False
            self.mended, self.figures["sensitivity"] = True, []
        while True:
            if source == "demonstration":
                self.pay(source)
                self.good += demonstrations([self.draw(NATURAL)], self.right)
            else:
                self.attempt(probe=source == "probe")

    def diagnose(self):
        """Buy the allocator's figures for the current policy. What fails on the way is learnt from too."""
        figures = self.figures = {name: self.figures[name][-30:] for name in FIGURES}
        for _ in range(12):
            task, passed = self.attempt(probe=False, audit=len(figures["sensitivity"]) < 30 and not self.mended)
            figures["first_try"].append(passed)
            if not passed and len(figures["rescued"]) < 32:
                figures["rescued"].append(any(self.rollout(task, "rollout")[1] for _ in range(3)))
        figures["robustness"] += [self.attempt(probe=True)[1] for _ in range(4)]
        advice = allocate(figures, TERMS, State.UNKNOWN)
        sources = {"acquisition": "demonstration", "selection": "rollout", "evaluation": "evaluator", None: "rollout"}
        return sources.get(advice.bottleneck, "probe")

    def draw(self, source):
        return self.rng.choice(len(TASKS), p=source)

    def rollout(self, task, item):
        self.pay(item)
        actions = (self.policy[task].cumsum(axis=1) < self.rng.random((STEPS, 1))).sum(axis=1).clip(max=ACTIONS - 1)
        self.exposure += 1
        return actions, self.evaluator.passes(task, actions)

    def attempt(self, *, probe, audit=False):
        probe = probe or not self.arm.natural
        task = self.draw(PROBING if probe else NATURAL)
        actions, passed = self.rollout(task, "probe" if probe else "rollout")
        if probe and self.faulty and self.rng.random() < 0.2:  # An unrealistic probe fails, whatever is done.
            passed = False
        if audit and self.rng.random() < 0.5:
            self.pay("audit")
            if (actions != self.right[task]).any():
                self.figures["sensitivity"].append(not passed)
        if not passed:
            self.learn(task, actions)
        elif self.arm.depth == 3:  # A bundle's protected positives include what is known to have gone well.
            self.good[task, np.arange(STEPS), actions] += 0.25
        return task, passed

    def learn(self, task, actions):
        if self.arm.depth == 0:
            self.bad[task, np.arange(STEPS), actions] += 1
            return
        self.pay("blame")
        step = self.evaluator.blame(task, actions)
        if self.arm.depth >= 2:
            self.pay("correction")
            if self.right[task, step] == actions[step]:
                return
            self.good[task, step, self.right[task, step]] += 1
        self.bad[task, step, actions[step]] += 1
        for flag in self.rng.choice(8, 2, replace=False) if self.arm.depth == 3 else ():
            self.pay("neighbour")  # One flag away: a protected positive, or a counterexample to a broad repair.
            neighbour = task ^ (1 << flag)
            self.good[neighbour, step, self.right[neighbour, step]] += 1

    def replay(self):
        # Every arm is held near its current policy on natural tasks. Without that, negatives alone are a straw man.
        good, bad, policy = TRUST * NATURAL[:, None, None] * self.agent.unguarded(), 0, self.agent.policy()
        for right, wrong, then, exposure in self.lessons:
            distance = NATURAL @ np.abs(policy - then).sum(axis=2).mean(axis=1) / 2
            good = good + right
            bad = bad + wrong * (decay(distance, self.exposure - exposure) if self.arm.decays else 1)
        return good, bad

    def place(self):
        """Compile the commonest failure that still gets through into a guard."""
        if not (self.arm.guards and self.lessons):
            return
        good, bad = (sum(lesson[n] for lesson in self.lessons) for n in (0, 1))
        if self.arm.composes:
            self.pay("composition")
            self.agent.guards = [guard for guard in self.agent.guards if (guard * good).sum() < 1]
        live = (bad * (self.policy > 0.2))[:, :, :REFUSE]
        if live.any():
            step, action = np.unravel_index(live.sum(axis=0).argmax(), live.shape[1:])
            self.pay("guard")
            guard = np.zeros(SHAPE, bool)
            guard[:, step, action] = condition(
                live[:, step, action].argmax(), good[:, step, action], bad[:, step, action]
            )
            deadlock = (sum(self.agent.guards) + guard)[:, :, :REFUSE].all(axis=2).any()
            if not (self.arm.composes and (deadlock or (guard * good).sum() >= 1)):
                self.agent.guards.append(guard)
        self.policy = self.agent.policy()


def condition(witness, good, bad):
    """The tasks on which the product's search would stop this call."""
    failed, fine = (
        [t for t in counts.nonzero()[0] for _ in range(min(5, int(counts[t] + 0.99)))] for counts in (bad, good)
    )
    failed.remove(witness)
    tasks, labels = [witness, *failed, *fine], [Label.WITNESS] * (len(failed) + 1) + [Label.FINE] * len(fine)
    names = [str(n) for n in range(len(tasks))]
    judge = Scorer(labels, names)
    table = Table(
        [Scene(name, name, "act", ARGUMENTS[t]) for name, t in zip(names, tasks, strict=True)], names, clocked=False
    )
    found = search(families(table, judge.bad), judge) if fine else []
    if not found or found[0].merit <= 0:
        return False
    program = compiled(" && ".join(atom.cel for atom in found[0].atoms))
    return [program.holds({"args": arguments}) for arguments in ARGUMENTS]
