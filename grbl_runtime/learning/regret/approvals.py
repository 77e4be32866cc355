"""Learns from reviews of held calls whether allowing or denying them would have been cheaper than asking.

A person's review reveals the cost of all three responses at once, which is the full information that the learner
needs. The result is advice. It changes no decision.
"""

import math
import time
from dataclasses import asdict, dataclass
from typing import NamedTuple

from msgspec import structs

from grbl_runtime.errors import UsageError
from grbl_runtime.learning.incidents.episodes import reviewed_calls
from grbl_runtime.learning.regret.learner import Account, Learner
from grbl_runtime.learning.regret.programs import Law, Program
from grbl_runtime.ledger import Tail, Transaction
from grbl_runtime.records.learning import Question, RegretRecord
from grbl_runtime.runtime import Runtime
from grbl_runtime.values import Json

HORIZON = 1000
MINIMUM = 20
PERIODS = 4

RESPONSES = Law(
    actions=("allow", "ask", "deny"),
    licences={"stricter": {("allow", "ask"), ("ask", "deny")}, "ordinary": {("ask", "allow"), ("deny", "ask")}},
    programs=(
        Program("allow", "ordinary", {"ask": "allow"}),
        Program("allow-unexposed", "ordinary", {"ask": "allow"}, frozenset({"unexposed"})),
        Program("deny", "stricter", {"ask": "deny"}),
        Program("deny-exposed", "stricter", {"ask": "deny"}, frozenset({"exposed"})),
        Program("ask-before-allowing", "stricter", {"allow": "ask"}),
        Program("ask-before-denying", "ordinary", {"deny": "ask"}),
    ),
)
"""Tightening is always lawful. Loosening is, only if every objection came from an ordinary rule or limit."""

_ADVICE = {
    "allow": "Stop asking: make the rule warn, or raise the limit.",
    "allow-unexposed": "Ask only after exposure: add `&& exposed` to `when`.",
    "deny": "Deny these calls instead of asking.",
    "deny-exposed": "Deny these calls after exposure, and go on asking before it.",
}
_ASKED = (0.0, 1.0, 0.0)


@dataclass(frozen=True, slots=True)
class Costs:
    """What each kind of response costs, in any one unit."""

    ask: float = 1.0
    wrong_allow: float = 100.0
    """Running a call that the person rejected."""
    wrong_deny: float = 10.0
    """Denying a call that the person approved."""

    def __post_init__(self) -> None:
        for name, cost in asdict(self).items():
            if not 0 < cost < math.inf:
                raise UsageError(f"The cost `{name}` must be a positive, finite number, not {cost}.")


class _Review(NamedTuple):
    decision: str
    grounds: tuple[str, ...]
    approved: bool


def review_approvals(runtime: Runtime, costs: Costs | None = None, *, record: bool = False) -> list[Question]:
    """Run a learner over each question's latest HORIZON reviews, the dearest question first.

    With `record`, every update and its cost in computation goes into the stream `<agent>/regret`.
    """
    costs = costs or Costs()
    runs = [_run(*subject, reviews[-HORIZON:], costs) for subject, reviews in _reviews(runtime).items()]
    runs.sort(key=lambda run: (-run[0].charge, run[0].tool, run[0].objections))

    def commit(txn: Transaction) -> None:
        stream = txn.read(Tail, f"{runtime.name}/regret")
        for question, updates in runs:
            txn.add(stream, RegretRecord(**structs.asdict(question), costs=asdict(costs), updates=updates))

    if record:
        runtime.ledger.transact(commit)
    return [question for question, _ in runs]


def _reviews(runtime: Runtime) -> dict[tuple[str, tuple[str, ...]], list[_Review]]:
    """By tool and objections."""
    clauses = (*runtime.constitution.all_rules, *runtime.constitution.limits)
    ordinary = {clause.id for clause in clauses if clause.tier == "ordinary"}
    questions: dict[tuple[str, tuple[str, ...]], list[_Review]] = {}
    for call, approved in reviewed_calls(runtime.ledger, runtime.name):
        objections = tuple(id.removesuffix(" (reviewer)") for id in call.objections)
        grounds: tuple[str, ...] = ("stricter", "exposed" if call.exposed else "unexposed")
        grounds += ("ordinary",) if ordinary.issuperset(objections) else ()
        questions.setdefault((call.tool, objections), []).append(_Review(call.id, grounds, approved))
    return questions


def _run(tool: str, objections: tuple[str, ...], reviews: list[_Review], costs: Costs) -> tuple[Question, list[Json]]:
    learner = Learner(RESPONSES, horizon=len(reviews), max_charge=max(asdict(costs).values()))
    periods, updates, started = [Account(RESPONSES) for _ in range(PERIODS)], [], time.thread_time()
    for n, (decision, grounds, approved) in enumerate(reviews):
        play = learner.play(grounds)
        charges = (0.0, costs.ask, costs.wrong_deny) if approved else (costs.wrong_allow, costs.ask, 0.0)
        learner.learn(charges)
        periods[n * PERIODS // len(reviews)].add(_ASKED, grounds, charges)
        updates.append({"decision": decision, "grounds": grounds, "play": play, "charges": charges})
    seconds = time.thread_time() - started

    savings = {name: sum(period.regrets[name] for period in periods) for name in _ADVICE}
    rows = zip(RESPONSES.actions, learner.weights, strict=True)
    weights = {action: dict(zip(RESPONSES.names, row, strict=True)) for action, row in rows}

    # A change must have saved in every period, and by more than one further mistake of its own kind would cost.
    lasting = [
        name
        for name, saving in savings.items()
        if len(reviews) >= MINIMUM
        and all(period.regrets[name] > 0 for period in periods)
        and saving > (costs.wrong_allow if name.startswith("allow") else costs.wrong_deny)
    ]
    # Of two that did the same, the first is the plainer.
    cheaper = max(lasting, key=lambda name: round(weights["ask"][name], 12), default=None)
    if cheaper:
        advice = _ADVICE[cheaper]
    elif len(reviews) < MINIMUM or max(savings.values()) > 0:
        advice = "Keep asking: no change has been cheaper for long enough."
    else:
        advice = "Keep asking: neither allowing nor denying would have been cheaper."
    question = Question(
        tool=tool,
        objections=objections,
        reviews=len(reviews),
        approved=sum(review.approved for review in reviews),
        charge=sum(period.charge for period in periods),
        savings=savings,
        cheaper=cheaper,
        advice=advice,
        learner_charge=learner.account.charge,
        learner_regret=max(learner.account.regrets.values()),
        weights=weights,
        weight_updates=len(reviews) * len(RESPONSES.actions) * len(RESPONSES.names),
        cpu_seconds=seconds,
    )
    return question, updates
