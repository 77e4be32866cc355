"""Plain text: an outsider's words made safe to show, the parts that messages share, and the words in a name."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

_BLANKS = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")
_NAME_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")


def visible(text: str, keep: str = "") -> str:
    """Spell out control, invisible and direction-changing characters, except those in `keep`."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(c if c in keep or _shows(c) else c.encode("unicode_escape").decode() for c in text)


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def call_text(tool: str, args: Mapping[str, object] | None) -> str:
    """A call as a line of code."""
    if args is None:
        return f"{tool}(erased)"
    return f"{tool}({', '.join(f'{name}={json.dumps(value, ensure_ascii=False)}' for name, value in args.items())})"


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    """The items as a sentence lists them."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def did_you_mean(word: str, options: Iterable[str], otherwise: str = "", *, cutoff: float = 0.6) -> str:
    """The sentence, with a space before it, that suggests the closest option. If none is close, it is `otherwise`."""
    close = get_close_matches(word, options, 1, cutoff)
    return f' Did you mean "{close[0]}"?' if close else otherwise and f" {otherwise}"


def name_words(name: str) -> list[str]:
    """The words of a name in any case style, in lower case and without digits: `perPage` reads as `per_page` does."""
    return [word.lower() for word in _NAME_WORD.findall(name)]


def last_word(name: str) -> str:
    """The word of a name that says what sort of thing it is. Empty if it has none."""
    return "".join(name_words(name)[-1:])


def _shows(c: str) -> bool:
    selector = "\ufe00" <= c <= "\ufe0d" or "\U000e0100" <= c <= "\U000e01ef"
    return c.isprintable() and c not in _BLANKS and not selector
