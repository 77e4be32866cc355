"""Ranked word search over one owner's items.

Sets of items are big integers and scores are summed a bit plane at a time: a query costs the same however common its
words are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from grbl_runtime.ledger import Fold, Ledger, Record
from grbl_runtime.memory.items import ItemLog, Repeats
from grbl_runtime.memory.pages import EVERY_ITEM, PAGE, KeptPage, OpenPage, Summary, Word, full_pages, members
from grbl_runtime.memory.words import query_forms
from grbl_runtime.records.integrity import ErasedRecord

MAX_QUERY_WORDS = 64
"""Of a longer query, only this many of its longest words are looked up."""
_RECENT_WORDS = 512


class SearchIndex(Fold):
    """The live items that `chat.memory` holds for one owner. It starts from the pages that the ledger keeps."""

    def __init__(self, log: ItemLog) -> None:
        super().__init__(log.stream)
        self._pages: list[OpenPage | KeptPage] = []
        self._changed: dict[str, str] = {}
        self._open = OpenPage()
        self._recent: dict[str, int] = {}  # the holders on full pages of the words last sought
        newest = next(log.ledger.backwards(self.stream), None)
        if full := newest.seq // PAGE if newest else 0:
            for page, size in full_pages(log, full):
                self._pages.append(page)
                self._changed |= page.changed
                self.size += size
            [last] = log.span(full * PAGE, full * PAGE)
            self.move_to(last.row)

    def apply(self, record: Record) -> None:
        self._open.add(record)
        if isinstance(record, ErasedRecord):
            self._open.changed |= dict.fromkeys(record.records, "")
        if record.seq % PAGE == 0:
            self._pages.append(self._open)
            self._changed |= self._open.changed
            self._open, self._recent = OpenPage(), {}

    def ranked(self, query: str, now: float, trusted_only: bool) -> Iterator[tuple[str, int]]:
        """The id and score of each item that shares a word with the query. Rare words weigh more, and newer wins ties.

        With no query, every item. Repeats are left out.
        """
        pages = [*self._pages, self._open]
        everything = self._holders(EVERY_ITEM)
        sought = sorted(set().union(*query_forms(query)), key=lambda word: (-len(word), word))[:MAX_QUERY_WORDS]
        planes, matched = [0] * 13, 0 if query.strip() else everything
        for mask in filter(None, map(self._holders, sought)):
            matched |= mask
            _add(planes, mask, round(4 * math.log(1 + everything.bit_count() / mask.bit_count())))
        repeats = Repeats()
        for score, tied in _best_first(planes, matched, 0):
            for position in members(tied):
                summary = self._current(pages[position // PAGE].summaries[position % PAGE])
                if not summary or summary.expires <= now or (trusted_only and (summary.loose or not summary.trusted)):
                    continue
                if repeats.admit(summary.digest, summary.trusted, summary.restored):
                    yield summary.id, score

    def _holders(self, text: str) -> int:
        word = Word.of(text)
        if (mask := self._recent.pop(text, None)) is None:
            mask = int.from_bytes(b"".join([page.holders(word) for page in reversed(self._pages)]))
            if len(self._recent) == _RECENT_WORDS:
                del self._recent[next(iter(self._recent))]
        self._recent[text] = mask
        return int.from_bytes(self._open.holders(word)) << PAGE * len(self._pages) | mask

    def _current(self, first: str) -> Summary | None:
        id = first.partition(",")[0]
        text = self._open.changed.get(id, self._changed.get(id, first))
        return Summary.read(text) if text else None


@dataclass(frozen=True)
class IndexIn:
    """Makes the SearchIndex of a stream, for `Transaction.read`."""

    ledger: Ledger

    def __call__(self, stream: str) -> SearchIndex:
        return SearchIndex(ItemLog.at(self.ledger, stream))


def _add(planes: list[int], members: int, weight: int) -> None:
    """Add `weight` to each member's score. Bit n of `planes[k]` is bit k of item n's score."""
    carry = 0
    for k, plane in enumerate(planes):
        addend = members if weight >> k & 1 else 0
        planes[k], carry = plane ^ addend ^ carry, plane & addend | carry & (plane ^ addend)


def _best_first(planes: list[int], members: int, score: int) -> Iterator[tuple[int, int]]:
    if members and not planes:
        yield score, members
    elif members:
        *lower, top = planes
        yield from _best_first(lower, members & top, score + (1 << len(lower)))
        yield from _best_first(lower, members & ~top, score)
