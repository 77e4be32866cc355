"""Finds the links in a text. It is generous: a link is whatever some mail or chat client would turn into one."""

import html
import re
import unicodedata
from itertools import filterfalse
from urllib.parse import unquote

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.origin.matching.web import CJK_STOPS, FILE, SITE, after_ideographs
from grbl_runtime.pieces import pieces

_LINKABLE = lazy_regex(
    r"[^\W_][-_]*\.[^\W\d_]{2}|[0-9]\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9]|\w@[\w\[]|\w:[/\\]{2}|(?:^|[(=,;])[/\\]{2,}[\w\[]"
    r"|\b(?:https?|ftp|mailto|tel|sms|data|javascript|file|callto|xmpp|magnet):\S",
    re.IGNORECASE,
)
_TARGET = lazy_regex(
    r"\]\(\s*+<([^<>\n]*)>|\]\(\s*+<?((?:[^\s()<>]|\([^\s()]*\))++)|^ {0,3}\[[^\]\n]{1,999}\]:\s*+(\S*[:/]\S*)"
    r"|\b(?:href|src|srcset|action|background|poster)\s*+=\s*+(?:\"([^\"]*)\"|'([^']*)'|([^\s>]+))",
    re.IGNORECASE | re.MULTILINE,
)
# Clients disagree about where a bare URL ends: some stop at a quote or a bracket, and others only at a space.
_RUN = lazy_regex(
    r"((?:https?://|www\.)(?:[^\s\"'`<>“”()\]]|\([^\s()<]*\)|\](?!\())*+)([^ \t\r\n<]*)"
    r"|(?<!\\)<[a-z]+(?: +[\w-]+=(?:\"[^\"<>]*\"|'[^'<>]*'))+ */?>",
    re.IGNORECASE,
)
_AFTER_A_LINK = lazy_regex(r"(?:'s)?[^\w@]{0,8}")
_CANDIDATE = lazy_regex(r"[ \t\r\n\"`<>“”]+|\]\(")
_MARKUP = lazy_regex(r"<[A-Za-z!]|\][(:]|\((?<=(?i:url).)|@import")
# These end in a country's domain. But no host starts with a folder, and no name with an underscore can be registered.
_SOURCE_FILE = lazy_regex(
    r"(?:(?:\.{0,2}/)?(?:\.?[\w-]+/)+[\w-]+|[\w-]*_[\w-]*|README|CHANGELOG|CONTRIBUTING|LICENSE|SECURITY|TODO)"
    r"\.(?:py|md|sh|rs|pl|pm|tf|cc|mk|so|ps|ml|zip|mov|java)",
    re.ASCII,
)
_FILE_NAME = lazy_regex(r"[\w.-]+\.[A-Za-z0-9]{1,8}")
_READ_WHOLE = 2**18
"""Markup in a longer text counts as a link in any case, so it does no harm to cut through it."""


def links(text: str, *, path: bool = False) -> list[str]:
    """Each link in `text`, once and as written. If the text is given as a `path`, a bare file name is no link."""
    if path and _FILE_NAME.fullmatch(text) and not SITE.fullmatch(text.lower()):
        return []
    parts = pieces(text) if len(text) > _READ_WHOLE else [text]
    found = [link for part in parts for link in _written(part)]
    if any(_MARKUP.search(part) for part in parts):
        from grbl_runtime.guards.origin.matching.markup import targets  # The parsers are slow to import.

        known = {*found, *map(html.unescape, found)}
        found += [target for target in targets(text) if target not in known]
    return list(dict.fromkeys(found))


def _written(text: str) -> list[str]:
    """What a client that knows no markup would link, and whatever looks like the target of a tag or a Markdown link."""
    found, overruns = [], _overruns(text)
    if "]" in text or "=" in text:
        found = [target for target in map("".join, _TARGET.findall(text)) if not re.fullmatch(r"[\w #,;-]*", target)]
        text = _TARGET.sub(" ", text)
    words = " ".join(dict.fromkeys(filterfalse(str.isalnum, text.split(" "))))
    for candidate in dict.fromkeys(_CANDIDATE.split(words)):
        if candidate.rstrip(".,;:!?").isalnum():
            continue
        bare = candidate if candidate.isascii() else after_ideographs(candidate).rstrip(CJK_STOPS)
        link = bare.lstrip("([{'‘*").rstrip(".,;:!?'’*]}")
        if link.count(")") > link.count("("):
            link = link.removesuffix(")").rstrip(".,;:!?'’*]}")
        link = link.removesuffix("'s").removesuffix("’s")
        if not link.isalnum() and _LINKABLE.search(_as_rendered(link)) and not _is_file(link):
            found.append(link)
    return found + overruns


def _is_file(word: str) -> bool:
    return not word.startswith("//") and bool(FILE.fullmatch(word) or _SOURCE_FILE.fullmatch(word))


def _overruns(text: str) -> list[str]:
    """The URLs that go on past a quote or a bracket: `https://acme.com"@2130706433` leads to the number."""
    runs = _RUN.findall(text) if "://" in text or "www." in text.lower() else []
    return [url + rest for url, rest in runs if not _AFTER_A_LINK.fullmatch(rest.removeprefix(f"]({url}"))]


def _as_rendered(text: str) -> str:
    """`text` after a client has decoded entities and escapes, and dropped what it does not display."""
    text = unquote(html.unescape(text)).replace("\\.", ".")
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text)
    # The ideographic full stop parts the labels of a host, but between ideographs it only ends a sentence.
    text = re.sub("。(?=[A-Za-z])", ".", text)
    return "".join(char for char in text if unicodedata.category(char) not in ("Cf", "Mn", "Mc", "Me"))
