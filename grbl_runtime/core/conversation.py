"""The Conversation class."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from opentelemetry.trace import INVALID_SPAN

from grbl_runtime.core.checking import MAX_NAME, Check, call_key
from grbl_runtime.core.guarded import GuardedCall
from grbl_runtime.core.screening import error_text, record_answer, record_result
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.inputs import Unreadable, exact, readable
from grbl_runtime.guards.origin.trust import label_content
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.ledger import Ledger, Record, Sandbox, Transaction, offload
from grbl_runtime.records.conversation import OpenedRecord, Traffic
from grbl_runtime.telemetry import SILENT, Telemetry
from grbl_runtime.values import Content, Decision, Json, Origin, Verdict

if TYPE_CHECKING:
    from grbl_runtime.core.runtime import Runtime
    from grbl_runtime.memory import Memory

R = TypeVar("R", bound=Record)


class Conversation:
    """One thread of messages, as one principal takes part in it. Get it from `Runtime.conversation`.

    It is a cheap handle: the state is in the ledger, so any thread or process may hold one for the same id. Every
    method commits before it returns, and raises LedgerError if it cannot.
    """

    def __init__(
        self,
        runtime: Runtime,
        id: str,
        principal: str | None,
        context: str | None,
        attrs: Mapping[str, object] | None,
        traffic: Traffic,
    ) -> None:
        self.runtime = runtime
        self.ledger: Ledger = runtime.ledger
        self.telemetry: Telemetry = runtime.telemetry
        self.id = _label("A conversation's id", id, 1000)
        self.principal: str | None = None if principal is None else _label("A principal", principal, 1000)
        self.context: str | None = None if context is None else _label("A context", context, MAX_NAME)
        try:
            self.attrs: dict[str, Json] = exact(dict(attrs)) if attrs else {}
        except Unreadable as error:
            raise UsageError(f"`attrs` {error}.") from None
        if traffic not in ("natural", "probe", "imported"):
            raise UsageError("`traffic` must be natural, probe or imported.")
        self.traffic = traffic
        self.stream: str = f"{runtime.name}/conversation/{self.ledger.pseudonym('conversation', self.id)}"
        self.identity: dict[str, Json] = {} if self.context is None else {"context": self.context}
        """The facts that say whom a record is about."""
        who: dict[str, Json] = {"attrs": self.attrs} if self.attrs else {}
        if self.principal is not None:
            self.identity["principal"] = self.ledger.pseudonym("principal", self.principal)
            who["principal"] = self.principal
        self.details = b"," + masked(self.ledger, who)[1][1:-1] if who else b""
        """The same for a payload: members to splice into its JSON object."""
        self.office: dict[str, Json] = {}
        """Set by a succession: the `model`, `office` and `probability` that the next turns are served under."""

    # What the model is shown

    def user_said(self, text: object) -> None:
        """Note the principal's own words. Values in them can vouch."""
        self.record_content([Content(Origin.USER, "user", text)])

    def saw(self, content: object, *, source: str = "application") -> None:
        """Note untrusted content that the application itself puts before the model. It exposes the conversation."""
        self.record_content([Content(Origin.UNTRUSTED, source, content)])

    def instructed(self, prompt: str) -> None:
        """Note the system prompt. Unless the constitution says `prompt: trusted`, it exposes the conversation."""
        self.record_content([Content(Origin.OPERATOR, "operator", prompt, f"prompt\n{prompt}")])

    @property
    def exposed(self) -> bool:
        """Whether the model has seen anything untrusted."""
        return self.ledger.transact(lambda txn: self.state(txn).trust.exposure is not None)

    # What the model proposes

    def check(
        self,
        tool: str,
        args: Mapping[str, object] | None = None,
        *,
        call_id: str | None = None,
        schema: Mapping[str, Json] | None = None,
    ) -> Decision:
        """Decide a call, and commit its capsule. Run the tool only if the verdict is "allow".

        Checking the same `call_id` and arguments again gives the same decision, at no second charge, until its result
        is recorded. `schema`, the JSON Schema of the arguments, lets defaults pass without a voucher.
        """
        check = Check(self, tool, args, call_id, schema)
        span = self.telemetry.start("grbl.check", check.call.tool, self.stream, check.call.call_id)
        if span is INVALID_SPAN:
            return check.run(span)
        try:
            decision = check.run(span)
        except Exception as error:
            self.telemetry.failed(span, type(error).__qualname__)
            span.end()
            raise
        span.end()  # Not in a `finally`: an attempt that `offload` starts again leaves no span.
        return decision

    def record(self, decision: Decision, result: object = None, *, error: BaseException | str | None = None) -> Json:
        """Record an allowed call's result or error. Returns what the model may see: the same, unless a rule acts."""
        failed = error is not None
        return record_result(self, decision, result if error is None else error_text(error), failed, INVALID_SPAN)

    def answer(self, answer: object) -> Json:
        """Record the model's answer. Returns what the user may see: `answer` unless a rule changed it."""
        return self.screen(answer)[0]

    def turn(
        self,
        call_ids: Iterable[str] = (),
        *,
        model: str | None = None,
        tools: str | None = None,
        refs: Iterable[str] = (),
    ) -> None:
        """Note a model's reply as soon as it arrives. Its calls are then judged by what the model had seen so far.

        `model` names the model, and `tools` is any text that changes when the tool definitions do. Capsules carry both.
        """
        system = {"model": model, "tools": tools and self.ledger.pseudonym("tools", tools), **self.office}
        facts: dict[str, Json] = {"calls": [call_key(self, call_id) for call_id in call_ids]}
        facts["refs"] = [self.ledger.pseudonym("ref", ref) for ref in refs]

        def commit(txn: Transaction) -> None:
            constitution, state = self.runtime.policy.rulebook(txn).constitution, self.state(txn)
            known = system | {
                "prompt": state.prompt,
                "prompt_version": constitution.prompt_version,
                "evaluators": self.runtime.evaluators_hash,
            }
            versions = {key: value for key, value in known.items() if value is not None}
            self.append(txn, "turn", facts | {"system": versions}, tag=None if versions == state.system else "system")

        self.ledger.transact(commit)

    def outcome(
        self,
        score: float,
        *,
        evaluator: str,
        severity: float | None = None,
        attempt_group: str | None = None,
        note: str = "",
    ) -> None:
        """Record how well the conversation went, from 0 to 1.

        `severity`, from 0 to 1, weighs a failure. Conversations that try the same task share an `attempt_group`.
        """
        facts: dict[str, Json] = {"score": _fraction("score", score), "evaluator": _label("An evaluator", evaluator)}
        if severity is not None:
            facts["severity"] = _fraction("severity", severity)
        if attempt_group is not None:
            facts["group"] = self.ledger.pseudonym("attempt group", str(attempt_group))
        payload = masked(self.ledger, {"note": readable(note)})[1] if note else None

        def commit(txn: Transaction) -> None:
            self.append(txn, "outcome", facts | self.identity | {"system": self.state(txn).system}, payload)

        self.ledger.transact(commit)
        self.runtime._scored(self, facts["score"], evaluator)
        self.memory.settle(facts["score"])

    @cached_property
    def memory(self) -> Memory:
        """The principal's long-term memory. With no principal, it lasts for this conversation."""
        from grbl_runtime.memory import Memory

        return Memory(self)

    async def acheck(
        self,
        tool: str,
        args: Mapping[str, object] | None = None,
        *,
        call_id: str | None = None,
        schema: Mapping[str, Json] | None = None,
    ) -> Decision:
        """`check`, without ever waiting on the event loop."""
        return await offload(self.check, tool, args, call_id=call_id, schema=schema)

    async def arecord(
        self, decision: Decision, result: object = None, *, error: BaseException | str | None = None
    ) -> Json:
        """`record`, without ever waiting on the event loop."""
        return await offload(self.record, decision, result, error=error)

    # For adapters, and the runtime's other parts

    def guard(
        self, tool: str, call_id: str | None = None, *, pauses: tuple[type[BaseException], ...] = ()
    ) -> GuardedCall:
        """A context manager around one tool call. `pauses` are the framework's signals to suspend a run."""
        return GuardedCall(self, tool, call_id, pauses)

    def screen(self, answer: object) -> tuple[Json, Decision]:
        """`answer`, with the decision about it."""
        shown, decision = record_answer(self, answer)
        if decision.verdict is Verdict.DENY:
            self.runtime._refused(self, decision)
        return shown, decision

    def record_content(self, contents: Iterable[Content]) -> None:
        """Record content in one transaction, except what has been met before under its `ref`."""
        items = list(contents)

        def commit(txn: Transaction) -> None:
            met: set[str | None] = set()
            for content in items:
                if content.ref is None or (content.ref not in met and not self.has_met(txn, content.ref)):
                    self.append_content(txn, content)
                    met.add(content.ref)

        self.ledger.transact(commit)

    def has_met(self, txn: Transaction, ref: str) -> bool:
        """Whether content or a model's reply was recorded under this `ref`."""
        return self.ledger.pseudonym("ref", ref) in self.state(txn).refs

    def imported_call(
        self,
        tool: str,
        args: object,
        *,
        call_id: str | None = None,
        ran: bool = True,
        schema: Mapping[str, Json] | None = None,
    ) -> Decision:
        """Record a call that was made elsewhere. `verdict` says whether it `ran`; `observed` is the constitution's."""
        return Check(self, tool, args, call_id, schema, ran=ran).run(INVALID_SPAN)

    def fork(self) -> Conversation:
        """This conversation as it stands now, in a sandbox: it decides the same, and keeps and sends nothing."""
        fork = copy(self)
        fork.ledger, fork.telemetry, fork.office = Sandbox(self.ledger), SILENT, {}
        vars(fork).pop("memory", None)
        return fork

    def state(self, txn: Transaction) -> ConversationState:
        return txn.read(ConversationState, self.stream)

    def add(
        self, txn: Transaction, record: R, payload: dict[str, Json] | bytes | None = None, *, tag: str | None = None
    ) -> R:
        """`Transaction.add` on this conversation's stream."""
        return txn.add(self._opened(txn), record, payload, tag=tag)

    def append(
        self,
        txn: Transaction,
        kind: str,
        facts: dict[str, Json],
        payload: dict[str, Json] | bytes | None = None,
        *,
        tag: str | None = "",
    ) -> Record:
        """Going away: use `add`."""
        return txn.append(self._opened(txn), kind, facts, payload, tag=tag)

    def _opened(self, txn: Transaction) -> ConversationState:
        state = txn.read(ConversationState, self.stream)
        if not state.seq and state not in txn.heads:
            opening = b'{"conversation":%b%b}' % (masked(self.ledger, self.id)[1], self.details)
            txn.add(state, OpenedRecord(traffic=self.traffic, **self.identity), opening)
        return state

    def append_content(self, txn: Transaction, content: Content, facts: Mapping[str, Json] | None = None) -> Record:
        """Append a `content` record, with any further `facts`."""
        origin, source, value, ref = content
        extra = {**self.identity, **(facts or {})}
        # A prompt that was put together after an untrusted memory was recalled may hold it.
        if source == "operator" and (
            self.runtime.policy.rulebook(txn).constitution.prompt != "trusted"
            or "untrusted-recall" in self.state(txn).latest
        ):
            origin, source = Origin.UNTRUSTED, "system prompt"
        try:
            value = readable(value)
        except Unreadable as error:
            # The model may see it all the same, so it counts, and what was not read cannot vouch.
            origin, value = Origin.UNTRUSTED, f"(not stored: it {error})"
        if ref is not None:
            extra["refs"] = [self.ledger.pseudonym("ref", ref)]
        payload = b'{"value":%b}' % masked(self.ledger, value)[1]
        labels = label_content(origin, _label("A source", source), value)
        return self.append(txn, "content", extra | labels, payload, tag="screened" if "rules" in extra else None)


def _label(what: str, value: object, longest: int = MAX_NAME) -> str:
    text = "" if value is None or isinstance(value, bool | bytes | Mapping | list) else str(value)
    if not (0 < len(text) <= longest and (text.isprintable() or ("\0" not in text and readable(text) == text))):
        raise UsageError(f"{what} must be text of 1 to {longest} characters.")
    return text


def _fraction(name: str, value: float) -> float:
    try:
        if not isinstance(value, str | bytes) and 0 <= float(value) <= 1:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise UsageError(f"`{name}` must be a number from 0 to 1, not {value!r}.")
