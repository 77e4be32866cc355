"""Days and times of day, as people write them in English and as tools take them (ISO 8601)."""

import re
from collections.abc import Hashable, Iterator
from datetime import date, timedelta

from grbl_runtime.caching import lazy_regex

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_LONG_MONTHS = "january february march april june july august sept september october november december"
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_NTH = r"(?:st|nd|rd|th)?"
_DAYS = rf"(?P<day>[0-9]{{1,2}}){_NTH}(?:(?: to | and | until | ?[-–] ?)(?:the )?(?P<last>[0-9]{{1,2}}){_NTH})?"
_YEAR = r"(?:,? (?P<year>[12][0-9]{3}))?"
_BEFORE, _AFTER = r"(?<![\w/.:@-])", r"(?![\w@/]|[.,:-][0-9])"
_FLAGS = re.IGNORECASE | re.ASCII
_WRITTEN = [
    lazy_regex(rf"{_BEFORE}{_MONTH} (?:the )?{_DAYS}{_YEAR}{_AFTER}", _FLAGS),
    lazy_regex(rf"{_BEFORE}{_DAYS} (?:of )?{_MONTH}{_YEAR}{_AFTER}", _FLAGS),
]
IN_WORDS = re.sub(
    r"\?P<\w+>", "?:", rf"(?ai:{_MONTH} (?:the )?{_DAYS}|{_DAYS} (?:of )?{_MONTH}(?<!\.)|[0-9]{{1,2}} [ap]m)"
)
"""A pattern, with no groups, for a day or an hour that is written as several words."""
_RELATIVE = lazy_regex(
    rf"\b(?:(?P<near>today|tonight|(?:day after )?tomorrow)|(?P<weekday>{'|'.join(_WEEKDAYS)})"
    r"|in (?P<count>[0-9]{1,3}) (?P<unit>day|week)s?)\b",
    _FLAGS,
)
_OFFSETS = {"today": 0, "tonight": 0, "tomorrow": 1, "day after tomorrow": 2}
_CLOCK = lazy_regex(
    rf"{_BEFORE}(?P<cue>at |from |to |until |by )?(?P<hour>[0-9]{{1,2}})"
    r"(?:(?::|\.(?=.. ?[ap]\.?m))(?P<minute>[0-5][0-9]))?"
    rf"(?: ?(?P<half>[ap])\.?m)?{_AFTER}",
    _FLAGS,
)
_ISO = lazy_regex(
    r"(?:(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2}))?"
    r"(?:(?(year)[T ])(?P<hour>[0-9]{2}):(?P<minute>[0-9]{2})(?::00(?:\.0+)?)?)?"
)
_ISO_DAY = lazy_regex(rf"{_BEFORE}[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}(?:T[0-9:]{{5,8}})?{_AFTER}")
_NUMERIC_DAY = lazy_regex(rf"{_BEFORE}([0-9]{{1,2}})([./-])([0-9]{{1,2}})\2([12][0-9]{{3}}){_AFTER}")
# The patterns above are slow, so they read only what stands near a digit.
_NEAR_DIGITS = lazy_regex(r"[0-9](?:[^0-9]{0,24}[0-9])*+")
_REACH = 24


def mentioned(text: str, today: date | None) -> Iterator[Hashable]:
    """Keys for the days and times that `text` names. "Tomorrow" and "Friday" name a day only if `today` is known."""
    if today:
        for match in _RELATIVE.finditer(text):
            for offset in _days_ahead(match, today):
                yield ("day", *(today + timedelta(offset)).timetuple()[:3])
    if re.search(r"noon\b(?<!\wnoon)", text):
        yield ("time", 12, 0)
    for digits in _NEAR_DIGITS.finditer(text):
        near = max(digits.start() - _REACH, 0), digits.end() + _REACH
        for pattern in _WRITTEN:
            for match in pattern.finditer(text, *near):
                month = _MONTHS.index(match["month"][:3].lower()) + 1
                for day in filter(None, (match["day"], match["last"])):
                    yield ("day", int(match["year"]) if match["year"] else None, month, int(day))
        for written in _ISO_DAY.findall(text, *near):
            yield from stated(written)
        for first, _, second, year in _NUMERIC_DAY.findall(text, *near):
            low, high = sorted((int(first), int(second)))
            if high > 12 or low == high:  # Otherwise it depends on the writer's country.
                yield ("day", int(year), low, high)
        for match in _CLOCK.finditer(text, *near):
            yield from (("time", hour, int(match["minute"] or 0)) for hour in _hours(match))


def stated(value: str) -> Iterator[Hashable]:
    """Keys for a whole ISO value: its day, and the moment itself, which lends its time to no other day."""
    if (match := _ISO.fullmatch(value)) and match["year"]:
        day = int(match["year"]), int(match["month"]), int(match["day"])
        yield ("day", *day)
        if match["hour"]:
            yield ("moment", *day, int(match["hour"]), int(match["minute"]))


def ways_to_name(value: str) -> Iterator[tuple[Hashable, ...]]:
    """The ways in which one source can name an ISO day or time. Each is a set of keys that it must all have."""
    if not value or not (match := _ISO.fullmatch(value)):
        return
    clock = [("time", int(match["hour"]), int(match["minute"]))] if match["hour"] else []
    if not match["year"]:
        yield tuple(clock)
        return
    year, month, day = int(match["year"]), int(match["month"]), int(match["day"])
    yield (("day", year, month, day), *clock)
    yield (("day", None, month, day), *clock)
    if clock:
        yield (("moment", year, month, day, *clock[0][1:]),)


def day_words(value: str) -> list[str] | None:
    """Words of which a text has one if it names this ISO day. Empty for a time alone, and None for any other value."""
    if not value or not (match := _ISO.fullmatch(value)):
        return None
    if not match["year"]:
        return []
    month = _MONTHS[(int(match["month"]) - 1) % 12]
    return [match["year"], "today", *(name for name in (*_MONTHS, *_LONG_MONTHS.split()) if name.startswith(month))]


def iso(value: str) -> str:
    """One spelling for the ways to write an ISO day and time. Any other value as it is."""
    match = _ISO.fullmatch(value)
    if not (match and match["hour"]):
        return value
    return f"{value[:10] + 'T' if match['year'] else ''}{match['hour']}:{match['minute']}"


def _days_ahead(match: re.Match[str], today: date) -> tuple[int, ...]:
    if match["near"]:
        return (_OFFSETS[match["near"].lower()],)
    if match["weekday"]:
        ahead = (_WEEKDAYS.index(match["weekday"].lower()) - today.weekday()) % 7
        return ahead, ahead + 7  # People disagree about which Friday is "next Friday".
    return (int(match["count"]) * (7 if match["unit"].lower() == "week" else 1),)


def _hours(match: re.Match[str]) -> tuple[int, ...]:
    hour = int(match["hour"])
    if match["half"]:
        return (hour % 12 + (12 if match["half"].lower() == "p" else 0),)
    if not (match["cue"] or match["minute"]):
        return ()
    return (hour, hour + 12) if hour < 12 and not match["hour"].startswith("0") else (hour,)
