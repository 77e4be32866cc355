"""Names for the pieces of trust that a constitution gives, so that what rests on one can say so.

A grant is "user", "prompt", or a tool's name and one entry of its `trust` on two lines.
"""

from collections.abc import Iterable

from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.records.conversation import ResultRecord, ShownRecord

_CHANNELS = {"user": ["user"], "operator": ["prompt"]}


def grants_to(constitution: Constitution, record: ShownRecord) -> list[str]:
    """The grants by which a record's source is trusted."""
    if isinstance(record, ResultRecord):
        # With no entry, its trust was withdrawn after this result, and "all" is a grant that no longer holds.
        return [f"{record.source}\n{entry}" for entry in _entries(constitution, record.source) or ["all"]]
    return _CHANNELS.get(record.source, [])


def all_grants(constitution: Constitution) -> list[str]:
    channels = [name for name in ("user", "prompt") if getattr(constitution, name) == "trusted"]
    return channels + [f"{tool}\n{entry}" for tool in constitution.tools for entry in _entries(constitution, tool)]


def still_granted(constitution: Constitution, grants: Iterable[str]) -> bool:
    channels = {"user": constitution.user, "prompt": constitution.prompt}
    for grant in grants:
        tool, _, entry = grant.partition("\n")
        if {"all", entry}.isdisjoint(_entries(constitution, tool)) if entry else channels[grant] != "trusted":
            return False
    return True


def _entries(constitution: Constitution, name: str) -> list[str]:
    trust = tool.trust if (tool := constitution.tools.get(name)) else "none"
    return [] if trust == "none" else [trust] if isinstance(trust, str) else list(trust)
