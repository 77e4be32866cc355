"""Taking out of a result or an answer what `redact` rules name."""

from collections.abc import Sequence
from copy import deepcopy

import orjson

from grbl_runtime.guards.detectors import Span, find, is_secret_key, may_hold_secret
from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.rules.cel import regex
from grbl_runtime.guards.schema.base import json_path
from grbl_runtime.guards.schema.rules import Redaction
from grbl_runtime.guards.secrets.masking import replace_spans
from grbl_runtime.values import Json

REDACTED = "[redacted]"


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
    forms = [value] if parsed is value else [value, parsed]
    if kinds == {"secrets"} and not (paths or patterns or may_hold_secret(orjson.dumps(forms))):
        return value

    def clean(text: str) -> str:
        spans = find(text, kinds) if kinds else []
        spans += [Span("", *m.span()) for pattern in patterns for m in pattern.finditer(text) if m.end() > m.start()]
        return replace_spans(text, spans, lambda _: REDACTED)

    def walk(item: Json) -> Json:
        if isinstance(item, dict):
            keyed = "secrets" in kinds
            return {clean(k): REDACTED if keyed and v and is_secret_key(k) else walk(v) for k, v in item.items()}
        if isinstance(item, list):
            return [walk(inner) for inner in item]
        if item is None or isinstance(item, bool):
            return item
        text = _without_in_text(item, paths) if paths and isinstance(item, str) else str(item)
        return item if (cleaned := clean(text)) == str(item) else cleaned

    result = walk(_without(parsed, paths))
    if parsed is value:
        return result
    # A pattern may have been written for the JSON text itself, across a key and its value.
    return clean(value if result == parsed else orjson.dumps(result).decode())


def _without(value: Json, paths: list[str]) -> Json:
    root = [deepcopy(value) if paths else value]
    for parts in sorted((m.parts for path in paths for m in json_path(path).finditer(value)), key=len, reverse=True):
        *route, last = (0, *parts)
        holder: Json = root
        for part in route:
            holder = holder[part]
        holder[last] = REDACTED
    return root[0]


def _without_in_text(text: str, paths: list[str]) -> str:
    """Tools often wrap their JSON as text in a content block or a `body`, and the paths are meant for that JSON."""
    if (inner := structure(text)) is text or (cut := _without(inner, paths)) == inner:
        return text
    return orjson.dumps(cut).decode()
