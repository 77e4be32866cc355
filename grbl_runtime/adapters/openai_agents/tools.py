"""The gate for each kind of tool, and names for the tools that stay out of reach."""

import dataclasses
import inspect
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from agents import (
    CustomTool,
    FunctionTool,
    HostedMCPTool,
    ModelBehaviorError,
    ModelSettings,
    RunContextWrapper,
    ShellCommandRequest,
    ShellResult,
    ShellTool,
    ToolSearchTool,
    default_tool_error_function,
)
from agents.tool_context import ToolContext
from pydantic import ValidationError

from grbl_runtime.adapters.common.schemas import Schema
from grbl_runtime.adapters.common.validation import only_echoes
from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.gates import Gate, Proposal, Suspended
from grbl_runtime.adapters.openai_agents.items import are_parts, split
from grbl_runtime.adapters.transcripts.reader import parsed
from grbl_runtime.core.messages import ToolSpec, as_text
from grbl_runtime.core.tool_call import InvalidArguments
from grbl_runtime.errors import LedgerError, UsageError
from grbl_runtime.values import Json

OUT_OF_REACH = "the model's provider runs it, or the SDK does with no way to check its calls"


class FunctionGate(Gate[FunctionTool]):
    def __init__(self, tool: FunctionTool) -> None:
        async def invoke(context, arguments):  # type: ignore[no-untyped-def]  # The SDK resolves hints at each call.
            # The SDK looks again before a call, but only at the agent's own tools, and this is a copy.
            if not await internals.evaluate_setting(tool.is_enabled, context, context.agent):
                raise ModelBehaviorError(f"Tool {self.name} is currently disabled.")
            return await self.invoke(context, parsed(arguments), context.tool_call_id)

        vars(invoke)["__signature__"] = inspect.signature(invoke)
        spec = ToolSpec(tool.qualified_name, tool.description, tool.params_json_schema)
        super().__init__(tool, spec, tool.needs_approval, on_invoke_tool=invoke, needs_approval=self.pauses)
        self._function = internals.Function(tool)

    @property
    def runs_alone(self) -> bool:
        """Whether the tool needs nothing from the live run, and nobody's leave."""
        guardrails = self.tool.tool_input_guardrails or self.tool.tool_output_guardrails
        return not (self._function.needs_context or self.asks_itself or guardrails)

    @cached_property
    def _offered(self) -> Schema | None:
        """Strict mode marks every argument as required, whether or not the tool needs it."""
        schema = self.tool.params_json_schema
        return Schema({k: v for k, v in schema.items() if k != "required"}) if schema.get("properties") else None

    def prepare(self, given: Json) -> tuple[Json, Any]:
        if not isinstance(given, dict):
            raise ModelBehaviorError(f"Invalid JSON input for tool {self.name}: expected a JSON object")
        # If nothing validates these, whoever takes them may convert what a rule read as text.
        if not self._function.validates and self._offered and (fault := self._offered.fault_in_arguments(given)):
            raise InvalidArguments(fault)
        return self._function.prepare(given)

    async def wants_approval(self, context: RunContextWrapper[Any], input: Any, call_id: str) -> bool:
        return await self._function.wants_approval(context, json.dumps(input), call_id)

    async def body(self, native: ToolContext[Any], proposal: Proposal) -> tuple[Any, bool]:
        output, failure = await self._function.run(native, proposal.prepared, edited=proposal.edited is not None)
        if isinstance(failure, UsageError | LedgerError) and internals.agent_of(self.tool):
            raise failure  # It is for the application to mend, not for the model.
        if output is None and self._function.has_paused(native):
            raise Suspended
        return output, failure is not None

    def read(self, output: Any) -> Json:
        if isinstance(output, str) or (parts := internals.parts_of(output)) is None:
            return output
        text, attached = split(parts)
        return parts if attached else text

    def sent(self, native: ToolContext[Any], output: Any) -> object:
        return self._function.sent(native, output)

    def reworded(self, native: ToolContext[Any], shown: Json) -> Any:
        internals.output_replaced(native)
        if are_parts(shown):
            return [{**part, "type": part["type"].removeprefix("input_")} for part in shown]
        return as_text(shown)

    async def on_invalid(self, native: ToolContext[Any], error: Exception) -> tuple[Any, bool]:
        if isinstance(error, InvalidArguments):
            return self.reworded(native, str(error)), True
        if (output := await self._function.handle(native, error)) is None:
            raise error
        # A validator's own message may quote anything. The SDK's errors and its default message quote no validator.
        cause = error.__cause__ or error
        echoes = only_echoes(cause.errors()) if isinstance(cause, ValidationError) else False
        return output, (
            echoes or isinstance(cause, ModelBehaviorError) or output == default_tool_error_function(native, error)
        )


class CustomGate(Gate[CustomTool]):
    """Rules see the free-form text as `args.input`."""

    def __init__(self, tool: CustomTool) -> None:
        async def invoke(context: ToolContext[Any], text: str) -> Any:
            return await self.invoke(context, self.named(text), context.tool_call_id)

        spec, own = ToolSpec(tool.name, tool.description), tool.runtime_needs_approval()
        super().__init__(tool, spec, own, on_invoke_tool=invoke, runtime_needs_approval=lambda: self.pauses)

    def named(self, input: str) -> Json:
        return {"input": input}

    def prepare(self, given: Json) -> tuple[Json, Any]:
        if given.keys() != {"input"} or not isinstance(given["input"], str):
            raise ModelBehaviorError(f'{self.name} takes {{"input": text}}.')
        return given, given["input"]

    async def body(self, native: ToolContext[Any], proposal: Proposal) -> tuple[Any, bool]:
        return await awaited(self.tool.on_invoke_tool(native, proposal.prepared)), False


class ShellGate(Gate[ShellTool]):
    """Rules see `args.commands`, a list, and the output of them all as one text."""

    def __init__(self, tool: ShellTool) -> None:
        async def execute(request: ShellCommandRequest) -> Any:
            return await self.invoke(request, self.named(request.data.action), request.data.call_id)

        super().__init__(tool, ToolSpec(tool.name), tool.needs_approval, executor=execute, needs_approval=self.pauses)

    def named(self, input: Any) -> Json:
        return {"commands": list(input.commands)}

    def prepare(self, given: Json) -> tuple[Json, Any]:
        commands = given.get("commands")
        if len(given) != 1 or not isinstance(commands, list) or not all(isinstance(line, str) for line in commands):
            raise ModelBehaviorError(f'{self.name} takes {{"commands": [text, ...]}}.')
        return given, list(commands)

    async def body(self, native: ShellCommandRequest, proposal: Proposal) -> tuple[Any, bool]:
        assert self.tool.executor
        action = dataclasses.replace(native.data.action, commands=proposal.prepared)
        data = dataclasses.replace(native.data, action=action, raw=None if proposal.edited else native.data.raw)
        return await awaited(self.tool.executor(dataclasses.replace(native, data=data))), False

    def read(self, output: Any) -> Json:
        if isinstance(output, ShellResult):
            return split([vars(internals.normalize_shell_output(entry)) for entry in output.output])[0]
        return str(output)


def gate_for(tool: object) -> Gate[Any] | None:
    if gate := gate_of(tool):
        return gate
    if isinstance(tool, FunctionTool):
        return FunctionGate(tool)
    if isinstance(tool, CustomTool):
        return CustomGate(tool)
    return ShellGate(tool) if isinstance(tool, ShellTool) and tool.executor else None


def gate_of(tool: object) -> Gate[Any] | None:
    """The gate that made this copy."""
    gate: Gate[Any] | None = getattr(tool, "grbl_gate", None)
    return gate if gate and gate.gated is tool else None


def out_of_reach(tool: object) -> str | None:
    """The name under which `unguarded:` accepts a tool that has no gate. None if it needs none."""
    if isinstance(tool, FunctionTool | CustomTool | ToolSearchTool) or (isinstance(tool, ShellTool) and tool.executor):
        return None  # A tool search only shows the model more of the agent's own tools.
    if inspect.isroutine(tool):
        raise UsageError(f"{tool.__name__} is a plain function. Make it a tool with `@function_tool`.")
    if isinstance(tool, HostedMCPTool):
        return tool.tool_config["server_label"]
    return str(getattr(tool, "name", type(tool).__name__))


def overrides(settings: ModelSettings) -> dict[str, Any]:
    """What the settings write straight into the provider's request."""
    extras = (settings.extra_args, settings.extra_body)
    return {key: value for extra in extras if isinstance(extra, Mapping) for key, value in extra.items()}


def hosted_among(extra: Mapping[str, Any]) -> Iterable[str]:
    """The hosted tools among `overrides`."""
    if extra.get("web_search_options") is not None:
        yield "web_search"
    for tool in extra.get("tools") or ():
        if (kind := tool.get("type") or next(iter(tool), None)) not in ("function", "custom"):
            yield str(tool.get("server_label") or kind)


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
