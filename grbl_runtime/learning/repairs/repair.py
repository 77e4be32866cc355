"""A repair: its draft, the report on it, and its history as read from its records."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Literal

import orjson

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.learning.incidents.numbered_records import NumberedRecords
from grbl_runtime.learning.incidents.stages import LIVE, Event, Stage
from grbl_runtime.ledger.records import in_term
from grbl_runtime.records.conversation import DecisionRecord, TurnRecord
from grbl_runtime.records.learning import (
    Backtest,
    Gate,
    MutationResult,
    NumberedRecord,
    RepairFiledRecord,
    RepairMoveRecord,
    RepairNoticeRecord,
)
from grbl_runtime.values import Json

RULINGS = "rulings"
"""Stands in the place of an evaluator, for a repair that no outcome may judge."""
SHARES = {Stage.SHADOW: 0.0, Stage.CANARY: 0.5, Stage.ACTIVE: 1.0}


class Kind(StrEnum):
    """What a repair is made of, from the least invasive to the most."""

    TEST = "test"
    LESSON = "lesson"
    STEP = "step"
    VOUCHER = "voucher"
    LIMIT = "limit"
    RULE = "rule"
    HAND_OFF = "hand-off"


@dataclass(frozen=True, kw_only=True)
class Draft:
    """What a repair does. None of it is ever erased, so see `quoting` for what it may say."""

    kind: Kind
    tool: str | None
    text: str
    """The condition in CEL, or the repair in words."""
    because: str = ""
    instead: str = ""
    """The route that stays open."""
    clause: dict[str, Json] | None = None
    """A rule, a limit or a voucher as a constitution would have it, without its id."""
    contexts: tuple[str, ...] | None = None
    destination: Literal["tool", "evaluator", "training", "specification"] | None = None
    first: tuple[str, tuple[tuple[str, str], ...]] | None = None
    """For a step: the tool to call first, and which of its arguments take which of the stopped call's."""
    replaces: tuple[str, ...] = ()
    """The repairs that it consolidates."""
    guess: bool = False
    """The search found it, and it fits the record no better than a coincidence would."""
    rivals: tuple[str, ...] = ()
    """Other conditions that fit the record about as well, and stop other calls."""
    questions: tuple[str, ...] = ()
    """The calls on which rulings would best tell it from its rivals."""
    evaluator: str | None = None
    """Whose outcomes its author wants it judged by, or "rulings" for nobody's."""

    @property
    def words(self) -> str:
        return "\n".join((self.text, self.because, self.instead))

    def restrict(self, id: str, share: float = 1, expires: float | None = None) -> Restriction:
        section = {Kind.LIMIT: "limits", Kind.VOUCHER: "vouches"}.get(self.kind, "rules")
        clauses = {section: [{"id": clause_id(id), **self.clause}]} if self.clause else {}
        scope = {"contexts": self.contexts, "expires": expires, "share": share}
        return Restriction.model_validate({"id": id, **clauses, **scope})


@dataclass(frozen=True, kw_only=True)
class Report:
    """The latest qualification."""

    gates: tuple[Gate, ...] = ()
    backtest: Backtest | None = None
    mutations: tuple[MutationResult, ...] = ()
    witnesses: tuple[str, ...] = ()
    """The calls ruled defective that it stops. With `positives`, its regression case."""
    positives: tuple[str, ...] = ()
    """The calls most like the witness that were fine, and stay allowed."""
    versions: tuple[dict[str, Json], ...] = ()
    """The models, tools and prompt versions that the evidence is about."""
    judged_by: str | None = None
    """The evaluator whose outcomes judge it on live traffic, or "rulings". None is the mean of all evaluators."""

    @property
    def obstacle(self) -> Gate | None:
        """The first gate that fails. No later one can make up for it."""
        return next((gate for gate in self.gates if not gate.passed), None)


@dataclass(frozen=True, slots=True)
class Move:
    """One step in a repair's history."""

    record: str
    at: float
    event: Event
    stage: Stage
    by: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Repair(Draft, Report):
    """A draft on the record, with its evidence and its history."""

    id: str
    incident: str
    author: str
    history: tuple[Move, ...]
    expires: float | None = None
    lesson: str | None = None
    """Its entry in memory."""
    announced: tuple[str, ...] = ()

    @property
    def stage(self) -> Stage:
        return self.history[-1].stage

    @property
    def arrival(self) -> Move:
        """The move that brought it to its stage."""
        return next(move for move in reversed(self.history) if move.event not in (Event.RENEW, Event.ENDORSE))

    @property
    def unearned(self) -> bool:
        """Two people put it in force, and live evidence has yet to bear them out."""
        return self.arrival.event is Event.ENFORCE

    @property
    def consolidating(self) -> bool:
        """It runs in shadow beside the repairs that it is to replace."""
        return bool(self.replaces) and self.stage is Stage.SHADOW

    def as_text(self) -> dict[str, Json]:
        """The clause as a part of a constitution, where it would have no expiry. Raises UsageError if it has none."""
        if not self.clause:
            raise UsageError(f"{self.id} is a {self.kind}, which has no place in a constitution.")
        clause = dict(self.clause)
        if self.kind is Kind.VOUCHER:
            return {"tools": {clause["tool"]: {"vouch": {clause["argument"]: clause["vouch"]}}}}
        if self.contexts:
            scope = f"context in {orjson.dumps(self.contexts).decode()}"
            clause["when"] = f"{scope} && ({clause['when']})" if "when" in clause else scope
        return {"limits" if self.kind is Kind.LIMIT else "rules": [{"id": f"repair-{self.id.lower()}", **clause}]}

    def live(self, now: float) -> bool:
        return self.stage in LIVE and now < (self.expires or 0)

    def in_force(self, now: float) -> bool:
        """Active, and not lapsed. A test never lapses."""
        return self.stage is Stage.ACTIVE and (self.expires is None or now < self.expires)


class RepairRecords(NumberedRecords[Repair]):
    noun = "repair"

    def _assemble(self, records: Sequence[NumberedRecord]) -> Repair:
        filed, moves = next(RepairFiledRecord.among(records)), list(RepairMoveRecord.among(records))
        examined = [move for move in moves if move.gates][-1]
        proposed = next((move for move in reversed(moves) if move.guess is not None), filed)
        return Repair(
            kind=Kind(filed.form),
            **fields_of(Draft, filed) | doubts_of(proposed),
            **fields_of(Report, examined),
            id=filed.number,
            incident=filed.incident,
            author=filed.payload.get("by", ""),
            history=tuple(map(_move, moves)),
            expires=next((self._end(move, move.expires) for move in reversed(moves) if move.expires), None),
            lesson=next((move.lesson for move in reversed(moves) if move.lesson), None),
            announced=tuple(record.notice for record in RepairNoticeRecord.among(records)),
        )

    def _end(self, move: RepairMoveRecord, expires: float) -> float:
        """A lesson from a clock that ran ahead has lapsed already, as it has in memory."""
        if move.lesson and not in_term(move.at, expires, self.txn.now):
            return min(expires, self.txn.now)
        return self.end_of(move.number, expires)


def clause_id(repair: str) -> str:
    """The name under which capsules show a repair's findings. No constitution may use it."""
    return f"grbl/repair/{repair}"


def fields_of(part: type[Draft | Report], source: object) -> dict[str, Json]:
    """The fields that a draft or a report shares with its record, read from either."""
    return {field.name: getattr(source, field.name) for field in fields(part) if field.name != "kind"}


def doubts_of(source: Draft | RepairMoveRecord) -> dict[str, Json]:
    """What the search thought of a draft. More rulings change that, and leave it the same repair."""
    return {"guess": bool(source.guess), "rivals": source.rivals, "questions": source.questions}


def labelled_version(record: TurnRecord | DecisionRecord) -> dict[str, Json]:
    """What a turn or a capsule says of the agent. The prompt counts by its label, so a date in it changes nothing."""
    return {key: record.system[key] for key in ("model", "tools", "prompt_version") if key in record.system}


def _move(record: RepairMoveRecord) -> Move:
    by, reason = (record.payload.get(key, "") for key in ("by", "reason"))
    return Move(record.id, record.at, Event(record.event), Stage(record.stage), by, reason)
