"""Where an unvouched value came from. Nothing here can vouch: it explains a hold, or lowers a run's input.

So that a held call costs the same however long the conversation, addresses, hosts and account numbers are noted
once, and any other value is looked for only in the latest content.
"""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import orjson

from grbl_runtime.guards.origin.matching import Scalar
from grbl_runtime.pieces import pieces
from grbl_runtime.records.conversation import ResultRecord, ShownRecord

RECENT_CHARACTERS = 65_536
_MAILBOX = "abcdefghijklmnopqrstuvwxyz0123456789._+-"
# Each starts with a fixed character or class, which lets the engine skip ordinary text.
_DOMAIN = re.compile(r"@[\w-]+(?:\.[\w-]+)+")
_HOSTS = re.compile(r"://(?:www\.)?([\w-]+(?:\.[\w-]+)+)"), re.compile(r"www\.([\w-]+(?:\.[\w-]+)+)")
_ACCOUNT = re.compile(r"[A-Z][A-Z][0-9][0-9](?: ?[A-Z0-9]{4}){3}")
_GAPS = '"', ",", "\\n", ". "
"""Where stored text can be cut. Not at any space, since an account number may hold some."""


class Sighting(NamedTuple):
    """A piece of content, in words that an operator can look up."""

    source: str
    place: str
    seq: int

    @classmethod
    def of(cls, record: ShownRecord) -> "Sighting":
        source = record.label
        if not isinstance(record, ResultRecord):
            return cls(source, f"content from {source} (record {record.id})", record.seq)
        what = "result" if record.status == "ok" else "error"
        written = f", which read what decision {record.written_by} wrote" if record.written_by else ""
        return cls(source, f"the {what} of {source} (decision {record.decision}{written})", record.seq)


class Sightings:
    """The untrusted content of one conversation."""

    def __init__(self) -> None:
        self._landmarks: dict[str, dict[str, Sighting]] = {}
        self._recent: deque[tuple[str, Sighting]] = deque(maxlen=32)
        self._unread: list[ShownRecord] = []

    @property
    def size(self) -> int:
        """Roughly how many bytes it takes."""
        return 400 * len(self._landmarks) + sum(len(text) for text, _ in self._recent)

    def add(self, record: ShownRecord) -> None:
        """The record is not read until there is a call to explain."""
        self._unread.append(record)

    def _read(self, record: ShownRecord) -> None:
        stored, sighting = (record.row.payload or "").partition(":")[2], Sighting.of(record)
        texts = [piece.replace("\\n", "\n").replace("\\t", "\t") for piece in pieces(stored, before=_GAPS)]
        self._recent.appendleft(("".join(texts[:2])[:RECENT_CHARACTERS].lower(), sighting))
        for landmark in chain.from_iterable(map(_landmarks, texts)):
            self._landmarks.setdefault(landmark, {}).setdefault(sighting.source, sighting)

    def of(self, value: Scalar, seen: int) -> list[Sighting]:
        """Where `value` appeared up to position `seen`: one sighting for each source, and at most three."""
        for record in self._unread:
            self._read(record)
        self._unread.clear()
        text = value if isinstance(value, str) else orjson.dumps(value).decode().removesuffix(".0")
        found = {sighting.source: sighting for sighting in self._in_recent(text.lower()) if sighting.seq <= seen}
        if " " not in text or _ACCOUNT.match(text):
            for landmark in islice(_landmarks(text), 1):
                older = self._landmarks.get(landmark, {})
                found = {source: sighting for source, sighting in older.items() if sighting.seq <= seen} | found
        return list(found.values())[:3]

    def _in_recent(self, needle: str) -> Iterator[Sighting]:
        budget = RECENT_CHARACTERS
        for text, sighting in self._recent:
            start = text.find(needle, 0, budget) if len(needle) > 2 else -1
            if start >= 0 and not any(map(str.isalnum, text[start - 1 : start] + text[start + len(needle) :][:1])):
                yield sighting
            if (budget := budget - len(text)) <= 0:
                return


def _landmarks(text: str) -> Iterator[str]:
    for domain in _DOMAIN.finditer(text):
        before = text[max(domain.start() - 64, 0) : domain.start()].lower()
        yield before[len(before.rstrip(_MAILBOX)) :] + domain[0].lower()
    for pattern in _HOSTS:
        yield from map(str.lower, pattern.findall(text))
    yield from (account.replace(" ", "") for account in _ACCOUNT.findall(text))
