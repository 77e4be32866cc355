"""What vouching needs to know about a SQL text, whose dialect is not known."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from sqlglot import exp

from grbl_runtime.guards.helpers.sql.parsing import parse_in_any_dialect
from grbl_runtime.guards.helpers.sql.summary import actions_of, summarise

_MOST_TABLES = 8


class Change(NamedTuple):
    """An INSERT, UPDATE or DELETE on one table."""

    table: str
    deletes: bool
    picked_by: tuple[tuple[str, str], ...] = ()
    """Each column that its WHERE compares with a literal, and that literal."""


class Statement(NamedTuple):
    effect: Literal["read", "write", "unknown"]
    literals: tuple[str | int | float, ...] = ()
    changes: tuple[Change, ...] = ()
    bounded: bool = False
    """Its literals say all that it does: it inserts listed values, or changes rows picked by `column = literal`."""
    switched: tuple[str, ...] = ()
    """The columns that it sets to TRUE, FALSE, NULL or an empty text, or into which it inserts TRUE."""


def statement_of(text: str) -> Statement:
    try:
        statements = parse_in_any_dialect(text)
        literals = tuple(_value(node) for each in statements for node in each.find_all(exp.Literal, bfs=False))
    except ValueError:
        return Statement("unknown")
    actions, _, risks, unknown_functions = summarise(statements, "postgres")  # It reads the most into a field.
    changes = tuple(change for statement in statements for change in _changes(statement))
    if unknown_functions or "unsafe-function" in risks or "other" in actions:
        return Statement("unknown", literals, changes)
    if actions == {"select"}:
        return Statement("read", literals)
    bounded = actions <= {"insert", "update", "delete"} and all(map(_is_bounded, statements))
    bounded &= len({change.table for change in changes}) <= _MOST_TABLES
    switched = tuple(column for statement in statements if bounded for column in _switched(statement))
    return Statement("write", literals, changes, bounded, switched)


def _changes(statement: exp.Expr) -> Iterator[Change]:
    for node in statement.find_all(exp.Insert, exp.Update, exp.Delete):
        where = node.args.get("where")
        tests = filter(_picks_rows, where.find_all(exp.EQ, exp.In)) if where else ()
        picked_by = tuple((test.this.name, value.name) for test in tests for value in test.find_all(exp.Literal))
        tables = [".".join(part.name for part in table.parts) for table in _targets(node)]
        yield from (Change(table, "delete" in actions_of(node), picked_by) for table in tables or [""])


def _targets(node: exp.Expr) -> Iterator[exp.Table]:
    """With a join, any of the tables may be the one that changes."""
    return node.this.find_all(exp.Table) if isinstance(node.this, exp.Expr) else iter(())


def _switched(statement: exp.Expr) -> Iterator[str]:
    for update in statement.find_all(exp.Update):
        for each in update.expressions:
            if not any(literal.name for literal in each.find_all(exp.Literal)) and each.find(
                exp.Boolean, exp.Null, exp.Literal
            ):
                yield each.this.name
    for insert in statement.find_all(exp.Insert):
        columns = [column.name for column in insert.this.expressions]
        for row in insert.find_all(exp.Tuple):
            for n, value in enumerate(row.expressions):
                if any(flag.this for flag in value.find_all(exp.Boolean)):
                    yield columns[n] if n < len(columns) else "true"


def _is_bounded(statement: exp.Expr) -> bool:
    if isinstance(statement, exp.Insert):
        rows = statement.expression
        plain = not statement.args.get("conflict") and not statement.args.get("alternative")
        listed = isinstance(rows, exp.Values) and all(
            _is_plain(each) for row in rows.expressions for each in row.expressions
        )
        return plain and listed and not statement.args.get("with_")
    if not isinstance(statement, exp.Update | exp.Delete) or not (where := statement.args.get("where")):
        return False
    if any(statement.args.get(key) for key in ("from_", "using", "with_", "tables")) or statement.find(exp.Join):
        return False
    condition = where.this.unnest()
    tests = condition.flatten() if isinstance(condition, exp.And) else [condition]
    return any(map(_picks_rows, tests)) and all(_is_plain_change(each) for each in statement.expressions)


def _picks_rows(test: exp.Expr) -> bool:
    if isinstance(test, exp.EQ | exp.In) and isinstance(test.this, exp.Column):
        values = test.expressions if isinstance(test, exp.In) else [test.expression]
        return bool(values) and all(isinstance(value, exp.Literal) for value in values)
    return False


def _is_plain_change(change: exp.Expr) -> bool:
    """`a = 5` or `a = a + 5`."""
    value = change.expression
    if isinstance(value, exp.Add | exp.Sub) and value.left == change.this:
        value = value.right
    return isinstance(change, exp.EQ) and _is_plain(value)


def _is_plain(value: exp.Expr) -> bool:
    """Whether a value is one literal, or none. A computed one could be built from harmless parts into anything."""
    if isinstance(value, exp.Neg | exp.Cast):
        value = value.this
    now = isinstance(value, exp.Anonymous) and value.name.lower() == "now"
    return now or isinstance(value, exp.Literal | exp.Null | exp.Boolean | exp.CurrentTimestamp | exp.CurrentDate)


def _value(literal: exp.Literal) -> str | int | float:
    if literal.is_string:
        return literal.name
    number = int(literal.name) if literal.name.isdecimal() else float(literal.name)
    return -number if isinstance(literal.parent, exp.Neg) else number
