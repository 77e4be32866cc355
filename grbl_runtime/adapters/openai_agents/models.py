"""The wrapper through which every model request of a guarded run goes, however the model was chosen."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from copy import copy
from functools import cached_property
from typing import Any

from agents import Model, ModelProvider, ModelResponse, ModelSettings, RunConfig

from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.requests import Request
from grbl_runtime.adapters.openai_agents.runs import AgentRun, active
from grbl_runtime.adapters.openai_agents.streams import checked_stream

_POSITIONAL = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")


class WatchedModel(internals.DelegatingModel):
    """Outside a guarded run it is the model that it wraps."""

    def __init__(self, resolve: Callable[[], Model]) -> None:
        self._resolve, self.used = resolve, []

    @cached_property
    def own(self) -> Model:  # type: ignore[override]
        """Made late, since a succession's models may answer instead, and making this one may need credentials."""
        return self._resolve()

    def stand_ins(self) -> list[Model]:
        if (run := active()) and not run.outer and run.guard.routes(run.agent):
            return list(map(run.named_model, run.guard.models))
        return []

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        if (run := active()) is None:
            return await self.own.get_response(*args, **kwargs)
        request = Request(run, dict(zip(_POSITIONAL, args, strict=False), **kwargs))
        async with request.call as call:
            model = self._choose(run, call.model)
            response = copy(await model.get_response(**request.arguments(call.variant)))
            response.output = await request.finish(response.output, response.usage, response.response_id, model)
        return response

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return self._stream(run, args, kwargs) if (run := active()) else self.own.stream_response(*args, **kwargs)

    async def _stream(self, run: AgentRun, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AsyncIterator[Any]:
        request = Request(run, dict(zip(_POSITIONAL, args, strict=False), **kwargs))
        async with request.call as call:
            model, named = self._choose(run, call.model), request.arguments(call.variant)
            placed = [named.pop(name) for name in _POSITIONAL[: len(args)]]  # A model may name them otherwise.
            async with aclosing(checked_stream(model.stream_response(*placed, **named), request, model)) as events:
                async for event in events:
                    yield event

    def _choose(self, run: AgentRun, name: str | None) -> Model:
        model = run.named_model(name) if name else self.own
        self.used = [*(other for other in self.used if other is not model), model]
        return model

    def get_default_model_settings(self) -> ModelSettings | None:
        return ModelSettings() if self.stand_ins() else self.own.get_default_model_settings()

    def get_live_input_mode(self) -> Any:
        return "queue" if self.stand_ins() else self.own.get_live_input_mode()

    def get_retry_advice(self, request: Any) -> Any:
        return (self.used[-1] if self.used else self.own).get_retry_advice(request)

    async def close(self) -> None:
        await self.own.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.own, name)


class WatchedProvider(ModelProvider):
    def __init__(self, own: ModelProvider) -> None:
        self.own = own

    def get_model(self, model_name: str | None) -> Model:
        return WatchedModel(lambda: self.own.get_model(model_name))

    async def aclose(self) -> None:
        await self.own.aclose()


class Watched:
    """An attribute that holds a model or a provider. Inside a guarded run it reads as the wrapper of its value."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: object, owner: type | None = None) -> Any:
        own = None if holder is None else vars(holder)[self._name]
        if own is None or isinstance(own, str) or (run := active()) is None:
            return own
        wrapper = WatchedProvider(own) if self._name == "model_provider" else WatchedModel(lambda: own)
        return run.wrappers.setdefault(id(own), wrapper)

    def __set__(self, holder: object, value: Any) -> None:
        vars(holder)[self._name] = value.own if isinstance(value, WatchedModel | WatchedProvider) else value


class WatchedConfig(RunConfig):
    """The class that a guarded run's RunConfig is given, since its model outranks the agent's. Its values stay."""

    model: Any = Watched()
    model_provider: Any = Watched()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunConfig) and vars(self) == vars(other)


def watch(config: RunConfig) -> None:
    if not isinstance(config, WatchedConfig):
        own = type(config)
        config.__class__ = WatchedConfig if own is RunConfig else type(own.__name__, (WatchedConfig, own), {})
