"""A constitution made ready to decide with: per tool, only its clauses, fused into few expressions."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from grbl_runtime.caching import cached_property
from grbl_runtime.guards.constitution.restrictions import ExtraVouch, Restriction
from grbl_runtime.guards.rules.cel import Program, compiled
from grbl_runtime.guards.rules.envelope_lookup import EnvelopeLookup
from grbl_runtime.guards.schema.base import is_glob, names_tool
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.rules import Limit, Rule
from grbl_runtime.guards.schema.tools import Tool
from grbl_runtime.records.policy import EnvelopeRecord

UNDECLARED = Tool()
_FUSED = 24


class Group(NamedTuple):
    """Rules, and an expression that is false only if none of them matches or fails."""

    any_match: Program | None
    rules: Sequence[Rule]


class Plan(Struct, frozen=True):
    """All that bears on one tool."""

    tool: Tool
    at_call: list[Group]
    at_result: list[Group]
    limits: list[Limit]
    vouches: list[ExtraVouch]
    reads: frozenset[str]
    """The variables that any of it may read, and "history" if it may read that."""

    @property
    def may_ask(self) -> bool:
        """False if no call of the tool is ever held."""
        clauses: list[Rule | Limit] = [*self.limits, *(rule for group in self.at_call for rule in group.rules)]
        vouched = self.tool.effect != "read" or self.tool.vouch or self.vouches
        return bool(vouched) or any(clause.then == "ask" for clause in clauses)


class Rulebook:
    """The constitution in force, with what the policy stream adds to it."""

    def __init__(
        self,
        constitution: Constitution,
        restrictions: Iterable[Restriction] = (),
        envelope: EnvelopeRecord | None = None,
    ) -> None:
        self.constitution = constitution
        self.envelope = EnvelopeLookup(constitution, envelope)
        self.enforcing = constitution.mode == "enforce"
        added = list(restrictions)
        self.restrictions = {id: restriction for restriction in added for id in restriction.clause_ids}
        """The restriction that each added clause belongs to."""
        self.rules = {rule.id: rule for rule in (*constitution.all_rules, *(c for r in added for c in r.rules))}
        self.limits = {limit.id: limit for limit in (*constitution.limits, *(c for r in added for c in r.limits))}
        self._vouches = [vouch for restriction in added for vouch in restriction.vouches]
        self.plan = lru_cache(maxsize=16_384)(self._plan)

    @cached_property
    def at_answer(self) -> list[Group]:
        return _groups([rule for rule in self.rules.values() if rule.at == "answer"])

    @cached_property
    def _rules_by_tool(self) -> dict[str | None, list[Rule]]:
        """Rules under each exact name; under None, those with a glob or no `tools`."""
        index: dict[str | None, list[Rule]] = {}
        for rule in self.rules.values():
            for name in set(rule.tools) if rule.tools and not any(map(is_glob, rule.tools)) else [None]:
                index.setdefault(name, []).append(rule)
        return index

    def _plan(self, name: str) -> Plan:
        tool = self.constitution.tools.get(name, UNDECLARED)
        general = (rule for rule in self._rules_by_tool.get(None, ()) if names_tool(rule.tools, name))
        rules = [rule for rule in (*self._rules_by_tool.get(name, ()), *general) if rule.at != "answer"]
        limits = [limit for limit in self.limits.values() if names_tool(limit.tools, name)]
        vouches = [vouch for vouch in self._vouches if vouch.tool == name]
        simple = not (limits or vouches or tool.vouch or tool.store or tool.read_when or tool.writes)
        reads = frozenset(v for rule in rules for v in compiled(rule.when).needs) if simple else EVERYTHING
        at_call, at_result = ([rule for rule in rules if rule.at == at] for at in ("call", "result"))
        return Plan(tool, _groups(at_call), _groups(at_result), limits, vouches, reads)


EVERYTHING = frozenset({"now", "envelope", "history"})


def _groups(rules: list[Rule]) -> list[Group]:
    rules = sorted(rules, key=lambda rule: rule.id)
    chunks = [rules[start : start + _FUSED] for start in range(0, len(rules), _FUSED)]
    return [Group(_fuse(tuple(rule.when for rule in chunk)), chunk) for chunk in chunks]


@lru_cache(maxsize=16_384)
def _fuse(sources: tuple[str, ...]) -> Program | None:
    return Program.any_of([compiled(source) for source in sources]) if len(sources) > 1 else None
