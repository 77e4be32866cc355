"""How long-term memory is bounded."""

from pydantic import PositiveInt

from grbl_runtime.guards.schema.base import Duration, Name, Section


class MemorySpec(Section):
    """How long-term memory is bounded."""

    max_bytes: PositiveInt = 1_000_000
    """The largest item, as JSON."""
    untrusted_per_conversation: PositiveInt = 500
    """How many untrusted items one conversation may store in a day (UTC)."""
    untrusted_per_principal: PositiveInt = 5000
    """The same over all of a principal's conversations."""
    untrusted_expire: Duration | None = None
    """The longest that an untrusted item lasts. Left out, it lasts like any other."""
    labels: tuple[Name, ...] = ()
    """Keys, namespaces and field names that the application chooses, so that they need no voucher."""
    advise: bool = True
    """Order a search's results by how useful they have been."""
