"""The queries that the rest of the runtime asks of a ledger, beyond reading a stream or a tag.

No SQL is written outside this package. Each query works on both databases, and streams its rows.
"""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing
from typing import TypeVar

from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.ledger import Ledger
from grbl_runtime.ledger.records import COLUMNS, GENESIS, check_link, parse_id
from grbl_runtime.ledger.sqlite import SQLiteStorage
from grbl_runtime.records import SALT_LENGTH, Record, Row, read_record

R = TypeVar("R", bound=Record)

_WITH_PREVIOUS_HASH = f"""
    SELECT {COLUMNS}, (SELECT p.hash FROM records p WHERE p.stream = r.stream AND p.seq = r.seq - 1)
    FROM records r WHERE """


def newest(
    ledger: Ledger,
    kind: type[R],
    *,
    prefix: str = "",
    streams: Collection[str] | None = None,
    tags: Collection[str] | None = None,
    having: Mapping[str, str | None] = {},
    since: float | None = None,
    before: str | None = None,
    start: str | None = None,
    limit: int | None = None,
) -> Iterator[R]:
    """Records of one kind, newest first. `having` gives the text that some facts must have, unless that is None.

    `prefix` is the start of a stream's name, and the ids lie from `start` up to `before`. Only those two, `streams`
    and `tags` use an index.
    """
    filters: dict[str, object] = {
        "kind = ?": kind.kind,
        f"substr(stream, 1, {len(prefix)}) = ?": prefix,
        "at >= ?": None if since is None else int(since * 1e6),
        "id < ?": None if before is None else parse_id(before),
        "id >= ?": None if start is None else parse_id(start),
        **{f"{_fact(ledger, name)} = ?": text for name, text in having.items()},
    }
    clauses = [clause for clause, value in filters.items() if value is not None]
    params = [filters[clause] for clause in clauses]
    for column, choices in ("stream", streams), ("tag", tags):
        if choices is not None:
            clauses.append(f"{column} IN ({_marks(choices)})")
            params += choices
    order = " ORDER BY id DESC" + ("" if limit is None else f" LIMIT {limit:d}")
    return kind.among(ledger._select(" AND ".join(clauses) + order, params))


def by_id(ledger: Ledger, ids: Iterable[str]) -> dict[str, Record]:
    """Those of the records that exist."""
    found: dict[str, Record] = {}
    for some in batched(map(parse_id, ids), 500):
        found |= {record.id: record for record in ledger._select(f"id IN ({_marks(some)})", list(some))}
    return found


def without_payloads(ledger: Ledger, ids: Iterable[int]) -> Iterator[Record]:
    """The records with these stored ids, as they would read after erasure."""
    columns = COLUMNS.replace("payload", "NULL")
    for some in batched(ids, 500):
        rows = ledger.storage.query(f"SELECT {columns} FROM records WHERE id IN ({_marks(some)})", some)
        yield from map(read_record, map(Row._make, rows))


def payloads_of(ledger: Ledger, ids: Sequence[int]) -> dict[int, str | None]:
    """The stored payloads of a few hundred records, by stored id."""
    return dict(ledger.storage.query(f"SELECT id, payload FROM records WHERE id IN ({_marks(ids)})", ids))


def openings_of(ledger: Ledger, streams: Collection[str]) -> dict[str, Record]:
    """The latest `opened` record of each of a few hundred conversations. One is opened again after an erasure."""
    found = ledger._select(f"stream IN ({_marks(streams)}) AND kind = 'opened' ORDER BY seq", list(streams))
    return {record.stream: record for record in found}


def tagged_ids(ledger: Ledger, tags: Sequence[str], first: int) -> list[int]:
    """The stored ids, from `first` on, of the records with any of these tags. It reads the index alone."""
    rows = ledger.storage.query(f"SELECT id FROM records WHERE tag IN ({_marks(tags)}) AND id >= ?", [*tags, first])
    return sorted(id for (id,) in rows)


def tagged_after(ledger: Ledger, record: Record, tags: Sequence[str]) -> Iterator[Record]:
    """The records with any of these tags that follow a record in its stream."""
    where = f"stream = ? AND seq > ? AND tag || '' IN ({_marks(tags)}) ORDER BY seq"  # The tag's index is of no use.
    return ledger._select(where, [record.stream, record.seq, *tags])


def ids_of(ledger: Ledger, kind: type[Record], prefix: str) -> list[str]:
    """The ids of one kind of record in the streams whose names start with `prefix`."""
    sql = "SELECT id FROM records WHERE stream >= ? AND stream < ? AND kind = ?"
    return [f"{id:016x}" for (id,) in ledger.storage.query(sql, [prefix, prefix + "\U0010ffff", kind.kind])]


def payloads_back(ledger: Ledger, prefix: str, before: str | None) -> Generator[tuple[int, str | None], None, None]:
    """Every stored id, newest first, with its payload if the name of its stream starts with `prefix`."""
    sql = f"""SELECT id, CASE WHEN substr(stream, 1, {len(prefix)}) = ? THEN payload END
              FROM records WHERE id < ? ORDER BY id DESC"""
    return ledger.storage.query(sql, [prefix, parse_id(before) if before else 2**63 - 1])


def id_back(ledger: Ledger, records: int, before: str | None = None) -> str | None:
    """The id that lies so many records back from `before`, or from the end. None if there are fewer."""
    sql = f"SELECT id FROM records WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET {records:d}"
    found = list(ledger.storage.query(sql, [parse_id(before) if before else 2**63 - 1]))
    return f"{found[0][0]:016x}" if found else None


def agents(ledger: Ledger) -> list[str]:
    """The names of the agents that have started on this ledger."""
    streams = ledger.storage.query("SELECT DISTINCT stream FROM records WHERE tag = 'constitution'")
    return sorted(stream.partition("/")[0] for (stream,) in streams)


def call_progress(ledger: Ledger) -> Iterator[tuple[str, bool, bool]]:
    """For each conversation that ran a call: its stream, whether a call has no result, and whether one succeeded."""
    # Routine records have no tag, so this reads the whole table. `|| ''` keeps it from doing so in index order.
    sql = f"""SELECT stream || '', SUM(CASE WHEN kind = 'result' THEN -1 ELSE 1 END),
                     MAX(CASE WHEN kind = 'result' AND {_fact(ledger, "status")} = 'ok' THEN 1 ELSE 0 END)
              FROM records WHERE kind = 'result' OR (kind = 'decision' AND {_fact(ledger, "verdict")} = 'allow')
              GROUP BY 1"""
    return ((stream, waiting > 0, bool(succeeded)) for stream, waiting, succeeded in ledger.storage.query(sql))


def naming_a_person(ledger: Ledger, pseudonym: str) -> Iterator[tuple[Record, bool]]:
    """The records that may name this principal or reviewer, without payloads, and whether each still has one."""
    one, by, many = (_fact(ledger, name) for name in ("principal", "by", "principals"))
    return _bare(ledger, f"{one} = ? OR {by} = ? OR {many} IS NOT NULL", pseudonym, pseudonym)


def naming_conversations(ledger: Ledger) -> Iterator[tuple[Record, bool]]:
    """The same for the records that have a payload, and name some conversation."""
    one, many = _fact(ledger, "conversation"), _fact(ledger, "conversations")
    return _bare(ledger, f"payload IS NOT NULL AND ({one} IS NOT NULL OR {many} IS NOT NULL)")


def written_by(ledger: Ledger, name: str) -> Iterator[tuple[Record, bool]]:
    """The same for the notes, reviews and orders whose payloads carry this name."""
    by = _fact(ledger, "by", f"substr(payload, {SALT_LENGTH + 1})")
    return _bare(ledger, f"CASE WHEN kind NOT IN ('content', 'result', 'decision') THEN {by} END = ?", name)


def _bare(ledger: Ledger, where: str, *params: object) -> Iterator[tuple[Record, bool]]:
    sql = f"SELECT {COLUMNS.replace('payload', 'NULL')}, payload IS NOT NULL FROM records WHERE {where}"
    return ((read_record(Row._make(row)), bool(stored)) for *row, stored in ledger.storage.query(sql, params))


def verified_by_id(ledger: Ledger, id: str) -> Record:
    """A record that is known to exist. Like the next two, this raises LedgerAltered unless it matches its hash."""
    (record,) = _verified(ledger, "id = ?", parse_id(id))
    return record


def verified_by_tag(ledger: Ledger, first: str, last: str, *, only_last: bool = False) -> Generator[Record, None, None]:
    """The records whose tags lie in a range, in the order of their tags."""
    return _verified(ledger, f"tag BETWEEN ? AND ? ORDER BY tag {'DESC LIMIT 1' * only_last}", first, last)


def verified_by_position(ledger: Ledger, stream: str, first: int, last: int) -> Generator[Record, None, None]:
    """The records at a range of positions in a stream."""
    return _verified(ledger, "stream = ? AND seq BETWEEN ? AND ? ORDER BY seq", stream, first, last)


def _verified(ledger: Ledger, where: str, *params: object) -> Generator[Record, None, None]:
    with closing(ledger.storage.query(_WITH_PREVIOUS_HASH + where, params)) as rows:
        for *columns, previous in rows:
            row = Row._make(columns)
            check_link(row, row.seq - 1, previous or GENESIS)
            yield read_record(row)


def _marks(values: Sized) -> str:
    return ", ".join("?" * len(values)) or "NULL"


def _fact(ledger: Ledger, name: str, document: str = "facts") -> str:
    """The SQL for a member of a JSON document, as text."""
    if isinstance(ledger.storage, SQLiteStorage):
        return f"json_extract({document}, '$.{name}')"
    # PostgreSQL refuses to look into a document that has an escaped NUL anywhere.
    return rf"(replace({document}, '\u0000', '\u0001')::json ->> '{name}')"
