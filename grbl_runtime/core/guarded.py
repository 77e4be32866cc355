"""One tool call from check to result, under one span. Every adapter runs its tools through this."""

from __future__ import annotations

from collections.abc import Mapping
from types import TracebackType
from typing import Self

from opentelemetry import context, trace

from grbl_runtime.core.checking import MAX_NAME, Check
from grbl_runtime.core.journal import Journal
from grbl_runtime.core.screening import error_text, record_result
from grbl_runtime.errors import CallRefused, ToolFailed, UsageError
from grbl_runtime.ledger import offload
from grbl_runtime.values import Decision, Json, Verdict


class GuardedCall:
    """Use with `with` or `async with`: `check` the final arguments, run the tool if allowed, then `finish`.

    An exception that leaves the block after an allowed check is recorded as the tool's error. If a result rule changes
    its text, ToolFailed is raised in its place. One of `pauses`, or a cancellation, is recorded, but as no error.

    Unlike `Conversation.check`, a repeated call id is a second call, unless the first one paused.
    """

    def __init__(self, chat: Journal, tool: str, call_id: str | None, pauses: tuple[type[BaseException], ...]) -> None:
        self._chat, self._tool, self._call_id, self._pauses = chat, tool, call_id, pauses
        self._running: Decision | None = None

    def check(self, args: object, schema: Mapping[str, Json] | None = None) -> Decision:
        """Decide. It may be called again, say after a person has answered an `ask`."""
        decision = Check(self._chat, self._tool, args, self._call_id, schema, resumes=False).run(self.span)
        self._running = decision if decision.verdict is Verdict.ALLOW else None
        return decision

    def preview(self, args: object, schema: Mapping[str, Json] | None = None) -> Verdict:
        """What `check` would say now, for a framework that asks whether to pause before it starts on a call."""
        return Check(self._chat, self._tool, args, self._call_id, schema, resumes=False).preview()

    def finish(self, result: object, *, failed: bool = False) -> Json:
        """Record the result, or with `failed` an error that came back as a value. Returns what the model may see."""
        if self._running is None:
            raise UsageError("This call is not running: `check` must allow it first, and it finishes once.")
        shown = record_result(self._chat, self._running, result, failed, self.span).value
        self._running = None
        if failed:
            self._chat.telemetry.failed(self.span, "tool_error")
        return shown

    async def acheck(self, args: object, schema: Mapping[str, Json] | None = None) -> Decision:
        return await offload(self.check, args, schema)

    async def afinish(self, result: object, *, failed: bool = False) -> Json:
        return await offload(self.finish, result, failed=failed)

    def __enter__(self) -> Self:
        chat = self._chat
        self.span = chat.telemetry.start("execute_tool", str(self._tool)[:MAX_NAME], chat.stream, self._call_id)
        self._token = context.attach(trace.set_span_in_context(self.span)) if self.span.is_recording() else None
        return self

    async def __aenter__(self) -> Self:
        return self.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if error:
                self._interrupted(error)
        finally:
            self._end()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if error:
                await offload(self._interrupted, error)
        finally:
            self._end()

    def _interrupted(self, error: BaseException) -> None:
        chat, running = self._chat, self._running
        if isinstance(error, self._pauses) or not isinstance(error, Exception):
            if running:
                kind = "paused" if isinstance(error, self._pauses) else "cancelled"
                chat.ledger.transact(lambda txn: chat.append(txn, kind, {"decision": running.id}, tag=None))
        elif running or not isinstance(error, CallRefused):
            chat.telemetry.failed(self.span, type(error).__qualname__)
            text = error_text(error)
            if running and (shown := record_result(chat, running, text, True, self.span).value) is not text:
                raise ToolFailed(shown) from None

    def _end(self) -> None:
        if self._token is not None:
            context.detach(self._token)
        self.span.end()
