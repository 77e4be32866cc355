"""What an agent can ask for over HTTP. Each request is a class, whose docstrings also make the OpenAPI document.

Invariant: no operation here reviews a held call, so whoever holds the agent's token cannot approve one.
"""

import asyncio
from typing import Any, ClassVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator

from grbl_runtime import Conversation, Runtime
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.holds import Status
from grbl_runtime.history.decisions import story
from grbl_runtime.ledger import offload
from grbl_runtime.records.conversation import DecisionRecord, Traffic
from grbl_runtime.values import Content, Decision, Origin, Verdict

MAX_WAIT = 300


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Done(Body):
    """It is on the record."""


class Checked(Body):
    """The decision about a call."""

    id: str
    """Give it as `decision` to /v1/record, or to /v1/wait."""
    verdict: Verdict
    """Run the tool only if this is "allow"."""
    reason: str
    message: str
    """What to give the model in place of a result, unless the call is allowed."""
    rules: tuple[str, ...]
    warnings: tuple[str, ...]


class Recorded(Body):
    """The result, after any rule has acted on it."""

    result: Any
    """Give the model this, and not the tool's own result or error."""


class Answered(Body):
    """The answer, after any rule has acted on it."""

    answer: Any
    """Show the user this, and not the model's own answer."""


class Waited(Body):
    """Where a held call stands."""

    status: Status
    """Unless it is still "waiting", check the same call again."""
    needs: dict[str, int]
    """How many more approvals each group must give."""


class Operation(Body):
    """What every request says about its conversation."""

    path: ClassVar[str]
    reply: ClassVar[type[Body]] = Done

    conversation: str
    """Your id for the thread of messages."""
    principal: str | None = None
    """Whom the agent acts for."""
    context: str | None = None
    """The kind of work."""
    attrs: dict[str, Any] | None = None
    """Anything else that rules read."""
    traffic: Traffic = "natural"
    """Mark tests as "probe", so that they never count as evidence about real use."""

    async def serve(self, grbl: Runtime) -> Body:
        return await offload(type(self).run, self, self.chat(grbl)) or Done()  # As an argument, its size is weighed.

    def run(self, chat: Conversation) -> Body | None:
        raise NotImplementedError

    def chat(self, grbl: Runtime) -> Conversation:
        return grbl.conversation(
            self.conversation, principal=self.principal, context=self.context, attrs=self.attrs, traffic=self.traffic
        )


class Message(Operation):
    message_id: str | None = None
    """If the same content comes again under the same id, it is recorded only once."""

    def note(self, chat: Conversation, origin: Origin, source: str, value: object) -> None:
        ref = None if self.message_id is None else ascii((origin.value, source, self.message_id, value))
        chat.record_content([Content(origin, source, value, ref)])


class AboutCall(Operation):
    decision: str
    """The `id` that /v1/check gave."""

    @field_validator("decision", mode="before")
    @classmethod
    def _id(cls, decision: object) -> object:
        return decision.get("id") if isinstance(decision, dict) else decision

    def decided(self, chat: Conversation) -> DecisionRecord:
        record = chat.ledger.get(self.decision)
        if not (isinstance(record, DecisionRecord) and record.stream == chat.stream):
            raise UsageError(f"This conversation has no call {self.decision}.")
        return record


class Instructed(Operation):
    """Note the system prompt."""

    path = "/v1/instructed"

    prompt: Any

    def run(self, chat: Conversation) -> None:
        chat.instructed(self.prompt)


class UserSaid(Message):
    """Note the principal's own words, which can vouch for arguments. Never send retrieved or model-written text."""

    path = "/v1/user_said"

    text: Any

    def run(self, chat: Conversation) -> None:
        self.note(chat, Origin.USER, "user", self.text)


class Saw(Message):
    """Note untrusted content that the application itself puts before the model."""

    path = "/v1/saw"

    content: Any = Field(validation_alias=AliasChoices("content", "text"))
    source: str = "application"
    """The name that explanations and `vouch.from` know it by."""

    def run(self, chat: Conversation) -> None:
        self.note(chat, Origin.UNTRUSTED, self.source, self.content)


class Turn(Operation):
    """Note a model's reply. Its calls are then judged by what the model had seen, and not by each other's results."""

    path = "/v1/turn"

    call_ids: list[str] = []
    model: str | None = None

    def run(self, chat: Conversation) -> None:
        chat.turn(self.call_ids, model=self.model)


class Check(Operation):
    """Decide a call. The decision is in the ledger before the reply is sent."""

    path, reply = "/v1/check", Checked

    tool: str
    args: Any = None
    """An object: the arguments exactly as the tool would get them."""
    call_id: str | None = None
    """Until its result is recorded, the same call under the same id gets the same decision and is charged once."""
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    """The JSON Schema of the arguments. With it, defaults and options need no voucher."""

    def run(self, chat: Conversation) -> Checked:
        decision = chat.check(self.tool, self.args, call_id=self.call_id, schema=self.json_schema)
        return Checked.model_validate(decision, from_attributes=True)


class Record(AboutCall):
    """Record an allowed call's result or error. A second request records nothing, and gets what is on the record."""

    path, reply = "/v1/record", Recorded

    result: Any = None
    error: str | None = None
    """The error's text, if the tool failed."""

    def run(self, chat: Conversation) -> Recorded:
        record = self.decided(chat)
        match (earlier := story(chat.ledger, record.id)).status:
            case "ok" | "error":
                return Recorded(result=earlier.result)
            case "withheld":
                return Recorded(result="Withheld: the call ran, but its result cannot be shown.")
        decision = Decision(record.id, record.verdict, record.tool, record.call.args, (), record.verdict)
        return Recorded(result=chat.record(decision, self.result, error=self.error))


class Wait(AboutCall):
    """Wait until a held call is approved, rejected or expired, or the time is up."""

    path, reply = "/v1/wait", Waited

    timeout: float = Field(30, ge=0, le=MAX_WAIT)
    """In seconds."""

    async def serve(self, grbl: Runtime) -> Waited:
        record = await asyncio.to_thread(self.decided, self.chat(grbl))
        call = await grbl.await_for(record.id, timeout=self.timeout)
        return Waited(status=call.status, needs=call.needs)


class Abandon(AboutCall):
    """Take a held call out of the reviewers' queue, because the agent will not make it after all."""

    path = "/v1/abandon"

    def run(self, chat: Conversation) -> None:
        chat.runtime.abandon(self.decided(chat).id)


class Answer(Operation):
    """Record the model's answer, and apply the answer rules to it."""

    path, reply = "/v1/answer", Answered

    text: Any = Field(validation_alias=AliasChoices("text", "answer"))

    def run(self, chat: Conversation) -> Answered:
        return Answered(answer=chat.answer(self.text))


class Outcome(Operation):
    """Record how well the conversation went."""

    path = "/v1/outcome"

    score: float
    """From 0 to 1."""
    evaluator: str
    severity: float | None = None
    """From 0 to 1: how much a failure weighs."""
    attempt_group: str | None = None
    """Shared by the conversations that try the same task."""
    note: str = ""

    async def serve(self, grbl: Runtime) -> Body:
        given = self.model_dump(exclude=set(Operation.model_fields))
        await asyncio.to_thread(self.chat(grbl).outcome, **given)  # It makes several commits.
        return Done()


OPERATIONS: list[type[Operation]] = [Instructed, UserSaid, Saw, Turn, Check, Record, Wait, Abandon, Answer, Outcome]
