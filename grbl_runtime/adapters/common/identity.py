"""Which conversation a framework's run belongs to, and whom it is for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from grbl_runtime.core import nesting
from grbl_runtime.core.messages import is_stamp as is_stamp
from grbl_runtime.core.messages import new_stamp as new_stamp
from grbl_runtime.core.nesting import Scope
from grbl_runtime.errors import UsageError
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation
    from grbl_runtime.core.runtime import Runtime

T = TypeVar("T")

Identify: TypeAlias = Callable[[Any], object]
"""From a framework's run to a mapping or object with any of `principal`, `context` and `attrs`, or to None."""

enclosing: Callable[[], Any] = nesting.enclosing

_FIELDS = ("principal", "context", "attrs")


@contextmanager
def within(chat: Conversation, args: Mapping[str, Json]) -> Iterator[None]:
    """Going away: `Run.tool_call` does this."""
    with Scope() as scope:
        scope.begin(chat, args, exposed=False)
        yield


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a context variable this value for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def conversation_for(grbl: Runtime, id: str, identify: Identify | None, run: object) -> Conversation:
    """The conversation `id`, as `identify(run)` describes it. A sub-agent joins the conversation that started it."""
    if outer := enclosing():
        chat = outer.chat
        return grbl.conversation(chat.id, principal=chat.principal, context=chat.context, attrs=chat.attrs)
    return grbl.conversation(id, **described(identify(run))) if identify else grbl.conversation(id)


def described(who: object) -> dict[str, Any]:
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
