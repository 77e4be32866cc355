"""What a shell command would run, read with tree-sitter's Bash grammar.

Commands in pipes, lists, substitutions, functions and `sh -c` strings all count. A program whose name is only known
once the shell runs cannot be judged, and raises ValueError.
"""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from grbl_runtime.guards.helpers.content import texts
from grbl_runtime.guards.helpers.programs import DISK, PRIVILEGED, SHELLS, UNKNOWN, fits, risks

if TYPE_CHECKING:
    from tree_sitter import Language, Node

RISKS = ("destructive", "privileged", "unseen-code", "discards-work")

_LONGEST_COMMAND = 100_000
_DEEPEST_SCRIPT = 8
_MOST_WRAPPERS = 6
_MOST_REREADS = 64
_PIECE = 256

_WRAPPERS = PRIVILEGED | {
    *("env", "command", "builtin", "exec", "nice", "ionice", "nohup", "time", "timeout", "xargs", "stdbuf", "setsid"),
    *("watch", "busybox", "flock", "strace", "coproc"),
}
_FORK_BOMB = re.compile(rb"([\w:.]+)\s*\(\)\s*\{\s*\1\s*\|\s*\1")
_HARMLESS_TARGETS = {"/dev/null", "/dev/stdout", "/dev/stderr"}
# The syntax of plain commands joined by pipes and lists. All else can change what a later command means.
_PLAIN_SYNTAX = {
    *("program", "list", "pipeline", "subshell", "negated_command", "command", "command_name", "comment"),
    *("word", "number", "string", "string_content", "raw_string", "concatenation", "command_substitution"),
    *("simple_expansion", "variable_name", "special_variable_name", "redirected_statement", "file_redirect"),
    *("file_descriptor", "herestring_redirect", "heredoc_redirect", "heredoc_start", "heredoc_body"),
    *("heredoc_content", "heredoc_end"),
}


@dataclass(slots=True)
class _Script:
    commands: list[list[str]] = field(default_factory=list)
    wrapped: list[list[str]] = field(default_factory=list)  # What `sudo`, `xargs` and the like may go on to run.
    risks: set[str] = field(default_factory=set)
    plain: bool = True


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
    script = _read(command)
    return any(
        _program(words) == program and fits(program, words[1:], wanted)
        for program, *wanted in map(str.split, patterns)
        for words in script.commands + script.wrapped
    )


def runs_only(command: str, allowed: list[str]) -> bool:
    """Whether everything in a command starts with an allowed prefix such as "git status", exactly as written.

    Setting a variable, defining a function, control flow and redirecting to a file are never allowed.
    """
    script, prefixes = _read(command), [prefix.split() for prefix in allowed if prefix.strip()]
    return script.plain and all(any(words[: len(each)] == each for each in prefixes) for words in script.commands)


def shell_risks(command: str) -> list[str]:
    """Which of `destructive`, `privileged`, `unseen-code` and `discards-work` apply to a command."""
    return sorted(_read(command).risks)


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


@lru_cache(maxsize=32)
def _read(command: str) -> _Script:
    if len(command) > _LONGEST_COMMAND or re.search(r"[\x00-\x08\x0b-\x1f]", command):
        raise ValueError(f"a command may have at most {_LONGEST_COMMAND:,} characters, and no control characters")
    script = _Script()
    _scan(command, script, depth=0)
    return script


def _scan(source: str, script: _Script, depth: int) -> None:
    if depth > _DEEPEST_SCRIPT:
        raise ValueError("the command nests too many scripts")
    # Bash joins the two halves of a word around a continued line, and ends a command before one; the grammar does not.
    if re.search(r"\S\\\n\S|\n[ \t]*\\\n", source):
        raise ValueError("the command continues a line in the middle of a word; put a space before the backslash")
    encoded = source.encode()
    root = _parse(encoded)
    # Each node, whether a pipe feeds it, and words that belong to its last command.
    pending: list[tuple[Node, bool, list[Node]]] = [(root, False, [])]
    while pending:
        node, fed, trailing = pending.pop()
        if _misread(node, encoded):
            raise ValueError("the command uses syntax that cannot be read with certainty; write it more plainly")
        script.plain &= node.type in _PLAIN_SYNTAX
        children, heir = node.named_children, None
        if node.type == "command":
            words = node.children_by_field_name("name") + node.children_by_field_name("argument") + trailing
            _add([_word(word) for word in words], fed, script, depth)
        elif node.type == "function_definition":
            if _FORK_BOMB.match(encoded, node.start_byte, node.start_byte + 200):
                script.risks.add("destructive")
        elif node.type == "file_redirect":
            _redirect(node, script)
        elif node.type == "redirected_statement":
            heir, trailing = node.child_by_field_name("body"), _after_redirects(node) + trailing
        elif node.type in ("list", "pipeline", "negated_command"):
            heir = children[-1]
        if trailing and heir is None and node.type != "command":
            raise ValueError("the command has words after a redirection that belong to no program")
        for index, child in enumerate(children):
            pending.append((child, fed or (node.type == "pipeline" and index > 0), trailing if child == heir else []))


def _parse(source: bytes) -> "Node":
    """Recovering from syntax errors takes quadratic time, so a long command is first tried with reading rationed."""
    from tree_sitter import Parser

    ration = _MOST_REREADS * len(source)

    def read(offset: int, _: object) -> bytes:
        nonlocal ration
        ration -= _PIECE
        return source[offset : offset + _PIECE] if ration > 0 else b""

    failed = len(source) > 4 * _PIECE and (Parser(_bash()).parse(read).root_node.has_error or ration <= 0)
    if failed or (root := Parser(_bash()).parse(source).root_node).has_error:
        raise ValueError("not a valid shell command")
    return root


def _text(node: "Node") -> str:
    return (node.text or b"").decode()


def _misread(node: "Node", source: bytes) -> bool:
    """Whether this is one of the places where the grammar sees plain text and Bash sees a command.

    They were found by running generated commands through Bash; tests/guards/test_helpers.py keeps doing so.
    """
    match node.type:
        case "command":
            swallowed = "".join(_text(child) for child in node.children if child.type == "regex")
            gaps = (source[left.end_byte : right.start_byte] for left, right in pairwise(node.children))
            return bool(re.search(r"[\s|&;<>]", swallowed)) or any(re.search(rb"(?<!\\)\n", gap) for gap in gaps)
        case "variable_assignment":
            return any(left.end_byte != right.start_byte for left, right in pairwise(node.children))
        case "comment":
            before = source[max(0, node.start_byte - 2) : node.start_byte]
            return before[-1:] not in b" \t\n;|&" or before.startswith(b"\\")
        case "simple_expansion":
            return bool(re.search(r"\$\s", _text(node)))
        case "command_substitution":
            text = _text(node).lstrip("$ ")
            return text.startswith("`") and bool(re.search(r"[`\\]", text[1:-1]))
        case "heredoc_redirect":
            return _misread_heredoc({child.type: child for child in node.children}, source)
        case "word" | "regex" | "string_content" | "extglob_pattern":
            return bool(re.search(r"`|\$\(|\n" if node.type == "word" else r"`|\$\(", _unescaped(node)))
    return False


def _misread_heredoc(parts: dict[str, "Node"], source: bytes) -> bool:
    operator = "<<-" if "<<-" in parts else "<<"
    start, body, end = _text(parts["heredoc_start"]), parts["heredoc_body"], parts["heredoc_end"]
    delimiter = re.sub(r"""['"\\]""", "", start)
    last_line = source[source.rfind(b"\n", 0, end.start_byte) + 1 : end.end_byte + 1].decode(errors="replace")
    last_line = last_line.removesuffix("\n").lstrip("\t" if operator == "<<-" else "")
    if _text(parts[operator]) != operator or not delimiter == _text(end) == last_line:
        return True
    seen = sum(_text(child).count("$(") for child in body.named_children if child.type != "heredoc_content")
    return start == delimiter and ("`" in _unescaped(body) or _unescaped(body).count("$(") > seen)


def _unescaped(node: "Node") -> str:
    return re.sub(r"\\.", "_", _text(node).replace("\\\n", ""))


def _after_redirects(statement: "Node") -> list["Node"]:
    """The grammar files the words after a redirection, as in `rm >log -rf /`, under the redirection."""
    return [
        word
        for redirect in statement.children_by_field_name("redirect")
        for word in redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
    ]


def _word(node: "Node") -> str:
    text = _text(node)
    match node.type:
        case "command_name":
            return _word(node.children[0])
        case "concatenation":
            joined = "".join(map(_word, node.children))
            expands = "," in joined and any(_text(child) == "{" for child in node.children)
            return UNKNOWN if expands else joined
        case "word" | "number":
            return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)
        case "raw_string":
            return text[1:-1]
        case "string" if all(child.type == "string_content" for child in node.named_children):
            return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
        case "string":
            return "".join(
                _text(part) if part.type == "string_content" else _word(part) for part in node.named_children
            )
    return "~" if text in ("$HOME", "${HOME}") else UNKNOWN


def _program(words: list[str]) -> str:
    return posixpath.basename(words[0])


def _redirect(node: "Node", script: _Script) -> None:
    operator = next(child.type for child in node.children if not child.is_named)
    for target in map(_word, node.children_by_field_name("destination")[:1]):
        duplicates = operator.endswith("&") and target.isdigit()
        reads_a_file = operator == "<" and not target.startswith("/dev/") and UNKNOWN not in target
        script.plain &= duplicates or reads_a_file or target in _HARMLESS_TARGETS
        if ">" in operator and DISK.match(target):
            script.risks.add("destructive")


def _add(words: list[str], fed: bool, script: _Script, depth: int) -> None:
    if not words or re.search(r"[\0*?{]|\[.", _program(words)):
        raise ValueError("the name of a program in the command is only known once it runs")
    script.commands.append(words)
    wrapped = _wrapped(words)
    if any(re.search(r"[\0*?]", _program(each)) for each in wrapped):
        script.risks.add("unseen-code")
    script.wrapped += wrapped
    for each in (words, *wrapped):
        script.risks.update(risks(_program(each), each[1:], fed))
        if (inner := _inline_script(_program(each), each[1:])) is not None:
            if UNKNOWN in inner:
                script.risks.add("unseen-code")
                script.plain = False
            else:
                _scan(inner, script, depth + 1)


def _wrapped(words: list[str]) -> list[list[str]]:
    """The commands that `sudo`, `xargs`, `find -exec` and the like go on to run."""
    starts = []
    if _program(words) == "find":
        starts = [index + 1 for index, word in enumerate(words[:-1]) if word in ("-exec", "-execdir", "-ok", "-okdir")]
    elif _program(words) in _WRAPPERS and words[:2] != ["command", "-v"]:
        for index, word in enumerate(words[1:], 1):
            if not re.match(r"-|\w+=|[\d.]+[smhd]?\Z", word):
                starts.append(index)
                # A word after an option may be that option's value, and then the program is still to come.
                if not words[index - 1].startswith("-") and _program(words) not in ("flock", "chroot"):
                    break
    if starts and max(len(starts), sum(_program([word]) in {*_WRAPPERS, "find"} for word in words)) > _MOST_WRAPPERS:
        raise ValueError("the command passes through too many wrappers")
    return [each for index in starts for each in (words[index:], *_wrapped(words[index:]))]


def _inline_script(program: str, arguments: list[str]) -> str | None:
    if program == "eval":
        return " ".join(arguments)
    if program in ("trap", "watch"):
        return next((word for word in arguments if " " in word), None)
    if program in {*SHELLS, "su", "flock", "env"}:
        for index, word in enumerate(arguments):
            if re.fullmatch(r"-S" if program == "env" else r"-[a-z]*c[a-z]*", word):
                return next((each for each in arguments[index + 1 :] if not each.startswith("-")), UNKNOWN)
    return None
