"""Everything that the adapter needs from the SDK and that the SDK does not make public.

No other module touches a private name. tests/adapters/openai_agents/test_internals.py tries each of these reaches, so
a new release that moves one fails by name.
"""

import asyncio
import dataclasses
import inspect
import json
import sys
from collections.abc import Callable
from contextvars import ContextVar, Token
from copy import copy
from types import FrameType
from typing import Any, NamedTuple

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ItemHelpers,
    Model,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    RunState,
    ToolApprovalItem,
    agent_tool_state,
)
from agents import tool as sdk
from agents.mcp.util import _MCPPolicyInvoker
from agents.run_internal.agent_tool_configuration import _current_run
from agents.run_internal.tool_execution import normalize_shell_output as normalize_shell_output
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, evaluate_needs_approval_setting
from agents.util._approvals import parse_function_tool_arguments as parse_function_tool_arguments

from grbl_runtime.adapters.common.setup import setting
from grbl_runtime.errors import UsageError

evaluate_setting = evaluate_needs_approval_setting
"""Reads a setting that is a bool, or a function of the given arguments."""

# The start of a run


class Launch(NamedTuple):
    """What `Runner` was given. No hook of an agent's is told this."""

    agent: Agent[Any]
    input: str | list[Any] | RunState[Any, Any]
    config: RunConfig
    context: RunContextWrapper[Any]
    """Of a new run. A resumed one has its state's."""
    session: Any
    conversation_id: str | None
    previous_response_id: str | None
    inside_a_run: bool
    at_end: Callable[[Callable[[], None]], object]
    """Takes a function to call when the run has stopped, for whatever reason."""


def launch() -> Launch | None:
    """The run that is starting, if this is called while the runner first reads its agent's `tools`.

    The arguments are read from the runner's own frame, since no hook is given the session or the RunConfig before the
    first request. The only other way is to replace the runner for the whole process.
    """
    scope = _current_run.get()
    if scope is None or scope.resolutions or scope.closed or "grbl" in vars(scope):
        return None
    vars(scope)["grbl"], inside = None, False
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals["__name__"] != "agents.run":
        if frame.f_code.co_name == "agent_tool_configuration_run":
            inside = frame.f_locals["token"].old_value is not Token.MISSING
        frame = frame.f_back
    given: dict[str, Any] = dict(frame.f_locals) if frame else {}
    if (agent := given.get("starting_agent")) and "trace_stack" in given:
        input, at_end, given = given["input"], given["trace_stack"].callback, given["kwargs"]
        if not isinstance(input, RunState) and not isinstance(given.get("context"), RunContextWrapper):
            given["context"] = RunContextWrapper(given.get("context"))
        context: Any = given.get("context")
    elif agent and "streamed_result" in given and (task := asyncio.current_task()):
        input = given["run_state"] if given["is_resumed_state"] else given["input_for_result"]
        context, at_end = given["context_wrapper"], lambda end: task.add_done_callback(lambda _: end())
    else:
        raise UsageError("This openai-agents starts its runs in a way that the guard does not know.")
    named: dict[str, Any] = {key: given.get(key) for key in ("session", "conversation_id", "previous_response_id")}
    return Launch(agent, input, given["run_config"], context, inside_a_run=inside, at_end=at_end, **named)


def attach(run: object) -> None:
    """Keep this with the run that is starting, for `attached` to find."""
    vars(_current_run.get())["grbl"] = run


def attached() -> Any:
    """What is kept with the innermost run that this code is part of, if anything."""
    return getattr(_current_run.get(), "grbl", None)


# A paused run


def context_of(state: RunState[Any, Any]) -> RunContextWrapper[Any]:
    if state._context is None:
        raise UsageError("This RunState has no context, so it is not that of a paused run.")
    return state._context


def last_output(state: RunState[Any, Any]) -> list[Any]:
    return state._model_responses[-1].output if state._model_responses else []


def saved_texts(context: RunContextWrapper[Any]) -> dict[str, str]:
    """A table that is saved with the run's state: the rejection messages of a tool that cannot exist."""
    return context._get_or_create_approval_entry("grbl-runtime notes").rejection_messages


def decision_on(state: RunState[Any, Any], item: ToolApprovalItem) -> tuple[bool | None, bool]:
    """Whether the application has approved or rejected the call, and whether it is a sub-agent's."""
    nested = state._find_nested_approval_state(item)
    owner, own = nested or (state, item)
    about: dict[str, Any] = {"tool_namespace": item.tool_namespace, "existing_pending": own}
    return context_of(owner).get_approval_status(item.tool_name or "", item.call_id or "", **about), bool(nested)


def withdraw_approval(context: RunContextWrapper[Any], item: ToolApprovalItem) -> None:
    """Take back `state.approve`, and any `always_approve` that covers the call."""
    for key, record in context._approvals.items():
        if item.call_id in record.approved:
            record.approved.remove(item.call_id)
        record.live_mcp_grants.discard(item.call_id)
        if record.default_decision and getattr(key, "tool_key", key) in (item.tool_name, item.qualified_name):
            record.default_decision = None


# Function tools

_failures: ContextVar[list[object]] = ContextVar("grbl_openai_failures")


class Function:
    """The parts of a FunctionTool: a decorated function, an MCP server's tool, an agent, or one written by hand."""

    def __init__(self, tool: FunctionTool) -> None:
        self._tool, invoker = tool, tool.on_invoke_tool
        self._invoke = _noting_failures(invoker)
        self._source: Any = tool._mcp_server_ref
        if self._source and (server := self._source()):
            _note_errors_of(server)
        # The SDK validates inside the tool. These are the very validators that it would use there.
        body = invoker._invoke_tool_impl if isinstance(invoker, sdk._FailureHandlingFunctionToolInvoker) else None
        self._adapter = _enclosed(body, "params_adapter") if tool._is_agent_tool else None
        self._validate = self._function = None
        if hasattr(body, "__agents_prepare_arguments__"):
            self._validate, self._function = _enclosed(body, "_prepare_arguments"), _enclosed(body, "schema")
            if self._validate is None or self._function is None:
                raise UsageError(f"{tool.name} cannot be guarded: this openai-agents hides its final arguments.")
        self.validates = bool(self._validate or self._adapter)
        self.needs_context = self._function.takes_context if self._function else self._source is None

    def prepare(self, given: dict[str, Any]) -> tuple[Any, Any]:
        """The arguments by name as the tool will receive them, and the same in the form that `run` takes."""
        arguments = json.dumps(given)
        if self._validate and (function := self._function):
            prepared = self._validate(arguments, self._tool.name)
            bound = function.signature.bind(*[None] * function.takes_context, *prepared.args, **prepared.kwargs)
            bound.apply_defaults()
            return dict(list(bound.arguments.items())[function.takes_context :]), prepared
        if self._adapter:
            return self._adapter.validate_python(given), arguments
        arguments = getattr(self._source, "normalize_arguments", str)(arguments)
        return json.loads(arguments), arguments

    async def wants_approval(self, context: RunContextWrapper[Any], arguments: str, call_id: str) -> bool:
        return (await evaluate_function_tool_approval(self._tool, context, arguments, call_id)).outcome != "invoke"

    async def run(self, context: ToolContext[Any], prepared: Any, *, edited: bool) -> tuple[Any, object]:
        """The tool's output, and the error that the SDK has turned into that output, if any."""
        if self._validate:
            context._function_tool_arguments, prepared = prepared, prepared.arguments
        if edited:
            context.tool_arguments = prepared
        with setting(_failures, failures := list[object]()):
            output = await self._invoke(context, prepared)
        # The application may have wrapped the SDK's invoker in its own.
        return output, failures[-1] if failures else output if _is_untyped(context) else None

    def has_paused(self, context: ToolContext[Any]) -> bool:
        """Whether the tool is an agent whose run waits for an approval."""
        if not (self._tool._is_agent_tool and context.tool_call):
            return False
        scope = agent_tool_state.get_agent_tool_state_scope(context)
        result = agent_tool_state.peek_agent_tool_run_result(context.tool_call, scope_id=scope)
        return agent_tool_state.has_pending_agent_tool_run(result)

    async def handle(self, context: ToolContext[Any], error: Exception) -> Any:
        """What the tool's `failure_error_function` makes of an error. None if it has none."""
        return await sdk.maybe_invoke_function_tool_failure_error_function(
            function_tool=self._tool, context=context, error=error
        )

    def sent(self, context: ToolContext[Any], output: Any) -> object:
        """An output as the model will get it."""
        tool, typed = self._tool, not _is_untyped(context)
        if context.tool_call is None or (isinstance(output, str) and tool.output_json_schema is None):
            return output
        return ItemHelpers.tool_call_output_item(
            context.tool_call,
            output,
            output_json_schema=tool.output_json_schema if typed else None,
            output_type_adapter=tool._output_type_adapter if typed else None,
        )["output"]


def parts_of(output: object) -> Any:
    """A tool's output as input parts, if it is made of ToolOutputText and its like."""
    return ItemHelpers._convert_tool_output_as_structured(output)


def output_replaced(context: ToolContext[Any]) -> None:
    """Let the output miss the tool's type, as an error may, and drop the data that was taken from the original."""
    setattr(context, sdk._DEFAULT_FAILURE_HANDLED_ATTR, True)
    context._custom_data = None


def agent_of(tool_or_handoff: object) -> Agent[Any] | None:
    """The agent that a tool runs, or that a handoff leads to, unless it is only chosen at the time."""
    reference = getattr(tool_or_handoff, "_agent_ref", None)
    found = reference() if reference else getattr(tool_or_handoff, "_agent_instance", tool_or_handoff)
    return found if isinstance(found, Agent) else None


def handoff_parts(handoff: Handoff[Any, Any]) -> tuple[bool, Any]:
    """Whether a handoff runs none of the application's code, and the TypeAdapter of its input, if it has one."""
    body = next(iter(getattr(handoff.on_invoke_handoff, "args", ())), handoff.on_invoke_handoff)
    if getattr(body, "__module__", None) != Handoff.__module__:
        return False, None
    return _enclosed(body, "on_handoff", missing=True) is None, _enclosed(body, "type_adapter")


def _is_untyped(context: ToolContext[Any]) -> bool:
    return bool(getattr(context, sdk._DEFAULT_FAILURE_HANDLED_ATTR, False))


def _enclosed(function: Any, name: str, missing: object = None) -> Any:
    """A variable of the scope that a function was defined in."""
    names = function.__code__.co_freevars if inspect.isfunction(function) else ()
    return function.__closure__[names.index(name)].cell_contents if name in names else missing


def _noting_failures(invoker: Any) -> Any:
    """The SDK turns a tool's exception into an ordinary result. An error is untrusted, so the guard must know."""
    if isinstance(invoker, _MCPPolicyInvoker):
        invoker = copy(invoker)
        invoker._invoke = _noting_failures(invoker._invoke)
    elif isinstance(invoker, sdk._FailureHandlingFunctionToolInvoker):
        handled = invoker._on_handled_error

        def note(tool: FunctionTool, error: Exception, *rest: Any) -> None:
            _failures.get([]).append(error)
            handled(tool, error, *rest)

        invoker = copy(invoker)
        invoker._on_handled_error = note
    return invoker


def _note_errors_of(server: Any) -> None:
    """The same for a result that an MCP server marks as an error."""
    if hasattr(call_tool := server.call_tool, "notes_errors"):
        return

    async def noting(*args: Any, **kwargs: Any) -> Any:
        result = await call_tool(*args, **kwargs)
        if getattr(result, "is_error" if hasattr(result, "is_error") else "isError", None):  # MCP 2, or 1.
            _failures.get([]).append(result)
        return result

    vars(noting)["notes_errors"] = True
    server.call_tool = noting


# Models


class DelegatingModel(Model):
    """Passes on the private questions that the runner asks of any model."""

    own: Model
    used: list[Model]

    def stand_ins(self) -> list[Model]:
        """The models that may answer in place of `own`, if there are any."""
        raise NotImplementedError

    def _get_request_settings(self, settings: ModelSettings, **facts: Any) -> ModelSettings:
        if self.stand_ins():  # What the SDK assumes for the agent's own model may not suit the others.
            return dataclasses.replace(settings, **dict.fromkeys(facts["implicit_fields"]))
        return self.own._get_request_settings(settings, **facts)

    def _supports_default_prompt_cache_key(self) -> bool:
        models = self.stand_ins() or [self.own]
        return all(getattr(model, "_supports_default_prompt_cache_key", bool)() for model in models)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        for model in self.used:
            await model._cleanup_on_run_end(owner)


def wraps_output(schema: object) -> bool:
    """Whether the SDK asks for this type, such as a list or a number, as {"response": ...}."""
    return bool(getattr(schema, "_is_wrapped", False))


def is_checkpoint(event: object) -> bool:
    """The SDK accepts an incomplete response only if its model has marked it as a checkpoint."""
    return hasattr(event, "_agents_control")
