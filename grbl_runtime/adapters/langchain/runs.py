"""Finding the conversation from inside a running graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from langchain_core.callbacks import BaseCallbackManager, CallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from grbl_runtime.adapters.common import Identify, conversation_for, enclosing
from grbl_runtime.adapters.langchain.messages import STAMP, stamp_in
from grbl_runtime.errors import UsageError

if TYPE_CHECKING:
    from grbl_runtime.adapters.langchain.middleware import GrblMiddleware
    from grbl_runtime.core.conversation import Conversation
    from grbl_runtime.core.runtime import Runtime

guards: WeakKeyDictionary[Runtime, WeakSet[GrblMiddleware]] = WeakKeyDictionary()
"""Each runtime's middleware, so that a store learns whom a run is for without being told a second time."""


class Run(NamedTuple):
    """What `identify` is given. It is the same in every node and tool of a run."""

    context: Any
    """What was passed as `context=`."""
    config: RunnableConfig
    server_info: Any
    """On LangGraph Server: the assistant and the authenticated user."""


def current_config() -> RunnableConfig:
    return var_child_runnable_config.get() or {}


def callbacks_of(config: RunnableConfig) -> BaseCallbackManager:
    """A copy, which may be changed."""
    given = config.get("callbacks")
    return given.copy() if isinstance(given, BaseCallbackManager) else CallbackManager.configure(given)


def thread_of(config: RunnableConfig) -> str | None:
    thread = config.get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)


def can_pause(config: RunnableConfig) -> bool:
    """Whether an interrupt could ever be resumed."""
    return bool(config.get("configurable", {}).get("__pregel_checkpointer"))


def has_caller(config: RunnableConfig) -> bool:
    """Whether a run's input may be a person's. Under a tool of an agent that is not guarded, a model wrote it."""
    parents = config.get("configurable", {}).get("checkpoint_ns", "").split("|")[:-1]
    return not any(parent.startswith("tools:") for parent in parents) or enclosing() is not None


def conversation_in(grbl: Runtime, id: str, identify: Identify | None, config: RunnableConfig) -> Conversation:
    runtime = config.get("configurable", {}).get("__pregel_runtime")
    run = Run(getattr(runtime, "context", None), config, getattr(runtime, "server_info", None))
    return conversation_for(grbl, id, identify, run)


def current_conversation(grbl: Runtime, identify: Identify | None = None) -> Conversation | None:
    """The conversation of the tool, node or middleware that calls this. None outside a run, or in one with no id yet.

    Outside a guarded tool, `identify` defaults to that of the runtime's GrblMiddleware.
    """
    config = current_config()
    outer = enclosing()
    if (id := outer.chat.id if outer else thread_of(config) or _stamp_in_state(config)) is None:
        return None
    if identify is None and not outer:
        known = {guard.identify for guard in guards.get(grbl, ())}
        if len(known) > 1:
            raise UsageError("This runtime's middleware disagree on `identify`, so pass the one that applies here.")
        identify = next(iter(known), None)
    return conversation_in(grbl, id, identify, config)


def _stamp_in_state(config: RunnableConfig) -> str | None:
    if (read := config.get("configurable", {}).get("__pregel_read")) is None:
        return None
    for channel in (STAMP, "messages"):
        try:
            value = read([channel]).get(channel)
        except KeyError:  # This graph has no such channel.
            continue
        if value:
            return value if isinstance(value, str) else stamp_in(m for m in value if hasattr(m, "response_metadata"))
    return None
