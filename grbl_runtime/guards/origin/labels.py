"""Which parts of a tool's result are trusted, and whether the rest could carry an outsider's words."""

import re
from collections.abc import Container, Iterator

from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.ids import assigned_ids
from grbl_runtime.guards.schema.base import selected
from grbl_runtime.guards.schema.tools import Tool
from grbl_runtime.values import Json, Place


def trusted_parts(tool: Tool, result: Json) -> tuple[list[Json], bool]:
    """The parts that a `trust` other than `all` names, and whether anything outside them exposes."""
    entries = () if tool.trust == "none" else ("ids",) if tool.trust == "ids" else tuple(tool.trust)
    if not entries:
        return [], not is_empty(result)
    result = structure(result)
    trusted: dict[Place, Json] = dict(assigned_ids(result)) if "ids" in entries else {}
    if isinstance(result, dict | list):
        for path in entries:
            trusted |= {} if path == "ids" else selected(path, result)
    names = {*re.findall(r"[\w-]+|(?<=['\"])[^'\"]+", " ".join(entries)), *(["id"] if "ids" in entries else [])}
    return list(trusted.values()), any(_uncovered(result, (), trusted, names))


def is_empty(value: Json) -> bool:
    return not value and (value is None or isinstance(value, str | list | dict))


def _uncovered(value: Json, at: Place, covered: Container[Place], names: set[str]) -> Iterator[bool]:
    """For each key and leaf outside the trusted parts, whether it could carry an outsider's words."""
    if at in covered:
        return
    if isinstance(value, list):
        for n, item in enumerate(value):
            yield from _uncovered(item, (*at, n), covered, names)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key not in names  # A key that only a wildcard matched may be an outsider's text.
            yield from _uncovered(item, (*at, key), covered, names)
    else:
        yield not is_empty(value)
