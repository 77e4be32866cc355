"""Parses a command with tree-sitter's Bash grammar, and refuses what the grammar would read otherwise than Bash.

The grammar misreads many here-documents, so they are lifted out first. Each becomes a redirection from a file, and its
text is blanked, which keeps every position in the command as it was.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from grbl_runtime.guards.helpers.errors import Uncertain

if TYPE_CHECKING:
    from tree_sitter import Language, Node

QUOTE = "\1"
"""Stands for a double quote in a here-document that is read as a string. No command can hold it."""

_MOST_REREADS = 64
_MOST_RETRIES = 8
_MOST_DOCUMENTS = 100
_PIECE = 256

_DELIMITER = rb"""(?:'[^'\n]{0,99}'|"[^"\n\\$`]{0,99}"|\\[^\n]|[^\s;&|<>()'"\\$`]){1,99}+"""
_OPENER = re.compile(rb"(?<![<\\])<<(-?)[ \t]*+(%b)(?![^\s;&|<>)])" % _DELIMITER)
_REST_OF_LINE = re.compile(rb"(?:[^\n#\\]*+(?<= )\\\n)*+[^\n]*+(?<!\\)\n")
_QUOTING = re.compile(rb"""'([^']*)'|"([^"]*)"|\\(.)""")
_ENCLOSES = {"string", "raw_string", "ansi_c_string", "word", "expansion", "arithmetic_expansion", "array"}
_EXPANDS = {"command_substitution", "expansion", "arithmetic_expansion"}
_SUBSTITUTES = {"command_substitution", "process_substitution"}


class Document(NamedTuple):
    """A here-document."""

    text: str
    expands: bool
    """Its delimiter is not quoted, so the shell fills in its variables and runs its substitutions."""


class Tree(NamedTuple):
    root: "Node"
    source: bytes
    documents: dict[int, Document]
    """By the position of the redirection that stands for each."""


class _Lifted(NamedTuple):
    document: Document
    line_end: int


def unreadable() -> Uncertain:
    return Uncertain("the command uses syntax that cannot be read with certainty")


def parse(command: str) -> Tree:
    """Raises Uncertain. Before trusting a node, pass it to `misread`."""
    written, skipped = command.encode(), set[int]()
    for _ in range(_MOST_RETRIES):
        source, lifted = _lift(written, skipped)
        root = _parse(source)
        # What looked like a here-document may stand within quotes or a comment. Only the tree can say.
        if (mistaken := next(_mistaken(root, lifted), None)) is not None:
            skipped.add(mistaken)
            continue
        # Bash joins the two halves of a word around a continued line, and ends a command before one.
        if root.has_error or re.search(rb"\S\\\n\S|\n[ \t]*+\\\n", source):
            break
        return Tree(root, source, {at: each.document for at, each in lifted.items()})
    raise unreadable()


def text_of(node: "Node") -> str:
    return (node.text or b"").decode()


def misread(node: "Node", source: bytes) -> bool:
    """Whether this is one of the places where the grammar sees plain text and Bash sees a command.

    They were found by comparing the two on generated commands, as the tests still do.
    """
    if node.type in _EXPANDS and source.find(QUOTE.encode(), node.start_byte, node.end_byte) >= 0:
        return True
    match node.type:
        case "command":
            swallowed = "".join(text_of(child) for child in node.children if child.type == "regex")
            gaps = (source[left.end_byte : right.start_byte] for left, right in pairwise(node.children))
            return bool(re.search(r"[\s|&;<>]", swallowed)) or any(re.search(rb"(?<!\\)\n", gap) for gap in gaps)
        case "variable_assignment":
            return any(left.end_byte != right.start_byte for left, right in pairwise(node.children))
        case "comment":
            before = source[max(0, node.start_byte - 2) : node.start_byte]
            return before[-1:] not in b" \t\n;|&" or before.startswith(b"\\")
        case "simple_expansion":
            return bool(re.search(r"\$\s", text_of(node)))
        case "command_substitution":
            text = text_of(node).lstrip("$ ")
            return text.startswith("`") and bool(re.search(r"[`\\]", text[1:-1]))
        case "word" | "regex" | "string_content" | "extglob_pattern":
            unescaped = re.sub(r"\\.", "_", text_of(node).replace("\\\n", ""))
            return bool(re.search(r"`|\$\(|\n" if node.type == "word" else r"`|\$\(", unescaped))
    return node.type == "heredoc_redirect"


def _lift(written: bytes, skipped: set[int]) -> tuple[bytes, dict[int, _Lifted]]:
    if b"<<" not in written:
        return written, {}
    starts: dict[bytes, list[int]] = {}
    for line in re.finditer(rb"^\t*+(.*)", written, re.MULTILINE):
        starts.setdefault(line[1], []).append(line.start())
    source, lifted = bytearray(written), dict[int, _Lifted]()
    at = line_end = body = 0
    for _ in range(_MOST_DOCUMENTS):
        opener = _OPENER.search(written, at)
        if opener and line_end <= opener.start() < body:
            opener = _OPENER.search(written, body)
        if not opener:
            break
        at = opener.end()
        if opener.start() >= line_end:
            if not (rest := _REST_OF_LINE.match(written, at)):
                continue
            line_end = body = rest.end()
        delimiter = _QUOTING.sub(lambda part: part[part.lastindex or 0], opener[2])
        ends = starts.get(delimiter, [])
        end = next((end for end in ends[bisect_left(ends, body) :] if opener[1] or written[end] != ord("\t")), None)
        if end is None or not delimiter or opener.start() in skipped:
            continue
        text, expands = written[body:end], delimiter == opener[2]
        _check_end(text, delimiter, expands)
        lifted[opener.start()] = _Lifted(Document(text.decode(), expands), line_end - 1)
        source[opener.start() : at] = b"<_".ljust(at - opener.start())
        after = written.index(delimiter, end) + len(delimiter)
        source[body:after] = b" " * (after - body)
        body = after + 1
    return bytes(source), lifted


def _check_end(text: bytes, delimiter: bytes, expands: bool) -> None:
    """Bash joins continued lines before it looks for the delimiter, and within `$(` it also stops at `END)`."""
    lines = [line.lstrip(b"\t") for line in (text.replace(b"\\\n", b"") if expands else text).split(b"\n")]
    joined = expands and b"\\\n" in text and (lines[-1] or delimiter in lines or b"\\\\\n" in text)
    if joined or any(line.startswith(delimiter) and b")" in line for line in lines):
        raise unreadable()


def _mistaken(root: "Node", lifted: dict[int, _Lifted]) -> Iterator[int]:
    """The lifted documents that are no redirection, or whose line does not end where it seemed to."""
    redirections, spans, pending = set(), [], [root] if lifted else []
    while pending:
        node = pending.pop()
        pending += reversed(node.children)
        if node.type == "file_redirect":
            redirections.add(next(child.start_byte for child in node.children if not child.is_named))
        elif node.type in _ENCLOSES or node.type in _SUBSTITUTES:
            spans.append((node.start_byte, node.end_byte, node.child_count and node.children[0].type == "`"))
    for at, (_, line_end) in lifted.items():
        around = [[span for span in spans if span[0] <= place < span[1]] for place in (at, line_end)]
        if at not in redirections or around[0] != around[1] or any(backticks for *_, backticks in around[0]):
            yield at


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _parse(source: bytes) -> "Node":
    """Recovering from syntax errors takes quadratic time, so a long command is first tried with reading rationed."""
    from tree_sitter import Parser

    ration = _MOST_REREADS * len(source)

    def read(offset: int, _: object) -> bytes:
        nonlocal ration
        ration -= _PIECE
        return source[offset : offset + _PIECE] if ration > 0 else b""

    if len(source) > 4 * _PIECE:
        Parser(_bash()).parse(read)
        if ration <= 0:
            raise unreadable()
    return Parser(_bash()).parse(source).root_node
