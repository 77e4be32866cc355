"""One request to the model: what it is about to read, and what it replies.

Invariant: a reply is on the record before any call that it proposes is checked. Under an answer rule, nothing of it is
streamed or kept in the history until it has been screened.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai.capabilities import BatchModelRequests
from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponsePart, TextPart
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from grbl_runtime.adapters.pydantic_ai.history import History
from grbl_runtime.adapters.pydantic_ai.internals import Context
from grbl_runtime.adapters.pydantic_ai.messages import translate, without_files
from grbl_runtime.adapters.pydantic_ai.requests import (
    instructions_in,
    reply_of,
    settings_for,
    shadow_of,
    with_prompt,
    without_replaced_prompt,
)
from grbl_runtime.adapters.pydantic_ai.screening import Screened
from grbl_runtime.core.messages import Message, ToolSpec
from grbl_runtime.core.model_call import ModelCall, refuse_unguarded
from grbl_runtime.core.steps import Steps, arun_steps
from grbl_runtime.errors import UsageError
from grbl_runtime.runtime import Run
from grbl_runtime.values import Json

# These only declare or find the agent's own tools, whose calls come through the hooks like any other.
_CLIENT_SIDE = ("memory", "computer", "tool_search")


class AgentModelCall:
    """`open` it once the history processors have run, ask the model through `WatchedModel`, and `settle` its reply."""

    call: ModelCall

    def __init__(
        self, run: Run, history: History, ctx: Context, request: ModelRequestContext, models: Mapping[str, Model]
    ) -> None:
        self._run, self._history, self._ctx, self._request, self._models = run, history, ctx, request, models
        self._model, self._messages = request.model, request.messages
        self._parameters = request.model_request_parameters
        self._tools = [
            ToolSpec(t.name, t.description or "", t.parameters_json_schema) for t in self._parameters.function_tools
        ]
        self.stream: StreamedResponse | None = None
        """The reply, while it streams untouched and is not on the record yet."""
        self.screened: Screened | None = None
        self._settled: list[Message] | None = None
        self._settling = asyncio.Lock()

    async def open(self, exits: AsyncExitStack, *, routed: bool) -> None:
        messages = await arun_steps(self._history.translated(self._messages))
        shadow = shadow_of(self._run, self._ctx, self._request, self._models) if self._models else None
        self.call = await exits.enter_async_context(
            self._run.model_call(messages, instructions_in(self._parameters), self._tools, shadow=shadow, routed=routed)
        )
        self._constitution = (await arun_steps(self._run.rulebook())).constitution

    def routed(self) -> ModelRequestContext:
        """The request, with a succession's model and settings."""
        request, call = self._request, self.call
        if call.model is not None:
            self._model = self._models[call.model]
            settings = settings_for(request, self._model, call.settings)
            named = request.model_id if self._model is request.model else None
            request = replace(request, model=self._model, model_id=named, model_settings=settings)
        # A batch is sent from outside the model that the guard wraps.
        if any(isinstance(capability, BatchModelRequests) for capability in self._ctx.capabilities.values()):
            if request.streaming and call.must_buffer:
                raise UsageError("Under an answer rule, BatchModelRequests cannot be streamed. Use `agent.run`.")
            parameters = self.final_parameters(request.model_settings, request.model_request_parameters)
            request = replace(request, model_request_parameters=parameters) if call.model else request
        return request

    def attempted_by(self, model: Model) -> None:
        """A fallback's reply is no evidence about the model that the succession chose."""
        if self.call.model is not None and model is not self._models[self.call.model]:
            self.call.fell_back()

    def final_messages(
        self, model: Model, messages: list[ModelMessage], parameters: ModelRequestParameters | None
    ) -> list[ModelMessage]:
        """Note what one attempt really sends, after compaction and every other hook."""
        self._model, self._messages, self._parameters = model, messages, parameters or self._parameters
        return without_replaced_prompt(messages, self.call.variant)

    def final_parameters(
        self, settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> ModelRequestParameters:
        """With a successor's prompt and any lessons. Raises UsageError for a tool that the guard cannot reach."""
        hosted = [ToolSpec(name, hosted=True) for name in _hosted_names(self._model, settings, parameters)]
        self.call.offer([*self._tools, *hosted])
        external = [tool.name for tool in parameters.function_tools if tool.kind == "external"]
        refuse_unguarded(self._constitution, external, "it is an external tool, which runs outside the agent")
        return with_prompt(parameters, self.call.variant)

    async def settle_stream(self) -> None:
        """`run_stream` runs a reply's tools and output hooks before any hook has been told of the reply."""
        async with self._settling:  # Parallel calls all wait for the one record.
            if self.stream:
                await self.settle(self.stream.get())

    async def settle(self, response: ModelResponse) -> ModelResponse:
        """Record the reply, once. Returns what the caller may see."""
        self.stream = None
        return response if self._settled == _said(response) else await arun_steps(self._record(response))

    def _record(self, response: ModelResponse) -> Steps[ModelResponse]:
        call, parameters = self.call, self._parameters
        yield from call.sent((yield from self._history.translated(self._messages)), instructions_in(parameters))
        hosted = [source for part in response.parts if (source := _source(part))]
        if call.must_buffer:
            self.screened = Screened(self._run, call, self._ctx)
            response = yield from self.screened.reply(response, hosted)
        self._settled = _said(response)
        reply = reply_of(response, parameters, self._model)._replace(hosted=hosted)
        self._history.with_result.difference_update(call.id for call in reply.calls)  # Some providers use an id again.
        yield from call.finishing(reply, self._settled)
        return response


class WatchedModel(WrapperModel):
    """Stands next to the model, behind every hook."""

    def __init__(self, wrapped: Model, call: AgentModelCall) -> None:
        super().__init__(wrapped)
        self._call = call

    def prepare_messages(
        self, messages: list[ModelMessage], model_request_parameters: ModelRequestParameters | None = None
    ) -> list[ModelMessage]:
        messages = self._call.final_messages(self.wrapped, messages, model_request_parameters)
        return self.wrapped.prepare_messages(messages, model_request_parameters)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        parameters = self._call.final_parameters(model_settings, model_request_parameters)
        return await self.wrapped.request(messages, model_settings, parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Context | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        parameters = self._call.final_parameters(model_settings, model_request_parameters)
        async with self.wrapped.request_stream(messages, model_settings, parameters, run_context) as stream:
            if not self._call.call.must_buffer:
                self._call.stream = stream
                yield stream
                return
            async for _ in stream:
                pass
        shown = await self._call.settle(stream.get())
        yield CompletedStreamedResponse(
            shown, model_request_parameters=stream.model_request_parameters, replay_events=True
        )


def _said(response: ModelResponse) -> list[Message]:
    return list(filter(None, map(translate, response.parts)))


def _hosted_names(model: Model, settings: ModelSettings | None, parameters: ModelRequestParameters) -> list[str]:
    """The tools in a request that the provider would run itself."""
    names = []
    if any(tool.kind not in _CLIENT_SIDE for tool in parameters.native_tools):
        # A model that lacks one uses its local stand-in, which is guarded.
        offered = model.prepare_request(settings, parameters)[1].native_tools
        names = [tool.unique_id for tool in offered if tool.kind not in _CLIENT_SIDE]
    given: dict[str, Any] = {**(model.settings or {}), **(settings or {})}
    for key, tools in given.items():
        if key.endswith(("_native_tools", "_builtin_tools")):
            names += [str(tool.get("type", key)) for tool in tools or ()]
    return names


def _source(part: ModelResponsePart) -> Json:
    """What a part shows that the provider read on the model's behalf."""
    if part.part_kind == "builtin-tool-return" and part.tool_kind != "tool-search":
        return without_files(part.content)[0] or "(not text)"
    return without_files(part.citations)[0] if isinstance(part, TextPart) and part.citations else None
