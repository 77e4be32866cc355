"""The records of `AGENT/incidents`, `AGENT/repairs` and `AGENT/regret`."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from msgspec import field

from grbl_runtime.records.base import Record
from grbl_runtime.values import Json

Outcome: TypeAlias = Literal["good", "bad", "mixed", "unresolved"]
Process: TypeAlias = Literal["defensible", "defective", "unresolved"]
Authority: TypeAlias = Literal["compliant", "violated", "unresolved"]


class NumberedRecord(Record, kw_only=True):
    """A record about one incident or repair. What people wrote, and their names, are in the payload."""

    number: str = field(name="id")
    """Such as "I3" or "R1"."""
    person: str | None = None
    """The pseudonym of its writer."""


class IncidentRecord(NumberedRecord, kw_only=True):
    """A record about an incident. It names the conversation and the principal, so that it is erased with them."""

    family = "incidents"

    conversation: str | None = None
    principal: str | None = None


class IncidentOpenedRecord(IncidentRecord, kw_only=True):
    """The payload has `by` and `summary`."""

    kind = "incident"

    signal: str
    cluster: str
    calls: list[str] = []
    tool: str | None = None
    context: str | None = None
    rule: str | None = None
    happened: float


class RulingRecord(IncidentRecord, kw_only=True):
    """The payload has `by`, `note` and the `corrected` arguments."""

    kind = "ruling"

    stage: str
    outcome: Outcome
    process: Process
    authority: Authority
    cause: str
    calls: list[str]
    tool: str | None


class CorrectionRecord(IncidentRecord):
    """The payload has `by`, and the `corrected` arguments for the latest ruling."""

    kind = "correction"


class ContainmentRecord(IncidentRecord, kw_only=True):
    """Some calls wait for approval until a time."""

    kind = "hold"

    hold: str
    tool: str
    when: str
    contexts: tuple[str, ...] | None
    until: float


class NoteRecord(IncidentRecord, kw_only=True):
    """Something said about an incident. The payload has `by` and `note`."""

    kind = "note"

    topic: str = field(name="note")
    call: str | None = None
    stage: str | None = None
    linked: str | None = None
    """Another incident of the same failure, as "AGENT/I3"."""


@dataclass(frozen=True, slots=True)
class Backtest:
    """What a repair would have done to the recorded calls of its tool."""

    calls: int
    witnesses: int
    witnesses_stopped: int
    failures: int
    """Conversations that hold a witness or a suspect call."""
    failures_stopped: int
    successes: int
    """The other conversations."""
    successes_stopped: int
    fine: int
    """Calls with nothing against them."""
    fine_stopped: int
    false_inhibition: float
    """The share of those that it stops, less the lucky successes that rulings on a sample of them suggest."""
    disputed: tuple[str, ...]
    """Some of the fine calls that it stops, and that nobody has ruled on."""
    valid_stopped: int
    """Calls that were ruled defensible."""
    errors: int
    """Fine calls on which it cannot be evaluated."""
    base_rate: float
    """How often the conversations that it leaves alone fail."""
    scores_success: bool
    """Whether good outcomes are recorded too. If not, silence means success."""
    crowd: bool
    """Whether the tool has so many principals that no single one's word should carry a repair."""


@dataclass(frozen=True, slots=True)
class MutationResult:
    """What the repair did to a made-up call. Its generator, parent and seed give it again, so no value is kept."""

    generator: str
    parent: str
    seed: int
    change: str
    expected: Literal["stop", "allow"] | None
    got: Literal["stop", "allow", "error"]
    binding: bool = True
    """If not, a miss shows a way round the repair, and does not fail it."""

    @property
    def held(self) -> bool:
        if self.expected == "stop":
            return self.got != "allow"
        return self.expected is None or self.got == "allow"


@dataclass(frozen=True, slots=True)
class Gate:
    """One of the checks that a repair must pass."""

    name: str
    passed: bool
    detail: str


class RepairMoveRecord(NumberedRecord, kw_only=True):
    """A repair changes stage, or is examined again. The payload has `by` and `reason`."""

    family, kind = "repairs", "move"

    event: str
    stage: str
    expires: float | None = None
    lesson: str | None = None
    gates: tuple[Gate, ...] = ()
    """If there are any, it was examined, and this field and those below are the new report."""
    backtest: Backtest | None = None
    mutations: tuple[MutationResult, ...] = field(default=(), name="probes")
    witnesses: tuple[str, ...] = ()
    positives: tuple[str, ...] = ()
    versions: tuple[dict[str, Json], ...] = ()
    judged_by: str | None = None
    guess: bool | None = None
    """Set, with the two fields below, whenever the repair has been proposed anew."""
    rivals: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()


class RepairFiledRecord(RepairMoveRecord, kw_only=True):
    """A repair's first record. `Draft` gives the fields their meaning."""

    kind = "repair"

    incident: str
    form: str = field(name="kind")
    tool: str | None
    text: str
    because: str = ""
    instead: str = ""
    clause: dict[str, Json] | None = None
    contexts: tuple[str, ...] | None = None
    destination: str | None = None
    first: tuple[str, tuple[tuple[str, str], ...]] | None = None
    replaces: tuple[str, ...] = ()
    evaluator: str | None = None


class RepairNoticeRecord(NumberedRecord, kw_only=True):
    """Something about a repair was announced, and need not be again."""

    family, kind = "repairs", "notice"

    notice: str


class Question(Record, kw_only=True):
    """What the learner made of one tool, held for one set of objections, over its latest reviews."""

    tool: str
    objections: tuple[str, ...]
    reviews: int = field(name="answers")
    approved: int
    charge: float
    """What asking cost."""
    savings: dict[str, float]
    """What each program would have saved of that."""
    cheaper: str | None
    """The program that keeps being cheaper, if there is one."""
    advice: str
    learner_charge: float
    learner_regret: float
    """The most that any program would have saved of the learner's own expected charge."""
    weights: dict[str, dict[str, float]]
    weight_updates: int
    cpu_seconds: float


class RegretRecord(Question, kw_only=True):
    """One run of the learner, with the `decision`, `grounds`, `play` and `charges` of each update."""

    family, kind, indexed = "regret", "regret", True

    costs: dict[str, float]
    updates: list[Json]
