"""One request to the model: what it is about to read, and what it answers.

Invariant: a reply is on the record before any call that it proposes is checked. Under an answer rule, nothing of it is
streamed or kept in the history until it has been screened.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    ModelResponsePart,
    TextPart,
)
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_json

from grbl_runtime.adapters.common import refuse_unguarded, saw_hosted
from grbl_runtime.adapters.pydantic_ai.internals import Context
from grbl_runtime.adapters.pydantic_ai.messages import translate, without_files
from grbl_runtime.adapters.pydantic_ai.reading import Reading
from grbl_runtime.adapters.pydantic_ai.screening import Screened
from grbl_runtime.ledger import offload
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.guards.rules.rulebook import Rulebook

# These only declare or find the agent's own tools, whose calls come through the hooks like any other.
_CLIENT_SIDE = ("memory", "computer", "tool_search")


class Exchange:
    """Made once the history processors have run. Ask the model through `Witness`, and give its reply to `settle`."""

    def __init__(
        self, reading: Reading, ctx: Context, request: ModelRequestContext, rulebook: Rulebook, lessons: str
    ) -> None:
        self._reading, self._chat, self._ctx, self._lessons = reading, reading.chat, ctx, lessons
        self.rulebook = rulebook
        self.screens = bool(rulebook.at_answer)
        self.model = request.model
        self.stream: StreamedResponse | None = None
        """The reply, while it streams untouched and is not on the record yet."""
        self.screened: Screened | None = None
        self._messages, self._parameters = request.messages, request.model_request_parameters
        self._hosted: list[str] = []
        self._settled: list[object] | None = None
        self._settling = asyncio.Lock()

    def sending(self, model: Model, messages: list[ModelMessage], parameters: ModelRequestParameters | None) -> None:
        """Note what one attempt really sends, after compaction and every other hook."""
        self.model, self._messages, self._parameters = model, messages, parameters or self._parameters

    def vet(self, settings: ModelSettings | None, parameters: ModelRequestParameters) -> None:
        """Raise UsageError if the request offers a tool that the guard cannot reach."""
        constitution = self.rulebook.constitution
        self._hosted = hosted_names(self.model, settings, parameters)
        refuse_unguarded(constitution, self._hosted, "the model's provider runs it")
        external = [tool.name for tool in parameters.function_tools if tool.kind == "external"]
        refuse_unguarded(constitution, external, "it is an external tool, which runs outside the agent")

    def briefed(self, parameters: ModelRequestParameters) -> ModelRequestParameters:
        """With the lessons that are in scope. They stay out of the history, where they would pass for the prompt."""
        if not self._lessons:
            return parameters
        parts = [*(parameters.instruction_parts or ()), InstructionPart(self._lessons, dynamic=True)]
        return replace(parameters, instruction_parts=parts)

    async def settle_stream(self) -> None:
        """`run_stream` runs a reply's tools and output hooks before any hook has been told of the reply."""
        async with self._settling:  # Parallel calls all wait for the one record.
            if self.stream:
                await self.settle(self.stream.get())

    async def settle(self, response: ModelResponse) -> ModelResponse:
        """Record the reply, once. Returns what the caller may see."""
        self.stream = None
        if self._settled is not None and self._settled == [*map(translate, response.parts)]:
            return response
        parameters = self._parameters
        await self._reading.reread(self._messages, instructions_in(parameters))
        read = [source for part in response.parts if (source := _source(part))]
        if read or self._hosted:
            await offload(saw_hosted, self._chat, read)
        if self.screens:
            self.screened = await asyncio.to_thread(Screened, self._chat, self._ctx, response)
            response = self.screened.response
        self._settled = [*map(translate, response.parts)]
        calls = [call.tool_call_id for call in response.tool_calls]
        await self._reading.turn(response.parts, calls, self.model.model_name, _manifest(parameters.function_tools))
        return response


class Witness(WrapperModel):
    """Stands next to the model, behind every hook."""

    def __init__(self, wrapped: Model, exchange: Exchange) -> None:
        super().__init__(wrapped)
        self._exchange = exchange

    def prepare_messages(
        self, messages: list[ModelMessage], model_request_parameters: ModelRequestParameters | None = None
    ) -> list[ModelMessage]:
        self._exchange.sending(self.wrapped, messages, model_request_parameters)
        return self.wrapped.prepare_messages(messages, model_request_parameters)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        self._exchange.vet(model_settings, model_request_parameters)
        return await self.wrapped.request(messages, model_settings, self._exchange.briefed(model_request_parameters))

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Context | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        exchange = self._exchange
        exchange.vet(model_settings, model_request_parameters)
        parameters = exchange.briefed(model_request_parameters)
        async with self.wrapped.request_stream(messages, model_settings, parameters, run_context) as stream:
            if not exchange.screens:
                exchange.stream = stream
                yield stream
                return
            async for _ in stream:
                pass
        shown = await exchange.settle(stream.get())
        yield CompletedStreamedResponse(
            shown, model_request_parameters=stream.model_request_parameters, replay_events=True
        )


def instructions_in(parameters: ModelRequestParameters) -> str:
    return "\n\n".join(part.content for part in parameters.instruction_parts or ()).strip()


def hosted_names(model: Model, settings: ModelSettings | None, parameters: ModelRequestParameters) -> list[str]:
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


def _manifest(tools: Iterable[ToolDefinition]) -> str:
    definitions = [(tool.name, tool.description, tool.parameters_json_schema) for tool in tools]
    return sha256(to_json(definitions, serialize_unknown=True)).hexdigest()
