"""Strict validation against a tool's JSON Schemas.

Invariant: arguments are never converted. Servers turn "5000" into 5000 and '["a"]' into a list, so a value that a
server could read differently from the rules is refused.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote

import jsonschema_rs
from pydantic_core import PydanticSerializationError, SchemaError, SchemaValidator, core_schema, to_json

from grbl_runtime.guards.shapes import Shape
from grbl_runtime.values import Json

_Path = tuple[str, ...]

_OPEN_ENDED = {"additionalProperties", "patternProperties", "unevaluatedProperties"}
_JSON_START = re.compile(r"\s*(?:[\[{]|null)")
_TYPE_NAMES: dict[type, str] = {list: "array", dict: "object"}
_HOLD_VALUES = ("const", "default", "enum", "example", "examples")
_HOLD_NAMES = ("$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties")


class Schema:
    """A schema that a server wrote. No reference in it is ever fetched.

    `defect` says what is wrong with the schema itself, if anything. No value fits such a schema.
    """

    def __init__(self, schema: Mapping[str, Json]) -> None:
        self.standard = dict(schema)
        """The same schema as every model's API takes it."""
        self.defect: str | None = None
        try:
            if "draft-04" not in str(schema.get("$schema")):
                self.standard = _rewritten(self.standard, _with_numeric_bounds)
            self._validator = jsonschema_rs.validator_for(
                _with_nulls(self.standard), offline=True, validate_formats=False, keywords={"pattern": _Pattern}
            )
        except (ValueError, RecursionError) as error:
            self.defect = _described(error)

    @cached_property
    def _shape(self) -> Shape:
        return Shape.of(self.standard)

    @cached_property
    def _names(self) -> set[str] | None:
        """The arguments that it names, or None if it says that there may be others, or says nothing."""
        closed = self._shape.given("properties") and not any(map(self._shape.given, _OPEN_ENDED))
        return set(self._shape.keys) if closed else None

    def fault(self, value: Json) -> str | None:
        """Why the value does not fit, if it does not."""
        if self.defect:
            return f"The server's schema cannot be applied. {self.defect}"
        try:
            to_json(value)  # This refuses a very deep value, on which the validator would overflow the stack.
            self._validator.validate(value)
        except PydanticSerializationError:
            return "It is nested too deep, or is not JSON."
        except ValueError as error:
            return _described(error)
        return None

    def fault_in_arguments(self, args: dict[str, Json]) -> str | None:
        """As `fault`, and also for what fits the schema but could be taken two ways."""
        if fault := self.fault(args):
            return fault
        for name, value in args.items():
            if self._names is not None and name not in self._names:
                return f"It has no argument {_short(name)!r}."
            if isinstance(value, str) and _JSON_START.match(value) and self._read_as_json(args, name):
                return f"{_short(name)!r} is text that spells JSON. Give the value itself, without quotes."
        return None

    def _read_as_json(self, args: dict[str, Json], name: str) -> bool:
        """Whether a server could take the text for the value that it spells, perhaps converting what is inside."""
        try:
            parsed = json.loads(args[name])
        except (ValueError, RecursionError):
            return False
        return _TYPE_NAMES.get(type(parsed)) in self._shape.member(name).types or not self.fault(args | {name: parsed})


class _Pattern:
    """The `pattern` keyword, matched in linear time.

    Servers write patterns in their own language's syntax. One that cannot be matched here is left to the server.
    """

    def __init__(self, parent_schema: Json, value: Json, schema_path: Json) -> None:
        self._source, self._matcher = value, None
        with suppress(SchemaError):
            self._matcher = SchemaValidator(core_schema.str_schema(pattern=value, regex_engine="rust-regex"))

    def validate(self, instance: Json) -> None:
        if isinstance(instance, str) and self._matcher and not self._matcher.isinstance_python(instance):
            raise ValueError(f"{instance!r} does not match {self._source!r}")


def _rewritten(part: Json, change: Callable[[dict[str, Json], _Path], Json], path: _Path = ()) -> Json:
    """A copy of a schema in which each subschema, innermost first, is what `change` makes of it."""
    if isinstance(part, list):
        return [_rewritten(item, change, (*path, str(n))) for n, item in enumerate(part)]
    if not isinstance(part, dict):
        return part
    new = dict(part)
    for key, item in part.items():
        if key in _HOLD_NAMES and isinstance(item, dict):
            new[key] = {name: _rewritten(each, change, (*path, key, name)) for name, each in item.items()}
        elif key not in _HOLD_VALUES:
            new[key] = _rewritten(item, change, (*path, key))
    return change(new, path)


def _with_numeric_bounds(part: dict[str, Json], _: _Path) -> Json:
    """OpenAPI 3.0 marks a bound as exclusive with a flag, where JSON Schema now gives the bound itself."""
    for flag, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(part.get(flag), bool) and part.pop(flag) and bound in part:
            part[flag] = part.pop(bound)
    return part


def _with_nulls(root: dict[str, Json]) -> Json:
    """The schema in JSON Schema's own terms, where it allows null in OpenAPI's, or as a property's default.

    Each such part becomes the first branch of an `anyOf`, so a reference that leads into it has to follow.
    """
    moved: set[_Path] = set()
    referring: list[dict[str, Json]] = []

    def or_null(part: dict[str, Json], path: _Path) -> Json:
        if isinstance(part.get("$ref"), str) and part["$ref"].startswith("#/"):
            referring.append(part)
        defaults_to_null = path[-2:-1] == ("properties",) and "default" in part and part["default"] is None
        if path and (defaults_to_null or part.get("nullable") is True or part.get("x-nullable") is True):
            moved.add(path)
            return {"anyOf": [part, {"type": "null"}]}
        return part

    schema = _rewritten(root, or_null)
    for part in referring:
        steps = part["$ref"].split("/")[1:]
        path = tuple(unquote(step).replace("~1", "/").replace("~0", "~") for step in steps)
        part["$ref"] = "#" + "".join("/anyOf/0" * (path[:n] in moved) + f"/{step}" for n, step in enumerate(steps))
    return schema


def _described(error: Exception) -> str:
    if not isinstance(error, jsonschema_rs.ValidationError):
        return f"{_short(str(error))}."
    # An optional argument is an `anyOf`, and only its branches say what was expected.
    causes = [branch[0] for branch in getattr(error.kind, "context", ()) if branch] or [error]
    deepest = max(causes, key=lambda cause: len(cause.instance_path))
    place = "".join(f".{step}" for step in deepest.instance_path)
    return f"At ${_short(place)}: {_short(deepest.message)}."


def _short(text: str) -> str:
    return text if len(text) < 300 else f"{text[:100]}...{text[-200:]}"
