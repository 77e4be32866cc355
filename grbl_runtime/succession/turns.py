"""What an evaluator is shown of one user turn, in terms that no framework owns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grbl_runtime.values import Json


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
