"""What reading a SQL text gives."""

from typing import Literal, NamedTuple

WRITES = ("insert", "update", "delete")
ACTIONS = ("select", *WRITES, "merge", "create", "alter", "drop", "truncate", "transaction", "other")
RISKS = ("every-row", "unsafe-function")


class Reading(NamedTuple):
    """What the SQL pack's rules test."""

    actions: set[str]
    tables: set[str]
    risks: set[str]
    unknown_functions: set[str]


class Statement(NamedTuple):
    """What vouching needs to know."""

    effect: Literal["read", "write", "unknown"]
    literals: tuple[str | int | float, ...]
    verbs: frozenset[str]
    """Those of `WRITES` that it holds."""
    bounded: bool
    """Its literals say all that it does: it inserts listed values, or changes rows picked by `column = literal`."""
    tables: frozenset[str] = frozenset()
    switched: tuple[str, ...] = ()
    """The columns that it sets to TRUE, FALSE, NULL or an empty text, or into which it inserts TRUE."""
