"""Kinds of action, and the words that name them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.origin.action_words import KINDS
from grbl_runtime.text import name_words

# Scripts that put no space around a word, or that join particles and endings to it.
_UNSPACED = lazy_regex("[\u0900-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_ACCENTS = dict.fromkeys(range(0x300, 0x370)) | {ord("ł"): "l", ord("ı"): "i", ord("’"): "'"}
_LONGEST_STEM = 30
_REACH = 200
_BEFORE_A_VERB = lazy_regex(r"|please|pls|to|and|then|but|also|you|just|now|\w+ly|can|should|must|not|never|don't|or")


def folded(text: str) -> str:
    """`text` without case and accents."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text.casefold()).translate(_ACCENTS))


class Words:
    """A set of words and phrases, written as `action_words` writes them."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._whole: set[str] = set()
        self._verbs: set[str] = set()
        self._unspaced: list[str] = []
        self._phrases: list[tuple[str, str]] = []  # how each starts, and a pattern for all of it
        self._stems: set[str] = set()
        for entry in map(folded, entries):
            word = entry.removeprefix("^").replace("_", " ")
            if _UNSPACED.search(word):
                self._unspaced.append(word.rstrip("*"))
            elif " " in word or "*" in word[:-1]:
                body = re.escape(word).replace(r"\ \*", r"(?: \S+){0,5}?").replace(r"\*", r"\S*")
                self._phrases.append((word.partition("*")[0], rf"(?<!\S){body}(?!\S)"))
            elif word.endswith("*"):
                self._stems.update(_mistyped(word[:-1]))
            else:
                (self._verbs if entry.startswith("^") else self._whole).add(word)

    def found_in(self, words: list[str]) -> bool:
        """Whether any stands among these `folded` words."""
        starts = (word[:end] for word in words for end in range(1, min(len(word), _LONGEST_STEM) + 1))
        if not (self._whole.isdisjoint(words) and self._stems.isdisjoint(starts)):
            return True
        text = " ".join(words)
        return (
            any(word in self._verbs and _BEFORE_A_VERB.fullmatch(before) for before, word in pairwise(["", *words]))
            or any(start in text and re.search(phrase, text) for start, phrase in self._phrases)
            or (not text.isascii() and any(word in text for word in self._unspaced))
        )

    def place_in(self, words: list[str]) -> int | None:
        """Where the first of them ends, if that is near the start."""
        return next((n for n in range(min(len(words), _REACH)) if self.found_in(words[: n + 1])), None)


def _mistyped(stem: str) -> Iterator[str]:
    """The stem and, if it is long enough to stay unmistakable, the same with two letters swapped."""
    yield stem
    for at in range(2, len(stem) - 1) if len(stem) > 6 else ():
        yield stem[:at] + stem[at + 1] + stem[at] + stem[at + 2 :]


@lru_cache(maxsize=4096)
def words_for(asked: tuple[str, ...]) -> Words:
    """The words that a tool's `asked` stands for."""
    return Words(word for entry in asked for word in (KINDS[entry].split() if entry in KINDS else [entry]))


def names_an_action(words: list[str]) -> bool:
    return words_for(tuple(KINDS)).found_in(words)


@lru_cache(maxsize=4096)
def kinds_of(tool: str) -> tuple[str, ...]:
    """The kinds of action that the first verb in a tool's name stands for, the one that it names outright first."""
    for word in name_words(tool):
        if word in ("get", "is", "has", "query", "lookup", "retrieve"):  # In a sentence these say too little.
            return ("read",)
        if kinds := [kind for kind in KINDS if words_for((kind,)).found_in([word])]:
            return tuple(sorted(kinds, key=lambda kind: kind != word))
    return ()
