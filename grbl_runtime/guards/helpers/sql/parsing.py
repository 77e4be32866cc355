"""Parses SQL with sqlglot, in time that grows no faster than the text."""

import logging
import re
from collections.abc import Container
from contextlib import suppress
from contextvars import ContextVar
from itertools import pairwise

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

_LONGEST_QUERY = 100_000
_DEEPEST_TYPE = 6
_COMMON = ("postgres", "sqlite", "mysql")
_OUTLINE = {"SEMICOLON", "L_PAREN", "INTO", "OR", "WHERE", "FOR", "DOT", "UNION"}

# sqlglot logs the text of a statement that it only half understands. Here that text is an agent's, and may be private.
_parsing = ContextVar("grbl_parsing_sql", default=False)
logging.getLogger("sqlglot").addFilter(lambda record: not _parsing.get())


def parse(query: str, dialect: str) -> list[exp.Expr]:
    """The statements of a query. Raises ValueError."""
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


def _nested_types(tokens: list[Token], types: Container[TokenType]) -> int:
    """How deep brackets such as STRUCT(...) nest, each of which is read once as a type and once as a call."""
    depths, deepest = [0], 0
    for before, token in pairwise(tokens):
        if token.token_type.name in ("L_PAREN", "L_BRACKET"):
            depths.append(depths[-1] + (before.token_type in types))
            deepest = max(deepest, depths[-1])
        elif token.token_type.name in ("R_PAREN", "R_BRACKET") and len(depths) > 1:
            depths.pop()
    return deepest


def parse_in_any_dialect(query: str) -> list[exp.Expr]:
    """The statements of a query. Raises ValueError if databases would disagree on what is code in it."""
    if len(query) <= _LONGEST_QUERY and (
        not re.search(r"[\\#$`[\r]|/\*|--", query) or len({_outline(query, dialect) for dialect in _COMMON}) == 1
    ):
        for dialect in _COMMON:
            with suppress(ValueError):
                return parse(query, dialect)
    raise ValueError("the query cannot be read without knowing its dialect")


def _outline(query: str, dialect: str) -> tuple[int, ...] | None:
    """Where a dialect sees the tokens that could start another statement, call or clause."""
    try:
        tokens = Dialect.get_or_raise(dialect).tokenize(query)
    except SqlglotError:
        return None
    return tuple(token.start for token in tokens if token.token_type.name in _OUTLINE)
