"""The texts that every adapter puts before a model, or tells messages apart by."""

from __future__ import annotations

from collections.abc import Mapping

from grbl_runtime.core.messages import as_text as as_text
from grbl_runtime.core.messages import digest as digest
from grbl_runtime.values import Json


def edit_note(args: Mapping[str, Json]) -> str:
    """Goes before the result of an edited call, since the history keeps the model's own arguments."""
    return f"A reviewer changed the arguments to {as_text(args)}.\n"


def with_lessons(prompt: str | None, lessons: str) -> str:
    """The system prompt of one request. Lessons must not vouch, so they are no part of the prompt on the record."""
    return f"{prompt or ''}\n\n{lessons}".lstrip()
