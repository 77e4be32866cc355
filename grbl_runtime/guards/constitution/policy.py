"""The policy stream: which text is in force. Every decision reads its head, so a change binds at the next call."""

import logging
import shlex

from grbl_runtime.errors import ConstitutionError, UsageError
from grbl_runtime.guards.constitution.protection import in_force, protected_hash, protected_parts, without_eternity
from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Fold, Ledger, Record, Transaction
from grbl_runtime.records.policy import ConstitutionRecord, EnvelopeRecord, RestrictionRecord
from grbl_runtime.values import Json

log = logging.getLogger("grbl_runtime")


def policy_stream(agent: str) -> str:
    return f"{agent}/policy"


class PolicyState(Fold):
    """An agent's policy records. They have no payloads, and are never erased.

    A `constitution` record holds a whole text. One with `ratifies` also makes its protected part the law.
    """

    shared = True

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.latest: ConstitutionRecord | None = None
        self.ratification: ConstitutionRecord | None = None
        self.ever_ratified: set[str] = set()
        self.restrictions: dict[str, Restriction] = {}
        self.envelope: EnvelopeRecord | None = None

    def apply(self, record: Record) -> None:
        match record:
            case ConstitutionRecord():
                self.latest = record
                if record.ratifies:
                    self.ratification = record
                    self.ever_ratified.update(record.ratifies)
            case RestrictionRecord():
                self.restrictions[record.name] = Restriction.model_validate(record.as_json())
            case EnvelopeRecord():
                self.envelope = record


class Policy:
    """One process's view: its own file, under whatever the ledger has ratified and added."""

    def __init__(self, written: Constitution) -> None:
        self.written = written
        self.stream = policy_stream(written.name)
        self._protected = protected_hash(written)
        self._constitution: tuple[str | None, Constitution] = None, written
        self._rulebook: tuple[str, Rulebook] | None = None

    def start(self, ledger: Ledger, file: str) -> None:
        """Record the text if it is new. Raises ConstitutionError if its protected part was never ratified."""
        if warning := ledger.transact(lambda txn: self._start(txn, file)):
            log.warning("%s: %s", file, warning)

    def rulebook(self, txn: Transaction) -> Rulebook:
        """What is in force for this transaction."""
        state, cached = txn.read(PolicyState, self.stream), self._rulebook
        if cached is None or cached[0] != state.head:
            book = Rulebook(self._in_force(state), state.restrictions.values(), state.envelope)
            cached = self._rulebook = state.head, book
        return cached[1]

    def _start(self, txn: Transaction, file: str) -> str | None:
        state = txn.read(PolicyState, self.stream)
        if state.ratification is None:
            granted = without_eternity(self.written)
            ratifies = sorted({self._protected, protected_hash(granted)})
            txn.add(state, record_of(granted, ratifies=ratifies, version=1))
            txn.durable = True
            return None if granted is self.written else "eternity text is only entrenched until `grbl amend` grants it."
        if self._protected not in state.ever_ratified:
            ours, law = protected_parts(self.written), protected_parts(text_of(state.ratification))
            texts = [{name: part.text for name, part in parts.items()} for parts in (ours, law)]
            changed = ", ".join(sorted(n for n in ours.keys() | law.keys() if texts[0].get(n) != texts[1].get(n)))
            command = shlex.join(["grbl", "amend", "--constitution", file, "--ledger", txn.ledger.storage.name])
            raise ConstitutionError(
                f"its protected text was never ratified ({changed or 'a part was added or removed'}). Undo the change, "
                f'or ratify it: {command} --why "..."',
                file=file,
            )
        constitution = self._in_force(state)
        if state.latest is None or state.latest.hash != constitution.hash:
            txn.add(state, record_of(constitution))
        if self._protected not in state.ratification.ratifies:
            return f"its protected text is superseded. Version {state.ratification.version} is in force instead."
        return None

    def _in_force(self, state: PolicyState) -> Constitution:
        law, cached = state.ratification, self._constitution
        if law and law.id != cached[0]:
            same = law.ratifies == [self._protected]
            cached = self._constitution = law.id, self.written if same else in_force(self.written, text_of(law))
        return cached[1]


def record_of(constitution: Constitution, **fields: Json) -> ConstitutionRecord:
    return ConstitutionRecord(hash=constitution.hash, text=constitution.text, **fields)


def text_of(record: ConstitutionRecord) -> Constitution:
    return Constitution.model_validate(record.text)


def recorded_constitution(ledger: Ledger, agent: str | None) -> Constitution:
    """The text last recorded for `agent`, or for the ledger's only agent."""
    latest = {record.stream: record for record in ConstitutionRecord.among(ledger.find(tag="constitution"))}
    record = latest.get(policy_stream(agent)) if agent else next(iter(latest.values())) if len(latest) == 1 else None
    if record is None:
        names = ", ".join(stream.partition("/")[0] for stream in latest) or "none"
        raise UsageError(f"Say which agent you mean with --constitution. The agents in {ledger.storage.name}: {names}.")
    return text_of(record)
