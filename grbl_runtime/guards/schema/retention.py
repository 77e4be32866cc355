"""How long the ledger keeps things."""

from typing import Self

from pydantic import model_validator

from grbl_runtime.guards.schema.base import Duration, Section


class Retention(Section):
    """How long the ledger keeps things. `grbl maintain` applies it. What is left out is kept for ever."""

    conversations: Duration | None = None
    """Erase the content of a conversation once nothing has happened in it for this long."""
    memory: Duration | None = None
    """Erase a memory that has not been written for this long."""
    archive: Duration | None = None
    """Move erased conversations that have been idle for this long, and charges as old, from the database to files.
    A conversation goes no sooner than two days after `conversations`."""

    @model_validator(mode="after")
    def _erases_first(self) -> Self:
        if self.archive is not None and (self.conversations is None or self.archive < self.conversations):
            raise ValueError("only erased conversations are archived, so set `conversations` to `archive` or less")
        return self
