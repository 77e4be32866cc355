"""A stream whose records are grouped by number: one for an agent's incidents, and one for its repairs.

Invariant: nothing is overwritten. A changed mind is a later record, and the earlier ones stay.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.people import canonical_name, named, same_person
from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream
from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Fold, Ledger, Record, Transaction
from grbl_runtime.records.integrity import ErasedRecord
from grbl_runtime.records.learning import NumberedRecord
from grbl_runtime.records.policy import RestrictionRecord

R = TypeVar("R", bound=NumberedRecord)
T = TypeVar("T")

MAX_WORDS = 100_000
"""Characters in one note."""


class _ByNumber(Fold):
    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.by_id: dict[str, list[NumberedRecord]] = {}

    def apply(self, record: Record) -> None:
        if isinstance(record, NumberedRecord):
            self.by_id.setdefault(record.number, []).append(record)
        elif isinstance(record, ErasedRecord):
            gone = set(record.records)
            for records in self.by_id.values():
                records[:] = [r.without_payload() if r.id in gone else r for r in records]


class NumberedRecords(ABC, Generic[T]):
    """One agent's incidents, or its repairs, as a transaction reads and writes them."""

    noun: ClassVar[str]

    def __init__(self, txn: Transaction, agent: str) -> None:
        self.txn, self.agent = txn, agent
        self._stream = txn.read(_ByNumber, f"{agent}/{self.noun}s")

    @abstractmethod
    def _assemble(self, records: Sequence[NumberedRecord]) -> T:
        """What the records of one number add up to."""

    def all(self) -> list[T]:
        return [self._assemble(records) for records in self._stream.by_id.values()]

    def get(self, id: str) -> T:
        return self._assemble(self.records(id))

    def records(self, id: str) -> list[NumberedRecord]:
        """Raises UsageError if there is no such number."""
        if records := self._stream.by_id.get(str(id).strip().upper()):
            return records
        raise UsageError(f'There is no {self.noun} "{id}". `grbl {self.noun} list` shows them.')

    def next_number(self) -> str:
        added = (record.number for record in NumberedRecord.among(self.txn.added.get(self._stream, ())))
        return f"{self.noun[0].upper()}{len({*self._stream.by_id, *added}) + 1}"

    def write(self, record: R, **words: object) -> R:
        """Append a record. `words` are what people wrote, their names included, and can be erased."""
        if any(isinstance(text, str) and len(text) > MAX_WORDS for text in words.values()):
            raise UsageError(f"A note can have at most {MAX_WORDS:,} characters. Link to anything longer.")
        if "by" in words:
            record = record.replace(person=_person(self.txn.ledger, str(words["by"])))
        self.txn.durable = True
        return self.txn.add(self._stream, record, masked(self.txn.ledger, readable(words))[1] if words else None)

    @property
    def policy(self) -> PolicyState:
        return self.txn.read(PolicyState, policy_stream(self.agent))

    def end_of(self, restriction: str, otherwise: float) -> float:
        """When a restriction ends. The policy has the last word, since it corrects a date from a wrong clock."""
        published = self.policy.restrictions.get(restriction)
        return (published and published.end(self.txn.now)) or otherwise

    def publish(self, restriction: Restriction) -> None:
        """Put a restriction in force, in every process from its next call on."""
        self.txn.add(
            self.policy, RestrictionRecord.from_json(restriction.model_dump(mode="json", exclude_defaults=True))
        )


def wrote(ledger: Ledger, by: str, record: NumberedRecord) -> bool:
    """Whether this person wrote the record. That can still be told once their name has been erased."""
    return same_person(by, record.payload.get("by")) or record.person == _person(ledger, by)


def reasoned(text: str) -> str:
    if not text.strip():
        raise UsageError("This goes on the record with its reason: give one.")
    return text


def independent(by: str, agent: str) -> str:
    """The name of someone who may judge the agent. Raises UsageError for the agent itself."""
    if same_person(named(by), agent) or same_person(by, "agent"):
        raise UsageError(f"{agent} cannot judge its own case. It may offer a hypothesis; this step needs someone else.")
    return named(by)


def _person(ledger: Ledger, name: str) -> str:
    return ledger.pseudonym("person", canonical_name(name))
