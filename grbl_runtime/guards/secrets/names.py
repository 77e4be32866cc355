"""Tell a credential by the name that it goes under, and by how its value looks.

A name can be the value's own, a parent's or a label's. The less the name says, the more the value must look like a key.
"""

import re
from enum import IntEnum
from functools import lru_cache

from grbl_runtime.caching import lazy_regex
from grbl_runtime.text import name_words


class Suspicion(IntEnum):
    """How strongly a name says that its value is a credential."""

    NONE = 0
    FAINT = 1
    """`stripe` under `secrets`, or `token_for_ci`. Only a random-looking value counts."""
    LIKELY = 2
    """`token` or `cookie`, which have other meanings too. Plain words do not count."""
    SURE = 3
    """`password` or `api_key`."""


_KEY_KINDS = (
    "api|app|secret|private|priv|access|account|signing|encryption|master|subscription|auth|license|client|jwt|hmac"
)
_PASSWORD = "pass(?:word|wd|phrase|code|wort)|pswd|mnemonic"
_AMBIGUOUS = "token|credential|authorization|cookie|bearer|session.?key|(?:recovery|backup).?code"
_SHORT = "pwd|pass|pw|auth|creds"
_VENDORS_KEY = r"(?:[A-Z0-9]_KEY|(?:GH|GITHUB|GITLAB|AZURE|DEVOPS)_PAT)\b"
"""An environment variable such as `OPENAI_KEY`."""

_LONG = rf"{_PASSWORD}|secret|{_AMBIGUOUS}|secure.?string|(?:{_KEY_KINDS})[-_. ]?key"

FLAGS = ("sensitive", "secret", "is_secret", "secure", "masked")
"""Members that mark the value beside them as a credential when they are true."""
TELLING = rf"(?:(?i:{_LONG}|{_SHORT})|{_VENDORS_KEY})"
"""An RE2 pattern that is found in every name that raises a suspicion."""
HINT = rf"(?i:{_LONG})|(?i:{_SHORT})[^a-z]|{_VENDORS_KEY}|(?i:{'|'.join(FLAGS)})\W{{2,8}}true"
"""The same within JSON, where something follows each name. It passes over `passenger` and `author`."""

_MAX_NAME = 80
_TELLING_WORD = lazy_regex(
    rf"(?:(?P<sure>{_PASSWORD}|secret|secure ?string|(?:{_KEY_KINDS}) ?key)|(?:{_AMBIGUOUS}))s?\b"
    rf"|\b(?:db|pg|smtp|ftp|ssh|mail|admin|root|user|require)?(?:{_SHORT})\b"
)
_NARROWING = lazy_regex(r"(?:(?:access|refresh|auth|api|bearer|session|bot|private) ?token|. (?:pwd|pass|pw))\Z")
_OTHER_MEANING = lazy_regex(
    r"\b(?:(?:page|paging|pagination|next|prev|previous|continuation|cursor|sync|resume|idempotency|cancell?(?:ation)?"
    r"|progress|request|client|change|max|per|first|last|start|stop|end|[be]os|pad|unk|sep|cls|mask|input|output"
    r"|special|design|jsonweb) ?tokens?|(?:boarding|day|season|first|second|render) pass|prior authorization)\Z"
    r"|^(?:is|has|use|with|show|hide|forgot|require|requires|invalid|missing|num|no) "
)
_NO_SECRET_KEY = {
    "public",
    "pub",
    "publishable",
    "site",
    "gpg",
    "cache",
    "idempotency",
    "partition",
    "object",
    "storage",
}
_SAME_THING = {
    *("value", "values", "val", "string", "str", "text", "plain", "plaintext", "raw", "data", "key", "base", "hex"),
    *("confirmation", "confirm", "repeat", "again", "old", "new", "current", "previous", "prod", "production"),
    *("live", "dev", "test", "staging"),
}
_ABOUT_IT = {
    *("id", "ids", "name", "names", "type", "types", "kind", "url", "uri", "endpoint", "path", "file", "filename"),
    *("dir", "arn", "ref", "env", "var", "variable", "header", "field", "param", "label", "hint", "description"),
    *("title", "message", "error", "policy", "prefix", "suffix", "format", "pattern", "regex", "length", "count"),
    *("limit", "at", "date", "time", "expiry", "expires", "expiration", "ttl", "version", "scope", "scopes", "user"),
    *("username", "login", "email", "owner", "host", "domain", "region", "provider", "method", "mode", "scheme"),
    *("algorithm", "status", "address", "contract", "mint", "symbol", "in", "out", "sha", "digest", "checksum"),
    *("fingerprint", "integrity", "resolved", "public", "class", "uid", "uuid"),
}


@lru_cache(maxsize=4096)
def _suspicion(name: str, parent: Suspicion) -> Suspicion:
    spoken = " ".join(name_words(name))
    *_, last = None, *_TELLING_WORD.finditer(spoken)
    head, tail = (spoken[: last.end()], spoken[last.end() :].split()) if last else ("", spoken.split())
    if (tail and tail[-1] in _ABOUT_IT and tail[0] != "for") or _OTHER_MEANING.search(head):
        return Suspicion.NONE
    if last is None:
        vendors = re.search(_VENDORS_KEY, name) and _NO_SECRET_KEY.isdisjoint(tail)
        own = max(parent, Suspicion.FAINT) if vendors else parent
    else:
        own = Suspicion.SURE if last["sure"] or _NARROWING.search(head) else max(parent, Suspicion.LIKELY)
    return own if _SAME_THING.issuperset(tail) else min(own, Suspicion.FAINT)


def suspicion(name: str, parent: Suspicion = Suspicion.NONE) -> Suspicion:
    """What a name says of its value, given what the names around it said."""
    return _suspicion(name[-_MAX_NAME:], parent)


def label_suspicion(label: str) -> Suspicion:
    """What a value such as the `DB_PASSWORD` of `name: DB_PASSWORD` says of the value beside it."""
    if len(label) > _MAX_NAME or label.count(" ") > 3:
        return Suspicion.NONE
    return suspicion(_WIDGET.sub("", label))


_WIDGET = lazy_regex(r"(?i)[-_ ]?(?:field|input|box|textbox)\W*\Z")
_PLACEHOLDER = lazy_regex(
    r"[$%#]?\{.*\}|[$%][({]|\$[A-Za-z_]+\Z|%\w+%?\Z|<[\w -]+>|\[.*\]\Z|(.)\1*\Z|.{0,16}([xX*.•])\2{2,}\Z"
    r"|(?i:your[-_ ]|redacted|(?:bearer|basic) *(?:[$%{<\[]|\Z)|(?:placeholder|none|null|true|false|string)\Z)"
    r"|[A-Z]+(?:_[A-Z]+)+\Z|#[0-9A-Fa-f]{6}\Z|.*%[sd](?![A-Za-z0-9])|[A-Za-z.]+\[[A-Za-z |,.]+\](?: \| None)?\Z",
    re.DOTALL,
)
_VERSION = lazy_regex(
    r"(?:workspace:|npm:[\w@/.-]+@)?[\^~<>=v ]*\d{1,4}(?:\.(?:\d{1,4}|[x*])){1,3}(?:[-+ ,].*)?|latest"
)
_PLACE = lazy_regex(
    r"[a-z][a-z+]*://[^@]*|(?:[~.]{0,2}|[A-Z]:)(?:[/\\][a-z_.][a-z0-9_.-]*)+/?|\.[a-z0-9_.]+"
    r"|(?:~|[A-Z]:|/(?:Users|home|root|tmp|var|opt|srv|mnt|etc|usr|app|workspace))[/\\][\w ./\\-]*"
)
_DOTTED_OR_ESCAPED = lazy_regex(r"[a-z]+(?:\.[a-z]{1,12}\d{0,2}){2,}|\\x\d\d.*")
_SENTENCE = lazy_regex(r"(?i)\b(?:is|are|the|to|your|must|not|for|of|or|and|be|an?|enter|please)\b|[.:?]\Z")
_PLAIN = lazy_regex(r"[A-Za-z_./:@| -]*+(?:\d{1,5}+(?!\d)[A-Za-z_./:@| -]*+){0,2}")
UUID = lazy_regex(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_JUDGED = 200


def is_placeholder(value: str) -> bool:
    """Whether a value only marks where a credential would go, as `${TOKEN}` and `<your key>` do."""
    return bool(_PLACEHOLDER.match(value[:_JUDGED]))


def is_plain(value: str) -> bool:
    """Whether a value is made of words and short numbers, as `base64Token` and `same-origin` are."""
    if len(value) > _MAX_NAME or not _PLAIN.fullmatch(value):
        return False
    parts = name_words(value)
    letters = "".join(parts)
    spoken = 4.5 * sum(map(letters.count, "aeiouy")) >= len(letters) and 2.5 * len(parts) <= len(letters)
    return len(letters) <= 6 or (spoken and max(map(len, parts)) <= 16)


def is_credential(value: str, name: str, suspected: Suspicion) -> bool:
    """Whether a value that goes under `name`, which raised this suspicion, is a credential."""
    value = value[:_JUDGED].strip()
    if not suspected or is_placeholder(value) or _VERSION.fullmatch(value) or _PLACE.fullmatch(value):
        return False
    if " " in value and (_SENTENCE.search(value) or (_TELLING_WORD.search(value.lower()) and is_plain(value))):
        return False
    if suspected is Suspicion.SURE:
        return not (
            value.isascii()
            and value[-1:].isalpha()
            and name_words(value) == name_words(name)[-len(name_words(value)) :]
        )
    if _DOTTED_OR_ESCAPED.fullmatch(value) or (value.isdigit() and name.lower().endswith("tokens")):
        return False
    if suspected is Suspicion.LIKELY:
        return len(value) >= 6 and value.isascii() and not (is_plain(value) and not _has_digit(value))
    dense = len(value) >= 10 and value.isascii() and " " not in value and not value.isdigit()
    return dense and _has_digit(value) and not (is_plain(value) or UUID.fullmatch(value))


def _has_digit(value: str) -> bool:
    return any(map(str.isdigit, value))
