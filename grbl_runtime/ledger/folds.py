"""State as a fold over one stream, and a bounded cache of such states.

Invariant: only the transaction that holds a fold may touch it. A shared fold is held by none, and never changes.
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Self, TypeAlias

from grbl_runtime.ledger.async_bridge import WouldWait, on_loop
from grbl_runtime.ledger.records import GENESIS
from grbl_runtime.records import Record, Row

MAX_CACHED_FOLDS = 2048
MAX_CACHED_BYTES = 256 * 2**20
PATIENCE = 0.1
"""How many seconds a transaction waits for another to let go of a small fold, before it builds one of its own."""
_REBUILT_PER_SECOND = 5 * 2**20


class Fold:
    """What a stream's records add up to. This base class only knows where the stream ends.

    A fold changes in `apply` and nowhere else, so every process that reads the same records has the same state.
    """

    resumes = False
    """Set this, and override `starts_at`, if the state can be rebuilt from the end of the stream alone."""
    shared = False
    """Set this to let many transactions read the fold at once. Reading must then change nothing. `apply` runs on a
    copy, and may change only the fold's attributes and the dicts, lists and sets that they name directly."""

    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.seq = 0
        self.head = GENESIS
        """The hash of the last record."""
        self.last_id = 0
        self.size = 0
        """Roughly how many bytes of memory it takes. Add to this whatever is built from the records."""
        self.content = 0
        """The length of all the payloads that it keeps."""

    def apply(self, record: Record) -> None:
        """Take in the stream's next record. It must not raise, and must cope with an erased payload."""

    def starts_at(self, record: Record, newest: Record) -> bool:
        """Asked of each record from the newest backwards: can everything before this one be skipped?"""
        return True

    def move_to(self, row: Row) -> None:
        """Go on from this record, without applying it or any before it."""
        self.seq, self.head, self.last_id = row.seq, row.hash, row.id

    def advance(self, record: Record) -> None:
        """Apply the record and move past it."""
        self.apply(record)
        row = record.row
        self.seq, self.head, self.last_id = row.seq, row.hash, row.id
        if not self.resumes:
            length = len(row.payload or "")
            self.content += length
            self.size += 512 + length

    def after(self, records: Iterable[Record]) -> Self:
        """The state after more records: this fold itself, or a copy if it is shared."""
        fold = self
        if self.shared:
            fold = object.__new__(type(self))
            fold.__dict__ = {k: v.copy() if isinstance(v, (dict, list, set)) else v for k, v in vars(self).items()}
        for record in records:
            fold.advance(record)
        return fold


class Tail(Fold):
    """The newest record of a stream, for streams that are only appended to or whose last record says it all."""

    resumes = True
    last: Record | None = None

    def apply(self, record: Record) -> None:
        self.last = record


Key: TypeAlias = tuple[Callable[..., Fold], str, tuple[Hashable, ...]]
"""What makes a fold, its stream, and any further arguments."""


class Slot:
    """A fold's place in the cache."""

    __slots__ = ("checked", "counted", "fold", "key", "lock", "stale", "turns", "used")

    def __init__(self, key: Key, fold: Fold, checked: float) -> None:
        self.key, self.fold = key, fold
        self.checked = checked
        """When the fold was last built or caught up."""
        self.lock = threading.RLock()
        self.stale = False
        """Set when the stream is known to have moved on. The next reader catches the fold up."""
        self.used = False
        """Set by each reader, and cleared when the cache passes over it."""
        self.turns = 0
        """How many transactions have held it."""
        self.counted = 0
        """The fold's size when the cache last looked."""

    def wait(self, patience: float) -> bool:
        """Take the lock, unless one holder keeps it for longer than it would take to build the fold again.

        So no transaction can stall another for long, and two that want each other's folds both go on.
        """
        if on_loop.get():
            raise WouldWait
        turn = None
        while turn != self.turns:
            turn = self.turns
            if self.lock.acquire(timeout=patience + self.fold.size / _REBUILT_PER_SECOND):
                return True
        return False


class FoldCache:
    """The folds that were used lately. One that was dropped is rebuilt from the ledger."""

    def __init__(self) -> None:
        self._slots: dict[Key, Slot] = {}
        self._lock = threading.Lock()  # Only for changes.
        self.get = self._slots.get
        self.size = 0

    def admit(self, slot: Slot, replacing: Slot | None = None) -> Slot:
        """Keep the slot, unless another thread has filled its place meanwhile. Returns the one that is kept."""
        with self._lock:
            if (present := self._slots.get(slot.key)) is None or present is replacing:
                self._drop(slot.key)
                self._slots[slot.key] = present = slot
        self.weigh(present)
        return present

    def give_back(self, slot: Slot) -> None:
        """Let go of a fold, which may have grown."""
        slot.lock.release()
        if abs(slot.fold.size - slot.counted) > 8192:
            self.weigh(slot)

    def weigh(self, slot: Slot) -> None:
        """Note the present size of a fold, and drop those that were not used lately while there is too much."""
        with self._lock:
            if self._slots.get(slot.key) is slot:
                size = slot.fold.size
                self.size += size - slot.counted
                slot.counted = size
            # The last few stay whatever their size, or one large conversation would be rebuilt at every call.
            while len(self._slots) > (16 if self.size > MAX_CACHED_BYTES else MAX_CACHED_FOLDS):
                oldest = next(iter(self._slots.values()))
                if oldest.used or oldest is slot:
                    oldest.used = False
                    self._slots[oldest.key] = self._slots.pop(oldest.key)
                else:
                    self._drop(oldest.key)

    def discard(self, key: Key) -> None:
        with self._lock:
            self._drop(key)

    def clear(self) -> None:
        with self._lock:
            self._slots.clear()
            self.size = 0

    def _drop(self, key: Key) -> None:
        if slot := self._slots.pop(key, None):
            self.size -= slot.counted
