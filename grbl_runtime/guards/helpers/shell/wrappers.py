"""Programs that run other programs, or code that they are handed."""

import posixpath
import re
from itertools import pairwise
from typing import NamedTuple

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.helpers.shell.git import Git
from grbl_runtime.guards.helpers.shell.grammar import unreadable
from grbl_runtime.guards.helpers.shell.words import UNKNOWN, Arguments, Command

SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "mksh", "ash", "fish", "csh", "tcsh", "rbash"}
PRIVILEGED = {"sudo", "sudoedit", "su", "doas", "pkexec", "run0", "runuser", "gosu", "setpriv", "chroot", "nsenter"}

_MOST_WRAPPERS = 6
_WRAPPERS = PRIVILEGED | {
    *("env", "command", "builtin", "exec", "nice", "ionice", "nohup", "time", "timeout", "gtimeout", "xargs", "stdbuf"),
    *("setsid", "watch", "busybox", "toybox", "flock", "strace", "ltrace", "coproc", "chrt", "taskset", "unshare"),
    *("unbuffer", "caffeinate", "systemd-run", "parallel", "npx", "bunx", "pnpx", "uvx", "xvfb-run", "cross-env"),
}
# These run a program only after one of the words `run`, `exec` and `dlx`.
_RUNNERS = {"uv", "poetry", "pipx", "pipenv", "pdm", "conda", "bundle", "pnpm", "yarn", "mise", "direnv"}
_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")


class _Interpreter(NamedTuple):
    inline: str
    """The options whose value is the code, or names it."""
    valued: str


_INTERPRETERS = {
    r"(?:i?python|pypy)[\d.]*": _Interpreter("-c -m", "-W -X -Q --check-hash-based-pycs"),
    r"node(?:js)?|bun|deno|tsx|ts-node": _Interpreter("-e -p --eval --print", "-r -C --require --import --loader"),
    r"perl[\d.]*": _Interpreter("-e -E", "-I -M -m"),
    r"ruby|irb": _Interpreter("-e", "-I -r -C -E"),
    r"php[\d.]*": _Interpreter("-r -f -R -F", "-d -c"),
    r"lua[\d.]*|luajit|tclsh|Rscript|julia|osascript": _Interpreter("-e", "-l"),
    r"pwsh|powershell": _Interpreter("-c -C", ""),
    "|".join(SHELLS): _Interpreter("", "-o -O --rcfile --init-file"),
    r"source|\.": _Interpreter("", ""),
}
_INTERPRETER = lazy_regex("|".join(f"({names})" for names in _INTERPRETERS))
_STREAM = lazy_regex(r"-|\0+|/+(?:\./+)*(?:dev|proc)/.*")


class Code(NamedTuple):
    """Where an interpreter gets its program. With neither a text nor a file, it reads its input."""

    text: str | None = None
    file: str | None = None


def code_of(command: Command) -> Code | None:
    """None if the program is no shell or interpreter, or only prints its version."""
    if command.words[:3] == ["uv", "run", "-"]:
        return Code(command.input)
    if not (found := _INTERPRETER.fullmatch(command.program)):
        return None
    inline, valued = list(_INTERPRETERS.values())[(found.lastindex or 1) - 1]
    words = command.words[1:]
    if command.program in SHELLS:  # `+o name` turns an option off, and is read as `-o name` is.
        words = [re.sub(r"^\+(?=[a-zA-Z]+\Z)", "-", word) for word in words]
    elif command.program in ("pwsh", "powershell"):
        words = ["-c" if word.lower() == "-command" else word for word in words]
    elif command.program in ("deno", "bun") and words[:1] == ["run"]:
        words = words[1:]
    given = Arguments.of(words, f"{inline} {valued}", mixed=False)
    first = next(iter(given.operands), "-")
    if texts := [value for name, value in given.options if name in inline.split() and value != "-"]:
        named = texts[0] if given.has("-m -f") and not given.has("-c -e -E -r") else None
        return Code(file=named) if named else Code("\n".join(texts))
    if command.program in SHELLS and given.has("-c"):
        return Code(first if given.operands else UNKNOWN)
    if words in (["--version"], ["--help"], ["-V"]):
        return None
    # A word after an option that is not known here may be its value, so it must look like a file to count as one.
    doubtful = command.fed and given.options and not re.search(r"[./]", first)
    reads_input = given.has("-s" if command.program in SHELLS else "-i") and command.fed
    if reads_input or doubtful or _STREAM.fullmatch(first):
        return Code(UNKNOWN if first.startswith(UNKNOWN) else command.input)
    return Code(file=first)


def inline_script(command: Command) -> str | None:
    """Shell code that a command is handed as text."""
    program, arguments = command.program, command.words[1:]
    if program in SHELLS:
        return (code := code_of(command)) and code.text
    if program == "eval":
        return " ".join(arguments)
    if program == "git":
        return Git.of(arguments).script
    if program in ("trap", "watch"):
        return next((word for word in arguments if " " in word), None)
    if program in ("su", "runuser", "flock", "script", "env"):
        option = "-S --split-string" if program == "env" else "-c --command"
        given = Arguments.of(arguments, f"{option} -u", mixed=program != "env")
        return next(iter(given.values(option)), None)
    return None


def wrapped(command: Command, before: list[Command]) -> list[Command]:
    """The commands that `sudo`, `xargs`, `find -exec` and the like may go on to run. `before` has the one before it."""
    words, starts = command.words, _starts(command)
    if not starts:
        return []
    if max(len(starts), sum(posixpath.basename(word) in {*_WRAPPERS, "find"} for word in words)) > _MOST_WRAPPERS:
        raise unreadable()
    found = []
    for start in starts:
        # Braces may have given more words than were written.
        guess = command.likely[start:] if command.likely[start - 1] == words[start - 1] else words[start:]
        if command.program == "find":
            end = next((n for n, word in enumerate(guess) if n and word in (";", "+")), None)
            guess = [word.replace("{}", _found_by(command)) for word in guess[:end]]
        elif command.program == "xargs" and before and before[0].program == "find":
            files = _found_by(before[0])
            guess = [word.replace("{}", files) for word in guess] if "{}" in guess else [*guess, files]
        elif command.program == "xargs" and before and before[0].program in ("echo", "printf"):
            guess = [*guess, *before[0].likely[1:]]
        inner = command._replace(words=_filled_in(words, start), likely=guess, wrapped=True)
        found += [inner, *wrapped(inner, [])]
        if len(found) > _MOST_WRAPPERS**2:
            raise unreadable()
    return found


def _filled_in(words: list[str], start: int) -> list[str]:
    """The wrapped command's words. In `xargs -I % sh -c %`, the code comes from the input."""
    marks = ("{}", *Arguments.of(words[1:start], "-I").values("-I"))
    return [
        UNKNOWN if before == "-c" and word.startswith(marks) else word for before, word in pairwise(words[start - 1 :])
    ]


def find_roots(words: list[str]) -> list[str]:
    """The folders that `find` searches."""
    operands = [word for word in words[1:] if word not in ("-H", "-L", "-P")]
    end = next((n for n, word in enumerate(operands) if word.startswith(("-", "(", "!"))), None)
    return operands[:end] or ["."]


def find_pattern(words: list[str]) -> str:
    """A glob for the names that `find` picks."""
    names = [words[n + 1] for n, word in enumerate(words[:-1]) if word in ("-name", "-iname")]
    return names[0] if len(names) == 1 and not {"!", "-not", "-o"}.intersection(words) else "*"


def _found_by(find: Command) -> str:
    return f"{find_roots(find.likely)[0][:200]}/{find_pattern(find.likely)[:200]}"


def _starts(command: Command) -> list[int]:
    program, words = command.program, command.words
    if program == "find":
        return [index + 1 for index, word in enumerate(words[:-1]) if word in _FIND_RUNS]
    if program.startswith("python") and words[1:2] == ["-m"] and len(words) > 2:
        return [2]
    runner = program in _RUNNERS and words[1:2] in (["run"], ["exec"], ["dlx"])
    if not (runner or program in _WRAPPERS) or words[:2] in (["command", "-v"], ["command", "-V"]):
        return []
    starts = []
    for index, word in enumerate(words[1 + runner :], 1 + runner):
        if not re.match(r"-|\w+=|[\d.]+[smhd]?\Z|\{\}\Z", word):
            starts.append(index)
            # A word after an option may be that option's value, and then the program is still to come.
            option = re.fullmatch(r"-[^=]+", words[index - 1]) and words[index - 1] != "--"
            if not option and not (program in ("flock", "chroot", "gosu") and len(starts) == 1):
                break
    return starts
