"""Which files a program reads, writes and removes, judged by its arguments."""

import posixpath
import re
from typing import NamedTuple

from grbl_runtime.guards.helpers.shell.git import READS, Git
from grbl_runtime.guards.helpers.shell.words import UNKNOWN, Arguments, Command
from grbl_runtime.guards.helpers.shell.wrappers import code_of, find_pattern, find_roots

# These look at names, or at no file at all.
NAMES_ONLY = {
    *("ls", "echo", "printf", "test", "[", "stat", "du", "df", "which", "type", "basename", "dirname", "realpath"),
    *("readlink", "pwd", "cd", "pushd", "popd", "true", "false", ":", "wc", "tr", "sleep", "seq", "whoami", "id"),
    "uname",
}
_SEARCH = "-e -f -A -B -C -m --regexp --file --max-count"
# The first operand of these is a pattern or a program, unless an option gave that. Each has its options with values.
PATTERN_FIRST = {
    **dict.fromkeys(("grep", "egrep", "fgrep"), f"{_SEARCH} --include --exclude --exclude-dir --exclude-from"),
    "rg": f"{_SEARCH} -g -t -T --glob --type --ignore-file --pre",
    "ag": f"{_SEARCH} -g",
    **dict.fromkeys(("sed", "gsed"), "-e -f --expression --file"),
    **dict.fromkeys(("awk", "gawk"), "-f -F -v -i"),
    **dict.fromkeys(("jq", "yq"), "-f"),
}
_CHANGES_OPERANDS = {
    **dict.fromkeys(("rm", "rmdir", "unlink", "trash", "tee", "chmod", "chown", "chgrp", "gzip", "gunzip"), ""),
    "touch": "-d -r -t",
    "mkdir": "-m",
    "truncate": "-s -r",
    "shred": "-n -s",
    "mkfifo": "-m",
    "sponge": "",
}
_COPIES = {"cp", "mv", "ln", "install", "rsync", "scp"}
_OUTPUT_OPTIONS = {
    "curl": "-o --output --output-dir -D --dump-header -c --cookie-jar",
    "wget": "-O -P -o --output-document --directory-prefix",
    "unzip": "-d",
    "patch": "-o -d",
    **dict.fromkeys(("sort", "tree", "gcc", "cc", "g++", "clang", "go", "rustc", "pandoc"), "-o --output"),
}
_ANY_OUTPUT = "--output --out --outfile --outdir --output-dir --output-file --out-dir --target-dir"
_SYSTEM_PACKAGES = {"apt", "apt-get", "dnf", "yum", "apk", "brew", "snap", "port", "gem", "pipx", "cargo", "go"}
_SERVICES = {"systemctl", "launchctl", "service"}
_QUOTED = re.compile(r"""["']([^\s"']{1,300})["']""")
_CODE_WRITES = re.compile(
    r"""(?:open\(|Path\()\s*["']([^"'\n]{1,300})["'](?:\s*,\s*["'][wax]|\)\.(?:write|unlink))"""
    r"""|(?:writeFile|appendFile|unlink|rmtree|os\.remove|rm)(?:Sync)?\(\s*["']([^"'\n]{1,300})["']"""
)


class Files(NamedTuple):
    """Paths as the command gives them. They may be globs, or have unknown parts."""

    reads: list[str]
    """Whatever may name a file whose content is read. For a program that is not known, that is every argument."""
    writes: list[str]
    removes: list[str]
    """Those of `writes` that go, with all that is in them."""


def files_of(command: Command) -> Files:
    program, words = posixpath.basename(command.likely[0]), command.likely[1:]
    if program in NAMES_ONLY:
        return Files([], [], [])
    if program == "git":
        return _git(Git.of(words))
    if program == "find":
        found = [f"{root}/{find_pattern(words)[:200]}" for root in find_roots(command.likely)]
        listed = [words[n + 1] for n, word in enumerate(words[:-1]) if word in ("-fprint", "-fprintf", "-fls")]
        return Files([], listed + found, found) if "-delete" in words else Files([], listed, [])
    if program in ("apply_patch", "applypatch"):
        return Files([], patched_files(command.input or "\n".join(words)), [])
    if program == "dd":
        source, target = ([word[3:] for word in words if word.startswith(key)] for key in ("if=", "of="))
        return Files(source, target, [])
    if program in _CHANGES_OPERANDS:
        paths = Arguments.of(words, _CHANGES_OPERANDS[program]).operands[program.startswith("ch") :]
        return Files([], paths, paths if program in ("rm", "trash") else [])
    if program in _COPIES:
        return _copy(program, Arguments.of(words, "-t -S -m -e -i -o --target-directory --exclude --include"))
    if program in PATTERN_FIRST:
        given = Arguments.of(words, PATTERN_FIRST[program])
        operands = [word for word in given.operands if word]  # BSD sed takes an empty word after -i.
        paths = operands if given.has("-e -f --regexp --file --expression --files") else operands[1:]
        edits = program in ("sed", "gsed", "yq", "awk", "gawk") and given.has("-i --in-place --inplace")
        return Files(paths + given.values("-f --file"), paths if edits else [], [])
    return _other(command, program, words)


def patched_files(patch: str) -> list[str]:
    """The files that a patch in Codex's format adds, changes, moves or deletes."""
    headers = (
        re.match(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", line.strip()) for line in patch.split("\n")
    )
    return [header[1].strip() for header in headers if header]


def _copy(program: str, given: Arguments) -> Files:
    target = given.values("--target-directory" if program in ("rsync", "scp") else "-t --target-directory")
    paths = given.operands + target + (["."] if program == "ln" and len(given.operands) == 1 else [])
    sources, targets = paths[:-1], [path for path in paths[-1:] if not re.match(r"[^/]+:", path)]
    # The target may be a folder, in which each source keeps its name.
    within = [f"{each[:200]}/{posixpath.basename(source.rstrip('/'))}" for each in targets for source in sources]
    removes = sources if program == "mv" else []
    if any(name.startswith("--del") for name, _ in given.options):
        removes = [f"{each}/*" for each in targets]
    # Whatever is written through a link reaches its source.
    return Files(sources, targets + within + (sources if program == "ln" else removes), removes)


def _git(git: Git) -> Files:
    command, before, given, _ = git
    folder = posixpath.join("", *before.values("-C --work-tree")[:8])
    operands = [posixpath.join(folder, word) for word in given.operands]
    writes = [] if git.only_reads or command in READS else [folder or "."]
    match command:
        case "clone":
            writes = operands[1:2] or writes
        case "init":
            writes = operands[:1] or writes
        case "worktree" if given.operands[:1] != ["list"]:
            writes = operands[1:2] or writes
        case "config":
            sets = len(operands) > 1 and not given.has("--get --get-all --get-regexp") and given.operands[0] != "get"
            files = ["~/.gitconfig"] if given.has("--global --system") else given.values("-f --file")
            runs_code = re.search(r"(?i)hookspath|command|fsmonitor|alias\.|helper|pager|editor", " ".join(operands))
            writes = files or [".git/config" if runs_code else folder or "."] if sets or given.has("--unset") else []
        case "checkout" | "restore" | "rm" | "mv" if not given.has("--cached --staged"):
            writes += operands
    shown = operands if command in ("show", "diff", "cat-file", "blame") else []
    return Files([path.rpartition(":")[2] for path in shown], writes + given.values("--output"), [])


def _other(command: Command, program: str, words: list[str]) -> Files:
    outputs = f"{_OUTPUT_OPTIONS.get(program, '')} {_ANY_OUTPUT}"
    given = Arguments.of(words, f"{outputs} --exclude --ignore")
    writes = [value for name, value in given.options if name in outputs.split() and value != "-"]
    values = [value for name, value in given.options if not re.search("exclude|ignore|env-file", name)]
    reads = [word.rpartition("@")[2] for word in given.operands + values if word not in writes[:8]]
    reads = [word for word in reads if word and not re.search(r"\s|://", word)]
    if (code := code_of(command)) and code.text:
        reads += _QUOTED.findall(code.text)
        writes += ["".join(found) for found in _CODE_WRITES.findall(code.text)]
        if program == "perl" and given.has("-i"):
            writes += given.operands[1:]
    if program == "tar" and words:
        given = Arguments.of(["-" + words[0].removeprefix("-"), *words[1:]], "-f -C --file --directory")
        writes += given.values(
            "-C --directory" if given.has("-x --extract") else "-f --file" * given.has("-c --create")
        )
    elif program in ("zip", "uniq"):
        writes += given.operands[:1] if program == "zip" else given.operands[1:2]
    elif _changes_the_machine(program, given):
        writes.append("/usr/local")
    return Files(reads, [path for path in writes if path != UNKNOWN or program in _OUTPUT_OPTIONS], [])


def _changes_the_machine(program: str, given: Arguments) -> bool:
    """Whether it installs or configures something for the whole user or system."""
    verbs = set(given.operands[:2])
    if program in ("npm", "pnpm", "yarn", "bun") or program.startswith("pip"):
        for_all = given.has("-g --global --user --break-system-packages") or "global" in verbs or program == "pipx"
        return for_all and bool(verbs & {"install", "i", "add", "uninstall", "remove", "rm", "update", "set"})
    if program in _SYSTEM_PACKAGES:
        changes = {"install", "uninstall"} if program in ("cargo", "go") else {"install", "uninstall", "add", "remove"}
        return bool(verbs & changes) or (program not in ("cargo", "go") and bool(verbs & {"purge", "upgrade"}))
    if program in _SERVICES:
        return not verbs & {"status", "list", "list-units", "is-active", "show", "print", "cat"}
    return (program == "crontab" and not given.has("-l")) or (program, verbs) == ("uv", {"tool", "install"})
