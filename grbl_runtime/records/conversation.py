"""The records of a conversation's stream, `AGENT/conversation/PSEUDONYM`."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from msgspec import Struct, field

from grbl_runtime.records.base import Record
from grbl_runtime.values import Action, Call, Finding, Json, Origin, Verdict

Traffic: TypeAlias = Literal["natural", "probe", "imported"]


class ConversationRecord(Record, kw_only=True):
    """Most kinds say whom they are about."""

    family = "conversation"

    principal: str | None = None
    """A pseudonym."""
    context: str | None = None


class OpenedRecord(ConversationRecord, kw_only=True):
    """The start of a conversation. The payload has its `conversation` id, `principal` and `attrs`."""

    kind, indexed = "opened", True

    traffic: Traffic


class ShownRecord(ConversationRecord, kw_only=True):
    """Something that was put before the model: content, or a tool's result."""

    source: str
    """A tool's name, "user", "operator", "memory", or "application" for content that has a `label`."""
    exposes: bool = False
    """Some of it is untrusted."""
    trust: Literal["all", "part"] | None = None
    """How much of it can vouch."""
    secret: bool = False
    rests_on: list[str] = []
    """If it came from memory, the grants of trust that the memory rested on."""
    rules: dict[str, Action] = {}
    """What each rule that matched it did."""

    @property
    def tag(self) -> str | None:
        return "screened" if self.rules else None

    @property
    def label(self) -> str:
        """What to call its source. The application's own name for it may be personal, so that is in the payload."""
        return str(self.payload.get("source", self.source)) if self.source == "application" else self.source


class ContentRecord(ShownRecord, kw_only=True):
    """What the model was given, other than a checked tool's result. The payload has its `value`."""

    kind = "content"

    origin: Origin
    refs: list[str] = []
    """Keyed digests by which the same content is recognised when it comes again."""
    item: str | None = None
    """The memory that it was recalled from."""
    conversations: list[str] = []
    """The conversation that wrote that memory, so that this copy is erased with it."""
    whole: bool = False
    """Its texts vouch only as wholes, and not word by word."""
    withdraws: list[str] = []
    """Earlier records that stop vouching, because a memory was revoked."""


class ResultRecord(ShownRecord, kw_only=True):
    """What a tool returned. The payload has the `result`, and its `trusted` parts if only some are."""

    kind = "result"

    decision: str
    status: Literal["ok", "error", "withheld"]
    written_by: str | None = None
    """The call whose untrusted write to a store it may have read."""


class TurnRecord(ConversationRecord, kw_only=True):
    """A reply of the model. Its writer tags it "system" if `system` changed."""

    kind = "turn"

    calls: list[str]
    refs: list[str] = []
    system: dict[str, Json]
    """The versions of the model, prompt, tools and evaluators, and the model's office."""


class ExposedBy(Struct, frozen=True, gc=False):
    """The first untrusted thing that the model saw."""

    record: str
    source: str


@dataclass(frozen=True)
class Quorum:
    """How many members of a group must approve a held call."""

    group: str
    quorum: int
    authenticated: bool
    """Only reviewers who signed in count."""


class DecisionRecord(ConversationRecord, kw_only=True):
    """A checked call, also called its capsule. The payload has `args`, `findings`, `vouchers`, `principal`, `attrs`."""

    kind = "decision"

    tool: str
    effect: str
    verdict: Verdict
    observed: Verdict | None = None
    """The verdict with everything enforced. None if nothing objected."""
    rules: dict[str, Action] = {}
    """What each rule that objected asked for."""
    constitution: str
    """The hash of the text in force."""
    seen: int
    """The last position in the conversation that the model had seen."""
    read: dict[str, int]
    """Where each other stream that the decision read then ended."""
    system: dict[str, Json] = {}
    """As in the latest turn."""
    schema: str | None = None
    """The digest of the tool's schema, which is in the payload of the conversation's first call with that digest.
    Empty if the call came with no schema, and None if that is not known, as in format 1."""
    call_id: str | None = field(default=None, name="call")
    digest: str | None = None
    """What an approval is bound to."""
    exposed: ExposedBy | None = None
    unvouched: bool = False
    """An outsider may have chosen some argument."""
    imported: bool = False
    """The call was made elsewhere, and `verdict` only says whether it ran there."""
    trace: str | None = None
    span: str | None = None

    objections: list[str] = []
    """For a held call, what its reviewer is shown."""
    self_approval: bool = False
    """The principal may approve this held call."""
    approvers: list[Quorum] = []
    """The groups that must approve this held call."""
    pauses: bool = False
    """The agent's run is suspended on this held call."""
    announce: bool = False
    """A webhook is to be told about this held call."""
    expires: float = 0
    """When a held call stops waiting."""
    approval: str | None = None
    """The held call whose approval let this one run."""
    closes: list[str] | None = None
    """The held calls that stop waiting because this one runs."""

    @property
    def tag(self) -> str | None:
        if self.closes is not None:
            return "released"
        if self.observed is None:
            return None
        if self.observed is Verdict.ALLOW:
            return "warn"
        return (self.verdict if self.verdict is Verdict.ASK else self.observed).value

    @property
    def call(self) -> Call:
        """The call as it was stored, with credentials masked. It has no arguments once the record is erased."""
        payload = self.payload
        who = payload.get("principal"), self.context, payload.get("attrs", {})
        return Call(self.tool, payload.get("args", {}), *who, self.call_id, self.stream)

    @property
    def findings(self) -> list[Finding]:
        """Empty once the record is erased."""
        return [Finding(**finding) for finding in self.payload.get("findings", ())]


class ReviewRecord(ConversationRecord, kw_only=True):
    """A person's answer to a held call. The payload has `by`, `note`, and any `message` for the model."""

    kind = "review"

    decision: str
    status: Literal["approved", "rejected", "partial"]
    """An approval is "partial" if the call needs more of them."""
    by: str
    """A pseudonym."""
    authenticated: bool = False
    """The reviewer signed in. Otherwise the name was only given."""
    person: str | None = None
    """For a quorum: a pseudonym that all spellings of the reviewer's name share."""
    groups: list[str] = []
    """For a quorum: the groups that this approval counts for."""
    teach: Literal["none", "conversation", "principal"] = "none"
    """How far this reviewer is willing to let the approval teach."""
    tool: str
    expires: float

    @property
    def tag(self) -> str:
        return "partial" if self.status == "partial" else self.kind


class AbandonedRecord(ConversationRecord, kw_only=True):
    """A held call stopped waiting, because its conversation went on without it."""

    kind, indexed = "abandoned", True

    decision: str


class InterruptionRecord(ConversationRecord, kw_only=True):
    """Something that happened to an allowed call before it had a result."""

    decision: str


class PausedRecord(InterruptionRecord):
    """The framework suspended the call."""

    kind = "paused"


class ResumedRecord(InterruptionRecord, kw_only=True):
    """A suspended or unstarted call went on."""

    kind = "resumed"

    call_id: str | None = field(default=None, name="call")
    """Its new id, if an unstarted call was proposed again."""


class CancelledRecord(InterruptionRecord, kw_only=True):
    """The call was cut off."""

    kind = "cancelled"

    unstarted: str | None = None
    """The call's digest, if its caller was gone before it was allowed. The same call may then take its place."""
    expires: float = 0
    """When that stops being possible."""


class AnswerRecord(ConversationRecord, kw_only=True):
    """What the user was shown. The payload has the `answer`."""

    kind = "answer"

    verdict: Verdict
    constitution: str
    rules: dict[str, Action] = {}

    @property
    def tag(self) -> str | None:
        return "screened" if self.rules else None


class OutcomeRecord(ConversationRecord, kw_only=True):
    """How well the conversation went. The payload may have a `note`."""

    kind, indexed = "outcome", True

    score: float
    evaluator: str
    severity: float | None = None
    group: str | None = None
    """A pseudonym shared by the conversations that try the same task."""
    system: dict[str, Json]


class ImportedRecord(ConversationRecord):
    """The end of an imported transcript."""

    kind = "imported"
