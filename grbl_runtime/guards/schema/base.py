"""The field types that the constitution's sections share."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from hashlib import sha256
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import orjson
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
)

from grbl_runtime.guards.rules.cel import VARIABLES, compiled, regex
from grbl_runtime.values import Json, Place

if TYPE_CHECKING:
    from jsonpath import CompoundJSONPath, JSONPath

T = TypeVar("T")

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_DURATION = r"^(\d+(\.\d+)?[wdhms])+$"
CALL_VARIABLES = frozenset(VARIABLES) - {"result", "answer", "value"}


def _describe(schema: dict[str, Any], section: type[BaseModel]) -> None:
    """Give each key its field's docstring. pydantic's own option would parse our source at every import."""
    import ast
    import inspect

    for owner in reversed(section.__mro__[: section.__mro__.index(Section)]):
        try:
            source = inspect.getsource(owner)
        except OSError:  # An application that is shipped without sources must still get its error messages.
            return
        for field, text in pairwise(ast.parse(source).body[0].body):  # type: ignore[attr-defined]
            match field, text:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(description))):
                    key = section.model_fields[name].alias or name
                    schema["properties"][key]["description"] = inspect.cleandoc(description)


class Section(BaseModel):
    """A part of the constitution. It is immutable, and an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True, json_schema_extra=_describe
    )


def digest(text: Json) -> str:
    """Identifies a text, whatever the order of its keys."""
    return sha256(orjson.dumps(text, option=orjson.OPT_SORT_KEYS)).hexdigest()


def seconds(text: object) -> float:
    """Read a duration such as "90s", "1h30m" or "7d". Raises ValueError."""
    if isinstance(text, str) and re.match(_DURATION, text):
        total: float = sum(float(n) * _UNITS[unit] for n, unit in re.findall(r"([\d.]+)(\w)", text))
        if 0 < total < 1e10:
            return total
    raise ValueError("write a duration with its unit, such as 90s, 15m, 24h or 7d")


@lru_cache(maxsize=4096)
def json_path(path: str) -> "JSONPath | CompoundJSONPath":
    """Compile an RFC 9535 JSONPath. Raises ValueError."""
    from grbl_runtime.guards.rules.json_paths import compile_path

    return compile_path(path)


def selected(path: str, value: Any) -> dict[Place, Any]:
    """What a path that grants trust selects, by place. One whose pattern runs out of time selects nothing."""
    from grbl_runtime.guards.rules.json_paths import select

    try:
        return select(json_path(path), value)
    except TimeoutError:
        return {}


def _path(path: str, info: ValidationInfo) -> str:
    """A faulty pattern is refused in a file. A text that a ledger has stored must load whatever it holds."""
    from grbl_runtime.guards.rules.json_paths import compile_path

    compile_path(path, check_patterns=info.context == "file")
    return path


def names_tool(patterns: tuple[str, ...] | None, tool: str) -> bool:
    """Does a `tools:` list cover this tool? A name without * or ? never matches more than itself."""
    return patterns is None or tool in patterns or any(fnmatchcase(tool, p) for p in patterns if is_glob(p))


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def check_scope(source: str, allowed: frozenset[str]) -> None:
    """Raise ValueError if the expression reads a variable that does not exist where it stands."""
    if strays := sorted(compiled(source).syntax.reads.keys() - allowed):
        hint = f" Add `at: {strays[0]}`." if strays[0] in ("result", "answer") else ""
        raise ValueError(f'"{strays[0]}" does not exist here, so this could never be evaluated.{hint}')


def in_scope(*extra: str) -> AfterValidator:
    """Marks an expression that may read a call's variables, and `extra`."""
    return _passing(lambda source: check_scope(source, CALL_VARIABLES.union(extra)))


def _passing(check: Callable[[Any], object]) -> AfterValidator:
    def validate(value: T) -> T:
        check(value)
        return value

    return AfterValidator(validate)


def _condition(source: str) -> None:
    if (kind := compiled(source).returns) not in ("BOOL", "DYN"):
        raise ValueError(f"a condition must be true or false, and this is of type {kind.lower()}")


def _time(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError("write a date such as 2027-06-30, or a time such as 2027-06-30T17:00:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _not_empty(items: tuple[T, ...]) -> tuple[T, ...]:
    if not items:
        raise ValueError("an empty list would match nothing. Name at least one item, or leave the key out")
    return items


def _literal(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")]
Some = Annotated[tuple[T, ...], AfterValidator(_not_empty), Field(json_schema_extra={"minItems": 1})]
Expression = Annotated[str, Field(min_length=1), _passing(compiled)]
Condition = Annotated[
    str, BeforeValidator(_literal), _passing(_condition), WithJsonSchema({"type": ["string", "boolean"]})
]
Pattern = Annotated[str, Field(min_length=1), _passing(regex)]
Path = Annotated[str, AfterValidator(_path)]
Duration = Annotated[
    float,
    BeforeValidator(seconds),
    PlainSerializer(lambda total: f"{total:f}".rstrip("0").rstrip(".") + "s"),
    WithJsonSchema({"type": "string", "pattern": _DURATION}),
]
"""Seconds, written with a unit."""
Time = Annotated[datetime, BeforeValidator(_time), WithJsonSchema({"type": "string"})]
