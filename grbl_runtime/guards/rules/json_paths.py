"""JSONPath, with RE2 behind `match` and `search`.

The library would use the `regex` package where that happens to be installed and `re` elsewhere. The two read a pattern
differently, and both can take exponential time.
"""

from collections.abc import Callable
from typing import Any

import jsonpath
from jsonpath.filter import StringLiteral
from jsonpath.function_extensions import ExpressionType, FilterFunction
from jsonpath.token import Token

from grbl_runtime.guards.rules.cel import regex


class _PatternTest(FilterFunction):
    arg_types = (ExpressionType.VALUE, ExpressionType.VALUE)
    return_type = ExpressionType.LOGICAL

    def __init__(self, test: Callable[[str, str], object]) -> None:
        self._test = test

    def __call__(self, text: object, pattern: object) -> bool:
        try:
            return isinstance(text, str) and isinstance(pattern, str) and self._test(text, pattern) is not None
        except ValueError:  # The pattern came from the data. RFC 9535 says that a bad one matches nothing.
            return False


class _Environment(jsonpath.JSONPathEnvironment):
    def setup_function_extensions(self) -> None:
        super().setup_function_extensions()
        self.function_extensions["match"] = _PatternTest(lambda text, pattern: regex(pattern).fullmatch(text))
        self.function_extensions["search"] = _PatternTest(lambda text, pattern: regex(pattern).search(text))

    def validate_function_extension_signature(self, token: Token, args: list[Any]) -> list[Any]:
        if token.value in ("match", "search") and args and isinstance(args[-1], StringLiteral):
            regex(args[-1].value)
        return super().validate_function_extension_signature(token, args)


_ENVIRONMENT = _Environment(strict=True)


def compile_path(path: str) -> jsonpath.JSONPath | jsonpath.CompoundJSONPath:
    """Raises ValueError for a bad path, or a bad pattern in it."""
    try:
        return _ENVIRONMENT.compile(path)
    except jsonpath.JSONPathError as error:
        raise ValueError(f'this is not a JSONPath ({error.args[0]}). One looks like "$.id" or "$[*].id"') from None
