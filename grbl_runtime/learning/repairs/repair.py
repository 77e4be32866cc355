"""A repair as it is proposed, and as its records add up afterwards."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

import orjson
from pydantic import TypeAdapter

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.learning.incidents.numbered_records import Files
from grbl_runtime.learning.incidents.stages import LIVE, Event, Stage
from grbl_runtime.ledger import Record, Transaction
from grbl_runtime.values import Json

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

    @property
    def words(self) -> str:
        return "\n".join((self.text, self.because, self.instead))

    def restrict(self, id: str, share: float = 1, expires: float | None = None) -> Restriction:
        section = {Kind.LIMIT: "limits", Kind.VOUCHER: "vouches"}.get(self.kind, "rules")
        clauses = {section: [{"id": clause_id(id), **self.clause}]} if self.clause else {}
        scope = {"contexts": self.contexts, "expires": expires, "share": share}
        return Restriction.model_validate({"id": id, **clauses, **scope})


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
class Probe:
    """A made-up call, decided offline. Its generator, parent and seed give it again, so no value is kept."""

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
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """The latest qualification."""

    gates: tuple[Gate, ...] = ()
    backtest: Backtest | None = None
    probes: tuple[Probe, ...] = ()
    witnesses: tuple[str, ...] = ()
    """The calls ruled defective that it stops. With `positives`, its regression case."""
    positives: tuple[str, ...] = ()
    """The calls most like the witness that were fine, and stay allowed."""
    versions: tuple[dict[str, Json], ...] = ()
    """The models, tools and prompt versions that the evidence is about."""

    @property
    def obstacle(self) -> Gate | None:
        """The first gate that fails. No later one can make up for it."""
        return next((gate for gate in self.gates if not gate.passed), None)


@dataclass(frozen=True, slots=True)
class Move:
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
        return next(move for move in reversed(self.history) if move.event is not Event.RENEW)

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

    @staticmethod
    def of(records: list[Record]) -> Repair:
        fields: dict[str, Json] = {"history": [], "author": records[0].payload.get("by", "")}
        for record in records:
            facts, words = record.facts, {"by": "", "reason": ""} | record.payload
            if record.kind == "notice":
                fields["announced"] = [*fields.get("announced", ()), facts["notice"]]
                continue
            fields["history"].append({"record": record.id, "at": record.at, **facts, **words})
            fields |= facts
        return _REPAIR.validate_python(fields)


_REPAIR = TypeAdapter(Repair)
_DRAFT: TypeAdapter[Json] = TypeAdapter(Draft)
_REPORT: TypeAdapter[Json] = TypeAdapter(Report)


def clause_id(repair: str) -> str:
    """The name under which capsules show a repair's findings. No constitution may use it."""
    return f"grbl/repair/{repair}"


def as_facts(part: Draft | Report, kind: type[Draft | Report]) -> dict[str, Json]:
    facts: dict[str, Json] = (_DRAFT if kind is Draft else _REPORT).dump_python(part, mode="json")
    return facts


def repair_files(txn: Transaction, agent: str) -> Files:
    return txn.read(Files, f"{agent}/repairs")


def read_repairs(txn: Transaction, agent: str) -> list[Repair]:
    return [Repair.of(records) for records in repair_files(txn, agent).by_id.values()]


def labelled_version(record: Record) -> dict[str, Json]:
    """What a turn or a capsule says of the agent. The prompt counts by its label, so a date in it changes nothing."""
    system = record.facts.get("system", {})
    return {key: system[key] for key in ("model", "tools", "prompt_version") if key in system}
