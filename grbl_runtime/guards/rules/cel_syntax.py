"""What an expression reads and compares, found from its tokens. The engine does not expose its syntax tree."""

import re
from collections.abc import Container, Iterable
from typing import NamedTuple, Self

_STRING = r"""[bB]?[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"\n]*"|'[^'\n]*')|[bB]?(?:\"\"\"(?:\\.|[^\\])*?\"\"\"|'''(?:\\.|[^\\])*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"""  # noqa: E501
_TOKEN = re.compile(rf"//[^\n]*|({_STRING}|\d[\w.]*|\w+|[=!<>]=|&&|\|\||\S)", re.DOTALL)
_BEFORE_OPERAND = {"", "(", "&&", "||", "?", ":", ",", "["}
_AFTER_OPERAND = {"", ")", "&&", "||", "?", ":", ",", "]"}


def renamed(source: str, function: str, name: str) -> str:
    """The source with another name in every call of `function`."""
    if function not in source:
        return source
    return _TOKEN.sub(lambda m: name if m[0] == function and source.startswith("(", m.end()) else m[0], source)


class Comparison(NamedTuple):
    """An argument that is tested for equality or membership, and against what."""

    path: tuple[str, ...]
    kinds: frozenset[type]
    table: str | None
    """The entry of `values` that it is compared with."""


class Syntax(NamedTuple):
    reads: dict[str, frozenset[str] | None]
    """Each variable, with the keys read from it; None if it is used whole."""
    functions: frozenset[str]
    patterns: tuple[str, ...]
    """The source of each pattern of `matches` that is a literal or comes from `values`."""
    comparisons: tuple[Comparison, ...]

    @classmethod
    def of(cls, source: str, variables: Container[str]) -> Self:
        tokens = ["", "", *filter(None, _TOKEN.findall(source)), "", "", "", ""]
        reads: dict[str, frozenset[str] | None] = {}
        functions, patterns, comparisons = set(), [], []
        for at, token in enumerate(tokens):
            if not token.isidentifier():
                continue
            if tokens[at + 1] == "(":
                functions.add(token)
                if token == "matches":
                    patterns += _fixed_pattern(tokens, at + 1)
            elif token in variables and not _selected(tokens, at):
                path, end = _path(tokens, at)
                _note(reads, token, frozenset(path[1:2]) or None)
                if token == "args" and len(path) > 1:
                    comparisons += _compared(tokens, path, at, end)
        # An author who tests types has taken charge of them.
        return cls(reads, frozenset(functions), tuple(patterns), () if "type" in functions else _merged(comparisons))

    @classmethod
    def union(cls, parts: Iterable[Self]) -> Self:
        reads: dict[str, frozenset[str] | None] = {}
        functions: set[str] = set()
        comparisons: dict[Comparison, None] = {}
        for part in parts:
            for name, keys in part.reads.items():
                _note(reads, name, keys)
            functions |= part.functions
            comparisons |= dict.fromkeys(part.comparisons)
        return cls(reads, frozenset(functions), (), tuple(comparisons))


def _note(reads: dict[str, frozenset[str] | None], name: str, keys: frozenset[str] | None) -> None:
    known = reads.get(name, frozenset())
    reads[name] = None if known is None or keys is None else known | keys


def _selected(tokens: list[str], at: int) -> bool:
    """Is this name a field of something else? A dot with nothing before it only marks a global name."""
    dot = at - 1 - (tokens[at - 1] == "?")
    before = tokens[dot - 1]
    return tokens[dot] == "." and before != "in" and (before.isidentifier() or before in (")", "]", "}"))


def _path(tokens: list[str], at: int) -> tuple[tuple[str, ...], int]:
    """The chain of field names that starts here, and the position after it."""
    path, end = [tokens[at]], at + 1
    while True:
        name = end + 1 + (tokens[end + 1] == "?")
        if tokens[end] == "." and tokens[name].isidentifier() and tokens[name + 1] != "(":
            path.append(tokens[name])
            end = name + 1
        elif tokens[end] == "[" and re.fullmatch(r"""(["'])[^"'\\]+\1""", tokens[end + 1]) and tokens[end + 2] == "]":
            path.append(tokens[end + 1][1:-1])
            end += 3
        else:
            return tuple(path), end


def _fixed_pattern(tokens: list[str], opening: int) -> list[str]:
    """The last argument of the call whose bracket opens here, if it is known before any call is made."""
    depth, start = 0, opening + 1
    for at in range(opening, len(tokens)):
        depth += (tokens[at] in ("(", "[", "{")) - (tokens[at] in (")", "]", "}"))
        if depth == 1 and tokens[at] == ",":
            start = at + 1
        elif depth == 0:
            end = _path(tokens, start)[1] if tokens[start] == "values" else start + (_kinds(tokens[start]) == {str})
            return ["".join(tokens[start:at])] if start < end == at else []
    return []


def _compared(tokens: list[str], path: tuple[str, ...], start: int, end: int) -> list[Comparison]:
    operator, kinds, table, after = tokens[end], _kinds(tokens[end + 1]), None, end + 2
    if tokens[start - 1] in ("==", "!=") and operator in _AFTER_OPERAND and tokens[start - 3] in _BEFORE_OPERAND:
        kinds = _kinds(tokens[start - 2])
        return [Comparison(path, kinds, None)] if kinds else []
    if operator not in ("==", "!=", "in") or tokens[start - 1] not in _BEFORE_OPERAND:
        return []
    if tokens[end + 1] == "values":
        other, after = _path(tokens, end + 1)
        table = other[1] if len(other) == 2 else None
    elif operator == "in" and tokens[end + 1] == "[":
        after = end + 2
        while (item := _kinds(tokens[after])) and tokens[after + 1] in (",", "]"):
            kinds, after = kinds | item, after + 2
        if tokens[after - 1] != "]":
            return []
    return [Comparison(path, kinds, table)] if (kinds or table) and tokens[after] in _AFTER_OPERAND else []


def _kinds(literal: str) -> frozenset[type]:
    if literal in ("true", "false"):
        return frozenset({bool})
    if literal[:1].isdigit():
        return frozenset({int, float})
    return frozenset({str} if literal[-1:] in ("'", '"') else ())


def _merged(comparisons: list[Comparison]) -> tuple[Comparison, ...]:
    """An argument that one rule compares with literals of several types may have any of them."""
    kinds: dict[tuple[str, ...], frozenset[type]] = {}
    for comparison in comparisons:
        kinds[comparison.path] = kinds.get(comparison.path, frozenset()) | comparison.kinds
    return tuple(dict.fromkeys(Comparison(path, kinds[path], table) for path, _, table in comparisons))
