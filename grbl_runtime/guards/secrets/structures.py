"""Hide the sensitive data in a JSON structure, where a value's place can show that it is a credential."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

import orjson

from grbl_runtime.guards.detectors import CREDENTIALS, find, may_hold_secret, members
from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.secrets.names import FLAGS, Suspicion, is_credential, label_suspicion, suspicion
from grbl_runtime.guards.secrets.spans import Span, replace_spans
from grbl_runtime.text import last_word
from grbl_runtime.values import Json

BY_NAME = "secret"
"""The kind of a credential that only its name gives away."""

_LABELS = {
    *("name", "key", "id", "label", "field", "header", "type", "kind", "selector", "element", "variable", "param"),
    *("parameter", "setting", "option", "property", "attribute", "path", "var", "env"),
}
_HEADINGS = frozenset(["columns", "cols", "fields", "headers", "header", "names"])
_LABELLED = frozenset(["value", "values", "val", "text", "data", "string", "default"])


def hide(value: Json, kinds: Collection[str], mask: Callable[[str, str], str], patterns: Sequence[Any] = ()) -> Json:
    """The value with `mask(kind, text)` in place of all data of these kinds, and of what the patterns match.

    It looks at each key, text and number. A text that spells JSON is read as JSON too.
    """
    wanted = members(kinds)
    credentials_only = wanted <= CREDENTIALS and not patterns  # Then most parts can be passed over quickly.

    def change(text: str, named: bool) -> str:
        spans = find(text, kinds) if kinds else []
        if named and "password" in wanted:
            spans = [Span(spans[0].kind if spans else BY_NAME, 0, len(text))]
        spans += [Span("", *m.span()) for pattern in patterns for m in pattern.finditer(text) if m.end() > m.start()]
        return replace_spans(text, spans, mask) if spans else text

    change_key = cache(lambda key: change(key, False))

    def walk(item: Json, name: str, suspected: Suspicion, columns: Sequence[str] = ()) -> Json:
        if columns and isinstance(item, list) and any(isinstance(row, list) for row in item):
            return [cells(row, columns, suspected) for row in item]
        if credentials_only and not suspected and not may_hold_secret(orjson.dumps(item)):
            return item
        if isinstance(item, dict):
            label, labelled = _label(item)
            columns = next((_columns(inner) for key, inner in item.items() if _is_heading(key, inner)), ())
            return {
                change_key(key): walk(inner, label, max(labelled, suspicion(key)))
                if labelled and last_word(key[-80:]) in _LABELLED
                else walk(inner, key, suspicion(key, suspected), () if _is_heading(key, inner) else columns)
                for key, inner in item.items()
            }
        if isinstance(item, list):
            if len(item) > 1 and (columns := _columns(item[0])) and len(columns) > 2:  # Two may be a name and a value.
                return [walk(item[0], name, suspected), *(cells(row, columns, suspected) for row in item[1:])]
            return [walk(inner, *(_option(item, index) or (name, suspected))) for index, inner in enumerate(item)]
        if item is None or isinstance(item, bool):
            return item
        if (parsed := structure(item)) is not item:
            # The text is looked at as well: a pattern may reach across a key and its value, or a key may come twice.
            inner = walk(parsed, name, suspected)
            return change(item if inner == parsed else orjson.dumps(inner).decode(), False)
        text = str(item)
        named = bool(text and suspected) and is_credential(text, name, suspected)
        return item if (changed := change(text, named)) == text else changed

    def cells(row: Json, columns: Sequence[str], suspected: Suspicion) -> Json:
        if not (isinstance(row, list) and len(row) == len(columns)):
            return walk(row, "", suspected)
        return [walk(cell, name, label_suspicion(name) or suspected) for cell, name in zip(row, columns, strict=True)]

    return walk(value, "", Suspicion.NONE)


def _is_heading(key: str, member: Json) -> bool:
    return isinstance(member, list) and last_word(key[-80:]) in _HEADINGS


def _columns(heading: Json) -> list[str]:
    """The names in a table's heading, if one of them tells of a credential."""
    cells = heading if isinstance(heading, list) else []
    names: list[Json] = [cell.get("name") if isinstance(cell, dict) else cell for cell in cells]
    return names if all(isinstance(name, str) for name in names) and any(map(label_suspicion, names)) else []


def _label(record: dict[str, Json]) -> tuple[str, Suspicion]:
    """The member that names the others, as in {"name": "DB_PASSWORD", "value": ...}, and what it says of them."""
    for key, label in record.items():
        if isinstance(label, str):
            if (suspected := label_suspicion(label)) and last_word(key[-80:]) in _LABELS:
                return label, suspected
        elif label is True and key.lower() in FLAGS:
            return key, Suspicion.SURE
    return "", Suspicion.NONE


def _option(items: list[Json], index: int) -> tuple[str, Suspicion] | None:
    """What the item before says of this one, in a pair such as ["X-Api-Key", ...] or after `--password`."""
    before = items[index - 1] if index else None
    if not (isinstance(before, str) and (len(items) == 2 or before.startswith("--"))):
        return None
    suspected = min(label_suspicion(before), Suspicion.LIKELY)
    return (before, suspected) if suspected and not str(items[index]).startswith("--") else None
