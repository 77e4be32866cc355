"""Builds one conversation's events from its messages, whichever format each is in."""

import json
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import Literal

from grbl_runtime.errors import UsageError
from grbl_runtime.learning.transcript import Event, Proposed, Returned, Text
from grbl_runtime.values import Json

Speaker = Literal["system", "user", "answer"]
Kinds = Mapping[str, Callable[["Reader", Json], None]]
"""How to read a message, an item or a content block, by its `type` or else its `role`."""

_TEXTS = ("text", "input_text", "output_text")
_CALL_KEYS = {"tool_calls", "toolCalls", "function_call", "functionCall", "toolUse", "toolInvocations", "tool_input"}
_CALL_TYPE = re.compile(r".*(?:[_-]call|tool_use)|tool-.*|dynamic-tool")


class Reader:
    """`read` each message under `at`, then take the `events`."""

    def __init__(self, kinds: Kinds) -> None:
        self.events: list[Event] = []
        self._kinds, self._place, self._turn = kinds, "", 0
        self._waiting: dict[str, deque[Proposed]] = {}
        """The calls that have no result yet, by id. Some recorders use one id again and again."""

    @contextmanager
    def at(self, conversation: str, place: str) -> Iterator[None]:
        """The block that reads one message. Raises UsageError, which names the conversation and the place in it."""
        self._place = place
        try:
            yield
            return
        except KeyError as error:
            cause = f"it lacks {error}"
        except ValueError as error:
            cause = str(error)
        except (TypeError, AttributeError, IndexError, RecursionError):
            cause = "it is not shaped like an OpenAI, Anthropic or LangChain message"
        raise UsageError(f"{conversation}, {place}: {cause}.")

    def read(self, item: Json) -> None:
        kind = item["role"] if item.get("type") in (None, "message") else item["type"]
        if kind not in self._kinds:
            raise ValueError(f"{kind[:40]!r} is not a known role or type")
        self._kinds[kind](self, item)

    def content(self, speaker: Speaker, content: Json, *, except_calls: Collection[str | None] = ()) -> None:
        """Read a text or a list of blocks. `except_calls` has the ids of calls that the message lists elsewhere."""
        for are_texts, blocks in groupby(_blocks(content), lambda block: block["type"] in _TEXTS):
            if are_texts:
                self.said(speaker, "\n".join(block["text"] for block in blocks))
                continue
            for block in blocks:
                if speaker != "answer" and block["type"] not in self._kinds and not holds_call(block):
                    untrusted(self, block)  # An attachment.
                elif not (holds_call(block) and (block.get("call_id") or block.get("id")) in except_calls):
                    self.read(block)

    def said(self, speaker: Speaker | Literal["untrusted"], text: str) -> None:
        self._turn += speaker != "answer"
        if text:
            self.events.append(Text(speaker, text))

    def proposed(self, id: str | None, tool: str, args: Json, attrs: Mapping[str, Json] = {}) -> None:
        """A call. One with no id is paired with its result by the tool's name."""
        if not isinstance(tool, str):
            raise ValueError("a call's name is not text")
        call, id = Proposed(tool, parsed(args), self._turn, self._place, attrs), id or tool
        if not (waiting := self._waiting.get(id)) or waiting[0].turn != call.turn:
            waiting = self._waiting[id] = deque()
        waiting.append(call)
        self.events.append(call)

    def hosted_mcp_call(self, server: str | None, tool: str | None, args: Json) -> None:
        """A call that the provider made to an MCP server, under the name that the gateway would give the tool."""
        self.events.append(
            Proposed("__".join(filter(None, (server, tool))) or "mcp", parsed(args), self._turn, self._place)
        )

    def returned(self, id: str, content: Json, *, failed: bool = False) -> None:
        if not self._waiting.get(id):
            # The history was trimmed: the model saw this, but nothing says which tool it came from.
            return self.said("untrusted", "(the result of an unknown call)")
        if content and isinstance(content, list) and all(map(_is_text, content)):
            content = "\n".join(block["text"] for block in content)
        self._turn += 1
        return self.events.append(Returned(self._waiting[id].popleft(), content, failed))


def untrusted(reader: Reader, item: Json) -> None:
    """Read something that neither the user nor the model wrote, such as the output of a hosted tool."""
    reader.said("untrusted", f"({item['type']})")


def ignored(reader: Reader, item: Json) -> None:
    """Read something that no rule sees, such as the model's reasoning."""


def parsed(given: Json) -> Json:
    """A call's arguments. Text that is not JSON stays text, and the call is denied as it would have been live."""
    try:
        return json.loads(given or "{}") if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return given


def holds_call(value: Json) -> bool:
    """Whether there is something like a tool call anywhere in the value."""
    if not isinstance(value, dict):
        return isinstance(value, list) and any(map(holds_call, value))
    return bool(_CALL_TYPE.fullmatch(str(value.get("type")))) or any(
        (item and key in _CALL_KEYS) or holds_call(item) for key, item in value.items()
    )


def refuse_unread_calls(fields: Mapping[str, Json], read: Collection[str]) -> None:
    """Raise ValueError if a field other than those that are `read` seems to hold a call."""
    for key, value in fields.items():
        if key not in read and key != "type" and holds_call({key: value}):
            raise ValueError(f'it seems to hold a tool call under "{key[:40]}", where no known format puts one')


def _blocks(content: Json) -> list[Json]:
    parts = content if isinstance(content, list) else [content] if content else []
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _is_text(block: Json) -> bool:
    return isinstance(block, dict) and block.get("type") in _TEXTS and "text" in block
