"""The values that a rule could read, as a table: one CEL expression to a column, one recorded call to a row.

Row 0 is the witness. Its shape decides which columns there are, since a repair has to say something about it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import combinations, islice, permutations, product
from typing import NamedTuple

import orjson

from grbl_runtime.guards.helpers import network
from grbl_runtime.learning.incidents.episodes import Earlier, Scene
from grbl_runtime.learning.repairs.quoting import SHARED_BY, personal, plain, shared
from grbl_runtime.values import Json

MAX_LOOKUPS = 24
MAX_PER_SOURCE = 60
MAX_DEPTH = 4
MAX_ORDERED = 8
CONSENT = r"(?i)\b(yes|confirm(ed)?|go ahead|proceed)\b"

_RESERVED = "as break const continue else false for function if import in let loop namespace null package return true"
_NOT_FIELDS = frozenset([*_RESERVED.split(), "var", "void", "while"])
_TYPE_NAMES = {dict: "map", list: "list", str: "string", bool: "bool"}
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?")


class Lookup(NamedTuple):
    """Earlier calls of a tool, or those whose arguments match the present call's: pairs of (theirs, ours)."""

    tool: str
    match: tuple[tuple[str, str], ...] = ()

    def cel(self, function: str) -> str:
        pairs = ", ".join(f"{literal(theirs)}: {select('args', ours)}" for theirs, ours in self.match)
        return f"{function}({literal(self.tool)}{f', {{{pairs}}}' if pairs else ''})"

    @property
    def words(self) -> str:
        return self.tool + (f" for this {' and '.join(ours for _, ours in self.match)}" if self.match else "")

    def among(self, scene: Scene) -> list[Earlier] | None:
        """None if the call lacks an argument to match on."""
        wanted = [(theirs, scene.args.get(ours)) for theirs, ours in self.match]
        if any(value is None for _, value in wanted):
            return None
        return [e for e in scene.history if e.tool == self.tool and all(e.args.get(k) == v for k, v in wanted)]


@dataclass(frozen=True, eq=False, slots=True)
class Column:
    cel: str
    words: str
    values: list[Json]
    """None where a guard fails."""
    cost: float = 0
    """How far-fetched it is, in nats."""
    guards: tuple[str, ...] = ()
    """What must hold before it can be read. Only those that some recorded call needs are there."""
    field: str = ""
    lookup: Lookup | None = None
    """The result that it comes from."""
    step: Lookup | None = None
    """The call that would change its value."""
    over: str | None = None
    """If set, `cel` is about `item`, each member of this list, and each value is a list."""
    parent: Column | None = None
    role: str = "value"
    """An "argument" is the model's choice. A "step" and "consent" say whether something has happened.
    A "ratio" is only ever bounded, and a "remainder" only ever compared."""

    def derive(self, cel: str, words: str, compute: Callable[[Json], Json], cost: float = 0.3) -> Column:
        values = [None if value is None else compute(value) for value in self.values]
        return replace(self, cel=cel, words=words, values=values, cost=self.cost + cost, field="", parent=None)


def literal(value: Json) -> str:
    return orjson.dumps(value).decode()


def select(cel: str, key: str) -> str:
    return f"{cel}.{key}" if _dotted(key) else f"{cel}[{literal(key)}]"


def is_number(value: Json) -> bool:
    return type(value) is int or type(value) is float


def is_moment(value: Json) -> bool:
    return type(value) is str and _MOMENT.fullmatch(value) is not None


class Table:
    """`owners` says whose call each row is. Without `clocked`, rows do not know the time at which they were made."""

    def __init__(self, scenes: Sequence[Scene], owners: Sequence[str], *, clocked: bool) -> None:
        self.scenes, self.owners, self._clocked = scenes, owners, clocked
        self._keys: list[Column] = []
        arguments = self._expand(Column("args", "", [dict(scene.args) for scene in scenes], role="argument"))
        self._keys = [c for c in arguments if type(c.values[0]) in (str, int) and c.field and not c.over]
        self.columns = [*arguments, *self._products(arguments), *self._circumstances()]
        lookups = self._lookups()
        for lookup in lookups:
            self.columns += self._looked_up(lookup)
        tools = [lookup.tool for lookup in lookups if not lookup.match]
        self.columns += [*self._shares(), *self._remainders(), *self._orders(tools)]

    def _circumstances(self) -> Iterator[Column]:
        scenes, consent = self.scenes, re.compile(CONSENT)
        yield from self._expand(Column("attrs", "", [dict(scene.attrs) for scene in scenes], 0.2))
        yield _typed(Column("context", "the context", [scene.context for scene in scenes], 0.2), nullable=True)
        yield _typed(Column("principal", "the principal", [s.principal for s in scenes], field="user"), nullable=True)
        yield Column("exposed", "untrusted content has been seen", [scene.exposed for scene in scenes], 0.5)
        agreed = [consent.search(scene.said) is not None for scene in scenes]
        yield Column(f"last_said().matches(r'{CONSENT}')", "the user has just agreed", agreed, 0.7, role="consent")

    def _lookups(self) -> list[Lookup]:
        uses: Counter[Lookup] = Counter()
        keys = {column.field for column in self._keys if column.parent and column.parent.cel == "args"}
        for row, scene in enumerate(self.scenes[:: max(1, len(self.scenes) // 400)]):
            found: dict[Lookup, None] = {}
            ours = [(name, value) for name, value in scene.args.items() if name in keys]
            for earlier in scene.history:
                pairs = [(k, name) for k, v in earlier.args.items() for name, value in ours if v == value and plain(k)]
                same = tuple(pair for pair in pairs if pair[0] == pair[1])
                found |= dict.fromkeys(Lookup(earlier.tool, m) for m in ((), same, *((pair,) for pair in pairs)))
            for lookup in found:
                uses[lookup] += len(self.scenes) if row == 0 else 1
        return [lookup for lookup, count in uses.most_common(MAX_LOOKUPS) if count >= SHARED_BY]

    def _looked_up(self, lookup: Lookup) -> Iterator[Column]:
        found = [lookup.among(scene) for scene in self.scenes]
        guards = tuple(_has("args", ours) for _, ours in lookup.match) if None in found else ()
        # Where the record cannot tell them apart, a lookup of this very thing beats a lookup of anything.
        cost = 0.4 if not lookup.match else 0.1 * len(lookup.match)
        base = Column("", "", found, cost, guards)
        done = base.derive(lookup.cel("succeeded"), lookup.words, lambda steps: any(s.ok for s in steps), 0)
        yield replace(done, role="step", step=lookup)
        yield base.derive(lookup.cel("times_called"), f"the number of earlier calls of {lookup.words}", len, 0.5)
        result = base.derive(lookup.cel("last_result"), f"the result of {lookup.words}", _last_result, 0.1)
        if result.values[0] is not None:
            yield from self._expand(replace(result, guards=(*guards, done.cel), lookup=lookup))
        sent = base.derive(lookup.cel("last_args"), f"the last call of {lookup.words}", _last_args, 1)
        if sent.values[0] is not None:
            yield from self._expand(replace(sent, guards=(*guards, lookup.cel("called"))))

    def _orders(self, tools: list[str]) -> Iterator[Column]:
        """Whether one tool has been called since another last succeeded: an edit since the tests ran."""
        for tool, other in permutations(tools[:MAX_ORDERED], 2):
            if _called_since(self.scenes[0].history, tool, other):
                values = [_called_since(scene.history, tool, other) for scene in self.scenes]
                cel = f"called_since({literal(tool)}, {literal(other)})"
                yield Column(cel, f"{tool} has been called since {other}", values, 1.2, step=Lookup(other))

    def _expand(self, root: Column) -> list[Column]:
        """The column and those within it, breadth first, so that a large value loses its depths."""
        columns, level = [], [_typed(root)]
        for _ in range(MAX_DEPTH + 1):
            columns += level
            inner = (child for column in level if not column.over for child in self._within(column))
            level = list(islice(inner, MAX_PER_SOURCE - len(columns)))
        return columns

    def _within(self, column: Column) -> Iterator[Column]:
        value = column.values[0]
        if type(value) is dict:
            yield from self._fields(column)
        elif type(value) is list:
            yield column.derive(f"size({column.cel})", f"the number of {column.words}", len)
            yield from self._items(column)
        elif type(value) is str and column.field:
            yield from _parts(column)
        if is_moment(value) and self._clocked:
            yield self._age(column)

    def _fields(self, column: Column) -> Iterator[Column]:
        for key in self._keys:
            if key.values[0] in column.values[0] and not plain(str(key.values[0])):
                rows = zip(column.values, key.values, strict=True)
                values = [value.get(name) if value else None for value, name in rows]
                guards = (*column.guards, *key.guards, f"{key.cel} in {column.cel}")
                yield _child(column, f"{column.cel}[{key.cel}]", f"this {key.words}", values, guards)
        for name in shared((value or () for value in column.values), self.owners):
            values = [value.get(name) if value else None for value in column.values]
            guards = column.guards
            if any(value is not None and name not in value for value in column.values):
                guards += (_has(column.cel, name),)
            nullable = any(value and name in value and value[name] is None for value in column.values)
            child = _child(column, select(column.cel, name), name, values, guards, nullable)
            yield replace(child, field=name, parent=column)

    def _items(self, column: Column) -> Iterator[Column]:
        members = [item for value in column.values if value for item in value]
        if not all(type(item) is dict for item in members):
            items = replace(column, cel="item", over=column.cel, cost=column.cost + 0.3, parent=None)
            yield items
            if column.role == "argument" and column.values[0] and all(type(item) is str for item in members):
                yield from _parts(items)
            return
        for name in shared((value[0] if value else () for value in column.values), self.owners):
            if not all(name in item for item in members):
                continue
            field = column.derive(select("item", name), f"{name} in {column.words}", _each(name))
            yield replace(field, over=column.cel, field=name)
            for key in self._keys:
                if key.values[0] in field.values[0] and column.role != "argument" and personal(name):
                    rows = zip(column.values, key.values, strict=True)
                    values = [next((item for item in value or () if item[name] == id), None) for value, id in rows]
                    test = f"(item, {field.cel} == {key.cel})"
                    guards = (*column.guards, *key.guards, f"{column.cel}.exists{test}")
                    yield _child(column, f"{column.cel}.filter{test}[0]", f"this {key.words}", values, guards)

    def _age(self, column: Column) -> Column:
        text = column.values[0]
        ending = "T00:00:00Z" if len(text) == 10 else "" if re.search(r"Z|[+-]\d\d:\d\d$", text) else "Z"
        hours: list[Json] = [None] * len(self.scenes)
        for row, (value, scene) in enumerate(zip(column.values, self.scenes, strict=True)):
            with suppress(TypeError, ValueError):
                hours[row] = int((scene.at - datetime.fromisoformat(value + ending).timestamp()) / 3600)
        cel = f"(now - timestamp({column.cel}{f' + {literal(ending)}' if ending else ''})).getHours()"
        return replace(column.derive(cel, f"the age in hours of {column.words}", str), values=hours)

    def _products(self, arguments: list[Column]) -> Iterator[Column]:
        for a, b in combinations(_quantities(arguments)[:4], 2):
            values = [None if x is None or y is None else x * y for x, y in zip(a.values, b.values, strict=True)]
            cel = f"double({a.cel}) * double({b.cel})"
            yield Column(cel, f"{a.words} times {b.words}", values, 1.5, a.guards + b.guards, role="argument")

    def _shares(self) -> Iterator[Column]:
        """An argument as a share of a number that was looked up: a discount of a price, a dose by weight."""
        numbers = _quantities(self.columns)
        wholes = [c for c in numbers if c.lookup and all(value is None or value > 0 for value in c.values)]
        for a, b in product([c for c in numbers if c.role == "argument"][:3], sorted(wholes, key=lambda c: c.cost)[:8]):
            values = [None if x is None or y is None else x / y for x, y in zip(a.values, b.values, strict=True)]
            cel, words = f"double({a.cel}) / double({b.cel})", f"{a.words} divided by {b.words}"
            yield Column(cel, words, values, 1.5 + b.cost, a.guards + b.guards, lookup=b.lookup, role="ratio")

    def _remainders(self) -> Iterator[Column]:
        """What is left of a whole that was looked up: a total less what was refunded, a quota less what is used."""
        numbers = sorted((c for c in _quantities(self.columns) if c.lookup and not c.over), key=lambda c: c.cost)
        for whole, part in permutations(numbers[:8], 2):
            values = [None if x is None or y is None else x - y for x, y in zip(whole.values, part.values, strict=True)]
            if whole.parent is part.parent and all(value is None or value >= 0 for value in values):
                cel, words = f"double({whole.cel}) - double({part.cel})", f"{whole.field} less {part.words}"
                guards = whole.guards + part.guards
                yield Column(cel, words, values, 0.7 + whole.cost, guards, lookup=whole.lookup, role="remainder")


def _quantities(columns: list[Column]) -> list[Column]:
    return [c for c in columns if is_number(c.values[0]) and c.field and not personal(c.field)]


def _child(
    parent: Column, cel: str, name: str, values: list[Json], guards: tuple[str, ...], nullable: bool = False
) -> Column:
    words = f"{name} in {parent.words}" if parent.words else name
    child = Column(cel, words, values, parent.cost + 0.1, guards, lookup=parent.lookup, role=parent.role)
    return _typed(child, nullable=nullable)


def _typed(column: Column, *, nullable: bool = False) -> Column:
    """Keep the values of the witness's type, behind a guard if others were seen."""
    kind = type(column.values[0])
    kinds = (int, float) if kind in (int, float) else (kind,)
    if column.values[0] is not None and any(v is not None and type(v) not in kinds for v in column.values):
        test = f"== {_TYPE_NAMES[kind]}" if kind in _TYPE_NAMES else "in [int, double]"
        values = [value if type(value) in kinds else None for value in column.values]
        return replace(column, values=values, guards=(*column.guards, f"type({column.cel}) {test}"))
    if nullable and None in column.values:
        return replace(column, guards=(*column.guards, f"{column.cel} != null"))
    return column


def _parts(column: Column) -> Iterator[Column]:
    """What can be read out of a text, or out of each in a list: a mail domain, a host or a number."""
    text = column.values[0][0] if column.over else column.values[0]
    readers: dict[str, tuple[bool, str, Callable[[str], Json]]] = {
        "domain": ("@" in text and "/" not in text, "the domain of ", network.domain),
        "host": ("://" in text, "the host of ", network.host),
        "double": (re.fullmatch(r"-?\d{1,9}(\.\d+)?", text) is not None and not personal(column.field), "", float),
    }
    for function, (applies, words, read) in readers.items():
        if applies:
            with suppress(ValueError):  # One recorded value that it cannot read rules the whole column out.
                each = (lambda items, read=read: [*map(read, items)]) if column.over else read
                yield column.derive(f"{function}({column.cel})", words + column.words, each, 0)


def _has(cel: str, key: str) -> str:
    return f"has({cel}.{key})" if _dotted(key) else f"{literal(key)} in {cel}"


def _dotted(key: str) -> bool:
    return key.isascii() and key.isidentifier() and key not in _NOT_FIELDS


def _each(name: str) -> Callable[[Json], Json]:
    return lambda items: [item[name] for item in items]


def _last_result(steps: list[Earlier]) -> Json:
    return next((step.result for step in reversed(steps) if step.ok), None)


def _called_since(history: Sequence[Earlier], tool: str, other: str) -> bool:
    return next((e.tool for e in reversed(history) if e.tool == tool or (e.tool == other and e.ok)), None) == tool


def _last_args(steps: list[Earlier]) -> Json:
    return steps[-1].args if steps else None
