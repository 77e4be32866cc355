"""Which conversation a framework's run belongs to, and whom it is for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from grbl_runtime.adapters.common.setup import Identify as Identify
from grbl_runtime.adapters.common.setup import described
from grbl_runtime.adapters.common.setup import setting as setting
from grbl_runtime.core import nesting
from grbl_runtime.core.messages import is_stamp as is_stamp
from grbl_runtime.core.messages import new_stamp as new_stamp
from grbl_runtime.core.nesting import Scope
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.runtime import Conversation, Runtime


enclosing: Callable[[], Any] = nesting.enclosing


@contextmanager
def within(chat: Conversation, args: Mapping[str, Json]) -> Iterator[None]:
    """Going away: `Run.tool_call` does this."""
    with Scope() as scope:
        scope.begin(chat, args, exposed=False)
        yield


def conversation_for(grbl: Runtime, id: str, identify: Identify | None, run: object) -> Conversation:
    """The conversation `id`, as `identify(run)` describes it. A sub-agent joins the conversation that started it."""
    if outer := enclosing():
        chat = outer.chat
        return grbl.conversation(chat.id, principal=chat.principal, context=chat.context, attrs=chat.attrs)
    return grbl.conversation(id, **described(identify(run))) if identify else grbl.conversation(id)
