"""The words by which an item is found, in any language and with no dictionary.

Many languages attach particles or endings to a word. So a word is indexed, and looked up, under several forms: itself,
and what may be left without them. An exact match shares more forms with the query, and so ranks higher.
"""

import re
from collections.abc import Iterator
from unicodedata import normalize

from grbl_runtime.guards.origin.matching import leaves
from grbl_runtime.values import Json

VERSION = 2
"""Raise this when `words` changes, so that stored index pages are made again."""

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Chinese characters. These scripts go by the character.
_UNSPACED = "\u0e00-\u0eff\u0f40-\u0fbc\u1000-\u109f\u1780-\u17d3\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f"
_HANGUL = "\uac00-\ud7a3"
_WORD = re.compile(rf"[{_UNSPACED}]|[{_HANGUL}]+|(?:[^\W_{_UNSPACED}{_HANGUL}]|[\u0900-\u0963\u0966-\u0dff])+")
_ASCII_FOLD = bytes(byte if chr(byte).isalnum() else 32 for byte in range(256)).lower()
_BEYOND_ASCII = re.compile(r"[^\W\x00-\x7f]")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u0670]")
_KOREAN_PARTICLES = re.compile(
    "(?:[이가은는을를의에도만와과로랑나야요들님께다]|에서|에게|께서|한테|으로|하고|부터|까지|보다|처럼|마다|예요|였|입니다)+"
)
_PREFIX_LETTERS = "והבלמשכ" + "وفبلكا"
"""The letters of the articles, conjunctions and prepositions that Hebrew and Arabic join to the next word."""
_VOWELS = "aeiouy" + "аеиоуыэюяьіє" + "αεηιουωσ"
_STEM = 5


def folded(text: str) -> str:
    """The text without case, accents or vowel points."""
    if text.isascii():
        return text.lower()
    return normalize("NFC", _ACCENTS.sub("", normalize("NFKD", text).casefold())).replace("ı", "i")


def words(value: Json) -> set[str]:
    """The forms under which a value is indexed. Text in plain ASCII loses only its case and a plural's "s"."""
    text = " ".join(map(str, leaves(value)))
    if text.isascii() or not _BEYOND_ASCII.search(text):
        return set(_split(text))
    return {form for word in set(_split(text)) for form in _forms(word)}


def query_forms(query: str) -> list[set[str]]:
    """For each word of a query, the forms that count as finding it."""
    return [set(_forms(word)) for word in _split(query)]


def _split(text: str) -> list[str]:
    found = text.encode().translate(_ASCII_FOLD).decode().split() if text.isascii() else _WORD.findall(folded(text))
    return [word[:-1] if word[-1] == "s" and len(word) > 3 else word for word in found]


def _forms(word: str) -> Iterator[str]:
    yield word
    if "\uac00" <= word[0] <= "\ud7a3":
        yield from (word[:end] for end in range(2, min(len(word), 12)))
        if _KOREAN_PARTICLES.fullmatch(word[1:12]):
            yield word[0]
    elif word[0] in _PREFIX_LETTERS:
        attached = len(word) - len(word.lstrip(_PREFIX_LETTERS))
        yield from (word[start:] for start in range(1, min(attached, 4, len(word) - 3) + 1))
    elif len(stem := word.rstrip(_VOWELS)[:_STEM]) >= 3 and not any(map(str.isdigit, word)):
        yield f"{stem}*"
