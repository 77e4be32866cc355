"""What a git command does."""

import re
from itertools import dropwhile
from typing import NamedTuple, Self

from grbl_runtime.guards.helpers.shell.words import UNKNOWN, Arguments

_VALUED = {
    "checkout": "-b -B --orphan --conflict",
    "switch": "-c -C --create --orphan",
    "commit": "-m -F --message --file",
    "clean": "-e --exclude",
    "push": "-o --push-option --repo",
    "clone": "-b -o -c -j --branch --origin --config --depth --filter --reference --jobs",
    "worktree": "-b -B",
    "restore": "-s --source",
    "grep": "-e -f -A -B -C",
    "log": "-S -G -n --grep --author",
    "config": "-f --file",
    "rebase": "-x --exec",
}
READS = {
    *("status", "log", "diff", "show", "blame", "annotate", "grep", "shortlog", "describe", "rev-parse", "rev-list"),
    *("ls-files", "ls-tree", "cat-file", "merge-base", "name-rev", "show-ref", "show-branch", "for-each-ref", "cherry"),
    *("diff-tree", "diff-index", "diff-files", "range-diff", "whatchanged", "check-ignore", "check-attr", "version"),
    *("count-objects", "verify-commit", "verify-tag", "verify-pack", "check-ref-format", "var", ""),
}
# No form of these throws work away.
_KEEPS_WORK = READS | {
    *("add", "stage", "commit", "init", "clone", "merge", "rebase", "cherry-pick", "revert", "am"),
    *("apply", "mv", "config", "remote", "ls-remote", "bisect", "notes", "help", "archive", "bundle", "format-patch"),
    *("fsck", "lfs", "subtree", "sparse-checkout", "difftool", "mergetool", "merge-tree", "merge-file", "rerere"),
    *("hash-object", "write-tree", "commit-tree", "mktree", "update-index", "symbolic-ref", "maintenance"),
    *("patch-id", "interpret-trailers", "request-pull", "send-email", "pack-refs", "credential", "stripspace"),
}
# Those that do so with one of these options, or with one of these words first. Any command in neither table may.
_DISCARDS_WITH = {
    "push": "-f --force --force-with-lease --force-if-includes --mirror -d --delete --prune",
    "reset": "--hard --merge",
    "checkout": "-f --force -B --ours --theirs -p --patch --pathspec-from-file",
    "switch": "-f --force --discard-changes -C --force-create",
    "branch": "-D -f --force",
    "tag": "-d --delete -f --force",
    "rm": "-f --force",
    "worktree": "-f --force",
    "submodule": "-f --force",
    "gc": "--prune",
    "repack": "-d",
    "read-tree": "-u",
    "checkout-index": "-f --force",
    "stash": "drop clear",
    "reflog": "expire delete drop",
}
_FILE = re.compile(r"[*?]|/\Z|\A[.:]|\.(?!x\Z)[A-Za-z]\w{0,5}\Z|(?:\A|/)(?:Makefile|Dockerfile|LICENSE|README)\Z")


class Git(NamedTuple):
    command: str
    before: Arguments
    """The options of git itself."""
    given: Arguments
    words: list[str]
    """The words after the command."""

    @classmethod
    def of(cls, arguments: list[str]) -> Self:
        before = Arguments.of(arguments, "-C -c --git-dir --work-tree --namespace --config-env", mixed=False)
        command, *words = before.operands or [""]
        return cls(command, before, Arguments.of(words, _VALUED.get(command, "")), words)

    @property
    def only_reads(self) -> bool:
        command, before, given, _ = self
        if before.has("-c --config-env --exec-path") or given.has("--output --ext-diff -O --open-files-in-pager"):
            return False
        if command in ("branch", "tag", "remote"):
            lists = {"-a", "-r", "-v", "-l", "--all", "--list", "--show-current", "--verbose", "--remotes"}
            return not given.operands and all(name in lists for name, _ in given.options)
        return command in READS or (command in ("stash", "worktree") and given.operands == ["list"])

    @property
    def script(self) -> str | None:
        """The shell code that it runs for each submodule or commit."""
        command, _, given, words = self
        verb = {"submodule": "foreach", "bisect": "run"}.get(command)
        if verb in words:
            return " ".join(dropwhile(lambda word: word.startswith("-"), words[words.index(verb) + 1 :]))
        return "\n".join(given.values("-x --exec")) or None if command == "rebase" else None

    @property
    def discards_work(self) -> bool:
        """Whether it may throw away commits, or changes that were never committed."""
        command, _, given, words = self
        if command in ("fetch", "pull"):  # Forced into a branch of our own.
            into = [word for word in given.operands[1:] if re.search(r":(?!refs/remotes/).", word)]
            return any(word.startswith("+") or given.has("-f --force") for word in into)
        if command in _KEEPS_WORK or words in (["--help"], ["-h"]):
            return False
        if command == "restore":
            return given.has("-W --worktree") or not given.has("-S --staged")
        if command == "clean":
            return not given.has("-n --dry-run") or given.has("--no-dry-run")
        if command not in _DISCARDS_WITH:
            return True
        if command == "push" and any(word.startswith(("+", ":")) for word in given.operands):
            return True
        if command == "branch" and given.has("-M -C") and len(given.operands) > 1:
            return True
        if command == "checkout" and self._checks_out_files():
            return True
        signs = _DISCARDS_WITH[command]
        return given.has(signs) or next(iter(given.operands), "") in signs.split()

    def _checks_out_files(self) -> bool:
        operands = self.given.operands
        named = any(_FILE.search(word.replace(UNKNOWN, "")) for word in operands) and not self.given.has("-b")
        return "--" in self.words[:-1] or len(operands) > 1 or named
