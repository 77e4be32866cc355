"""Telling a validation error that only repeats the model's own arguments from one that may quote anything."""

from collections.abc import Iterable, Mapping
from typing import get_args

from pydantic_core.core_schema import ErrorType

from grbl_runtime.values import Json

# The other kinds of validation error carry a validator's own message, which may quote anything.
_ECHOES = frozenset(get_args(ErrorType)) - {"value_error", "assertion_error", "get_attribute_error", "iteration_error"}


def only_echoes(errors: Iterable[Mapping[str, Json]]) -> bool:
    """Whether pydantic made these errors from nothing but a schema and the model's own arguments."""
    return all(error["type"] in _ECHOES for error in errors)
