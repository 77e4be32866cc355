"""Notice a value that a tool may only have repeated from its own arguments."""

import html
import re
import unicodedata
from base64 import b64decode
from contextlib import suppress
from urllib.parse import unquote

from grbl_runtime.guards.origin.matching.dates import ways_to_name
from grbl_runtime.guards.origin.matching.index import leaves
from grbl_runtime.guards.origin.matching.links import links
from grbl_runtime.guards.origin.matching.passage import Passage
from grbl_runtime.guards.origin.matching.spelling import Scalar, number
from grbl_runtime.values import Json

# JSON, JavaScript and Python, then quoted-printable, octal, and CSS.
_ESCAPE = re.compile(
    r"(?:\\+|%)u\{?([0-9a-fA-F]{4})\}?|\\+u\{([0-9a-fA-F]{1,5})\}|\\+U000([0-9a-fA-F]{5})|\\+x([0-9a-fA-F]{2})"
    r"|=([0-9A-F]{2})|\\+(?P<octal>[01][0-7]{2})|\\+([0-9a-fA-F]{2,5}) ?|\\+[nrt]"
)
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{12,}")
_LAYERS = 4


def echoes(value: Scalar, arguments: Json) -> bool:
    """Whether `value` could be the arguments coming back: cut, joined, reformatted, decoded or with a link extended.

    A value that merely contains a search word is no echo, or looking up "Sarah" could never yield Sarah's address.
    """
    given = "\n".join(str(leaf) for leaf in leaves(arguments, keys=True))
    return any(_repeats(value, text, arguments) for text in {given, _decoded(given)})


def squeezed(value: Json) -> str:
    """The letters and digits of a value, as written and then decoded. An echo of it keeps those."""
    text = "\n".join(map(str, leaves(value)))
    return " ".join("".join(_parts(each)) for each in dict.fromkeys([text, _decoded(text)]))


def _repeats(value: Scalar, text: str, arguments: Json) -> bool:
    written = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    parts, given_parts = _parts(written), _parts(text)
    if set(parts) <= set(given_parts):
        return bool(parts) or written in text
    # An amount or a date can come back with none of its characters: 5k as 5000, May 1st as 2027-05-01.
    if (number(written) is not None or any(ways_to_name(written))) and Passage(text, leaves(arguments)).holds(value):
        return True
    whole = "".join(parts)
    if len(whole) < 4 and number(written) is not None:
        return False  # Every long argument holds most short numbers.
    if whole in "".join(given_parts):
        return True
    return any("".join(_parts(link.split("://")[-1])) in whole for link in links(text))


def _decoded(text: str) -> str:
    """`text` as it reads once the usual escapes are undone, even one inside another, and what its base64 spells."""
    spelt = []
    for run in _BASE64.findall(text):
        with suppress(ValueError):
            spelt.append(b64decode(run + "==", altchars=b"-_").decode())
    for _ in range(_LAYERS):
        text = _ESCAPE.sub(_character, html.unescape(unquote(text)))
    return "\n".join([text, *spelt])


def _character(escape: re.Match[str]) -> str:
    return chr(int(escape[escape.lastindex], 8 if escape["octal"] else 16)) if escape.lastindex else " "


def _parts(text: str) -> list[str]:
    """The runs of letters and of digits in `text`, with case, accents and encoding taken off."""
    plain = unicodedata.normalize("NFKD", unquote(text)).casefold()
    if not plain.isascii():
        plain = "".join(char for char in plain if unicodedata.category(char) not in ("Cf", "Mn"))
    return re.findall(r"[^\W\d_]+|\d+", plain)
