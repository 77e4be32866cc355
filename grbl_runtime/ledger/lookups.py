"""Looking up several records at once."""

from collections.abc import Collection, Iterable, Iterator, Sequence, Sized

from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.ledger import Ledger
from grbl_runtime.ledger.records import parse_id
from grbl_runtime.records import Record


def by_id(ledger: Ledger, ids: Iterable[str]) -> dict[str, Record]:
    """Those of the records that exist."""
    found: dict[str, Record] = {}
    for some in batched(map(parse_id, ids), 500):
        found |= {record.id: record for record in ledger._select(f"id IN ({_marks(some)})", list(some))}
    return found


def openings_of(ledger: Ledger, streams: Collection[str]) -> dict[str, Record]:
    """The first record of each of a few hundred streams."""
    found = ledger._select(f"stream IN ({_marks(streams)}) AND seq = 1", list(streams))
    return {record.stream: record for record in found}


def tagged_ids(ledger: Ledger, tags: Sequence[str], first: int) -> list[int]:
    """The stored ids, from `first` on, of the records with any of these tags. It reads the index alone."""
    rows = ledger.storage.query(f"SELECT id FROM records WHERE tag IN ({_marks(tags)}) AND id >= ?", [*tags, first])
    return sorted(id for (id,) in rows)


def tagged_after(ledger: Ledger, record: Record, tags: Sequence[str]) -> Iterator[Record]:
    """The records with any of these tags that follow a record in its stream."""
    where = f"stream = ? AND seq > ? AND tag || '' IN ({_marks(tags)}) ORDER BY seq"  # The tag's index is of no use.
    return ledger._select(where, [record.stream, record.seq, *tags])


def _marks(values: Sized) -> str:
    return ", ".join("?" * len(values))
