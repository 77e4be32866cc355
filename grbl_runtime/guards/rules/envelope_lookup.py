"""The published competence envelope, as rules read it.

Invariant: a call is in a qualified region only under a published claim that has not expired, for this very context,
system version and declaration of the regions. Anything else is unknown.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING

from grbl_runtime.guards.schema.regions import Terms, region_of, resolve
from grbl_runtime.ledger.records import in_term
from grbl_runtime.records.policy import EnvelopeRecord, PublishedClaim
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.guards.schema.constitution import Constitution


class State(StrEnum):
    """What the evidence says about a region."""

    QUALIFIED = "qualified"
    FRONTIER = "frontier"
    UNKNOWN = "unknown"
    PROHIBITED = "prohibited"


def version_of(system: Mapping[str, Json]) -> dict[str, str]:
    """The parts of a turn's `system` that a claim depends on. A prompt's declared label stands in for its text."""
    prompt = "prompt" if system.get("prompt_version") is None else "prompt_version"
    return {key: system[key] for key in ("model", prompt, "tools", "evaluators") if system.get(key) is not None}


def declaration(regions: list[Terms]) -> str:
    """Identifies the regions and their terms, whatever their order."""
    return sha256(repr(sorted(map(repr, regions))).encode()).hexdigest()[:32]


class EnvelopeLookup:
    """Gives `envelope` its value. `published` is the latest `envelope` record."""

    def __init__(self, constitution: Constitution, published: EnvelopeRecord | None) -> None:
        self._regions = resolve(constitution.regions)
        self._unnamed = {"prompt_version": constitution.prompt_version}
        self._claims = published.claims if published and published.regions == declaration(self._regions) else []
        self._lookup = lru_cache(maxsize=1024)(self._claims_for)

    def of(self, context: str | None, system: Mapping[str, Json], now: float) -> str:
        """The state of this context, for the system that served the conversation's latest turn."""
        default, claims, lease = self._lookup(context)
        if claims:
            version = version_of(system or self._unnamed)
            for claim in claims:
                if claim.system == version and in_term(claim.expires - lease, claim.expires, now):
                    return claim.state
        return default

    def _claims_for(self, context: str | None) -> tuple[str, list[PublishedClaim], float]:
        """The state without a claim, the claims, and for how long the newest evidence upholds one."""
        terms = region_of(self._regions, context)
        if terms and terms.risk == "prohibited":
            return State.PROHIBITED.value, [], 0
        name, lease = (terms.name, terms.settle + terms.lease) if terms else (None, 0)
        return State.UNKNOWN.value, [c for c in self._claims if c.region == name and context in c.contexts], lease
