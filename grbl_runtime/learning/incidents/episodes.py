"""Recorded conversations, read back for learning.

Invariant: a Scene holds what the model had seen when it proposed the call, and nothing later: no result of the call
itself, no review and no outcome.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import orjson

from grbl_runtime.guards.origin.trust import Trust
from grbl_runtime.guards.rules.history import Step
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.ledger.queries import by_id, newest
from grbl_runtime.records import SALT_LENGTH, Row
from grbl_runtime.records.conversation import DecisionRecord, OpenedRecord, OutcomeRecord, ResultRecord, ReviewRecord
from grbl_runtime.records.integrity import ErasedRecord
from grbl_runtime.values import Call, Json, Verdict

PASS_MARK = 0.5
"""A conversation whose evaluators average less than this has failed."""


class Earlier(NamedTuple):
    """A call that ran before. It is `ok` if it succeeded and the model had seen its result."""

    tool: str
    args: dict[str, Json]
    result: Json = None
    ok: bool = True


@dataclass(frozen=True, slots=True)
class Scene:
    """A proposed call, with all that was known when it was decided."""

    id: str
    conversation: str
    tool: str
    args: Mapping[str, Json]
    principal: str | None = None
    context: str | None = None
    attrs: Mapping[str, Json] = field(default_factory=dict)
    exposed: bool = False
    said: str = ""
    history: tuple[Earlier, ...] = ()
    system: Mapping[str, Json] = field(default_factory=dict)
    at: float = 0

    @property
    def call(self) -> Call:
        return Call(self.tool, self.args, self.principal, self.context, self.attrs, None, self.conversation)

    def state(self, trust: Trust) -> ConversationState:
        """A state to decide in, whose history is this scene's."""
        state = ConversationState(self.conversation)
        state.trust, state.history.last_said, state.system = trust, self.said, dict(self.system)
        for seq, earlier in enumerate(self.history, 1):
            call = DecisionRecord(tool=earlier.tool, effect="", verdict=Verdict.ALLOW, constitution="", seen=0, read={})
            call.row = Row(
                0, self.conversation, seq, call.kind, 0, None, call.encode(), None, _stored(args=earlier.args), ""
            )
            step = Step(call)
            step.stored_result = _stored(result=earlier.result) if earlier.ok else None
            state.history.by_tool.setdefault(earlier.tool, []).append(step)
        return state


@dataclass(eq=False, slots=True)
class Case:
    """One recorded call, with what became of it."""

    episode: Episode
    record: DecisionRecord
    id: str
    tool: str
    status: str | None = None
    """One of ok, error and withheld. None if it did not run, or its result never came."""
    review: str | None = None
    """Either approved or rejected, if it was held and a person answered."""

    @property
    def ran(self) -> bool:
        return self.record.verdict is Verdict.ALLOW

    @property
    def call(self) -> Call:
        return self.record.call

    def state(self) -> ConversationState:
        """The conversation as it stood before this call."""
        return next(state for case, state in self.episode.replay() if case is self)

    def scene(self) -> Scene:
        return self._scene(self.state(), {})

    def _scene(self, state: ConversationState, parsed: dict[str, Earlier]) -> Scene:
        call, record, history = self.call, self.record, []
        for id, step in state.steps.items():
            if step.stored_result is None or step.ended > record.seen:
                history.append(Earlier(step.tool, step.args, None, False))
            else:
                history.append(parsed.get(id) or parsed.setdefault(id, Earlier(step.tool, step.args, step.result)))
        return Scene(
            self.id, call.conversation, call.tool, call.args, call.principal, call.context, call.attrs,
            record.exposed is not None, state.history.last_said or "", tuple(history), record.system, record.at,
        )  # fmt: skip


class Episode:
    """One conversation's records. There is at least one."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.records = list(records)
        opened = next(OpenedRecord.among(self.records))
        self.stream, self.erased = opened.stream, opened.erased
        self.traffic, self.context = opened.traffic, opened.context
        self.principal = opened.principal
        """A pseudonym."""
        self.task: str = self.stream
        """Shared by the conversations that are attempts at one task."""
        self.scores: dict[str, float] = {}
        """Each evaluator's latest."""
        self.cases: dict[str, Case] = {}
        for record in self.records:
            self._take(record)

    @classmethod
    def read(cls, ledger: Ledger, stream: str) -> Episode:
        return cls(ledger.stream(stream))

    @property
    def score(self) -> float | None:
        return sum(self.scores.values()) / len(self.scores) if self.scores else None

    @property
    def failed(self) -> bool:
        return (score := self.score) is not None and score < PASS_MARK

    @property
    def usable(self) -> bool:
        """Whether anything may be learnt from it. A test conversation says nothing about real use."""
        return self.traffic != "probe" and not self.erased

    @property
    def owner(self) -> str:
        """Whose conversation it is. One with no principal stands for itself."""
        return self.principal or self.stream

    @property
    def effects(self) -> list[Case]:
        """The calls that ran and could change something."""
        return [case for case in self.cases.values() if case.ran and case.record.effect != "read"]

    def replay(self) -> Iterator[tuple[Case, ConversationState]]:
        """Each call, with the state it was decided in. That one object moves on as the iteration does."""
        state, cases = ConversationState(self.stream), iter(self.cases.values())
        for record in self.records:
            if isinstance(record, DecisionRecord):
                yield next(cases), state
            state.apply(record)
            state.seq = record.row.seq

    def scenes(self, cases: Container[Case]) -> Iterator[tuple[Case, Scene]]:
        """Those of the calls that are this conversation's, each with its scene, from one replay."""
        parsed: dict[str, Earlier] = {}
        return ((case, case._scene(state, parsed)) for case, state in self.replay() if case in cases)

    def _take(self, record: Record) -> None:
        match record:
            case DecisionRecord():
                held, id = self.cases.get(record.approval or ""), record.id
                self.cases[id] = Case(self, record, id, record.tool, review=held.review if held else None)
            case ResultRecord() if record.decision in self.cases:
                self.cases[record.decision].status = record.status
            case ReviewRecord() if record.decision in self.cases:
                self.cases[record.decision].review = record.status
            case OutcomeRecord():
                self.scores[record.evaluator] = record.score
                self.task = record.group or self.task
            case ErasedRecord():
                self.erased = any(gone.erased and gone.kind != "review" for gone in self.records)


def conversations(agent: str) -> str:
    """What the names of an agent's conversation streams start with."""
    return f"{agent}/conversation/"


def traffic_of(ledger: Ledger, stream: str) -> str:
    """Whether a conversation is natural, a test or imported. Only its first records are read."""
    return next(OpenedRecord.among(ledger.stream(stream))).traffic


def reviewed_calls(ledger: Ledger, agent: str, since: float | None = None) -> Iterator[tuple[DecisionRecord, bool]]:
    """The held calls of real conversations that have a review, oldest first, and whether the last one approved."""
    reviews = ReviewRecord.among(ledger.find(tag="review", prefix=conversations(agent), since=since))
    approved = {review.decision: review.status == "approved" for review in reviews}
    is_real = cache(lambda stream: traffic_of(ledger, stream) != "probe")
    held = DecisionRecord.among(map(by_id(ledger, approved).get, sorted(approved)))
    return ((call, approved[call.id]) for call in held if is_real(call.stream))


def streams_calling(ledger: Ledger, agent: str, tool: str, calls: int) -> list[str]:
    """The conversations that hold the tool's newest calls, newest first."""
    found = newest(ledger, DecisionRecord, prefix=conversations(agent), having={"tool": tool}, limit=calls)
    return list(dict.fromkeys(call.stream for call in found))


def usable_episodes(ledger: Ledger, streams: Iterable[str]) -> Iterator[Episode]:
    """Those of the conversations from which anything may be learnt, each once."""
    return (episode for stream in dict.fromkeys(streams) if (episode := Episode.read(ledger, stream)).usable)


def find_cases(ledger: Ledger, ids: Iterable[str]) -> list[Case]:
    """The calls with these capsule ids, in that order, without those whose content was erased."""
    episodes: dict[str, Episode] = {}
    found = []
    for record in filter(None, map(ledger.get, ids)):
        if record.stream not in episodes:
            episodes[record.stream] = Episode.read(ledger, record.stream)
        if not episodes[record.stream].erased:
            found.append(episodes[record.stream].cases[record.id])
    return found


def _stored(**payload: Json) -> str:
    return " " * SALT_LENGTH + orjson.dumps(payload).decode()
