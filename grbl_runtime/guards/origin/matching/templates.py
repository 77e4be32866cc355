"""Quoted phrases with one blank, such as "Dinner at {restaurant}": their author has chosen all but the blank."""

import re
from collections.abc import Iterator
from typing import Generic, TypeVar

from grbl_runtime.guards.origin.matching.words import quoted

S = TypeVar("S")

# The blank stands apart from the words around it, so that filling it cannot build a new address, path or number.
_TEMPLATE = re.compile(r"((?:[^{}]{0,200}[ #])?)\{[A-Za-z_][\w ]{0,40}\}((?:[.,:!?]? [^{}]{0,200}|[.!?])?)")


class Templates(Generic[S]):
    """Templates by the text before and after their blank."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, str], S] = {}
        self._sizes: set[tuple[int, int]] = set()

    def add_text(self, text: str, source: S) -> None:
        if "{" in text:
            for match in filter(None, map(_TEMPLATE.fullmatch, quoted(text))):
                self._sources.setdefault((match[1], match[2]), source)
                self._sizes.add((len(match[1]), len(match[2])))

    def blanks(self, value: str) -> Iterator[tuple[str, S]]:
        """For each template that `value` fits, what it has in the blank, and the template's source."""
        for before, after in sorted(self._sizes):
            end = len(value) - after
            if before < end and (around := (value[:before], value[end:])) in self._sources:
                yield value[before:end], self._sources[around]
