"""Recognise credentials and personal data in text.

Every search is linear in the text. `may_hold_secret` never misses a credential that `find` or a key's name would
reveal, because each credential's detector has a hint that survives JSON escaping.
"""

from collections.abc import Callable, Collection
from functools import cache

from grbl_runtime.guards.rules.patterns import PatternCache
from grbl_runtime.guards.secrets import assignments, formats, links
from grbl_runtime.guards.secrets.spans import Detector, Scanner, Span, any_of, joined

GUESSED = frozenset({"jwt", "url_password", "authorization", "password"})
"""The kinds of credential that a login or a signed link may rightly hold, or that only a name gives away."""
CERTAIN = (formats.LIBRARY_KINDS | {detector.kind for detector in formats.OTHERS}) - GUESSED
CREDENTIALS = CERTAIN | GUESSED
_GROUPS = {
    "secrets": CREDENTIALS,
    "personal": frozenset({"email", "phone", "card", "iban", "ssn", "ip_address"}),
}
# JSON inside a string can spell any letter of a name or a token in this way.
_ESCAPED_ASCII = r"\\\\u00[2-7]"
KINDS = frozenset(_GROUPS).union(*_GROUPS.values())


def members(kinds: Collection[str]) -> frozenset[str]:
    """The kinds, with each group's name replaced by its members. Raises ValueError for one that is not in `KINDS`."""
    return _members(frozenset(kinds))


@cache
def _members(kinds: frozenset[str]) -> frozenset[str]:
    if unknown := kinds - KINDS:
        raise ValueError(f"{min(unknown)!r} is not a kind of data; choose from {', '.join(sorted(KINDS))}")
    return frozenset(member for kind in kinds for member in _GROUPS.get(kind, (kind,)))


def _credentials(with_library: bool) -> list[Detector]:
    """Where two detectors find the same text, the earlier one names it."""
    library = formats.from_library() if with_library else []
    return [links.SIGNED_LINK, *formats.OTHERS, *library, *assignments.GUESSES, *links.IN_LINKS]


@PatternCache
def _scanner(kinds: frozenset[str], with_library: bool) -> tuple[Scanner, frozenset[str]]:
    wanted = members(kinds)
    detectors = _credentials(with_library) if wanted & CREDENTIALS else []
    if wanted & _GROUPS["personal"]:
        from grbl_runtime.guards.secrets.personal import DETECTORS  # Slow to import, and most agents never need it.

        detectors += DETECTORS
    return Scanner([each for each in detectors if each.kind in wanted or each is links.SIGNED_LINK]), wanted


@PatternCache
def _hints(with_library: bool) -> Callable[[bytes], list[int] | None]:
    """Reports 0 if a hint occurs, and 1 if the library's hints have to be tried as well."""
    hints = "|".join(dict.fromkeys(detector.hint for detector in _credentials(with_library)))
    return any_of([hints] if with_library else [f"{hints}|{_ESCAPED_ASCII}", formats.LONG_WORD])


def may_hold_secret(json_text: bytes) -> bool:
    """False only if no string in this JSON holds a credential and no name tells of one."""
    found = _hints(False)(json_text)
    return found is not None and (0 in found or _hints(True)(json_text) is not None)


def find(text: str, kinds: Collection[str]) -> list[Span]:
    """Where `text` holds data of these kinds, in order. Overlapping finds are joined under the kind of the first.

    Raises ValueError for a kind that is not in `KINDS`.
    """
    with_library = 1 in (_hints(False)(text.encode(errors="replace")) or ())
    scanner, wanted = _scanner(frozenset(kinds), with_library)
    return [span for span in joined(scanner.find(text)) if span.kind in wanted]
