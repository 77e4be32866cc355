"""What a SQL text would do. Every statement counts, as does every clause nested in one.

sqlglot takes a tenth of a second to import, so the modules that use it are imported at the first query.
"""

from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from grbl_runtime.guards.helpers.sql.statement import Statement
    from grbl_runtime.guards.helpers.sql.summary import Summary

_ON_ROWS = ("select", "insert", "update", "delete", "merge")
ACTIONS = (*_ON_ROWS, "create", "alter", "drop", "truncate", "transaction", "other")
RISKS = ("every-row", "unsafe-function")


def sql_actions(query: str, dialect: str) -> list[str]:
    """The kinds of statement in a query, from `ACTIONS`. A DELETE inside a WITH clause counts."""
    return sorted(_summary(query, dialect).actions)


def sql_tables(query: str, dialect: str) -> list[str]:
    """The tables that a query names, qualified as they are written and with unquoted names in lower case."""
    return sorted(_summary(query, dialect).tables)


def sql_risks(query: str, dialect: str) -> list[str]:
    """Which of `every-row` (an UPDATE or DELETE whose WHERE picks nothing out) and `unsafe-function` apply."""
    return sorted(_summary(query, dialect).risks)


def sql_unknown_functions(query: str, dialect: str) -> list[str]:
    """The functions that a query may call and that are not known to be harmless or unsafe, in lower case."""
    return sorted(_summary(query, dialect).unknown_functions)


@lru_cache(maxsize=32)
def read_statement(text: str) -> "Statement":
    """What a text does on PostgreSQL, SQLite and MySQL alike. One that cannot be read has the effect "unknown"."""
    from grbl_runtime.guards.helpers.sql.statement import statement_of

    return statement_of(text)


def dialects() -> list[str]:
    """The dialects that can be read."""
    from sqlglot.dialects.dialect import Dialects

    return sorted(dialect.value for dialect in Dialects if dialect.value)


@lru_cache(maxsize=32)
def _summary(query: str, dialect: str) -> "Summary":
    from grbl_runtime.guards.helpers.sql.parsing import parse
    from grbl_runtime.guards.helpers.sql.summary import summarise

    return summarise(parse(query, dialect), dialect)
