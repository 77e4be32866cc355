"""The records of `AGENT/incidents`, `AGENT/repairs` and `AGENT/regret`."""

from msgspec import field

from grbl_runtime.records.base import Record
from grbl_runtime.values import Json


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
    calls: list[str]
    tool: str | None
    context: str | None
    rule: str | None
    happened: float


class RulingRecord(IncidentRecord, kw_only=True):
    """The payload has `by`, `note` and the `corrected` arguments."""

    kind = "ruling"

    stage: str
    outcome: str
    process: str
    authority: str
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


class RepairMoveRecord(NumberedRecord, kw_only=True):
    """A repair changes stage, or is examined again. The payload has `by` and `reason`."""

    family, kind = "repairs", "move"

    event: str
    stage: str
    expires: float | None = None
    lesson: str | None = None
    gates: list[Json] | None = None
    """None if it was not examined. Otherwise this field and those below are the new report."""
    backtest: Json = None
    probes: list[Json] = []
    witnesses: list[str] = []
    positives: list[str] = []
    versions: list[Json] = []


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
    contexts: list[str] | None = None
    destination: str | None = None
    first: Json = None
    replaces: list[str] = []
    guess: bool = False


class RepairNoticeRecord(NumberedRecord, kw_only=True):
    """Something about a repair was announced, and need not be again."""

    family, kind = "repairs", "notice"

    notice: str


class RegretRecord(Record, kw_only=True):
    """One run of the learner over the answers to one question. `Question` gives the fields their meaning."""

    family, kind, indexed = "regret", "regret", True

    tool: str
    objections: tuple[str, ...]
    answers: int
    approved: int
    charge: float
    savings: dict[str, float]
    cheaper: str | None
    advice: str
    learner_charge: float
    learner_regret: float
    weights: dict[str, dict[str, float]]
    weight_updates: int
    cpu_seconds: float
    costs: dict[str, float]
    updates: list[Json]
