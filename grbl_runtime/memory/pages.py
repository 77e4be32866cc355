"""The search index of one owner's items, in pages of 256 records. Full pages are kept in the ledger.

Invariant: a page says nothing that its records do not, and is erased with any of them. One that is missing is made
again. It only nominates items: each is then read from its own records.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Self
from zlib import crc32

from grbl_runtime.caching import cached_property
from grbl_runtime.errors import LedgerError
from grbl_runtime.ledger import Record, Tail, Transaction
from grbl_runtime.ledger.records import sha256_of
from grbl_runtime.memory.items import ItemLog
from grbl_runtime.memory.words import VERSION, words
from grbl_runtime.records.memory import (
    ForgottenRecord,
    ItemRecord,
    PageRecord,
    PromotedRecord,
    StoredRecord,
    SupportedRecord,
    WithdrawnRecord,
)
from grbl_runtime.values import Json, Origin

PAGE = 256
"""A place on a page fits in one byte."""
EVERY_ITEM = ""
"""The word that every item holds."""
_NOWHERE = bytes(PAGE // 8)
_BUCKETS = 64
_FEW = 4
"""Up to this many places are listed, and more are a bitmap."""
_LARGEST = 2**21
"""A page whose records hold more characters than this is not kept."""


class Summary(NamedTuple):
    """Enough of an item to pass over it without reading it."""

    id: str
    digest: str
    expires: float
    trusted: bool
    loose: bool
    restored: bool

    @classmethod
    def read(cls, text: str) -> Self:
        id, digest, expires, marks = text.split(",")
        return cls(id, digest, float(expires or math.inf), "u" not in marks, "l" in marks, "r" in marks)


class Word(NamedTuple):
    """A word, and where a kept page has it."""

    text: str
    bucket: int
    marker: str

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(text, crc32(text.encode()) % _BUCKETS, f" {text}:")


class OpenPage:
    """A page that takes records. The places that hold a word are a bitmap."""

    def __init__(self) -> None:
        self.summaries = [""] * PAGE
        self.changed: dict[str, str] = {}
        """The new summary of each item, on any page, that these records changed. It is empty if the item is gone."""
        self._holders: dict[str, int] = {}

    def add(self, record: Record) -> None:
        place = (record.seq - 1) % PAGE
        match record:
            case StoredRecord():
                if record.supersedes:
                    self.changed[record.supersedes] = ""
                # A framework's store searches its own items.
                if (payload := record.payload) and "namespace" not in payload:
                    self.summaries[place] = _summary(record)
                    for word in (EVERY_ITEM, *words([payload["key"], payload["value"]])):
                        self._holders[word] = self._holders.get(word, 0) | 1 << place
            case SupportedRecord() | PromotedRecord():
                self.changed[record.item_id] = _summary(record)
            case WithdrawnRecord() | ForgottenRecord():
                self.changed[record.item_id] = ""

    def holders(self, word: Word) -> bytes:
        return self._holders.get(word.text, 0).to_bytes(PAGE // 8)

    def payload(self) -> dict[str, Json]:
        """In few and long strings, which are quick to parse: " word:places" for each word, spread over buckets."""
        buckets: list[list[str]] = [[] for _ in range(_BUCKETS)]
        for text, holders in self._holders.items():
            word = Word.of(text)
            places = bytes(members(holders)).hex() if holders.bit_count() <= _FEW else f"{holders:064x}"
            buckets[word.bucket].append(word.marker + places)
        filled = ["".join(bucket) + " " for bucket in buckets]
        return {"entries": " ".join(self.summaries), "changed": self.changed, "words": filled}


class KeptPage:
    """A page as the ledger holds it, read only as far as a search needs."""

    def __init__(self, payload: dict[str, Json]) -> None:
        self.changed: dict[str, str] = payload["changed"]
        self._summaries: str = payload["entries"]
        self._buckets: list[str] = payload["words"]

    @cached_property
    def summaries(self) -> list[str]:
        return self._summaries.split(" ")

    def holders(self, word: Word) -> bytes:
        bucket = self._buckets[word.bucket]
        if (start := bucket.find(word.marker)) < 0:
            return _NOWHERE
        start += len(word.marker)
        places = bytes.fromhex(bucket[start : bucket.index(" ", start)])
        return places if len(places) > _FEW else sum(map((1).__lshift__, places)).to_bytes(PAGE // 8)


def full_pages(log: ItemLog, count: int) -> list[tuple[KeptPage | OpenPage, int]]:
    """The first pages, each with its size. One that the ledger does not hold intact is made again."""
    kept = {}
    for record in PageRecord.among(log.ledger.find(tag=log.pages)):
        if record.version == VERSION and (stored := record.row.payload) and sha256_of(stored) == record.row.commitment:
            payload = record.payload
            kept[payload["page"]] = KeptPage(payload), len(stored)
    return [kept.get(number) or make_page(log, number) for number in range(count)]


def make_page(log: ItemLog, number: int, *, needed: bool = True) -> tuple[OpenPage, int]:
    """Read a full page's records, and keep the page if that can be done. Returns it, with their size.

    Unless the caller has `needed` it, a page that is too large to keep is left unfinished.
    """
    page, size = OpenPage(), 0
    end = log.ledger.transact(lambda txn: txn.read(Tail, log.stream).seq)
    sources: list[Record] = []
    for record in log.span(number * PAGE + 1, (number + 1) * PAGE):
        size += len(record.row.payload or "")
        if size > _LARGEST and not needed:
            break
        page.add(record)
        if page.summaries[(record.seq - 1) % PAGE]:
            sources.append(record)

    def keep(txn: Transaction) -> None:
        if txn.read(Tail, log.stream).seq != end:
            return  # What was read may have been erased since.
        # It names its items' writers and bears the oldest one's date, so whatever erases one of them erases it.
        txn.now = min((source.at for source in sources), default=txn.now)
        conversations = sorted({name for source in sources for name in source.named_conversations})
        principals = sorted({name for source in sources for name in source.named_principals})
        record = PageRecord(conversations=conversations, principals=principals, version=VERSION)
        txn.add(txn.read(Tail, log.pages), record, {"page": number, **page.payload()}, tag=log.pages)

    if size <= _LARGEST:
        with suppress(LedgerError):
            log.ledger.transact(keep)
    return page, size


def members(mask: int) -> Iterator[int]:
    """The positions of the set bits, highest first."""
    digits, at = f"{mask:b}", -1
    while (at := digits.find("1", at + 1)) >= 0:
        yield len(digits) - 1 - at


def _summary(record: ItemRecord) -> str:
    marks = "u" * (record.origin is Origin.UNTRUSTED) + "l" * bool(record.loose) + "r" * record.restored
    return f"{record.item_id},{record.digest[:16]},{record.expires or ''},{marks}"
