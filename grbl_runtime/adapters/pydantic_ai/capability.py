"""Which of Pydantic AI's hooks does what."""

from abc import ABC
from collections.abc import Mapping
from copy import copy
from typing import Any, NoReturn, Self

from pydantic_ai import AgentRunResult, CallDeferred
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext, infer_model
from pydantic_ai.output import OutputContext
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset

from grbl_runtime.adapters.common.setup import Identify, Setup
from grbl_runtime.adapters.pydantic_ai.approvals import review_in
from grbl_runtime.adapters.pydantic_ai.internals import Context, Handler, Tool, only_dispatches, output_function_names
from grbl_runtime.adapters.pydantic_ai.model_calls import WatchedModel
from grbl_runtime.adapters.pydantic_ai.outputs import Output
from grbl_runtime.adapters.pydantic_ai.runs import AgentRun
from grbl_runtime.adapters.pydantic_ai.tool_calls import AgentToolCall, CheckingToolset, arguments, call_in
from grbl_runtime.core.model_call import refuse_unguarded
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.errors import UsageError
from grbl_runtime.runtime import Conversation, Runtime

Args = dict[str, Any]


class GrblCapability(AbstractCapability[Any]):
    """Guards a Pydantic AI agent. Wherever it is listed, it stands next to the model and the tools.

    `identify` is a function from the run's `RunContext` to any of `principal`, `context` and `attrs`. `models` names
    the models of the constitution's successions. One instance serves any number of agents, runs and tenants.
    """

    _agent: AgentRun
    """Only the copy that `for_run` makes has one."""

    def __init__(
        self, grbl: Runtime, *, identify: Identify | None = None, models: Mapping[str, Model | str] | None = None
    ) -> None:
        self._setup = Setup(grbl, identify, {name: infer_model(model) for name, model in (models or {}).items()})
        self.models = self._setup.models

    def __eq__(self, other: object) -> bool:
        return self is other

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost", wrapped_by=[_AnyOther])  # type: ignore[list-item]

    # A run

    async def for_run(self, ctx: Context) -> Self:
        if ctx.realtime or ctx.in_durable_context:
            kind = "A realtime session skips" if ctx.realtime else "Durable execution replays"
            raise UsageError(f"{kind} the hooks that GrblCapability depends on, so it cannot be guarded.")
        guard = copy(self)
        guard._agent = AgentRun(self._setup.run(str(ctx.conversation_id), ctx), ctx, self.models)
        return guard

    async def before_run(self, ctx: Context) -> None:
        if len(_guards(ctx)) > 1:
            raise UsageError("This run has two GrblCapability. Give one, either to the agent or to the run.")
        await arun_steps(self._agent.history.begin())

    async def after_run(self, ctx: Context, *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        await self._agent.end(result.all_messages())
        return result

    async def on_run_error(self, ctx: Context, *, error: BaseException) -> NoReturn:
        await self._agent.end(self._agent.messages)
        raise error

    # Requests to the model

    async def wrap_model_request(
        self, ctx: Context, *, request_context: ModelRequestContext, handler: Handler
    ) -> ModelResponse:
        if not (self._setup.linted or self._agent.run.nested):  # A capability learns the tools in its first run.
            names = [tool.name for tool in request_context.model_request_parameters.function_tools]
            self._setup.lint([*names, *output_function_names(ctx)])
        return await self._agent.request(ctx, request_context, handler)

    async def before_model_request(self, ctx: Context, request_context: ModelRequestContext) -> ModelRequestContext:
        return await self._agent.prepare(ctx, request_context)

    def get_wrapper_model(self, model: Model) -> Model | None:
        if (latest := self._agent.latest) is None:
            return None
        latest.attempted_by(model)
        return WatchedModel(model, latest)

    async def after_model_request(self, ctx: Context, *, response: ModelResponse, **_: Any) -> ModelResponse:
        return await self._agent.latest.settle(response) if self._agent.latest else response

    # Tool calls

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return CheckingToolset(toolset, self._agent.run) if hasattr(self, "_agent") else None

    async def wrap_tool_validate(
        self, ctx: Context, *, call: ToolCallPart, tool_def: ToolDefinition, args: str | Args, handler: Handler
    ) -> Any:
        try:
            return await handler(args)
        except Exception as error:
            if ctx.tool_call_approved:  # An edit replaces the held call, even if it is not valid.
                held = self._agent.run.tool_call(call.tool_name, call.tool_call_id, can_pause=False)
                await arun_steps(held.resume([review_in(ctx)]))
            await self._refuse_early_deferral(getattr(error, "deferral", error), tool_def)
            raise

    async def wrap_tool_execute(
        self, ctx: Context, *, call: ToolCallPart, tool_def: ToolDefinition, args: Args, handler: Handler
    ) -> Any:
        agent = self._agent
        agent.messages = ctx.messages
        if agent.latest:
            await agent.latest.settle_stream()
        if (tool := _tool(ctx, call)) and only_dispatches(tool):
            return await handler(args)
        current = AgentToolCall(agent.run, ctx, call.tool_name, call.tool_call_id)
        try:
            result = await current.around(lambda: handler(args))
        except CallDeferred as deferral:
            if not current.call.running:
                await self._refuse_early_deferral(deferral, tool_def)
            raise
        agent.history.with_result.add(call.tool_call_id)
        return result

    async def before_tool_execute(
        self, ctx: Context, *, call: ToolCallPart, tool_def: ToolDefinition, args: Args
    ) -> Args:
        if current := self._current(call):
            await current.admit(arguments(_tool(ctx, call), args), tool_def.parameters_json_schema, call)
        return args

    async def after_tool_execute(self, ctx: Context, *, call: ToolCallPart, result: Any, **_: Any) -> Any:
        return await current.show(result) if (current := self._current(call)) else result

    async def on_tool_execute_error(self, ctx: Context, *, call: ToolCallPart, error: Exception, **_: Any) -> NoReturn:
        if current := self._current(call):
            await current.fail(error)
        raise error

    def _current(self, call: ToolCallPart) -> AgentToolCall | None:
        current = call_in(self._agent.run)
        return current if current and current.call.tool == call.tool_name else None

    async def _refuse_early_deferral(self, error: object, tool: ToolDefinition) -> None:
        if isinstance(error, CallDeferred) and error.kind == "external":
            constitution = (await arun_steps(self._agent.run.rulebook())).constitution
            refuse_unguarded(constitution, [tool.name], "it is deferred before its check, and not by its own body")

    # The output

    async def wrap_output_validate(
        self, ctx: Context, *, output_context: OutputContext, output: str | Args, handler: Handler
    ) -> Any:
        return await Output(self._agent, ctx, output_context).validate(output, handler)

    async def wrap_output_process(
        self, ctx: Context, *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        return await Output(self._agent, ctx, output_context).process(output, handler)

    async def before_output_process(self, ctx: Context, *, output_context: OutputContext, output: Any) -> Any:
        await Output(self._agent, ctx, output_context).admit(output)
        return output


class _AnyOther(ABC):  # noqa: B024
    """To the framework's sorting, every capability but the guard."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return not issubclass(other, GrblCapability)


def current_conversation(ctx: Context) -> Conversation:
    """The conversation of a guarded run, in any tool, hook or instructions function that has its `RunContext`."""
    for guard in _guards(ctx):
        return guard._agent.run.chat
    raise UsageError("This run is not guarded: give its agent `capabilities=[GrblCapability(grbl)]`.")


def _guards(ctx: Context) -> list[GrblCapability]:
    found: list[AbstractCapability[Any]] = []
    if ctx.root_capability:
        ctx.root_capability.apply(found.append)
    return [capability for capability in found if isinstance(capability, GrblCapability)]


def _tool(ctx: Context, call: ToolCallPart) -> Tool | None:
    return ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(call.tool_name)
