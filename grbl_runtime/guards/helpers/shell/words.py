"""The words of a command: their text once the shell has removed quotes, and which of them are options."""

import codecs
import posixpath
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

from grbl_runtime.guards.helpers.shell.grammar import text_of

if TYPE_CHECKING:
    from tree_sitter import Node

UNKNOWN = "\0"
"""Stands for the part of a word that the shell works out. No command can hold it."""

LONGEST_PATH = 1024
_MOST_CHOICES = 32
_CHOICES = re.compile(r"\{([^{},]*+(?:,[^{},]*+)++)\}")
_KNOWN_OUTPUT = {"pwd": ".", "git rev-parse --show-toplevel": "."}


class Command(NamedTuple):
    """One program that would run."""

    words: list[str]
    likely: list[str]
    """The words, with the variables that the command itself sets filled in. A guess, so it proves nothing harmless."""
    folder: str
    """Where it runs after any `cd`, relative to where the command starts."""
    fed: bool
    """Its input comes from something other than a named file, such as a pipe."""
    input: str | None
    """The here-document or here-string that it is given."""
    wrapped: bool = False
    """Another program, such as `sudo` or `xargs`, may go on to run it."""

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0])


def written(node: "Node") -> str:
    """A word as far as its own text settles it."""
    word = _value(node, None)
    return UNKNOWN if "," in word and _has_braces(node) else word


def likely(node: "Node", variables: Mapping[str, str]) -> list[str]:
    """What a word probably becomes, given the variables that the command sets. `{a,b}` gives two words."""
    words = [_value(node, variables)]
    while _has_braces(node) and len(words[0]) <= LONGEST_PATH and any(map(_CHOICES.search, words)):
        words = [each for word in words for each in _choices(word)]
        if len(words) > _MOST_CHOICES:
            return [UNKNOWN]
    return words


def _choices(word: str) -> list[str]:
    found = _CHOICES.search(word)
    return [word[: found.start()] + each + word[found.end() :] for each in found[1].split(",")] if found else [word]


def _has_braces(node: "Node") -> bool:
    node = node.children[0] if node.type == "command_name" else node
    return node.type == "concatenation" and any(child.text == b"{" for child in node.children)


def _value(node: "Node", variables: Mapping[str, str] | None) -> str:
    match node.type:
        case "command_name" | "concatenation":
            return "".join(_value(child, variables) for child in node.children)
        case "word" | "number":
            return re.sub(r"\\(.)", r"\1", text_of(node), flags=re.DOTALL)
        case "raw_string":
            return text_of(node)[1:-1]
        case "string":
            return _quoted(node, variables)
        case "simple_expansion" | "expansion":
            name = text_of(node).strip("${} ")
            return "~" if name == "HOME" else (variables or {}).get(name, UNKNOWN)
        case "command_substitution" if variables is not None:
            command = text_of(node).strip("$()` ")
            return "/tmp/tmp.new" if re.fullmatch(r"mktemp( -d)?", command) else _KNOWN_OUTPUT.get(command, UNKNOWN)
        case "ansi_c_string" if variables is not None and re.fullmatch(
            r"(?a)(?:[^\\]|\\[nt0-7]|\\x\w\w)*+", text_of(node)
        ):
            return codecs.decode(text_of(node)[2:-1].encode(), "unicode_escape", "replace")
    return UNKNOWN


def _quoted(node: "Node", variables: Mapping[str, str] | None) -> str:
    """The grammar leaves line ends out of a string's parts, so the text between its expansions is taken instead."""
    text, start, parts = node.text or b"", 1, []
    for child in node.named_children:
        if child.type != "string_content":
            inner = child.text or b""
            end = child.start_byte - node.start_byte + len(inner) - len(inner.lstrip())
            parts += [_unescaped(text[start:end]), _value(child, variables)]
            start = child.end_byte - node.start_byte
    return "".join([*parts, _unescaped(text[start:-1])])


def _unescaped(text: bytes) -> str:
    return re.sub(r'\\([$`"\\])|\\\n', r"\1", text.decode())


class Arguments(NamedTuple):
    """A program's arguments, split as most programs split them."""

    options: list[tuple[str, str]]
    """Each with its value, or with "". `-rf` gives `-r` and `-f`."""
    operands: list[str]

    @classmethod
    def of(cls, words: list[str], valued: str = "", *, mixed: bool = True) -> Self:
        """`valued` names the options that take a value. Unless they are `mixed`, the first operand ends the options."""
        takes, rest = valued.split(), iter(words)
        options, operands = [], list[str]()
        for word in rest:
            if word == "--":
                operands += rest
            elif word.startswith("--"):
                name, equals, value = word.partition("=")
                options.append((name, next(rest, "") if name in takes and not equals else value))
            elif word.startswith("-") and len(word) > 1:
                for at, letter in enumerate(word[1:], 2):
                    valued_here = f"-{letter}" in takes
                    options.append((f"-{letter}", word[at:] or next(rest, "") if valued_here else ""))
                    if valued_here:
                        break
            else:
                operands += [word] if mixed else [word, *rest]
        return cls(options, operands)

    def values(self, names: str) -> list[str]:
        """What was given to any of these options. A long option may be cut short, as GNU programs and git allow."""
        wanted = names.split()
        return [
            value
            for given, value in self.options
            if given in wanted or (given.startswith("--") and any(name.startswith(given) for name in wanted))
        ]

    def has(self, names: str) -> bool:
        return bool(self.values(names))
