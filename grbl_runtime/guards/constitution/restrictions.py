"""Restrictions that the policy stream adds to the constitution: containments, and repairs. They never loosen."""

from hashlib import blake2b

from grbl_runtime.guards.schema.base import Name, Section
from grbl_runtime.guards.schema.rules import Limit, Rule
from grbl_runtime.guards.schema.tools import Vouch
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

    @property
    def clause_ids(self) -> list[str]:
        return [rule.id for rule in self.rules] + [limit.id for limit in self.limits] + [v.id for v in self.vouches]

    def applies(self, call: Call, now: float) -> bool:
        return (self.contexts is None or call.context in self.contexts) and (self.expires is None or now < self.expires)

    def enforced_in(self, conversation: str) -> bool:
        """A conversation keeps its side for good, and stays enforced when the share grows."""
        draw = blake2b(f"{self.id}\n{conversation}".encode(), digest_size=8).digest()
        return int.from_bytes(draw) < self.share * 2**64
