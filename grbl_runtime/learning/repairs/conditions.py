"""The simple conditions that hold for the witness, each with the rows in which it holds too.

A set of rows is an integer, with a bit for each, so that a conjunction is one `&`. Row 0 is the witness, so
`rows & 1` asks whether a condition holds for it.
"""

import math
import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

from grbl_runtime.learning.repairs.columns import Column, Table, is_moment, is_number, literal
from grbl_runtime.learning.repairs.quoting import SYMBOL, personal, shared
from grbl_runtime.values import Json

MAX_CATEGORIES = 30
MAX_COMPARED = 12
_TOKEN = re.compile(rf"-{{0,2}}[A-Za-z]{{2,20}}|{SYMBOL}")
_PREFIXES = [re.compile(rf"/?(?:[A-Za-z]{{2,20}}/){{{folders}}}[A-Za-z]{{2,20}}[/_:. -]") for folders in range(3)]
_OPERATORS: dict[str, tuple[Callable[[Json, Json], bool], str]] = {
    ">": (operator.gt, "is above"),
    ">=": (operator.ge, "is at least"),
    "<": (operator.lt, "is below"),
    "<=": (operator.le, "is at most"),
    "!=": (operator.ne, "differs from"),
    "==": (operator.eq, "equals"),
}


class Atom(NamedTuple):
    cel: str
    words: str
    rows: int
    cost: float
    """The evidence, in nats, that it takes to believe in it. Whatever had more ways to fit by chance costs more."""
    columns: tuple[Column, ...]
    bound: float | None = None


@dataclass(frozen=True, slots=True)
class Categories:
    """A column's quotable values, from which the search picks a set."""

    column: Column
    rows: dict[str, int]
    present: int

    def among(self, values: Sequence[str]) -> Atom:
        return self._atom(values, False, self._union(values))

    def outside(self, values: Sequence[str]) -> Atom:
        column = self.column
        if not column.over:
            return self._atom(values, True, self.present & ~self._union(values))
        return self._atom(values, True, rows_where(any(x not in values for x in v or ()) for v in column.values))

    def _union(self, values: Sequence[str]) -> int:
        return reduce(operator.or_, (self.rows[value] for value in values), 0)

    def _atom(self, values: Sequence[str], negated: bool, rows: int) -> Atom:
        cel, names = self.column.cel, [literal(value) for value in sorted(values)]
        if len(names) == 1:
            test = f"{cel} {'!=' if negated else '=='} {names[0]}"
        else:
            test = f"!({cel} in [{', '.join(names)}])" if negated else f"{cel} in [{', '.join(names)}]"
        words = f"is {'not ' if negated else ''}{' or '.join(names)}"
        # The witness supplies one member of a set. The others are a choice, and a wide choice can fit anything.
        choices = math.comb(len(self.rows), len(names)) if negated else math.comb(len(self.rows) - 1, len(names) - 1)
        return _atom(self.column, test, words, rows, 2 + math.log(choices) + 0.3 * (len(names) > 1) + 0.5 * negated)


def rows_where(truths: Iterable[object]) -> int:
    """The set of the rows that are true, read from a string of the ASCII digits 1 and 0."""
    return int(bytes([49 if truth else 48 for truth in truths])[::-1], 2)


def families(table: Table, bad: int) -> Iterator[list[Atom] | Categories]:
    """Groups of alternatives, of which a conjunction needs at most one each. `bad` are the rows that went wrong."""
    for column in table.columns:
        yield from ([atom] for atom in _presence(column))
        values = column.values[0] if column.over else [column.values[0]]
        kinds = {type(x) for v in column.values for x in v or ()} if column.over else {type(values[0])}
        if not values or column.role == "remainder":
            continue
        if kinds == {bool}:
            yield [_truth(column, truth) for truth in {*values}]
        elif kinds <= {int, float} and not personal(column.field):
            yield thresholds(column, bad, (">", ">="))
            yield thresholds(column, bad, ("<", "<="))
        elif kinds == {str}:
            yield from _texts(column, table.owners)
    chosen = [c for c in table.columns if c.role == "argument" or c.cel.startswith(("principal", "attrs"))]
    chosen = [column for column in chosen if is_number(column.values[0]) or type(column.values[0]) is str]
    for n, left in enumerate(chosen[:MAX_COMPARED]):
        for right in table.columns:
            if right not in chosen[: n + 1] and right.values[0] is not None and right.role != "ratio":
                yield list(_relations(left, right))


def thresholds(column: Column, bad: int, signs: Sequence[str]) -> list[Atom]:
    """Bounds at round numbers, the widest first."""
    upward = ">" in signs
    values = [(max if upward else min)(v) if v else None for v in column.values] if column.over else column.values
    order = sorted((value, row) for row, value in enumerate(values) if value is not None)
    ranked = [value for value, _ in order]
    # below[n] is the set of the n rows with the lowest values.
    below = list(accumulate((1 << row for _, row in order), operator.or_, initial=0))
    edges = [at for at, (_, row) in enumerate(order) if bad >> row & 1]
    edges = edges[:: len(edges) // 60 + 1]
    near = {value for at in edges for value in ranked[max(0, at - 1) : at + 2]}
    atoms: dict[int, Atom] = {}
    for cut, digits in sorted(_cuts(ranked, near).items(), reverse=not upward):
        for sign in signs:
            test, words = _OPERATORS[sign]
            if not test(values[0], cut):
                continue
            under = below[(bisect_right if sign in (">", "<=") else bisect_left)(ranked, cut)]
            rows = below[-1] ^ under if upward else under
            cost = 2.6 + 0.7 * digits + 0.05 * ("=" in sign)
            if rows not in atoms or cost + column.cost < atoms[rows].cost:
                cel = f"{column.cel} {sign} {float(cut) if _double(column) else cut}"
                atoms[rows] = _atom(column, cel, f"{words} {cut}", rows, cost)._replace(bound=cut)
    return list(atoms.values())


def _cuts(ranked: list[float], near: set[float]) -> dict[float, int]:
    """Round numbers across the range, and finer ones near the failures, each with its significant digits."""
    cuts: dict[float, int] = {float(f"{value:.{digits - 1}e}"): digits for digits in (3, 2) for value in near}
    sizes = [math.floor(math.log10(abs(value))) for value in ranked if value] or [0]
    for size in range(max(min(sizes) - 1, max(sizes) - 9), max(sizes) + 2):
        cuts |= {float(f"{digit}e{size}"): 1 for digit in range(-9, 10)}
    whole = all(value == int(value) for value in ranked)
    cuts[0.0] = 0
    usable = (cut for cut in cuts if ranked[0] <= cut <= ranked[-1] and abs(cut) < 1e15)
    return {int(cut) if cut.is_integer() else cut: cuts[cut] for cut in usable if cut.is_integer() or not whole}


def _double(column: Column) -> bool:
    """CEL compares a decimal with an integer only if the type of one is unknown until the call."""
    return column.cel.startswith("double(")


def _atom(column: Column, test: str, words: str, rows: int, cost: float) -> Atom:
    cel, some = (f"{column.over}.exists(item, {test})", "some ") if column.over else (test, "")
    return Atom(cel, f"{some}{column.words} {words}", rows, cost + column.cost, (column,))


def _truth(column: Column, truth: bool) -> Atom:
    rows = rows_where(truth in (v or ()) if column.over else v is truth for v in column.values)
    if column.field or column.over or column.lookup:
        return _atom(column, f"{column.cel} == {literal(truth)}", f"is {literal(truth)}", rows, 2)
    words = f"{column.words} has succeeded" if column.role == "step" else column.words
    cel, words = (column.cel, words) if truth else (f"!{column.cel}", words.replace(" has ", " has not ", 1))
    return Atom(cel, words, rows, 1.5 + column.cost, (column,))


def _presence(column: Column) -> Iterator[Atom]:
    parent = column.parent
    if parent and (own := " && ".join(column.guards[len(parent.guards) :])):
        present = rows_where(value is not None for value in column.values)
        if present & 1:
            yield Atom(own, f"{column.words} is given", present, 2.2 + column.cost, (parent,))
        else:
            rows = rows_where(value is not None for value in parent.values) & ~present
            absent = f"!{own}" if re.fullmatch(r"has\([^&]*\)", own) else f"!({own})"
            yield Atom(absent, f"{column.words} is missing", rows, 2.2 + column.cost, (parent,))


def _texts(column: Column, owners: Sequence[str]) -> Iterator[list[Atom] | Categories]:
    texts: list[list[str]] = [v or [] if column.over else [] if v is None else [v] for v in column.values]
    present = rows_where(texts)
    common = [] if personal(column.field) else shared(texts, owners)[:MAX_CATEGORIES]
    if common:
        yield Categories(column, {value: rows_where(value in text for text in texts) for value in common}, present)
    if column.over or (column.role != "argument" and column.field) or column.cel == "principal":
        return
    if common and all(text[0] in common for text in texts if text):
        return
    if not personal(column.field) or column.field.lower().endswith("id"):
        yield from _wording(column, texts, owners)


def _wording(column: Column, texts: list[list[str]], owners: Sequence[str]) -> Iterator[list[Atom]]:
    """Free text: how it starts, and the words in it. Each row has one text, or none."""
    present = rows_where(texts)
    starts = [[found[0] for prefix in _PREFIXES if text and (found := prefix.match(text[0]))] for text in texts]
    tokens = [{*_TOKEN.findall(text[0][:2000])} if text else set() for text in texts]
    for function, verb, pieces in ("startsWith", "start with", starts), ("contains", "contain", tokens):
        usable = [piece for piece in shared(pieces, owners) if not piece.istitle()]
        for piece in dict.fromkeys([*[piece for piece in usable if piece in pieces[0]][:24], *usable[:8]]):
            found_in = str.startswith if function == "startsWith" else str.__contains__
            rows = rows_where(text and found_in(text[0], piece) for text in texts)
            test, cost = f"{column.cel}.{function}({literal(piece)})", 3.5 + (function == "contains")
            if rows & 1:
                yield [_atom(column, test, f"does {verb} {literal(piece)}", rows, cost)]
            else:
                yield [_atom(column, f"!{test}", f"does not {verb} {literal(piece)}", present & ~rows, cost)]


def _relations(left: Column, right: Column) -> Iterator[Atom]:
    a, b, cost = left.values[0], right.values[0], 2.4 + left.cost + right.cost
    pairs = list(zip(left.values, right.values, strict=True))
    if right.over or (type(b) is dict and type(a) is str and right.cel != "args"):
        yield from _membership(left, right, pairs, cost)
        return
    ordered = (is_number(a) and is_number(b) and not personal(left.field)) or (is_moment(a) and is_moment(b))
    if not (ordered or (type(a) is type(b) and any(x == y and x is not None for x, y in pairs))):
        return
    for sign, (test, words) in _OPERATORS.items():
        if (ordered or sign in ("==", "!=")) and test(a, b):
            rows = rows_where(x is not None and y is not None and test(x, y) for x, y in pairs)
            cast = _double(left) or _double(right)
            cel = f" {sign} ".join(f"double({c.cel})" if cast and not _double(c) else c.cel for c in (left, right))
            extra = 0.05 * ("=" in sign)
            yield Atom(cel, f"{left.words} {words} {right.words}", rows, cost + extra, (left, right))


def _membership(left: Column, right: Column, pairs: list[tuple[Json, Json]], cost: float) -> Iterator[Atom]:
    """Whether `left` is among the items of a list, or the keys of a map."""
    members = right.over or right.cel
    if right.over and right.cel != "item":
        members += f".map(item, {right.cel})"
    inside = rows_where(x is not None and y is not None and x in y for x, y in pairs)
    if inside & 1:
        yield Atom(f"{left.cel} in {members}", f"{left.words} is among {right.words}", inside, cost, (left, right))
    elif inside:
        rows = rows_where(x is not None and y is not None for x, y in pairs) & ~inside
        words = f"{left.words} is not among {right.words}"
        yield Atom(f"!({left.cel} in {members})", words, rows, cost, (left, right))
