"""The policy stream: which text is in force. Every decision reads its head, so a change binds at the next call."""

import logging
import shlex
from math import inf

from grbl_runtime.errors import ConstitutionError, UsageError
from grbl_runtime.guards.constitution.protection import changed_parts, in_force, protected_hash, without_eternity
from grbl_runtime.guards.constitution.restrictions import Restriction, Term
from grbl_runtime.guards.packs.first_wording import as_ratified
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.base import digest
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Fold, Ledger, Record, Transaction
from grbl_runtime.records.policy import ConstitutionRecord, EnvelopeRecord, RestrictionRecord
from grbl_runtime.values import Json

log = logging.getLogger("grbl_runtime")


def policy_stream(agent: str) -> str:
    return f"{agent}/policy"


class PolicyState(Fold):
    """An agent's policy records. They have no payloads, and are never erased.

    A `constitution` record holds a whole text. One with `ratifies` also makes its protected part the law, and one
    that is `published` binds every process whose own file is older.
    """

    shared = True

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.latest: ConstitutionRecord | None = None
        self.ratification: ConstitutionRecord | None = None
        self.publication: ConstitutionRecord | None = None
        self.ever_ratified: set[str] = set()
        self.texts: list[ConstitutionRecord] = []
        self.first_recorded: dict[str, int] = {}
        """The position at which each text's hash, and each file's digest, first appeared."""
        self.restrictions: dict[str, Restriction] = {}
        self.terms: dict[str, Term] = {}
        self.latest_start = -inf
        self.ever_added: set[str] = set()
        """The ids of all the clauses that restrictions have added."""
        self.envelope: EnvelopeRecord | None = None

    def apply(self, record: Record) -> None:
        match record:
            case ConstitutionRecord():
                self.latest = record
                self.texts.append(record)
                for name in record.hash, record.file or record.hash:
                    self.first_recorded.setdefault(name, record.seq)
                if record.published:
                    self.publication = record
                if record.ratifies:
                    self.ratification = record
                    self.ever_ratified.update(record.ratifies)
            case RestrictionRecord():
                self.restrictions[record.name] = Restriction.model_validate(record.as_json())
                self.ever_added.update(self.restrictions[record.name].clause_ids)
                self._note_term(record)
            case EnvelopeRecord():
                self.envelope = record

    def _note_term(self, record: RestrictionRecord) -> None:
        term = self.terms.pop(record.name, None)
        if term and term.is_cut_by(record):
            cut = self.restrictions[record.name]
            self.restrictions[record.name] = cut.model_copy(update={"disputed": (term.start, term.end)})
        elif record.expires and record.expires > record.at:
            same = term and term.end == record.expires and term.after(record)
            self.terms[record.name] = same or Term(record, record.at, record.expires)
        self.latest_start = max((term.start for term in self.terms.values()), default=-inf)

    def text_with(self, hash: str) -> Constitution | None:
        """The text that a decision names. After an amendment, that can be one record's text under another's law."""
        if record := next((record for record in self.texts if record.hash == hash), None):
            return text_of(record)
        pairs = (
            (text, law) for law in reversed(self.texts) if law.by and law.ratifies for text in reversed(self.texts)
        )
        mixed = (in_force(text_of(text), text_of(law)) for text, law in pairs)
        return next((constitution for constitution in mixed if constitution.hash == hash), None)


class Policy:
    """One process's view: its own file or a text that was published since, under whatever is ratified and added."""

    def __init__(self, written: Constitution) -> None:
        self.written = written
        self.stream = policy_stream(written.name)
        self._protected = protected_hash(written)
        self._names = {written.hash, without_eternity(written).hash, file_digest(written)}
        """What the ledger may know this file by."""
        self._constitution: tuple[object, Constitution] = None, written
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

    def correct_terms(self, txn: Transaction) -> bool:
        """Write what is due about restrictions that are dated in the future. True if anything was."""
        state = txn.read(PolicyState, self.stream)
        if state.latest_start <= txn.now:
            return False
        for term in state.terms.values():
            if record := term.correction(txn.now):
                txn.add(state, record)
        return state in txn.added

    @property
    def last_read(self) -> Constitution:
        """The text that was in force when this process last looked. It does not touch the ledger."""
        return self._constitution[1]

    def _start(self, txn: Transaction, file: str) -> str | None:
        state = txn.read(PolicyState, self.stream)
        if state.ratification is None:
            granted = without_eternity(self.written)
            ratifies = sorted({self._protected, protected_hash(granted)})
            txn.add(state, record_of(granted, file=file_digest(self.written), ratifies=ratifies, version=1))
            txn.durable = True
            return None if granted is self.written else "eternity text is only entrenched until `grbl amend` grants it."
        if self._protected not in state.ever_ratified:
            self._keep_ratified_packs(state)
        if self._protected not in state.ever_ratified:
            changed = ", ".join(changed_parts(text_of(state.ratification), self.written))
            command = shlex.join(["grbl", "amend", "--constitution", file, "--ledger", txn.ledger.storage.name])
            raise ConstitutionError(
                f"its protected text was never ratified ({changed or 'a part was added or removed'}). Undo the change, "
                f'or ratify it: {command} --why "..."',
                file=file,
            )
        if newer := self._newer(state):
            if newer.hash == self.written.hash:
                return None
            return (
                f"{newer.by} has published another text since, which is in force instead. See `grbl constitution diff`."
            )
        constitution = self._in_force(state)
        if (
            state.latest is None
            or state.latest.hash != constitution.hash
            or self._names.isdisjoint(state.first_recorded)
        ):
            txn.add(state, record_of(constitution, file=file_digest(self.written)))
        if self._protected not in state.ratification.ratifies:
            return f"its protected text is superseded. Version {state.ratification.version} is in force instead."
        return None

    def _keep_ratified_packs(self, state: PolicyState) -> None:
        """An upgrade can reword a protected pack under a file that has not changed."""
        for law in reversed(state.texts):
            if law.ratifies and protected_hash(kept := as_ratified(self.written, law.text)) in law.ratifies:
                self.written, self._protected = kept, protected_hash(kept)
                self._names |= {kept.hash, file_digest(kept)}
                return

    def _newer(self, state: PolicyState) -> ConstitutionRecord | None:
        """The latest publication, unless this process's file was first seen after it."""
        newer = state.publication
        return (
            newer if newer and any(state.first_recorded.get(name, inf) <= newer.seq for name in self._names) else None
        )

    def _in_force(self, state: PolicyState) -> Constitution:
        law, newer, cached = state.ratification, self._newer(state), self._constitution
        if law and (key := (law.id, newer and newer.id)) != cached[0]:
            text = text_of(newer) if newer else self.written
            same = law.ratifies == [protected_hash(text)]
            cached = self._constitution = key, text if same else in_force(text, text_of(law))
        return cached[1]


def policy_of(ledger: Ledger, agent: str) -> PolicyState:
    return ledger.transact(lambda txn: txn.read(PolicyState, policy_stream(agent)))


def file_digest(constitution: Constitution) -> str:
    """Like the hash, but over the names of the included packs and not their rules."""
    return digest(constitution.model_dump(mode="json", exclude_defaults=True))[:32]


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
