"""What a shell command would run: each program with its words, wherever it stands.

Commands in pipes, lists, substitutions, functions and `sh -c` strings all count, and so does what `sudo`, `xargs` and
the like go on to run.
"""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from grbl_runtime.guards.helpers.shell.grammar import QUOTE, Document, misread, parse, text_of, unreadable
from grbl_runtime.guards.helpers.shell.words import LONGEST_PATH, UNKNOWN, Command, likely, written
from grbl_runtime.guards.helpers.shell.wrappers import inline_script, wrapped

if TYPE_CHECKING:
    from tree_sitter import Node

LONGEST_COMMAND = 100_000
_DEEPEST_SCRIPT = 8
_DEEPEST_SUBSHELL = 32
_NO_FILE = {"/dev/null", "/dev/stdout", "/dev/stderr"}
_SUBSHELLS = {"subshell", "command_substitution", "process_substitution"}
_FROM_A_FILE = re.compile(r"0?<\s*(?!/+dev/|_\Z)[\w./-]+")
_FORK_BOMB = re.compile(rb"([\w:.]+)\s*\(\)\s*\{\s*\1\s*\|\s*\1")
# The syntax of plain commands joined by pipes and lists. All else can change what a later command means.
_PLAIN_SYNTAX = {
    *("program", "list", "pipeline", "subshell", "negated_command", "command", "command_name", "comment"),
    *("word", "number", "string", "string_content", "raw_string", "concatenation", "command_substitution"),
    *("simple_expansion", "variable_name", "special_variable_name", "redirected_statement", "file_redirect"),
    *("file_descriptor", "herestring_redirect"),
}


class Redirection(NamedTuple):
    """A redirection from or to a file."""

    path: str
    """The likely path, relative to where the command starts."""
    writes: bool
    span: tuple[int, int] | None
    """Its bytes in the command, if the path is written out there and no `cd` comes before it."""


@dataclass(slots=True)
class Script:
    commands: list[Command] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    plain: bool = True
    """It sets no variable, defines no function and has no control flow."""
    unseen: bool = False
    """It runs a script that is only known once the shell has worked it out."""
    fork_bomb: bool = False
    size: int = 0


@dataclass(slots=True)
class _Shell:
    """What a subshell inherits, and changes only for itself."""

    folder: str = "."
    earlier: str = UNKNOWN
    depth: int = 0


class _Place(NamedTuple):
    """What a node inherits from those around it."""

    shell: _Shell
    fed: bool = False
    redirects: tuple["Node", ...] = ()
    """The redirections that belong to its last command."""


@lru_cache(maxsize=32)
def read(command: str) -> Script:
    """Raises Uncertain for syntax that cannot be read, and ValueError for what is no command."""
    if len(command) > LONGEST_COMMAND or re.search(r"[\x00-\x08\x0b-\x1f]", command):
        raise ValueError(f"a command may have at most {LONGEST_COMMAND:,} characters, and no control characters")
    script = Script()
    _Scanner(command, script, 0).scan(_Shell())
    return script


def located(folder: str, path: str) -> str:
    """A path as seen from where the command starts."""
    return path if path.startswith(("~", UNKNOWN)) or folder == "." else posixpath.join(folder, path)


class _Scanner:
    def __init__(self, source: str, script: Script, depth: int) -> None:
        script.size += len(source)
        if depth > _DEEPEST_SCRIPT or script.size > _DEEPEST_SCRIPT * LONGEST_COMMAND:
            raise unreadable()
        self.tree, self.script, self.depth = parse(source), script, depth
        self.variables = {"TMPDIR": "/tmp", "PWD": ".", "$": "1"}
        # A variable that is named only once, apart from its uses, has one value.
        self.named = Counter(re.findall(r"(?<![\w$])(?<!\$\{)\w+(?=\+?=| in )", source))

    def scan(self, shell: _Shell) -> None:
        pending = [(self.tree.root, _Place(shell))]
        while pending:
            node, place = pending.pop()
            if misread(node, self.tree.source) or place.shell.depth > _DEEPEST_SUBSHELL:
                raise unreadable()
            self.script.plain &= node.type in _PLAIN_SYNTAX
            pending += reversed(self.visit(node, place))

    def visit(self, node: "Node", place: _Place) -> list[tuple["Node", _Place]]:
        """Note what a node does, and give its children with their places."""
        children, (shell, fed, redirects) = node.named_children, place
        heir = None
        match node.type:
            case "command":
                before = replace(shell)
                self.command(node, place)
                return [(child, _Place(before, fed)) for child in children]
            case "redirected_statement":
                heir, own = node.child_by_field_name("body"), node.children_by_field_name("redirect")
                if heir is None and any(map(_words_after, own)):
                    raise unreadable()
                redirects = (*own, *redirects)
            case "list" | "pipeline" | "negated_command":
                heir = children[-1]
            case _ if any(map(_words_after, redirects)):
                raise unreadable()
            case "file_redirect":
                self.redirect(node, shell)
            case "function_definition":
                self.script.fork_bomb |= bool(
                    _FORK_BOMB.match(self.tree.source, node.start_byte, node.start_byte + 200)
                )
            case "variable_assignment" | "for_statement":
                self.assign(node, shell)
        if node.type in _SUBSHELLS:
            shell = replace(shell, depth=shell.depth + 1)
        fed |= node.type == "process_substitution" or (heir is None and any(map(_leads_in, redirects)))
        return [
            (child, _Place(shell, fed or (node.type == "pipeline" and n > 0), redirects if child == heir else ()))
            for n, child in enumerate(children)
        ]

    def command(self, node: "Node", place: _Place) -> None:
        redirects = [*node.children_by_field_name("redirect"), *place.redirects]
        parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
        parts += [word for redirect in redirects for word in _words_after(redirect)]
        if not parts:
            raise unreadable()
        leading_in = list(filter(_leads_in, redirects))
        inputs = list(map(self.given, leading_in))
        words = [word for part in parts for word in likely(part, self.variables)]
        shell, given = place.shell, inputs[-1] if inputs and None not in inputs else None
        fed = place.fed or not all(_FROM_A_FILE.fullmatch(text_of(each)) for each in leading_in)
        command = Command(list(map(written, parts)), words, shell.folder, fed, given)
        for each in (command, *wrapped(command, self.script.commands[-1:])):
            self.script.commands.append(each)
            if (inner := inline_script(each)) is not None:
                if UNKNOWN in inner:
                    self.script.unseen, self.script.plain = True, False
                else:
                    _Scanner(inner, self.script, self.depth + 1).scan(replace(shell))
        if command.program in ("cd", "pushd", "popd"):
            _change_folder(shell, words)

    def given(self, redirect: "Node") -> str | None:
        """The text of a here-document or here-string."""
        if redirect.type == "herestring_redirect":
            return written(redirect.named_children[-1])
        document = self.tree.documents.get(_operator(redirect).start_byte)
        return document and _filled(document)

    def redirect(self, node: "Node", shell: _Shell) -> None:
        operator = _operator(node)
        if document := self.tree.documents.get(operator.start_byte):
            self.expand(document, shell)
            return
        for target in node.children_by_field_name("destination")[:1]:
            name = written(target)
            if not (name in _NO_FILE or (operator.type.endswith("&") and re.fullmatch(r"\d+-?|-", name))):
                literal = self.depth == 0 and shell.folder == "." and not re.search(r"[\0*?[]", name)
                span = (node.start_byte, target.end_byte) if literal else None
                for path in likely(target, self.variables) if target.type != "process_substitution" else [UNKNOWN]:
                    self.script.redirections.append(
                        Redirection(located(shell.folder, path), ">" in operator.type, span)
                    )

    def expand(self, document: Document, shell: _Shell) -> None:
        """The shell reads an unquoted here-document as it reads a string in double quotes, but for quotes in it."""
        if document.expands and re.search(r"`|\$[({[]", re.sub(r"\\.", "", document.text.replace("\\\n", ""))):
            text = re.sub(r'\\.|"', lambda part: QUOTE if part[0] == '"' else part[0], document.text, flags=re.DOTALL)
            first = len(self.script.commands)
            _Scanner(f': "{text}"', self.script, self.depth + 1).scan(replace(shell))
            del self.script.commands[first]

    def assign(self, node: "Node", shell: _Shell) -> None:
        name = text_of(node.child_by_field_name("name") or node.child_by_field_name("variable") or node)
        values = [word for part in node.children_by_field_name("value") for word in likely(part, self.variables)]
        if node.type == "for_statement":
            self.script.redirections += [Redirection(located(shell.folder, each), False, None) for each in values]
        # One value can stand for a loop's others if they all lie in the same folder, or all below this one.
        alike = len({posixpath.dirname(each) if re.search(r"^[/~\0]|\.\.", each) else "" for each in values}) == 1
        known = alike and self.named[name] == 1 and len(values[0]) <= LONGEST_PATH
        self.variables[name] = values[0] if known else UNKNOWN


def _operator(redirect: "Node") -> "Node":
    return next(child for child in redirect.children if not child.is_named)


def _leads_in(redirect: "Node") -> bool:
    return _operator(redirect).type.startswith("<")


def _words_after(redirect: "Node") -> list["Node"]:
    """The grammar files the words after a redirection, as in `rm >log -rf /`, under the redirection."""
    return redirect.children_by_field_name("destination")[1:]


def _filled(document: Document) -> str:
    if not document.expands:
        return document.text
    return re.sub(r"\\([$`\\])|[$`]", lambda part: part[1] or UNKNOWN, document.text.replace("\\\n", ""))


def _change_folder(shell: _Shell, words: list[str]) -> None:
    target = next((word for word in words[1:] if not re.fullmatch(r"-[-\w]+", word)), "~")
    folder = shell.earlier if target == "-" or words[0] == "popd" else located(shell.folder, target)
    shell.earlier, shell.folder = shell.folder, folder if len(folder) <= LONGEST_PATH else UNKNOWN
