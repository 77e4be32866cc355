"""A stream whose records are grouped by number: one for an agent's incidents, and one for its repairs.

Invariant: nothing is overwritten. A changed mind is a later record, and the earlier ones stay.
"""

from collections.abc import Mapping
from typing import TypeVar

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.people import folded, named, same_person
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Fold, Ledger, Record, Transaction
from grbl_runtime.records.integrity import ErasedRecord
from grbl_runtime.records.learning import NumberedRecord

R = TypeVar("R", bound=NumberedRecord)

MAX_WORDS = 100_000
"""Characters in one note."""


class NumberedRecords(Fold):
    """The records of each incident or repair, by its number."""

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

    def get(self, id: str, what: str) -> list[NumberedRecord]:
        """Raises UsageError if there is no such number."""
        if records := self.by_id.get(str(id).strip().upper()):
            return records
        raise UsageError(f'There is no {what} "{id}". `grbl {what} list` shows them.')

    def write(self, txn: Transaction, record: R, words: Mapping[str, object] = {}) -> R:
        """Append a record. `words` are what people wrote, their names included, and can be erased."""
        if any(isinstance(text, str) and len(text) > MAX_WORDS for text in words.values()):
            raise UsageError(f"A note can have at most {MAX_WORDS:,} characters. Link to anything longer.")
        if "by" in words:
            record = record.replace(person=_person(txn.ledger, str(words["by"])))
        txn.durable = True
        return txn.add(self, record, masked(txn.ledger, readable(words))[1] if words else None)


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
    return ledger.pseudonym("person", folded(name))
