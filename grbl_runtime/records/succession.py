"""The records of `AGENT/succession/ID` and `AGENT/seat/ID/...`, and the pairs that conversations hold."""

from typing import Literal, TypeAlias

from grbl_runtime.records.base import Record
from grbl_runtime.records.conversation import ConversationRecord
from grbl_runtime.values import Json

Side: TypeAlias = Literal["incumbent", "successor"]
Order: TypeAlias = Literal["pause", "resume", "rollback", "appoint", "sunset"]


class SuccessionRecord(Record):
    """All but the routine kinds are tagged "succession"."""

    family, indexed = "succession", True

    @property
    def tag(self) -> str | None:
        return "succession" if self.indexed else None


class StartedRecord(SuccessionRecord, kw_only=True):
    """A new generation begins, under these terms."""

    kind = "succession started"

    terms: dict[str, Json]
    models: dict[str, str]
    hold: int


class AssignedRecord(SuccessionRecord, kw_only=True):
    """A turn or a conversation will be scored. The record's position is its ticket."""

    kind, indexed = "succession assigned", False

    context: str
    deadline: float
    by_successor: bool
    probability: float | None
    """The chance that the successor would serve it. None if both models answer."""


class UsageRecord(SuccessionRecord, kw_only=True):
    """What each model used in one turn."""

    context: str
    tokens: dict[Side, tuple[int, int]] = {}
    seconds: dict[Side, float] = {}
    cost: dict[Side, float] = {}


class UsedRecord(UsageRecord, kw_only=True):
    """A turn that one model served, where live outcomes judge them."""

    kind, indexed = "succession used", False

    probability: float
    """The chance that the successor would serve it."""


class ScoredRecord(UsageRecord, kw_only=True):
    """The scores for a ticket."""

    kind, indexed = "succession scored", False

    ticket: int
    incumbent: float | None = None
    successor: float | None = None
    shadow: Side | None = None


class OrderRecord(SuccessionRecord, kw_only=True):
    """An order, from an operator or a rule. An operator's has `by` and `reason` in its payload."""

    kind = "succession order"

    order: Order
    context: str | None
    """None means every context."""
    by: str | None = None
    """A pseudonym."""
    rule: str | None = None


class OutageRecord(SuccessionRecord, kw_only=True):
    """A model, or the evaluator, keeps failing."""

    kind = "succession outage"

    model: str
    until: float
    diverts: bool


class SnapshotRecord(SuccessionRecord, kw_only=True):
    """The whole state of a generation, so that a restart need not read what came before."""

    kind = "succession snapshot"

    number: int
    terms: dict[str, Json]
    models: dict[str, str]
    hold: int
    contexts: dict[str, Json]
    elsewhere: Json
    pool: Json = None
    outages: dict[str, Json]
    hour: int
    shadows: int


class SeatRecord(Record, kw_only=True):
    """Which model serves one conversation. The stream's last record says all there is to say."""

    family, kind = "seat", "seat"

    generation: int
    context: str
    model: str
    probability: float
    rollbacks: int
    turn: int
    observe: int | None
    """The next turn to be scored."""
    ticket: int | None = None


class PairRecord(ConversationRecord, kw_only=True):
    """A turn that two models answered. The payload has the `request` and both attempts."""

    kind, indexed = "pair", True

    succession: str
    ladder: str
    """The context whose evidence it adds to."""
    ticket: int
    shadow: Side
    incumbent: float | None = None
    successor: float | None = None
