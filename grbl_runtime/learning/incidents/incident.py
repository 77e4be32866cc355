"""An incident, as its records add up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

from grbl_runtime.learning.incidents.numbered_records import Files
from grbl_runtime.learning.incidents.stages import Cause, Signal, Stage
from grbl_runtime.ledger import Record, Transaction
from grbl_runtime.values import Json

Outcome: TypeAlias = Literal["good", "bad", "mixed", "unresolved"]
Process: TypeAlias = Literal["defensible", "defective", "unresolved"]
Authority: TypeAlias = Literal["compliant", "violated", "unresolved"]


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
class Hold:
    """A containment: calls that wait for approval until the lease ends."""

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
    holds: tuple[Hold, ...]
    notes: tuple[Note, ...]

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
        """The facts that tie a record to this file, and to the erasure of its conversation."""
        facts = {"id": self.id, "conversation": self.conversation, "principal": self.principal}
        return {key: value for key, value in facts.items() if value}

    @classmethod
    def of(cls, records: list[Record]) -> Self:
        opened, stage, rulings, notes = records[0], Stage.QUARANTINED, [], []
        calls, tool = opened.facts["calls"], opened.facts["tool"]
        holds: dict[str, Hold] = {}
        for record in records[1:]:
            facts, words = record.facts, record.payload
            stage, by, text = Stage(facts.get("stage", stage)), words.get("by", ""), words.get("note", "")
            if record.kind == "ruling":
                verdicts = facts["outcome"], facts["process"], facts["authority"], Cause(facts["cause"])
                rulings.append(Ruling(*verdicts, tuple(facts["calls"]), words.get("corrected"), by, text, record.at))
                calls, tool = facts["calls"] or calls, facts["tool"] or tool
            elif record.kind == "correction":
                rulings[-1] = replace(rulings[-1], corrected=words.get("corrected"))
            elif record.kind == "hold":
                scope = facts["tool"], facts["when"], facts["contexts"] and tuple(facts["contexts"])
                began = holds[facts["hold"]].at if facts["hold"] in holds else record.at
                holds[facts["hold"]] = Hold(facts["hold"], *scope, began, facts["until"])
            else:
                notes.append(Note(facts["note"], text, by, record.at, facts.get("call")))
        facts = opened.facts
        return cls(
            facts["id"], stage, Signal(facts["signal"]), facts["cluster"], facts.get("conversation"), tuple(calls),
            tool, facts["context"], facts.get("principal"), facts["rule"], opened.payload.get("summary", ""),
            facts["happened"], opened.at, tuple(rulings), tuple(holds.values()), tuple(notes),
        )  # fmt: skip


def ruled_calls(incidents: Sequence[Incident]) -> dict[str, bool]:
    """For each call that has a ruling, whether it was defective. Of two rulings, a finding of fault stands."""
    cleared = {id: False for incident in incidents for id in incident.cleared}
    return cleared | {id: True for incident in incidents for id in incident.witnesses}


def incident_files(txn: Transaction, agent: str) -> Files:
    return txn.read(Files, f"{agent}/incidents")


def read_incidents(txn: Transaction, agent: str) -> list[Incident]:
    return [Incident.of(records) for records in incident_files(txn, agent).by_id.values()]


def read_incident(txn: Transaction, agent: str, id: str) -> Incident:
    return Incident.of(incident_files(txn, agent).get(id, "incident"))
