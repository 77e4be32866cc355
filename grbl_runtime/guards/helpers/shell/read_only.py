"""The programs that are known to change nothing and to tell no outsider, with the arguments that keep them so."""

import re

from grbl_runtime.guards.helpers.shell.files import NAMES_ONLY
from grbl_runtime.guards.helpers.shell.git import Git
from grbl_runtime.guards.helpers.shell.words import UNKNOWN, Arguments, Command

_ALWAYS = NAMES_ONLY - {"printf", "test", "["} | {
    *("cat", "head", "tail", "grep", "egrep", "fgrep", "cut", "diff", "cmp", "comm", "nl", "tac", "rev", "od", "jq"),
    *("paste", "column", "fold", "strings", "hexdump", "md5sum", "sha1sum", "sha256sum", "shasum", "nproc", "ps"),
}
_UNLESS = {
    "rg": "--pre --hostname-bin -z --search-zip",
    "sort": "-o --output --compress-program",
    "tree": "-o -R",
    "file": "-C --compile",
    **dict.fromkeys(("printf", "test", "["), "-v"),
}
_FIND_ACTS = re.compile(r"-(?:exec|execdir|ok|okdir|delete|fprint\w*|fls)")
_SED_PRINTS = re.compile(r"(?:(?:\d+|\$|/[^/\\]*/)(?:,(?:\+?\d+|\$|/[^/\\]*/))?[pqd];? ?)+")


def only_reads(command: Command) -> bool:
    name, *words = command.words
    if name in _ALWAYS:
        return True
    if any(UNKNOWN in word for word in words):
        return False
    given = Arguments.of(words)
    match name:
        case "git":
            return Git.of(words).only_reads
        case "find":
            return not any(map(_FIND_ACTS.fullmatch, words))
        case "sed":
            plain = all(option in ("-n", "-E", "-r") for option, _ in given.options)
            return plain and bool(given.operands and _SED_PRINTS.fullmatch(given.operands[0]))
        case "uniq":
            return len(given.operands) < 2
        case "date":
            return not given.has("-s --set") and all(word.startswith("+") for word in given.operands)
    return name in _UNLESS and not given.has(_UNLESS[name])
