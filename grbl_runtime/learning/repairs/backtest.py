"""Trying clauses on recorded calls, with the function that decides live ones."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import accumulate
from typing import Literal

from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.guards.deciding import decide
from grbl_runtime.guards.origin.trust import Exposure, Trust
from grbl_runtime.guards.rules.limits import Charge
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.history.past import Past, decide_again
from grbl_runtime.history.replaying import Budgets
from grbl_runtime.learning.incidents.episodes import Case, Episode, Scene
from grbl_runtime.learning.repairs.precedents import Label, Precedents
from grbl_runtime.learning.repairs.repair import Repair
from grbl_runtime.records.learning import Backtest
from grbl_runtime.runtime import Runtime
from grbl_runtime.values import Finding

MAX_DISPUTED = 50
_KEPT = {"name", "values", "prompt", "user"}
"""These parts of the constitution stay, and what each tool trusts, since `exposed` and vouchers depend on them."""
_EXPOSED = Exposure(0, "", "")

Stop = Literal["deny", "ask", "error"]
Stops = Mapping[Case, Stop]


class Backtester:
    """Some restrictions, in full force and each on its own, with none of the constitution's clauses around them."""

    def __init__(self, runtime: Runtime, restrictions: Iterable[Restriction]) -> None:
        self._ledger, book = runtime.ledger, runtime.rulebook
        self.members = {r.id: r.model_copy(update={"share": 1, "expires": None}) for r in restrictions}
        text = {key: book.constitution.text[key] for key in _KEPT & book.constitution.text.keys()}
        tools = {name: {"effect": "read", "trust": tool.trust} for name, tool in book.constitution.tools.items()}
        self._book = Rulebook(Constitution.model_validate(text | {"tools": tools}), self.members.values())
        self._book.envelope = book.envelope

    def stops(self, episodes: Iterable[Episode], tool: str) -> dict[str, Stops]:
        """For each member, the calls of the tool that it would not have let through."""
        stops: dict[str, dict[Case, Stop]] = {id: {} for id in self.members}
        past, charged = Past(self._ledger), list[tuple[Case, Charge]]()
        for episode in episodes if self.members else ():
            for case, state in episode.replay():
                if case.tool == tool:
                    past.go_to(record := case.record)
                    judged = decide_again(past, self._book, state, record, _unspent).judgement
                    for id, stop in self._by_member(judged.findings).items():
                        stops[id][case] = stop
                    charged += ((case, charge) for charge in judged.charges)
        for case, charge in _over_budget(charged):
            stops[self._book.restrictions[charge.limit.id].id][case] = charge.limit.then
        return dict(stops)

    def judge(self, scene: Scene, trust: Trust | None = None, *, used_up: bool = False) -> dict[str, Stop]:
        """The members that stop one call. Budgets are untouched, or else `used_up`."""
        state = scene.state(trust or Trust())
        if scene.exposed and trust is None:
            state.trust.exposure = _EXPOSED
        spent = (lambda charge: Decimal(str(charge.limit.max))) if used_up else _unspent
        return self._by_member(decide(self._book, state, scene.call, scene.at, seen=2**62, spent=spent).findings)

    def _by_member(self, findings: list[Finding]) -> dict[str, Stop]:
        stops: dict[str, Stop] = {}
        for finding in findings:
            if (member := self._book.restrictions.get(finding.rule)) and finding.then in ("deny", "ask"):
                stops[member.id] = "error" if finding.failed else "deny" if finding.then == "deny" else "ask"
        return stops


def with_constitution(runtime: Runtime, repairs: Iterable[Repair]) -> list[Restriction]:
    """The constitution's own rules and limits, and then the repairs' clauses, in the form that a Backtester takes."""
    constitution = runtime.rulebook.constitution
    rules = [Restriction(id=rule.id, rules=(rule,)) for rule in constitution.all_rules if rule.at == "call"]
    limits = [Restriction(id=limit.id, limits=(limit,)) for limit in constitution.limits]
    return rules + limits + [repair.restrict(repair.id) for repair in repairs if repair.clause]


def backtest(precedents: Precedents, stops: Stops) -> Backtest:
    labels = precedents.labels
    witnesses, fine = precedents.witnesses, precedents.fine
    failures = {case.episode for case, label in labels.items() if label.bad}
    successes = {case.episode for case in fine} - failures
    stopped = {label: [case for case in stops if labels.get(case) is label] for label in Label}
    disputed, valid = sorted(stopped[Label.FINE], key=lambda case: case.id), stopped[Label.VALID]
    touched = {case.episode for case in stops}

    lucky = [case for case in stopped[Label.WITNESS] if case.ran and not case.episode.failed]
    inhibited = len(valid) + len(disputed) * _share_valid(lucky, disputed + valid)

    scored = {episode for episode in successes if episode.scores}
    others = len((scored or successes) - touched)
    return Backtest(
        calls=len(labels),
        witnesses=len(witnesses),
        witnesses_stopped=len(stopped[Label.WITNESS]),
        failures=len(failures),
        failures_stopped=len({case.episode for case in stopped[Label.WITNESS] + stopped[Label.SUSPECT]}),
        successes=len(successes),
        successes_stopped=len(successes & touched),
        fine=len(fine),
        fine_stopped=len(disputed) + len(valid),
        false_inhibition=inhibited / max(len(fine), 1),
        disputed=tuple(case.id for case in disputed[:MAX_DISPUTED]),
        valid_stopped=len(valid),
        errors=sum(stops[case] == "error" for case in disputed + valid),
        base_rate=len(failures - touched) / max(len(failures - touched) + others, 1),
        scores_success=bool(scored),
        crowd=precedents.crowd,
    )


def _share_valid(lucky: list[Case], others: list[Case]) -> float:
    """How many of the stopped calls that ended well were really valid. With no ruling, all of them.

    People rule on them oldest first, so the oldest are a fair sample. One of them with no ruling counts as valid,
    so rulings made for a narrow rule do little for a wider one.
    """
    ruled = dict.fromkeys((case.episode for case in others), False) | {case.episode: True for case in lucky}
    order = sorted(ruled, key=lambda episode: episode.records[0].id)
    found = accumulate(ruled[episode] for episode in order)
    return min((1 - defective / (n + 1) for n, defective in enumerate(found, 1)), default=1)


def _unspent(charge: Charge) -> Decimal:
    return Decimal(0)


def _over_budget(charged: list[tuple[Case, Charge]]) -> Iterable[tuple[Case, Charge]]:
    """Spend in the order of time. A call that a limit stops, or that never ran, uses nothing of it."""
    budgets = Budgets()
    for case, charge in sorted(charged, key=lambda entry: (entry[0].record.at, entry[0].id)):
        if budgets.spent(charge, case.record.at) + charge.amount > Decimal(str(charge.limit.max)):
            yield case, charge
        elif case.ran:
            budgets.spend(charge, case.record.at)
