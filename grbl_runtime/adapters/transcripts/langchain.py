"""LangChain's messages and content blocks, as `messages_to_dict`, `dumpd` and `model_dump` write them."""

from functools import partial

from grbl_runtime.adapters.transcripts import openai_chat
from grbl_runtime.adapters.transcripts.reader import Kinds, Reader, ignored, untrusted
from grbl_runtime.values import Json

_MESSAGES = {
    ("system", "SystemMessage"): "system",
    ("human", "HumanMessage"): "user",
    ("ai", "AIMessage"): "assistant",
    ("tool", "ToolMessage"): "tool",
    ("function", "FunctionMessage"): "function",
    ("chat", "ChatMessage"): None,
}


def _message(role: str | None, reader: Reader, message: Json) -> None:
    """Read it as the chat message that it stands for. A ChatMessage names its own role."""
    fields = message["data"] if isinstance(message.get("data"), dict) else message
    if role != "assistant":
        if role is None:
            return reader.read({"role": fields["role"], "content": fields["content"]})
        return openai_chat.KINDS[role](reader, fields)
    fields = dict(fields)
    extra = fields.pop("additional_kwargs", None) or {}
    for item in extra.get("tool_outputs") or ():
        reader.read(item)
    calls = [*(fields.get("tool_calls") or ()), *(fields.pop("invalid_tool_calls", None) or ())]
    calls = calls or fields.get("tool_call_chunks") or []
    # Providers repeat the calls in their own words, and only older messages have them there alone.
    if not calls:
        calls, fields["function_call"] = extra.get("tool_calls") or [], extra.get("function_call")
    return openai_chat.reply(reader, fields | {"tool_calls": calls, "response_metadata": None})


def _constructor(reader: Reader, message: Json) -> None:
    reader.read(message["kwargs"] | {"type": message["id"][-1]})


def _server_tool_call(reader: Reader, block: Json) -> None:
    if block.get("name") == "remote_mcp":
        extras = block.get("extras") or {}
        server = extras.get("server_label") or extras.get("server_name")
        reader.hosted_mcp_call(server, extras.get("tool_name"), block.get("args", {}))


KINDS: Kinds = {
    **{name: partial(_message, role) for (kind, cls), role in _MESSAGES.items() for name in (kind, cls, f"{cls}Chunk")},
    "constructor": _constructor,
    "non_standard": lambda reader, block: reader.read(block["value"]),
    **dict.fromkeys(("tool_call", "tool_call_chunk", "invalid_tool_call"), openai_chat.call),
    **dict.fromkeys(("server_tool_call", "server_tool_call_chunk"), _server_tool_call),
    **dict.fromkeys(("server_tool_result", "image_url", "video", "audio", "file", "text-plain"), untrusted),
    **dict.fromkeys(("remove", "RemoveMessage", "reasoning_content"), ignored),
}
