"""Credentials in links. There a name such as `key` or `code`, which says nothing elsewhere, is enough."""

from typing import Any
from urllib.parse import unquote

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.secrets.names import HINT, TELLING, is_credential, is_placeholder, is_plain, suspicion
from grbl_runtime.guards.secrets.spans import Detector, Ranges, only

_GRANTS_ACCESS = (
    r"(?i:(?:rl|resource|share|invite|reset)?[-_]?key|(?:[a-z_-]{0,20}[-_])?(?:sig|sign|signature|hmac)|sas|jwt|appid"
    r"|(?:oob|auth|access|login|reset)?[-_]?code|j?sessionid|phpsessid|samlresponse|(?:client_)?assertion)"
)
# A link may stand in HTML, in JSON that escapes & and =, or percent-encoded within another link.
_PARAMETER = rf"(?:[?&;#]|\\u0026|%3[Ff]|%26)(?:({_GRANTS_ACCESS})|([\w.-]*{TELLING}[\w.-]*))(?:=|\\+u003[Dd]|%3[Dd])"
_VALUE = r"((?:[\w+/=~.-]|\\/|%(?:[013-9A-Fa-f][0-9A-Fa-f]|2[0-57-9A-Fa-f]))+)"  # It stops at an encoded &.
_WEBHOOK = r"discord(?:app)?\.com/api/webhooks/\d+/|/IncomingWebhook/"
_CHANGES_CLASS = lazy_regex(r"(?<=[0-9])[A-Za-z]|(?<=[A-Za-z])[0-9]|(?<=[a-z])[A-Z]")
# Short, in one case and not hexadecimal, as the code of a parcel, a product or a region is.
_LABEL = lazy_regex(r"(?![0-9A-Fa-f]{16})(?:[a-z0-9_.-]{,19}|(?:0x)?[A-Z0-9_.-]{,19})")
_FILE = lazy_regex(r"\.[a-z][a-z0-9]{1,6}\Z")


def _parameter(match: Any) -> Ranges:
    """A name that tells of a credential anywhere is left to `assignments`, unless the link is encoded."""
    written = match[3].rstrip(".")
    value = unquote(unquote(written))
    if match[1]:
        found = _looks_random(value) and not (match[1].lower() in ("key", "code") and _LABEL.fullmatch(value))
    else:
        found = match.string[match.end(2)] != "=" and is_credential(value, match[2], suspicion(match[2]))
    return [(match.start(3), match.start(3) + len(written))] if found else []


def _looks_random(value: str) -> bool:
    """`created_at`, `WEB-101`, a date and a file's name are not."""
    mixed = len(value) >= 12 and len(_CHANGES_CLASS.findall(value[:200])) >= 3
    return mixed and not (is_placeholder(value) or is_plain(value) or _FILE.search(value))


IN_LINKS = (
    Detector("authorization", _PARAMETER + _VALUE, _parameter, _PARAMETER),
    Detector("authorization", rf"(?:{_WEBHOOK})([\w-]{{30,}})", hint=_WEBHOOK),
    Detector("url_password", r"https?://([\w-]{20,}):?@", only(_looks_random), r"://[\w-]{20,}:?@"),
)

# A signed link names the key that signed it, and is made to be passed on. So it is no more than a guess.
SIGNED_LINK = Detector("authorization", r"[?&;](?:X-Amz-Credential|AWSAccessKeyId)=(\w{16,})", hint=HINT)
