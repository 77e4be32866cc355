"""The words by which an item is found."""

import re
from unicodedata import normalize

from grbl_runtime.guards.origin.matching import leaves
from grbl_runtime.values import Json

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0dff])+")
_ASCII_FOLD = bytes(byte if chr(byte).isalnum() else 32 for byte in range(256)).lower()


def folded(text: str) -> str:
    return normalize("NFKC", text).casefold()


def words(value: Json) -> set[str]:
    """The words in a value, with case and a plural's "s" taken off. Unspaced scripts go by the character."""
    text = " ".join(map(str, leaves(value)))
    found = text.encode().translate(_ASCII_FOLD).decode().split() if text.isascii() else _WORD.findall(folded(text))
    return {word[:-1] if word[-1] == "s" and len(word) > 3 else word for word in found}
