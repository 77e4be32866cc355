"""One user turn in terms that no framework owns: what an adapter reports, and what an evaluator is shown."""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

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


@dataclass(frozen=True, slots=True)
class Case:
    """What both models were given."""

    context: str | None
    messages: Sequence[tuple[str, str]]
    """(role, text), oldest first, the roles being "system", "user", "assistant" and "tool"."""

    @property
    def request(self) -> str:
        """The user's latest message."""
        return next((text for role, text in reversed(self.messages) if role == "user"), "")


@dataclass(frozen=True, slots=True)
class Action:
    """A tool call in an attempt. `result` is None for a proposal, which is judged without having run."""

    tool: str
    args: Mapping[str, Json]
    result: str | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """What one model did with a case. Nothing in it says which model that was, or whether it was serving."""

    actions: Sequence[Action] = ()
    answer: str = ""
    """The final text. Empty if the attempt ends in proposals."""

    @property
    def proposals(self) -> list[Action]:
        """The calls at which the attempt stops."""
        return [action for action in self.actions if action.result is None]


def model_id(model: object) -> str:
    """The provider's name for a framework's model object, or failing that its class."""
    names = (model, *(getattr(model, attribute, None) for attribute in ("model_name", "model", "model_id")))
    return next((name for name in names if isinstance(name, str) and name), type(model).__name__)
