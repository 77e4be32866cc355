"""Personal data in text. Card numbers and IBANs are checked by python-stdnum."""

import ipaddress
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from stdnum import iban, luhn, numdb

from grbl_runtime.guards.secrets.names import UUID
from grbl_runtime.guards.secrets.spans import START, Detector, Ranges, only

_ISSUED = re.compile(
    r"4\d{15}(?:\d{3})?|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6[0245])\d{14,17}", re.ASCII
)
_SSN = re.compile(r"(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}")
_BEFORE_A_VERSION = re.compile(
    r"""(?i)(?:(?:version|ver|release|section|rfc ?\d+|oid)\W{0,5}|[=~<>]=\s?|\w[-/]|[\^§])\Z"""
)


def _in_uuid(match: Any) -> bool:
    start = match.start(1)
    return any(
        uuid.start() <= start < uuid.end() for uuid in UUID.finditer(match.string, max(0, start - 35), start + 36)
    )


def _cards(match: Any) -> Iterator[tuple[int, int]]:
    """Try each run of digit groups, since a year before a card or a security code after it joins the match."""
    offset = match.start(1)
    if re.fullmatch(r"\d\.", match.string[max(0, offset - 2) : offset]) or _in_uuid(match):
        return
    groups = list(re.finditer(r"\d+", match[1]))
    for index, first in enumerate(groups):
        digits = ""
        for last in groups[index : index + 5]:
            digits += last[0]
            if _ISSUED.fullmatch(digits) and luhn.is_valid(digits):
                yield offset + first.start(), offset + last.end()


@cache
def _iban_of(country: str) -> re.Pattern[str] | None:
    """Matches as many characters as the country's IBANs have. The registry gives their layout, such as 8!n10!n."""
    layout = numdb.get("iban").info(country)[0][1].get("bban", "")
    length = 4 + sum(map(int, re.findall(r"\d+", layout)))
    return re.compile(rf"(?:[ \xa0-]?[A-Za-z0-9]){{{length}}}(?![A-Za-z0-9])") if layout else None


def _ibans(match: Any) -> Ranges:
    pattern = _iban_of(match[1][:2].upper())
    whole = pattern and pattern.match(match.string, match.start(1))
    return [whole.span()] if whole and iban.is_valid(whole[0], check_country=False) and not _in_uuid(match) else []


def _public_addresses(match: Any) -> Ranges:
    """Versions and section numbers can have four parts too, and only the words before them tell."""
    try:
        public = ipaddress.ip_address(match[1]).is_global
    except ValueError:
        return []
    start = match.start(1)
    return [match.span(1)] if public and not _BEFORE_A_VERSION.search(match.string[max(0, start - 16) : start]) else []


def _is_phone(text: str) -> bool:
    return sum(map(str.isdigit, text)) >= 9 and not re.fullmatch(r"\+\d+\.\d+|\+\d{16,}", text)


DETECTORS = (
    Detector("iban", rf"{START}([A-Za-z]{{2}}\d\d)", _ibans),
    Detector("card", rf"{START}(\d{{4,}}(?:[ \x{{a0}}-]\d{{3,}})+|\d{{14,}})\b", _cards),
    Detector("ssn", rf"{START}(\d{{3}}-\d\d-\d{{4}}(?:-\d+)*)\b", only(_SSN.fullmatch)),
    Detector("email", r"(?:\\[nrt])?([\pL\d_][\pL\w.%+'-]*@(?:[\pL\d-]+\.)+\pL{2,})"),
    Detector(
        "phone",
        r"(\+[1-9]\d*(?:[ .-]?\(\d{1,4}\)\d*)?(?:[ .-]\d+){0,5}|(?:\([2-9]\d\d\) ?|\b[2-9]\d\d[.-])\d{3}[.-]\d{4}\b)",
        only(_is_phone),
    ),
    Detector(
        "ip_address",
        rf"{START}(\d+(?:\.\d+){{3,}}|[23][0-9a-fA-F]{{3}}(?::[0-9a-fA-F]{{0,4}}){{2,7}})\b",
        _public_addresses,
    ),
)
