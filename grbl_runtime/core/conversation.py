"""Guarding a conversation one step at a time: what the model is shown, what it proposes, and how that went."""

from collections.abc import Iterable, Mapping

from opentelemetry.trace import INVALID_SPAN

from grbl_runtime.core.checking import Check, delivered
from grbl_runtime.core.events import Scored
from grbl_runtime.core.journal import Journal, Turn, label
from grbl_runtime.core.screening import error_text, record_answer, record_result
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.core.tool_call import GuardedCall
from grbl_runtime.errors import LedgerAltered, LedgerError, ResultNotRecorded, UsageError
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Transaction, offload
from grbl_runtime.records.conversation import OutcomeRecord
from grbl_runtime.values import Content, Decision, Json, Origin


class BaseConversation(Journal):
    """A `Conversation` without its memory. Every method commits before it returns, or raises LedgerError."""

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
        return self._check(tool, args, call_id, schema)[1]

    def record(self, decision: Decision, result: object = None, *, error: BaseException | str | None = None) -> Json:
        """Record an allowed call's result or error. Returns what the model may see: the same, unless a rule acts."""
        value = result if error is None else error_text(error)
        try:
            return record_result(self, decision, value, error is not None, INVALID_SPAN).value
        except LedgerAltered:
            raise
        except LedgerError as cause:
            raise ResultNotRecorded(
                f"The call ran, so do not repeat it, but its result is not recorded. {cause}"
            ) from cause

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
        turn = Turn(list(call_ids), model, tools, list(refs))
        self.ledger.transact(lambda txn: self.add_turn(txn, turn))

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
        record = OutcomeRecord(
            score=_fraction("score", score),
            evaluator=label("An evaluator", evaluator),
            severity=None if severity is None else _fraction("severity", severity),
            group=None if attempt_group is None else self.ledger.pseudonym("attempt group", str(attempt_group)),
            system={},
            **self.identity,
        )
        payload = masked(self.ledger, {"note": readable(note)})[1] if note else None

        def commit(txn: Transaction) -> OutcomeRecord:
            return self.add(txn, record.replace(system=self.state(txn).system), payload)

        outcome = self.ledger.transact(commit)
        self.telemetry.evaluated(self.stream, outcome.evaluator, outcome.score, outcome.system or self.office)
        self.tell(Scored(outcome.score, evaluator))

    async def acheck(
        self,
        tool: str,
        args: Mapping[str, object] | None = None,
        *,
        call_id: str | None = None,
        schema: Mapping[str, Json] | None = None,
    ) -> Decision:
        """`check`, without ever waiting on the event loop."""
        return (await arun_steps(delivered(self._check, tool, args, call_id, schema)))[1]

    async def arecord(
        self, decision: Decision, result: object = None, *, error: BaseException | str | None = None
    ) -> Json:
        """`record`, without ever waiting on the event loop."""
        return await offload(self.record, decision, result, error=error)

    # For adapters, and the runtime's other parts

    def guard(
        self, tool: str, call_id: str | None = None, *, pauses: tuple[type[BaseException], ...] = ()
    ) -> GuardedCall:
        """A context manager around one call outside any run. `pauses` are the exceptions that suspend its tool."""
        return GuardedCall(self, tool, call_id, signals=pauses)

    def screen(self, answer: object) -> tuple[Json, Decision]:
        """`answer`, with the decision about it."""
        shown, decision = record_answer(self, answer)
        return shown.value, decision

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

    def earlier_arguments(self, tools: Iterable[str]) -> list[Mapping[str, Json]]:
        """The arguments of each call of these tools that has been allowed."""
        by_tool = self.ledger.transact(lambda txn: self.state(txn).history.by_tool)
        return [step.args for tool in tools for step in by_tool.get(tool, ())]

    def imported_call(
        self, tool: str, args: object, *, call_id: str | None = None, schema: Mapping[str, Json] | None = None
    ) -> Decision:
        """Record a call that has run elsewhere. Its `verdict` is "allow", and `observed` is the constitution's."""
        return Check(self, tool, args, call_id, schema, imported=True).run(INVALID_SPAN)

    def _check(
        self, tool: str, args: object, call_id: str | None, schema: Mapping[str, Json] | None
    ) -> tuple[Check, Decision]:
        check = Check(self, tool, args, call_id, schema)
        span = self.telemetry.start("grbl.check", check.call.tool, self.stream, check.call.call_id)
        try:
            decision = check.run(span)
        except Exception as error:
            self.telemetry.failed(span, type(error).__qualname__)
            span.end()
            raise
        span.end()  # Not in a `finally`: an attempt that `offload` starts again leaves no span.
        return check, decision


def _fraction(name: str, value: float) -> float:
    try:
        if not isinstance(value, str | bytes) and 0 <= float(value) <= 1:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise UsageError(f"`{name}` must be a number from 0 to 1, not {value!r}.")
