"""How restrictions bear on one another, judged on the record.

Verdicts never depend on the order of clauses. What can go wrong is that together they leave no way to do a task, and
that shows only in the whole set: any two of three may be harmless. So the whole set is tried on the workflows that once
succeeded, in any order of their calls, and if none can be finished it is cut down to the members at fault.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, permutations
from typing import Literal

from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.schema.base import names_tool
from grbl_runtime.learning.incidents.episodes import Case, Earlier, Episode, Scene
from grbl_runtime.learning.repairs.backtest import Backtester, Stops
from grbl_runtime.learning.repairs.columns import literal
from grbl_runtime.learning.repairs.precedents import Precedents
from grbl_runtime.records.conversation import ResultRecord
from grbl_runtime.text import listed

MAX_WORKFLOWS = 40
MAX_STEPS = 40
MAX_ORDERS = 100
"""Partial orders tried for one workflow."""


@dataclass(frozen=True, slots=True)
class Relation:
    kind: Literal["deadlock", "redundant", "subsuming", "order-sensitive"]
    members: tuple[str, ...]
    """Ids of repairs, and of the constitution's rules and limits. The first is the redundant or subsuming one."""
    detail: str


def relations(tester: Backtester, record: Iterable[Precedents], repairs: Collection[str]) -> list[Relation]:
    """All that involve one of the `repairs`, deadlocks first."""
    found: list[Relation] = []
    for precedents in record:
        stops = tester.stops(precedents.episodes, precedents.tool)
        found += chain(
            deadlocks(tester, precedents, stops), overlaps(stops, repairs), dependencies(tester.members, stops)
        )
    distinct = {(r.kind, r.members): r for r in reversed(found) if any(id in repairs for id in r.members)}
    return sorted(distinct.values(), key=lambda relation: (relation.kind != "deadlock", relation.members))


def overlaps(stops: Mapping[str, Stops], repairs: Collection[str]) -> Iterator[Relation]:
    """Repairs that add nothing to the other members, and that cover all of another."""
    calls = {id: stopped.keys() for id, stopped in stops.items() if stopped}
    for id in (id for id in calls if id in repairs):
        others = {other: found for other, found in calls.items() if other != id and found & calls[id]}
        if not calls[id] - set[Case]().union(*others.values()):
            whole = [other for other, found in others.items() if calls[id] <= found][:1] or list(others)
            yield Relation("redundant", (id, *whole), f"{id} stops nothing beyond {listed(whole)}.")
        for other in (other for other, found in others.items() if found < calls[id]):
            yield Relation("subsuming", (id, other), f"{id} stops all that {other} does, and more.")


def dependencies(members: Mapping[str, Restriction], stops: Mapping[str, Stops]) -> Iterator[Relation]:
    """Pairs in which what one lets run changes what the other decides later."""
    for (id, one), (other_id, other) in permutations(members.items(), 2):
        tools = [tool for scope in _scopes(other) for tool in scope or ()]
        conditions = "\n".join(rule.when.replace("'", '"') for rule in one.rules)
        if read := [tool for tool in tools if f"({literal(tool)}" in conditions]:
            detail = f"{id} reads earlier calls of {read[0]}, which {other_id} can stop."
        elif one.limits and stops.get(id, {}).keys() & stops.get(other_id, {}).keys():
            detail = f"Calls that {other_id} stops leave more of {id}'s budget."
        else:
            continue
        yield Relation("order-sensitive", (id, other_id), detail)


def deadlocks(tester: Backtester, precedents: Precedents, stops: Mapping[str, Stops]) -> Iterator[Relation]:
    """For each context, a smallest set of members under which no recorded success with this tool can be repeated."""
    denied = {case for stopped in stops.values() for case, stop in stopped.items() if stop != "ask"}
    by_context: dict[str | None, list[Case]] = {}
    for case in precedents.fine:
        by_context.setdefault(case.episode.context, []).append(case)
    for context, cases in by_context.items():
        workflows = [_Workflow(tester, episode) for episode in _varied(cases, denied, stops)]

        def stuck(members: Collection[str], workflows: Sequence[_Workflow] = workflows) -> bool:
            return not any(workflow.possible(members) for workflow in workflows)

        culprits = list(tester.members)
        if stuck(culprits):
            for id in tester.members:
                if stuck(rest := [other for other in culprits if other != id]):
                    culprits = rest
            where = f" in {context}" if context else ""
            detail = f"Under {listed(culprits)}, no recorded way to use {precedents.tool}{where} is left."
            yield Relation("deadlock", tuple(culprits), detail)


def bearing_on(tool: str, members: Sequence[Restriction]) -> list[Restriction]:
    return [member for member in members if any(names_tool(scope, tool) for scope in _scopes(member))]


class _Workflow:
    """The calls of one successful conversation, free to run in any order."""

    def __init__(self, tester: Backtester, episode: Episode) -> None:
        self._tester, self._episode = tester, episode
        self._tried: dict[tuple[int, tuple[int, ...]], set[str]] = {}

    def possible(self, members: Collection[str]) -> bool:
        """Whether each of its tools can run at least once. An `ask` leaves a way, through a reviewer."""
        steps = self._steps
        goal, seen = {scene.tool for scene, _ in steps}, set[frozenset[int]]()
        pending: list[tuple[int, ...]] = [()]
        while pending and len(seen) < MAX_ORDERS:
            done = pending.pop()
            if {steps[n][0].tool for n in done} == goal:
                return True
            if frozenset(done) not in seen:
                seen.add(frozenset(done))
                free = [n for n in range(len(steps)) if n not in done and self._deniers(n, done).isdisjoint(members)]
                pending += ((*done, n) for n in reversed(free))
        return False

    @cached_property
    def _steps(self) -> list[tuple[Scene, Earlier]]:
        """Each call as it was proposed, and as later ones would see it."""
        episode = self._episode
        ran = islice(episode.scenes({case for case in episode.cases.values() if case.ran}), MAX_STEPS)
        results = {r.decision: structure(r.payload.get("result")) for r in ResultRecord.among(episode.records)}
        return [(scene, Earlier(scene.tool, dict(scene.args), results.get(scene.id))) for _, scene in ran]

    def _deniers(self, n: int, done: tuple[int, ...]) -> set[str]:
        if (n, done) not in self._tried:
            scene = replace(self._steps[n][0], history=tuple(self._steps[m][1] for m in done))
            self._tried[n, done] = {id for id, stop in self._tester.judge(scene).items() if stop != "ask"}
        return self._tried[n, done]


def _varied(cases: Sequence[Case], denied: Collection[Case], stops: Mapping[str, Stops]) -> list[Episode]:
    """A few conversations for each combination of members that stop a call, those that none stops first."""
    kinds: dict[tuple[object, ...], list[Episode]] = {}
    tools = {e: frozenset(case.tool for case in e.cases.values()) for e in {case.episode for case in cases}}
    for case in sorted(cases, key=lambda case: case in denied):
        stoppers = [id for id, stopped in stops.items() if case in stopped] if case in denied else []
        kinds.setdefault((*stoppers, tools[case.episode]), []).append(case.episode)
    ranked = (episodes[n] for n in range(MAX_WORKFLOWS) for episodes in kinds.values() if n < len(episodes))
    return list(dict.fromkeys(ranked))[:MAX_WORKFLOWS]


def _scopes(member: Restriction) -> list[tuple[str, ...] | None]:
    return [clause.tools for clause in (*member.rules, *member.limits)] + [(vouch.tool,) for vouch in member.vouches]
