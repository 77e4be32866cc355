"""The parts of an argument that the model chose, as against those that the tool's schema fixed."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.labels import is_empty
from grbl_runtime.guards.origin.matching import FIELD_NAME, Scalar
from grbl_runtime.guards.schema.tools import Tool, Vouch
from grbl_runtime.guards.shapes import Shape
from grbl_runtime.text import last_word
from grbl_runtime.values import Call, Json

# With no schema to say so, a key inside an argument is taken for the tool's own only if it ends in one of these.
_USUAL_FIELD = re.compile(
    "(?:id|uuid|key|value|name|title|type|kind|status|state|label|tag|text|body|content|description|summary|subject"
    "|message|note|comment|reason|url|uri|link|path|file|email|phone|address|addresse|line|street|city|country|zip|code"
    "|date|time|zone|timezone|start|end|at|from|to|cc|bcc|amount|price|total|currency|quantity|count|number|size|unit"
    "|item|field|data|format|language|version|priority|category|color|location|order|sort|filter|query|limit|page|role"
    "|method|mode|option|old|new|first|last|min|max|eq|lt|lte|gt|gte|in|dob|sku|ipv|x|y|width|height)s?"
)
_IDS = re.compile(r"(?:[A-Za-z][\w-]*+(?<=[0-9])(?:, ?(?=.)|\Z)){2,}", re.ASCII)


class Choice(NamedTuple):
    """A string, number or flag in an argument, or a key of one of its objects."""

    value: Scalar
    stored: Scalar
    """The same as the ledger holds it: masked, if it is a credential."""
    name: str = ""
    """The nearest key above it."""
    kind: Literal["value", "listed", "key"] = "value"
    """It is `listed` if the schema has it in an enum, or if it is a key with a usual name that the schema left open."""


class Argument(NamedTuple):
    """One argument of a call, and what the constitution says of it."""

    name: str
    choices: list[Choice]
    vouch: Vouch | None
    free: bool


def arguments(tool: Tool, call: Call) -> Iterator[Argument]:
    """Each argument with what the model chose in it. That includes its name, if nobody declared that."""
    shape = Shape.of(call.schema)
    for (name, value), (stored_name, stored) in _members(call.args, call.masked):
        known = shape.names(name) if shape.root else _is_plain(name)
        if known or name in tool.vouch or (tool.free != "all" and name in tool.free):
            choices = _choices(shape.member(name), value, stored, name)
        else:
            choices, name = _choices(shape.at([]), {name: value}, {stored_name: stored}, ""), stored_name
        yield Argument(name, list(choices), tool.vouch.get(name), tool.frees(name))


def unpacked(choice: Choice) -> list[Choice]:
    """The choices in a text that spells a list of ids, or JSON. There are none if a tool could read it otherwise."""
    if not isinstance(text := choice.value, str) or text != choice.stored:
        return []
    if _IDS.fullmatch(text):
        return [Choice(id, id, choice.name) for id in re.split(", ?", text)]
    data = structure(text)
    if data is text or "".join(text.split()) != "".join(json.dumps(data, ensure_ascii=False).split()):
        return []  # A repeated key would hide one of its values.
    return list(_choices(Shape.of(None), data, data, choice.name))


def _choices(shape: Shape, value: Json, stored: Json, name: str) -> Iterator[Choice]:
    """Each part of `value` that is not empty, a default, a constant or a key that the schema names."""
    if is_empty(value) or (shape.branches and _is_fixed(shape, value)):
        return
    if isinstance(value, list):
        item_shape = shape.item
        for item, stored_item in zip(value, stored, strict=True):
            yield from _choices(item_shape, item, stored_item, name)
    elif isinstance(value, dict):
        for (key, item), (stored_key, stored_item) in _members(value, stored):
            # With no schema, a key's spelling has to tell whether it is the tool's word or the model's.
            if not (shape.names(key) if shape.root else _is_usual(key)):
                yield Choice(key, stored_key, name, "listed" if _is_usual(key) else "key")
            yield from _choices(shape.member(key), item, stored_item, key)
    else:
        yield Choice(value, stored, name, "listed" if shape.branches and value in shape.options else "value")


def _is_fixed(shape: Shape, value: Json) -> bool:
    fixed = (*shape.given("default"), *shape.given("const"))
    return any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in fixed)


def _is_plain(key: str) -> bool:
    return (len(key) <= 40 and key.isascii() and key.isalpha() and key.islower()) or bool(FIELD_NAME.fullmatch(key))


def _is_usual(key: str) -> bool:
    return bool(_is_plain(key) and _USUAL_FIELD.fullmatch(last_word(key)))


def _members(
    value: Mapping[str, Json], stored: Mapping[str, Json] | None
) -> Iterator[tuple[tuple[str, Json], tuple[str, Json]]]:
    """Each member of an object beside its masked form. Should masking merge two keys, they no longer line up."""
    return zip(value.items(), (stored if stored and len(stored) == len(value) else value).items(), strict=True)
