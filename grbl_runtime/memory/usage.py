"""What one conversation recalled, wrote and decided. Lineage is read from this, so a write need not list it."""

from bisect import bisect_left
from collections.abc import Iterable

from grbl_runtime.ledger import Record
from grbl_runtime.records.conversation import ContentRecord, DecisionRecord, ResultRecord, ShownRecord
from grbl_runtime.records.memory import MemoryUsedRecord, RecallRecord, RememberedRecord, WriteRecord


class Usage:
    """One pass over a conversation's records."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.recalled: dict[str, int] = {}
        """Each item that was recalled, with the position at which it first was."""
        self.carried: dict[str, set[str]] = {}
        """The items in a record: a recall, or the result of a call that was running during one."""
        self.withdrawn: set[str] = set()
        """The records of `carried` that no longer vouch."""
        self.exposures: list[ShownRecord] = []
        """Untrusted content and results, other than recalls."""
        self.decisions: list[DecisionRecord] = []
        self.written: set[str] = set()
        self.marked_used: set[str] = set()
        self._recalls: list[tuple[int, list[str]]] = []
        self._started: dict[str, int] = {}
        for record in records:
            self._apply(record)

    def vouching(self, decision: Record) -> dict[str, set[str]]:
        """The arguments of a call that items vouched for, with those items."""
        found = {
            name: {item for voucher in vouchers or () for item in self.carried.get(voucher.get("record"), ())}
            for name, vouchers in decision.payload.get("vouchers", {}).items()
        }
        return {name: items for name, items in found.items() if items}

    def used(self) -> set[str]:
        """The items that vouched for a call that ran, and those that the application marked."""
        allowed = (decision for decision in self.decisions if decision.verdict == "allow")
        return self.marked_used.union(*(items for decision in allowed for items in self.vouching(decision).values()))

    def premises(self, write: WriteRecord) -> set[str]:
        """The items that a write rests on: those that vouched for it or, if the model chose the words, all it saw."""
        if write.vouchers:
            return {item for voucher in write.vouchers for item in self.carried.get(voucher, ())}
        seen = {item for item, seq in self.recalled.items() if seq <= (write.seen or 0)}
        return seen | ({write.copies} if write.copies else set())

    def _apply(self, record: Record) -> None:
        match record:
            case RecallRecord():
                self._recalls.append((record.seq, record.items))
                for item in record.items:
                    self.recalled.setdefault(item, record.seq)
            case ContentRecord(item=str(item)):
                self.carried[record.id] = {item}
            case ContentRecord() if record.withdraws:
                self.withdrawn.update(record.withdraws)
            case ShownRecord():
                if record.exposes:
                    self.exposures.append(record)
                if isinstance(record, ResultRecord) and (started := self._started.get(record.decision)):
                    during = self._recalls[bisect_left(self._recalls, started, key=lambda recall: recall[0]) :]
                    self.carried[record.id] = {item for _, items in during for item in items}
            case DecisionRecord():
                self.decisions.append(record)
                self._started[record.id] = record.seq
            case RememberedRecord():
                self.written.add(record.item)
            case MemoryUsedRecord():
                self.marked_used.add(record.item)
