"""The records that a verifier must understand."""

from msgspec import Struct

from grbl_runtime.records.base import Record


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
    """Says that the start of the same stream was moved out of the database on purpose."""

    kind = "archived"

    through: int
    """The position of the last record that was moved."""
    previous: str
    """That record's hash."""
    file: str
    secret: bool = False
    """The conversation had seen a secret."""
    tools: dict[str, tuple[int, int, int]] = {}
    """For each tool that it had run: how often, and the positions of the last call and of the last that succeeded."""
    signature: str = ""

    def statement(self, stream: str) -> str:
        """What is signed."""
        runs = (part for tool, counts in sorted(self.tools.items()) for part in (tool, *counts))
        facts = [self.through, self.previous, self.file, int(self.secret), *runs]
        return "\n".join(map(str, ["grbl archive 1", stream, *facts]))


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
