"""An index of trusted content, which answers where a whole value was seen."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator
from datetime import date
from functools import lru_cache
from heapq import merge
from itertools import filterfalse, groupby, pairwise, takewhile
from sys import intern
from typing import Generic, TypeVar

from grbl_runtime.guards.origin.matching import dates, spelling, words
from grbl_runtime.guards.origin.matching.spelling import Scalar
from grbl_runtime.values import Json

S = TypeVar("S")


class Index(Generic[S]):
    """Content is read once, as it is added, and nothing is dropped.

    A value is found by hashing. A phrase is compared only where its rarest pair of neighbouring words stands.
    """

    def __init__(self, *, typed: bool = False) -> None:
        self._typed = typed  # The content stands as a person wrote it, and has not been through a model or a tool.
        self._sources: list[S] = []
        self._holders: dict[Hashable, list[int]] = {}  # positions in _sources, rising
        # All prose, end to end. The gap at a position is the one before that word, and a blank word ends each text.
        self._words: list[str] = []
        self._gaps: list[str] = []
        self._starts: list[int] = []  # where each source's words begin
        self._longest = 0
        self._pairs: dict[int, array[int]] = {}

    def add_text(self, text: str, source: S, *, today: date | None = None) -> None:
        """Add prose: each word is a value, and so is each run of words. `today` gives "tomorrow" its meaning."""
        written, gaps = words.split(text)
        spelt = {word: intern(spelling.canonical(word)) for word in set(written)}
        meant = [word for word in spelt if not words.is_punctuation(word)]
        values = {value for word in meant if not word.isalpha() for value in spelling.undressed(word)}
        values.update(words.quoted(text), [text.strip()])
        keys = {key for value in values for key in spelling.filed(value, self._typed)}
        self._file(keys.union(map(spelt.get, meant), dates.mentioned(text, today)), source)

        self._longest = max(self._longest, len(text))
        run = list(map(spelt.__getitem__, written))
        for position, pair in enumerate(map(hash, pairwise(run)), len(self._words)):
            if (positions := self._pairs.get(pair)) is None:
                positions = self._pairs[pair] = array("I")
            positions.append(position)
        self._words += [*run, ""]
        self._gaps += map(intern, gaps)

    def add_value(self, value: Json, source: S) -> None:
        """Add structured data: each leaf is a value, and so is each address, URL and account number inside one."""
        keys: set[Hashable] = set()
        for _, leaf in {(type(leaf), leaf) for leaf in leaves(value)}:
            keys.update(spelling.filed(leaf, self._typed))
            if isinstance(leaf, str) and not leaf.isalnum():
                keys.update(dates.stated(leaf))
                for identifier in spelling.identifiers(leaf):
                    keys.update(spelling.filed(identifier, self._typed))
        self._file(keys, source)

    def find(self, value: Scalar) -> Iterator[S]:
        """Each source that holds `value` whole, oldest first."""
        keys, readings, several = _sought(value)
        found: list[Iterable[int]] = [self._holders[key] for key in keys if key in self._holders]
        found += [self._holding_all(keys) for keys in readings if keys[0] in self._holders]
        if several and len(several) <= self._longest:
            found.append(self._holding_phrase(several))
        if not found:
            return iter(())
        return (self._sources[holder] for holder, _ in groupby(merge(*found) if len(found) > 1 else found[0]))

    def _file(self, keys: Iterable[Hashable], source: S) -> None:
        holder = len(self._sources)
        self._sources.append(source)
        self._starts.append(len(self._words))
        for key in keys:
            self._holders.setdefault(key, []).append(holder)

    def _holding_all(self, keys: tuple[Hashable, ...]) -> Iterator[int]:
        rarest, *others = sorted((self._holders.get(key, []) for key in keys), key=len)
        for holder in rarest:
            if all(bisect_left(other, holder) != bisect_right(other, holder) for other in others):
                yield holder

    def _holding_phrase(self, phrase: str) -> Iterator[int]:
        run, gaps = _read_phrase(phrase)
        if len(run) < 2:
            return
        before, *between, after = gaps
        places = list(takewhile(bool, (self._pairs.get(hash(pair), ()) for pair in pairwise(run))))
        if len(places) < len(run) - 1:
            return
        offset = min(range(len(places)), key=lambda at: len(places[at]))
        for position in places[offset]:
            start, end = position - offset, position - offset + len(run)
            if (
                0 <= start < len(self._words) - len(run)
                and self._words[start:end] == run
                and self._gaps[start + 1 : end] == between
                and self._gaps[start].endswith(before)
                and self._gaps[end].startswith(after)
            ):
                yield bisect_right(self._starts, start) - 1


@lru_cache(maxsize=1, typed=True)  # One value is looked up in several indexes in a row.
def _sought(value: Scalar) -> tuple[list[Hashable], list[tuple[Hashable, ...]], str]:
    """The keys of a value, its readings as a day or time, and the value itself if it may be a phrase."""
    text = value if isinstance(value, str) else ""
    return list(spelling.sought(value)), list(dates.readings(text)), text if words.has_cut(text) else ""


@lru_cache(maxsize=1)
def _read_phrase(phrase: str) -> tuple[list[str], list[str]]:
    written, gaps = words.split(phrase)
    return list(map(spelling.canonical, written)), gaps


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
