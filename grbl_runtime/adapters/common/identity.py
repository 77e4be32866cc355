"""Which conversation a framework's run belongs to, and whom it is for."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard, TypeVar

from grbl_runtime.errors import UsageError
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation
    from grbl_runtime.core.runtime import Runtime

T = TypeVar("T")

Identify: TypeAlias = Callable[[Any], object]
"""From a framework's run to a mapping or object with any of `principal`, `context` and `attrs`, or to None."""

_FIELDS = ("principal", "context", "attrs")
_STAMP = re.compile(r"grbl-[0-9a-f]{32}")


class Enclosing(NamedTuple):
    """The guarded call whose tool is running."""

    chat: Conversation
    args: Mapping[str, Json]


_enclosing: ContextVar[Enclosing | None] = ContextVar("grbl_enclosing", default=None)


def enclosing() -> Enclosing | None:
    """The guarded call that this code runs inside, under any adapter. An agent started there is a sub-agent."""
    return _enclosing.get()


def within(chat: Conversation, args: Mapping[str, Json]) -> AbstractContextManager[None]:
    """Put this around the body of an allowed tool."""
    return setting(_enclosing, Enclosing(chat, args))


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
        if chat.runtime is grbl:
            return chat
        return grbl.conversation(chat.id, principal=chat.principal, context=chat.context, attrs=chat.attrs)
    return grbl.conversation(id, **_described(identify(run))) if identify else grbl.conversation(id)


def new_stamp() -> str:
    """An id for a conversation that its framework gives none."""
    return f"grbl-{secrets.token_hex(16)}"


def is_stamp(value: object) -> TypeGuard[str]:
    """Messages may come from a client, so only an id that cannot be guessed is taken from them."""
    return isinstance(value, str) and _STAMP.fullmatch(value) is not None


def _described(who: object) -> dict[str, Any]:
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
