"""LangChain's messages in the adapters' common terms, and the two marks that are left on them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from grbl_runtime.adapters.common import Message, is_stamp, seal_for, tool_result
from grbl_runtime.adapters.common.texts import digest

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation

STAMP = "grbl_conversation"
"""The key of a conversation's id, in an agent's state and in a reply's `response_metadata`."""
SEAL = "grbl_seal"
"""The key, in a tool message's `response_metadata`, of a keyed digest of its content as the guard passed it on."""

# A history that went through plain JSON has lost the `lc_source` that marks these.
_SUMMARIES = ("Here is a summary of the conversation", "You are in the middle of a conversation that has been summar")


def translate(message: BaseMessage) -> Message:
    text, others = split(message)
    if isinstance(message, AIMessage):
        return Message("assistant", text, " ".join([str(call["id"]) for call in message.tool_calls]))
    key = digest(others) if others else ""
    if isinstance(message, ToolMessage):
        return tool_result(message.tool_call_id, text, key, message.response_metadata.get(SEAL))
    if isinstance(message, SystemMessage):
        return Message("system", text, key, bool(others))
    typed = isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs
    return Message("user" if typed and not text.startswith(_SUMMARIES) else "other", text, key, bool(others))


def split(message: BaseMessage) -> tuple[str, Sequence[Any]]:
    """A message's text, and its other blocks."""
    content = message.content
    if isinstance(content, str):
        return content, ()
    texts, others = [], []
    for block in content:
        if isinstance(block, str):
            texts.append(block)
        elif block.get("type") == "text" and isinstance(block.get("text"), str):
            texts.append(block["text"])
        else:
            others.append(block)
    return ("" if isinstance(message, AIMessage) else "\n").join(texts), others


def seal(message: ToolMessage, chat: Conversation) -> None:
    """Mark a result as recorded."""
    message.response_metadata = {**message.response_metadata, SEAL: seal_for(chat, translate(message))}


def messages_of(state: Any) -> list[BaseMessage]:
    """The messages in a graph's state, which may be a list, a mapping or an object."""
    if not isinstance(state, list):
        state = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    return [message for message in state or () if isinstance(message, BaseMessage)]


def stamp_in(messages: Iterable[BaseMessage]) -> str | None:
    """The id that was stamped into this history, if there is one."""
    return next((stamp for m in messages if is_stamp(stamp := m.response_metadata.get(STAMP))), None)


def hosted_blocks(reply: AIMessage) -> list[Any]:
    """The parts of a reply that show the provider ran a tool, or read a source, on the model's behalf."""
    if isinstance(reply.content, str):
        return []
    return [b for b in reply.content_blocks if b["type"].startswith("server_tool") or b.get("annotations")]
