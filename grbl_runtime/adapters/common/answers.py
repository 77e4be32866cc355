"""Putting a screened answer back into the type that its caller expects."""

from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from grbl_runtime.guards.inputs import Unreadable, readable
from grbl_runtime.values import Json


class Unfit(Exception):
    """The answer was withheld, or what a rule left of it is no longer of its type."""


def rebuilt(original: Any, shown: Json) -> Any:
    """`shown`, as `Conversation.answer` gave it for `original`, in the types of `original`. Raises Unfit."""
    try:
        if shown is original or readable(original) == shown:
            return original
    except Unreadable:
        raise Unfit from None
    kind = type(original)
    if kind is str:
        return shown
    if kind in (list, tuple) and isinstance(shown, list) and len(shown) == len(original):
        return kind(map(rebuilt, original, shown))
    if kind is dict and isinstance(shown, dict):
        return {key: rebuilt(original[key], value) if key in original else value for key, value in shown.items()}
    if isinstance(shown, str):
        raise Unfit
    try:
        return TypeAdapter(kind).validate_python(shown, strict=False, by_name=True)
    except (ValidationError, PydanticUserError):
        raise Unfit from None
