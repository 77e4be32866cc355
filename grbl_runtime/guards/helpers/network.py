"""Hosts of URLs and domains of mail addresses, in one spelling: lower case, Punycode, no final dot."""

import ipaddress
import re
from functools import lru_cache

from grbl_runtime.caching import lazy_regex

_URL = lazy_regex(r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://|//)?(?P<authority>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_AUTHORITY = lazy_regex(r"(?P<user>[^@\\\s\[\]]*@)?(?P<host>\[[0-9A-Fa-f:.]+\]|[^@\\\s:%\[\],;]+)(?::[0-9]{0,5})?")
_CONTROL = lazy_regex(r"[\x00-\x1f\x7f\x85\u2028\u2029]")
_HOST = lazy_regex(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\]")
_LONGEST_HOST = 253
_LOCAL_SUFFIXES = ["localhost", "local", "localdomain", "internal", "intranet", "lan", "home", "corp", "arpa", "svc"]
_EMBEDS_IPV4 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")

# No quoted local parts, and neither "%" nor "!": some servers route by what those contain.
_ADDRESS = r"""[^\s@<>()\[\]\\,;:"%!]++@([^\s@<>()\[\]\\,;:"%/?#]++)"""
_MAILBOX = lazy_regex(rf""" *+(?:{_ADDRESS}|(?:"[^"\\]*+" *+|[^@<>()\[\]\\,;:"]*+)<{_ADDRESS}>) *+(?:[,;] *+|\Z)""")


def host(url: str) -> str:
    """The host that a URL names. `https://acme.com@evil.test` gives `evil.test`; `0x7f.1` gives `127.0.0.1`."""
    return _canonical(_written_host(url))


def scheme(url: str) -> str:
    """The scheme of a URL in lower case, or "" if it has none."""
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]*):(?![0-9]+(?:[/?#]|\Z))", url.strip())
    return match[1].lower() if match else ""


def is_public(url: str) -> bool:
    """Whether a URL names a host on the public internet, judged by its spelling alone."""
    written = _written_host(url)
    name = _canonical(written)
    try:
        address = ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return "." in name and not any(name.endswith(f".{suffix}") for suffix in _LOCAL_SUFFIXES)
    if isinstance(address, ipaddress.IPv4Address):
        # Resolvers disagree on forms such as 010.0.0.1, so only the plain one counts.
        return written == name and address.is_global and not address.is_multicast
    embedded = ipaddress.IPv4Address(address.packed[-4:]) if address in _EMBEDS_IPV4 else address.sixtofour
    return embedded.is_global if embedded else address in _GLOBAL_UNICAST and address.is_global


def domain(address: str) -> str:
    """The domain of exactly one mail address, which may have a display name."""
    found = domains(address)
    if len(found) != 1:
        raise ValueError(f"domain() needs one address and got {len(found)}; domains() reads several")
    return found[0]


def domains(addresses: object) -> list[str]:
    """The domain of every mail address in a list, or in text that separates them with commas or semicolons."""
    found = []
    for text in addresses if isinstance(addresses, list) else [addresses]:
        if not isinstance(text, str) or _CONTROL.search(text):
            raise ValueError("a mail address must be one line of text")
        position = 0
        while position < len(text):
            match = _MAILBOX.match(text, position)
            if not match:
                raise ValueError("not a plain mail address such as ann@acme.com or Ann <ann@acme.com>")
            found.append(_canonical(match[1] or match[2]))
            position = match.end()
    return found


def host_in(name: str, patterns: list[str]) -> bool:
    """Whether a host or domain is listed. `acme.com` matches only itself, and `*.acme.com` only hosts below it."""
    name = _canonical(name)
    return any(
        name.endswith(f".{_canonical(pattern[2:])}") if pattern.startswith("*.") else name == _canonical(pattern)
        for pattern in patterns
    )


def _written_host(url: str) -> str:
    url = url.strip(" ")
    parts = _URL.match(url)
    authority = parts and _AUTHORITY.fullmatch(parts["authority"])
    if (
        not parts
        or not authority
        or _CONTROL.search(url)
        or (not parts["scheme"] and (authority["user"] or scheme(url)))
    ):
        raise ValueError("not a URL with one unambiguous host")
    if "://" in parts["rest"].partition(" ")[2]:
        raise ValueError("several URLs in one text")
    return authority["host"]


@lru_cache(maxsize=4096)
def _canonical(name: str) -> str:
    from ada_url import URL

    if len(name) <= _LONGEST_HOST and not re.search(r"[/?#@\\\s]|:[0-9]*\Z", name):
        try:
            canonical = URL(f"http://{name}/").hostname.removesuffix(".")
        except ValueError:
            canonical = ""
        if _HOST.fullmatch(canonical):
            return canonical
    raise ValueError("not a valid host name")
