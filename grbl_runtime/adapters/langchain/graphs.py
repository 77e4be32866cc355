"""The guard in a hand-built LangGraph graph, and in the sub-agents of deepagents."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool

from grbl_runtime.adapters.common.setup import setting
from grbl_runtime.adapters.langchain import internals
from grbl_runtime.adapters.langchain.internals import current_config
from grbl_runtime.adapters.langchain.messages import RECEIPT, add_receipt, history_of, split, translate
from grbl_runtime.adapters.langchain.middleware import GrblMiddleware
from grbl_runtime.adapters.langchain.requests import bound, sent, spec_of
from grbl_runtime.adapters.langchain.runs import heard
from grbl_runtime.adapters.langchain_tools.gate import GATED, gate_for
from grbl_runtime.adapters.langchain_tools.internals import validated
from grbl_runtime.core.screening import Status
from grbl_runtime.core.steps import Steps, arun_steps, run_steps
from grbl_runtime.core.tool_call import Refuse
from grbl_runtime.errors import CallRefused
from grbl_runtime.runtime import Run
from grbl_runtime.values import Json


class GrblToolNode(internals.TaskPerCall):
    """A guarded ToolNode. Other options are passed on.

    With a checkpointer each parallel call is a task of its own, so it has its own interrupt, and one that has
    finished does not run again when a sibling resumes.
    """

    def __init__(self, guard: GrblMiddleware, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> None:
        super().__init__(tools, wrap_tool_call=guard.wrap_tool_call, awrap_tool_call=guard.awrap_tool_call, **options)


def guarded_model(
    guard: GrblMiddleware,
    model: BaseChatModel,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] = (),
    **settings: Any,
) -> Runnable[Sequence[Any], AIMessage]:
    """Use this in place of `model.bind_tools(tools, **settings)`. It takes the messages, and gives the reply.

    The guard then sees what the model reads, checks its answers, and routes between the models of a succession.
    A call that no guarded node of the graph will run is checked here, and raises CallRefused unless it is allowed.
    """
    offered = [tool if isinstance(tool, BaseTool | dict) else as_tool(tool) for tool in tools]
    return _GuardedModel(guard, model, offered, settings)


class _GuardedModel(Runnable[Sequence[Any], AIMessage]):
    def __init__(self, guard: GrblMiddleware, model: BaseChatModel, tools: list[Any], settings: dict[str, Any]) -> None:
        self._guard, self._model, self._tools, self._settings = guard, model, tools, settings
        self._choice = settings.pop("tool_choice", None)

    def invoke(self, input: Sequence[Any], config: RunnableConfig | None = None, **settings: Any) -> AIMessage:
        with self._request(input, config, settings) as (run, request):
            run_steps(self._receive(run, request.messages))
            response = self._guard.call_model(run, request, self._send, innermost=True)
            return run_steps(self._release(run, response))

    async def ainvoke(self, input: Sequence[Any], config: RunnableConfig | None = None, **settings: Any) -> AIMessage:
        with self._request(input, config, settings) as (run, request):
            await arun_steps(self._receive(run, request.messages))
            response = await self._guard.acall_model(run, request, self._asend, innermost=True)
            return await arun_steps(self._release(run, response))

    def _send(self, request: ModelRequest[Any]) -> ModelResponse[Any]:
        return ModelResponse([bound(request).invoke(sent(request))])

    async def _asend(self, request: ModelRequest[Any]) -> ModelResponse[Any]:
        return ModelResponse([await bound(request).ainvoke(sent(request))])

    @contextmanager
    def _request(
        self, given: Sequence[Any], config: RunnableConfig | None, settings: dict[str, Any]
    ) -> Iterator[tuple[Run, ModelRequest[Any]]]:
        messages: list[Any] = convert_to_messages(given)
        system = messages.pop(0) if messages and isinstance(messages[0], SystemMessage) else None
        request: ModelRequest[Any] = ModelRequest(
            model=self._model, messages=messages, system_message=system, tools=list(self._tools),
            tool_choice=self._choice, model_settings=self._settings | settings,
        )  # fmt: skip
        # A config that was passed by hand becomes the current one, as it already is inside a node.
        with setting(var_child_runnable_config, ensure_config(config) if config else current_config()):
            yield self._guard.runs.current(messages), request

    def _receive(self, run: Run, messages: Sequence[BaseMessage]) -> Steps[None]:
        """Record the results of the calls that `_release` allowed, and then the rest as a caller's input."""
        names = {call["id"]: call["name"] for m in messages if isinstance(m, AIMessage) for call in m.tool_calls}
        for message in messages:
            if not isinstance(message, ToolMessage) or RECEIPT in message.response_metadata:
                continue
            call = run.tool_call(names.get(message.tool_call_id, ""), message.tool_call_id)
            if not (run.knows(translate(message)) or self._is_covered(call.tool)) and (yield from call.reopen()):
                text, others = split(message)
                shown = yield from call.finishing(message.content if others else text, message.status == "error")
                if shown.status is not Status.UNCHANGED:
                    message.content, message.artifact = shown.text, None
                add_receipt(message, run)
        yield from heard(run, history_of(run, messages, given=True))

    def _release(self, run: Run, response: ModelResponse[Any]) -> Steps[AIMessage]:
        """Check the calls that nothing else will. If a guarded tool runs one after all, it continues the same call."""
        reply = cast(AIMessage, response.result[0])
        if calls := [call for call in reply.tool_calls if not self._is_covered(call["name"])]:
            accepted = (yield from run.rulebook()).constitution.unguarded
            guarded = [(run.tool_call(c["name"], c["id"], can_pause=False), *self._arguments(c)) for c in calls]
            guarded = [each for each in guarded if each[0].tool not in accepted]
            for call, args, schema in guarded:  # So that none is charged if a sibling is refused.
                _raise_if_refused((yield from call.foresee(args, schema)))
            for call, args, schema in guarded:
                _raise_if_refused((yield from call.starting(args, schema)))
                yield from call.suspend()
        return reply

    def _is_covered(self, name: str) -> bool:
        """Whether a call of this tool will be checked where it runs."""
        guarded, plain = internals.tools_in_graph(current_config(), GrblMiddleware)
        if name in plain or name in guarded:
            return name not in plain
        if (tool := next((tool for tool in self._tools if spec_of(tool).name == name), None)) is None:
            return bool(guarded)  # The node will say that there is no such tool.
        return isinstance(tool, BaseTool) and GATED in (tool.metadata or ())

    def _arguments(self, call: ToolCall) -> tuple[object, Json]:
        """The arguments as the tool would validate them, or else as the model gave them, and their schema."""
        for tool in self._tools:
            if isinstance(tool, BaseTool) and tool.name == call["name"]:
                gate = gate_for(tool)
                with suppress(Exception):
                    return gate.proposed(validated(tool, dict(call["args"]), call["id"])), gate.schema
        return call["args"], None


def _raise_if_refused(start: object) -> None:
    if isinstance(start, Refuse) and start.decision:
        raise CallRefused(start.decision)


def guarded_subagents(guard: GrblMiddleware, subagents: Sequence[Mapping[str, Any]] = ()) -> list[Any]:
    """For `create_deep_agent(subagents=)`: these sub-agents and the default one, each with the guard.

    A compiled sub-agent is left as it is, so build it with the guard among its own middleware.
    """
    from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT

    specs = list(subagents)
    if all(spec["name"] != GENERAL_PURPOSE_SUBAGENT["name"] for spec in specs):
        specs.insert(0, GENERAL_PURPOSE_SUBAGENT)
    return [
        spec
        if "runnable" in spec or "graph_id" in spec
        else {**spec, "middleware": [*(m for m in spec.get("middleware", ()) if m is not guard), guard]}
        for spec in specs
    ]
