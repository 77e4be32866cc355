"""The SDK's input and output items in the adapters' common terms, and the stamp that is left on them."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel

from grbl_runtime.adapters.transcripts.openai_responses import tool_and_arguments
from grbl_runtime.core.messages import Message, Reply, digest, is_stamp
from grbl_runtime.core.routing import ToolCall
from grbl_runtime.values import Json

Item: TypeAlias = Mapping[str, Any]

CALLS = ("function_call", "custom_tool_call", "shell_call")
"""The calls that pass through a gate."""
_RESULTS = tuple(f"{kind}_output" for kind in CALLS)
_OWN = ("message", "reasoning", "tool_search_call", "tool_search_output", "configuration_update", *CALLS)
_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_TEXTS = ("input_text", "output_text", "text", "summary_text", "reasoning_text")
# The SDK keeps `provider_data` in histories, and leaves it out of what it sends to OpenAI.
_STAMP = "grbl_conversation"


def plain(item: Any) -> Item:
    modelled = type(item) is not dict and isinstance(item, BaseModel)
    return item.model_dump(exclude_unset=True, by_alias=True) if modelled else item  # type: ignore[no-any-return]


def translate(item: Item) -> Message:
    """Item ids are left out, because sessions and id policies drop them."""
    kind = item.get("type") or "message"
    if kind == "function_call":
        return Message("assistant", f"{item.get('name')} {item.get('arguments')}", str(item.get("call_id")))
    if kind in _RESULTS:
        return result(str(item.get("call_id")), item.get("output"))
    if kind in CALLS:
        return Message("assistant", f"{item.get('name')} {proposed(item)}", str(item.get("call_id")))
    if kind == "message" and (role := _ROLES.get(item.get("role", ""))):
        text, key = split(item.get("content"), "" if role == "assistant" else "\n")
        return Message(role, text, key, bool(key))
    if kind == "reasoning":
        text, _ = split([*(item.get("summary") or ()), *(item.get("content") or ())])
        return Message("assistant", text, f"reasoning {digest(item.get('encrypted_content'))}")
    ignored = ("status", "provider_data", "created_by", "" if kind == "item_reference" or "type" not in item else "id")
    return Message("other", "", digest({k: v for k, v in item.items() if k not in ignored and v is not None}), True)


def result(call_id: str, output: object) -> Message:
    return Message.result(call_id, *split(output))


def split(content: object, separator: str = "\n") -> tuple[str, str]:
    """The text of some content, and a digest of its other parts if it has any."""
    if isinstance(content, str):
        return content, ""
    texts, others = [], []
    for part in map(plain, content if isinstance(content, list | tuple) else [content] if content else ()):
        if not isinstance(part, Mapping):
            others.append(part)
        elif part.get("type") in _TEXTS and isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif part.get("type") == "refusal":
            texts.append(str(part.get("refusal")))
        elif "stdout" in part:
            texts += [str(text) for text in (part["stdout"], part.get("stderr")) if text]
        else:
            others.append(part)
    return separator.join(texts), digest(others) if others else ""


def are_parts(value: object) -> bool:
    """Whether a tool's output is a list of texts, images and files."""
    kinds = ("input_text", "input_image", "input_file")
    return (
        isinstance(value, list) and bool(value) and all(isinstance(p, dict) and p.get("type") in kinds for p in value)
    )


def proposed(call: Item) -> Json:
    """A call's arguments as the model gave them. Text that is not JSON stays text."""
    return tool_and_arguments(call)[1] if call.get("type") in CALLS else None


def reply_of(output: Iterable[Any], usage: Any, model: str | None = None) -> Reply:
    """A model's output. Its `raw` holds the items as plain data."""
    items, calls = [plain(item) for item in output], []
    for item in items:
        if item.get("type") in CALLS:
            name, args = tool_and_arguments(item)
            calls.append(ToolCall(item["call_id"], name, args if isinstance(args, dict) else {"(not an object)": args}))
    texts = ["", *(translate(item).text for item in items if item.get("type") == "message")]
    tokens = getattr(usage, "input_tokens", 0), getattr(usage, "output_tokens", 0)
    return Reply(texts[-1], calls, *tokens, model, [*filter(_is_foreign, items)], raw=items)


def output_item(kind: str, call_id: str, text: str) -> Item:
    """The item that holds the result of a call of this kind."""
    shell = [{"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    return {"type": f"{kind}_output", "call_id": call_id, "output": shell if kind == "shell_call" else text}


def _is_foreign(item: Item) -> bool:
    """Whether part of a reply shows that something other than the model had a hand in it."""
    if item.get("type") == "message":
        return any(part.get("annotations") for part in item.get("content") or ())
    return item.get("type") not in _OWN


def stamped(item: Any, id: str) -> Any:
    if not isinstance(item, BaseModel) or getattr(item, "type", None) not in ("message", "function_call"):
        return item
    return item.model_copy(update={"provider_data": {**(getattr(item, "provider_data", None) or {}), _STAMP: id}})


def unstamped(item: Any) -> Any:
    if _STAMP not in (item.get("provider_data") or ()):
        return item
    bare = dict(item)
    if len(data := bare.pop("provider_data")) > 1:
        bare["provider_data"] = {key: value for key, value in data.items() if key != _STAMP}
    return bare


def stamp_in(items: Iterable[Item]) -> str | None:
    """The id that was stamped into this history, if there is one."""
    found = (data.get(_STAMP) for item in items if isinstance(data := item.get("provider_data"), Mapping))
    return next(filter(is_stamp, found), None)
