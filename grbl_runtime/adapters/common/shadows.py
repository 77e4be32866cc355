"""What a succession asks of every adapter, from messages in the common terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from grbl_runtime.adapters.common.history import Message
    from grbl_runtime.guards.rules.rulebook import Rulebook


def transcript(prompt: str | None, messages: Iterable[Message]) -> list[tuple[str, str]]:
    """A turn's input as an evaluator reads it: each role and text."""
    said = [("user" if message.role == "other" else message.role, message.text) for message in messages]
    return [("system", prompt), *said] if prompt else [*said]


def latest_results(messages: Sequence[Message]) -> dict[str, str]:
    """The tool results since the model's last reply, by call id. Each must have been made by `tool_result`."""
    results = {}
    for message in reversed(messages):
        if message.role == "assistant":
            break
        if message.role == "tool":
            results[message.key.rpartition(" ")[0]] = message.text
    return results


def may_offer(rulebook: Rulebook, hosted: str | None) -> bool:
    """A provider runs a hosted tool unasked, so a shadow is offered one only if it is declared a `read`."""
    return hosted is None or rulebook.plan(hosted).tool.effect == "read"
