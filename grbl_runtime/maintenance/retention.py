"""Applying the constitution's `retention`.

Invariant: a conversation is erased or archived whole, in one small commit that fails if the conversation has moved.
So a live one loses nothing, and no call waits for long.
"""

import inspect
from collections.abc import Container, Iterator
from pathlib import Path

from grbl_runtime.errors import GrblError, UsageError
from grbl_runtime.ledger import Ledger, Record, ageing, checkpoints, queries
from grbl_runtime.ledger.archiving import Cut, archive
from grbl_runtime.ledger.compacting import compact
from grbl_runtime.ledger.erasing import erase_unless_grown
from grbl_runtime.ledger.storage import is_url
from grbl_runtime.maintenance.options import Options
from grbl_runtime.memory.items import ItemLog
from grbl_runtime.records.conversation import ConversationRecord, DecisionRecord, OpenedRecord, ReviewRecord
from grbl_runtime.records.memory import ItemRecord, PageRecord, StoredRecord
from grbl_runtime.runtime import Runtime

_TIME_TO_SEAL = 2 * 86_400
"""If an erasure is archived before a checkpoint has counted it, the next one has to list every stream again."""


def erase_idle_conversations(runtime: Runtime, options: Options) -> Iterator[tuple[str, int]]:
    """Each goes with the notes of its incidents, and with any memory that was to last only as long as it."""
    if (age := runtime.constitution.retention.conversations) is None:
        return
    ledger, agent, now = runtime.ledger, runtime.name, runtime.ledger.clock()
    notes, failures = _by_conversation(ledger, f"{agent}/incidents"), []
    for stream, end, payloads in ageing.idle_streams(ledger, f"{agent}/conversation/", now - age):
        records = list(ledger.stream(stream)) if payloads else []
        if not records or records[-1].seq != end or any(_awaits_a_person(record, now) for record in records):
            continue
        if options.dry_run:
            yield "conversations erased", 1
            continue
        try:
            _tell_application(records, options)
        except Exception as error:
            failures.append(f"{type(error).__name__}: {error}")
            continue
        own = ItemLog(ledger, agent, stream.rpartition("/")[2])
        records += [*notes.get(stream, ()), *ledger.stream(own.stream), *ledger.stream(own.pages)]
        yield "conversations erased", erase_unless_grown(ledger, stream, end, records)
    if failures:
        raise GrblError(f"{len(failures):,} conversations were kept, because the application failed: {failures[0]}")


def erase_old_memories(runtime: Runtime, options: Options) -> Iterator[tuple[str, int]]:
    if (age := runtime.constitution.retention.memory) is None:
        return
    ledger, before = runtime.ledger, runtime.ledger.clock() - age
    for stream in ageing.streams_with_old_payloads(ledger, f"{runtime.name}/memory/", before):
        records = list(ledger.stream(stream))
        items = list(ItemRecord.among(records))
        fresh = {record.item_id for record in items if record.at >= before}
        old: list[Record] = [record for record in items if record.item_id not in fresh and record.row.payload]
        count = sum(isinstance(record, StoredRecord) for record in old)
        if old and not options.dry_run:
            # A page of the search index bears the date of the oldest item whose words it holds.
            pages = PageRecord.among(ledger.stream(ItemLog.at(ledger, stream).pages))
            old += [page for page in pages if page.at < before]
            count *= erase_unless_grown(ledger, stream, records[-1].seq, old)
        yield "memories erased", count


def archive_old_records(runtime: Runtime, options: Options) -> Iterator[tuple[str, int]]:
    """Conversations that an incident or a lesson refers to stay, and so do the charges that any limit still counts."""
    book = runtime.rulebook
    if (age := book.constitution.retention.archive) is None:
        return
    ledger, agent, now = runtime.ledger, runtime.name, runtime.ledger.clock()
    if options.archive is None and is_url(ledger.storage.name):
        raise UsageError("The constitution asks for archives. Name their folder with --archive.")
    needed = _by_conversation(ledger, f"{agent}/incidents") | _by_conversation(ledger, f"{agent}/strata/")
    sealed = (book.constitution.retention.conversations or 0) + _TIME_TO_SEAL
    idle = ageing.idle_streams(ledger, f"{agent}/conversation/", now - max(age, sealed))
    ends = {stream: end for stream, end, payloads in idle if not payloads and stream not in needed}
    kept = _needed_for_erasure(ledger, ends) if ends else set()
    ended = [Cut(stream, end, whole=True) for stream, end in ends.items() if stream not in kept]
    if options.dry_run:
        yield "conversations archived", len(ended)
        return
    counted = max([age, *(limit.window or 0 for limit in book.limits.values())])
    old_checkpoints, list_again = ageing.old_checkpoints(ledger, now - age)
    cuts = [*ended, *ageing.old_starts(ledger, f"{agent}/budget/", now - counted), *old_checkpoints]
    folder = options.archive or Path(f"{ledger.storage.name}.archive")
    moved = archive(ledger, cuts, folder)
    yield "conversations archived", sum(cut.stream in moved for cut in ended)
    yield "records archived", moved.total()
    for prefix in (f"{agent}/conversation/", f"{agent}/budget/"):
        yield "records archived", compact(ledger, ageing.old_stubs(ledger, prefix, now), folder)
    if list_again:
        checkpoints.checkpoint(ledger, whole=True)


def _by_conversation(ledger: Ledger, prefix: str) -> dict[str, list[Record]]:
    """The records in the streams under `prefix`, by each conversation that they name."""
    found: dict[str, list[Record]] = {}
    for record in ledger.streams(prefix):
        for conversation in record.named_conversations:
            found.setdefault(conversation, []).append(record)
    return found


def _needed_for_erasure(ledger: Ledger, streams: Container[str]) -> set[str]:
    """The conversations that alone tie a person to content elsewhere, as when one of two users stored a memory."""
    named: dict[str, set[str]] = {}
    for record, _ in queries.naming_conversations(ledger):
        for stream in record.named_conversations:
            if stream in streams:
                named.setdefault(stream, {*record.named_principals}).intersection_update(record.named_principals)
    return {
        stream
        for stream, people in named.items()
        if any(each.principal not in (None, *people) for each in ConversationRecord.among(ledger.stream(stream)))
    }


def _awaits_a_person(record: Record, now: float) -> bool:
    return isinstance(record, DecisionRecord | ReviewRecord) and record.expires > now


def _tell_application(records: list[Record], options: Options) -> None:
    """It is told first, since afterwards nobody knows the conversation's id."""
    ids = {record.payload.get("conversation") for record in OpenedRecord.among(records)}
    for id in filter(None, ids):
        if options.on_erase and inspect.iscoroutine(result := options.on_erase(id)):
            result.close()
            raise UsageError("`on_erase` must be an ordinary function, not an async one.")
