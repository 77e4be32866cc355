"""The check that every value passes before a rule or the ledger sees it.

Invariant: what comes out is plain JSON, within the limits below. The CEL engine crashes on
cyclic or very deep values and cuts strings at NUL, so nothing reaches it any other way.
"""

import dataclasses
import math
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum

import orjson
from pydantic_core import PydanticSerializationError, to_jsonable_python

from grbl_runtime.errors import UsageError
from grbl_runtime.values import Json

MAX_DEPTH = 64
MAX_ITEMS = 2_000_000
MAX_CHARACTERS = 32 * 2**20
_ITEM_COST = MAX_CHARACTERS // MAX_ITEMS
_PARSED_AT_ONCE = 2**22
"""Parsing more than this in one call would keep other threads waiting."""
_NESTING = frozenset({dict, list})


class Unreadable(UsageError):
    """A value cannot be checked. The message completes the sentence "It ..."."""


def exact(value: object) -> Json:
    """A JSON copy of a value that will be acted on. Raises Unreadable rather than lose any of it."""
    if serialised := _if_plain(value, _PARSED_AT_ONCE):
        return orjson.loads(serialised)
    return _copy(value, 0, [MAX_CHARACTERS], True)


def readable(value: object, *, copy: bool = True) -> Json:
    """A JSON copy of a value that will only be read: the rest becomes text. Raises Unreadable past the limits.

    Without `copy`, a value that is plain JSON already comes back itself.
    """
    return value if not copy and _if_plain(value, MAX_CHARACTERS) else _copy(value, 0, [MAX_CHARACTERS], False)


def structure(value: Json) -> Json:
    """The object or array that a string spells in JSON, as tools so often return. Any other value as it is."""
    if type(value) is str and value[:64].lstrip()[:1] in ("{", "["):
        try:
            return readable(orjson.loads(value), copy=False)
        except (orjson.JSONDecodeError, Unreadable):
            pass
    return value


def _if_plain(value: Json, room: int) -> bytes | None:
    """A nested value serialised, if it surely fits in `room` and `_copy` would change nothing. This is far quicker."""
    if type(value) not in _NESTING or (type(value) is dict and _NESTING.isdisjoint(map(type, value.values()))):
        return None
    level, items, characters = [value], 0, 0
    for _ in range(MAX_DEPTH):
        below: list[Json] = []
        for item in level:
            kind = type(item)
            if kind is str:
                characters += len(item)
            elif kind is dict or kind is list:
                below += item.values() if kind is dict else item
                if len(below) > MAX_ITEMS:
                    return None
            elif kind is int:
                if item.bit_length() > 63:
                    return None
            elif not (math.isfinite(item) if kind is float else item is None or kind is bool):
                return None
        level, items = below, items + len(below)
        if characters + _ITEM_COST * items > room:
            return None
        if not level:
            break
    else:
        return None
    try:
        serialised = orjson.dumps(value)
    except TypeError:  # A key is not text, or some text is not valid Unicode.
        return None
    return serialised if len(serialised) + _ITEM_COST * items <= room and b"\\u0000" not in serialised else None


def _copy(value: Json, depth: int, budget: list[int], strict: bool) -> Json:
    kind = type(value)
    if kind is str:
        budget[0] -= len(value)
        if budget[0] < 0:
            raise _too_large()
        return value if value.isascii() and "\0" not in value else _text(value, strict)
    if kind is dict or kind is list:
        budget[0] -= _ITEM_COST * len(value)
        if budget[0] < 0:
            raise _too_large()
        if depth >= MAX_DEPTH:
            raise Unreadable(f"contains itself, or is nested more than {MAX_DEPTH} deep")
        depth += 1
        if kind is list:
            return [_copy(item, depth, budget, strict) for item in value]
        copy = {}
        for key, item in value.items():
            # Most keys are short identifiers, which the cost of an item covers.
            if not (type(key) is str and len(key) <= 64 and key.isidentifier()):
                key = _copy(_key(key), depth, budget, strict)
            while key in copy:
                key = _unfit(key + "\N{REPLACEMENT CHARACTER}", strict, "two keys that read the same")
            copy[key] = _copy(item, depth, budget, strict)
        return copy
    if kind is int:
        return value if -(2**63) <= value < 2**63 else _unfit(Decimal(value), strict, "an integer beyond 64 bits")
    if kind is float:
        return value if math.isfinite(value) else _unfit(value, strict, "a number that is not finite")
    if value is None or kind is bool:
        return value
    return _copy(_simplified(value, strict), depth, budget, strict)


def _simplified(value: Json, strict: bool) -> object:
    """One step from a richer type toward JSON. Fields are read directly, since a serialiser may hide or change them."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float | Decimal):
        return float(value) if value == value else math.nan
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if hasattr(type(value), "__pydantic_fields__") and not dataclasses.is_dataclass(value):
        fields = dict(value)
        return fields["root"] if value.__pydantic_root_model__ else fields
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not hasattr(value, "__next__"):  # Serialising an iterator would use it up.
        try:
            return to_jsonable_python(value)
        except (PydanticSerializationError, ValueError):
            pass
    return _unfit(value, strict, f"a {type(value).__name__}, which is not JSON")


def _key(key: object) -> str:
    return str(key.value if isinstance(key, Enum) else key)


def _text(text: str, strict: bool) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        text = _unfit(text.encode(errors="replace").decode(), strict, "text that is not valid Unicode")
    if "\0" in text:
        text = _unfit(text.replace("\0", "\N{REPLACEMENT CHARACTER}"), strict, "a NUL character")
    return text


def _unfit(value: object, strict: bool, what: str) -> str:
    if strict:
        raise Unreadable(f"holds {what}")
    return str(value)


def _too_large() -> Unreadable:
    return Unreadable(f"is over the limit of {MAX_CHARACTERS:,} characters or {MAX_ITEMS:,} items")
