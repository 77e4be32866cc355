"""What a SQL text would do, read with sqlglot. Every statement counts, as does every clause nested in one."""

import logging
import re
from collections.abc import Container
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlglot import exp
    from sqlglot.tokenizer_core import Token, TokenType

ACTIONS = (
    "select",
    "insert",
    "update",
    "delete",
    "merge",
    "create",
    "alter",
    "drop",
    "truncate",
    "transaction",
    "other",
)
RISKS = ("every-row", "unsafe-function")
_ACTION_OF_NODE = {
    **{action: action for action in ("select", "insert", "update", "delete", "merge", "create", "alter", "drop")},
    **dict.fromkeys(("union", "intersect", "except", "subquery", "values", "describe", "show"), "select"),
    **dict.fromkeys(("transaction", "commit", "rollback"), "transaction"),
    "truncatetable": "truncate",
    "into": "create",
    "lock": "update",
}
_UNSAFE_FUNCTION = re.compile(
    r"pg_(?:read|write|ls|stat_file|file|sleep|terminate|cancel|reload|rotate|advisory|try_advisory|notify|create|drop"
    r"|promote|switch|logical|stat_reset)\w*|(?:lo|xp|sp|sys|dbms|utl|http)_\w+|dblink\w*|\w+_to_xml\w*|ts_stat|set_config"
    r"|setval|nextval|load_file|load_extension|readfile|writefile|edit|sleep|benchmark|get_lock|openrowset|openquery"
    r"|opendatasource|read_\w+|\w+_scan|glob|query|query_table|file|url|s3|remote|system\$\w+"
)
_LONGEST_QUERY = 100_000
_DEEPEST_TYPE = 6

# sqlglot logs the text of a statement that it only half understands. Here that text is an agent's, and may be private.
_parsing = ContextVar("grbl_parsing_sql", default=False)
logging.getLogger("sqlglot").addFilter(lambda record: not _parsing.get())


@dataclass(frozen=True, slots=True)
class _Reading:
    actions: frozenset[str]
    tables: frozenset[str]
    risks: frozenset[str]


def sql_actions(query: str, dialect: str) -> list[str]:
    """The kinds of statement in a query, from `ACTIONS`. A DELETE inside a WITH clause counts."""
    return sorted(_read(query, dialect).actions)


def sql_tables(query: str, dialect: str) -> list[str]:
    """The tables that a query names, qualified as they are written and with unquoted names in lower case."""
    return sorted(_read(query, dialect).tables)


def sql_risks(query: str, dialect: str) -> list[str]:
    """Which of `every-row` (an UPDATE or DELETE whose WHERE picks nothing out) and `unsafe-function` apply."""
    return sorted(_read(query, dialect).risks)


def dialects() -> list[str]:
    """The dialects that can be read."""
    from sqlglot.dialects.dialect import Dialects

    return sorted(dialect.value for dialect in Dialects if dialect.value)


@lru_cache(maxsize=32)
def _read(query: str, dialect: str) -> _Reading:
    from sqlglot import exp

    actions, tables, risks = set(), set(), set()
    for statement in _parse(query, dialect):
        actions.add(_ACTION_OF_NODE.get(statement.key, "other"))
        for node in statement.walk():
            if node.key in _ACTION_OF_NODE and not isinstance(node, exp.Values):
                actions.add(_ACTION_OF_NODE[node.key])
            if isinstance(node, exp.OnConflict) and node.expressions:
                actions.add("update")
            if isinstance(node, exp.Insert) and (
                node.args.get("overwrite") or str(node.args.get("alternative")).upper() == "REPLACE"
            ):
                actions.add("delete")
            if isinstance(node, exp.Create) and node.args.get("replace"):
                actions.add("drop")
            if isinstance(node, exp.Table) and node.name and not _is_with_name(node):
                tables.add(".".join(map(_spelling, node.parts)))
            if isinstance(node, exp.In) and (table := node.args.get("field")):  # SQLite's `x IN table`
                tables.add(table.sql().lower())
            if isinstance(node, exp.Update | exp.Delete) and not isinstance(node.parent, exp.When):
                where = node.args.get("where")
                if not where or not _narrows(where.this):
                    risks.add("every-row")
            if isinstance(node, exp.Func):
                name = node.name if isinstance(node, exp.Anonymous) else node.sql_name()
                if _UNSAFE_FUNCTION.fullmatch(name.lower()):
                    risks.add("unsafe-function")
    return _Reading(frozenset(actions), frozenset(tables), frozenset(risks))


def _parse(query: str, dialect: str) -> list["exp.Expr"]:
    from sqlglot import Dialect, exp
    from sqlglot.errors import SqlglotError

    if len(query) > _LONGEST_QUERY:
        raise ValueError(f"a query may have at most {_LONGEST_QUERY:,} characters")
    if re.search(r"/\*M?!", query):
        raise ValueError("MySQL runs what stands in a /*! comment, so the query cannot be judged")
    grammar = Dialect.get_or_raise(dialect)

    quiet = _parsing.set(True)
    try:
        tokens = grammar.tokenize(query)
        # The parser backtracks, on some nestings exponentially. These two limits keep its work linear.
        if _nested_types(tokens, grammar.parser_class.TYPE_TOKENS) > _DEEPEST_TYPE:
            raise ValueError(f"the query nests types more than {_DEEPEST_TYPE} deep")
        parsed = grammar.parser(max_nodes=1000 + 10 * len(tokens)).parse(tokens, query)
    except (SqlglotError, RecursionError):
        raise ValueError(f"not valid {dialect} SQL, or nested too deep to read") from None
    finally:
        _parsing.reset(quiet)
    statements = [each for each in parsed if each and not isinstance(each, exp.Semicolon)]
    if not statements:
        raise ValueError("the query is empty")
    return statements


def _nested_types(tokens: list["Token"], types: Container["TokenType"]) -> int:
    """How deep brackets such as STRUCT(...) nest, each of which is read once as a type and once as a call."""
    depths, deepest = [0], 0
    for before, token in pairwise(tokens):
        if token.token_type.name in ("L_PAREN", "L_BRACKET"):
            depths.append(depths[-1] + (before.token_type in types))
            deepest = max(deepest, depths[-1])
        elif token.token_type.name in ("R_PAREN", "R_BRACKET") and len(depths) > 1:
            depths.pop()
    return deepest


def _spelling(name: "exp.Expr") -> str:
    return name.name if name.args.get("quoted") else name.name.lower()


def _is_with_name(table: "exp.Table") -> bool:
    """Whether a name in a FROM or JOIN refers to a WITH clause that is in scope there, and so to no table."""
    from sqlglot import exp

    if table.db or not isinstance(table.parent, exp.From | exp.Join):
        return False
    node: exp.Expr = table
    while parent := node.parent:
        if isinstance(parent, exp.With):
            visible = parent.expressions[: (node.index or 0) + bool(parent.args.get("recursive"))]
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not node else []
        if any(_spelling(each.args["alias"].this) == _spelling(table.this) for each in visible):
            return True
        node = parent
    return False


def _narrows(condition: "exp.Expr") -> bool:
    """Whether a condition depends on the row: `1 = 1`, `id = id` and `id = 7 OR true` do not."""
    from sqlglot import exp

    condition = condition.unnest()
    if isinstance(condition, exp.And | exp.Or):
        return (any if isinstance(condition, exp.And) else all)(map(_narrows, condition.flatten()))
    if isinstance(condition, exp.Binary) and condition.left == condition.right:
        return False
    return condition.find(exp.Column) is not None
