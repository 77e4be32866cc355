"""What the SQL pack's rules test, found in one pass over each statement."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from grbl_runtime.guards.helpers.sql import functions

_ACTION_OF_NODE = {
    **{action: action for action in ("select", "insert", "update", "delete", "merge", "create", "alter", "drop")},
    **dict.fromkeys(("union", "intersect", "except", "subquery", "values", "describe", "show"), "select"),
    **dict.fromkeys(("transaction", "commit", "rollback"), "transaction"),
    "truncatetable": "truncate",
    "into": "create",
    "lock": "update",
}
_CALLS_FIELDS = ("postgres", "redshift", "materialize", "risingwave", "oracle")
# SQL Server needs no semicolon, so what sqlglot takes for an alias in `SELECT 1 SHUTDOWN` is a second statement.
_ONE_WORD_STATEMENTS = {"shutdown", "reconfigure", "checkpoint", "revert", "setuser"}
_OPPOSITES = {exp.EQ: exp.NEQ, exp.LT: exp.GTE, exp.GT: exp.LTE}


class Summary(NamedTuple):
    actions: set[str]
    tables: set[str]
    risks: set[str]
    unknown_functions: set[str]


class _Withs(NamedTuple):
    """The WITH clauses in scope."""

    positions: dict[str, int]
    visible: int
    outer: "_Withs | None"


def summarise(statements: list[exp.Expr], dialect: str) -> Summary:
    found = Summary(set(), set(), set(), set())
    for statement in statements:
        found.actions.add(_ACTION_OF_NODE.get(statement.key, "other"))
        nodes = list(_walk(statement))
        for node, withs in nodes:
            found.actions.update(actions_of(node))
            if isinstance(node, exp.Table) and node.name and not _is_with_name(node, withs):
                found.tables.add(".".join(map(_spelling, node.parts)))
                if dialect == "duckdb" and re.search(r"[./]", node.name):  # DuckDB opens such a name as a file.
                    found.risks.add("unsafe-function")
            elif isinstance(node, exp.In) and (table := node.args.get("field")):  # SQLite's `x IN table`
                found.tables.add(table.sql().lower())
            elif isinstance(node, exp.Update | exp.Delete) and not isinstance(node.parent, exp.When):
                if not (where := node.args.get("where")) or not _narrows(where.this):
                    found.risks.add("every-row")
            elif isinstance(node, exp.Func):
                _note_call(node, found)
            elif dialect in ("tsql", "fabric") and isinstance(node, exp.Identifier) and not node.quoted:
                found.actions.update(["other"] if node.name.lower() in _ONE_WORD_STATEMENTS else [])
        if dialect in _CALLS_FIELDS:
            _note_fields([node for node, _ in nodes], found)
    return found


def _walk(statement: exp.Expr) -> Iterator[tuple[exp.Expr, _Withs | None]]:
    pending: list[tuple[exp.Expr, _Withs | None]] = [(statement, None)]
    while pending:
        yield (found := pending.pop())
        node, withs = found
        if clause := node.args.get("with_"):
            positions = {
                _spelling(each.args["alias"].this): n for n, each in reversed([*enumerate(clause.expressions)])
            }
            recursive = bool(clause.args.get("recursive"))
            for child in clause.iter_expressions():
                pending.append((child, _Withs(positions, (child.index or 0) + recursive, withs)))
            withs = _Withs(positions, len(clause.expressions), withs)
        pending += [(child, withs) for child in node.iter_expressions() if child is not clause]


def _is_with_name(table: exp.Table, withs: _Withs | None) -> bool:
    """Whether a name in a FROM or JOIN refers to a WITH clause that is in scope there, and so to no table."""
    if table.db or not isinstance(table.parent, exp.From | exp.Join):
        return False
    name = _spelling(table.this)
    while withs and withs.positions.get(name, withs.visible) >= withs.visible:
        withs = withs.outer
    return withs is not None


def _spelling(name: exp.Expr) -> str:
    return name.name if name.args.get("quoted") else name.name.lower()


def actions_of(node: exp.Expr) -> Iterator[str]:
    if node.key in _ACTION_OF_NODE and not isinstance(node, exp.Values):
        yield _ACTION_OF_NODE[node.key]
    if isinstance(node, exp.OnConflict) and node.expressions:
        yield "update"
    elif isinstance(node, exp.Insert):
        if node.args.get("overwrite") or str(node.args.get("alternative")).upper() == "REPLACE":
            yield "delete"
    elif isinstance(node, exp.Create) and node.args.get("replace"):
        yield "drop"


def _note_call(call: exp.Func, found: Summary) -> None:
    name, parent, schema = functions.name_of(call), call.parent, ""
    if isinstance(parent, exp.Dot) and parent.expression is call:
        schema = parent.this.name.lower()
    elif isinstance(parent, exp.Table):
        schema = parent.db.lower()
    if functions.is_unsafe(name) or re.match("dbms_|utl_", schema):
        found.risks.add("unsafe-function")
    elif schema not in ("", "pg_catalog"):
        found.unknown_functions.add(f"{schema}.{name}")
    elif not functions.is_harmless(call):
        found.unknown_functions.add(name)


def _note_fields(nodes: list[exp.Expr], found: Summary) -> None:
    """A field of a value, or of a function's result, may be a function of that value."""
    results: dict[str, set[str]] = {}
    for node in nodes:
        source = (
            node if isinstance(node, exp.Unnest) else node.this if isinstance(node, exp.Table | exp.Lateral) else None
        )
        if isinstance(source, exp.Func):
            alias = node.alias.lower() or functions.name_of(source)
            columns = {alias, "key", "value", "ordinality", *map(str.lower, node.alias_column_names)}
            results[alias] = results.get(alias, columns) & columns
    for node in nodes:
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
            doubtful = not isinstance(node.this, exp.Identifier | exp.Dot)
        elif isinstance(node, exp.Column) and node.table and not node.is_star:
            doubtful = node.name.lower() not in results.get(node.table.lower(), [node.name.lower()])
        else:
            continue
        if functions.is_unsafe(node.name.lower(), as_field=True):
            found.risks.add("unsafe-function")
        elif doubtful:
            found.unknown_functions.add(node.name.lower())


def _narrows(condition: exp.Expr, *, negated: bool = False) -> bool:
    """Whether a condition picks some rows out: `1 = 1`, `id = id`, `id LIKE '%'` and `id = 7 OR true` do not."""
    condition = condition.unnest()
    if isinstance(condition, exp.Not):
        return _narrows(condition.this, negated=not negated)
    if isinstance(condition, exp.And | exp.Or):
        parts = list(condition.flatten())
        narrowing = [_narrows(part, negated=negated) for part in parts]
        if isinstance(condition, exp.And) != negated:
            return any(narrowing)
        return all(narrowing) and not _has_opposites(parts)
    if isinstance(condition, exp.Binary):
        left, right = condition.left.unnest(), condition.right.unnest()
        anything = isinstance(condition, exp.Like | exp.ILike) and right.is_string and set(right.name) == {"%"}
        if anything or (isinstance(left, exp.Column) and left == right):
            return False
    return any(isinstance(node, exp.Column) for node in condition.walk(prune=_is_unrelated))


def _is_unrelated(node: exp.Expr) -> bool:
    """A subquery with no condition of its own does not depend on the row."""
    return isinstance(node, exp.Select) and not (node.args.get("where") or node.args.get("joins"))


def _has_opposites(parts: list[exp.Expr]) -> bool:
    """Whether these hold a simple test and its opposite, as `a = 1 OR a <> 1` does."""
    tests = set()
    for part in parts:
        holds = not isinstance(part, exp.Not)
        test = part if holds else part.this.unnest()
        if isinstance(test, exp.Binary) and isinstance(test.left, exp.Column):
            kind = _OPPOSITES.get(type(test), type(test))
            holds ^= (kind is not type(test)) ^ bool(test.args.get("negate"))
            tests.add((kind, test.left.name.lower(), test.right.key, test.right.name, holds))
    return any((*test[:-1], not test[-1]) in tests for test in tests)
