"""Taking out of a result or an answer what `redact` rules name."""

import re
from collections.abc import Sequence

import orjson

from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.rules.cel import regex
from grbl_runtime.guards.schema.base import json_path
from grbl_runtime.guards.schema.rules import Redaction
from grbl_runtime.guards.secrets.structures import hide
from grbl_runtime.values import Json

REDACTED = "[redacted]"
_MARKER = re.compile(rb"(?:\[|%5b|&#91;|&lsqb;|&lbrack;|\\u005b|\\x5b)redacted")


def redact(value: Json, redactions: Sequence[Redaction | None]) -> Json:
    """Apply all the redactions to the original at once, so that their order cannot matter.

    Text that spells JSON is redacted as JSON and comes back as text. Where paths cannot be followed, all of it goes.
    """
    parsed = structure(value)
    named = [redaction for redaction in redactions if redaction]
    paths = [path for redaction in named for path in redaction.paths or ()]
    if len(named) < len(redactions) or (paths and not isinstance(parsed, dict | list)):
        return REDACTED
    kinds = {kind for redaction in named for kind in redaction.detect or ()}
    patterns = [regex(pattern) for redaction in named for pattern in redaction.patterns or ()]
    try:
        cut = _without(value, paths) if parsed is value or not paths else _within_texts(value, paths)
    except TimeoutError:
        return REDACTED
    return hide(cut, kinds, lambda kind, text: REDACTED, patterns)


def holds_marker(value: Json) -> bool:
    """Whether a value holds what redaction leaves behind, also as a shell, a URL or HTML would spell it."""
    serialised = orjson.dumps(value).lower()
    return b"redacted" in serialised and bool(_MARKER.search(serialised))


def _without(value: Json, paths: list[str]) -> Json:
    """Tools often wrap their JSON as text in a content block or a `body`, so the paths are followed there too."""
    if not paths:
        return orjson.loads(orjson.dumps(value))  # A copy, since the caller may go on changing the value.
    root = [_within_texts(value, paths)]
    for parts in sorted((m.parts for path in paths for m in json_path(path).finditer(value)), key=len, reverse=True):
        *route, last = (0, *parts)
        holder: Json = root
        for part in route:
            holder = holder[part]
        holder[last] = REDACTED
    return root[0]


def _within_texts(value: Json, paths: list[str]) -> Json:
    if isinstance(value, dict):
        return {key: _within_texts(inner, paths) for key, inner in value.items()}
    if isinstance(value, list):
        return [_within_texts(inner, paths) for inner in value]
    if (inner := structure(value)) is value or (cut := _without(inner, paths)) == inner:
        return value
    return orjson.dumps(cut).decode()
