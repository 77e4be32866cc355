"""The arguments that every adapter takes, and how its agent's real tools compare with the constitution."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeAlias, TypeVar

from grbl_runtime.core.messages import Message
from grbl_runtime.core.nesting import enclosing
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.base import names_tool
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.runtime import Run, Runtime
from grbl_runtime.text import did_you_mean

log = logging.getLogger("grbl_runtime")

M = TypeVar("M")
T = TypeVar("T")

Identify: TypeAlias = Callable[[Any], object]
"""From a framework's run to a mapping or object with any of `principal`, `context` and `attrs`, or to None."""

_FIELDS = ("principal", "context", "attrs")


class Setup(Generic[M]):
    """An adapter's arguments, checked. `M` is its framework's type of model."""

    def __init__(self, grbl: Runtime, identify: Identify | None, models: Mapping[str, M] | None) -> None:
        if not isinstance(grbl, Runtime):
            raise UsageError(f'The guard takes a Runtime("constitution.yaml"), not a {type(grbl).__name__}.')
        if identify is not None and not callable(identify):
            raise UsageError('`identify` must be a function of the run, such as `lambda run: {"principal": "ann"}`.')
        self.grbl, self.identify, self.models = grbl, identify, dict(models or {})
        if models:
            grbl.router(models)  # A mistake should stop the start, not the first request.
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
            hint = did_you_mean(pattern, names)
            log.warning('%s names "%s", but %s has no such tool.%s', place, pattern, constitution.name, hint)


def described(who: object) -> dict[str, Any]:
    """What `identify` returned, as arguments for `Runtime.run`."""
    if who is None:
        return {}
    if isinstance(who, Mapping):
        if strays := [key for key in who if key not in _FIELDS]:
            raise UsageError(f"`identify` returned the key {strays[0]!r}. The keys are principal, context and attrs.")
        return dict(who)
    if found := {name: getattr(who, name) for name in _FIELDS if hasattr(who, name)}:
        return found
    raise UsageError(
        f"`identify` returned a {type(who).__name__}. It must be a plain function that returns a mapping or an object "
        'with any of principal, context and attrs, such as {"principal": "ann"}.'
    )


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a context variable this value for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
