"""What the guard keeps for one run of an agent, and its path through a request to the model."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import cast

from pydantic_ai.exceptions import SkipModelRequest
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext

from grbl_runtime.adapters.pydantic_ai.history import History
from grbl_runtime.adapters.pydantic_ai.internals import Context, Handler
from grbl_runtime.adapters.pydantic_ai.model_calls import AgentModelCall
from grbl_runtime.core.steps import Steps, arun_steps
from grbl_runtime.runtime import Run


class AgentRun:
    """`request` goes around each request to the model, and `prepare` inside it, after the history processors."""

    def __init__(self, run: Run, ctx: Context, models: Mapping[str, Model]) -> None:
        self.run, self.history, self._models = run, History(run, ctx), models
        self.latest: AgentModelCall | None = None
        self.messages = ctx.messages
        self._exits = AsyncExitStack()
        self._prompted = False

    async def request(self, ctx: Context, request: ModelRequestContext, handler: Handler) -> ModelResponse:
        self.messages, self.latest = ctx.messages, None
        if not self._prompted:
            self._prompted = True
            await arun_steps(self.history.prompts(ctx.messages))
        await arun_steps(self.history.arrivals(ctx.messages))
        async with self._exits:
            try:
                return cast(ModelResponse, await handler(request))
            except SkipModelRequest as skip:  # Another hook replied in the model's place, say from a cache.
                latest = self.latest or await self._open(ctx, request, routed=False)
                latest.call.fell_back()
                return await latest.settle(skip.response)

    async def prepare(self, ctx: Context, request: ModelRequestContext) -> ModelRequestContext:
        """Record what the model is about to read, and let a succession choose the model."""
        return (await self._open(ctx, request, routed=True)).routed()

    async def end(self, messages: list[ModelMessage]) -> None:
        """Leave nothing in the history that the next run would take for the caller's words, or for a stranger's."""
        try:
            if self.latest:
                await self.latest.settle_stream()
            await arun_steps(self.history.arrivals(messages))
            await arun_steps(self._read(messages))
        finally:
            await self.run.aend()

    async def _open(self, ctx: Context, request: ModelRequestContext, *, routed: bool) -> AgentModelCall:
        if request.messages != self.messages:
            # What is only in the history was put there during this run. The next run must not take it for input.
            await arun_steps(self._read(self.messages))
        self.latest = AgentModelCall(self.run, self.history, ctx, request, self._models)
        await self.latest.open(self._exits, routed=routed)
        return self.latest

    def _read(self, messages: list[ModelMessage]) -> Steps[None]:
        yield from self.run.read((yield from self.history.translated(messages)))
