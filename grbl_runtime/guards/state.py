"""A conversation's state: the fold over its stream that decisions are made on."""

from grbl_runtime.guards.holds import Holds
from grbl_runtime.guards.origin.matching import leaves
from grbl_runtime.guards.origin.trust import Trust
from grbl_runtime.guards.rules.history import History, Step
from grbl_runtime.ledger import Fold, Record
from grbl_runtime.values import Json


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
        self.recognised: set[tuple[str, ...]] = set()
        """No part of the state: messages that were found in `refs`, to spare hashing a whole history at each step."""
        self.user_spoke = 0
        self.prompt: str | None = None
        """The keyed digest of the latest new system prompt."""
        self.system: dict[str, Json] = {}
        """The model, prompt and tools of the latest turn, and its office."""
        self.latest: dict[str, Record] = {}
        """The latest record of each kind that is not folded here."""
        self._turn: tuple[int, frozenset[str]] = 0, frozenset()
        self._checked_in_turn: dict[str, str | None] = {}

    def apply(self, record: Record) -> None:
        facts = record.facts
        self.holds.apply(record)
        match record.row.kind:
            case "decision":
                self._decided(record)
            case "result":
                if step := self.steps.get(facts["decision"]):
                    step.ended = record.row.seq
                    if facts["status"] == "ok":
                        step.stored_result = record.row.payload
                    if record.row.payload is None and record.erased:
                        self.history.erased.add(step.tool)
                self.trust.apply(record, step)
            case "content":
                self.refs.update(facts.get("refs", ()))
                self.trust.apply(record, None)
                if facts["origin"] == facts["source"] == "user":
                    self.user_spoke = record.seq
                    self.history.last_said = None if record.erased else _words(record.payload["value"])
                elif facts["source"] in ("operator", "system prompt") and facts.get("refs"):
                    self.prompt = facts["refs"][0]
            case "turn":
                self.refs.update(facts.get("refs", ()))
                self.system = facts["system"]
                self._turn = record.seq, frozenset(facts["calls"])
                self._checked_in_turn = {}
            case "paused" | "resumed":
                if step := self.steps.get(facts["decision"]):
                    step.paused = record.kind == "paused"
            case "opened":
                self.latest["opened"] = record
                self.trust.opened(record)
            case "erased" if facts.get("kinds") != ["review"]:  # A reviewer's name is no part of this state.
                self.history.erase()
                self.trust.erase()
                self.recognised.clear()
                self.latest = {kind: kept for kind, kept in self.latest.items() if kind == "untrusted-recall"}
            case kind:
                self.latest[kind] = record

    def seen_by(self, call_id: str | None, digest: str | None) -> int:
        """How far the model had read when it proposed this call (origin rule 6). If that is unknown, everything."""
        position, proposed = self._turn
        if call_id in proposed and self._checked_in_turn.get(call_id or "", digest) == digest:
            return position
        return self.seq

    def _decided(self, record: Record) -> None:
        facts = record.facts
        step = None
        if facts["verdict"] == "allow":
            step = Step(record)
            self.steps[step.id] = step
            self.history.by_tool.setdefault(step.tool, []).append(step)
            if record.row.payload is None:
                self.history.erased.add(step.tool)
        if (call_id := facts.get("call")) is not None:
            self.by_call[call_id] = step or self.by_call.get(call_id)
            if call_id in self._turn[1]:
                self._checked_in_turn.setdefault(call_id, facts.get("digest"))


def _words(said: Json) -> str:
    """What the user said as one text, though it came in parts or in a chat API's text blocks."""
    parts = said if isinstance(said, list) else [said]
    return "\n".join(map(str, leaves([part.get("text", part) if isinstance(part, dict) else part for part in parts])))
