"""Which parts of a run's history the guard can account for.

Invariant: a part is accounted for only if this run's guard passed it on, or the framework wrote it from nothing but the
model's own words. What the caller hands in is judged first, before either can apply.
"""

from collections.abc import Iterable
from typing import Any

from pydantic_ai.messages import ModelMessage, SystemPromptPart, ToolCallPart, ToolReturnPart

from grbl_runtime.adapters.common.validation import only_echoes
from grbl_runtime.adapters.pydantic_ai.internals import Context, inside_a_tool
from grbl_runtime.adapters.pydantic_ai.messages import (
    Part,
    latest_results,
    parts_of,
    translate,
    user_message,
    without_files,
)
from grbl_runtime.core.messages import Message, as_text
from grbl_runtime.core.screening import Status
from grbl_runtime.core.steps import Steps
from grbl_runtime.runtime import Run


class History:
    """One run's messages, in the core's terms."""

    def __init__(self, run: Run, ctx: Context) -> None:
        self._run = run
        # Taken now, before another capability's hook can add to the history.
        self._given = list(filter(None, map(translate, parts_of(ctx.messages))))
        if ctx.prompt is not None:
            self._given.append(user_message(ctx.prompt))
        self._from_caller = not inside_a_tool()
        self._translated: dict[int, tuple[Part, object, Message | None]] = {}
        """Parts that need no second look. Each is kept, so that its id is not used again."""
        self.with_result = {part.tool_call_id for part in latest_results(ctx.messages)}
        """The calls whose results were handed in, or came through the guard."""

    def begin(self) -> Steps[None]:
        """Record the run's input. Under any agent's tool, it was a model that wrote it."""
        return self._run.hear(self._given) if self._from_caller else self._run.read(self._given)

    def prompts(self, messages: list[ModelMessage]) -> Steps[None]:
        """Record the agent's own system prompts. Call it at a run's first request, before any history processor."""
        for part in parts_of(messages):
            if isinstance(part, SystemPromptPart):
                yield from self._instructed(translate(part))

    def arrivals(self, messages: list[ModelMessage]) -> Steps[None]:
        """Record what the application itself gave for the last reply's calls: a denial, or a deferred result."""
        for part in latest_results(messages):
            if part.tool_call_id not in self.with_result:
                self.with_result.add(part.tool_call_id)
                if (yield from self._arrived(part)) and (message := translate(part)):
                    self._run.passed_on(message)

    def translated(self, messages: Iterable[ModelMessage]) -> Steps[list[Message]]:
        """Every part that holds somebody's words. Instructions among them are recorded as prompts on the way."""
        translated = []
        for part in parts_of(messages):
            words = part.args if isinstance(part, ToolCallPart) else getattr(part, "content", None)
            if (last := self._translated.get(id(part))) and last[1] is words:
                message = last[2]
            else:
                message = translate(part)
                if part.part_kind in ("instruction-delta", "instruction-baseline"):
                    yield from self._instructed(message)
                elif message and self._echoes(part):
                    self._run.passed_on(message)
                # A structured result is read again each time, since a hook may have added to it in place.
                if type(words) is str or isinstance(part, ToolCallPart):
                    self._translated[id(part)] = part, words, message
            if message:
                translated.append(message)
        return translated

    def _instructed(self, message: Message | None) -> Steps[None]:
        if message and not self._run.knows(message):
            yield from self._run.read((), message.text)
            self._run.passed_on(message)

    def _arrived(self, part: ToolReturnPart) -> Steps[bool]:
        """Whether all of it is now on the record."""
        call = self._run.tool_call(part.tool_name, part.tool_call_id)
        if part.outcome == "denied":
            yield from call.decline(part.answered_by, str(part.content))
            return True
        if not (translate(part) and (yield from call.reopen())):
            return False
        value, files = without_files(part.content)
        failed = part.outcome != "success"
        shown = yield from call.finishing(as_text(value) if failed else value, failed)
        if shown.status is Status.UNCHANGED:
            return not files
        part.content, part.metadata = shown.value, None
        return True

    def _echoes(self, part: Any) -> bool:
        """Whether the framework wrote this part about the model's own mistake, or in place of a missing result."""
        if part.part_kind not in ("tool-return", "retry-feedback"):
            return False
        if part.retry is None:
            return bool(part.outcome in ("skipped", "interrupted"))
        if part.part_kind == "tool-return" and not self._run.proposed(part.tool_call_id):
            return False
        if part.retry.cause == "validation_error":
            return isinstance(part.content, list) and only_echoes(part.content)
        return bool(part.retry.cause != "model_retry")
