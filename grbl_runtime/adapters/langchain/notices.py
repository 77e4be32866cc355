"""What LangChain's own middleware writes into a history about the model's calls.

Invariant: a notice neither vouches nor exposes, so it is recognised only by its whole text, in which nothing varies
but the model's own call. A reviewer's words count only if they were added during the run, never in a caller's input.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from grbl_runtime.adapters.common import Message, seal_for
from grbl_runtime.adapters.langchain.messages import translate

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation

_REJECTED = "User rejected the tool call for `{name}` with "
_FIXED = (
    "[cleared]",
    "Tool call limit exceeded. Do not call '{name}' again.",
    "Tool call limit exceeded. Do not make additional tool calls.",
    "Tool call {name} with id {id} could not be executed - arguments were malformed or truncated.",
    "Tool call {name} with id {id} did not complete - no result was recorded. It may have been cancelled or "
    "interrupted.",
    _REJECTED + "id {id}. The tool was not executed. Do not retry this tool call unless the user explicitly "
    "requests it.",
)
_STOPPED = re.compile(r"Model call limits exceeded: (?:(?:thread|run) limit \(\d+/\d+\)(?:, )?){1,2}")
_EDITED = re.compile(
    r"Note: a human reviewer replaced this tool call before it ran\.(?>[^\n]*? Executed instead: )[^\n]*\}\."
    r"(?:\n\nTool response:\n|\Z)"
)
_OPENINGS = ("[cleared]", "Tool call ", "User rejected ", "Model call ", "Note: a human ")


def history_of(chat: Conversation, messages: Sequence[BaseMessage], *, given: bool) -> list[Message]:
    """Messages in the common terms, with the notices accounted for. `given` says that a caller handed them in."""
    history = list(map(translate, messages))
    for n, message in enumerate(history):
        if message.text.startswith(_OPENINGS) and _is_notice(chat, message, messages[: n + 1], given):
            history[n] = message._replace(accounted=True)
    return history


def _is_notice(chat: Conversation, message: Message, upto: Sequence[BaseMessage], given: bool) -> bool:
    last, text = upto[-1], message.text
    if isinstance(last, AIMessage):
        return not last.tool_calls and bool(_STOPPED.fullmatch(text))
    if not isinstance(last, ToolMessage):
        return False
    if note := _EDITED.match(text):
        return not given and message.receipt == seal_for(chat, message._replace(text=text[note.end() :]))
    replies = (reply for reply in reversed(upto) if isinstance(reply, AIMessage))
    calls = (call for reply in replies for call in (*reply.tool_calls, *reply.invalid_tool_calls))
    if message.attached or not (call := next((call for call in calls if call["id"] == last.tool_call_id), None)):
        return False
    if text in (fixed.format(name=call["name"], id=call["id"]) for fixed in _FIXED):
        return True
    reviewed = last.additional_kwargs.get("lc_source") == "hitl_interrupt_decision" and not given
    return reviewed and text.startswith(_REJECTED.format(name=call["name"]))
