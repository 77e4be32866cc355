"""The gate of a FunctionTool: a decorated function, an MCP server's tool, an agent, or one written by hand."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

from agents import FunctionTool, ItemHelpers, ModelBehaviorError, RunContextWrapper
from agents import tool as sdk
from agents.mcp.util import _MCPPolicyInvoker
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, evaluate_needs_approval_setting
from pydantic import ValidationError

from grbl_runtime.adapters.common.history import only_echoes
from grbl_runtime.adapters.common.schemas import Schema
from grbl_runtime.adapters.common.texts import as_text
from grbl_runtime.adapters.openai_agents.gates import Gate, Passage, Paused, underway
from grbl_runtime.adapters.openai_agents.items import are_parts, parsed, split
from grbl_runtime.errors import LedgerError, UsageError
from grbl_runtime.values import Json

_Handling = sdk._FailureHandlingFunctionToolInvoker
_NO_RUN = RunContextWrapper(None)
_INVOKED_WITH = inspect.signature(lambda context, arguments: None)


class Misfit(ModelBehaviorError):
    """Arguments do not fit the tool's JSON Schema."""


class FunctionGate(Gate[FunctionTool]):
    def __init__(self, tool: FunctionTool) -> None:
        super().__init__(tool, tool.qualified_name)
        self.schema = tool.params_json_schema
        self.asks_itself = tool.needs_approval is not False
        self._invoke = _noting_failures(tool.on_invoke_tool)
        self._source: Any = tool._mcp_server_ref
        if self._source and (server := self._source()):
            _note_errors_of(server)

        # The SDK validates inside the tool. These are the very validators that it would use there.
        body = tool.on_invoke_tool._invoke_tool_impl if isinstance(tool.on_invoke_tool, _Handling) else None
        self._validate: Callable[[str, str], Any] | None = None
        self._adapter = enclosed(body, "params_adapter") if tool._is_agent_tool else None
        if hasattr(body, "__agents_prepare_arguments__"):
            self._validate = enclosed(body, "_prepare_arguments")
            self._function = enclosed(body, "schema")
            if self._validate is None or self._function is None:
                raise UsageError(f"{self.name} cannot be guarded: this openai-agents hides its final arguments.")

        async def invoke(context, arguments):  # type: ignore[no-untyped-def]  # The SDK resolves hints at each call.
            await self._still_enabled(context)
            return await self.invoke(context, parsed(arguments), context.tool_call_id)

        vars(invoke)["__signature__"] = _INVOKED_WITH
        vars(self.gated).update(on_invoke_tool=invoke, needs_approval=self.pauses)

    @property
    def runs_alone(self) -> bool:
        """Whether the tool needs nothing from the live run, and nobody's leave."""
        tool = self.tool
        alone = not self._function.takes_context if self._validate else self._source is not None
        return alone and not (self.asks_itself or tool.tool_input_guardrails or tool.tool_output_guardrails)

    @cached_property
    def _offered(self) -> Schema | None:
        """Strict mode marks every argument as required, whether or not the tool needs it."""
        schema = self.tool.params_json_schema
        return Schema({k: v for k, v in schema.items() if k != "required"}) if schema.get("properties") else None

    def prepare(self, given: Json) -> tuple[Json, Any]:
        arguments = given if isinstance(given, str) else json.dumps(given)
        if not isinstance(given, dict):
            raise ModelBehaviorError(f"Invalid JSON input for tool {self.name}: expected a JSON object")
        if self._validate:
            prepared = self._validate(arguments, self.tool.name)
            return self._named(prepared.args, prepared.kwargs), prepared
        if self._adapter:
            return self._adapter.validate_python(given), arguments
        # Nothing has validated these, and whoever takes them may convert what a rule read as text.
        if self._offered and (fault := self._offered.fault_in_arguments(given)):
            raise Misfit(f"Invalid arguments: this call did not run. {fault}")
        if normalise := getattr(self._source, "normalize_arguments", None):
            arguments = normalise(arguments)
        return json.loads(arguments), arguments

    async def wants_approval(self, context: RunContextWrapper[Any], passage: Passage, native: Any) -> bool:
        asked = await evaluate_function_tool_approval(self.tool, context, json.dumps(passage.given), passage.call_id)
        return asked.outcome != "invoke"

    async def body(self, native: ToolContext[Any], passage: Passage) -> Any:
        arguments = passage.prepared
        if self._validate:
            native._function_tool_arguments, arguments = passage.prepared, passage.prepared.arguments
        if passage.edited is not None:
            native.tool_arguments = arguments
        output = await self._invoke(native, arguments)
        if passage.failure is None and getattr(native, sdk._DEFAULT_FAILURE_HANDLED_ATTR, False):
            passage.failure = output  # The application has wrapped the SDK's invoker in its own.
        if self.tool._is_agent_tool:
            if isinstance(passage.failure, UsageError | LedgerError):
                raise passage.failure  # It is for the application to mend, not for the model.
            if passage.failure is None and (passage.child is None or passage.child.interruptions):
                raise Paused
        return output

    def read(self, output: Any) -> Json:
        if isinstance(output, str) or (parts := ItemHelpers._convert_tool_output_as_structured(output)) is None:
            return output
        text, attached = split(parts)
        return parts if attached else text

    def sent(self, native: ToolContext[Any], output: Any) -> object:
        tool = self.tool
        if native.tool_call is None or (isinstance(output, str) and tool.output_json_schema is None):
            return output
        typed = not getattr(native, sdk._DEFAULT_FAILURE_HANDLED_ATTR, False)
        return ItemHelpers.tool_call_output_item(
            native.tool_call,
            output,
            output_json_schema=tool.output_json_schema if typed else None,
            output_type_adapter=tool._output_type_adapter if typed else None,
        )["output"]

    def reworded(self, native: ToolContext[Any], shown: Json) -> Any:
        setattr(native, sdk._DEFAULT_FAILURE_HANDLED_ATTR, True)  # Like an error, it need not fit the output type.
        native._custom_data = None  # It may hold what was just taken out.
        if are_parts(shown):
            return [{**part, "type": part["type"].removeprefix("input_")} for part in shown]
        return as_text(shown)

    async def misfit(self, native: ToolContext[Any], error: Exception) -> Any:
        if isinstance(error, Misfit):
            return self.reworded(native, str(error))
        handled = await sdk.maybe_invoke_function_tool_failure_error_function(
            function_tool=self.tool, context=native, error=error
        )
        if handled is None:
            raise error
        return handled

    def echoes(self, error: Exception, output: Any) -> bool:
        cause = error.__cause__ or error
        if isinstance(cause, ValidationError) and only_echoes(cause.errors()):
            return True
        # The SDK's own errors and its default message quote no validator.
        return isinstance(cause, ModelBehaviorError) or output == sdk.default_tool_error_function(_NO_RUN, error)

    async def _still_enabled(self, context: ToolContext[Any]) -> None:
        """The SDK looks again before a call, but only at the agent's own tools, and this is a copy."""
        enabled = self.tool.is_enabled
        if enabled is not True and not await evaluate_needs_approval_setting(enabled, context, context.agent):
            raise ModelBehaviorError(f"Tool {self.name} is currently disabled.")

    def _named(self, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Json]:
        function = self._function
        bound = function.signature.bind(*[None] * function.takes_context, *args, **kwargs)
        bound.apply_defaults()
        named: dict[str, Json] = bound.arguments
        if function.takes_context:
            del named[next(iter(named))]
        return named


def enclosed(function: object, name: str, missing: object = None) -> Any:
    """A variable of the scope that a function was defined in."""
    names = function.__code__.co_freevars if inspect.isfunction(function) else ()
    return function.__closure__[names.index(name)].cell_contents if name in names else missing  # type: ignore[attr-defined]


def _noting_failures(invoker: Any) -> Any:
    """The SDK turns a tool's exception into an ordinary result. An error is untrusted, so the guard must know."""
    if isinstance(invoker, _MCPPolicyInvoker):
        invoker = copy(invoker)
        invoker._invoke = _noting_failures(invoker._invoke)
    elif isinstance(invoker, _Handling):
        handled = invoker._on_handled_error

        def note(tool: FunctionTool, error: Exception, *rest: Any) -> None:
            if passage := underway.get():
                passage.failure = error
            handled(tool, error, *rest)

        invoker = copy(invoker)
        invoker._on_handled_error = note
    return invoker


def _note_errors_of(server: Any) -> None:
    """The same for a result that an MCP server marks as an error."""
    call_tool = server.call_tool
    if getattr(call_tool, "_grbl_notes_errors", False):
        return

    async def noting(*args: Any, **kwargs: Any) -> Any:
        result = await call_tool(*args, **kwargs)
        passage = underway.get()
        failed = getattr(result, "is_error" if hasattr(result, "is_error") else "isError", None)  # MCP 2, or 1.
        if failed and passage and getattr(passage.gate, "_source", None):
            passage.failure = result
        return result

    vars(noting)["_grbl_notes_errors"] = True
    server.call_tool = noting
