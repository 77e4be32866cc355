"""Everything that the adapter reads from Pydantic AI's private names. If one of them moves, the run stops."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from pydantic_ai import RunContext
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset, ToolsetTool
from pydantic_ai.toolsets.function import FunctionToolsetTool

try:
    from pydantic_ai._function_schema import FunctionSchema
    from pydantic_ai._run_context import _TOOL_FUNCTION_RUN_CONTEXT
    from pydantic_ai._tool_status import TOOL_STATUS_TEXTS
    from pydantic_ai.toolsets._definition_gate import DefinitionGate, gate_group_of
    from pydantic_ai.toolsets.combined import _CombinedToolsetTool
except ImportError as error:
    raise ImportError(
        "The Pydantic AI adapter does not fit this version of Pydantic AI: reinstall grbl-runtime with [pydantic-ai]."
    ) from error

from grbl_runtime.values import Json

Context: TypeAlias = RunContext[Any]
Tool: TypeAlias = ToolsetTool[Any]
Handler: TypeAlias = Callable[[Any], Awaitable[Any]]
"""What a `wrap_` hook calls to go on."""
Body: TypeAlias = Callable[[dict[str, Any], Context], Awaitable[Any]]

STATUS_TEXTS: frozenset[str] = TOOL_STATUS_TEXTS
"""The fixed sentences that the framework gives as the result of an output tool, or of a call that it skips."""


class OutputFunction(NamedTuple):
    """The call that processing an output is about to make."""

    name: str
    args: object
    schema: Mapping[str, Json] | None


class Structure(NamedTuple):
    """How a structured output is read."""

    envelope: str | None
    """The one key under which a value that is no object is asked for."""
    validate: Callable[[Json], object]


def inside_a_tool() -> bool:
    return _TOOL_FUNCTION_RUN_CONTEXT.get() is not None


def output_can_pause(ctx: Context) -> bool:
    """Whether this run, whose output type may not be its agent's, can end with DeferredToolRequests."""
    return bool(_output_schema(ctx).allows_deferred_tools)


def has_approval_handler(ctx: Context) -> bool:
    return ctx.root_capability is not None and ctx.root_capability._handles_deferred_tool_calls(ctx)


def only_dispatches(tool: Tool) -> bool:
    """Whether this is the framework's stand-in for a low-authority toolset. The real call passes the hooks again."""
    return gate_group_of(tool) is not None


def function_of(tool: Tool) -> FunctionSchema | None:
    """The Python function behind a tool, if it has one."""
    while isinstance(tool, _CombinedToolsetTool):
        tool = tool.source_tool
    schema = getattr(tool.call_func, "__self__", None) if isinstance(tool, FunctionToolsetTool) else None
    return schema if isinstance(schema, FunctionSchema) else None


def is_unwrapped(tool: Tool) -> bool:
    """Whether the tool comes straight from a FunctionToolset, with no code on the way."""
    while isinstance(tool, _CombinedToolsetTool):
        if type(tool.source_toolset) not in (CombinedToolset, DefinitionGate):
            return type(tool.source_toolset).call_tool is FunctionToolset.call_tool
        tool = tool.source_tool
    return False


def around_body(tool: Tool, wrap: Callable[[Body, dict[str, Any], Context], Awaitable[Any]]) -> Tool:
    """A function tool with its body wrapped, beneath whatever toolsets it came through. Any other tool as it is."""
    if isinstance(tool, _CombinedToolsetTool):
        return replace(tool, source_tool=around_body(tool.source_tool, wrap))
    return replace(tool, call_func=partial(wrap, tool.call_func)) if isinstance(tool, FunctionToolsetTool) else tool


def structure_of(ctx: Context, tool: str | None) -> Structure | None:
    """For an output tool, or with None for the reply's text. None for any other tool, and for plain text."""
    schema = _output_schema(ctx)
    processor = schema.text_processor if tool is None else schema.toolset and schema.toolset.processors.get(tool)
    if not hasattr(processor, "object_def"):
        return None
    envelope = getattr(processor, "outer_typed_dict_key", None)
    return Structure(envelope, lambda raw: processor.hook_validate(raw, run_context=ctx)[0])


def output_function(ctx: Context, context: OutputContext, output: Any) -> OutputFunction | None:
    """The function or the action of a choice that this validated output goes to, unless it is one of a union."""
    processor = _processor(ctx, context)
    if choices := getattr(processor, "_choice_values", None):
        return OutputFunction(str(output), {}, None) if callable(choices.get(output)) else None
    if not context.function_name:
        return None
    function: FunctionSchema = processor._function_schema
    # A lone model stands for its fields, as it does in the schema that the model is given.
    field = None if function.single_arg_name else function.single_field_name
    return OutputFunction(context.function_name, {field: output} if field else output, function.json_schema)


def functions_in_a_union(ctx: Context, context: OutputContext) -> list[str]:
    """The members of a NativeOutput or PromptedOutput union that run code. No hook is told which one was chosen."""
    members = getattr(_processor(ctx, context), "processors", {})
    return [
        name
        for name, member in members.items()
        if member._function_schema or any(map(callable, (member._choice_values or {}).values()))
    ]


def output_function_names(ctx: Context) -> list[str]:
    """The names by which a constitution knows this run's output functions, and the actions of its choices."""
    schema = _output_schema(ctx)
    processors = [schema.text_processor, *(schema.toolset.processors.values() if schema.toolset else ())]
    functions = [function.name for p in processors if (function := getattr(p, "_function_schema", None))]
    return functions + [str(key) for p in processors for key in getattr(p, "_choice_values", None) or ()]


def _processor(ctx: Context, context: OutputContext) -> Any:
    schema = _output_schema(ctx)
    return schema.toolset.processors[context.tool_call.tool_name] if context.tool_call else schema.text_processor


def _output_schema(ctx: Context) -> Any:
    submitter: Any = ctx._output_submitter
    return submitter.ctx.deps.output_schema
