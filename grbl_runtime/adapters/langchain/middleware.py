"""Which of LangChain's middleware hooks does what."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Self, TypeVar

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.middleware.types import TracePolicy, omit_payload
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langgraph.runtime import Runtime as GraphRuntime

from grbl_runtime.adapters.common.setup import Identify, Setup
from grbl_runtime.adapters.langchain import internals
from grbl_runtime.adapters.langchain.messages import STAMP, history_of, messages_of, stamp_in
from grbl_runtime.adapters.langchain.model_calls import GraphModelCall
from grbl_runtime.adapters.langchain.runs import Runs, heard, thread_of
from grbl_runtime.adapters.langchain.tool_calls import GraphInvocation, adopt
from grbl_runtime.core.messages import is_stamp
from grbl_runtime.core.steps import Steps, arun_steps, run_steps
from grbl_runtime.runtime import Run, Runtime

Request = ModelRequest[Any]
Response = ModelResponse[Any]
F = TypeVar("F", bound=Callable[..., object])


def _with_signature(hook: F) -> F:
    """LangSmith asks for a hook's signature at every call, even with tracing off."""
    vars(hook)["__signature__"] = inspect.signature(hook)
    return hook


class GrblMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """Guards an agent made by `create_agent`. List it last, where it sees every tool that is on offer.

    `identify` is a function from a `Run` to any of `principal`, `context` and `attrs`. `models` names the models of
    the constitution's successions. One instance serves any number of agents, threads and tenants.
    """

    trace_policy = TracePolicy(process_inputs=omit_payload)  # LangSmith has the model's and the tool's own inputs.

    def __init__(
        self,
        grbl: Runtime,
        *,
        identify: Identify | None = None,
        models: Mapping[str, BaseChatModel] | None = None,
    ) -> None:
        self._setup = Setup(grbl, identify, models)
        self.models = self._setup.models
        self.runs = Runs(self._setup)
        self._adopting = threading.Lock()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    # The start of a run is the one moment at which the state holds the caller's input and nothing newer.

    def before_agent(self, state: AgentState[Any], runtime: GraphRuntime[Any]) -> None:
        run_steps(self._begin(state))

    async def abefore_agent(self, state: AgentState[Any], runtime: GraphRuntime[Any]) -> None:
        await arun_steps(self._begin(state))

    def _begin(self, state: AgentState[Any]) -> Steps[None]:
        run = self.runs.current(state["messages"], agent=True)
        return heard(run, history_of(run, state["messages"], given=True))

    # Requests to the model. The async hooks are no `async def`, since LangChain would wrap that in a task and two
    # thread hops, even with tracing off.

    @_with_signature
    def wrap_model_call(self, request: Request, handler: Callable[[Request], Response]) -> Response:
        run = self.runs.current(request.state["messages"], agent=True)
        return self.call_model(run, request, handler, innermost=internals.sends_to_model(handler))

    @_with_signature
    def awrap_model_call(
        self, request: Request, handler: Callable[[Request], Awaitable[Response]]
    ) -> Coroutine[Any, Any, Response]:
        run = self.runs.current(request.state["messages"], agent=True)
        return self.acall_model(run, request, handler, innermost=internals.sends_to_model(handler))

    def call_model(
        self, run: Run, request: Request, send: Callable[[Request], Response], *, innermost: bool
    ) -> Response:
        model = self._model_call(run, request)
        with model.call:
            with model.sending(innermost=innermost) as sent:
                response = send(sent)
            response = run_steps(model.settle(response))
        if model.listeners:
            model.retell(response)
        return response

    async def acall_model(
        self, run: Run, request: Request, send: Callable[[Request], Awaitable[Response]], *, innermost: bool
    ) -> Response:
        model = self._model_call(run, request)
        async with model.call:
            with model.sending(innermost=innermost) as sent:
                response = await send(sent)
            response = await arun_steps(model.settle(response))
        if model.listeners:
            await asyncio.to_thread(model.retell, response)
        return response

    def _model_call(self, run: Run, request: Request) -> GraphModelCall:
        model = GraphModelCall(run, request, self.models)
        if not (self._setup.linted or run.nested):  # Middleware is not told an agent's tools until its first run.
            self._setup.lint([tool.name for tool in model.tools])
        return model

    # Tool calls

    @_with_signature
    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        invocation = GraphInvocation(self._watched(request) or self._adopted(request), request, handler)
        with invocation.gated() as gated:
            output = handler(gated)
        run_steps(invocation.settle(output))
        return output

    @_with_signature
    def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Coroutine[Any, Any, Any]:
        return self._acall_tool(request, handler)

    async def _acall_tool(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        run = self._watched(request) or await asyncio.to_thread(self._adopted, request)
        invocation = GraphInvocation(run, request, handler)
        with invocation.gated() as gated:
            output = await handler(gated)
        await arun_steps(invocation.settle(output))
        return output

    def _watched(self, request: ToolCallRequest) -> Run | None:
        """The run of a call whose model the guard is known to have watched."""
        config = internals.current_config()
        if internals.has_middleware(config, self.name):
            return self.runs.current((), agent=True)
        messages = messages_of(request.state)
        run = self.runs.current(messages) if thread_of(config) or stamp_in(messages) else None
        return run if run and run.proposed(request.tool_call["id"] or "") else None

    def _adopted(self, request: ToolCallRequest) -> Run:
        """The run of a call in a hand-built graph, whose model may have run out of the guard's sight."""
        with self._adopting:  # Parallel calls share one reply, which is stamped and recorded once.
            messages = messages_of(request.state)
            reply = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
            run = self.runs.current(messages)
            run_steps(adopt(run, messages, reply))
            if reply and is_stamp(run.chat.id):
                reply.response_metadata = {**reply.response_metadata, STAMP: run.chat.id}
            self._setup.lint([tool.name for tool in request.runtime.tools])
            return run
