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


class ResetRecord(Record):
    """The first record of a ledger that was started in the place of a lost one. The payload has `by`."""

    family, kind = "resets", "reset"
