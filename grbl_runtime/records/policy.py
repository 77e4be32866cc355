"""The records of `AGENT/policy`, which every decision reads. They have no payloads, and are never erased."""

from dataclasses import dataclass

from msgspec import field

from grbl_runtime.records.base import Record
from grbl_runtime.values import Json


class PolicyRecord(Record):
    family, indexed = "policy", True


class ConstitutionRecord(PolicyRecord, kw_only=True):
    """A whole text of the constitution."""

    kind = "constitution"

    hash: str
    text: dict[str, Json]
    file: str | None = None
    """A digest of the file that it came from, which stays the same when an upgrade changes a pack's rules."""
    published: bool = False
    """It takes the place of every text that was recorded before it, in every process."""
    restores: int | None = None
    """For a rollback, the number of the revision that it publishes again."""
    ratifies: list[str] = []
    """If this record makes protected text the law, the digests of that text."""
    version: int = 0
    """The number of that ratification."""
    by: str | None = None
    why: str | None = None
    signatures: dict[str, str] = {}
    """By steward."""


class RestrictionRecord(PolicyRecord, kw_only=True):
    """Clauses that a containment or a repair adds. `Restriction` gives the fields their meaning."""

    kind = "restriction"

    name: str = field(name="id")
    rules: list[Json] = []
    limits: list[Json] = []
    vouches: list[Json] = []
    contexts: list[str] | None = None
    expires: float | None = None
    share: float = 1.0


@dataclass(frozen=True, slots=True)
class PublishedClaim:
    """What the evidence says about one version of the system in one region."""

    region: str | None
    system: dict[str, Json]
    contexts: list[str | None]
    state: str
    risk_bound: float
    observations: int
    reasons: list[str]
    bottleneck: str | None
    expires: float


class EnvelopeRecord(PolicyRecord, kw_only=True):
    """The competence envelope that rules read, until the next such record."""

    kind = "envelope"

    cause: str
    regions: str
    """A digest of the regions as they were declared."""
    claims: list[PublishedClaim]
