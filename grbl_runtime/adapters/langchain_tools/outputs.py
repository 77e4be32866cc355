"""What a tool's body returns, as the one value that rules read, and back again."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool

from grbl_runtime.core.messages import as_text
from grbl_runtime.core.screening import Shown, Status
from grbl_runtime.values import Json


class Output:
    """What a tool's body returned: the part of it that a model will read, and a way to replace that part."""

    def __init__(self, tool: BaseTool, returned: Any, history: Callable[[], Sequence[BaseMessage]]) -> None:
        self._returned = returned
        self._paired = tool.response_format == "content_and_artifact" and isinstance(returned, tuple) and returned
        self._content = returned[0] if self._paired else returned
        items = self._content if isinstance(self._content, list) else [self._content]
        self._wrapped = bool(items) and all(isinstance(item, ToolOutputMixin) for item in items)
        self.failed = False
        if self._wrapped:
            self._old = {(m.id, str(m.content)) for m in history()}
            messages = list(filter(self._is_new, messages_in(self._content)))
            texts = [_flat(message.content) for message in messages]
            self.failed = any(getattr(message, "status", None) == "error" for message in messages)
            self._count = len(texts)
            self.value: Json = texts[0] if len(texts) == 1 else texts
        else:
            self.value = _flat(self._content)

    def _is_new(self, message: BaseMessage) -> bool:
        return message.id is None or (message.id, str(message.content)) not in self._old

    def showing(self, screened: Shown) -> Any:
        """The output, with what the rules left in place of `value`."""
        if screened.status is Status.UNCHANGED:
            return self._returned
        shown = screened.value
        if self._wrapped:
            each = self._count != 1 and isinstance(shown, list) and len(shown) == self._count
            texts = iter(shown if each else [shown] * self._count)
            shown = with_messages(self._content, lambda m: _reworded(m, next(texts)) if self._is_new(m) else m)
        return (shown, None) if self._paired else shown  # An artifact holds what was just taken out.


def with_messages(output: Any, change: Callable[[BaseMessage], BaseMessage]) -> Any:
    """A tool's output (a message, a LangGraph Command, or a list of both) with each message in it changed."""
    if isinstance(output, list):
        return [with_messages(item, change) for item in output]
    if isinstance(output, BaseMessage):
        return change(output)
    update = getattr(output, "update", None)
    if isinstance(update, list) and update and isinstance(update[0], BaseMessage):
        return dataclasses.replace(output, update=with_messages(update, change))
    if not isinstance(update, Mapping):
        return output
    changed = dict(update)
    for key, value in update.items():
        items = value if isinstance(value, list) else [value]
        if key == "messages" or (items and all(isinstance(item, BaseMessage) for item in items)):
            messages = [m if m.type == "remove" else change(m) for m in convert_to_messages(items)]
            changed[key] = messages if isinstance(value, list) else messages[0]
    return dataclasses.replace(output, update=changed)


def messages_in(output: Any) -> list[BaseMessage]:
    """The messages that a tool's output adds."""
    found: list[BaseMessage] = []

    def note(message: BaseMessage) -> BaseMessage:
        found.append(message)
        return message

    with_messages(output, note)
    return found


def _reworded(message: BaseMessage, text: Json) -> BaseMessage:
    artifact = {"artifact": None} if isinstance(message, ToolMessage) else {}
    return message.model_copy(update={"content": text if isinstance(text, list) else as_text(text), **artifact})


def _flat(content: Json) -> Json:
    """Blocks of text as one text, so that rules and trusted paths read them like any other result."""
    if isinstance(content, list) and content and all(_is_text_block(block) for block in content):
        return "\n".join(block["text"] for block in content)
    return content


def _is_text_block(block: object) -> bool:
    plain = isinstance(block, dict) and block.keys() <= {"type", "text", "id"}
    return plain and block.get("type") == "text" and isinstance(block.get("text"), str)  # type: ignore[attr-defined]
