"""Strict validation against a tool's JSON Schemas.

Invariant: arguments are never converted. Servers turn "5000" into 5000 and '["a"]' into a list, so a value that a
server could read differently from the rules is refused.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, lru_cache

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from grbl_runtime.guards.origin.arguments import Shape
from grbl_runtime.values import Call, Json

Test = Callable[[Json], bool]

_OPEN_ENDED = {"additionalProperties", "patternProperties", "unevaluatedProperties"}
_JSON_START = re.compile(r"\s*(?:[\[{]|null)")
_TYPE_NAMES: dict[type, str] = {list: "array", dict: "object"}
_CLASSES: dict[str, set[type]] = {
    "string": {str},
    "integer": {int},
    "number": {int, float},
    "boolean": {bool},
    "null": {type(None)},
}
_CLASSES |= {name: {kind} for kind, name in _TYPE_NAMES.items()}
_REMARKS = {"title", "description", "default", "examples", "format", "$defs", "definitions"}
_PLAIN = {"type", "properties", "required", "additionalProperties", "items"}


class Schema:
    """A schema that a server wrote. It may be broken, and no reference in it is ever fetched."""

    def __init__(self, schema: Mapping[str, Json]) -> None:
        self._schema = schema

    @cached_property
    def _validator(self) -> Validator:
        schema = dict(self._schema)
        dialect = _with_linear_patterns(validator_for(schema, Draft202012Validator))
        schema.pop("$schema", None)  # A reference to the root would switch back to the plain dialect.
        return dialect(schema, registry=Registry())

    @cached_property
    def _surely_fits(self) -> Test:
        defined: Callable[[str], Test] = cache(lambda name: test_for(self._schema["$defs"][name]))

        def test_for(schema: Json) -> Test:
            return _shortcut(schema, self._validator, defined)

        return test_for(self._validator.schema)

    @cached_property
    def _shape(self) -> Shape:
        return Shape.of(Call("", {}, schema=self._schema))

    @cached_property
    def _names(self) -> set[str] | None:
        """The arguments that it names, or None if it says that there may be others, or says nothing."""
        branches = self._shape.branches
        tables = [table for branch in branches if isinstance(table := branch.get("properties"), dict)]
        closed = tables and all(_OPEN_ENDED.isdisjoint(branch) for branch in branches)
        return {name for table in tables for name in table} if closed else None

    def fault(self, value: Json) -> str | None:
        """Why the value does not fit, if it does not."""
        try:
            error = None if self._surely_fits(value) else best_match(self._validator.iter_errors(value))
        except Exception as broken:
            return f"The server's schema cannot be applied ({type(broken).__name__})."
        return None if error is None else f"At {_short(error.json_path)}: {_short(error.message)}."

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
        kinds = (branch.get("type") for branch in self._shape.member(name).branches)
        named = [each for kind in kinds for each in (kind if isinstance(kind, list) else [kind]) if each]
        return _TYPE_NAMES.get(type(parsed)) in named or not self.fault(args | {name: parsed})


def _shortcut(schema: Json, validator: Validator, defined: Callable[[str], Test]) -> Test:
    """A test that is true only of values that fit. jsonschema is slow for each part of a value, so the commonest
    keywords are tested here, and it gets the subschemas that use any other.
    """

    def inner(subschema: Json) -> Test:
        return _shortcut(subschema, validator, defined)

    if isinstance(schema, bool):
        return lambda _: schema
    keywords = schema.keys() - _REMARKS if isinstance(schema, dict) else None
    match schema:
        case {"$ref": str(path)} if keywords == {"$ref"} and re.fullmatch(r"#/\$defs/\w+", path):
            return lambda value: defined(path.removeprefix("#/$defs/"))(value)
        case {"anyOf": list(subschemas)} if keywords == {"anyOf"}:
            alternatives = list(map(inner, subschemas))
            return lambda value: any(fits(value) for fits in alternatives)
        case {"type": str(name)} if keywords and keywords <= _PLAIN and name in _CLASSES and _is_usual(schema):
            classes, required = _CLASSES[name], set(schema.get("required", ()))
            if name == "object":
                named = {key: inner(subschema) for key, subschema in schema.get("properties", {}).items()}
                other = inner(schema.get("additionalProperties", True))
                return lambda value: (
                    type(value) is dict
                    and value.keys() >= required
                    and all(named.get(key, other)(item) for key, item in value.items())
                )
            if name == "array":
                each = inner(schema.get("items", True))
                return lambda value: type(value) is list and all(map(each, value))
            return lambda value: type(value) in classes
    return lambda value: next(validator.descend(value, schema), None) is None  # type: ignore[attr-defined]


def _is_usual(schema: dict[str, Json]) -> bool:
    """Older dialects give these keywords other forms."""
    return isinstance(schema.get("required", []), list) and not isinstance(schema.get("items"), list)


@lru_cache
def _with_linear_patterns(dialect: type[Validator]) -> type[Validator]:
    """Python's `re` lacks some of JavaScript's syntax, and one backtracking pattern would stall every server."""

    def pattern(validator: Validator, source: str, value: Json, schema: Json) -> Iterator[ValidationError]:
        if isinstance(value, str) and (matcher := _matcher(source)) and not matcher.isinstance_python(value):
            yield ValidationError(f"{value!r} does not match {source!r}")

    extended: type[Validator] = extend(dialect, {"pattern": pattern})  # type: ignore[no-untyped-call]
    return extended


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> SchemaValidator | None:
    """None for a pattern that needs backtracking, which is left to the server."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:
        return None


def _short(text: str) -> str:
    return text if len(text) < 300 else f"{text[:100]}...{text[-200:]}"
