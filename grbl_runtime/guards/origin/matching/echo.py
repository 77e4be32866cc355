"""Notice a value that a tool may only have repeated from its own arguments."""

import re
import unicodedata
from urllib.parse import unquote

from grbl_runtime.guards.origin.matching.dates import readings
from grbl_runtime.guards.origin.matching.index import Index, leaves
from grbl_runtime.guards.origin.matching.spelling import Scalar, number
from grbl_runtime.guards.origin.matching.web import links
from grbl_runtime.values import Json


def echoes(value: Scalar, arguments: Json) -> bool:
    """Whether `value` could be the arguments coming back: cut, joined, reformatted, decoded or with a link extended.

    A value that merely contains a search word is no echo, or looking up "Sarah" could never yield Sarah's address.
    """
    given = [str(leaf) for leaf in leaves(arguments, keys=True)]
    text = "\n".join(given)
    written = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    parts, given_parts = _parts(written), _parts(text)
    if set(parts) <= set(given_parts):
        return bool(parts) or written in text
    if number(written) is not None or any(readings(written)):
        # An amount or a date can come back with none of its characters: 5k as 5000, May 1st as 2027-05-01.
        index: Index[bool] = Index()
        index.add_text(text, True)
        index.add_value(arguments, True)
        if any(index.find(value)):
            return True
    whole = "".join(parts)
    if len(whole) < 4 and number(written) is not None:
        return False  # Every long argument holds most short numbers.
    if whole in "".join(given_parts):
        return True
    return any("".join(_parts(link.split("://")[-1])) in whole for link in links(text))


def _parts(text: str) -> list[str]:
    """The runs of letters and of digits in `text`, with case, accents and encoding taken off."""
    plain = unicodedata.normalize("NFKD", unquote(text)).casefold()
    if not plain.isascii():
        plain = "".join(char for char in plain if unicodedata.category(char) not in ("Cf", "Mn"))
    return re.findall(r"[^\W\d_]+|\d+", plain)
