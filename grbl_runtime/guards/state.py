"""A conversation's state: the fold over its stream that decisions are made on."""

from grbl_runtime.guards.holds import Holds
from grbl_runtime.guards.origin.speech import words_of
from grbl_runtime.guards.origin.trust import Trust
from grbl_runtime.guards.rules.history import History, Step
from grbl_runtime.ledger import Fold, Record
from grbl_runtime.records.conversation import (
    CancelledRecord,
    ContentRecord,
    DecisionRecord,
    PausedRecord,
    ResultRecord,
    ResumedRecord,
    TurnRecord,
)
from grbl_runtime.records.integrity import ArchivedRecord, ErasedRecord
from grbl_runtime.values import Json, Origin, Verdict


class ConversationState(Fold):
    """What the model has seen and done, and what waits for approval."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.history = History()
        self.trust = Trust()
        self.holds = Holds()
        self.steps: dict[str, Step] = {}
        """By capsule id."""
        self.by_call: dict[str, Step | None] = {}
        """Each call id that was checked, with its latest step if it was ever allowed."""
        self.refs: set[str] = set()
        """The keyed digests of the content and model replies that have been met."""
        self.unstarted: dict[str, CancelledRecord] = {}
        """By digest: the allowed calls whose tools were never started."""
        self.schemas: dict[str, DecisionRecord] = {}
        """By digest, the call whose payload holds each schema."""
        self.user_spoke = 0
        self.prompt: str | None = None
        """The keyed digest of the latest new system prompt."""
        self.system: dict[str, Json] = {}
        """The model, prompt and tools of the latest turn, and its office."""
        self.latest: dict[str, Record] = {}
        """The latest record of each kind that is not folded here."""
        self._turn: tuple[int, frozenset[str]] = 0, frozenset()
        self._checked_in_turn: dict[str, str | None] = {}
        self._indexed = 0

    def apply(self, record: Record) -> None:
        self.trust.apply(record)
        self.holds.apply(record)
        match record:
            case DecisionRecord():
                self._decided(record)
            case ResultRecord():
                if step := self.steps.get(record.decision):
                    step.end(record)
            case ContentRecord():
                self._shown(record)
            case TurnRecord():
                self.refs.update(record.refs)
                self.system = record.system
                self._turn = record.seq, frozenset(record.calls)
                self._checked_in_turn = {}
            case PausedRecord() | ResumedRecord():
                if step := self.steps.get(record.decision):
                    step.paused = isinstance(record, PausedRecord)
                    self.unstarted = {key: left for key, left in self.unstarted.items() if left.decision != step.id}
                    if isinstance(record, ResumedRecord) and record.call_id is not None:
                        self.by_call[record.call_id] = step
            case CancelledRecord(unstarted=str(digest)):
                self.unstarted[digest] = record
            case ArchivedRecord():
                self.history.take_in(record)
            case ErasedRecord() if record.kinds != ["review"]:  # A reviewer's name is no part of this state.
                self.history.erase(set(record.records))
                self.trust.erase(set(record.records))
                self.schemas.clear()
                self.latest = {kind: kept for kind, kept in self.latest.items() if kind == "untrusted-recall"}
            case _:
                self.latest[record.kind] = record

    def seen_by(self, call_id: str | None, digest: str | None) -> int:
        """How far the model had read when it proposed this call (origin rule 6). If that is unknown, everything."""
        position, proposed = self._turn
        if call_id in proposed and self._checked_in_turn.get(call_id or "", digest) == digest:
            return position
        return self.seq

    def _decided(self, record: DecisionRecord) -> None:
        step = None
        if record.schema:
            self.schemas.setdefault(record.schema, record)
        if record.verdict is Verdict.ALLOW:
            step = Step(record)
            self.steps[step.id] = step
            self.history.by_tool.setdefault(step.tool, []).append(step)
        if (call_id := record.call_id) is not None:
            self.by_call[call_id] = step or self.by_call.get(call_id)
            if call_id in self._turn[1]:
                self._checked_in_turn.setdefault(call_id, record.digest)
        # Checks are what builds the indexes, and each ends in one of these records.
        indexed, before = self.trust.size, self._indexed
        self.size, self._indexed = self.size + indexed - before, indexed

    def _shown(self, record: ContentRecord) -> None:
        self.refs.update(record.refs)
        if record.origin is Origin.USER and record.source == "user":
            self.user_spoke = record.seq
            self.history.last_said_id = record.id
            self.history.last_said = None if record.erased else words_of(record.payload["value"])
        elif record.source == "user message":
            self.user_spoke = record.seq
        elif record.source in ("operator", "system prompt") and record.refs:
            self.prompt = record.refs[0]
