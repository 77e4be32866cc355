"""Write values as YAML, and change one key of a YAML text while leaving the rest as its author wrote it."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import yaml

from grbl_runtime.values import Json

_PLAIN = re.compile(r"(?!(?i:true|false|null)\Z)[A-Za-z_][\w.*/-]*(?: [A-Za-z][\w*-]*)*", re.ASCII)


def inline(value: Json) -> str:
    """A value on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()


def with_key(text: str, path: Sequence[str], data: Json) -> str:
    """The text, with the key at `path` given the value that it has in `data`. A list may only have grown."""
    node: Any = yaml.compose(text, yaml.SafeLoader)
    for key in path:
        data = data[key]
        inner = next((value for name, value in node.value if name.value == key), None)
        if inner is None:
            return _extended(text, node, [f"{inline(key)}: {inline(data)}"])
        node = inner
    if isinstance(node, yaml.SequenceNode) and isinstance(data, list):
        items = map(inline, data[len(node.value) :])
        return _extended(text, node, [item if node.flow_style else f"- {item}" for item in items])
    return text[: node.start_mark.index] + inline(data) + text[_end(text, node) :]


def _extended(text: str, node: yaml.CollectionNode, entries: list[str]) -> str:
    """Add entries after the last one of a mapping or a list."""
    at = _end_of_entries(text, node) if node.value else node.end_mark.index - 1
    if node.flow_style:
        return text[:at] + ", ".join([""] * bool(node.value) + entries) + text[at:]
    first = node.value[0][0] if isinstance(node, yaml.MappingNode) else node
    newline = "\r\n" if "\r\n" in text else "\n"
    at += len(text[at:].partition(newline)[0])  # Past any comment on that line.
    return text[:at] + "".join(f"{newline}{' ' * first.start_mark.column}{entry}" for entry in entries) + text[at:]


def _end_of_entries(text: str, node: yaml.CollectionNode) -> int:
    # An alias has the place of its anchor, which lies earlier than its own key.
    last = node.value[-1] if isinstance(node, yaml.MappingNode) else node.value[-1:]
    return max(_end(text, each) for each in last)


def _end(text: str, node: yaml.Node) -> int:
    """Where a value's own text ends. The parser's mark for a block lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end_of_entries(text, node)
    return len(text[: node.end_mark.index].rstrip())
