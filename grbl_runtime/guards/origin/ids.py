"""Finds the ids that a service assigned in its result, for `trust: ids`.

An id is known by its key and by its shape together, since an outsider can put something of that shape in a subject.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from grbl_runtime.caching import lazy_regex
from grbl_runtime.text import last_word, name_words
from grbl_runtime.values import Json, Place

_ID_KEYS = frozenset(["id", "ids", "uuid", "uuids", "guid", "gid", "iid", "oid", "sid", "sha", "sku", "number", "ts"])
# Under these keys stands what an outsider wrote, or who that outsider is.
_OUTSIDERS = re.compile(
    "(?:sender|from|author|creator|reporter|requester|organizer|guest|attendee|participant|payer|reply|external|custom"
    "|metadata|header|body|content|text|argument|input|query|tag|label|keyword|name|title|subject|line|word|code"
    "|phone|mobile|fax|account|card|routing|passport|iban)s?"
)
_SHAPE = re.compile(r"#?(?=.*[0-9])[A-Za-z0-9][\w=+:-]{0,127}|[0-9]{10}\.[0-9]{6}", re.ASCII)
_SOMETHING_ELSE = re.compile(
    r"[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}|[0-9]{4}-[0-9]{2}-[0-9]{2}(?:T.*)?|[0-9]{3}-[0-9]{3}-[0-9]{4}|(?i:tel|sms):.*"
)
_TRACKER_KEY = re.compile(r"[A-Z][A-Z0-9]{1,9}-[0-9]{1,9}")  # as in WEB-101
_MADE = "(?:created|opened|added|booked|confirmed|scheduled|placed|filed|submitted)(?: successfully)?"
_THING = r"(?:(?:a |the |your )?(?:new )?[a-z]{2,20})"
_LABEL, _ID = "(?:id|number|reference|confirmation(?: number| code)?)", r"#?([\w-]{1,128})"
# Each form is a whole result, and has no room for a title or any other text that an outsider could have written.
_CONFIRMATION = lazy_regex(
    rf"(?i)(?:successfully )?{_MADE} {_THING}(?:(?: with)? {_LABEL})?:? {_ID}"
    rf"|{_THING} {_ID} (?:is |was |has been )?{_MADE}"
    rf"|{_THING} (?:is |was |has been )?(?:{_MADE}|sent)(?:[.,:!]| with) (?:{_THING} )?{_LABEL}(?::| is)? {_ID}"
)
_LONG = re.compile(r"(?:[^0-9]*+[0-9]){4}")


def is_id_key(key: str) -> bool:
    return last_word(key) in _ID_KEYS


def assigned_ids(result: Json) -> Iterator[tuple[Place, str | int]]:
    """Each id and where it stands: under a key that says so, in a list of long ids, or as the whole result."""
    if _is_long_id(result):
        yield (), result
    elif id := confirmed_id(result):
        yield (0,), id  # It is only a part of the result, so the rest still exposes.
    pending: list[tuple[Place, Json, bool]] = [((), result, False)]
    while pending:
        place, value, keyed = pending.pop()
        if isinstance(value, dict):
            if "id" in value and isinstance(short := value.get("key"), str) and _TRACKER_KEY.fullmatch(short):
                yield (*place, "key"), short
            pending += (
                ((*place, key), item, is_id) for key, item in value.items() if (is_id := _reading(key)) is not None
            )
        elif isinstance(value, list):
            listed = keyed or all(map(_is_long_id, value))
            pending += (((*place, n), item, listed) for n, item in enumerate(value))
        elif keyed and _is_id(value):
            yield place, value


def confirmed_id(result: Json) -> str | None:
    """The id in a result that says only that something was made, such as "Created ticket ABC-12"."""
    found = _CONFIRMATION.fullmatch(result.strip().rstrip(".!")) if isinstance(result, str) else None
    return next(filter(_is_id, found.groups()), None) if found else None


@lru_cache(maxsize=4096)
def _reading(key: str) -> bool | None:
    """Whether the key names an id, or None if nothing under it can be believed."""
    if _is_long_id(key):  # A table by id, such as {"gift_card_1234": {...}}. The key's words name no field.
        return False
    words = name_words(key)
    # The id of an account or a label is the service's own. The number of an account is not.
    if words[-1:] in (["id"], ["ids"]):
        words = [word for word in words if word not in ("account", "card", "label", "tag", "content", "line")]
    return None if any(map(_OUTSIDERS.fullmatch, words)) else is_id_key(key)


def _is_id(value: Json) -> bool:
    if type(value) is not str:
        return type(value) is int
    return bool(_SHAPE.fullmatch(value)) and not _SOMETHING_ELSE.fullmatch(value)


def _is_long_id(value: Json) -> bool:
    return type(value) is str and _is_id(value) and bool(_LONG.match(value))
