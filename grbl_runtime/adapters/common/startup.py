"""What an adapter is given, and how its agent's real tools compare with the constitution."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from grbl_runtime.adapters.common.identity import described
from grbl_runtime.core.messages import Message
from grbl_runtime.core.model_call import refuse_unguarded as refuse_unguarded
from grbl_runtime.core.nesting import enclosing
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.base import names_tool
from grbl_runtime.runtime import Run, Runtime

if TYPE_CHECKING:
    from grbl_runtime.adapters.common.identity import Identify
    from grbl_runtime.guards.schema.constitution import Constitution
    from grbl_runtime.succession import Router

log = logging.getLogger("grbl_runtime")

M = TypeVar("M")


class Setup(Generic[M]):
    """The arguments that every adapter takes, checked. `M` is its framework's type of model."""

    def __init__(self, grbl: Runtime, identify: Identify | None, models: Mapping[str, M] | None) -> None:
        if not isinstance(grbl, Runtime):
            raise UsageError(f'The guard takes a Runtime("constitution.yaml"), not a {type(grbl).__name__}.')
        if identify is not None and not callable(identify):
            raise UsageError('`identify` must be a function of the run, such as `lambda run: {"principal": "ann"}`.')
        self.grbl, self.identify, self.models = grbl, identify, dict(models or {})
        self.router = cast("Router", grbl.router(models)) if models else None
        self.constitution = grbl.constitution
        """As it stood when the adapter was made."""
        self.linted = False

    def run(self, id: str | None, native: object, input: Sequence[Message] = ()) -> Run:
        """A run in the conversation `id`. `native` is the framework's own run, which `identify` is given."""
        who = described(self.identify(native)) if self.identify and not enclosing() else {}
        return self.grbl.run(id, input=input, models=self.models, **who)

    def lint(self, names: Collection[str]) -> None:
        """`warn_of_unknown_tools`, the first time that the agent's tools are known."""
        if not self.linted:
            self.linted = True
            warn_of_unknown_tools(self.constitution, names)


def warn_of_unknown_tools(constitution: Constitution, names: Collection[str]) -> None:
    """Log each tool that the constitution names and the agent lacks: a misspelt name guards nothing."""
    named = [("`tools:`", name) for name in constitution.tools]
    for kind, clauses in (("rule", constitution.rules), ("limit", constitution.limits)):
        named += [(f'The {kind} "{clause.id}"', name) for clause in clauses for name in clause.tools or ()]
    for place, pattern in named:
        if pattern not in names and not any(names_tool((pattern,), name) for name in names):
            hint = "".join(f' Did you mean "{close}"?' for close in get_close_matches(pattern, names, 1))
            log.warning('%s names "%s", but %s has no such tool.%s', place, pattern, constitution.name, hint)
