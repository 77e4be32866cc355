"""What the core asks of whoever routes between models, and what it reports back. Successions implement this."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, NamedTuple, Protocol

from grbl_runtime.values import Json


class ToolCall(NamedTuple):
    """A call as the model proposed it."""

    id: str
    name: str
    args: Mapping[str, Json]


class Step(NamedTuple):
    """One reply of a model. A reply without calls ends the turn."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float | None = None
    """How long the model took. Left out, the runtime times the request itself."""


class Variant(NamedTuple):
    """How to ask a named model: which of the adapter's models, with what prompt and settings."""

    model: str
    """A key of the adapter's `models=`."""
    prompt: str | None = None
    extra_prompt: str | None = None
    settings: Mapping[str, Json] = {}

    def system_prompt(self, own: str) -> str:
        """The system prompt to send, given the agent's own."""
        return "\n\n".join(filter(None, [self.prompt or own, self.extra_prompt]))


class Driver(Protocol):
    """An adapter's private copy of one turn's input, and the means to continue it. Either method may be async."""

    @property
    def messages(self) -> Sequence[tuple[str, str]]:
        """The input as (role, text), the roles being "system", "user", "assistant" and "tool"."""

    def step(self, model: str, results: Mapping[str, str]) -> Step | Awaitable[Step]:
        """Add the results of the last reply's calls, by call id, and ask the named model for its next reply."""

    def read(self, call: ToolCall) -> object:
        """Run a `read` tool unguarded. Raises NotImplementedError if it cannot run apart from the live agent."""


class Route(AbstractContextManager[Any, None], AbstractAsyncContextManager[Any, None], Protocol):
    """The choice of a model for one request. It is made on entering, and an error on leaving is that model's."""

    model: str | None

    def variant(self, name: str) -> Variant:
        """How to ask the model of this name."""

    def answered(self, step: Step) -> None:
        """Take the model's reply."""


class Routing(Protocol):
    """Routes one set of models."""

    def serve(
        self, chat: Any, *, new_turn: bool, shadow: Callable[[], Driver], results: Mapping[str, str] | None = None
    ) -> Route:
        """Route one request."""

    def end_turn(self, chat: Any) -> None:
        """Learn that a run has stopped."""


def model_id(model: object) -> str:
    """The provider's name for a framework's model object, or failing that its class."""
    names = (getattr(model, attribute, model) for attribute in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str) and name), type(model).__name__)
