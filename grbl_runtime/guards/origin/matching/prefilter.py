"""A quick test that rules text out without reading it closely.

Invariant: text in which a Passage would find a value has that value's clues.
"""

import re
from functools import lru_cache
from string import ascii_letters, digits
from typing import NamedTuple

from grbl_runtime.guards.origin.matching.dates import day_words
from grbl_runtime.guards.origin.matching.spelling import Scalar, amount_sought, is_grouped
from grbl_runtime.guards.origin.matching.words import has_cut

_SPACED_OUT = bytes(byte if bytes([byte]).isalnum() else 32 for byte in range(256)).lower()
_NOT_DIGITS = bytes(set(range(256)) - set(digits.encode()))
_NOT_LETTERS = bytes(set(range(256)) - set(ascii_letters.encode()))
_OPTIONAL = (b"http", b"https", b"www")
_READ = 400
"""How many characters of a long phrase give its clues."""


class Clues(NamedTuple):
    """What every spelling of a value has in it. With none at all, any text may hold the value."""

    every: tuple[bytes, ...] = ()
    """Tokens that all stand in the text."""
    some: tuple[bytes, ...] = ()
    """Tokens of which one does."""
    digits: bytes = b""
    """A run of the text's digits."""


def tokens(text: str) -> list[bytes]:
    """The runs of ASCII letters and digits in `text`, in lower case."""
    return text.encode(errors="replace").translate(_SPACED_OUT).split()


def digits_of(text: str) -> bytes:
    return text.encode(errors="ignore").translate(None, _NOT_DIGITS)


def letters_of(text: str) -> bytes:
    return text.encode(errors="ignore").translate(_SPACED_OUT, _NOT_LETTERS)


@lru_cache(maxsize=1, typed=True)  # One value is looked up in several indexes in a row.
def clues(value: Scalar) -> Clues:
    if isinstance(value, bool):
        return Clues((str(value).lower().encode(),))
    if (amount := amount_sought(value)) is not None:
        return Clues(digits=digits_of(f"{amount:f}").strip(b"0") or b"0")
    text = str(value)
    if is_grouped(text):
        return Clues(digits=digits_of(text))
    if (named := day_words(text)) is not None:
        return Clues(some=tuple(word.encode() for word in named))
    if "masked:" in text:  # The kind in a mask depends on where the credential stood.
        return Clues(tuple(map(str.encode, re.findall(r"masked:[^:\s]+:([0-9a-f]{16})\b", text))))
    found = [token for token in tokens(text[:_READ])[: -1 if len(text) > _READ else None] if token not in _OPTIONAL]
    if not has_cut(text):
        return Clues(tuple(found))
    # In a phrase, an account or phone number may be grouped in another way, and its letters with it.
    plain = all(map(bytes.isalpha, found))
    found = [token for token in found if token.isalpha() and (plain or len(token) > 4)]
    return Clues(tuple(found), digits=max(re.findall("[0-9]+", text[:_READ]), key=len, default="").encode())
