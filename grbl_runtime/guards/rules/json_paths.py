"""JSONPath, with one engine behind `match` and `search`.

The library reads a pattern in one way where the `regex` package is installed and in another elsewhere, and sets no
limit on its time. Here it always means what it does in Python, and a match that takes too long raises TimeoutError.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jsonpath
import regex
from jsonpath.filter import StringLiteral
from jsonpath.function_extensions import ExpressionType, FilterFunction
from jsonpath.segments import JSONPathChildSegment
from jsonpath.selectors import NameSelector, WildcardSelector
from jsonpath.token import Token

from grbl_runtime.values import Place

SECONDS_TO_MATCH = 1.0


class _PatternTest(FilterFunction):
    arg_types = (ExpressionType.VALUE, ExpressionType.VALUE)
    return_type = ExpressionType.LOGICAL

    def __init__(self, test: Callable[..., object]) -> None:
        self._test = test

    def __call__(self, text: object, pattern: object) -> bool:
        if not (isinstance(text, str) and isinstance(pattern, str)):
            return False
        try:
            return self._test(pattern, text, timeout=SECONDS_TO_MATCH) is not None
        except regex.error:  # RFC 9535 says that a bad pattern matches nothing.
            return False


class _Environment(jsonpath.JSONPathEnvironment):
    def setup_function_extensions(self) -> None:
        super().setup_function_extensions()
        self.function_extensions |= {"match": _PatternTest(regex.fullmatch), "search": _PatternTest(regex.search)}


class _CheckingEnvironment(_Environment):
    def validate_function_extension_signature(self, token: Token, args: list[Any]) -> list[Any]:
        if token.value in ("match", "search") and args and isinstance(args[-1], StringLiteral):
            regex.compile(args[-1].value)
        return super().validate_function_extension_signature(token, args)


_LENIENT, _CHECKING = _Environment(strict=True), _CheckingEnvironment(strict=True)


def compile_path(path: str, *, check_patterns: bool = False) -> jsonpath.JSONPath | jsonpath.CompoundJSONPath:
    """Raises ValueError for a bad path, and with `check_patterns` for a bad pattern in it."""
    try:
        return (_CHECKING if check_patterns else _LENIENT).compile(path)
    except jsonpath.JSONPathError as error:
        raise ValueError(f'this is not a JSONPath ({error.args[0]}). One looks like "$.id" or "$[*].id"') from None
    except regex.error as error:
        raise ValueError(f"its pattern is faulty ({error}), and would match nothing") from None


def select(path: jsonpath.JSONPath | jsonpath.CompoundJSONPath, value: Any) -> dict[Place, Any]:
    """What a path selects in an object or an array, by place.

    Names and wildcards are followed here, since the library spells out each match's path, at ten times the cost.
    """
    found: dict[Place, Any] = {(): value}
    for segment in path.segments if isinstance(path, jsonpath.JSONPath) else [None]:
        match segment:
            case JSONPathChildSegment(selectors=[NameSelector(name=key)]):
                found = {(*at, key): item[key] for at, item in found.items() if type(item) is dict and key in item}
            case JSONPathChildSegment(selectors=[WildcardSelector()]):
                found = {(*at, key): member for at, item in found.items() for key, member in _members(item)}
            case _:
                return {match.parts: match.obj for match in path.finditer(value)}
    return found


def _members(value: Any) -> Iterable[tuple[str | int, Any]]:
    return value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
