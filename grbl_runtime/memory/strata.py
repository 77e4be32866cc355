"""What an agent has learnt from failures, kept apart by who may read it.

Invariant: the one way from here to a model is `lessons_for`, which gives only the text of a live lesson in scope.
Evidence, hypotheses and protected examples are in a stream that no conversation's memory reads.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Literal

from grbl_runtime.core.journal import Journal
from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.constitution.people import named, same_person
from grbl_runtime.guards.deciding import strictest
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.base import check_scope, names_tool
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.history.past import UNREADABLE, Past, decide_again, records_before
from grbl_runtime.ledger import Fold, Record, Transaction
from grbl_runtime.ledger.records import in_term
from grbl_runtime.records.conversation import ConversationRecord, DecisionRecord
from grbl_runtime.records.integrity import ErasedRecord
from grbl_runtime.records.memory import FiledRecord, RetiredRecord, Stratum
from grbl_runtime.values import Json, Verdict

MAX_LESSON = 2000
_SCOPE_VARIABLES = frozenset({"principal", "attrs", "context"})


@dataclass(frozen=True, slots=True)
class Scope:
    """Where a lesson applies. Every part that is given must hold."""

    contexts: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    """Names or globs. One of these tools must be on offer to the model."""
    when: str | None = None
    """A CEL condition on `principal`, `attrs` and `context`. One that cannot be evaluated does not hold."""

    def __post_init__(self) -> None:
        if isinstance(self.contexts, str) or isinstance(self.tools, str):
            raise UsageError('A scope\'s contexts and tools are tuples of names, such as ("billing",).')
        try:
            check_scope("true" if self.when is None else self.when, _SCOPE_VARIABLES)
        except ValueError as error:
            raise UsageError(f"A scope's `when` reads only principal, attrs and context: {error}") from None

    def covers(self, chat: Journal, tools: Collection[str]) -> bool:
        variables = {"principal": chat.principal, "attrs": chat.attrs, "context": chat.context}
        try:
            return (
                (not self.contexts or chat.context in self.contexts)
                and (not self.tools or any(names_tool(self.tools, tool) for tool in tools))
                and (self.when is None or compiled(self.when).holds(variables))
            )
        except Unevaluable:
            return False


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    stratum: Stratum
    value: Json
    by: str | None
    about: tuple[str, ...]
    """The capsules and entries that it concerns. A lesson names its hypothesis, and an example its capsule."""
    at: float
    status: Literal["live", "expired", "retired", "erased"]
    scope: Scope | None = None
    expires: float | None = None
    verdict: Verdict | None = None
    """What a protected example must keep getting."""


@dataclass(frozen=True, slots=True)
class Regression:
    """A protected example that no longer gets its verdict."""

    example: str
    capsule: str
    tool: str
    expected: Verdict
    found: Verdict


class StrataState(Fold):
    """Every entry, and apart from them the lessons that are not retired or erased."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.entries: dict[str, Entry] = {}
        self.lessons: dict[str, Entry] = {}

    def apply(self, record: Record) -> None:
        if isinstance(record, RetiredRecord | ErasedRecord):
            for id in self.entries.keys() & record.records:
                self.lessons.pop(id, None)
                entry = self.entries[id]
                if isinstance(record, ErasedRecord):
                    self.entries[id] = replace(entry, status="erased", value=None, by=None, scope=None)
                elif entry.status != "erased":
                    self.entries[id] = replace(entry, status="retired")
        elif isinstance(record, FiledRecord):
            entry = self.entries[record.id] = _entry(record)
            if entry.stratum == "lesson" and not record.erased:
                self.lessons[record.id] = entry


class Strata:
    """An agent's forensic evidence, quarantined hypotheses, qualified lessons and protected examples."""

    def __init__(self, runtime: BaseRuntime) -> None:
        self.runtime = runtime
        self.ledger = runtime.ledger

    def file(
        self, stratum: Literal["evidence", "hypothesis"], value: object, *, by: str, about: Iterable[str] = ()
    ) -> Entry:
        """Keep something that no model will see. It is erased with any conversation that it is `about`."""
        if stratum not in ("evidence", "hypothesis"):
            raise UsageError('Only "evidence" or a "hypothesis" can be filed. See `qualify` and `protect`.')
        ids, payload = list(about), {"value": readable(value), "by": named(by)}
        return self.ledger.transact(lambda txn: self._append(txn, FiledRecord(stratum=stratum, about=ids), payload))

    def qualify(self, hypothesis: str, *, by: str, scope: Scope, expires: float, text: str | None = None) -> Entry:
        """Make a lesson of a hypothesis, on the word of someone other than its author. `text` is all a model sees.

        Raises ApprovalError or UsageError.
        """
        reviewer = named(by)

        def commit(txn: Transaction) -> Entry:
            source = self._live(txn, hypothesis)
            lesson = source.value if text is None else text
            if source.stratum != "hypothesis":
                raise UsageError(f"Entry {hypothesis} is not a hypothesis, and only one of those becomes a lesson.")
            if same_person(reviewer, source.by):
                raise ApprovalError(f"{source.by} wrote hypothesis {hypothesis}. Ask another reviewer to qualify it.")
            if not (isinstance(lesson, str) and 0 < len(lesson.strip()) <= MAX_LESSON):
                raise UsageError(f"A lesson is text of 1 to {MAX_LESSON} characters. Give it as `text`.")
            if not (isinstance(expires, int | float) and txn.now < expires < math.inf):
                raise UsageError("A lesson must expire: give `expires`, a time to come in seconds since 1970.")
            filed = FiledRecord(stratum="lesson", about=[hypothesis], expires=expires)
            return self._append(txn, filed, readable({"value": lesson, "by": reviewer, "scope": asdict(scope)}))

        return self.ledger.transact(commit)

    def protect(
        self, capsule: str, *, by: str, verdict: Verdict | str | None = None, repair: str | None = None
    ) -> Entry:
        """Have `regressions` check that a recorded call keeps getting `verdict`, by default the one it gets now.

        An example that names a `repair` lasts only as long as that is in force.
        """
        record, reviewer = self.ledger.get(capsule), named(by)
        if not (isinstance(record, DecisionRecord) and record.stream.startswith(f"{self.runtime.name}/")):
            raise UsageError(f"{capsule} is not one of this agent's decisions. `grbl log` lists them.")
        if verdict is not None and verdict not in list(Verdict):
            raise UsageError(f"{verdict!r} is not a verdict. Use one of: {', '.join(Verdict)}.")
        found = self._decide_again(self.runtime.rulebook, record)
        if found is None:
            raise UsageError(f"The call in {capsule} was erased or unreadable, so it cannot be decided again.")
        filed = FiledRecord(stratum="example", about=[record.id], verdict=Verdict(verdict or found))
        payload = {"by": reviewer, "value": repair and {"repair": repair}}
        return self.ledger.transact(lambda txn: self._append(txn, filed, payload))

    def retire(self, id: str, *, by: str, reason: str = "") -> None:
        """End an entry's effect, and that of lessons made from it. It stays on the record."""
        payload = masked(self.ledger, {"by": named(by), "reason": readable(reason)})[1]

        def commit(txn: Transaction) -> None:
            state = _state(txn, self.runtime.name)
            ids = [self._live(txn, id).id, *(lesson.id for lesson in state.lessons.values() if id in lesson.about)]
            txn.add(state, RetiredRecord(records=ids), payload)

        self.ledger.transact(commit)

    def entries(self, stratum: Stratum | None = None) -> list[Entry]:
        """Oldest first, whatever their status."""

        def read(txn: Transaction) -> list[Entry]:
            return [
                replace(entry, status="expired") if entry.status == "live" and _expired(entry, txn.now) else entry
                for entry in _state(txn, self.runtime.name).entries.values()
                if stratum in (None, entry.stratum)
            ]

        return self.ledger.transact(read)

    def regressions(self, rulebook: Rulebook | None = None) -> list[Regression]:
        """The protected examples that a rulebook, by default the one in force, would decide otherwise.

        Each is decided now, on its conversation as it then stood, without limits or approvals.
        """
        book, found = rulebook or self.runtime.rulebook, []
        for example in self.entries("example"):
            if (
                example.status == "live"
                and example.verdict
                and isinstance(capsule := self.ledger.get(example.about[0]), DecisionRecord)
            ):
                verdict = self._decide_again(book, capsule)
                if verdict not in (None, example.verdict):
                    found.append(Regression(example.id, capsule.id, capsule.tool, example.verdict, verdict))
        return found

    def _decide_again(self, book: Rulebook, capsule: DecisionRecord) -> Verdict | None:
        if capsule.erased or UNREADABLE in capsule.rules:
            return None
        state, past = ConversationState(capsule.stream), Past(self.ledger)
        for record in records_before(self.ledger, capsule.stream, capsule.seq):
            state.advance(record)
        past.go_to(capsule)
        past.now = self.ledger.clock()
        return strictest(decide_again(past, book, state, capsule, spent=None).findings)

    def _live(self, txn: Transaction, id: str) -> Entry:
        entry = _state(txn, self.runtime.name).entries.get(id)
        if entry is None or entry.status != "live":
            raise UsageError(f"Entry {id} is {entry.status}." if entry else f"There is no entry {id} in the strata.")
        return entry

    def _append(self, txn: Transaction, filed: FiledRecord, payload: dict[str, Json]) -> Entry:
        conversations, principals = set[str](), set[str]()
        for id in filed.about:
            if (record := self.ledger.get(id)) is None:
                raise UsageError(f"`about` names {id}, and the ledger has no such record.")
            conversations.update(
                [record.stream] if isinstance(record, ConversationRecord) else [], record.named_conversations
            )
            principals.update(record.named_principals)
        filed = filed.replace(conversations=sorted(conversations), principals=sorted(principals))
        return _entry(txn.add(_state(txn, self.runtime.name), filed, masked(self.ledger, payload)[1]))


def file_evidence(txn: Transaction, agent: str, source: Record, calls: list[str], value: dict[str, Json]) -> None:
    """File evidence in the transaction that adds its `source`, with which it is erased. `value` is not masked."""
    about: dict[str, Json] = {"conversations": source.named_conversations, "principals": source.named_principals}
    txn.add(_state(txn, agent), FiledRecord(stratum="evidence", about=[source.id, *calls], **about), {"value": value})


def lessons_for(txn: Transaction, chat: Journal, tools: Collection[str]) -> list[Entry]:
    """The live lessons whose scope covers the conversation."""
    lessons = _state(txn, chat.runtime.name).lessons.values()
    return [each for each in lessons if not _expired(each, txn.now) and each.scope and each.scope.covers(chat, tools)]


def _state(txn: Transaction, agent: str) -> StrataState:
    return txn.read(StrataState, f"{agent}/strata/all")


def _expired(entry: Entry, now: float) -> bool:
    return entry.expires is not None and not in_term(entry.at, entry.expires, now)


def _entry(record: FiledRecord) -> Entry:
    payload = record.payload
    scope = payload.get("scope")
    return Entry(
        id=record.id,
        stratum=record.stratum,
        value=payload.get("value"),
        by=payload.get("by"),
        about=tuple(record.about),
        at=record.at,
        status="erased" if record.erased else "live",
        scope=scope and Scope(tuple(scope["contexts"]), tuple(scope["tools"]), scope["when"]),
        expires=record.expires,
        verdict=record.verdict,
    )
