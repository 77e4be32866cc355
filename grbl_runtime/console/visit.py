"""One request, as pages and forms see it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias
from urllib.parse import urlencode

from grbl_runtime import Reviewer, Runtime
from grbl_runtime.console.access import Right
from grbl_runtime.console.reports import Report, Reports
from grbl_runtime.errors import GrblError, UsageError

Data: TypeAlias = dict[str, object]


class Forbidden(GrblError):
    """The visitor lacks a right."""


@dataclass(frozen=True)
class Visit:
    grbl: Runtime
    """The agent that the request is about."""
    agents: Mapping[str, Runtime]
    """All that the visitor may view."""
    rights: Mapping[str, set[Right]]
    """By agent."""
    visitor: str | Reviewer
    params: Mapping[str, str]
    """From the path, the query and the form, without the blank ones."""
    root: str
    """The path under which the console is mounted."""
    reports: Reports
    began: float = field(default_factory=time.time)

    @property
    def name(self) -> str:
        return self.visitor if isinstance(self.visitor, str) else self.visitor.name

    @property
    def authenticated(self) -> bool:
        return isinstance(self.visitor, Reviewer)

    @property
    def opened(self) -> int:
        """When the page was first asked for, in milliseconds. A page that renews itself passes this on."""
        return min(self.number("opened") or 2**62, int(self.began * 1000))

    def may(self, right: Right, agent: str | None = None) -> bool:
        return right in self.rights[agent or self.grbl.name]

    def report(self, name: str) -> Report:
        return self.reports.get(name, self.grbl, self.opened / 1000)

    def number(self, name: str) -> int:
        text = self.params.get(name, "0")
        if not (text.isdecimal() and len(text) < 16):
            raise UsageError(f"`{name}` must be a whole number.")
        return int(text)

    def url(self, path: str, **query: object) -> str:
        """A link within the console. It keeps to this agent, unless `agent` says otherwise."""
        query = {"agent": self.grbl.name if len(self.agents) > 1 else None, **query}
        given = {key: value for key, value in query.items() if value not in (None, "")}
        return f"{self.root}{path}?{urlencode(given)}".removesuffix("?")
