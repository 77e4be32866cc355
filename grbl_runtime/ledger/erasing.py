"""Erasure: removing payloads for good, on the record.

Invariant: facts are never touched, so the chains still verify, an exposed conversation stays exposed and a budget
stays spent. A payload goes in the same transaction as the signed `erased` record that names it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from grbl_runtime.errors import LedgerError, UsageError
from grbl_runtime.ledger import queries
from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.folds import Tail
from grbl_runtime.ledger.ledger import Ledger, Transaction
from grbl_runtime.ledger.seals import Signer
from grbl_runtime.ledger.storage import Progress
from grbl_runtime.ledger.watching import tell_watches
from grbl_runtime.records import Record
from grbl_runtime.records.conversation import ConversationRecord
from grbl_runtime.records.integrity import ErasedRecord

Ground: TypeAlias = Literal["principal", "conversation", "age", "retention"]
_CONVERSATION = "/conversation/"
_IDS_PER_RECORD = 500
_STREAMS_PER_COMMIT = 20


@dataclass(frozen=True, slots=True)
class Erasure:
    """What a request covers."""

    ground: Ground
    payloads: dict[str, list[int]]
    """By stream, the ids of the records whose payloads are still there."""
    known: bool
    """False if the ledger has never heard of this principal or conversation."""
    again: "Callable[[], Erasure] | None" = None
    """Finds what the same request covers by now."""

    @property
    def records(self) -> int:
        return sum(map(len, self.payloads.values()))

    @property
    def conversations(self) -> int:
        return sum(_CONVERSATION in stream for stream in self.payloads)


def plan_erasure(
    ledger: Ledger,
    *,
    principal: str | None = None,
    conversation: str | None = None,
    older_than: float | None = None,
    agent: str | None = None,
) -> Erasure:
    """Find what to erase, and change nothing. Give one of `principal`, `conversation` and `older_than` (seconds).

    Every agent in the ledger is covered, unless `agent` names one. Raises UsageError.
    """
    if [principal, conversation, older_than].count(None) != 2:
        raise UsageError("Say what to erase: one principal, one conversation, or an age.")
    if older_than is not None and not older_than >= 0:
        raise UsageError("The age to erase from cannot be negative.")
    moment = ledger.clock() - (older_than or 0)

    def find() -> Erasure:
        search = _Search(ledger, agent)
        if principal is not None:
            search.conversations(search.person(ledger.pseudonym("principal", principal)))
            search.written_by(principal)
            return search.result("principal", find)
        if conversation is not None:
            search.conversations(search.streams_of(conversation))
            return search.result("conversation", find)
        search.before(moment)
        return search.result("age", find)

    return find()


def erase(ledger: Ledger, erasure: Erasure, *, by: str, scrub: bool = True, progress: Progress | None = None) -> None:
    """Remove the payloads, then `scrub` them from the database's files. After a failure, plan and erase again.

    `by` goes on the record as a pseudonym. Other writers wait if the files have to be rewritten.
    """
    _remove(ledger, erasure, by, progress)
    if erasure.again:  # Running agents may have copied some of it since it was planned, say into a search index.
        _remove(ledger, erasure.again(), by, None)
    tell_watches()
    if scrub:
        try:
            ledger.storage.scrub()
        except LedgerError as error:
            raise LedgerError(
                f"{error} The payloads are erased, but copies may be left in the database's files: erase again."
            ) from None


def erase_unless_grown(ledger: Ledger, stream: str, end: int, records: Iterable[Record]) -> bool:
    """Remove these records' payloads for retention, in one commit, unless `stream` goes on past position `end`."""
    payloads: dict[str, list[int]] = {}
    for record in records:
        if record.row.payload is not None:
            payloads.setdefault(record.stream, []).append(record.row.id)
    notes = list(_notes(ledger, payloads, "retention"))
    return ledger.transact(lambda txn: txn.read(Tail, stream).seq == end and _add(notes, False, txn))


def _remove(ledger: Ledger, erasure: Erasure, by: str, progress: Progress | None) -> None:
    done, operator = 0, ledger.pseudonym("principal", by)
    for notes in batched(_notes(ledger, erasure.payloads, erasure.ground, operator), _STREAMS_PER_COMMIT):
        done += sum(len(note.records) for _, note in notes)
        ledger.transact(partial(_add, notes, done == erasure.records))
        if progress:
            progress(done)


def _notes(
    ledger: Ledger, payloads: dict[str, list[int]], ground: Ground, operator: str = ""
) -> Iterator[tuple[str, ErasedRecord]]:
    """The signed records that erase these payloads, each with its stream."""
    signer = Signer(ledger)
    for stream, ids in payloads.items():
        for some in batched(ids, _IDS_PER_RECORD):
            sql = f"SELECT DISTINCT kind FROM records WHERE id IN ({', '.join('?' * len(some))})"
            kinds = sorted(kind for (kind,) in ledger.storage.query(sql, some))
            note = ErasedRecord(records=[f"{id:016x}" for id in some], kinds=kinds, ground=ground, operator=operator)
            yield stream, note.replace(signature=signer.sign(note.statement(stream)))


def _add(notes: Sequence[tuple[str, ErasedRecord]], durable: bool, txn: Transaction) -> bool:
    txn.durable = durable
    for stream, note in notes:
        txn.add(txn.read(Tail, stream), note)
    return True


class _Search:
    """Collects the records that a request covers."""

    def __init__(self, ledger: Ledger, agent: str | None) -> None:
        self._ledger = ledger
        self._prefix = "" if agent is None else f"{agent}/"
        self._found: dict[str, set[int]] = {}
        self._known = False
        if agent is not None and agent not in (agents := queries.agents(ledger)):
            raise UsageError(f'The ledger has no agent "{agent}". It has: {", ".join(agents) or "none"}.')

    def person(self, name: str) -> set[str]:
        """Take the records about a pseudonym, or made by it. Returns the conversations that it took part in."""
        streams = set()
        for record, stored in self._ours(queries.naming_a_person(self._ledger, name)):
            if name in record.named_principals or name == getattr(record, "by", None):
                self._take(record.row.id, record.stream, stored)
            if isinstance(record, ConversationRecord) and record.principal == name:
                streams.add(record.stream)
        return streams

    def written_by(self, name: str) -> None:
        """Take the notes, reviews and orders that carry this name."""
        for record, stored in self._ours(queries.written_by(self._ledger, name)):
            self._take(record.row.id, record.stream, stored)

    def streams_of(self, conversation: str) -> set[str]:
        """The stream of the conversation with this id, or with this pseudonym or stream name as `grbl log` has it."""
        ends = {self._ledger.pseudonym("conversation", conversation), conversation.rpartition(_CONVERSATION)[2]}
        names = (f"{agent}{_CONVERSATION}{end}" for agent in queries.agents(self._ledger) for end in ends)
        ours = (name for name in names if name.startswith(self._prefix))
        streams = {name for name in ours if self._ledger.grown(name, 0) or self._ledger.compacted(name)}
        if conversation in streams:
            return {conversation}
        if len(streams) > 1:
            agents = ", ".join(sorted(stream.partition("/")[0] for stream in streams))
            raise UsageError(f"Several agents have a conversation with that id: {agents}. Name one with --agent.")
        return streams

    def conversations(self, streams: set[str]) -> None:
        """Take these streams whole, and the records elsewhere that hold content from them."""
        for stream in streams:
            sql = "SELECT id, stream, payload IS NOT NULL FROM records WHERE stream = ?"
            for found in self._ledger.storage.query(sql, [stream]):
                self._take(*found)
        if streams:
            self._known = True
            for record, stored in self._ours(queries.naming_conversations(self._ledger)):
                if not streams.isdisjoint(record.named_conversations):
                    self._take(record.row.id, record.stream, stored)

    def before(self, moment: float) -> None:
        self._known = True
        sql = "SELECT id, stream FROM records WHERE at < ? AND payload IS NOT NULL"
        for id, stream in self._ledger.storage.query(sql, [int(max(moment, 0) * 1e6)]):
            if stream.startswith(self._prefix):
                self._take(id, stream, True)

    def result(self, ground: Ground, again: Callable[[], Erasure]) -> Erasure:
        return Erasure(ground, {stream: sorted(ids) for stream, ids in sorted(self._found.items())}, self._known, again)

    def _ours(self, found: Iterable[tuple[Record, bool]]) -> Iterator[tuple[Record, bool]]:
        return (each for each in found if each[0].stream.startswith(self._prefix))

    def _take(self, id: int, stream: str, stored: bool) -> None:
        self._known = True
        if stored and stream.partition("/")[2] != "policy":
            self._found.setdefault(stream, set()).add(id)
