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
from unicodedata import is_normalized

from grbl_runtime.guards.helpers import paths, shell
from grbl_runtime.guards.helpers.shell.writing import without_writing
from grbl_runtime.pieces import pieces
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
_BEGINS_PATCH = "*** Begin Patch"
_ESCAPE = re.compile(rb"%[0-9a-f]{2}")
_LOWER = bytes(range(256)).lower()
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
        runs = {max(re.split(rb"[^\w.-]+", name.encode(errors="replace")), key=len) for name in self._folders}
        self._signs = [run for run in runs if not any(other in run for other in runs - {run})]
        """Each name holds one of these."""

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
            if name in _RUNS and (commands := _commands(name, value)):
                if any(self._is_in_command(each, _start(args, attrs)) for each in commands):
                    return _REFUSAL
            elif type(value) is str:
                if self._may_be_in(tool, name, value) and self._is_in(tool, name, value, args, attrs):
                    return _REFUSAL
            elif type(value) is dict or type(value) is list:
                for key, values in paths.named_values(value, name).items():
                    texts = [each for each in values if type(each) is str]
                    suspects = texts if self._may_be_in(tool, key, "\n".join(texts)) else []
                    if any(self._is_in(tool, key, text, args, attrs) for text in suspects):
                        return _REFUSAL
        return None

    def _may_be_in(self, tool: str, name: str, text: str) -> bool:
        """Rules out most texts quickly."""
        kind = _kind(tool, name)
        return kind != "prose" and (kind != "other" or _BEGINS_PATCH in text or self._may_spell(text))

    def _is_in(self, tool: str, name: str, value: str, args: Mapping[str, Json], attrs: Mapping[str, Json]) -> bool:
        kind = _kind(tool, name)
        is_patch = kind == "patch" or (kind == "other" and value.startswith(_BEGINS_PATCH))
        if is_patch and (headers := _PATCH_HEADER.findall(value)):  # The rest of a patch is writing.
            return any(self._is_named("path", header, _start(args, attrs)) for header in headers)
        if kind == "removed" and paths.noun_of(name) in _FOLDER and any(args.get(each) for each in _FILE_WITHIN):
            kind = "path"
        if kind in ("other", "patch"):
            return self._may_spell(value) and self._is_mentioned(value, _start(args, attrs), bare=False)
        return self._is_named(kind, value, _start(args, attrs))

    def _is_in_command(self, command: str, start: str) -> bool:
        try:
            return self._is_named("code", without_writing(command), start) or self._is_reached(command, start)
        except ValueError:  # What cannot be read is searched as text.
            return self._is_named("code", command, start)

    def _is_named(self, kind: str, text: str, start: str) -> bool:
        if self._may_spell(text) and self._is_mentioned(text, start, bare=True):
            return True
        return kind != "code" and self._is_hit(text, start, whole=kind == "removed")

    def _may_spell(self, text: str) -> bool:
        """Whether some reading of the text has the sign of a name."""
        for piece in pieces(text):
            bare = _bare(piece)
            if ("%" in piece and _ESCAPE.search(bare)) or not is_normalized("NFKC", piece):
                disguised = _disguised(_disguised(piece.split("\n")).split())
                bare += _bare(" ".join(_readings(disguised)))
            for sign in self._signs:
                if bare.find(sign) >= 0:  # On short text, `in` takes several times as long.
                    return True
        return False

    def _is_mentioned(self, text: str, start: str, *, bare: bool) -> bool:
        """Whether a name stands in a text. Unless `bare`, one without a dot or a folder is taken for a word."""
        for reading in _readings(text):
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
        # A variable or a glob may stand for any folder. Nor is it known where an option such as -T ends.
        return bool(re.search(r"\A-|[$*?{}[]", folder)) or any(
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
def _kind(tool: str, argument: str) -> Literal["prose", "path", "removed", "code", "patch", "other"]:
    word = paths.noun_of(argument)
    if paths.names_a_path(argument):
        return (
            "removed"
            if _REMOVING_TOOL.search(tool)
            and not re.search("(?i)dest|dst|new|cwd|target_?(?:dir|folder)|^to", argument)
            else "path"
        )
    if word in _RUNS or (word in ("text", "content", "string", "body") and _RUNNING_TOOL.search(tool)):
        return "code"
    return "prose" if word in paths.PROSE else "patch" if word in ("patch", "diff") else "other"


def _commands(name: str, value: Json) -> list[str]:
    try:
        return shell.shell_lines({name: value}, [name])
    except ValueError:
        return []


def _readings(text: str) -> set[str]:
    """The text as it stands, and as a shell or a lenient tool may read it."""
    unquoted = text.replace('"', "").replace("'", "")
    for side in ("--- a/", "--- b/", "+++ a/", "+++ b/"):  # A diff puts these before its paths.
        unquoted = unquoted.replace(side, side[:4])
    return {text, *map(paths.decoded, {unquoted, unquoted.replace("\\", "")})}


def _disguised(texts: list[str]) -> str:
    """Those of the texts that decoding can change, joined."""
    return " ".join([text for text in texts if "%" in text or not text.isascii()])


def _bare(text: str) -> bytes:
    """The text without quotes and backslashes, and with its ASCII letters in lower case."""
    return text.encode("utf-8", "replace").translate(_LOWER, b"\"'\\")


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
