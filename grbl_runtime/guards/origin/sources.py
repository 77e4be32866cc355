"""The content that one source has given a conversation. It is indexed when a value is first looked for in it."""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from grbl_runtime.caching import cached_property
from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.matching import Index, Scalar, data_keys, echoes, leaves
from grbl_runtime.guards.origin.purposes import Purpose, amounts_in
from grbl_runtime.guards.origin.requests import forbids, sections, without_prohibitions
from grbl_runtime.pieces import PIECE
from grbl_runtime.records.conversation import ContentRecord, DecisionRecord, ResultRecord, ShownRecord
from grbl_runtime.values import Json, Origin

_PEOPLE = ("user", "operator")


class Voucher(NamedTuple):
    """Where a trusted value was seen."""

    source: str
    origin: str
    record: str
    seq: int
    call: DecisionRecord | None = None
    """The call whose result it is in, if an outsider may have chosen some argument of that call."""

    def echoes(self, value: Scalar) -> bool:
        """Whether the tool may only have repeated `value`. Erased or masked arguments could have held anything."""
        if self.call is None:
            return False
        return self.call.erased or "[masked:" in str(args := self.call.call.args) or echoes(value, args)


def content_of(record: ShownRecord) -> Json:
    """All that the record put before the model."""
    payload = record.payload
    return structure(payload.get("result", payload.get("value")))


class Statement:
    """The trusted part of one record, or just the given `parts` of it. `today` gives "tomorrow" its meaning."""

    def __init__(
        self,
        record: ShownRecord,
        source: str,
        call: DecisionRecord | None = None,
        parts: list[Json] | None = None,
        today: date | None = None,
    ) -> None:
        origin = record.origin if isinstance(record, ContentRecord) else Origin.SERVICE
        self.voucher = Voucher(source, origin.value, record.id, record.seq, call)
        self.record, self._parts, self._today = record, parts, today
        self._narrowed: dict[tuple[str | None, str, str], Index[bool] | None] = {}

    def value(self) -> Json:
        if self._parts is not None:
            return self._parts
        return self.record.payload["trusted"] if self.record.trust == "part" else content_of(self.record)

    def prose(self, value: Json) -> list[str]:
        """The texts in which each word is a value. What people write is prose, whatever it is wrapped in."""
        whole = isinstance(self.record, ContentRecord) and self.record.whole
        if whole or (self.voucher.origin == Origin.SERVICE and not isinstance(value, str)):
            return []
        return [text for text in leaves(value) if isinstance(text, str)]

    def file_in(self, index: "Index[Statement]") -> None:
        prose = self.prose(value := self.value())
        if prose != [value]:
            # A memory's keys may be an exposed model's, even where its values are trusted.
            keys = list(data_keys(value)) if isinstance(self.record, ResultRecord) else []
            index.add_value([value, keys], self)
        for text in prose:
            index.add_text(text, self, today=self._today)

    def means(self, value: Scalar, purpose: Purpose) -> bool:
        """Whether `value`, which stands here, does so other than to be forbidden or to mean something else."""
        if self.voucher.origin == Origin.SERVICE and purpose.role != "amount":
            return True
        is_long = isinstance(self.record, ContentRecord) and len(self.record.row.payload or "") > PIECE
        holding = list(self._sections.find(value, part=purpose.takes_parts)) if is_long else []
        for section in holding or [""]:
            evidence = self._evidence(value, purpose, section)
            if evidence is None or any(evidence.find(value, part=purpose.takes_parts)):
                return True
        return forbids(str(value))

    @cached_property
    def _sections(self) -> Index[str]:
        """A long message in sections, so that only those which hold a value have to be cut into clauses."""
        index: Index[str] = Index(typed=self.voucher.source in _PEOPLE)
        for text in self.prose(self.value()):
            for section in sections(text):
                index.add_text(section, section, today=self._today)
        return index

    def _evidence(self, value: Scalar, purpose: Purpose, section: str) -> Index[bool] | None:
        """What is left of a section, or else of the whole statement, for that purpose. None if all of it is."""
        key = purpose.role, str(value) if purpose.meant_by else "", section
        if key not in self._narrowed:
            self._narrowed[key] = self._narrow(value, purpose, section)
        return self._narrowed[key]

    def _narrow(self, value: Scalar, purpose: Purpose, section: str) -> Index[bool] | None:
        index: Index[bool] = Index(typed=self.voucher.source in _PEOPLE)
        prose = [section] if section else self.prose(self.value())
        if not prose and isinstance(self.record, ResultRecord):
            index.add_value(list(amounts_in(content_of(self.record))), True)
            return index
        said = prose if self.voucher.origin == Origin.SERVICE else list(map(without_prohibitions, prose))
        if section and purpose.needs_context(said[0]):
            return self._evidence(value, purpose, "")
        left = [purpose.evidence(text, value) for text in said]
        if left == prose:
            return None
        index.add_value([leaf for leaf in leaves(section or self.value()) if not isinstance(leaf, str)], True)
        for text in left:
            index.add_text(text, True, today=self._today)
        return index


class Reading(Statement):
    """All of a record, trusted or not, with every text in it taken as prose."""

    def value(self) -> Json:
        return content_of(self.record)

    def prose(self, value: Json) -> list[str]:
        return [text for text in leaves(value) if isinstance(text, str) and not text.isalnum()]


class Source:
    """An index, and the newer statements that are not in it yet."""

    def __init__(self, *, typed: bool) -> None:
        self.backlog: list[Statement] = []
        self.index: Index[Statement] = Index(typed=typed)

    def find(self, value: Scalar, *, part: bool = False) -> Iterator[Statement]:
        """Each statement that holds `value`, oldest first."""
        for statement in self.backlog:
            statement.file_in(self.index)
        self.backlog.clear()
        return self.index.find(value, part=part)
