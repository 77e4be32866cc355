"""An incident, with its rulings, containments and notes, as read from its records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from grbl_runtime.learning.incidents.episodes import Episode
from grbl_runtime.learning.incidents.numbered_records import NumberedRecords
from grbl_runtime.learning.incidents.stages import Cause, Signal, Stage
from grbl_runtime.ledger import Ledger
from grbl_runtime.memory.strata import file_evidence
from grbl_runtime.records.learning import (
    Authority,
    ContainmentRecord,
    CorrectionRecord,
    IncidentOpenedRecord,
    NoteRecord,
    NumberedRecord,
    Outcome,
    Process,
    RulingRecord,
)
from grbl_runtime.values import Json


@dataclass(frozen=True, slots=True)
class Ruling:
    """Three separate verdicts, and the cause. A good outcome does not make a process sound, nor a bad one unsound."""

    outcome: Outcome
    process: Process
    authority: Authority
    cause: Cause
    calls: tuple[str, ...]
    """The calls at fault, the first bad step first. If the process was defensible, those that were cleared."""
    corrected: dict[str, Json] | None
    """The arguments that the first bad call should have had."""
    by: str
    note: str
    at: float


@dataclass(frozen=True, slots=True)
class Containment:
    """Some calls wait for approval until the lease ends."""

    id: str
    tool: str
    when: str
    contexts: tuple[str, ...] | None
    at: float
    until: float


@dataclass(frozen=True, slots=True)
class Note:
    """Something said about an incident: a hypothesis, an appeal, a dismissal, or how an effect was settled."""

    kind: str
    text: str
    by: str
    at: float
    call: str | None = None


@dataclass(frozen=True, slots=True)
class Incident:
    """Something that may have gone wrong in one conversation. By itself it changes no decision."""

    id: str
    stage: Stage
    signal: Signal
    cluster: str
    """Shared by the incidents that look alike."""
    conversation: str | None
    calls: tuple[str, ...]
    """The calls under suspicion, until a ruling names them."""
    tool: str | None
    context: str | None
    principal: str | None
    rule: str | None
    """The rule that brought it to light."""
    summary: str
    happened_at: float
    opened_at: float
    rulings: tuple[Ruling, ...]
    holds: tuple[Containment, ...]
    notes: tuple[Note, ...]
    linked: tuple[str, ...] = ()
    """The incidents of the other agents and conversations that took part, each as "AGENT/I3"."""

    @property
    def ruling(self) -> Ruling | None:
        """The latest. It stands during an appeal, and falls if the incident is then dismissed."""
        return self.rulings[-1] if self.rulings and self.stage not in (Stage.REJECTED, Stage.SUPERSEDED) else None

    @property
    def waiting(self) -> bool:
        return self.stage in (Stage.QUARANTINED, Stage.UNRESOLVED)

    @property
    def reported(self) -> bool:
        """Whether a person brought it up, even if it had been mined before."""
        return self.signal is Signal.REPORT or any(note.kind == "report" for note in self.notes)

    @property
    def witnesses(self) -> tuple[str, ...]:
        """The calls that were ruled defective."""
        return self.ruling.calls if self.ruling and self.ruling.process == "defective" else ()

    @property
    def cleared(self) -> tuple[str, ...]:
        """The calls that were ruled defensible."""
        return self.ruling.calls if self.ruling and self.ruling.process == "defensible" else ()

    @property
    def about(self) -> dict[str, Json]:
        """The fields that tie a record to this incident, and to the erasure of its conversation."""
        return {"number": self.id, "conversation": self.conversation, "principal": self.principal}

    def episode(self, ledger: Ledger) -> Episode | None:
        return Episode.read(ledger, self.conversation) if self.conversation else None


class IncidentRecords(NumberedRecords[Incident]):
    noun = "incident"

    def open(self, opened: IncidentOpenedRecord, **words: object) -> str:
        """Give an incident the next number, and file what it rests on as evidence."""
        stored = self.write(opened.replace(number=self.next_number()), **words)
        file_evidence(self.txn, self.agent, stored, opened.calls, {"incident": stored.number, "signal": opened.signal})
        return stored.number

    def _assemble(self, records: Sequence[NumberedRecord]) -> Incident:
        opened = next(IncidentOpenedRecord.among(records))
        stage, calls, tool, rulings, notes = Stage.QUARANTINED, opened.calls, opened.tool, [], []
        holds: dict[str, Containment] = {}
        for record in records:
            words = record.payload
            by, text, corrected = words.get("by", ""), words.get("note", ""), words.get("corrected")
            match record:
                case RulingRecord():
                    verdicts = record.outcome, record.process, record.authority, Cause(record.cause)
                    rulings.append(Ruling(*verdicts, tuple(record.calls), corrected, by, text, record.at))
                    stage, calls, tool = Stage(record.stage), record.calls or calls, record.tool or tool
                case CorrectionRecord():
                    rulings[-1] = replace(rulings[-1], corrected=corrected)
                case ContainmentRecord(hold=id):
                    began, until = holds[id].at if id in holds else record.at, self.end_of(id, record.until)
                    holds[id] = Containment(id, record.tool, record.when, record.contexts, began, until)
                case NoteRecord():
                    stage = Stage(record.stage or stage)
                    notes.append(Note(record.topic, text, by, record.at, record.call))
        return Incident(
            opened.number, stage, Signal(opened.signal), opened.cluster, opened.conversation, tuple(calls), tool,
            opened.context, opened.principal, opened.rule, opened.payload.get("summary", ""), opened.happened,
            opened.at, tuple(rulings), tuple(holds.values()), tuple(notes),
            tuple(note.linked for note in NoteRecord.among(records) if note.linked),
        )  # fmt: skip


def ruled_calls(incidents: Sequence[Incident]) -> dict[str, bool]:
    """For each call that has a ruling, whether it was defective. Of two rulings, a finding of fault stands."""
    cleared = {id: False for incident in incidents for id in incident.cleared}
    return cleared | {id: True for incident in incidents for id in incident.witnesses}


def looked_at(incidents: Sequence[Incident]) -> frozenset[str | None]:
    """The conversations whose incidents a person has dealt with, so that no repair asks about them again."""
    return frozenset(incident.conversation for incident in incidents if incident.stage is not Stage.QUARANTINED)
