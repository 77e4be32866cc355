"""Edits to a constitution, and how they are applied to its data and to its file."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from grbl_runtime.errors import ConstitutionError, UsageError
from grbl_runtime.guards.authoring.yaml_text import inline, with_key
from grbl_runtime.guards.constitution.document import read_document
from grbl_runtime.guards.constitution.loading import load
from grbl_runtime.values import Json


class KeyChange(NamedTuple):
    """A value for one key. A tuple's items are added to those that are there, and so is a condition under `when`."""

    path: tuple[str, ...]
    value: str | tuple[str, ...]

    def __str__(self) -> str:
        place = self.path[1:] if self.path[0] == "tools" else self.path
        return f"{'.'.join(place)}: {'add ' * isinstance(self.value, tuple)}{inline(self.value)}"

    def applied(self, data: Json, depth: int = 0) -> Json:
        if depth < len(self.path):
            key, data = self.path[depth], data or {}
            return data | {key: self.applied(data.get(key), depth + 1)}
        if isinstance(self.value, str):
            widens = self.path[-1] == "when" and data not in (None, self.value)
            return f"{data} || {self.value}" if widens else self.value
        if data == "all":
            return data
        earlier = [] if data in (None, "none") else [data] if isinstance(data, str) else data
        return [*earlier, *(item for item in self.value if item not in earlier)]


@dataclass(frozen=True, slots=True)
class Edit:
    """Changes that belong together."""

    changes: tuple[KeyChange, ...]
    risk: str = field(compare=False)
    """What a hijacked model could then do."""
    safe: bool = field(default=False, compare=False)
    """No value that an outsider chose can gain by it."""

    def __str__(self) -> str:
        return "; ".join(map(str, self.changes))

    def applied(self, data: Json) -> Json:
        for change in self.changes:
            data = change.applied(data)
        return data


def write_edits(file: Path, edits: Iterable[Edit]) -> None:
    """Make the edits in a constitution's file, and keep its comments. Raises UsageError, and then changes nothing."""
    file = file.resolve()
    data = read_document(file).data
    try:
        text = file.read_bytes().decode()
    except UnicodeDecodeError:
        raise UsageError(f"{file}: only a file saved as UTF-8 can be edited.") from None
    with TemporaryDirectory(dir=file.parent) as folder:
        edited = Path(shutil.copy(file, folder))
        for change in (change for edit in edits for change in edit.changes):
            data = change.applied(data)
            text = with_key(text, change.path, data)
            edited.write_bytes(text.encode())
            if not _holds_just(edited, data):
                cause = "shares its text with another key through a YAML anchor, or is laid out unusually"
                raise UsageError(f"{file}: nothing was written. The place for `{change}` {cause}. Add it yourself.")
        load(edited)
        edited.replace(file)


def _holds_just(file: Path, data: Json) -> bool:
    try:
        return bool(read_document(file).data == data)
    except ConstitutionError:
        return False
