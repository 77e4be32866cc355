"""What the guard keeps for one run of an agent, and its path through a request to the model."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic_ai.capabilities import BatchModelRequests
from pydantic_ai.exceptions import SkipModelRequest
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext

from grbl_runtime.adapters.common import enclosing
from grbl_runtime.adapters.pydantic_ai.internals import Context
from grbl_runtime.adapters.pydantic_ai.messages import latest_results, result_message
from grbl_runtime.adapters.pydantic_ai.reading import Reading
from grbl_runtime.adapters.pydantic_ai.replies import Exchange, instructions_in
from grbl_runtime.adapters.pydantic_ai.shadow import ShadowDriver, shared_settings, step_of
from grbl_runtime.errors import UsageError
from grbl_runtime.ledger import offload

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation
    from grbl_runtime.succession.router import Router, Serving


class Run:
    """`request` goes around each request to the model, and `prepare` inside it, after the history processors."""

    def __init__(self, chat: Conversation, ctx: Context, router: Router | None, models: Mapping[str, Model]) -> None:
        self.chat, self.reading = chat, Reading(chat, ctx)
        self.nested = enclosing() is not None
        self.exchange: Exchange | None = None
        """The latest request."""
        self.history = ctx.messages
        self._router = None if self.nested else router  # A sub-agent keeps its own model.
        self._models = models
        self._exits = AsyncExitStack()
        self._serving: Serving | None = None
        self._requests = 0

    async def request(
        self,
        ctx: Context,
        request: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        self.history, self.exchange, self._serving = ctx.messages, None, None
        self._requests += 1
        if self._requests == 1:
            await self.reading.prompted(ctx.messages)
        await self.reading.arrivals(ctx.messages)
        async with self._exits:
            try:
                response = await handler(request)
            except SkipModelRequest as skip:  # Another hook answered in the model's place, say from a cache.
                self._serving = None
                return await (self.exchange or await self._open(ctx, request)).settle(skip.response)
            self._report(request, response)
            return response

    async def prepare(self, ctx: Context, request: ModelRequestContext) -> ModelRequestContext:
        """Record what the model is about to read, and let a succession choose the model."""
        exchange = await self._open(ctx, request)
        # A batch is sent from outside the model that the guard wraps.
        if any(isinstance(capability, BatchModelRequests) for capability in ctx.capabilities.values()):
            exchange.vet(request.model_settings, request.model_request_parameters)
            if request.streaming and exchange.screens:
                raise UsageError("Under an answer rule, BatchModelRequests cannot be streamed. Use `agent.run`.")
        if self._router is None:
            return request
        results = {part.tool_call_id: result_message(part.content).text for part in latest_results(self.history)}
        serving = self._router.serve(
            self.chat,
            new_turn=self._requests == 1 and not results,
            results=results,
            shadow=lambda: ShadowDriver(ctx, request, exchange, self._models),
        )
        self._serving = await self._exits.enter_async_context(serving)
        if serving.model is None or (chosen := self._models[serving.model]) is request.model:
            return request
        exchange.model = chosen
        return replace(request, model=chosen, model_id=None, model_settings=shared_settings(request))

    def attempted_by(self, model: Model) -> None:
        """A fallback's reply is no evidence about the model that the succession chose."""
        if self._serving and self._serving.model and model is not self._models[self._serving.model]:
            self._serving, self.chat.office = None, {}

    async def end(self, history: list[ModelMessage]) -> None:
        if self._router:
            self._router.end_turn(self.chat)
        if self.exchange:
            await self.exchange.settle_stream()
        await self.reading.end(history)

    async def _open(self, ctx: Context, request: ModelRequestContext) -> Exchange:
        parameters = request.model_request_parameters
        # What is only in the history was put there during this run. The next run must not take it for input.
        unsent = [] if request.messages == self.history else self.history
        rulebook = await self.reading.read([*unsent, *request.messages], instructions_in(parameters))
        lessons = await offload(self.chat.memory.briefing, [tool.name for tool in parameters.function_tools])
        self.exchange = Exchange(self.reading, ctx, request, rulebook, lessons)
        return self.exchange

    def _report(self, request: ModelRequestContext, response: ModelResponse) -> None:
        if self._serving:
            self._serving.answered(step_of(response, request.model_request_parameters))
