"""LangChain's requests and responses in the core's terms, and asking a shadow's model."""

from collections.abc import Mapping
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import OutputToolBinding, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from grbl_runtime.adapters.langchain.messages import split
from grbl_runtime.adapters.langchain_tools.gate import gate_for
from grbl_runtime.adapters.langchain_tools.internals import runs_alone
from grbl_runtime.core.messages import Reply, ToolSpec, as_text
from grbl_runtime.core.routing import ToolCall, Variant, model_id
from grbl_runtime.core.shadowing import Shadow, ShadowRequest
from grbl_runtime.guards.inputs import readable

# Tools that a provider defines and the client runs. Their calls come through the tool hook like any other.
_CLIENT_SIDE = ("function", "custom", "bash_", "text_editor_", "memory_", "computer_2")
_DESCRIBED = {"parameters", "input_schema", "properties", "function_declarations", "toolSpec"}
# With these, a shadow would write into the conversation that the provider keeps for the live run.
_SERVER_STATE = ("previous_response_id", "conversation")


def spec_of(tool: BaseTool | dict[str, Any]) -> ToolSpec:
    if isinstance(tool, BaseTool):
        return gate_for(tool).spec
    kind = tool.get("type")
    client_side = not tool or tool.keys() & _DESCRIBED or (isinstance(kind, str) and kind.startswith(_CLIENT_SIDE))
    name = tool.get("function", tool).get("name") or kind or next(iter(tool), "")
    return ToolSpec(str(name), schema=tool, hosted=not client_side)


def varied(request: ModelRequest[Any], variant: Variant, models: Mapping[str, BaseChatModel]) -> ModelRequest[Any]:
    """The request with a succession's model, prompt and settings, and with any lessons."""
    changes: dict[str, Any] = {}
    if variant.model:
        changes |= {"model": models[variant.model], "model_settings": {**request.model_settings, **variant.settings}}
    if variant.prompt or variant.extra_prompt:
        own = request.system_message.content if request.system_message and not variant.prompt else ""
        extended = variant.system_prompt(own) if isinstance(own, str) else [*own, text_block(variant.system_prompt(""))]
        changes["system_message"] = SystemMessage(extended)
    return request.override(**changes) if changes else request


def bound(request: ModelRequest[Any]) -> Runnable[Any, Any]:
    if request.tools:
        return request.model.bind_tools(request.tools, tool_choice=request.tool_choice, **request.model_settings)
    return request.model.bind(**request.model_settings)


def sent(request: ModelRequest[Any]) -> list[BaseMessage]:
    return [*filter(None, [request.system_message]), *request.messages]


def reply_of(response: ModelResponse[Any], model: object) -> Reply:
    replies = [message for message in response.result if isinstance(message, AIMessage)] or [AIMessage("")]
    calls = [ToolCall(call["id"] or "", call["name"], call["args"]) for reply in replies for call in reply.tool_calls]
    usage: Mapping[str, Any] = replies[0].usage_metadata or {}
    structured = response.structured_response
    return Reply(
        split(replies[0])[0], calls, usage.get("input_tokens", 0), usage.get("output_tokens", 0), model_id(model),
        output=None if structured is None else as_text(readable(structured)), raw=replies[0],
    )  # fmt: skip


def shadow_of(live: ModelRequest[Any], models: Mapping[str, BaseChatModel]) -> Shadow:
    def ask(asked: ShadowRequest) -> Reply:
        offered = {spec.name for spec in asked.tools}
        outputs = _output_tools(live.response_format)
        messages = list(asked.history)
        for reply, results in asked.steps:
            messages += [reply.raw, *(ToolMessage(text, tool_call_id=id) for id, text in results.items())]
        request = live.override(
            messages=messages,
            system_message=live.system_message and live.system_message.model_copy(deep=True),
            tools=[*(tool for tool in live.tools if spec_of(tool).name in offered), *outputs.values()],
            tool_choice="any" if outputs else live.tool_choice,
            model_settings={key: value for key, value in live.model_settings.items() if key not in _SERVER_STATE},
        )
        request = varied(request, asked.variant, models)
        said = bound(request).invoke(sent(request))
        structured = next((call["args"] for call in said.tool_calls if call["name"] in outputs), None)
        return reply_of(ModelResponse([said], structured), request.model)

    def read(call: ToolCall) -> object:
        tool = next((tool for tool in live.tools if isinstance(tool, BaseTool) and tool.name == call.name), None)
        if tool is None or not runs_alone(tool):
            raise NotImplementedError
        return tool.invoke(dict(call.args))

    return Shadow(ask, live.messages, read)


def text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _output_tools(wanted: Any) -> dict[str, BaseTool]:
    """A shadow gives its structured output as a call, which any model can."""
    if wanted is None:
        return {}
    strategy = wanted if isinstance(wanted, ToolStrategy) else ToolStrategy(wanted.schema)
    return {spec.name: OutputToolBinding.from_schema_spec(spec).tool for spec in strategy.schema_specs}
