"""What a shell command would do, read with a Bash grammar. Nothing is run.

Syntax that cannot be read with certainty raises Uncertain. The helpers for rules also raise ValueError for a program
whose name is only known once the shell runs.
"""

import posixpath
import re
import shlex
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from grbl_runtime.guards.helpers.content import texts
from grbl_runtime.guards.helpers.shell import outside
from grbl_runtime.guards.helpers.shell.files import files_of
from grbl_runtime.guards.helpers.shell.git import Git
from grbl_runtime.guards.helpers.shell.read_only import only_reads
from grbl_runtime.guards.helpers.shell.risks import computed, risks_of
from grbl_runtime.guards.helpers.shell.script import Script, located, read
from grbl_runtime.guards.helpers.shell.words import UNKNOWN as UNKNOWN

_FORCE = {"--force": "f"}
_SHORT_FORMS = {"rm": _FORCE | {"--recursive": "r", "R": "r"}, "git": _FORCE}
# What follows these is a message, a name or a path, and never another of git's commands.
_GIT_LEAVES = {"add", "branch", "checkout", "commit", "diff", "grep", "log", "show", "stash", "switch", "tag"}
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]*)")


class Redirected(NamedTuple):
    """A command, with the files that it writes by redirection set apart."""

    reads_only: bool
    """Apart from `written`, it is known to change nothing and to tell no outsider."""
    written: tuple[str, ...]
    rest: str
    """The command without those redirections."""


class Effects:
    """What the words of a command show that it does. What a script or a build does in turn is not seen.

    A path is absolute, or starts with `~`, or is relative to where the command starts. It may be a glob. A part of a
    path or host that the shell works out is UNKNOWN.
    """

    def __init__(self, script: Script) -> None:
        self.reads = {each.path for each in script.redirections if not each.writes}
        self.writes = {each.path for each in script.redirections if each.writes}
        self.removes: set[str] = set()
        """Those of `writes` that go, with all that is in them."""
        self.hosts = {found[1] for path in self.reads | self.writes if (found := _SOCKET.match(path))}
        self.uploads_to = set(self.hosts)
        """Those of `hosts` that it sends data or commands to."""
        self.programs = {(posixpath.basename(each.likely[0]), *each.likely[1:2]) for each in script.commands}
        """The name and first argument of each program."""
        for each in script.commands:
            for known, paths in zip((self.reads, self.writes, self.removes), files_of(each), strict=True):
                known.update(located(each.folder, path) for path in paths)
            self.hosts.update(named := outside.hosts_of(each))
            self.uploads_to.update(named if named and outside.uploads(each) else ())
        self.publishes = any(map(outside.publishes, script.commands))
        self.prints_credentials = any(map(outside.prints_credentials, script.commands))
        self.risks = risks_of(replace(script, commands=[each._replace(words=each.likely) for each in script.commands]))
        """The shell pack's risks, if the variables that the command sets hold."""


@lru_cache(maxsize=32)
def effects(command: str) -> Effects:
    """Raises Uncertain, or ValueError for a text that is too long or has control characters."""
    return Effects(read(command))


def read_command(text: str) -> Redirected | None:
    """None if the command cannot be read, or redirects to a path that is not written out or follows a `cd`."""
    try:
        script = _named(text)
    except ValueError:
        return None
    writes, source, rest, at = [each for each in script.redirections if each.writes], text.encode(), [], 0
    spans = sorted(each.span for each in writes if each.span and not each.path.startswith("/dev/"))
    if len(spans) < len(writes):
        return None
    for start, end in spans:
        rest.append(source[at:start].rstrip(b" "))
        at = end
    reads_only = _is_plain(script) and all(map(only_reads, script.commands))
    return Redirected(reads_only, tuple(each.path for each in writes), b"".join([*rest, source[at:]]).decode())


def shell_lines(arguments: dict[str, object], names: list[str]) -> list[str]:
    """The commands in the named arguments. A list under `commands` holds several; any other is a program's argv."""
    lines = []
    for name in [name for name in names if arguments.get(name) is not None] or names:
        items = texts(arguments, [name])
        if isinstance(arguments[name], list) and not name.endswith("commands"):
            if not items or not re.fullmatch(r"[\w./+-]+", items[0]):
                raise ValueError(f"{name} is a list that does not start with a program; several go under commands")
            items = [shlex.join(items)]
        lines += items
    return lines


def runs(command: str, patterns: list[str]) -> bool:
    """Whether anything in a command matches a pattern such as "git push": that program, with those words in order.

    It looks through folders (`/bin/rm`) and wrappers (`env`, `xargs`). For refusing; allow with `runs_only`.
    """
    commands = _named(command).commands
    return any(
        each.program == program and _fits(program, each.words[1:], wanted)
        for program, *wanted in map(str.split, patterns)
        for each in commands
    )


def runs_only(command: str, allowed: list[str]) -> bool:
    """Whether everything in a command starts with an allowed prefix such as "git status", exactly as written.

    Setting a variable, defining a function, control flow and redirecting to a file are never allowed. A bare `cat` of a
    here-document is only a way to write text, and needs no prefix.
    """
    script, prefixes = _named(command), [prefix.split() for prefix in allowed if prefix.strip()]
    run = [each for each in script.commands if not (each.wrapped or (each.words == ["cat"] and each.input is not None))]
    listed = all(any(each.words[: len(prefix)] == prefix for prefix in prefixes) for each in run)
    return listed and _is_plain(script) and not any(each.writes for each in script.redirections)


@lru_cache(maxsize=32)  # Each of the pack's rules asks.
def shell_risks(command: str) -> list[str]:
    """Which of `destructive`, `privileged`, `unseen-code` and `discards-work` apply to a command."""
    return sorted(risks_of(_named(command)))


def _named(command: str) -> Script:
    script = read(command)
    if any(computed(each) for each in script.commands if not each.wrapped):
        raise ValueError("the name of a program in the command is only known once it runs")
    return script


def _is_plain(script: Script) -> bool:
    odd = (each.path.startswith("/dev/") or UNKNOWN in each.path for each in script.redirections)
    return script.plain and not any(odd)


def _fits(program: str, arguments: list[str], wanted: list[str]) -> bool:
    """Whether the arguments may hold the wanted words in order, and the wanted options anywhere."""
    words = [each for each in wanted if not each.startswith("-")]
    if program == "git" and (command := Git.of(arguments).command) in _GIT_LEAVES and words[:1] not in ([], [command]):
        return False
    rest, given = iter(arguments), _options(program, arguments)
    in_order = all(any(_may_be(word, each) for word in rest) for each in words)
    return in_order and (_options(program, wanted) <= given or any(word.startswith(UNKNOWN) for word in arguments))


def _options(program: str, arguments: list[str]) -> set[str]:
    """Each letter of `-rf`, and each long option without its value. One with a short form is given as that."""
    short = _SHORT_FORMS.get(program, {})
    options = [word.partition("=")[0] for word in arguments if word.startswith("-")]
    found = {each for word in options for each in (word[1:] if re.fullmatch("-[A-Za-z]+", word) else [word])}
    found = {next((long for long in short if len(each) > 2 and long.startswith(each)), each) for each in found}
    return {short.get(option, option) for option in found} | {word for word in arguments if re.match("-.*=", word)}


def _may_be(word: str, wanted: str) -> bool:
    return wanted in (word, word.partition("=")[0]) or word.startswith(UNKNOWN)
