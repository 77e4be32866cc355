"""Keeps an agent's tools away from its own constitution, ledger and key, whatever the constitution says.

A tool's working folder is not known, so a path counts if it could lead to one of them from some folder. Unlike a rule,
this looks at the file system, to see through links. Code that builds a path as it runs is not seen: only the file
system's own permissions can stop that.
"""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from grbl_runtime.guards.helpers import paths, shell
from grbl_runtime.values import Finding, Json

_LEDGER_SUFFIXES = ("", "-wal", "-shm", "-journal", ".used")
_REFUSAL = Finding(
    "grbl/own-files",
    "deny",
    "The call names the guard's own constitution, ledger or key.",
    "Leave those files to the user, and name other files one by one.",
    protected=True,
)
_RUNS = {"command", "commands", "cmd", "script", "bash", "shell", "argv"}
_RUNNING_TOOL = re.compile(r"(?i)shell|bash|terminal|exec|command|python|sql")
_REMOVING_TOOL = re.compile(r"(?i:delete|remove|rename|trash)|(?<![a-z])(?:rm|rmdir|mv|move)(?![a-z])")
_HARMLESS_COMMANDS = {"check", "test", "demo", "replay", "--help", "-h", "--version"}
_GLOB = re.compile(r"[*?[]")
_PATCH_HEADER = re.compile(r"(?m)^[ \t]*+(?:\*\*\*|---|\+\+\+|Index:|rename|copy) .+")
_FOLDER = {"dir", "directory", "folder"}
_FILE_WITHIN = ("file", "filename", "file_name")
_HOLDS_TEXT = frozenset({str, list, dict})
_MOST_MENTIONS = 256


class OwnFiles:
    """The files that one runtime is made of."""

    def __init__(self, files: Iterable[str | os.PathLike[str]]) -> None:
        self._files = {form for file in files for form in (Path(file).absolute(), Path(file).resolve())}
        self._folders: dict[str, set[str]] = {}
        for file in self._files:
            self._folders.setdefault(paths.decoded(file.name).lower(), set()).add(f"{file.parent.as_posix()}/".lower())
        names = "|".join(map(re.escape, sorted(self._folders, key=len, reverse=True)))
        self._mention = re.compile(rf"(?:(?<![\w.-])|(?<=\s-\w))({names})(?![\w-]|\.\w)")
        shortest = [name for name in self._folders if not any(name[:n] in self._folders for n in range(len(name)))]
        self._signs = (*shortest, "\\", "'", '"', "%")

    @classmethod
    def of(cls, constitution: object, ledger: str | os.PathLike[str], key: Path | None) -> Self:
        """From a runtime's arguments. A constitution given as data has no file, nor has a ledger at a URL."""
        files = [each for each in (constitution, key) if isinstance(each, str | os.PathLike)]
        if key and "://" not in os.fspath(ledger):
            files += [f"{file}{suffix}" for file in (ledger, Path(ledger).resolve()) for suffix in _LEDGER_SUFFIXES]
        return cls(files)

    def objection(self, tool: str, args: Mapping[str, Json], attrs: Mapping[str, Json]) -> Finding | None:
        """A denial, if an argument names one of the files. Writing, such as a mail's body, may mention them."""
        if not self._files:
            return None
        for name, value in args.items():
            if type(value) in _HOLDS_TEXT and self._is_in(tool, name, value, args, attrs):
                return _REFUSAL
            if name in _RUNS:
                with suppress(ValueError):  # What cannot be read has been searched as text.
                    lines = shell.shell_lines({name: value}, [name])
                    if any(self._is_reached(line, _start(args, attrs)) for line in lines):
                        return _REFUSAL
        return None

    def _is_in(self, tool: str, name: str, value: Json, args: Mapping[str, Json], attrs: Mapping[str, Json]) -> bool:
        if type(value) is not str:
            texts = (each for each in paths.named_values(value, name) if type(each[1]) is str)
            return any(self._is_in(tool, *each, args, attrs) for each in texts)
        kind = _kind(tool, name)
        if kind == "other" and _is_patch(name, value) and (headers := _PATCH_HEADER.findall(value)):
            return any(self._is_named("path", header, _start(args, attrs)) for header in headers)
        if kind == "removed" and paths.last_word(name) in _FOLDER and any(args.get(each) for each in _FILE_WITHIN):
            kind = "path"
        if kind == "other":
            return self._may_spell(value) and self._is_mentioned(value, _start(args, attrs), bare=False)
        return kind != "prose" and self._is_named(kind, value, _start(args, attrs))

    def _is_named(self, kind: str, text: str, start: str) -> bool:
        if self._may_spell(text) and self._is_mentioned(text, start, bare=True):
            return True
        return kind != "code" and self._is_hit(text, start, whole=kind == "removed")

    def _may_spell(self, text: str) -> bool:
        """A text can spell a name only if it holds it, or one of the characters that can disguise it."""
        return not text.isascii() or any(map(text.lower().__contains__, self._signs))

    def _is_mentioned(self, text: str, start: str, *, bare: bool) -> bool:
        """Whether a name stands in a text. Unless `bare`, one without a dot or a folder is taken for a word."""
        unquoted = text.replace('"', "").replace("'", "")
        for side in ("--- a/", "--- b/", "+++ a/", "+++ b/"):  # A diff puts these before its paths.
            unquoted = unquoted.replace(side, side[:4])
        for reading in {text, *map(paths.decoded, {unquoted, unquoted.replace("\\", "")})}:
            lower = reading.lower()
            if not any(name in lower for name in self._folders):
                continue
            for count, found in enumerate(self._mention.finditer(lower)):
                before = (reading if len(lower) == len(reading) else lower)[
                    max(0, found.start() - 1024) : found.start()
                ]
                folder = re.split(r"""[\s=:,;|&<>()@`"']""", before)[-1]
                folder = folder[: folder.rfind("/") + 1]
                if count > _MOST_MENTIONS or (
                    (bare or folder or "." in found[1]) and self._may_hold(folder, found[1], start)
                ):
                    return True
        return False

    def _may_hold(self, folder: str, name: str, start: str) -> bool:
        tail = re.sub(r"\A(?:\.{0,2}/)+", "", f"{posixpath.normpath(folder)}/").lower()
        real = f"{_resolved(folder, start).as_posix()}/".lower()
        return bool(re.search(r"[$*?{}[]", folder)) or any(
            own == real or (own.endswith(tail) and not own.removesuffix(tail)[-1:].isalnum())
            for own in self._folders[name]
        )

    def _is_reached(self, command: str, start: str) -> bool:
        """Whether a command gets at one of the files by a variable, a glob, a link or `grbl`, or removes its folder."""
        found = shell.effects(command)
        sweeping = found.removes | (found.writes & {"*"})
        return any(map(_operates_the_guard, found.programs)) or any(
            self._is_named("removed" if path in sweeping else "path", path.replace(shell.UNKNOWN, "*"), start)
            for path in found.reads | found.writes
            if shell.UNKNOWN not in posixpath.basename(path.rstrip("/*"))
        )

    def _is_hit(self, path: str, start: str, *, whole: bool) -> bool:
        """Whether a path is a glob or a link for one of the files, or if `whole`, for a folder that holds one."""
        if whole or _GLOB.search(path):
            # A bare `*` is how people list a folder, so it counts only when it removes.
            parts = _resolved(path, start).parts if path and (whole or posixpath.basename(path).strip("*")) else ()
            if parts and any(_covers(parts, file.parts, whole) for file in self._files):
                return True
        with suppress(OSError, ValueError):
            place = os.path.join(start, path)  # noqa: PTH118 (a Path costs more than the rest of this check)
            status = os.lstat(place)
            if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1):
                return any(file.exists() and file.samefile(place) for file in self._files)
        return False


@lru_cache(maxsize=4096)
def _kind(tool: str, argument: str) -> Literal["prose", "path", "removed", "code", "other"]:
    word = paths.last_word(argument)
    if paths.names_a_path(argument):
        return (
            "removed"
            if _REMOVING_TOOL.search(tool)
            and not re.search("(?i)dest|dst|new|cwd|target_?(?:dir|folder)|^to", argument)
            else "path"
        )
    if word in _RUNS or (word in ("text", "content", "string", "body") and _RUNNING_TOOL.search(tool)):
        return "code"
    return "prose" if word in paths.PROSE else "other"


def _is_patch(argument: str, text: str) -> bool:
    """Only a patch's headers name the files that it changes. The rest is writing."""
    return paths.last_word(argument) in ("patch", "diff") or text.startswith("*** Begin Patch")


def _operates_the_guard(program: tuple[str, ...]) -> bool:
    """`grbl approve` finds the ledger without being told where it is."""
    return program[0] in ("grbl", "grbl_runtime.cli") and not {*program[1:]} <= _HARMLESS_COMMANDS


def _start(args: Mapping[str, Json], attrs: Mapping[str, Json]) -> str:
    """The working folder, where the call or its conversation gives one."""
    given = [attrs.get("cwd"), args.get("cwd"), args.get("workdir")]
    return posixpath.join(".", *(each for each in given if isinstance(each, str)))


def _resolved(path: str, start: str) -> Path:
    try:
        return (Path(start) / Path(path[:4096]).expanduser()).resolve()
    except (OSError, RuntimeError, ValueError):
        return Path(path)


def _covers(pattern: tuple[str, ...], file: tuple[str, ...], whole: bool) -> bool:
    if "**" in pattern:
        return _covers(pattern[: pattern.index("**")], file, True) and fnmatchcase(file[-1], pattern[-1])
    return (len(pattern) <= len(file) if whole else len(pattern) == len(file)) and all(
        part == glob or fnmatchcase(part, glob) for part, glob in zip(file, pattern, strict=False)
    )
