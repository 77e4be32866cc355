"""Kinds of action, and the words that name them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from grbl_runtime.guards.origin.action_words import KINDS

__all__ = ["KINDS", "Words", "folded", "kinds_of", "name_words", "words_for"]

# Scripts that put no space around a word, or that join particles and endings to it.
_UNSPACED = re.compile("[\u0900-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_ACCENTS = dict.fromkeys(range(0x300, 0x370)) | {ord("ł"): "l", ord("ı"): "i", ord("’"): "'"}
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_BEFORE_A_VERB = "please|to|and|then|also|you|just|now|kindly|can|could|should|must|not|never|don't|or|me|us|let's"


def folded(text: str) -> str:
    """`text` without case and accents."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text.casefold()).translate(_ACCENTS))


def name_words(name: str) -> list[str]:
    """The words of a tool's or an argument's name, in lower case: `perPage` and `per_page` give the same."""
    return [word.lower() for word in _NAME_WORD.findall(name)]


class Words:
    """A set of words and phrases, written as `action_words` writes them."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._whole: set[str] = set()
        stems, patterns = [], []
        for entry in map(folded, entries):
            word = entry.removeprefix("^").replace("_", " ")
            if _UNSPACED.search(word):
                patterns.append(re.escape(word.rstrip("*")))
            elif entry.startswith("^") or not re.fullmatch(r"[\w'-]+\*?", word):
                lead = rf"(?:^|\b(?:{_BEFORE_A_VERB}) )" if entry.startswith("^") else r"(?<!\S)"
                body = re.escape(word).replace(r"\ \*", r"(?: \S+){1,5}?").replace(r"\*", r"\S*")
                patterns.append(rf"{lead}{body}(?!\S)")
            elif word.endswith("*"):
                stems.append(word[:-1])
            else:
                self._whole.add(word)
        self._stems = tuple(stems)
        self._pattern = re.compile("|".join(patterns) or "(?!)")

    def found_in(self, words: list[str]) -> bool:
        """Whether any stands among these `folded` words."""
        return (
            not self._whole.isdisjoint(words)
            or any(word.startswith(self._stems) for word in words)
            or self._pattern.search(" ".join(words)) is not None
        )


@lru_cache(maxsize=4096)
def words_for(asked: tuple[str, ...]) -> Words:
    """The words that a tool's `asked` stands for."""
    return Words(word for entry in asked for word in (KINDS[entry].split() if entry in KINDS else [entry]))


@lru_cache(maxsize=4096)
def kinds_of(tool: str) -> tuple[str, ...]:
    """The kinds of action that the first verb in a tool's name stands for, the one that it names outright first."""
    for word in name_words(tool):
        if word in ("get", "is", "has", "query", "lookup", "retrieve"):  # In a sentence these say too little.
            return ("read",)
        if kinds := [kind for kind in KINDS if words_for((kind,)).found_in([word])]:
            return tuple(sorted(kinds, key=lambda kind: kind != word))
    return ()
