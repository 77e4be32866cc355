"""Credentials are masked before anything is stored.

A mask ends in a keyed digest of what it hides. So the same credential gets the same mask and can still be vouched
for, while nobody without the key can forge or reverse one.
"""

from collections.abc import Callable, Iterable

import orjson

from grbl_runtime.guards.detectors import Span, find, is_secret_key, may_hold_secret
from grbl_runtime.guards.inputs import structure
from grbl_runtime.ledger import Ledger
from grbl_runtime.values import Json


def masked(ledger: Ledger, value: Json) -> tuple[Json, bytes]:
    """A plain JSON value with its credentials masked, and that serialised. The same object if it has none."""
    serialised = orjson.dumps(value)
    if not may_hold_secret(serialised):
        return value, serialised

    def mask(kind: str, secret: str) -> str:
        return f"[masked:{kind}:{ledger.pseudonym('credential', secret)[:16]}]"

    def hide(text: str) -> str:
        return replace_spans(text, find(text, ("secrets",)), lambda span: mask(span.kind, text[span.start : span.end]))

    def walk(item: Json, secret: bool) -> Json:
        if isinstance(item, dict):
            return {hide(key): walk(inner, is_secret_key(key)) for key, inner in item.items()}
        if isinstance(item, list):
            return [walk(inner, secret) for inner in item]
        if item is None or isinstance(item, bool) or item == "":
            return item
        if not isinstance(item, str):
            return mask("secret", str(item)) if secret else item
        if (parsed := structure(item)) is not item and not secret:
            return item if (inner := walk(parsed, False)) == parsed else orjson.dumps(inner).decode()
        spans = find(item, ("secrets",)) if secret else []
        whole = len(spans) == 1 and (spans[0].start, spans[0].end) == (0, len(item))
        return mask("secret", item) if secret and not whole else hide(item)

    hidden = walk(value, False)
    return (value, serialised) if hidden == value else (hidden, orjson.dumps(hidden))


def replace_spans(text: str, spans: Iterable[Span], replacement: Callable[[Span], str]) -> str:
    """Replace each span of the text. Spans that overlap go together."""
    parts: list[str] = []
    position = 0
    for span in sorted(spans, key=lambda span: span.start):
        if span.start >= position:
            parts += text[position : span.start], replacement(span)
        position = max(position, span.end)
    return "".join([*parts, text[position:]])
