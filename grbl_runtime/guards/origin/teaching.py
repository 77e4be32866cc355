"""What approvals have taught: the values that a person let through, which then vouch for themselves.

Invariant: a teaching only points at the call that was approved, so erasing that call takes its values away. It gives
vouchers and nothing else, so it never lifts a rule or a limit.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from grbl_runtime.guards.origin.matching import Scalar, leaves, links
from grbl_runtime.guards.origin.matching.web import Url
from grbl_runtime.ledger import Fold, Transaction
from grbl_runtime.ledger.records import in_term
from grbl_runtime.records import Record
from grbl_runtime.records.conversation import DecisionRecord
from grbl_runtime.records.guards import TaughtRecord, UntaughtRecord
from grbl_runtime.values import Call

Scope: TypeAlias = Literal["none", "conversation", "principal"]


class Teaching(NamedTuple):
    """The values that one approved call was held for."""

    id: str
    """The id of that call."""
    conversation: str
    """Its conversation's stream."""
    tool: str
    values: dict[str, list[Scalar]]
    """By argument. Credentials are masked."""

    @classmethod
    def of(cls, held: DecisionRecord) -> "Teaching":
        args = held.call.args
        values: dict[str, list[Scalar]] = {}
        for finding in held.findings:
            if (name := finding.argument or "") in args and finding.rule in ("grbl/vouch", "grbl/link"):
                found = list(leaves(args[name]))
                if finding.rule == "grbl/link":
                    found = [link for text in found for link in links(str(text))]
                values[name] = list(dict.fromkeys([*found, *leaves(finding.value)]))
        return cls(held.id, held.stream, held.tool, values)


def sites_of(values: Iterable[Scalar]) -> set[str]:
    return {url.site for value in values if (url := Url.parse(str(value)))}


class Teachings(Fold):
    """An agent's teachings that have not been revoked, by the id of the approved call."""

    shared = True

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.by_call: dict[str, TaughtRecord] = {}

    @classmethod
    def of(cls, txn: Transaction, agent: str) -> "Teachings":
        return txn.read(cls, f"{agent}/taught")

    def apply(self, record: Record) -> None:
        if isinstance(record, TaughtRecord):
            self.by_call[record.decision] = record
        elif isinstance(record, UntaughtRecord):
            self.by_call.pop(record.decision, None)

    def in_force(self, now: float) -> Iterator[TaughtRecord]:
        """One that is dated in the future came from a wrong clock, and would last for as long as that is wrong."""
        return (record for record in self.by_call.values() if in_term(record.at, record.expires, now))


def teach(txn: Transaction, agent: str, held: DecisionRecord, scope: Scope, lifetime: float) -> None:
    """Note an approval of `held`. With no principal, it can only teach its conversation."""
    if scope != "none" and Teaching.of(held).values:
        principal = held.principal if scope == "principal" else None
        record = TaughtRecord(
            decision=held.id, conversation=held.stream, principal=principal, expires=txn.now + lifetime
        )
        txn.add(Teachings.of(txn, agent), record)


def taught_for(txn: Transaction, agent: str, call: Call) -> list[Teaching]:
    """What was taught to this call's conversation, or for its principal."""
    teachings = list(Teachings.of(txn, agent).in_force(txn.now))
    principal = teachings and call.principal and txn.ledger.pseudonym("principal", call.principal)
    held = (
        txn.ledger.get(record.decision)
        for record in teachings
        if record.conversation == call.conversation or (principal and record.principal == principal)
    )
    return list(map(Teaching.of, DecisionRecord.among(held)))
