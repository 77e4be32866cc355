"""Finding the guard's run, and so the conversation, from inside a running graph."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from langchain_core.callbacks import BaseCallbackManager, CallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from grbl_runtime import runtime
from grbl_runtime.adapters.common.setup import Identify, Setup, described
from grbl_runtime.adapters.langchain import internals
from grbl_runtime.adapters.langchain.internals import current_config
from grbl_runtime.adapters.langchain.messages import stamp_in
from grbl_runtime.core.messages import Message
from grbl_runtime.core.nesting import enclosing
from grbl_runtime.core.steps import Steps
from grbl_runtime.errors import UsageError


class Run(NamedTuple):
    """What `identify` is given. It is the same in every node and tool of a run."""

    context: Any
    """What was passed as `context=`."""
    config: RunnableConfig
    server_info: Any
    """On LangGraph Server: the assistant and the authenticated user."""


class Runs:
    """One middleware's runs. Each lasts for one invocation of a graph, and outside a graph for one request."""

    def __init__(self, setup: Setup[BaseChatModel]) -> None:
        self.setup = setup
        self._lock = threading.Lock()
        _all_runs.setdefault(setup.grbl, WeakSet()).add(self)

    def current(self, messages: Sequence[BaseMessage], *, agent: bool = False) -> runtime.Run:
        """The run that these messages belong to. All that an `agent` does is in one conversation."""
        config, outer = current_config(), enclosing()
        kept = internals.kept_for_run(config)
        if run := kept.get((self, outer)):
            return run  # type: ignore[no-any-return]
        id = (thread := thread_of(config)) or stamp_in(messages)
        with self._lock:
            if (run := kept.get((self, outer, id))) is None:
                run = self.setup.run(id, _described_run(config))
                internals.at_end_of_run(config, run.end, run.aend)
                kept[self, outer, id or run.chat.id] = run
                if agent or thread or outer:
                    kept[self, outer] = run
        return run


_all_runs: WeakKeyDictionary[runtime.Runtime, WeakSet[Runs]] = WeakKeyDictionary()
"""Those of each runtime's middleware, so that a store learns whom a run is for without being told a second time."""


def heard(run: runtime.Run, messages: Sequence[Message]) -> Steps[None]:
    """Record a graph's input. Under a tool of an agent that is not guarded, a model wrote it."""
    return run.read(messages) if internals.under_a_tool(current_config()) else run.hear(messages)


def current_conversation(grbl: runtime.Runtime, identify: Identify | None = None) -> runtime.Conversation | None:
    """The conversation of the tool, node or middleware that calls this. None outside a run, or in one with no id yet.

    Outside a guarded tool, `identify` defaults to that of the runtime's GrblMiddleware.
    """
    if enclosing():
        return grbl.run().chat
    config, known = current_config(), list(_all_runs.get(grbl, ()))
    kept = internals.kept_for_run(config)
    begun = (kept[runs, None].chat.id for runs in known if (runs, None) in kept)
    stamped = (message for message in internals.messages_in_state(config) if isinstance(message, BaseMessage))
    if (id := thread_of(config) or next(begun, None) or stamp_in(stamped)) is None:
        return None
    if identify is None:
        if len(functions := {runs.setup.identify for runs in known}) > 1:
            raise UsageError("This runtime's middleware disagree on `identify`, so pass the one that applies here.")
        identify = next(iter(functions), None)
    return grbl.conversation(id, **described(identify and identify(_described_run(config))))


def thread_of(config: RunnableConfig) -> str | None:
    thread = config.get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)


def callbacks_of(config: RunnableConfig) -> BaseCallbackManager:
    """A copy, which may be changed."""
    given = config.get("callbacks")
    return given.copy() if isinstance(given, BaseCallbackManager) else CallbackManager.configure(given)


def _described_run(config: RunnableConfig) -> Run:
    graph = internals.graph_runtime(config)
    return Run(getattr(graph, "context", None), config, getattr(graph, "server_info", None))
