"""State as a fold over one stream, and a bounded cache of such states."""

from collections import OrderedDict
from collections.abc import Hashable

from grbl_runtime.ledger.records import GENESIS
from grbl_runtime.records import Record

MAX_CACHED_FOLDS = 2048
MAX_CACHED_BYTES = 256 * 2**20


class Fold:
    """What a stream's records add up to. This base class only knows where the stream ends.

    A fold changes in `apply` and nowhere else, so every process that reads the same records has the same state.
    """

    resumes = False
    """Set this, and override `starts_at`, if the state can be rebuilt from the end of the stream alone."""

    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.seq = 0
        self.head = GENESIS
        self.size = 0

    def apply(self, record: Record) -> None:
        """Take in the stream's next record. It must not raise, and must cope with an erased payload."""

    def starts_at(self, record: Record, newest: Record) -> bool:
        """Asked of each record from the newest backwards: can everything before this one be skipped?"""
        return True

    def advance(self, record: Record) -> int:
        """Apply the record and move past it. Returns roughly how many bytes that adds to the state."""
        self.apply(record)
        row = record.row
        self.seq, self.head = row.seq, row.hash
        added = 0 if self.resumes else 512 + len(row.payload or "")
        self.size += added
        return added


class Tail(Fold):
    """The newest record of a stream, for streams that are only appended to or whose last record says it all."""

    resumes = True
    last: Record | None = None

    def apply(self, record: Record) -> None:
        self.last = record


class FoldCache(OrderedDict[Hashable, Fold]):
    """The most recently used folds. One that was dropped is rebuilt from the ledger."""

    weight = 0

    def admit(self, key: Hashable, fold: Fold) -> None:
        self[key] = fold
        if len(self) > MAX_CACHED_FOLDS:
            self.popitem(last=False)
        self.grew(fold.size)

    def grew(self, added: int) -> None:
        # `weight` overestimates, so the exact sum is needed only now and then.
        self.weight += added
        if self.weight > MAX_CACHED_BYTES:
            total = sum(fold.size for fold in self.values())
            while total > MAX_CACHED_BYTES // 2 and len(self) > 16:
                total -= self.popitem(last=False)[1].size
            self.weight = min(total, MAX_CACHED_BYTES // 2)
