"""Items, and the records that hold them.

Each owner, a principal or else a conversation, has a stream. The records about one key are tagged with that key's
keyed digest and a rising step, and each holds the item's whole state. So the newest one, a single indexed lookup
away, answers for the key.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias, TypeVar

import orjson

from grbl_runtime.errors import GrblError
from grbl_runtime.guards.inputs import readable
from grbl_runtime.ledger import Ledger, Record, Tail, Transaction
from grbl_runtime.ledger.queries import verified_by_id, verified_by_position, verified_by_tag
from grbl_runtime.ledger.records import in_term
from grbl_runtime.records.memory import (
    DoubtRecord,
    ForgottenRecord,
    ItemRecord,
    PromotedRecord,
    StoredRecord,
    WithdrawnRecord,
)
from grbl_runtime.values import Json, Origin

R = TypeVar("R", bound=ItemRecord)
Status: TypeAlias = Literal["live", "expired", "superseded", "forgotten", "withdrawn", "erased"]
Namespace: TypeAlias = tuple[str, ...]

_STEP = 10


class MemoryRefused(GrblError):
    """Nothing was stored: the value was revoked, or too many untrusted items were written today."""


@dataclass(frozen=True, slots=True)
class Item:
    """One version of what is remembered under a key. `Curator.why` gives the items and capsules it came from."""

    id: str
    key: str
    value: Json
    origin: Origin
    status: Status
    namespace: Namespace
    """Empty, unless the item is in a framework's store."""
    author: str | None
    """The principal in whose conversation it was written."""
    conversation: str
    """That conversation's stream."""
    at: float
    expires: float | None
    transform: str | None
    reviewer: str | None
    supersedes: str | None
    secret: bool
    """It may hold a `secret` result, so whoever recalls it has seen a secret."""
    loose: tuple[str, ...]
    """Which of "key" and "fields" were named after exposure with no voucher. Showing those exposes a conversation."""
    restored: bool
    """Its value was recalled from another item and stored again."""
    whole: bool
    """Its texts had vouchers only as wholes, so the words in them do not vouch."""
    digest: str
    """The same for equal values of one owner."""
    rests_on: Sequence[list[str]]
    """For each write that it stands on, the trust that this needs the constitution to go on giving."""

    @property
    def trusted(self) -> bool:
        return self.origin is not Origin.UNTRUSTED

    def exposes(self, *, listed: bool) -> bool:
        """Whether showing it, with its key if it is `listed`, puts anything untrusted before the model."""
        return not self.trusted or "fields" in self.loose or (listed and "key" in self.loose)


class Repeats:
    """Keeps a search from counting one value twice. Trusted items that merely agree are all given."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, bool], bool] = {}

    def admit(self, digest: str, trusted: bool, restored: bool) -> bool:
        if (digest, trusted) in self._given and (restored or not trusted or self._given[digest, trusted]):
            return False
        self._given[digest, trusted] = restored
        return True


class ItemLog:
    """One owner's items. A transaction that acts on what it finds here reads `head` first."""

    def __init__(self, ledger: Ledger, agent: str, owner: str) -> None:
        self.ledger, self.owner = ledger, owner
        self.stream = f"{agent}/memory/{owner}"
        self.recalls = f"{agent}/recall/{owner}"
        self.pages = f"{agent}/index/{owner}"
        self.doubts = f"{agent}/doubt/{owner}"
        """Notes each value that was stored untrusted or withdrawn, tagged with its digest."""

    @classmethod
    def at(cls, ledger: Ledger, stream: str) -> Self:
        agent, _, owner = stream.split("/")
        return cls(ledger, agent, owner)

    def head(self, txn: Transaction) -> Tail:
        return txn.read(Tail, self.stream)

    def slot(self, *name: Json) -> str:
        return self.ledger.pseudonym("memory key", orjson.dumps(readable([self.stream, *name])))

    def digest(self, value: Json) -> str:
        return self.ledger.pseudonym("memory value", orjson.dumps([self.stream, value], option=orjson.OPT_SORT_KEYS))

    def doubt(self, digest: str) -> DoubtRecord | None:
        """The newest note that a value was stored untrusted, withdrawn or revoked."""
        return next(DoubtRecord.among([*self.ledger.find(tag=digest, newest_first=True, limit=1)]), None)

    def latest(self, slot: str) -> ItemRecord | None:
        """The newest record about a key."""
        span = _tag(slot, 0), _tag(slot, 10**_STEP - 1)
        return next(ItemRecord.among([*verified_by_tag(self.ledger, *span, only_last=True)]), None)

    def current(self, slot: str, now: float) -> Item | None:
        """The newest version under a key, whatever its status."""
        latest = self.latest(slot)
        return self.item(latest, now) if latest else None

    def span(self, first: int, last: int) -> Iterator[Record]:
        """The records at these positions of the owner's stream."""
        return verified_by_position(self.ledger, self.stream, first, last)

    def live(self, id: str, now: float) -> Item | None:
        """The item with this id, if it is still the live one under its key."""
        stored = self.ledger.get(id)
        item = self.current(slot_of(stored), now) if stored and stored.stream == self.stream else None
        return item if item and item.id == id and item.status == "live" else None

    def item(self, latest: ItemRecord, now: float, status: Status | None = None) -> Item:
        """The item as of `latest`, a record about it."""
        [stored] = StoredRecord.among([verified_by_id(self.ledger, latest.item) if latest.item else latest])
        payload, promotion = stored.payload, self.ledger.get(latest.promotion) if latest.promotion else latest
        return Item(
            id=stored.id,
            key=payload.get("key", ""),
            value=payload.get("value"),
            origin=latest.origin,
            status="erased" if stored.erased else status or status_of(latest, now),
            namespace=tuple(payload.get("namespace", ())),
            author=payload.get("author"),
            conversation=stored.conversation,
            at=stored.at,
            expires=latest.expires,
            transform=payload.get("transform"),
            reviewer=promotion.payload.get("by", "(erased)") if isinstance(promotion, PromotedRecord) else None,
            supersedes=stored.supersedes,
            secret=latest.secret,
            loose=tuple(latest.loose),
            restored=latest.restored,
            whole=latest.whole,
            digest=latest.digest,
            rests_on=tuple(latest.rests_on),
        )

    def history(self, stored: StoredRecord) -> tuple[list[ItemRecord], ItemRecord | None]:
        """The records about one version, from `stored` on, and the first record of the version that took its place."""
        records: list[ItemRecord] = []
        with closing(verified_by_tag(self.ledger, str(stored.row.tag), _tag(slot_of(stored), 10**_STEP - 1))) as found:
            for record in ItemRecord.among(found):
                if record.item_id != stored.id:
                    return [*records, *ItemRecord.among(self.ledger.find(tag=f"withdrawn {stored.id}"))], record
                records.append(record)
        return records, None

    def add(self, txn: Transaction, slot: str, latest: Record | None, record: R, payload: bytes | None = None) -> R:
        """Append the record that follows `latest` under a key."""
        step = int(str(latest.row.tag)[-_STEP:]) + 1 if latest else 0
        return txn.add(self.head(txn), record, payload, tag=_tag(slot, step))


def slot_of(record: Record) -> str:
    return str(record.row.tag)[:-_STEP]


def status_of(latest: ItemRecord, now: float) -> Status:
    match latest:
        case WithdrawnRecord():
            return "withdrawn"
        case ForgottenRecord():
            return "forgotten"
    return "live" if latest.expires is None or in_term(latest.at, latest.expires, now) else "expired"


def field_names(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from field_names(inner)


def _tag(slot: str, step: int) -> str:
    return f"{slot}{step:0{_STEP}d}"
