"""LangChain's messages in the core's terms, and the two marks that are left on them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from grbl_runtime.adapters.langchain import internals
from grbl_runtime.core.messages import Message, digest, is_stamp
from grbl_runtime.runtime import Run

STAMP = "grbl_conversation"
"""The key of a conversation's id, in a reply's `response_metadata`."""
RECEIPT = "grbl_seal"
"""The key, in a tool message's `response_metadata`, of the receipt for its content as the guard passed it on."""


def translate(message: BaseMessage) -> Message:
    text, others = split(message)
    if isinstance(message, AIMessage):
        return Message.reply(text, [str(call["id"]) for call in message.tool_calls])
    key = digest(others) if others else ""
    if isinstance(message, ToolMessage):
        return Message.result(message.tool_call_id, text, key, message.response_metadata.get(RECEIPT))
    if isinstance(message, SystemMessage):
        return Message("system", text, key, bool(others))
    typed = isinstance(message, HumanMessage) and not internals.is_inserted(message, text)
    return Message("user" if typed else "other", text, key, bool(others))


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


def add_receipt(message: ToolMessage, run: Run) -> None:
    """Mark a result as recorded."""
    message.response_metadata = {**message.response_metadata, RECEIPT: run.receipt(translate(message))}


def history_of(run: Run, messages: Sequence[BaseMessage], *, given: bool) -> list[Message]:
    """The messages, with the notices of LangChain's own middleware accounted for.

    A notice neither vouches nor exposes. A reviewer's words are one only if they were added during the run, so never
    in messages that were `given` by a caller.
    """
    history = list(map(translate, messages))
    for n, message in enumerate(history):
        if not message.text.startswith(internals.NOTICE_OPENINGS):
            continue
        if (result := internals.after_edit_note(message.text)) is not None:
            notice = not given and message.receipt == run.receipt(message._replace(text=result))
        else:
            notice = not message.attached and internals.is_notice(message.text, messages[: n + 1], reviewed=not given)
        history[n] = message._replace(accounted=notice)
    return history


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
