"""What approvals have taught: the values that a person let through, which then vouch for themselves.

Invariant: a teaching only points at the call that was approved, so erasing that call takes its values away.
"""

from collections.abc import Iterable
from typing import NamedTuple

from grbl_runtime.guards.origin.matching import Scalar, leaves, links
from grbl_runtime.guards.origin.matching.web import Url
from grbl_runtime.records.conversation import DecisionRecord


class Teaching(NamedTuple):
    """The values that one approved call was held for."""

    id: str
    """The id of that call."""
    conversation: str
    """Its conversation's stream."""
    tool: str
    values: dict[str, list[Scalar]]
    """By argument. Credentials are masked."""

    @classmethod
    def of(cls, held: DecisionRecord) -> "Teaching":
        args = held.call.args
        values: dict[str, list[Scalar]] = {}
        for finding in held.findings:
            if (
                (name := finding.argument or "") in args
                and finding.rule in ("grbl/vouch", "grbl/link")
                and finding.enforced
            ):
                found = list(leaves(args[name], keys=True))
                if finding.rule == "grbl/link":
                    found = [link for text in found for link in links(str(text))]
                values[name] = list(dict.fromkeys(found))
        return cls(held.id, held.stream, held.tool, values)

    @staticmethod
    def sites_of(values: Iterable[Scalar]) -> set[str]:
        return {url.site for value in values if (url := Url.parse(str(value)))}
