"""A tool's result as one value for the rules, and back again.

Invariant: the client gets nothing that the rules did not read, except the bytes of attachments and a block's
annotations. A result usually says the same thing twice, as text and as data, and a redaction reaches both.
"""

import json
from collections.abc import Callable
from contextlib import suppress

import mcp_types as types
import orjson
from pydantic import ValidationError

from grbl_runtime.adapters.common.schemas import Schema
from grbl_runtime.adapters.mcp.upstream import dumped
from grbl_runtime.core.screening import Shown, Status
from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.secrets.redaction import REDACTED
from grbl_runtime.values import Json

_BLOCKS = "_content"


def refusal(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


class Attachments:
    """Base64 data, kept out of the rules' way and out of the ledger."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}

    def take(self, value: Json) -> Json:
        """Protocol objects without `_meta`, and with a label in place of each attachment's data."""
        return _swapped(
            value, lambda data: self._labels.setdefault(data, f"(attachment {len(self._labels) + 1})"), "_meta"
        )

    def hide(self, value: Json) -> Json:
        """Structured content with the same labels, where it repeats an attachment."""
        return _swapped(value, lambda data: self._labels.get(data, data)) if self._labels else value

    def restore(self, value: Json) -> Json:
        originals = {label: data for data, label in self._labels.items()}
        return _swapped(value, lambda label: originals.get(label, label)) if originals else value


def _swapped(value: Json, swap: Callable[[str], str], without: str | None = None) -> Json:
    if isinstance(value, list):
        return [_swapped(item, swap, without) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: swap(item) if key in ("data", "blob") and isinstance(item, str) else _swapped(item, swap, without)
        for key, item in value.items()
        if key != without
    }


class ToolResult:
    """`value` is what the tool returned: its structured content, or else its text.

    A result that says more than one thing is `mixed`. Its value is the structured content with all the blocks under
    `_content`, so that rules and trusted paths find their fields either way. With `data_only` the other blocks are
    dropped instead: a JSONPath cannot redact prose that repeats a field.
    """

    def __init__(self, result: types.CallToolResult, *, data_only: bool = False) -> None:
        self._result, self._attachments = result, Attachments()
        data = result.structured_content
        self._texts = [block for block in result.content if isinstance(block, types.TextContent)]
        texts = [block.text for block in self._texts]
        # The SDKs wrap a return value that is not an object.
        self._wrapped = isinstance(data, dict) and data.keys() == {"result"}
        self.value: Json = data["result"] if self._wrapped else data
        if data is None:
            self.value = "" if not texts else texts[0] if len(texts) == 1 else list(map(_parsed, texts))
        # Where the data has one field, the text often gives that alone.
        self._inner = isinstance(data, dict) and len(data) == 1 and bool(texts) and _spells(texts, *data.values())
        same = len(texts) == len(result.content) and (data is None or self._inner or _spells(texts, data))
        self.mixed, self._cut = not (same or data_only), data_only and not same
        if self.mixed:
            self._nested = data is not None and not (isinstance(data, dict) and _BLOCKS not in data)
            blocks = self._attachments.take([dumped(block) for block in result.content])
            self.value = self._attachments.hide({"result": data} if self._nested else data or {}) | {_BLOCKS: blocks}

    def rebuilt(self, screened: Shown, returns: Schema | None) -> types.CallToolResult:
        """The result to pass on, given what the rules left of `value`."""
        if screened.status is Status.WITHHELD:
            return refusal(screened.text)
        shown, changed, data = screened.value, screened.status is Status.REDACTED, self._result.structured_content
        blocks: list[Json]
        if changed and shown == REDACTED and (self.mixed or not self._wrapped):
            blocks, data = [types.TextContent(text=REDACTED)], None
        elif self.mixed:
            fields = dict(self._attachments.restore(shown))
            blocks = fields.pop(_BLOCKS, None)
            data = None if data is None else fields.get("result") if self._nested else fields
        elif changed or (self._cut and data is not None):
            parts = shown if data is None and isinstance(shown, list) else [shown]
            data = None if data is None else {"result": shown} if self._wrapped else shown
            blocks = [
                types.TextContent(text=_text(part)) for part in (data.values() if data and self._inner else parts)
            ]
        else:
            blocks = [types.TextContent(text=block.text, annotations=block.annotations) for block in self._texts]
        try:
            result = types.CallToolResult(content=blocks, is_error=self._result.is_error)
        except ValidationError:
            return refusal(f"The call ran. Redaction left its result malformed: {_text(shown)}")
        if data is not None:
            result.structured_content = data
        if changed and returns and not result.is_error and returns.fault(data):
            # A client would throw the whole result away, and the model would not learn that the call ran.
            note = types.TextContent(text="The call ran. Redaction left its result outside the tool's output schema.")
            return types.CallToolResult(content=[note, *result.content], is_error=True)
        return result


def _spells(texts: list[str], value: Json) -> bool:
    """Whether the text says nothing but `value`, whole or an item to a block."""
    if not texts or (len(texts) == 1 and _same(texts[0], value)):
        return True
    return isinstance(value, list) and len(value) == len(texts) and all(map(_same, texts, value))


def _same(text: str, value: Json) -> bool:
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        # Text that a parser would drop, under a repeated key, makes the two differ in their quotes.
        return text == value or (orjson.loads(text) == value and text.count('"') == orjson.dumps(value).count(b'"'))
    return False


def _parsed(text: str) -> Json:
    return value if _same(text, value := structure(text)) else text


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
