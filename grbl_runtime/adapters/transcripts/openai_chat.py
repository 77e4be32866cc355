"""OpenAI's Chat Completions messages. The other formats have messages of these roles too, with blocks of their own."""

from functools import partial

from grbl_runtime.adapters.transcripts.reader import Kinds, Reader, Speaker, ignored, refuse_unread_calls
from grbl_runtime.values import Json


def prompt(speaker: Speaker, reader: Reader, message: Json) -> None:
    refuse_unread_calls(message, ("content",))
    # Anthropic's system messages may only change a setting.
    reader.content(speaker, message.get("content") if "output_config" in message else message["content"])


def reply(reader: Reader, message: Json) -> None:
    refuse_unread_calls(message, ("content", "tool_calls", "function_call"))
    calls = [*(message.get("tool_calls") or ()), *filter(None, [message.get("function_call")])]
    content = message.get("content") if calls or message.keys() & {"refusal", "audio"} else message["content"]
    reader.content("answer", content, except_calls=[each.get("id") for each in calls])
    for each in calls:
        call(reader, each)


def call(reader: Reader, item: Json) -> None:
    if custom := item.get("custom"):
        reader.proposed(item.get("id"), custom["name"], {"input": custom["input"]})
    else:
        body = item.get("function", item)
        reader.proposed(item.get("id"), body["name"], body["args"] if "args" in body else body["arguments"])


def result(reader: Reader, message: Json) -> None:
    id = message.get("tool_call_id") or message["name"]
    reader.returned(id, message["content"], failed=message.get("status") == "error")


KINDS: Kinds = {
    **dict.fromkeys(("system", "developer"), partial(prompt, "system")),
    "user": partial(prompt, "user"),
    "assistant": reply,
    **dict.fromkeys(("tool", "function"), result),
    "refusal": ignored,
}
