"""Pydantic AI's requests and responses in the core's terms, and asking a shadow's model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from pydantic_ai.messages import InstructionPart, ModelMessage, ModelRequest, ModelResponse, TextPart, ToolReturnPart
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from grbl_runtime.adapters.pydantic_ai.internals import Context, function_of, is_unwrapped
from grbl_runtime.adapters.pydantic_ai.messages import parsed, without_files
from grbl_runtime.core.messages import Reply, as_text
from grbl_runtime.core.routing import ToolCall, Variant
from grbl_runtime.core.shadowing import Shadow, ShadowRequest
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.runtime import Run
from grbl_runtime.values import Json

_PROMPT_PARTS = ("system-prompt", "instruction-delta", "instruction-baseline")
# With these, a shadow would write into the conversation that the provider keeps for the live run.
_SERVER_STATE = ("previous_response_id", "conversation_id", "_native_tools", "_builtin_tools")


def instructions_in(parameters: ModelRequestParameters) -> str:
    return "\n\n".join(part.content for part in parameters.instruction_parts or ()).strip()


def with_prompt(parameters: ModelRequestParameters, variant: Variant) -> ModelRequestParameters:
    """With a successor's prompt and any lessons. In the history they would pass for the prompt."""
    if not (variant.prompt or variant.extra_prompt):
        return parameters
    own = [InstructionPart(variant.prompt)] if variant.prompt else parameters.instruction_parts or []
    extra = [InstructionPart(variant.extra_prompt, dynamic=True)] if variant.extra_prompt else []
    return replace(parameters, instruction_parts=[*own, *extra])


def without_replaced_prompt(messages: list[ModelMessage], variant: Variant) -> list[ModelMessage]:
    """A history holds the agent's `system_prompt`, which a successor's prompt replaces too."""
    if not variant.prompt:
        return messages
    return [
        replace(m, parts=[p for p in m.parts if p.part_kind not in _PROMPT_PARTS]) if m.kind == "request" else m
        for m in messages
    ]


def settings_for(request: ModelRequestContext, model: Model, changes: Mapping[str, Json]) -> ModelSettings:
    """The request's settings and a successor's `changes`. Those that came with its model do not go to another."""
    own: Mapping[str, object] = {} if model is request.model else request.model.settings or {}
    shared = {
        key: value for key, value in (request.model_settings or {}).items() if key not in own or own[key] != value
    }
    return cast(ModelSettings, shared | dict(changes))


def reply_of(response: ModelResponse, parameters: ModelRequestParameters, model: Model) -> Reply:
    outputs = {tool.name for tool in parameters.output_tools}
    calls = [ToolCall(call.tool_call_id, call.tool_name, parsed(call.args or {})) for call in response.tool_calls]
    text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
    output = next((as_text(call.args) for call in calls if call.name in outputs), None)
    tokens = response.usage.input_tokens, response.usage.output_tokens
    return Reply(text, calls, *tokens, model.model_name, output=output, raw=response)


def shadow_of(run: Run, ctx: Context, live: ModelRequestContext, models: Mapping[str, Model]) -> Shadow:
    tools = dict((ctx.tool_manager and ctx.tool_manager.tools) or {})

    async def ask(asked: ShadowRequest) -> Reply:
        model, given, book = models[asked.model], live.model_request_parameters, await arun_steps(run.rulebook())
        # A provider runs a native tool unasked, so a shadow is offered only those that are declared a `read`.
        reads = [tool for tool in given.native_tools if book.plan(tool.unique_id).tool.effect == "read"]
        parameters = with_prompt(replace(given, native_tools=reads), asked.variant)
        settings = {k: v for k, v in settings_for(live, model, asked.settings).items() if not k.endswith(_SERVER_STATE)}
        messages = without_replaced_prompt(list(asked.history), asked.variant)
        for reply, results in asked.steps:
            messages += [reply.raw, ModelRequest([ToolReturnPart(c.name, results[c.id], c.id) for c in reply.calls])]
        prepared = model.prepare_messages(messages, parameters)
        return reply_of(await model.request(prepared, cast(ModelSettings, settings), parameters), parameters, model)

    async def read(call: ToolCall) -> object:
        """Only a plain function runs. A run's context, and the toolsets around a tool, belong to the live run."""
        tool = tools.get(call.name)
        function = function_of(tool) if tool and is_unwrapped(tool) else None
        if not (tool and function) or function.takes_ctx or tool.args_validator_func or tool.tool_def.defer:
            raise NotImplementedError
        result = await function.call(function.validator.validate_json(as_text(call.args)), cast(Any, None))
        return without_files(getattr(result, "return_value", result))[0]

    return Shadow(ask, list(live.messages), read)
