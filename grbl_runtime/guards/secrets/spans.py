"""Stretches of text that hold sensitive data, and the patterns that find them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import re2

from grbl_runtime.guards.rules.patterns import PatternCache

Ranges = Iterable[tuple[int, int]]

START = r"(?:\b|_|\\[nrt])"
"""Where a word starts. In JSON that stands inside a string, a line starts after the two characters `\\n`."""


class Span(NamedTuple):
    """`text[start:end]` holds something of this kind."""

    kind: str
    start: int
    end: int


def first_group(match: Any) -> Ranges:
    return [match.span(1)]


def only(test: Callable[[str], object]) -> Callable[[Any], Ranges]:
    """Confirms a match if its first group passes the test."""
    return lambda match: [match.span(1)] if test(match[1]) else []


class Detector(NamedTuple):
    """An RE2 pattern for one kind of data, and a function that says which parts of a match really hold it."""

    kind: str
    pattern: str
    confirm: Callable[[Any], Ranges] = first_group
    hint: str = ""
    """A pattern that the text still matches after JSON escaping. Only credentials need one."""


class Scanner:
    """Runs many detectors over a text, in time that is linear in its length."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._detectors = detectors
        self._present = any_of([detector.pattern for detector in detectors])

    def find(self, text: str) -> list[Span]:
        encoded = text.encode(errors="replace")  # A lone surrogate becomes one "?", so offsets still hold.
        return [
            Span(detector.kind, start, end)
            for detector in map(self._detectors.__getitem__, sorted(self._present(encoded) or ()))
            for match in _compiled(detector.pattern).finditer(encoded.decode())
            for start, end in detector.confirm(match)
        ]


_compiled: PatternCache[Any] = PatternCache(re2.compile)


def any_of(patterns: Iterable[str]) -> Callable[[bytes], list[int] | None]:
    """A function that tells, in one pass, which of the patterns occur."""
    automaton = re2.Set.SearchSet()
    for pattern in patterns:
        automaton.Add(pattern)
    automaton.Compile()
    return automaton.Match  # type: ignore[no-any-return]


def joined(spans: Iterable[Span]) -> list[Span]:
    """The spans in order. Those that overlap become one, of the first one's kind."""
    result: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if result and span.start < result[-1].end:
            result[-1] = result[-1]._replace(end=max(span.end, result[-1].end))
        else:
            result.append(span)
    return result


def replace_spans(text: str, spans: Iterable[Span], mask: Callable[[str, str], str]) -> str:
    parts: list[str] = []
    position = 0
    for span in joined(spans):
        parts += text[position : span.start], mask(span.kind, text[span.start : span.end])
        position = span.end
    return "".join([*parts, text[position:]])
