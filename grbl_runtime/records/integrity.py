"""The records that a verifier must understand."""

import zlib
from collections.abc import Iterable, Sequence
from decimal import Decimal
from hashlib import sha256
from typing import Self, TypeAlias

from msgspec import DecodeError, Struct, json

from grbl_runtime.errors import LedgerAltered
from grbl_runtime.records.base import Record

Runs: TypeAlias = dict[str, tuple[int, int, int]]
"""For each tool that ran: how often, and the positions of the last call and of the last that succeeded."""


class ErasedRecord(Record, kw_only=True):
    """Says that the payloads of some earlier records in the same stream were removed on purpose."""

    kind, indexed = "erased", True

    records: list[str]
    kinds: list[str] = []
    ground: str = ""
    operator: str = ""
    """The pseudonym of whoever erased."""
    signature: str = ""

    def statement(self, stream: str) -> str:
        """What is signed, so that only a holder of the key can make a payload vanish lawfully."""
        return "\n".join(["grbl erasure 1", stream, *self.records])


class ArchivedRecord(Record, kw_only=True):
    """Says that the start of the same stream was moved out of the database on purpose.

    If that was the whole stream, this record is called its stub.
    """

    kind = "archived"

    through: int
    """The position of the last record that was moved."""
    previous: str
    """That record's hash."""
    file: str
    secret: bool = False
    """The conversation had seen a secret."""
    tools: Runs = {}
    total: Decimal | None = None
    """What a budget had been charged in all, if none of its charges stayed."""
    signature: str = ""
    """Empty if the stub was restored from a `compacted` record, which then answers for it."""

    def statement(self, stream: str) -> str:
        """What is signed."""
        runs = (part for tool, counts in sorted(self.tools.items()) for part in (tool, *counts))
        facts = [self.through, self.previous, self.file, int(self.secret), *runs]
        total = [] if self.total is None else [self.total]
        return "\n".join(map(str, ["grbl archive 1", stream, *facts, *total]))


class CompactedRecord(Record, kw_only=True):
    """Stands for the stubs of many streams, of which nothing else is left in the database."""

    family, kind = "compacted", "compacted"

    prefix: str
    """How the names of the streams start."""
    names: list[str]
    """The rest of each."""
    stubs: bytes
    """For each, its stub's position, `secret`, `tools` and `total`, as compressed JSON."""
    heads: str
    """A digest of the stubs' hashes, which pins all that the archives hold of these streams."""
    file: str
    signature: str = ""

    @classmethod
    def of(cls, prefix: str, stubs: Sequence[ArchivedRecord], file: str) -> Self:
        kept = json.encode([(stub.seq, stub.secret, stub.tools, stub.total) for stub in stubs])
        names, heads = [stub.stream.removeprefix(prefix) for stub in stubs], (stub.row.hash for stub in stubs)
        return cls(prefix=prefix, names=names, stubs=zlib.compress(kept), heads=cls.digest(heads), file=file)

    @staticmethod
    def digest(hashes: Iterable[str]) -> str:
        return sha256("\n".join(hashes).encode()).hexdigest()

    @staticmethod
    def prefixes(stream: str) -> list[str]:
        """The prefixes under which a stream may be listed: its name, with up to four digits of its pseudonym."""
        folder, _, pseudonym = stream.rpartition("/")
        listed = folder.endswith(("/conversation", "/budget"))
        return [f"{folder}/{pseudonym[:digits]}" for digits in range(5)] if listed else []

    @property
    def tag(self) -> str:
        return self.prefix

    def restored(self) -> dict[str, ArchivedRecord]:
        """For each stream, the record with which it goes on. Its chain starts again from this record's hash."""
        try:
            kept = json.decode(zlib.decompress(self.stubs), type=list[tuple[int, bool, Runs, Decimal | None]])
            listed = list(zip(self.names, kept, strict=True))
        except (zlib.error, DecodeError, ValueError):
            raise LedgerAltered(f"Record {self.seq} of stream {self.stream} does not hold stubs.") from None
        return {
            self.prefix + name: ArchivedRecord(
                through=seq, previous=self.row.hash, file=self.file, secret=secret, tools=tools, total=total
            )
            for name, (seq, secret, tools, total) in listed
        }

    def statement(self, stream: str) -> str:
        """What is signed."""
        facts = [self.prefix, self.stubs.hex(), self.heads, self.file, *self.names]
        return "\n".join(["grbl compaction 1", stream, *facts])


class Cursor(Struct, frozen=True):
    """How far a checkpoint got. It only helps to write the next one."""

    settled: int
    """An id below which no commit was still under way."""
    below: int
    """How many records had an id up to that."""
    records: int


class CheckpointRecord(Record, kw_only=True):
    """The position and hash at which each stream ended, for the streams that grew since the checkpoint before."""

    family, kind = "checkpoints", "checkpoint"

    heads: dict[str, tuple[int, str]]
    cursor: Cursor
    whole: bool = False
    """It begins a list of all streams, so the checkpoints before it pin nothing that later ones do not."""

    @property
    def tag(self) -> str | None:
        return "whole checkpoint" if self.whole else None


class ResetRecord(Record):
    """The first record of a ledger that was started in the place of a lost one. The payload has `by`."""

    family, kind = "resets", "reset"
