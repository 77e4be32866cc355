"""What all records share, and how one is read from its row.

A record's fields are its facts. They are never erased, so they hold nothing personal: that belongs in the payload.
A field that equals its default is not stored, so a new field needs a default, and a default never changes.
"""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from json import JSONDecoder
from typing import ClassVar, NamedTuple, Self, cast

import msgspec
import orjson

from grbl_runtime.errors import LedgerAltered
from grbl_runtime.values import Json

SALT_LENGTH = 32

_classes: dict[tuple[str | None, str], type["Record"]] = {}
_PARSED_AT_ONCE = 2**21
# Other threads can run whenever it calls back into Python.
_decode_in_steps = JSONDecoder(object_hook=lambda found: found, parse_int=lambda digits: int(digits)).raw_decode
_encode = msgspec.json.Encoder().encode


class Row(NamedTuple):
    """A record exactly as it is stored."""

    id: int
    stream: str
    seq: int
    kind: str
    at: int
    """Microseconds since 1970, UTC."""
    tag: str | None
    """An indexed label. Routine records have none, which keeps their commits small."""
    facts: str
    """JSON that is never erased."""
    commitment: str | None
    payload: str | None
    """The salt, then JSON. None once erased."""
    hash: str


class _Stored:
    """The part of a record that the ledger gives it. A record that was only constructed has none of this yet."""

    __slots__ = ("row",)
    row: Row

    @property
    def id(self) -> str:
        return self.row.id.to_bytes(8, signed=True).hex()

    @property
    def stream(self) -> str:
        return self.row.stream

    @property
    def seq(self) -> int:
        return self.row.seq

    @property
    def at(self) -> float:
        """Seconds since 1970."""
        return self.row.at / 1e6

    @property
    def erased(self) -> bool:
        return self.row.payload is None and self.row.commitment is not None

    @property
    def payload(self) -> dict[str, Json]:
        """A fresh parse of the payload. Empty if there is none, or it was erased."""
        return read_payload(self.row.payload)


class Record(_Stored, msgspec.Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """One entry in the ledger. Two records are equal if their facts are. Never change one that has been stored."""

    family: ClassVar[str | None] = None
    """The second part of the names of the streams that hold this kind. None means any stream."""
    kind: ClassVar[str]
    indexed: ClassVar[bool] = False
    """Whether records of this kind are tagged with it, so that `Ledger.find(tag=kind)` is quick."""

    def __init_subclass__(cls) -> None:
        if isinstance(vars(cls).get("kind"), str):
            _classes[cls.family, cls.kind] = cls

    @classmethod
    def among(cls, records: Iterable["Record | None"]) -> Iterator[Self]:
        """Those of the records that are of this class."""
        return (record for record in records if isinstance(record, cls))

    @classmethod
    def from_json(cls, facts: Mapping[str, Json]) -> Self:
        """The record, not yet stored, that `as_json` would give these facts for."""
        return msgspec.convert(facts, cls)

    @property
    def tag(self) -> str | None:
        """The label to store it under, unless its writer gives another."""
        return self.kind if self.indexed else None

    @property
    def named_conversations(self) -> list[str]:
        """The streams of the conversations that its facts name. Erasing one of them erases this record's payload."""
        return self._named("conversation")

    @property
    def named_principals(self) -> list[str]:
        """The pseudonyms of the principals that its facts name. Erasing one of them erases this record's payload."""
        return self._named("principal")

    def replace(self, **changes: object) -> Self:
        """A new record, not yet stored, with some facts changed."""
        return msgspec.structs.replace(self, **changes)

    def without_payload(self) -> Self:
        """This record as it reads after erasure."""
        erased = copy(self)
        erased.row = self.row._replace(payload=None)
        return erased

    @property
    def facts(self) -> dict[str, Json]:
        """`as_json`, for scripts that look through a ledger. The package itself reads the fields."""
        return self.as_json()

    def as_json(self) -> dict[str, Json]:
        """The facts under their stored names, to show to a person or to hand to a validator."""
        facts: dict[str, Json] = orjson.loads(self.encode())
        return facts

    def encode(self) -> str:
        """The text of the `facts` column."""
        return _encode(self).decode()

    def _named(self, field: str) -> list[str]:
        one = getattr(self, field, None)
        return [*([one] if one else ()), *getattr(self, f"{field}s", ())]


class UnknownRecord(Record):
    """A kind that this version has no class for. It keeps its place in the chain, and folds pass over it."""

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.row.kind

    def encode(self) -> str:
        return self.row.facts


def read_record(row: Row) -> Record:
    """Raises LedgerAltered if the row's facts are not those of its kind."""
    family = row.stream.partition("/")[2].partition("/")[0]
    cls = _classes.get((family, row.kind)) or _classes.get((None, row.kind), UnknownRecord)
    try:
        record = msgspec.json.decode(row.facts, type=cls)
    except (msgspec.DecodeError, TypeError) as error:
        problem = f"Record {row.seq} of stream {row.stream} does not hold the facts of a {row.kind} record: {error}."
        raise LedgerAltered(problem, stream=row.stream, seq=row.seq) from None
    record.row = row
    return record


def read_payload(stored: str | None) -> dict[str, Json]:
    """Parse a stored payload."""
    if stored and len(stored) > _PARSED_AT_ONCE:
        return cast(dict[str, Json], _decode_in_steps(stored, SALT_LENGTH)[0])
    return orjson.loads(stored[SALT_LENGTH:]) if stored else {}
