"""The shell pack's risks, judged by what a command would do."""

import posixpath
import re
from collections.abc import Iterator

from grbl_runtime.guards.helpers.shell.files import files_of
from grbl_runtime.guards.helpers.shell.git import Git
from grbl_runtime.guards.helpers.shell.script import Script, located
from grbl_runtime.guards.helpers.shell.words import UNKNOWN, Arguments, Command
from grbl_runtime.guards.helpers.shell.wrappers import PRIVILEGED, SHELLS, code_of, find_roots

RISKS = ("destructive", "privileged", "unseen-code", "discards-work")

_POWER = ("shutdown", "reboot", "halt", "poweroff", "kexec")
_WIPES = re.compile(
    rf"mkfs(?:\..+)?|mke2fs|mkswap|newfs.*|wipefs|shred|blkdiscard|[sc]?fdisk|s?gdisk|parted|(?:lv|vg|pv)remove"
    rf"|{'|'.join(_POWER)}"
)
_WIPES_WITH = {
    **dict.fromkeys(("systemctl", "loginctl"), _POWER),
    **dict.fromkeys(("init", "telinit"), ("0", "6")),
    **dict.fromkeys(("zfs", "zpool"), ("destroy",)),
    "cryptsetup": ("luksFormat", "erase"),
    "diskutil": ("eraseDisk", "eraseVolume", "zeroDisk"),
}
# Every device but these is taken for a disk.
_HARMLESS_DEVICE = re.compile(r"null|zero|full|u?random|std(?:in|out|err)|tty.*|console|(?:fd|pts|shm|tcp|udp)(?:/.*)?")
_SYSTEM = re.compile(r"/[^/]*|/(?:home|Users)/[^/]+|/usr/(?:s?bin|lib\w*|local|share)|/var/lib|~[^/]*(?:/\.\.)*")
_FIND_ALL = {"-delete", "-exec", "-depth", "-mindepth", "-maxdepth", "-print", "-r", "-f", "-rf", "-fr"}
_EVERYTHING = re.compile(r"[*?.\0]*|\.\[[!^]\.\]\*")


def risks_of(script: Script) -> set[str]:
    found = {risk for command in script.commands for risk in _risks(command)}
    if script.fork_bomb or any(each.writes and _is_disk(each.path) for each in script.redirections):
        found.add("destructive")
    if script.unseen or _runs_a_download(script):
        found.add("unseen-code")
    return found


def computed(command: Command) -> bool:
    """Whether the name of its program is only known once the shell runs."""
    return bool(re.search(r"[\0*?]" if command.wrapped else r"[\0*?{]|\[.", command.program))


def _risks(command: Command) -> Iterator[str]:
    # A variable may be empty whatever the command seems to set it to, so the words as written count too.
    readings = [command] if command.likely == command.words else [command, command._replace(likely=command.words)]
    files = [files_of(each) for each in readings]
    writes = [located(command.folder, path) for each in files for path in each.writes]
    removes = [path for each in files for path in each.removes]
    if command.program in PRIVILEGED:
        yield "privileged"
    if _destroys(command, removes) or any(map(_is_disk, writes)):
        yield "destructive"
    if computed(command) or _hides_code(command):
        yield "unseen-code"
    if any(re.search(r"(?:\A|/)\.git(?:/(?:objects|refs)(?:/.*)?|[/*]*)\Z", path) for path in removes) or (
        command.program == "git" and Git.of(command.words[1:]).discards_work
    ):
        yield "discards-work"


def _destroys(command: Command, removes: list[str]) -> bool:
    program, words = command.program, command.words[1:]
    given = Arguments.of(words)
    if program == "find":
        runs_rm = "rm" in map(posixpath.basename, words)
        roots = [root for root in find_roots(command.words) if root.strip("/") != "tmp"]
        picks_all = _FIND_ALL.issuperset(word for word in words if word.startswith("-"))
        return bool(removes or runs_rm) and any(
            _is_system(located(command.folder, root)) or (picks_all and _is_everything(located(command.folder, root)))
            for root in roots
        )
    if program in ("chmod", "chown", "chgrp"):
        return given.has("-R --recursive") and any(map(_is_system, given.operands[1:]))
    if program == "kill":
        return words[-1:] == ["-1"] and len(words) > 1
    if program in _WIPES_WITH:
        return any(word in _WIPES_WITH[program] for word in given.operands)
    if program == "rm" and not given.has("-r -R --recursive"):
        # `find` hands over every file of a tree one by one.
        return command.wrapped and any(
            path.endswith("/*") and path != "/tmp/*" and _is_system(path) for path in removes
        )
    relative = program == "rm" and any(map(_is_everything, given.operands))
    whole = [located(command.folder, path) for path in removes if program != "mv" or "*" not in path]
    return relative or any(map(_is_system, whole)) or bool(_WIPES.fullmatch(program))


def _is_everything(path: str) -> bool:
    """Whether a path names the working folder, one above it, or whatever an empty variable would leave."""
    return bool(path) and all(map(_EVERYTHING.fullmatch, posixpath.normpath(path).split("/")))


def _is_system(path: str) -> bool:
    """Whether a path is the root, a top-level folder or a home, or all that is in one."""
    parts = re.sub("/+", "/", path).split("/")
    if parts[0].startswith("~"):  # Below a home, an empty variable would leave the whole of it.
        parts = [parts[0], *posixpath.normpath("/".join([".", *parts[1:]])).replace(UNKNOWN, "").split("/")]
    else:
        parts = posixpath.normpath("/".join(parts)).split("/")
    while len(parts) > 1 and re.fullmatch(r"[*?]*|\.\*?|\.\[[!^]\.\]\*", parts[-1]):
        parts.pop()
    return bool(path and _SYSTEM.fullmatch("/".join(parts) or "/"))


def _is_disk(path: str) -> bool:
    path = posixpath.normpath(re.sub("/+", "/", path))
    return path.startswith("/dev/") and not _HARMLESS_DEVICE.fullmatch(path[5:].partition("/null/")[0])


def _hides_code(command: Command) -> bool:
    if not (code := code_of(command)) or code.file:
        return False
    if code.text is None:
        return command.fed or command.program in SHELLS or command.program in ("source", ".")
    return code.text.startswith(UNKNOWN) or (command.program in ("source", ".") and command.fed)


def _runs_a_download(script: Script) -> bool:
    """Whether it fetches a file and runs it, with no chance for anyone to read it in between."""
    fetches = [command for command in script.commands if command.program in ("curl", "wget")]
    if not fetches:
        return False
    saved = [path for command in fetches for path in files_of(command).writes]
    saved += [word for command in fetches for word in command.likely if "://" in word]
    names = {posixpath.basename(path) for path in saved + [each.path for each in script.redirections if each.writes]}
    run = (
        (code.file or "") if (code := code_of(each)) else each.words[0] * ("/" in each.words[0])
        for each in script.commands
    )
    return any(path and posixpath.basename(path) in names for path in run)
