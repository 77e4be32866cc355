"""The regions of the competence envelope: a hierarchy of contexts, and what each must show to be qualified."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from grbl_runtime.guards.schema.base import Duration, Name, Section, Some, is_glob

Risk = Literal["low", "medium", "high", "prohibited"]
Share = Annotated[float, Field(gt=0, lt=1, strict=True)]

TIERS: dict[Risk, dict[str, float]] = {
    "low": {"max_risk": 0.15, "delta": 0.05, "min_coverage": 0.7, "min_observability": 0.9},
    "medium": {"max_risk": 0.05, "delta": 0.05, "min_coverage": 0.8, "min_observability": 0.97},
    "high": {"max_risk": 0.01, "delta": 0.01, "min_coverage": 0.9, "min_observability": 0.995},
}
TIERS["prohibited"] = TIERS["high"]


class Region(Section):
    """A set of contexts that is qualified as one. What it leaves out, it takes from the region around it."""

    contexts: Some[Name] | None = None
    """Exact names or globs. Left out: the context of the region's own name."""
    risk: Risk | None = None
    """Sets the next four figures, unless they are given. Left out: medium."""
    max_risk: Share | None = None
    """The highest acceptable mean loss, weighted by severity."""
    delta: Annotated[float, Field(gt=0, le=0.5, strict=True)] | None = None
    """The chance of ever qualifying a system whose mean loss is above `max_risk`."""
    min_coverage: Share | None = None
    """The share of conversations that the agent must complete usefully, with no person's help."""
    min_observability: Share | None = None
    """The share of conversations that must have an outcome, and a result for every call."""
    acts: bool | None = None
    """Set false if an answer alone is work here. Otherwise a conversation with no successful call is a refusal."""
    evaluators: Some[Name] | None = None
    """The evaluators whose good scores count. Left out: all. A bad score counts whoever gave it."""
    audit: Name | None = None
    """The evaluator that the others are measured against, on the conversations that it also scored."""
    subgroups: tuple[Name, ...] | None = None
    """Keys of `attrs` to search for the worst subgroup. Contexts are always searched."""
    settle: Duration | None = None
    """How long an outcome takes to arrive. Younger conversations count only if they failed."""
    lease: Duration | None = None
    """How long a region stays qualified after its newest evidence. Left out: 7d."""
    regions: dict[Name, Region] = {}
    """The regions inside this one."""


@dataclass(frozen=True, slots=True)
class Terms:
    """A region with everything that it inherits filled in."""

    name: str
    parent: str | None
    contexts: tuple[str, ...]
    risk: Risk
    max_risk: float
    delta: float
    min_coverage: float
    min_observability: float
    acts: bool = True
    evaluators: tuple[str, ...] | None = None
    audit: str | None = None
    subgroups: tuple[str, ...] = ()
    settle: float = 0.0
    lease: float = 7 * 86_400.0


def resolve(regions: Mapping[str, Region]) -> list[Terms]:
    """Every region, each before those inside it. With none declared, all work is one region of medium risk."""
    return list(_walk(regions or {"all": Region(contexts=("*",))}, None, {"risk": "medium", **TIERS["medium"]}))


def region_of(regions: list[Terms], context: str | None) -> Terms | None:
    """The region that a context belongs to: by its exact name, else by the longest glob. No context matches only "*".

    Between globs of one length the stricter region wins, so the order of declaration never matters.
    """
    name = context or ""
    matches = [
        ((not is_glob(pattern), len(pattern), terms.risk == "prohibited", -terms.max_risk, terms.name), terms)
        for terms in regions
        for pattern in terms.contexts
        if pattern == name or (is_glob(pattern) and fnmatchcase(name, pattern))
    ]
    return max(matches, key=lambda match: match[0])[1] if matches else None


def _walk(regions: Mapping[str, Region], parent: str | None, inherited: dict[str, Any]) -> Iterator[Terms]:
    for name, region in regions.items():
        own = {key: value for key, value in region if value is not None and key not in ("contexts", "regions")}
        if inherited["risk"] == "prohibited" and region.risk not in (None, "prohibited"):
            raise ValueError(f'"{name}" lies in a prohibited region, so it cannot be {region.risk}. Move it out')
        settings: dict[str, Any] = inherited | (TIERS[region.risk] if region.risk else {}) | own
        yield Terms(name, parent, region.contexts or (name,), **settings)
        yield from _walk(region.regions, name, settings)


def _distinct(regions: dict[str, Region]) -> dict[str, Region]:
    names: set[str] = set()
    owners: dict[str, str] = {}
    for terms in resolve(regions):
        if terms.name in names:
            raise ValueError(f'two regions are called "{terms.name}". Give each its own name')
        names.add(terms.name)
        for context in terms.contexts:
            if (owner := owners.setdefault(context, terms.name)) != terms.name:
                raise ValueError(f'the context "{context}" is in both "{owner}" and "{terms.name}". Keep it in one')
    return regions


Regions = Annotated[dict[Name, Region], AfterValidator(_distinct)]
