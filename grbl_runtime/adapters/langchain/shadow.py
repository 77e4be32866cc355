"""A LangChain turn, in the terms that a succession needs."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import OutputToolBinding, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool

from grbl_runtime.adapters.common.shadows import may_offer, transcript
from grbl_runtime.adapters.common.texts import as_text
from grbl_runtime.adapters.common.tools import runs_alone
from grbl_runtime.adapters.langchain.messages import split, translate
from grbl_runtime.adapters.langchain.replies import hosted_name
from grbl_runtime.guards.inputs import readable
from grbl_runtime.succession import Step, ToolCall

if TYPE_CHECKING:
    from grbl_runtime.guards.rules.rulebook import Rulebook


class ShadowDriver:
    """Continues a private copy of a turn's input with another model."""

    def __init__(self, request: ModelRequest[Any], models: Mapping[str, BaseChatModel], rulebook: Rulebook) -> None:
        self._models = models
        self._history: list[BaseMessage] = deepcopy([*filter(None, [request.system_message]), *request.messages])
        self.messages = transcript(None, map(translate, self._history))
        self._settings = {k: v for k, v in request.model_settings.items() if k != "previous_response_id"}
        self._settings.pop("conversation", None)
        self._tools = [tool for tool in request.tools if may_offer(rulebook, hosted_name(tool))]
        self._choice = request.tool_choice
        self._outputs: dict[str, BaseTool] = {}
        if (wanted := request.response_format) is not None:
            strategy = wanted if isinstance(wanted, ToolStrategy) else ToolStrategy(wanted.schema)
            self._outputs = {spec.name: OutputToolBinding.from_schema_spec(spec).tool for spec in strategy.schema_specs}
            self._choice = "any"

    def step(self, model: str, results: Mapping[str, str]) -> Step:
        self._history += [ToolMessage(text, tool_call_id=id) for id, text in results.items()]
        chosen, tools = self._models[model], [*self._tools, *self._outputs.values()]
        if tools:
            bound = chosen.bind_tools(tools, tool_choice=self._choice, **self._settings)
        else:
            bound = chosen.bind(**self._settings)
        reply = bound.invoke(list(self._history))
        self._history.append(reply)
        structured = next((call["args"] for call in reply.tool_calls if call["name"] in self._outputs), None)
        return step_of(ModelResponse([reply], structured))

    def read(self, call: ToolCall) -> object:
        tool = next((t for t in self._tools if isinstance(t, BaseTool) and t.name == call.name), None)
        if tool is None or not runs_alone(tool):
            raise NotImplementedError
        return tool.invoke(dict(call.args))


def step_of(response: ModelResponse[Any]) -> Step:
    reply = next((message for message in response.result if isinstance(message, AIMessage)), AIMessage(""))
    usage: Mapping[str, Any] = reply.usage_metadata or {}
    tokens = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    if response.structured_response is not None:
        return Step(as_text(readable(response.structured_response)), (), *tokens)
    calls = [ToolCall(call["id"] or "", call["name"], deepcopy(call["args"])) for call in reply.tool_calls]
    return Step(split(reply)[0], calls, *tokens)
