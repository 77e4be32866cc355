"""The trusted content that one source has given a conversation.

Invariant: how much of it is indexed changes how long a search takes, and never what it finds or in which order. So a
process that takes over a long conversation can answer at once, and index it a stride at a time.
"""

from collections import deque
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.matching import Index, Scalar, clues, data_keys, echoes, leaves, squeezed
from grbl_runtime.guards.rules.history import Step
from grbl_runtime.ledger import Record
from grbl_runtime.values import Json, Origin

STRIDE = 32_768
"""How many characters of a backlog each search indexes."""
_SUSPECTS = 8
"""How many records of a backlog a search reads one by one, before it indexes them all."""
_PEOPLE = ("user", "operator")


class Voucher(NamedTuple):
    """Where a trusted value was seen."""

    source: str
    origin: str
    record: str
    seq: int
    step: Step | None = None
    """The call whose result it is in, if that call had unvouched arguments."""

    def echoes(self, value: Scalar) -> bool:
        """Whether the tool may only have repeated `value`. Erased or masked arguments could have held anything."""
        if self.step is None:
            return False
        return not self.step.stored_call or "[masked:" in str(args := self.step.args) or echoes(value, args)


class Statement:
    """The trusted part of one record. `today` gives "tomorrow" its meaning."""

    def __init__(self, record: Record, source: str, unvouched: Step | None, today: date | None) -> None:
        self.voucher = Voucher(source, record.facts.get("origin", "service"), record.id, record.seq, unvouched)
        self.stored = record.row.payload or ""
        self._record, self._today = record, today

    def value(self) -> Json:
        payload = self._record.payload
        return structure(payload.get("trusted", payload.get("result", payload.get("value"))))

    def prose(self, value: Json) -> list[str]:
        """The texts in which each word is a value. What people write is prose, whatever it is wrapped in."""
        if self._record.facts.get("whole") or (self.voucher.origin == Origin.SERVICE and not isinstance(value, str)):
            return []
        return [text for text in leaves(value) if isinstance(text, str)]

    def file_in(self, index: Index[Voucher]) -> Index[Voucher]:
        prose = self.prose(value := self.value())
        if prose != [value]:
            # A memory's keys may be an exposed model's, even where its values are trusted.
            keys = list(data_keys(value)) if self._record.kind == "result" else []
            index.add_value([value, keys], self.voucher)
        for text in prose:
            index.add_text(text, self.voucher, today=self._today)
        return index

    @cached_property
    def alone(self) -> Index[Voucher]:
        return self.file_in(Index(typed=self.voucher.source in _PEOPLE))

    @cached_property
    def outline(self) -> bytes:
        """What `clues` are looked for in. Only an escape makes it necessary to parse the record."""
        return squeezed(" ".join(map(str, leaves(self.value(), keys=True))) if "\\u" in self.stored else self.stored)


class Source:
    """An index, and the newer statements that are not in it yet."""

    def __init__(self, name: str) -> None:
        self.backlog: deque[Statement] = deque()
        self._index: Index[Voucher] = Index(typed=name in _PEOPLE)

    def read(self, characters: float) -> None:
        """Index the oldest of the backlog."""
        while self.backlog and characters > 0:
            characters -= len(self.backlog[0].stored)
            self.backlog.popleft().file_in(self._index)

    def find(self, value: Scalar) -> Iterator[Voucher]:
        """Each statement that holds `value` whole, oldest first."""
        return self._find_behind(value) if self.backlog else self._index.find(value)

    def _find_behind(self, value: Scalar) -> Iterator[Voucher]:
        self.read(STRIDE)
        yield from self._index.find(value)
        needed, searched = clues(value) if self.backlog else [], 0
        suspects = (each for each in self.backlog if all(clue in each.outline for clue in needed))
        for statement in islice(suspects, _SUSPECTS):
            yield from statement.alone.find(value)
            searched = statement.voucher.seq
        if any(suspects):
            self.read(float("inf"))
            yield from (voucher for voucher in self._index.find(value) if voucher.seq > searched)
