"""Recognise credentials and personal data in text.

Every search is linear in the text. `may_hold_secret` never misses what `find` or `is_secret_key` would call a
credential, because each credential's *hint* is a part of its pattern that survives JSON escaping.
"""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import re2

from grbl_runtime.guards.rules.patterns import PatternCache

_Ranges = Iterable[tuple[int, int]]


class Span(NamedTuple):
    """`text[start:end]` holds something of this kind."""

    kind: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class _Detector:
    kind: str
    pattern: str
    hint: str = ""
    confirm: Callable[[Any], _Ranges] = lambda match: [match.span(1)]


# Tool results often hold JSON inside a string, where a line starts after the two characters `\n`.
_START = r"(?:\b|_|\\[nrt])"


def _token(kind: str, pattern: str) -> _Detector:
    return _Detector(kind, f"{_START}({pattern})", pattern, _only(_looks_random))


def _only(test: Callable[[str], object]) -> Callable[[Any], _Ranges]:
    return lambda match: [match.span(1)] if test(match[1]) else []


def _looks_random(token: str) -> bool:
    """Tell a key from `sk-learn-is-a-fine-library` and `ghp_xxxxxxxx`."""
    return not re.fullmatch(r"[a-z]{1,15}(?:[-_.][a-z]{1,15}){3,}|.{0,16}([xX*0])\1{7,}", token)


_PASSWORD_NAME = r"pass(?:word|wd|phrase)|[-_.;](?:pwd|pass)"
_SECRET_NAME = (
    rf"{_PASSWORD_NAME}|secret|token|credentials?|authorization|cookie"
    r"|(?:api|secret|private|access|account|signing|encryption|master|subscription|auth)[-_. ]?key"
)
_ENDS_IN_SECRET_NAME = re.compile(rf"(?:{_SECRET_NAME})\Z", re.ASCII | re.IGNORECASE)
_ENDS_IN_PASSWORD_NAME = re.compile(rf"(?:{_PASSWORD_NAME})\Z", re.ASCII | re.IGNORECASE)
_HARMLESS_NAME = re.compile(
    r"(?:(?:page|paging|pagination|next|prev|previous|continuation|cursor|sync|resume|idempotency|cancellation|progress"
    r"|max|per|first|last|start|stop|end|[be]os|pad|unk|sep|mask|input|output)[-_. ]?token"
    r"|(?:boarding|day|season|first|second)[-_.]pass|prior[-_ ]?authorization|(?:\b|_)(?:is|has)_\w+)\Z",
    re.ASCII | re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"[$%]?[{(]|\$[A-Za-z_]+\Z|[<\[]|(.)\1*\Z|(?i:your[-_ ]|redacted|bearer\b|basic\b|https?://)"
    r"|[A-Z]+(?:_[A-Z]+)+\Z|(?i:password|placeholder)\Z"
)
_CODE = re.compile(
    r"[\w.]+[(\[]|(?=.*[._][A-Za-z]{3})[A-Za-z_]\w{0,15}(?:\.[A-Za-z_]\w{0,30})+\Z|[A-Za-z]*_[A-Za-z_]*\Z|[A-Za-z]*(?i:pass|secret|token|key|credential)[A-Za-z]*\Z"
    r"|(?i:none|null|true|false|undefined|str|string|bytes|value|required|optional)\Z"
)
_NAME_LENGTH = 64


def is_secret_key(name: str) -> bool:
    """Whether an object key names a credential: `password` and `X-Api-Key` do, `max_tokens` and `page_token` do not."""
    tail = name[-_NAME_LENGTH:]
    return bool(_ENDS_IN_SECRET_NAME.search(tail)) and not _HARMLESS_NAME.search(tail)


def _assigned(match: Any) -> _Ranges:
    """Confirm `name = value`, unless the value is a placeholder, program text or the start of a sentence."""
    name = match.string[max(0, match.end(1) - _NAME_LENGTH) : match.end(1)]
    group = next(number for number in (2, 3, 4, 5) if match[number])
    start, end = match.span(group)
    if group == 5 and match[1].isupper():  # In NAME=value, as in an environment file, only a space ends the value.
        end += len(re.split(r"""[\s"'\\]""", match.string[end : end + 200], maxsplit=1)[0])
    value = match.string[start:end]
    shortest = 4 if _ENDS_IN_PASSWORD_NAME.search(name) else 8
    if len(value) < shortest or not is_secret_key(name) or _PLACEHOLDER.match(value):
        return []
    if group == 5:
        ends_entry = match.string[end : end + 1] in "\r\n;&\\\"'"
        word = value.rstrip(".").isalpha() and (not ends_entry or (shortest > 4 and len(value) < 16))
        if word or _CODE.match(value[:200].rstrip(")]}:")):
            return []
    return [(start, end)]


def _is_literal(value: str) -> bool:
    return not _PLACEHOLDER.match(value)


def _is_not_a_word(value: str) -> bool:
    return _is_literal(value) and not re.fullmatch(
        r"(?:(?>[A-Z]+(?![a-z])|[A-Za-z][a-z]*)(?:[-/_]|\Z))+", value.rstrip(".")
    )


def _luhn(digits: str) -> bool:
    doubled = (int("0246813579"[int(digit)]) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


_ISSUED = re.compile(
    r"4\d{15}(?:\d{3})?|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6[0245])\d{14,17}", re.ASCII
)


def _cards(match: Any) -> Iterator[tuple[int, int]]:
    """Try each run of digit groups, since a year before a card or a security code after it joins the match."""
    offset = match.start(1)
    if match.string[max(0, offset - 2) : offset].rstrip(".").isdigit() and match.string[offset - 1] == ".":
        return  # The tail of a decimal fraction.
    groups = list(re.finditer(r"\d+", match[1]))
    for index, first in enumerate(groups):
        digits = ""
        for last in groups[index : index + 5]:
            digits += last[0]
            if _ISSUED.fullmatch(digits) and _luhn(digits):
                yield offset + first.start(), offset + last.end()


_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTH = {country: length for length, countries in _IBAN_COUNTRIES.items() for country in countries.split()}


def _ibans(match: Any) -> _Ranges:
    """From a country code and check digits, read as many characters as that country uses and test them (ISO 13616)."""
    start, length = match.start(1), _IBAN_LENGTH.get(match[1][:2].upper())
    whole = length and re.compile(rf"(?:[ \xa0-]?[A-Za-z0-9]){{{length}}}(?![A-Za-z0-9])").match(match.string, start)
    if not whole:
        return []
    digits = [str(int(character, 36)) for character in whole[0] if character.isalnum()]
    return [whole.span()] if int("".join(digits[4:] + digits[:4])) % 97 == 1 else []


def _is_public_address(text: str) -> bool:
    try:
        return ipaddress.ip_address(text).is_global
    except ValueError:
        return False


_KEY_HEADER = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_ASSIGNS = r"""(?:[\\"' \t]|\\t)*[:=]"""
_SCHEME = r"(?i:bearer|basic|authorization: [a-z]+) +"
_SAYS = r"(?i:pass(?:word|phrase) is:? +|--(?:password|token|api-key|secret) +)"

# Where two detectors match the same text, the earlier one names it.
_CREDENTIALS = (
    _Detector(
        "private_key",
        rf"({_KEY_HEADER}(?:[\w+/=\s\\:,.]|-\w)*(?:-----END [A-Z0-9 ]{{0,40}}-----)?)",
        _KEY_HEADER,
        _only(re.compile(r"[A-Za-z0-9+/]{16}").search),
    ),
    _token("aws_key", r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}"),
    _token("github_token", r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}"),
    _token("gitlab_token", r"gl(?:pat|dt|rt|ptt)-[\w-]{20,}(?:\.[\w-]+)*"),
    _token("anthropic_key", r"sk-ant-[\w-]{20,}"),
    _token("openai_key", r"sk-(?:(?:proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{20,}[\w-]*)"),
    _token("stripe_key", r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}"),
    _token("slack_token", r"(?:xox[abeoprs]|xapp)-[A-Za-z0-9-]{10,}|hooks\.slack\.com/services/[\w/]{20,}"),
    _token("google_key", r"AIza[\w-]{35,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}"),
    _token(
        "service_token",
        r"(?:hf|npm|gsk|r8)_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{30,}|SG\.[\w-]{20,}\.[\w-]{20,}|hv[sb]\.[\w-]{24,}"
        r"|(?:shp(?:at|ss|ca)|do[opr]_v1|lsv2_(?:pt|sk))_[a-f0-9_]{32,}|(?:xai|pplx)-[A-Za-z0-9]{40,}"
        r"|dapi[a-f0-9]{32,}|AGE-SECRET-KEY-1[A-Z0-9]{50,}",
    ),
    _token("jwt", r"eyJ[\w-]{8,}\.eyJ[\w-]{2,}\.[\w-]*"),
    _Detector("url_password", r"""://[^\s:/@"]*:([^\s/"]+)@""", r"""://[^/@"]*:[^/"]+@""", _only(_is_literal)),
    _Detector(
        "authorization", rf"{_START}{_SCHEME}([\w.~+/-]{{8,}}=*)", rf"{_SCHEME}[\w.~+/-]{{8}}", _only(_is_not_a_word)
    ),
    _Detector("authorization", r"""(?i:cookie): *([\w.-]+=[^\r\n"'\\]{8,})""", "(?i:cookie):"),
    _Detector("password", r"""curl [^\n|;&]*?(?:-u|--user) +["']?[^\s:]+:([^\s"']+)""", "curl ", _only(_is_literal)),
    _Detector(
        "password",
        rf"""((?i:{_SECRET_NAME})){_ASSIGNS}[ \t]*"""
        r"""(?:"((?:[^"\\\n]|\\.)+)"|\\"([^"\\\n]+)\\"|'([^'\n]+)'|([^\s"'\\,;&=:][^\s"'\\,;&]*))""",
        rf"(?i:{_SECRET_NAME}){_ASSIGNS}",
        _assigned,
    ),
    _Detector("password", rf"""{_SAYS}["']?([^\s"']{{3,}}[^\s"'.,;])""", _SAYS, _only(_is_not_a_word)),
)
_PERSONAL = (
    _Detector("iban", rf"{_START}([A-Za-z]{{2}}\d\d)", confirm=_ibans),
    _Detector("card", rf"{_START}(\d{{4,}}(?:[ \x{{a0}}-]\d{{3,}})+|\d{{14,}})\b", confirm=_cards),
    _Detector(
        "ssn",
        rf"{_START}(\d{{3}}-\d\d-\d{{4}}(?:-\d+)*)\b",
        confirm=_only(re.compile(r"(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}").fullmatch),
    ),
    _Detector("email", r"(?:\\[nrt])?([\pL\d_][\pL\w.%+'-]*@(?:[\pL\d-]+\.)+\pL{2,})"),
    _Detector(
        "phone",
        r"(\+[1-9]\d*(?:[ .-]?\(\d{1,4}\)\d*)?(?:[ .-]\d+){0,5}|(?:\([2-9]\d\d\) ?|\b[2-9]\d\d[.-])\d{3}[.-]\d{4}\b)",
        confirm=_only(
            lambda text: sum(map(str.isdigit, text)) >= 9 and not re.fullmatch(r"\+\d+\.\d+|\+\d{16,}", text)
        ),
    ),
    _Detector(
        "ip_address",
        rf"{_START}(\d+(?:\.\d+){{3,}}|[23][0-9a-fA-F]{{3}}(?::[0-9a-fA-F]{{0,4}}){{2,7}})\b",
        confirm=_only(_is_public_address),
    ),
)
_GROUPS = {"secrets": _CREDENTIALS, "personal": _PERSONAL}

KINDS = frozenset(_GROUPS) | {detector.kind for detector in _CREDENTIALS + _PERSONAL}


def _any_of(patterns: tuple[str, ...]) -> Callable[[bytes], list[int] | None]:
    """One pass that tells which of the patterns occur."""
    automaton = re2.Set.SearchSet()
    for pattern in patterns:
        automaton.Add(pattern)
    automaton.Compile()
    return automaton.Match  # type: ignore[no-any-return]


@PatternCache
def _chosen(kinds: frozenset[str]) -> tuple[list[_Detector], Callable[[bytes], list[int] | None]]:
    if unknown := kinds - KINDS:
        raise ValueError(f"{min(unknown)!r} is not a kind of data; choose from {', '.join(sorted(KINDS))}")
    detectors = [each for group, members in _GROUPS.items() for each in members if kinds & {group, each.kind}]
    return detectors, _any_of(tuple(detector.pattern for detector in detectors))


_compiled: PatternCache[Any] = PatternCache(re2.compile)
_hinted = PatternCache(lambda: _any_of(("|".join(detector.hint for detector in _CREDENTIALS),)))


def may_hold_secret(json_text: bytes) -> bool:
    """False only if no string in this JSON holds a credential and no key names one. Personal data is not looked for."""
    return _hinted()(json_text) is not None


def find(text: str, kinds: Collection[str]) -> list[Span]:
    """Where `text` holds data of these kinds, in order. Overlapping finds are joined under the kind of the first.

    Raises ValueError for a kind that is not in `KINDS`.
    """
    detectors, present = _chosen(frozenset(kinds))
    encoded = text.encode(errors="replace")  # A lone surrogate becomes one "?", so offsets still hold.
    found = [
        Span(detectors[index].kind, start, end)
        for index in sorted(present(encoded) or ())
        for match in _compiled(detectors[index].pattern).finditer(encoded.decode())
        for start, end in detectors[index].confirm(match)
    ]
    spans: list[Span] = []
    for span in sorted(found, key=lambda span: span.start):
        if spans and span.start < spans[-1].end:
            spans[-1] = spans[-1]._replace(end=max(span.end, spans[-1].end))
        else:
            spans.append(span)
    return spans
