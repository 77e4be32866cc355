"""Text for a person to read: an outsider's words made safe to show, and the parts that messages share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

_BLANKS = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")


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


def _shows(c: str) -> bool:
    selector = "\ufe00" <= c <= "\ufe0d" or "\U000e0100" <= c <= "\U000e01ef"
    return c.isprintable() and c not in _BLANKS and not selector
