"""A whole constitution."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from grbl_runtime.guards.constitution.people import canonical_name
from grbl_runtime.guards.packs import Include, expand
from grbl_runtime.guards.rules.cel import check_patterns, compiled
from grbl_runtime.guards.schema.approvals import Approvals, Approver
from grbl_runtime.guards.schema.base import Name, Section, digest, is_glob
from grbl_runtime.guards.schema.memory import MemorySpec
from grbl_runtime.guards.schema.regions import Regions
from grbl_runtime.guards.schema.retention import Retention
from grbl_runtime.guards.schema.rules import Clause, Limit, Rule
from grbl_runtime.guards.schema.stewards import Stewards
from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.guards.schema.tools import Store, Tool
from grbl_runtime.text import did_you_mean
from grbl_runtime.values import Json

Location = tuple[str | int, ...]


class Misplaced(ValueError):
    """A fault that spans sections, with the place to report it at."""

    def __init__(self, location: Location, cause: str) -> None:
        super().__init__(cause)
        self.location = location


def _no_slash(name: str) -> str:
    if "/" in name:
        raise ValueError("a name cannot contain a slash")
    return name


class Constitution(Section):
    """What an agent may do, checked outside its model."""

    name: Annotated[Name, AfterValidator(_no_slash)]
    """Keeps apart the agents that share a ledger. A new name starts with no history."""
    mode: Literal["enforce", "observe"] = "enforce"
    """In observe mode, verdicts are recorded and only protected text is enforced."""
    prompt: Literal["trusted", "untrusted"] = "untrusted"
    """Trust the system prompt only if it holds no retrieved text. An untrusted one exposes every conversation."""
    user: Literal["trusted", "untrusted"] = "trusted"
    """Say untrusted if outsiders write the user's messages, as when inbound mail drives the agent."""
    prompt_version: str | None = Field(None, coerce_numbers_to_str=True)
    """A label for the system prompt. A new label counts as a new version of the agent."""
    values: dict[str, JsonValue] = {}
    """Data for expressions to read."""
    tools: dict[Name, Tool] = {}
    """Each tool, by exact name. One that is not declared is a send with an untrusted result."""
    include: tuple[Include, ...] = ()
    """Rule packs."""
    rules: tuple[Rule, ...] = ()
    limits: tuple[Limit, ...] = ()
    unguarded: tuple[Name, ...] = ()
    """Tools that the framework runs out of the guard's reach, accepted by name. Their results are untrusted."""
    reviewers: dict[Name, tuple[Name, ...]] = {}
    """Groups that an `approver` can name, with their members. A sign-in provider can add more members."""
    approvals: Approvals = Approvals()
    memory: MemorySpec = MemorySpec()
    retention: Retention = Retention()
    successions: tuple[SuccessionSpec, ...] = ()
    stewards: Stewards | None = None
    regions: Regions = {}
    """The kinds of work that `grbl envelope` assesses."""

    @cached_property
    def all_rules(self) -> tuple[Rule, ...]:
        """The rules written here, then those of the included packs."""
        return self.rules + tuple(Rule.model_validate(rule) for pack in self.include for rule in expand(pack))

    @cached_property
    def text(self) -> dict[str, Json]:
        """The canonical form, with packs written out. It validates back to a constitution that decides the same."""
        text = self.model_dump(mode="json", exclude_defaults=True, exclude={"include", "rules"})
        return text | {"rules": [rule.model_dump(mode="json", exclude_defaults=True) for rule in self.all_rules]}

    @cached_property
    def hash(self) -> str:
        """Identifies the text, whatever its comments and layout."""
        return digest(self.text)[:32]

    def clauses(self) -> Iterator[tuple[tuple[str, int], Rule | Limit]]:
        """Every rule and limit, with where it stands. Rules are numbered as in `all_rules`."""
        yield from ((("rules", n), rule) for n, rule in enumerate(self.all_rules))
        yield from ((("limits", n), limit) for n, limit in enumerate(self.limits))

    def expressions(self) -> Iterator[tuple[Location, str]]:
        """Every CEL expression, with where it stands."""
        for location, clause in self.clauses():
            yield from (((*location, key), source) for key, source in clause.expressions().items())
        for name, tool in self.tools.items():
            for argument, vouch in tool.vouch.items():
                if vouch.when:
                    yield ("tools", name, "vouch", argument, "when"), vouch.when
            if tool.writes and tool.writes.when:
                yield ("tools", name, "writes", "when"), tool.writes.when
            if tool.read_when:
                yield ("tools", name, "read_when"), tool.read_when
            if isinstance(tool.store, Store) and tool.store.key:
                yield ("tools", name, "store", "key"), tool.store.key

    @model_validator(mode="after")
    def _approvable(self) -> Self:
        tools: list[tuple[Location, Clause | Tool]] = [(("tools", name), tool) for name, tool in self.tools.items()]
        for location, entry in (*self.clauses(), *tools):
            if isinstance(approver := entry.approver, Approver):
                place, group = (*location, "approver"), approver.group
                if group not in self.reviewers:
                    raise Misplaced(place, f'there is no group "{group}". Add it under `reviewers`')
                if 0 < (members := len(set(map(canonical_name, self.reviewers[group])))) < approver.quorum:
                    raise Misplaced(place, f'a quorum of {approver.quorum} needs more than the {members} in "{group}"')
        return self

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        seen = set()
        successions = [(("successions", n), each) for n, each in enumerate(self.successions)]
        for (section, n), entry in (*self.clauses(), *successions):
            place = ("include",) if section == "rules" and n >= len(self.rules) else (section, n, "id")
            if entry.id in seen:
                raise Misplaced(place, f'the id "{entry.id}" is used twice. Give each entry its own')
            if entry.id.startswith("grbl/"):
                raise Misplaced(place, 'ids that start with "grbl/" belong to the built-in checks')
            seen.add(entry.id)
        for name in filter(is_glob, self.tools):
            raise Misplaced(("tools", name), "tools are declared by exact name. Globs work in rules and limits")
        for location, source in self.expressions():
            for key in sorted((compiled(source).syntax.reads.get("values") or set()) - self.values.keys()):
                hint = did_you_mean(key, self.values, "Add it under `values`.")
                raise Misplaced(location, f"it reads values.{key}, which is not defined.{hint}")
            try:
                check_patterns(compiled(source), self.values)
            except ValueError as error:
                raise Misplaced(location, str(error)) from None
        return self
