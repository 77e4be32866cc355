"""Addresses, hosts and URLs, and the patterns that match them."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

import re2

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.rules.patterns import PatternCache

IDEOGRAPHS = "\u3040-\u30ff\u4e00-\u9fff"
_HOST = r"[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63}){1,20}"
# "%" and "!" are left out of a mailbox name: some servers read them as a route to another host.
ADDRESS = lazy_regex(rf"[A-Za-z0-9_][A-Za-z0-9._+'=-]{{0,127}}@{_HOST}")
_RECIPIENT = lazy_regex(rf'({ADDRESS.pattern})|("?)(\w[\w .\'-]{{0,99}}?)\2 <({ADDRESS.pattern})>')
_URL = lazy_regex(rf"(?:(?P<scheme>(?ai:https?))://)?(?P<host>{_HOST}(?::[0-9]{{1,5}})?)(?P<rest>[/?#][^\s\\]*)?")
# With no scheme, only these endings make a host. `setup.py` and `report.zip` are files, and must not vouch for a site.
SITE = lazy_regex(
    r"www\..*|.*\.(?:com|org|net|edu|gov|int|info|biz|io|co|dev|test|example|eu|us|uk|ca|au|nz|ie|de|fr|es|it|nl|be"
    r"|ch|at|se|no|dk|fi|cz|pt|br|mx|jp|cn|kr|za)(?::[0-9]+)?"
)
# Common file endings that are not top-level domains, so that no client links them.
FILE = lazy_regex(
    r"[\w/-]+\.(?:txt|pdf|docx?|xlsx?|pptx?|csv|tsv|json|ya?ml|toml|ini|cfg|log|lock|html?|css|jsx?|tsx?|png|jpe?g|gif"
    r"|svg|mp[34]|xml|sql|rst|cpp|rb|go|exe|tar|gz|tgz|php|scss|vue|kt|swift|ipynb|bin|dat|tmp|bak|conf|env|tex|bib|webp|wav|ics|eml"
    r"|odt|rtf|jsonl|parquet|db|sqlite|hpp|cs|mjs)",
    re.IGNORECASE | re.ASCII,
)
CJK_STOPS = "。，、；：！？"
_LEAD_IN = lazy_regex(rf"[0-9{IDEOGRAPHS}{CJK_STOPS}]*+(?=https?://)")
_HOST_PATTERN = lazy_regex(r"[\w*.-]+\.[A-Za-z]{2,}(?::[0-9]+)?")
_ESCAPE = lazy_regex(r"[/\\]\.\.|//")  # out of a folder, or on to a second address by a redirect
_LINK_END = lazy_regex(r"[<>\"'`|{}\[\]]|\)[^/?#]")  # where a client may end one link and start another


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
        return cls(scheme, host, rest) if scheme or SITE.fullmatch(host) else None

    @property
    def site(self) -> str:
        """The host, with or without its www."""
        return self.host.removeprefix("www.") if self.host.count(".") > 1 else self.host

    @property
    def page(self) -> str:
        """All that follows the host, with or without a last slash."""
        return self.rest if "?" in self.rest or "#" in self.rest else self.rest.removesuffix("/") or "/"

    @property
    def leads_on(self) -> bool:
        """Whether it may lead out of its folder, or on to a second address by a redirect."""
        return bool(_ESCAPE.search(unquote(unquote(self.rest))) or _LINK_END.search(self.rest))


def recipients(text: str) -> list[str]:
    """The addresses and names in `a@x.org, "Bo Li" <b@x.org>`, as many mail tools take them. For other text, none."""
    parts = re.split("[,;] ?", text) if "@" in text and _RECIPIENT.match(text) else []
    matches = [_RECIPIENT.fullmatch(part) for part in parts]
    return [part for match in matches if match for part in match.group(1, 3, 4) if part] if all(matches) else []


def after_ideographs(word: str) -> str:
    """`word` without any Chinese or Japanese that leads up to a URL, as those languages put no space before one."""
    lead_in = _LEAD_IN.match(word) if "://" in word else None
    return word[lead_in.end() :] if lead_in else word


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
    if not scheme and (not _HOST_PATTERN.fullmatch(host) or FILE.fullmatch(host.replace("*", "x"))):
        return ".." not in value and _glob(pattern, value, r"[\w.+-]")
    if not (url := _URL.fullmatch(value)) or not _glob(host.lower(), url["host"].lower(), "[a-z0-9.-]"):
        return False
    if scheme and scheme.lower() != (url["scheme"] or "").lower():
        return False
    rest = url["rest"] or "/"
    return not Url(scheme, host, rest).leads_on and (not slash or _glob(slash + path, rest, "."))


def _glob(pattern: str, value: str, wild: str) -> bool:
    return _compiled(pattern, wild).fullmatch(value) is not None


@PatternCache
def _compiled(pattern: str, wild: str) -> re.Pattern[str]:
    """Compiled by RE2, so that no value can make a pattern with several stars backtrack."""
    compiled: re.Pattern[str] = re2.compile(f"{wild}*".join(map(re2.escape, pattern.split("*"))))
    return compiled
