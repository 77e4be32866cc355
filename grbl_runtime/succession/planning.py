"""How long a succession will take, and what it will cost, before it starts.

The forecast follows the typical path of the ladder: each bet grows by its expected logarithm, at the share of traffic
that the rung then carries. Scores are taken to be 0 or 1, which is the slowest case for a given mean.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.succession.evidence import ALPHAS, BETS, TOP, Ladder, contrast, paired, unpaired
from grbl_runtime.succession.silence import LEAST_RATIO

HORIZON = 10_000_000
"""A rung that takes more observed conversations than this is taken to be out of reach."""

Fraction = Annotated[float, Field(ge=0, le=1)]
Money = Annotated[float, Field(ge=0)]


class Traffic(BaseModel):
    """What a forecast assumes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    per_day: float = Field(gt=0)
    """Conversations a day, over all contexts."""
    gain: float = Field(ge=-1, le=1)
    """The successor's mean score less the incumbent's."""
    score: Fraction = 0.7
    """The incumbent's mean score."""
    rated: float = Field(default=1, gt=0, le=1)
    """The fraction of conversations that get a score."""
    differ: Fraction = 0.2
    """With shadows: the fraction of conversations on which the two models score differently."""
    contexts: int = Field(default=1, ge=1)
    """How many equal parts the traffic falls into."""
    incumbent_cost: Money | None = None
    successor_cost: Money | None = None
    evaluation_cost: Money = 0
    """Each of the three for one conversation."""


@dataclass(frozen=True, slots=True)
class Milestone:
    """When the successor typically reaches a share of traffic, counted over all contexts."""

    share: float
    conversations: int
    days: float
    extra_cost: float | None
    """Over serving them all with the incumbent alone. Below zero, it is a saving."""


@dataclass(frozen=True, slots=True)
class Plan:
    rungs: list[Milestone]
    """Those within reach."""
    notes: list[str]


def declared(constitution: Constitution, id: str | None) -> SuccessionSpec:
    """The succession with this id, or the only one. Raises UsageError."""
    specs = [spec for spec in constitution.successions if id in (None, spec.id)]
    if len(specs) != 1:
        names = ", ".join(spec.id for spec in constitution.successions) or "none"
        problem = "Name one succession" if id is None else f'There is no succession "{id}"'
        raise UsageError(f"{problem}. The constitution declares: {names}.")
    return specs[0]


def plan(spec: SuccessionSpec, **assumed: float | None) -> Plan:
    """The median course of a succession, given the fields of `Traffic`. Raises UsageError for impossible ones."""
    try:
        traffic = Traffic.model_validate(assumed)
    except ValidationError as error:
        raise UsageError(" ".join(f"{fault['loc'][0]}: {fault['msg']}." for fault in error.errors())) from None
    if not 0 <= traffic.score + traffic.gain <= 1 + 1e-9:
        raise UsageError(f"A score of {traffic.score:g} and a gain of {traffic.gain:g} do not sum to a score up to 1.")
    rungs, notes = list(_milestones(spec, traffic)), []
    if len(rungs) < TOP:
        if traffic.gain + spec.margin <= 0:
            advice = "A successor that is no better needs a `margin`."
        elif traffic.rated < 1 and spec.missing == "worst":
            advice = "Missing scores count against the successor. See `missing`."
        else:
            advice = "The gain is too small to show. A `margin` would help."
        notes.append(f"The top rung is out of reach. {advice}")
    if rungs:
        notes.append("These are medians. About one run in ten takes twice as long.")
    if rungs and rungs[0].extra_cost is None:
        notes.append("For the cost, give --cost, or --tokens and both models' prices under `models`.")
    if spec.shadowed and _observed(spec, traffic) < spec.shadow.sample:
        notes.append(f"shadow.per_hour lets only {_observed(spec, traffic):.0%} of conversations be shadowed.")
    return Plan(rungs, notes)


def _milestones(spec: SuccessionSpec, traffic: Traffic) -> Iterator[Milestone]:
    ladders = 1 if spec.pooled or spec.inherit else traffic.contexts
    scale = ladders / _observed(spec, traffic)
    """Conversations in all for each one that a ladder observes."""
    # One silent conversation holds back those after it until its deadline.
    waits = not spec.shadowed and traffic.rated < 1
    lag = spec.deadline / 86_400 * traffic.per_day / scale if waits else 0.0
    growth = cache(lambda share: _growth(spec, traffic, share))

    weights = 1 / ladders if spec.familywise else 1, 1
    wealths = [[0.0] * len(BETS) for _ in growth(spec.probe or 0.0)]
    assigned: deque[tuple[float, float, float]] = deque()
    rung, count, by_successor = 0, 0.0, 0.0
    while rung < TOP and count < HORIZON:
        share, step = max(Ladder(rung).share(spec.floor), spec.probe or 0.0), max(1.0, count / 200)
        count, by_successor = count + step, by_successor + step * share
        assigned.append((count + lag, step, share))
        while assigned and assigned[0][0] <= count:
            _, size, then = assigned.popleft()
            for wealth, rates in zip(wealths, growth(then), strict=True):
                wealth[:] = [w + size * rate for w, rate in zip(wealth, rates, strict=True)]
        evidence = min(Ladder(log_wealth=w, weight=part).evidence for w, part in zip(wealths, weights, strict=False))
        while rung < TOP and evidence >= 1 / ALPHAS[rung]:
            rung += 1
            total = count * scale
            cost = _extra_cost(spec, traffic, count * ladders, total, by_successor / count)
            yield Milestone(Ladder(rung).share(spec.floor), round(total), total / traffic.per_day, cost)


def _observed(spec: SuccessionSpec, traffic: Traffic) -> float:
    return 1.0 if not spec.shadowed else min(spec.shadow.sample, spec.shadow.per_hour * 24 / traffic.per_day)


def _growth(spec: SuccessionSpec, traffic: Traffic, share: float) -> list[list[float]]:
    """Each bet's expected growth in one conversation: on the scores and, where it is checked, the response rate."""
    outcomes = list(_shadowed(spec, traffic) if spec.shadowed else _live(spec, traffic, share))
    return [
        [sum(chance * math.log1p(bet * xs[n]) for chance, *xs in outcomes) for bet in BETS]
        for n in range(2 if spec.missing == "ignore" else 1)
    ]


def _shadowed(spec: SuccessionSpec, traffic: Traffic) -> Iterator[tuple[float, float, float]]:
    """Each outcome of a pair: its chance, and its observations of the scores and of the response rates."""
    differ = max(traffic.differ, abs(traffic.gain))
    for chance, *scores in ((differ + traffic.gain) / 2, 1, 0), ((differ - traffic.gain) / 2, 0, 1), (1 - differ, 1, 1):
        yield chance * traffic.rated, paired(scores[0], scores[1], spec.margin).x, 1 - LEAST_RATIO
    silent = None if isinstance(spec.missing, str) else spec.missing
    yield 1 - traffic.rated, 0 if spec.missing == "ignore" else paired(silent, silent, spec.margin).x, 0


def _live(spec: SuccessionSpec, traffic: Traffic, share: float) -> Iterator[tuple[float, float, float]]:
    """The same for a conversation that one model answers."""
    silent = None if isinstance(spec.missing, str) else spec.missing
    baseline = traffic.score + share * traffic.gain
    if silent is not None:
        baseline += (1 - traffic.rated) * (silent - baseline)
    for new, good, rated in product((True, False), repeat=3):
        parts = (new, share), (good, traffic.score + new * traffic.gain), (rated, traffic.rated)
        score = good if rated else silent
        x = unpaired(score, by_successor=new, probability=share, baseline=baseline, margin=spec.margin).x
        rates = contrast((1, -LEAST_RATIO), rated if new else None, None if new else rated, share, traffic.rated)
        yield math.prod(p if is_so else 1 - p for is_so, p in parts), x * (rated or spec.missing != "ignore"), rates


def _extra_cost(spec: SuccessionSpec, traffic: Traffic, observed: float, total: float, share: float) -> float | None:
    old, new = traffic.incumbent_cost, traffic.successor_cost
    if old is None or new is None:
        return None
    shadows = observed * (share * old + (1 - share) * new + 2 * traffic.evaluation_cost) if spec.shadowed else 0
    return total * share * (new - old) + shadows
