"""Keeps a shadow's copy of a turn, so that an application needs to supply only a way to ask a model."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from grbl_runtime.core.messages import Message, Reply, ToolSpec
from grbl_runtime.core.routing import Step, ToolCall, Variant
from grbl_runtime.values import Json


class ShadowRequest(NamedTuple):
    """One request to the model that is not serving. Send `history`, and then each of `steps`."""

    variant: Variant
    prompt: str
    """The whole system prompt."""
    history: Any
    """A private copy of `Shadow.history`, as it was when the turn began."""
    steps: Sequence[tuple[Reply, Mapping[str, str]]]
    """This model's own replies so far, each with the results of its calls by call id."""
    tools: Sequence[ToolSpec]
    """What it may be offered. A provider runs a hosted tool unasked, so only those declared a `read` are here."""

    @property
    def model(self) -> str:
        """A key of `models=`."""
        return self.variant.model

    @property
    def settings(self) -> Mapping[str, Json]:
        return self.variant.settings


class Shadow(NamedTuple):
    """How to play a turn again in the background. Either function may be async."""

    ask: Callable[[ShadowRequest], Reply | Awaitable[Reply]]
    history: Any
    """The request's messages, in whatever form `ask` wants them."""
    read: Callable[[ToolCall], object] | None = None
    """Runs a `read` tool unguarded, or raises NotImplementedError. Without it a shadow stops at its first new call."""


class ShadowDriver:
    """The `Driver` that a succession gets for a `Shadow`."""

    def __init__(
        self,
        shadow: Shadow,
        messages: Sequence[Message],
        prompt: str,
        tools: Sequence[ToolSpec],
        variant: Callable[[str], Variant],
    ) -> None:
        self._shadow, self._prompt, self._tools, self._variant = shadow, prompt, tools, variant
        self._history = deepcopy(shadow.history)
        self._steps: list[tuple[Reply, Mapping[str, str]]] = []
        said = [("user" if message.role == "other" else message.role, message.text) for message in messages]
        self.messages: Sequence[tuple[str, str]] = [("system", prompt), *said] if prompt else said

    def step(self, model: str, results: Mapping[str, str]) -> Step | Awaitable[Step]:
        if self._steps:
            self._steps[-1] = self._steps[-1][0], results
        variant = self._variant(model)
        prompt = variant.system_prompt(self._prompt)
        reply = self._shadow.ask(ShadowRequest(variant, prompt, self._history, tuple(self._steps), self._tools))
        return self._kept_later(reply) if inspect.isawaitable(reply) else self._kept(reply)

    def read(self, call: ToolCall) -> object:
        if self._shadow.read is None:
            raise NotImplementedError
        return self._shadow.read(call)

    def _kept(self, reply: Reply) -> Step:
        self._steps.append((reply, {}))
        return reply.step

    async def _kept_later(self, reply: Awaitable[Reply]) -> Step:
        return self._kept(await reply)
