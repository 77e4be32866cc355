"""Pydantic AI's messages in the core's terms.

Each part is a message of its own, because the framework and its UI adapters merge and split whole messages freely.
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import takewhile
from typing import Any

import orjson
from pydantic_ai.messages import (
    CachePoint,
    InstructionBaselinePart,
    ModelMessage,
    ModelRequestPart,
    ModelResponsePart,
    TextContent,
    ToolReturnPart,
    is_multi_modal_content,
)
from pydantic_core import PydanticSerializationError, from_json, to_jsonable_python

from grbl_runtime.adapters.pydantic_ai.internals import STATUS_TEXTS
from grbl_runtime.core.messages import Message, as_text
from grbl_runtime.values import Json

Part = ModelRequestPart | ModelResponsePart

_WORDLESS = frozenset({"tool-availability-delta", "capability-load-delta", "model-settings-delta"})


def parts_of(messages: Iterable[ModelMessage]) -> Iterator[Part]:
    for message in messages:
        yield from message.parts


def latest_results(messages: Sequence[ModelMessage]) -> list[ToolReturnPart]:
    """The tool results since the model's last reply."""
    requests = takewhile(lambda message: message.kind == "request", reversed(messages))
    return [part for part in parts_of(requests) if isinstance(part, ToolReturnPart)]


def translate(part: Any) -> Message | None:
    """None for a part that holds nobody's words."""
    match part.part_kind:
        case "tool-return":
            if type(part.content) is str and part.content in STATUS_TEXTS:
                return None
            return result_message(part.content)._replace(call_id=part.tool_call_id)
        case "tool-call" | "builtin-tool-call":
            return Message("assistant", _spelling(part.args), f"{part.tool_name} {part.tool_call_id}")
        case "text" | "thinking":
            return Message("assistant", part.content) if part.content else None
        case "user-prompt":
            return user_message(part.content)
        case "system-prompt" | "instruction-delta":
            return Message("system", part.content) if part.content else None
        case "instruction-baseline":
            return Message("system", _instructions(part))
        case "retry-feedback" | "retry-prompt":
            return result_message(part.content)
        case "file":
            return Message("assistant", "", _digest([part.content]), attached=True)
        case kind if kind in _WORDLESS:
            return None
    # A summary, a capability's state, a provider's search result, or a kind of part that is newer than this code.
    content = getattr(part, "content", None) or getattr(part, "transcript", None) or f"({part.part_kind})"
    return result_message(content)._replace(role="other")


def user_message(content: str | Sequence[Any]) -> Message:
    if isinstance(content, str):
        return Message("user", content)
    texts = [item if isinstance(item, str) else item.content for item in content if isinstance(item, str | TextContent)]
    files = [item for item in content if not isinstance(item, str | TextContent | CachePoint)]
    return Message("user", "\n".join(texts), _digest(files), bool(files))


def result_message(content: object) -> Message:
    """A result is known by its content alone: whichever call it is for, the same words are on the record."""
    if type(content) is str:
        return Message("tool", content)
    value, files = without_files(content)
    return Message("tool", as_text(value), _digest(files), bool(files))


def without_files(content: object) -> tuple[Json, list[Any]]:
    """A result as the JSON that a model reads, and the files that go beside it."""
    if type(content) is str:
        return content, []
    items = content if isinstance(content, list | tuple) else [content]
    if files := [item for item in items if is_multi_modal_content(item)]:
        rest = [item for item in items if not is_multi_modal_content(item)]
        content = rest[0] if len(rest) == 1 else rest or None
    try:
        # Serialisers, aliases and excluded fields apply, or a redacted result would show what its type hides.
        return to_jsonable_python(content, by_alias=True, bytes_mode="base64", serialize_unknown=True), files
    except (PydanticSerializationError, ValueError):
        return repr(content), files


def parsed(text: Json) -> Json:
    """The object that a model's text or arguments spell, with or without a code fence. Other text as it is."""
    if not isinstance(text, str):
        return text
    try:
        return from_json(text[text.index("{") : text.rindex("}") + 1])
    except (ValueError, TypeError):
        return text


def _spelling(args: str | dict[str, Any] | None) -> str:
    """The same arguments read the same, whether a provider gave them as text or as a mapping."""
    try:
        value = orjson.loads(args) if args and isinstance(args, str) else args or {}
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
    except (orjson.JSONDecodeError, TypeError):
        return str(args)


def _instructions(part: InstructionBaselinePart) -> str:
    return "\n\n".join(str(getattr(instruction, "content", "")) for instruction in part.instructions)


def _digest(files: Sequence[Any]) -> str:
    if not files:
        return ""
    digest = sha256()
    for file in files:
        data = getattr(file, "data", None)
        digest.update(
            data or str(getattr(file, "url", None) or getattr(file, "file_id", file)).encode(errors="replace")
        )
    return digest.hexdigest()
