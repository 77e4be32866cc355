"""Addresses, hosts and links: strict about what they are equal to, generous about what counts as one."""

import html
import re
import unicodedata
from dataclasses import dataclass
from urllib.parse import unquote

import re2

from grbl_runtime.guards.rules.patterns import PatternCache

IDEOGRAPHS = "\u3040-\u30ff\u4e00-\u9fff"
_HOST = r"[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){1,20}"
# "%" and "!" are left out of a mailbox name: some servers read them as a route to another host.
ADDRESS = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9._+'=-]{{0,127}}@{_HOST}")
_RECIPIENT = re.compile(rf'({ADDRESS.pattern})|("?)(\w[\w .\'-]{{0,99}}?)\2 <({ADDRESS.pattern})>')
_URL = re.compile(rf"(?:(?P<scheme>(?ai:https?))://)?(?P<host>{_HOST}(?::[0-9]{{1,5}})?)(?P<rest>[/?#][^\s\\]*)?")
# With no scheme, only these endings make a host. `setup.py` and `report.zip` are files, and must not vouch for a site.
_SITE = re.compile(
    r"www\..*|.*\.(?:com|org|net|edu|gov|int|info|biz|io|co|dev|test|example|eu|us|uk|ca|au|nz|ie|de|fr|es|it|nl|be"
    r"|ch|at|se|no|dk|fi|cz|pt|br|mx|jp|cn|kr|za)(?::[0-9]+)?"
)
# Common file endings that are not top-level domains, so that no client links them.
_FILE = re.compile(
    r"[\w/-]+\.(?:txt|pdf|docx?|xlsx?|pptx?|csv|tsv|json|ya?ml|toml|ini|cfg|log|lock|html?|css|jsx?|tsx?|png|jpe?g|gif"
    r"|svg|mp[34]|xml|sql|rst|cpp|rb|go|exe|tar|gz)",
    re.IGNORECASE | re.ASCII,
)
_LINKABLE = re.compile(
    r"[^\W_][-_]*\.[^\W\d_]{2}|[0-9]\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9]|\w@[\w\[]|\w:[/\\]{2}|^[/\\]{2}\w"
    r"|\b(?:https?|ftp|mailto|tel|sms|data|javascript|file|callto|xmpp|magnet):\S",
    re.IGNORECASE,
)
_TARGET = re.compile(
    r"\]\(\s*+<([^<>\n]*)>|\]\(\s*+<?((?:[^\s()<>]|\([^\s()]*\))++)|^ {0,3}\[[^\]\n]{1,999}\]:\s*+(\S*[:/]\S*)"
    r"|\b(?:href|src|srcset|action|background|poster)\s*+=\s*+(?:\"([^\"]*)\"|'([^']*)'|([^\s>]+))",
    re.IGNORECASE | re.MULTILINE,
)
# Clients disagree about where a bare URL ends: some stop at a quote or a bracket, and others only at a space.
_RUN = re.compile(
    r"((?:https?://|www\.)(?:[^\s\"'`<>“”()\]]|\([^\s()<]*\)|\](?!\())*+)([^ \t\r\n<]*)"
    r"|(?<!\\)<[a-z]+(?: +[\w-]+=(?:\"[^\"<>]*\"|'[^'<>]*'))+ */?>",
    re.IGNORECASE,
)
_CJK_STOPS = "。，、；：！？"
_LEAD_IN = rf"[0-9{IDEOGRAPHS}{_CJK_STOPS}]*+(?=https?://)"  # Slow to compile, so left to the first use.
_AFTER_A_LINK = re.compile(r"(?:'s)?[^\w@]{0,8}")
_HOST_PATTERN = re.compile(r"[\w*.-]+\.[A-Za-z]{2,}(?::[0-9]+)?")
_ESCAPE = re.compile(r"[/\\]\.\.|//")  # out of a folder, or on to a second address by a redirect
_LINK_END = re.compile(r"[<>\"'`|{}\[\]]|\)[^/?#]")  # where a client may end one link and start another
_CANDIDATE = re.compile(r"[ \t\r\n\"`<>“”]+|\]\(")


@dataclass(frozen=True, slots=True)
class Url:
    """A web address that every parser reads the same way: ASCII host, no credentials, no backslash."""

    scheme: str
    host: str
    rest: str

    @classmethod
    def parse(cls, text: str) -> "Url | None":
        """The parts of `text`, or None if it is not plainly a web address."""
        if not (match := _URL.fullmatch(text)):
            return None
        scheme, host, rest = (match["scheme"] or "").lower(), match["host"].lower(), match["rest"] or "/"
        return cls(scheme, host, rest) if scheme or _SITE.fullmatch(host) else None


def recipients(text: str) -> list[str]:
    """The addresses and names in `a@x.org, "Bo Li" <b@x.org>`, as many mail tools take them. For other text, none."""
    matches = [_RECIPIENT.fullmatch(part) for part in re.split("[,;] ?", text)] if "@" in text else []
    return [part for match in matches if match for part in match.group(1, 3, 4) if part] if all(matches) else []


def links(text: str) -> list[str]:
    """Everything in `text` that a mail or chat client could turn into a link, as written, each once."""
    found, overruns = [], _overruns(text)
    if "]" in text or "=" in text:
        found = [target for target in map("".join, _TARGET.findall(text)) if not re.fullmatch(r"[\w #,;-]*", target)]
        text = _TARGET.sub(" ", text)
    for candidate in dict.fromkeys(_CANDIDATE.split(text)):
        if candidate.rstrip(".,;:!?").isalnum():
            continue
        bare = candidate if candidate.isascii() else after_ideographs(candidate).rstrip(_CJK_STOPS)
        link = bare.lstrip("([{'‘*").rstrip(".,;:!?'’*]}")
        if link.count(")") > link.count("("):
            link = link.removesuffix(")").rstrip(".,;:!?'’*]}")
        link = link.removesuffix("'s").removesuffix("’s")
        if not link.isalnum() and _LINKABLE.search(_as_rendered(link)) and not _FILE.fullmatch(link):
            found.append(link)
    return list(dict.fromkeys(found + overruns))


def after_ideographs(word: str) -> str:
    """`word` without any Chinese or Japanese that leads up to a URL, as those languages put no space before one."""
    lead_in = re.match(_LEAD_IN, word) if "://" in word else None
    return word[lead_in.end() :] if lead_in else word


def _overruns(text: str) -> list[str]:
    """The URLs that go on past a quote or a bracket: `https://acme.com"@2130706433` leads to the number."""
    runs = _RUN.findall(text) if "://" in text or "www." in text.lower() else []
    return [url + rest for url, rest in runs if not _AFTER_A_LINK.fullmatch(rest.removeprefix(f"]({url}"))]


def like(pattern: str, value: str) -> bool:
    """Whether `value` is one address, host, URL or name that the glob `pattern` matches whole.

    `*` never crosses from one part of an address to the next, or into a second address. A host pattern also matches a
    URL on that host. Only the path of a URL pattern (`https://acme.com/docs/*`) lets `*` span slashes.
    """
    if not value.isascii() or not value.isprintable():
        return pattern == value
    if "@" in pattern and "/" not in pattern:
        return bool(ADDRESS.fullmatch(value)) and _glob(pattern.lower(), value.lower(), "[^@]")
    scheme, _, location = pattern.rpartition("://")
    host, slash, path = location.partition("/")
    if not scheme and (not _HOST_PATTERN.fullmatch(host) or _FILE.fullmatch(host.replace("*", "x"))):
        return ".." not in value and _glob(pattern, value, r"[\w.+-]")
    if not (url := _URL.fullmatch(value)) or not _glob(host.lower(), url["host"].lower(), "[a-z0-9.-]"):
        return False
    if scheme and scheme.lower() != (url["scheme"] or "").lower():
        return False
    rest = url["rest"] or "/"
    if _ESCAPE.search(unquote(unquote(rest))) or _LINK_END.search(rest):
        return False
    return not slash or _glob(slash + path, rest, ".")


def _glob(pattern: str, value: str, wild: str) -> bool:
    return _compiled(pattern, wild).fullmatch(value) is not None


@PatternCache
def _compiled(pattern: str, wild: str) -> re.Pattern[str]:
    """Compiled by RE2, so that no value can make a pattern with several stars backtrack."""
    compiled: re.Pattern[str] = re2.compile(f"{wild}*".join(map(re2.escape, pattern.split("*"))))
    return compiled


def _as_rendered(text: str) -> str:
    """`text` after a client has decoded entities and escapes, and dropped what it does not display."""
    text = unquote(html.unescape(text)).replace("\\.", ".")
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text)
    # The ideographic full stop parts the labels of a host, but between ideographs it only ends a sentence.
    text = re.sub("。(?=[A-Za-z])", ".", text)
    return "".join(char for char in text if unicodedata.category(char) not in ("Cf", "Mn", "Mc", "Me"))
