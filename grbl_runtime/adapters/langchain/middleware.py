"""The GrblMiddleware class."""

from __future__ import annotations

import asyncio
import dataclasses
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, Self
from weakref import WeakSet

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.middleware.types import PrivateStateAttr, TracePolicy, omit_payload
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import BaseTool
from langgraph.runtime import Runtime as GraphRuntime

from grbl_runtime.adapters.common import Identify, Setup, catch_up, new_stamp, refuse_unguarded, saw_hosted
from grbl_runtime.adapters.common.shadows import latest_results
from grbl_runtime.adapters.common.tools import gate_for
from grbl_runtime.adapters.langchain.calls import GraphPassage, Tripwire, watching
from grbl_runtime.adapters.langchain.messages import STAMP, hosted_blocks, messages_of, stamp_in, translate
from grbl_runtime.adapters.langchain.notices import history_of
from grbl_runtime.adapters.langchain.replies import Exchange, tool_names
from grbl_runtime.adapters.langchain.runs import conversation_in, current_config, guards, has_caller, thread_of
from grbl_runtime.adapters.langchain.shadow import ShadowDriver, step_of
from grbl_runtime.core.runtime import Runtime
from grbl_runtime.errors import UsageError
from grbl_runtime.ledger import offload

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation

_LIST_LAST = "Middleware listed after GrblMiddleware supplied it. List GrblMiddleware last."
_SUBAGENTS = (
    "A sub-agent does not inherit middleware. Pass `subagents=guarded_subagents(guard, ...)` to create_deep_agent, "
    "or accept it with `unguarded: [task]` in the constitution."
)


class _State(AgentState[Any]):
    grbl_conversation: NotRequired[Annotated[str, PrivateStateAttr]]


class GrblMiddleware(AgentMiddleware[_State, Any]):
    """Guards an agent made by `create_agent`. List it last, where it sees every tool that is on offer.

    `identify` is a function from a `Run` to any of `principal`, `context` and `attrs`. `models` names the models of
    the constitution's successions. One instance serves any number of agents, threads and tenants.
    """

    state_schema = _State
    trace_policy = TracePolicy(process_inputs=omit_payload)  # LangSmith has the model's and the tool's own inputs.

    def __init__(
        self,
        grbl: Runtime,
        *,
        identify: Identify | None = None,
        models: Mapping[str, BaseChatModel] | None = None,
    ) -> None:
        self._setup = Setup(grbl, identify, models)
        self.grbl, self.identify, self.models = grbl, identify, self._setup.models
        self._joining = threading.Lock()
        guards.setdefault(grbl, WeakSet()).add(self)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    # The start of a run is the one moment at which the state holds the caller's input and nothing newer.

    def before_agent(self, state: _State, runtime: GraphRuntime[Any]) -> dict[str, Any] | None:
        chat = self._chat(state["messages"], state.get("grbl_conversation"))
        catch_up(chat, history_of(chat, state["messages"], given=True), from_caller=has_caller(current_config()))
        return {STAMP: chat.id}

    async def abefore_agent(self, state: _State, runtime: GraphRuntime[Any]) -> dict[str, Any] | None:
        return await offload(self.before_agent, state, runtime)

    # Requests to the model

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        exchange, names = self._exchange(request)
        exchange.prepare()
        exchange.brief(exchange.chat.memory.briefing(names))
        with self._serve(exchange, names) as serving:
            with exchange.sending(self.models.get(serving.model) if serving else None, handler) as sent:
                response = handler(sent)
            response = exchange.settle(response)
            if serving:
                serving.answered(step_of(response))
        return response

    def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> Coroutine[Any, Any, ModelResponse[Any]]:
        # Not an `async def`: LangChain would wrap that in a task and two thread hops, even with tracing off.
        return self._amodel_call(request, handler)

    async def _amodel_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        exchange, names = self._exchange(request)
        await offload(exchange.prepare)
        exchange.brief(await offload(exchange.chat.memory.briefing, names))
        async with self._serve(exchange, names) as serving:
            with exchange.sending(self.models.get(serving.model) if serving else None, handler) as sent:
                response = await handler(sent)
            aside: Callable[..., Awaitable[ModelResponse[Any]]]
            aside = offload if exchange.commits_once(response) else asyncio.to_thread
            response = await aside(exchange.settle, response)
            if serving:
                serving.answered(step_of(response))
        return response

    def _exchange(self, request: ModelRequest[Any]) -> tuple[Exchange, list[str]]:
        state: Mapping[str, Any] = request.state
        chat = self._chat(state.get("messages", ()), state.get(STAMP))
        manifest = "\n".join(gate_for(t).manifest if isinstance(t, BaseTool) else repr(t) for t in request.tools)
        return Exchange(chat, request, manifest), tool_names(request.tools)

    def _serve(self, exchange: Exchange, names: list[str]) -> Any:
        """The succession's context manager for this request. A sub-agent keeps its own model."""
        if exchange.nested:
            return nullcontext()
        self._setup.lint(names)  # Middleware is not told an agent's tools until its first run.
        if (router := self._setup.router) is None:
            return nullcontext()
        request = exchange.request
        results = latest_results(exchange.messages)
        return router.serve(
            exchange.chat,
            new_turn=not results,
            results=results,
            shadow=lambda: ShadowDriver(request, self.models, exchange.rulebook),
        )

    # Tool calls

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        passage = GraphPassage(self._known(request) or self._join(request), request)
        with self._gated(request, handler, passage) as gated:
            output = handler(gated)
        if others := passage.account_for(output, sealing=_is_tool_node(handler)):
            catch_up(passage.chat, others)
        return output

    def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Coroutine[Any, Any, Any]:
        return self._atool_call(request, handler)

    async def _atool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        passage = GraphPassage(self._known(request) or await asyncio.to_thread(self._join, request), request)
        with self._gated(request, handler, passage) as gated:
            output = await handler(gated)
        if others := passage.account_for(output, sealing=_is_tool_node(handler)):
            await offload(catch_up, passage.chat, others)
        return output

    @contextmanager
    def _gated(self, request: ToolCallRequest, handler: object, passage: GraphPassage) -> Iterator[ToolCallRequest]:
        tool, children, descendants = request.tool, None, None
        if tool is not None:
            gate = gate_for(tool)
            if gate.escapes:
                refuse_unguarded(self.grbl.constitution, [tool.name], "its class has its own `invoke` or `run`")
            if _delegates(tool) and tool.name not in self.grbl.constitution.unguarded:
                descendants = Tripwire(_SUBAGENTS)
            request = request.override(tool=gate.gated)
        if not _is_tool_node(handler):  # Other middleware comes next, and may choose another tool.
            children = Tripwire(_LIST_LAST, passage)
            tools = [gate_for(other).gated for other in request.runtime.tools]
            request = dataclasses.replace(request, runtime=dataclasses.replace(request.runtime, tools=tools))
        watch = watching(request.runtime.config, children, descendants) if children or descendants else nullcontext()
        with watch, passage.underway():
            yield request

    def _known(self, request: ToolCallRequest) -> Conversation | None:
        id = request.state.get(STAMP) if isinstance(request.state, Mapping) else None
        return self._chat((), id) if id else None

    def _join(self, request: ToolCallRequest) -> Conversation:
        """The conversation of a call in a hand-built graph, whose model may have run out of the guard's sight."""
        with self._joining:  # Parallel calls share one reply, which is stamped and recorded once.
            messages = messages_of(request.state)
            reply = next((m for m in reversed(messages) if isinstance(m, AIMessage)), None)
            chat = self._chat(messages)
            if reply and chat.ledger.transact(lambda txn: chat.has_met(txn, translate(reply).ref)):
                return chat
            if reply and not thread_of(current_config()):
                reply.response_metadata = {**reply.response_metadata, STAMP: chat.id}
            _reconstruct(chat, messages, reply)
            self._setup.lint([tool.name for tool in request.runtime.tools])
            return chat

    def _chat(self, messages: Sequence[BaseMessage], id: str | None = None) -> Conversation:
        config = current_config()
        id = thread_of(config) or id or stamp_in(messages) or new_stamp()
        return conversation_in(self.grbl, id, self.identify, config)


def _reconstruct(chat: Conversation, messages: Sequence[BaseMessage], reply: AIMessage | None) -> None:
    """Record a turn from the messages alone. What else the model read counts as its system prompt."""
    if chat.runtime.rulebook.at_answer:
        raise UsageError("The constitution has answer rules, so the graph must call its model through `guarded_model`.")
    history = history_of(chat, messages, given=True)
    history = [m._replace(accounted=True) if m.role == "assistant" and reply else m for m in history]
    last = max((n for n, message in enumerate(messages) if message is reply), default=len(messages))
    unseen = "(the graph's own prompt)" if reply else None
    caught = catch_up(chat, history[:last], from_caller=True, prompt=unseen)
    if reply is None:
        chat.saw("(a state without messages)", source="the graph")
        return
    if blocks := [b for m in messages if isinstance(m, AIMessage) for b in hosted_blocks(m)]:
        saw_hosted(chat, blocks)
    chat.turn([call["id"] or "" for call in reply.tool_calls], refs=[*caught.refs, history[last].ref])


def _is_tool_node(handler: object) -> bool:
    return getattr(handler, "__qualname__", "").startswith("ToolNode.")


def _delegates(tool: BaseTool) -> bool:
    """Whether this is the tool with which deepagents hands all of an agent's tools to a sub-agent."""
    return getattr(getattr(tool, "func", None), "__module__", "") == "deepagents.middleware.subagents"
