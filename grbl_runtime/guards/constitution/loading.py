"""From a file to a Constitution, or to an error that names the line, the cause and a way out."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from grbl_runtime.errors import ConstitutionError
from grbl_runtime.guards.constitution.document import Document, read_document
from grbl_runtime.guards.inputs import Unreadable, exact
from grbl_runtime.guards.schema.constitution import Constitution, Location, Misplaced
from grbl_runtime.guards.shapes import Shape
from grbl_runtime.text import did_you_mean
from grbl_runtime.values import Json

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Json] | Constitution
"""The path of a YAML file, or the same data as a mapping."""

_EXPECTED = {
    "tuple_type": "write a list here, such as [a, b]",
    "dict_type": "write a mapping of keys to values here",
    "model_type": "write a mapping of keys to values here",
    "string_type": "write text here, in quotes if it looks like something else",
    "bool_type": "write true or false here",
    "float_type": "write a plain number here, such as 2000 or 99.5",
}
_OR_A_LIST: dict[str | int, str] = {"trust": '["$.id"]', "free": "[subject, body]"}


def load(source: Source) -> Constitution:
    """Read and validate a constitution. Raises ConstitutionError."""
    if isinstance(source, Constitution):
        return source
    if not isinstance(source, str | os.PathLike | Mapping):
        raise ConstitutionError("A constitution is required: give the path of its YAML file.")
    document = Document("constitution", source, {}) if isinstance(source, Mapping) else read_document(Path(source))
    try:
        data = exact(document.data)
        if not isinstance(data, dict):
            location, cause = Location(), "a constitution is a mapping that starts like `name: my-agent`"
        elif blank := _left_blank(data, ()):
            location, cause = blank, "this has no value. Give it one, or remove the key"
            if str(blank[-1]).replace(".", "").isdigit() and isinstance(blank[-1], str):
                cause = "a comma has cut a number in two. Write it like 2000 or 99.5"
        else:
            return Constitution.model_validate(data, context="file")
    except Unreadable as error:
        raise ConstitutionError(f"it {error}.", file=document.file) from None
    except ValidationError as error:
        faults = [(_rank(fault), *_explain(fault, data)) for fault in error.errors()]
        _, location, cause = min(faults, key=lambda fault: (fault[0], document.line(fault[1])))
    cause = f"{_label(location, data)}{cause}{'' if cause.endswith(('.', '?')) else '.'}"
    raise ConstitutionError(
        cause, file=document.file, line=None if isinstance(source, Mapping) else document.line(location)
    )


def json_schema() -> dict[str, Json]:
    """The JSON Schema of a constitution, for editors."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Constitution.model_json_schema()}


def _left_blank(data: Json, location: Location) -> Location | None:
    """The first key without a value. `tools:` with its list commented out must not come to mean every tool."""
    if location == ("values",) or location[-1:] == ("examples",):
        return location if data is None else None
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            if not isinstance(item, str) and (blank := _left_blank(item, (*location, key))):
                return blank
    return location if data is None else None


def _rank(fault: ErrorDetails) -> int:
    """A misspelt key also makes one missing, and each arm of a union complains: report the most telling fault."""
    order = ["extra_forbidden", "value_error", "union_tag_invalid", "missing", "literal_error"]
    return order.index(fault["type"]) if fault["type"] in order else len(order)


def _explain(fault: ErrorDetails, data: Json) -> tuple[Location, str]:
    location, context = _in_data(fault["loc"], data), fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            known = _keys_beside(location)
            return location, f"this key is unknown. {_suggest(str(location[-1])[:60], known)}"
        case "missing":
            return location, f'the key "{fault["loc"][-1]}" is missing'
        case "literal_error" | "union_tag_invalid":
            options = re.findall(r"'(.*?)'", context.get("expected") or context["expected_tags"])
            given = str(context.get("tag", fault["input"]))[:60]
            hint = _suggest(given, options)
            if example := _OR_A_LIST.get(location[-1]):
                hint = f"Use {', '.join(options)}, or a list such as {example}."
            return location, f"{given!r} is not possible here. {hint}"
        case "value_error":
            error = context["error"]
            return error.location if isinstance(error, Misplaced) else location, str(error)
    return location, _EXPECTED.get(fault["type"], fault["msg"][0].lower() + fault["msg"][1:])


def _in_data(location: Location, data: Json) -> Location:
    """The location without the steps that pydantic adds for the arms of a union."""
    found: list[str | int] = []
    for step in location:
        if step in data if isinstance(data, dict) else isinstance(data, list) and isinstance(step, int):
            found.append(step)
            data = data[step]
    return tuple(found)


def _keys_beside(location: Location) -> list[str]:
    shape = Shape.of(json_schema())
    for step in location[:-1]:
        by_name = [schema for table in shape.given("patternProperties") for schema in table.values()]
        shape = shape.item if isinstance(step, int) else shape.at([shape.member(step).branches, by_name])
    return shape.keys


def _suggest(word: str, options: list[str]) -> str:
    return did_you_mean(word.lower(), options, f"Use one of: {', '.join(options)}.").lstrip()


def _label(location: Location, data: Json) -> str:
    """Names the place as its author would: `rule "refund-cap", when: `."""
    entry = ""
    if len(location) > 1 and location[0] in ("rules", "limits", "successions", "tools"):
        section, key = location[:2]
        item = data[section][key]
        name = key if isinstance(key, str) else item.get("id") if isinstance(item, dict) else None
        entry, location = str(section)[:-1] + (f' "{name}"' if name else f" {int(key) + 1}"), location[2:]
    place = ", ".join(filter(None, (entry, ".".join(step for step in location if isinstance(step, str)))))
    return place and f"{place}: "
