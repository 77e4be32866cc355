"""One tool call from its check to its result, under one span.

Invariant: the record says what happened. A tool that has returned is never reported as failed or as not run, and a
call whose caller was cancelled during its check spends nothing.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

from opentelemetry import context, trace

from grbl_runtime.core import resuming
from grbl_runtime.core.checking import Check, delivered
from grbl_runtime.core.journal import MAX_NAME, Journal
from grbl_runtime.core.messages import Message, as_text
from grbl_runtime.core.nesting import Scope
from grbl_runtime.core.reading import Reading
from grbl_runtime.core.screening import Shown, Status, error_text, record_answer, record_result
from grbl_runtime.core.steps import Steps, arun_steps, run_steps, step
from grbl_runtime.errors import CallRefused, LedgerError, ToolFailed, UsageError
from grbl_runtime.records.conversation import CancelledRecord, DecisionRecord, InterruptionRecord, PausedRecord
from grbl_runtime.values import Decision, Json, Verdict

log = logging.getLogger("grbl_runtime")

Schema: TypeAlias = Mapping[str, Json] | None
Validator: TypeAlias = Callable[[Any], object] | None

_HELD = "Held for approval as {}: this call did not run. Tell the user."
_UNRECORDED = "Withheld: the call ran, so do not repeat it. The guard cannot use its ledger to record the result."
_STALE = (
    "The review does not cover this call: it has been used, or the principal, arguments or objections have changed."
)


class InvalidArguments(Exception):
    """A `validate` function raises this to refuse the call. Its text may quote only the model and the schema."""

    def __str__(self) -> str:
        return f"Invalid arguments: this call did not run. {self.args[0]}"


class Proceed(NamedTuple):
    """Run the tool with these arguments, and give what comes of it to `finish`."""

    args: Mapping[str, Json]
    decision: Decision


class Pause(NamedTuple):
    """Stop the run and show `question` to a person. Later, start the same call again with their review."""

    question: dict[str, Json]


class Refuse(NamedTuple):
    """Do not run the tool. Give the model `text` in place of a result."""

    text: str
    decision: Decision | None = None
    """None if no check was made: a review settled it, or the arguments were invalid."""


Start: TypeAlias = Proceed | Pause | Refuse


class GuardedCall:
    """Get it from `Run.tool_call`, and use it with `with` or `async with`: `start`, run the tool, then `finish`.

    An exception that leaves the block while the tool runs is recorded as the tool's error. If a result rule changes
    its text, ToolFailed is raised in its place. One of `signals`, or a cancellation, is recorded, but as no error.
    If the block just ends, the call stays open, and any process can finish it by its id.
    """

    span: trace.Span = trace.INVALID_SPAN
    running: Decision | None = None
    """The decision that allowed the call, from its start to its finish."""
    edited: dict[str, Json] | None = None
    """A reviewer's arguments, which have taken the place of the model's."""

    def __init__(
        self,
        chat: Journal,
        tool: str,
        call_id: str | None,
        *,
        reading: Reading | None = None,
        before: Iterable[partial[Any]] = (),
        can_pause: bool = False,
        signals: tuple[type[BaseException], ...] = (),
        how: str = resuming.REVIEW,
    ) -> None:
        self.tool, self.call_id, self.can_pause = tool, call_id, can_pause
        self._chat, self._reading, self._before, self._signals, self._how = chat, reading, before, signals, how
        self._scope = Scope()
        self._problem: str | None = None
        self._entered = False

    @property
    def note(self) -> str:
        """What goes before the result of an edited call, since the history keeps the model's own arguments."""
        return "" if self.edited is None else f"A reviewer changed the arguments to {as_text(self.edited)}.\n"

    def start(
        self,
        args: object,
        schema: Schema = None,
        *,
        resume: Iterable[object] | None = None,
        validate: Validator = None,
        retry: bool = False,
    ) -> Start:
        """Check the arguments that the tool would receive. With its JSON Schema, defaults need no voucher.

        `resume` holds people's reviews, if the call had paused. `validate` turns the model's arguments, or a
        reviewer's, into the tool's. An id that is running already makes a second call, unless this is a `retry`.
        """
        return run_steps(self.starting(args, schema, resume, validate, retry))

    async def astart(
        self,
        args: object,
        schema: Schema = None,
        *,
        resume: Iterable[object] | None = None,
        validate: Validator = None,
        retry: bool = False,
    ) -> Start:
        return await arun_steps(self.starting(args, schema, resume, validate, retry))

    def check(self, args: object, schema: Schema = None) -> Decision:
        """`start`, as a decision, for a call from `Conversation.guard`. Such a call never pauses."""
        if isinstance(start := self.start(args, schema), Pause) or start.decision is None:
            raise UsageError("This call has paused. Use `start`, which gives the question to ask.")
        return start.decision

    def finish(self, result: object, *, failed: bool = False, ends_run: bool = False) -> Shown:
        """Record the result, or an error that came back as a value. Returns what the model may see.

        With `ends_run` the result goes straight to the user, so answer rules apply as well. If the ledger cannot be
        written, the result is withheld: an exception would make the caller try again what has already been done.
        """
        return run_steps(self.finishing(result, failed, ends_run))

    async def afinish(self, result: object, *, failed: bool = False, ends_run: bool = False) -> Shown:
        return await arun_steps(self.finishing(result, failed, ends_run))

    # For adapters, whose framework may spread one call over several hooks

    def starting(
        self,
        args: object,
        schema: Schema = None,
        resume: Iterable[object] | None = None,
        validate: Validator = None,
        retry: bool = False,
    ) -> Steps[Start]:
        """What `start` does."""
        yield from self._before
        if resume is not None:
            if stopped := (yield from self.resume(resume)):
                return stopped
            args = args if self.edited is None else self.edited
        try:
            args = validate(args) if validate else args
        except InvalidArguments as error:
            self._chat.telemetry.failed(self.span, type(error).__qualname__)
            return self.refuse(str(error))
        check, decision = yield from delivered(partial(self._decide, schema, retry), args)
        if decision.verdict is not Verdict.ALLOW:
            return (yield from self._stopped(decision))
        self.running = decision
        if self._entered:
            self._scope.begin(self._chat, decision.args, exposed=check.exposed)
        return Proceed(decision.args, decision)

    def finishing(self, result: object, failed: bool = False, ends_run: bool = False) -> Steps[Shown]:
        """What `finish` does."""
        return self._finish(result, "tool_error" if failed else None, ends_run)

    def suspend(self) -> Steps[None]:
        """Say that an allowed call will go on elsewhere. Starting it again there is then no second call."""
        if self.running:
            yield from step(self._note, PausedRecord(decision=self.running.id))

    def last_hold(self) -> Steps[tuple[str | None, bool]]:
        """The latest capsule that held this call, if any, and whether its tool has since started and then paused."""
        holds, paused = yield from step(resuming.holds_of, self._chat, self.call_id or "")
        return next(reversed(holds), None), paused

    def resume(self, values: Iterable[object]) -> Steps[Pause | Refuse | None]:
        """The first half of `start`: file people's reviews. None means go on, with `edited` if it is set."""
        yield from self._before
        values = list(values)
        reviews = yield from resuming.file_reviews(self._chat, self.call_id or "", values)
        self.edited = self.edited if reviews.edited is None else reviews.edited
        if reviews.refusal:
            return self.refuse(reviews.refusal)
        if values and reviews.waiting:
            return (yield from self._hold(reviews.waiting, reviews.problem, Refuse(_HELD.format(reviews.waiting))))
        self._problem = _STALE if reviews.edited is None and any(value is not True for value in values) else None
        return None

    def foresee(self, args: object, schema: Schema = None) -> Steps[Pause | Refuse | None]:
        """Hold or deny the call now, if `start` would. None records nothing and authorises nothing."""
        yield from self._before
        span = self.span if self._entered else self._new_span()
        decision = yield from step(lambda args: self._new_check(args, schema, False).objection(span), args)
        if decision is None:
            return None  # A span that never ends is never sent, so the call has only the one that its start makes.
        if not self._entered:
            span.end()
        return (yield from self._stopped(decision))

    def decline(self, by: str | None = None, note: str = "") -> Steps[None]:
        """File the framework's own "no" against whatever holds this call."""
        return resuming.decline(self._chat, self.call_id or "", by, note)

    def reopen(self) -> Steps[bool]:
        """Take over the call with this id that was allowed elsewhere and has no result yet. False if there is none."""
        chat, key = self._chat, self._chat.call_key(self.call_id)
        ran = yield from step(chat.ledger.transact, lambda txn: chat.state(txn).by_call.get(key))
        if ran and not ran.ended and ran.tool == self.tool and self.call_id is not None:
            capsule = yield from step(chat.ledger.get, ran.id)
            args = capsule.call.args if isinstance(capsule, DecisionRecord) else {}
            self.running = Decision(ran.id, Verdict.ALLOW, ran.tool, args, (), Verdict.ALLOW)
        return self.running is not None

    def refuse(self, text: str, decision: Decision | None = None) -> Refuse:
        """A refusal that exposes nothing when it comes back. Its text must hold no outsider's words."""
        self._offer(text)
        return Refuse(text, decision)

    def __enter__(self) -> Self:
        self.span = self._new_span()
        self._token = context.attach(trace.set_span_in_context(self.span)) if self.span.is_recording() else None
        self._scope.__enter__()
        self._entered = True
        return self

    async def __aenter__(self) -> Self:
        return self.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, at: object) -> None:
        try:
            if error:
                run_steps(self._interrupted(error))
        finally:
            self._leave()

    async def __aexit__(self, kind: object, error: BaseException | None, at: object) -> None:
        try:
            if error:
                await arun_steps(self._interrupted(error))
        finally:
            self._leave()

    def _new_span(self) -> trace.Span:
        """Where the framework has its own span for this call, a second `execute_tool` would count it twice."""
        chat, tool = self._chat, str(self.tool)[:MAX_NAME]
        above = getattr(trace.get_current_span(), "attributes", None) or {}
        traced = (above.get("gen_ai.operation.name"), above.get("gen_ai.tool.name")) == ("execute_tool", tool)
        operation = "grbl.guard" if traced and "grbl.verdict" not in above else "execute_tool"
        return chat.telemetry.start(operation, tool, chat.stream, self.call_id)

    def _new_check(self, args: object, schema: Schema, retry: bool) -> Check:
        return Check(
            self._chat, self.tool, args, self.call_id, schema, resumes=retry, pauses=self.can_pause, run=self._reading
        )

    def _decide(self, schema: Schema, retry: bool, args: object) -> tuple[Check, Decision]:
        check = self._new_check(args, schema, retry)
        return check, check.run(self.span)

    def _stopped(self, decision: Decision) -> Steps[Pause | Refuse]:
        if decision.verdict is Verdict.ASK:
            return (yield from self._hold(decision.id, self._problem, Refuse(decision.message, decision)))
        return self.refuse(decision.message, decision)

    def _hold(self, id: str, problem: str | None, otherwise: Refuse) -> Steps[Pause | Refuse]:
        if not self.can_pause:
            return self.refuse(*otherwise)
        return Pause((yield from step(resuming.question, self._chat, id, problem, self._how)))

    def _finish(self, result: object, failure: str | None, ends_run: bool) -> Steps[Shown]:
        """`failure` is the type of an error."""
        chat = self._chat
        if not self.running:
            yield from self.reopen()
        decision, self.running = self.running, None
        if decision is None:
            raise UsageError("This call is not running: `start` must allow it first, and it finishes once.")
        if failure:
            chat.telemetry.failed(self.span, failure)

        def record(result: object) -> Shown:
            return record_result(chat, decision, result, bool(failure), self.span, self._reading)

        try:
            shown = yield from step(record, result)
            if ends_run:
                answer, _ = yield from step(record_answer, chat, shown.value)
                shown = shown if answer.status is Status.UNCHANGED else answer
        except LedgerError as error:
            log.error("Call %s ran, but its result is not on the record: %s", decision.id, error)
            return Shown(_UNRECORDED, Status.WITHHELD)
        if self.note and not ends_run:
            shown = shown._replace(note=self.note)
        if self._reading and not isinstance(shown.value, Iterator):  # Making text of that would use it up.
            self._offer(shown.text)
        return shown

    def _offer(self, text: str) -> None:
        if self._reading and self.call_id is not None:
            self._reading.offer(Message.result(self.call_id, text))

    def _interrupted(self, error: BaseException) -> Steps[None]:
        if isinstance(error, self._signals):
            yield from self.suspend()
        elif not isinstance(error, Exception):
            if self.running:
                yield from step(self._note, CancelledRecord(decision=self.running.id))
        elif self.running:
            shown = yield from self._finish(error_text(error), type(error).__qualname__, False)
            if shown.status is not Status.UNCHANGED:
                raise ToolFailed(shown.value) from None
        elif not isinstance(error, CallRefused):
            self._chat.telemetry.failed(self.span, type(error).__qualname__)

    def _note(self, record: InterruptionRecord) -> None:
        self._chat.ledger.transact(lambda txn: self._chat.add(txn, record))

    def _leave(self) -> None:
        self._scope.__exit__()
        if self._token is not None:
            context.detach(self._token)
        self.span.end()
