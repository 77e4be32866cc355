"""YAML read as plain data that remembers its lines.

Scalars follow YAML 1.2, so a bare NO, off or 12:30 stays text; so does a number with a leading zero.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from grbl_runtime.errors import ConstitutionError
from grbl_runtime.guards.inputs import MAX_DEPTH, MAX_ITEMS
from grbl_runtime.values import Json

MAX_BYTES = 16 * 2**20

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# What a word processor or a web page leaves behind. YAML would take it as part of the text, which then matches nothing.
_PASTED = re.compile(r"(?:\A|:)[^\S\0- ]|[^\S\0- ]\Z|\A[“„‘].*[”“’]\Z")
_CAUSES = {
    rb"^```": "Remove the ``` lines around it",
    rb"^ *\t": "Indent with spaces, not tabs",
    rb"\xc2\xa0": "Replace the non-breaking spaces here with ordinary ones",
    rb"": "Indent with spaces, and quote text that contains ': ' or starts with one of ! * & @ \" '",
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})(_[0-9]{3}){0,9}")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(_[0-9]{3})*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Document:
    """A YAML file's one document."""

    file: str
    data: Json
    lines: dict[tuple[str | int, ...], int]

    def line(self, location: tuple[str | int, ...]) -> int:
        """The line of the deepest part of `location` that is in the file."""
        return next((self.lines[location[:n]] for n in range(len(location), 0, -1) if location[:n] in self.lines), 1)


def read_document(path: Path) -> Document:
    """Raises ConstitutionError for a file that cannot be read, bad syntax, or a key given twice."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        if "\n" in str(path):
            raise ConstitutionError("Give the path of a YAML file, or its data as a mapping, not its text.") from None
        raise ConstitutionError(f"{error.strerror}. `grbl init` drafts a constitution.", file=str(path)) from None
    if len(content) > MAX_BYTES:
        raise ConstitutionError(f"the file is over the limit of {MAX_BYTES // 2**20} MiB.", file=str(path))
    try:
        return _Reader(str(path), content).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = " ".join(filter(None, (error.problem, error.context)))
        line = mark.line + 1 if mark else 1
        near = b"\n".join(content.splitlines()[max(line - 2, 0) : line])
        advice = next(advice for sign, advice in _CAUSES.items() if re.search(sign, near, re.MULTILINE))
        raise ConstitutionError(f"this is not valid YAML: {cause}. {advice}.", file=str(path), line=line) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise ConstitutionError(f"{error.reason}. Save the file as UTF-8.", file=str(path), line=line) from None


class _Reader:
    def __init__(self, file: str, content: bytes) -> None:
        self.file = file
        self.events = yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.lines: dict[tuple[str | int, ...], int] = {}
        self.anchors: dict[str, Json] = {}
        self.merged = 0

    def document(self) -> Document:
        data = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and getattr(event, "value", None) != "":  # A stray `---` adds nothing.
                if data is not None:
                    raise self.fault(event, "a second document starts here. Remove the `---` before it.")
                data = self.node(event, ())
        return Document(self.file, data, self.lines)

    def node(self, event: Any, location: tuple[str | int, ...]) -> Json:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.fault(event, f"*{event.anchor} names no earlier anchor. Quote text that starts with *.")
            return self.anchors[event.anchor]
        if event.tag:
            # YAML would drop it, and `when: !exposed` or `when: ! exposed` would lose its meaning.
            raise self.fault(event, "YAML reads a leading ! as a tag. Put the whole expression in quotes.")
        if len(location) > MAX_DEPTH:
            raise self.fault(event, f"this is nested more than {MAX_DEPTH} deep.")
        if isinstance(event, yaml.ScalarEvent):
            self.check_typed(event)
            value = event.value if event.style else _scalar(event.value)
            if value in (math.inf, -math.inf):
                raise self.fault(
                    event, f"{event.value[:40]} is too large for a number. If it is text, put it in quotes."
                )
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                self.lines[*location, len(value)] = _line(item)
                value.append(self.node(item, (*location, len(value))))
        else:
            value = self.mapping(location)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def mapping(self, location: tuple[str | int, ...]) -> dict[str, Json]:
        pairs: dict[str, Json] = {}
        inherited: dict[str, Json] = {}
        while not isinstance(key := next(self.events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self.fault(key, "a key must be plain text.")
            self.check_typed(key)
            if (*location, key.value) in self.lines:
                first = self.lines[*location, key.value]
                raise self.fault(key, f'the key "{key.value}" is already on line {first}. Merge the two.')
            self.lines[*location, key.value] = _line(key)
            value = self.node(next(self.events), (*location, key.value))
            if key.value == "<<" and not key.style:
                inherited = self.merge(key, value if isinstance(value, list) else [value])
            else:
                pairs[key.value] = value
        return inherited | pairs

    def merge(self, key: Any, bases: list[Json]) -> dict[str, Json]:
        if not all(isinstance(base, dict) for base in bases):
            raise self.fault(key, "<< takes a mapping, or a list of mappings.")
        self.merged += len(bases) + sum(map(len, bases))
        if self.merged > MAX_ITEMS:
            raise self.fault(key, f"<< has merged more than {MAX_ITEMS:,} keys by here.")
        return {name: value for base in reversed(bases) for name, value in base.items()}

    def check_typed(self, scalar: Any) -> None:
        if not scalar.value.isascii() and not scalar.style and _PASTED.search(scalar.value):
            raise self.fault(scalar, "this has non-breaking spaces or curly quotes around it. Type ordinary ones.")

    def fault(self, event: Any, cause: str) -> ConstitutionError:
        return ConstitutionError(cause, file=self.file, line=_line(event))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(text: str) -> Json:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
