"""Takes recorded conversations through a rulebook, one record at a time.

Invariant: nothing is written, and the memory that it takes does not grow with the number of records. A conversation
that was dropped from memory, or whose start was never given, is rebuilt from the ledger when it is needed.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple, TypeAlias

import orjson

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.deciding import screen
from grbl_runtime.guards.judging import CHANNELS, denies, judge_result, label_content, note_store_write
from grbl_runtime.guards.rules.limits import Budget, Charge, budget_for
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.history.past import Past, Redecision, decide_again, records_before
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.records import SALT_LENGTH, Row
from grbl_runtime.records.conversation import (
    AnswerRecord,
    ContentRecord,
    ConversationRecord,
    DecisionRecord,
    ExposedBy,
    OpenedRecord,
    ResultRecord,
    ReviewRecord,
)
from grbl_runtime.records.integrity import ErasedRecord
from grbl_runtime.records.policy import EnvelopeRecord
from grbl_runtime.values import Call, Finding, Json, Origin, Verdict

MIN_ROOM, MAX_ROOM = 128, 8192
"""How many conversations are kept. The room grows whenever one has to be rebuilt, so it fits the traffic."""
MAX_BYTES = 64 * 2**20


class Rescreening(NamedTuple):
    """What the rules say about a recorded result or answer."""

    record: ResultRecord | AnswerRecord
    value: Json
    findings: list[Finding]


Found: TypeAlias = Redecision | Rescreening


class Budgets:
    """Budgets that start empty, for trying limits on recorded calls."""

    def __init__(self) -> None:
        self._budgets: dict[tuple[str, str], Budget] = {}
        self._sweep_at = 1024

    def spent(self, charge: Charge, now: float) -> Decimal:
        budget = self._budgets.get((charge.limit.id, charge.owner))
        return budget.spent(now) if budget else Decimal(0)

    def spend(self, charge: Charge, now: float) -> None:
        if (budget := self._budgets.get(key := (charge.limit.id, charge.owner))) is None:
            if len(self._budgets) >= self._sweep_at:
                self._budgets = {key: budget for key, budget in self._budgets.items() if budget.spent(now)}
                self._sweep_at = 2 * len(self._budgets) + 1024
            budget = self._budgets[key] = Budget("", charge.limit.window)
        budget.apply(budget.next_charge(charge, "", now))


class Replayed:
    """One conversation, as far as it has been replayed."""

    def __init__(self, stream: str) -> None:
        self.state = ConversationState(stream)
        self.budgets = Budgets()
        self.name: str | None = None
        """The application's id for it."""
        self.erased = False
        """Something that its model had seen at this point is gone now, so its calls cannot be judged again."""
        self.counted = False
        """For the caller, who may want to count each conversation once."""
        self.differs = False
        """Some of it was recorded under other origin rules, so from there on everything is labelled again."""
        self.calls: dict[str, Call] = {}
        """The calls that wait for their results."""
        self.speaker = Call("", {}, conversation=stream)
        """Whom the latest call was made for."""


class Replayer:
    """Judges records again under `book`, as if it had always been in force.

    It is open loop: whatever the new verdict, the calls that ran count as having run, but one that is now denied uses
    no budget. With no `book`, each call meets the text, repairs and budgets that it met, and so gets the same verdict.
    """

    def __init__(self, ledger: Ledger, book: Rulebook | None = None) -> None:
        self._ledger, self._book, self._past = ledger, book, Past(ledger)
        self._shared = Budgets()
        self._conversations: OrderedDict[str, Replayed] = OrderedDict()
        self._size, self._room = 0, MIN_ROOM
        self._own: dict[tuple[str, str], Rulebook] = {}
        self._envelope: EnvelopeRecord | None = None

    def decisions(self, records: Iterable[Record]) -> Iterator[Redecision]:
        """What becomes of each call among the records. They come in the order of writing, or stream by stream."""
        for record in ConversationRecord.among(records):
            if isinstance(found := self.apply(record)[1], Redecision):
                yield found

    def apply(self, record: Record) -> tuple[Replayed, Found | None]:
        """Take in one record of a conversation."""
        row = record.row
        chat = self._conversations.pop(row.stream, None)
        if chat:
            self._size -= chat.state.size
        if not chat or chat.state.seq != row.seq - 1:
            chat = Replayed(row.stream)
            if row.seq > 1:
                self._room = min(self._room + 1, MAX_ROOM)
                for earlier in records_before(self._ledger, row.stream, row.seq):
                    self._apply(chat, earlier, again=True)
        found = self._apply(chat, record, again=False)
        self._conversations[row.stream] = chat
        self._size += chat.state.size
        while len(self._conversations) > (self._room if self._size < MAX_BYTES else 16):
            self._size -= self._conversations.popitem(last=False)[1].state.size
        return chat, found

    def _apply(self, chat: Replayed, record: Record, *, again: bool) -> Found | None:
        """`again` says that the record is only needed to rebuild the conversation."""
        if isinstance(record, ErasedRecord):
            chat.erased = False
        elif record.erased and not isinstance(record, ReviewRecord):
            chat.erased = True
        self._past.go_to(record)
        found: Found | None = None
        if isinstance(record, OpenedRecord):
            who = record.payload
            chat.name, attrs = who.get("conversation"), who.get("attrs", {})
            chat.speaker = Call("", {}, who.get("principal"), record.context, attrs, None, record.stream)
        elif self._book is None:
            if isinstance(record, DecisionRecord) and not (again or record.erased):
                found = self._decide_as_then(chat.state, record)
        elif not chat.erased:
            record, found = self._judge(chat, record, self._book, again)
        chat.state.advance(record)
        return found

    def _judge(self, chat: Replayed, record: Record, book: Rulebook, again: bool) -> tuple[Record, Found | None]:
        """The record as the book would have had it written, and what the book says about it."""
        if isinstance(record, DecisionRecord | AnswerRecord) and not chat.differs:
            chat.differs = not self._past.had_the_origin_rules_of(record.constitution, book.constitution)
        match record:
            case DecisionRecord():
                found = self._decide(chat, record, self._with_its_envelope(book), again)
                return self._as_decided(chat, found, book), found
            case ResultRecord() if call := chat.calls.pop(record.decision, None):
                return (record, None) if record.status == "withheld" else self._label(chat.state, record, call, book)
            case AnswerRecord(verdict=Verdict.ALLOW) if chat.differs:
                answer, call = record.payload["answer"], chat.speaker._replace(tool="", args={})
                return record, Rescreening(
                    record, answer, screen(book, chat.state, call, record.at, "answer", answer)[0]
                )
            case ContentRecord(origin=Origin.UNTRUSTED, exposes=True) if record.source in CHANNELS:
                new = label_content(book, chat.state, *CHANNELS[record.source], record.payload["value"])
                new.row, chat.differs = record.row, chat.differs or not new.exposes
                return new, None
        return record, None

    def _decide(self, chat: Replayed, record: DecisionRecord, book: Rulebook, again: bool) -> Redecision:
        def budgets(charge: Charge) -> Budgets:
            return chat.budgets if charge.limit.per == "conversation" else self._shared

        now = self._past.now
        found = decide_again(self._past, book, chat.state, record, lambda charge: budgets(charge).spent(charge, now))
        chat.speaker, charges = found.call, found.judgement.charges
        if charges and record.verdict is Verdict.ALLOW and not (record.imported or denies(found.findings)):
            for charge in charges:
                if not again or budgets(charge) is chat.budgets:
                    budgets(charge).spend(charge, now)
        return found

    def _as_decided(self, chat: Replayed, found: Redecision, book: Rulebook) -> DecisionRecord:
        """The record that the book would have left of the call, which later vouching reads."""
        old, judgement = found.record, found.judgement
        new = old.replace(constitution=book.constitution.hash)
        new.row = old.row
        if chat.differs and old.verdict is Verdict.ALLOW:
            chat.calls[old.id], exposure = found.call, chat.state.trust.exposed(old.seen)
            new.exposed = ExposedBy(exposure.record, exposure.source) if exposure else None
            new.effect, new.unvouched = judgement.effect or old.effect, judgement.unvouched
            new.row = _holding(old.row, orjson.dumps(old.payload | {"vouchers": judgement.vouchers}))
            if not old.imported:
                note_store_write(self._past, book, chat.state, found.call, new)
        return new

    def _label(
        self, state: ConversationState, record: ResultRecord, call: Call, book: Rulebook
    ) -> tuple[ResultRecord, Rescreening]:
        value, failed = record.payload["result"], record.status == "error"
        judged = judge_result(
            self._past, book, state, call, state.steps[record.decision], value, failed=failed, mask=_already_masked
        )
        judged.record.row = _holding(record.row, judged.payload or b"{}")
        return judged.record, Rescreening(record, value, judged.findings)

    def _decide_as_then(self, state: ConversationState, record: DecisionRecord) -> Redecision:
        past, policy = self._past, self._past.policy()
        if (book := self._own.get(key := (record.constitution, policy.head))) is None:
            if (constitution := past.constitution(record.constitution)) is None:
                raise UsageError(f"The ledger does not hold the constitution that decided call {record.id}.")
            book = Rulebook(constitution, policy.restrictions.values(), policy.envelope)
            self._own = dict(list(self._own.items())[-8:]) | {key: book}
        agent = book.constitution.name
        return decide_again(past, book, state, record, lambda charge: budget_for(past, agent, charge).spent(past.now))

    def _with_its_envelope(self, book: Rulebook) -> Rulebook:
        """The book, with the envelope that was published at the time."""
        if book.constitution.regions and (envelope := self._past.policy().envelope) is not self._envelope:
            restrictions = {restriction.id: restriction for restriction in book.restrictions.values()}
            self._envelope, self._book = envelope, Rulebook(book.constitution, restrictions.values(), envelope)
        return self._book or book


def _holding(row: Row, payload: bytes) -> Row:
    return row._replace(payload=" " * SALT_LENGTH + payload.decode())


def _already_masked(value: Json) -> tuple[Json, bytes]:
    return value, orjson.dumps(value)
