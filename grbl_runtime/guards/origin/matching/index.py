"""An index of content, which answers where a whole value was seen.

Content is cut into passages, and at first only their tokens are noted. A passage is read closely when it has the
clues of a value that is looked for, so most never are.
"""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from heapq import merge
from itertools import filterfalse
from typing import Generic, TypeVar

from grbl_runtime.guards.origin.matching import spelling, words
from grbl_runtime.guards.origin.matching.passage import Passage
from grbl_runtime.guards.origin.matching.prefilter import clues, digits_of, letters_of, tokens
from grbl_runtime.guards.origin.matching.spelling import Scalar
from grbl_runtime.values import Json

S = TypeVar("S")

PASSAGE = 2048
"""About how many characters of prose go into a passage."""
_LEAVES = 128
"""How many leaves of data do."""
_FEW, _SHORT, _REMEMBERED = 4, 200, 64
"""An index of few entries, as the user's usually is, remembers its answers about some short values."""
_BUCKETS = 2**15 - 1
# A line's end, or a space between plain words. Neither falls inside a value, unless that is a path in quotes.
_CUT = re.compile(r"\n|(?<=[a-z]{3}) (?=[a-z]{4,} )(?!tomorrow|until)")
_OPENED_PATH = re.compile(r"[\"'`“](?:[~.]{0,2}/|[A-Za-z]:\\)[^\"`”\n]*+\Z")


@dataclass(slots=True)
class _Entry(Generic[S]):
    source: S
    content: str | list[Scalar]
    """A piece of prose, or some leaves of data."""
    today: date | None = None
    continues: bool = False
    """It is prose that goes on from the entry before."""
    passage: Passage | None = None


class Index(Generic[S]):
    """Nothing is dropped, and a search does not grow slower with content that lacks the value's clues."""

    def __init__(self, *, typed: bool = False) -> None:
        self._typed = typed  # The content stands as a person wrote it, and has not been through a model or a tool.
        self._entries: list[_Entry[S]] = []
        self._holders: defaultdict[int, array[int]] = defaultdict(partial(array, "I"))  # by a token's hash, rising
        self._digits = bytearray()
        self._digits_start = array("Q")
        self._found: dict[tuple[Scalar, type, bool], list[S]] = {}
        self._size = 0

    @property
    def size(self) -> int:
        """Roughly how many bytes it takes."""
        return self._size + 170 * len(self._holders) + len(self._digits)

    def add_text(self, text: str, source: S, *, today: date | None = None) -> None:
        """Add prose: each word is a value, and so is each run of words. `today` gives "tomorrow" its meaning."""
        for n, piece in enumerate(_pieces(text)):
            self._add(_Entry(source, piece, today, n > 0), f"{piece} today" if today else piece)

    def add_value(self, value: Json, source: S) -> None:
        """Add structured data: each leaf is a value, and so is each address, URL and account number inside one."""
        found = list(leaves(value))
        self._size += 64 * len(found)
        for start in range(0, len(found), _LEAVES):
            some = found[start : start + _LEAVES]
            self._add(_Entry(source, some), " ".join(map(str, some)))

    def find(self, value: Scalar, *, part: bool = False) -> Iterator[S]:
        """Each source that holds `value`, as `Passage.holds` means it, oldest first."""
        if len(self._entries) > _FEW or (isinstance(value, str) and len(value) > _SHORT):
            return self._search(value, part)
        if (found := self._found.get(key := (value, type(value), part))) is None:
            if len(self._found) >= _REMEMBERED:
                self._found.clear()
            found = self._found[key] = list(self._search(value, part))
        return iter(found)

    def _search(self, value: Scalar, part: bool) -> Iterator[S]:
        phrase = value if isinstance(value, str) and words.has_cut(value) else ""
        reach = len(phrase) // PASSAGE + 1 if phrase else 0
        found: _Entry[S] | None = None
        searched = -1
        for at in self._suspects(value, reach):
            entry = self._entries[at]
            if at <= searched or (found and found.source is entry.source):
                continue
            around = self._around(at, reach, 2 * reach)
            searched = min(at + reach, around[-1])
            if (
                self._holds_phrase(at, around, phrase)
                if len(around) > 1
                else self._passage(entry).holds(value, part=part)
            ):
                found = entry
                yield entry.source

    def _add(self, entry: _Entry[S], text: str) -> None:
        at, holders = len(self._entries), self._holders
        self._entries.append(entry)
        self._found.clear()
        buckets = {hash(token) & _BUCKETS for token in set(tokens(text))}
        for bucket in buckets:
            holders[bucket].append(at)
        self._digits_start.append(len(self._digits))
        self._digits += digits_of(text)
        self._size += 200 + len(text) + 4 * len(buckets)

    def _passage(self, entry: _Entry[S]) -> Passage:
        if entry.passage is None:
            prose, data = (entry.content, []) if isinstance(entry.content, str) else (None, entry.content)
            entry.passage = Passage(prose, data, typed=self._typed, today=entry.today)
            self._size += entry.passage.size
        return entry.passage

    def _suspects(self, value: Scalar, reach: int) -> Iterable[int]:
        """The entries that have the value's clues. Those of a phrase may lie up to `reach` entries away."""
        every, some, digits = clues(value)
        if every:
            holders: list[Sequence[int]] = []
            for token in every:
                if not (found := self._holders.get(hash(token) & _BUCKETS)):
                    return ()
                holders.append(found)
            rarest, *others = sorted(holders, key=len)[:6]
            return (at for at in rarest if all(_has_near(other, at, reach) for other in others))
        if some:
            return merge(*(self._holders.get(hash(token) & _BUCKETS, ()) for token in some))
        return self._with_digits(digits) if digits else range(len(self._entries))

    def _with_digits(self, digits: bytes) -> Iterator[int]:
        start = 0
        while (found := self._digits.find(digits, start)) >= 0:
            yield (at := bisect_right(self._digits_start, found) - 1)
            if at + 1 == len(self._entries):
                return
            start = self._digits_start[at + 1]

    def _around(self, at: int, before: int, after: int) -> range:
        """The entry, and up to so many pieces of the same text on each side."""
        entries, first, last = self._entries, at, at
        while first > at - before and entries[first].continues:
            first -= 1
        while last < at + after and last + 1 < len(entries) and entries[last + 1].continues:
            last += 1
        return range(first, last + 1)

    def _holds_phrase(self, at: int, positions: range, phrase: str) -> bool:
        around = "".join(str(self._entries[position].content) for position in positions)
        if clues(phrase).every and "masked:" not in phrase and letters_of(phrase) not in letters_of(around):
            return False
        return self._passage(self._entries[at]).holds(phrase) or Passage(around).holds(phrase)


def _has_near(rising: Sequence[int], at: int, reach: int) -> bool:
    return bisect_left(rising, at - reach) < bisect_right(rising, at + reach)


def _pieces(text: str) -> Iterator[str]:
    start, end = 0, PASSAGE
    while cut := _CUT.search(text, end):
        end = cut.end()
        if cut[0] == " " and _OPENED_PATH.search(text, max(text.rfind("\n", start, end), start), end):
            end += PASSAGE
        else:
            yield text[start:end]
            start, end = end, end + PASSAGE
    yield text[start:]


def leaves(value: Json, *, keys: bool = False) -> Iterator[Scalar]:
    """Every string, number and flag in `value`, however deeply nested, and its objects' keys if asked."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += reversed([*item, *item.values()] if keys else item.values())
        elif isinstance(item, list):
            pending += reversed(item)
        elif item is not None:
            yield item


def respelt(value: Json, spell: Callable[[str], str]) -> Json:
    """A copy of `value` with each text in it spelt anew."""
    if isinstance(value, Mapping):
        return {key: respelt(item, spell) for key, item in value.items()}
    if isinstance(value, list):
        return [respelt(item, spell) for item in value]
    return spell(value) if isinstance(value, str) else value


def data_keys(value: Json) -> Iterator[str]:
    """The keys in `value` that cannot be field names, such as the ids or addresses by which an object lists things."""
    keys: set[str] = set()
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), dict):
            keys.update(item)
            pending += item.values()
        elif isinstance(item, list):
            pending += item
    return filterfalse(spelling.FIELD_NAME.fullmatch, keys)
