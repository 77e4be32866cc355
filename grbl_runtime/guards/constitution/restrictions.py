"""Restrictions that the policy stream adds to the constitution: containments, and repairs. They never loosen."""

from hashlib import blake2b
from typing import NamedTuple

from grbl_runtime.guards.schema.base import Name, Section
from grbl_runtime.guards.schema.rules import Limit, Rule
from grbl_runtime.guards.schema.tools import Vouch
from grbl_runtime.ledger import CLOCK_SKEW
from grbl_runtime.ledger.records import in_term
from grbl_runtime.records.policy import RestrictionRecord
from grbl_runtime.values import Call


class ExtraVouch(Section):
    """A voucher that an argument needs besides whatever the constitution asks for."""

    id: Name
    tool: Name
    argument: Name
    vouch: Vouch


class Restriction(Section):
    """The facts of a `restriction` record. A later one with the same id replaces it; without a clause, it lifts it."""

    id: Name
    rules: tuple[Rule, ...] = ()
    limits: tuple[Limit, ...] = ()
    vouches: tuple[ExtraVouch, ...] = ()
    contexts: tuple[str, ...] | None = None
    expires: float | None = None
    share: float = 1
    """The fraction of conversations in which it is enforced. In the others its verdicts are only recorded."""
    disputed: tuple[float, float] | None = None
    """Its start and end, if clocks that were behind have cut it short. They may be the wrong ones. It is not stored."""

    @property
    def clause_ids(self) -> list[str]:
        return [rule.id for rule in self.rules] + [limit.id for limit in self.limits] + [v.id for v in self.vouches]

    def end(self, now: float) -> float | None:
        """When it expires, for a clock that shows `now`."""
        return self.disputed[1] if self.disputed and in_term(*self.disputed, now) else self.expires

    def applies(self, call: Call, now: float) -> bool:
        end = self.end(now)
        return (self.contexts is None or call.context in self.contexts) and (end is None or now < end)

    def enforced_in(self, conversation: str) -> bool:
        """A conversation keeps its side for good, and stays enforced when the share grows."""
        draw = blake2b(f"{self.id}\n{conversation}".encode(), digest_size=8).digest()
        return int.from_bytes(draw) < self.share * 2**64


class Term(NamedTuple):
    """The time for which a restriction was put in force.

    A host whose clock is behind the start cannot tell which of the two clocks is wrong, so it goes on enforcing. It
    publishes the restriction again, to date the dispute. If that lasts for the whole term, the start was wrong, and the
    restriction has had its time. A budget treats a charge from the future in the same way.
    """

    record: RestrictionRecord
    start: float
    end: float
    disputed_since: float | None = None

    def after(self, record: RestrictionRecord) -> "Term":
        """The same term, once the restriction has been published again."""
        since = self.disputed_since or (record.at if self._is_ahead_of(record.at) else None)
        return self._replace(record=record, disputed_since=since)

    def correction(self, now: float) -> RestrictionRecord | None:
        """The record that starts the dispute or ends the restriction, if one is due."""
        if not self._is_ahead_of(now):
            return None
        if self.disputed_since is None:
            return self.record
        return self.record.replace(expires=now) if now - self.disputed_since >= self.end - self.start else None

    def is_cut_by(self, record: RestrictionRecord) -> bool:
        """Whether the record is the `correction` that ends it, and no release or renewal."""
        ends_at_once = abs((record.expires or 0) - record.at) < 0.001
        return ends_at_once and record.replace(expires=self.end).as_json() == self.record.as_json()

    def _is_ahead_of(self, now: float) -> bool:
        return self.start > now + CLOCK_SKEW
