"""Keeping the ledger level with what one run's model reads.

Invariant: a part is accounted for only if this run's guard passed it on, or the framework wrote it from nothing but the
model's own words. What the caller hands in is judged first, before either can apply.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pydantic_ai.messages import ModelMessage, SystemPromptPart, ToolCallPart, ToolReturnPart

from grbl_runtime.adapters.common import Message, catch_up, marks
from grbl_runtime.adapters.common.approvals import decline, paused_call
from grbl_runtime.adapters.common.history import only_echoes
from grbl_runtime.adapters.common.texts import as_text
from grbl_runtime.adapters.pydantic_ai.internals import Context, inside_a_tool
from grbl_runtime.adapters.pydantic_ai.messages import (
    Part,
    latest_results,
    parts_of,
    translate,
    user_message,
    without_files,
)
from grbl_runtime.ledger import offload
from grbl_runtime.values import Decision

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation
    from grbl_runtime.guards.rules.rulebook import Rulebook


class Reading:
    """One run's account of its messages. Each is shown to the ledger once."""

    def __init__(self, chat: Conversation, ctx: Context) -> None:
        self.chat = chat
        # Taken now, before another capability's hook can add to the history.
        self._given = list(filter(None, map(translate, parts_of(ctx.messages))))
        if ctx.prompt is not None:
            self._given.append(user_message(ctx.prompt))
        self._from_caller = not inside_a_tool()
        self._known: set[Message] = set(self._given)
        self._unchanged: dict[int, tuple[Part, object]] = {}
        """Known parts that need no second look. Each is kept, so that its id is not used again."""
        self._refs: list[str] = []
        self._prompts: set[str] = set()
        self._proposed: set[str] = set()
        self._answered = {part.tool_call_id for part in latest_results(ctx.messages)}

    async def begin(self) -> None:
        """Record the run's input. Under any agent's tool, it was a model that wrote it."""
        await offload(catch_up, self.chat, self._given, from_caller=self._from_caller)

    def passed_on(self, message: Message | None) -> None:
        """Note a reply, a result or a refusal that is on the record already."""
        if message and message not in self._known:
            self._known.add(message)
            self._refs.append(message.ref)

    def answered(self, call_id: str) -> None:
        """Note that this call's result came through the guard."""
        self._answered.add(call_id)

    async def prompted(self, messages: list[ModelMessage]) -> None:
        """Record the agent's own system prompts. Call it at a run's first request, before any history processor."""
        for part in parts_of(messages):
            if isinstance(part, SystemPromptPart):
                await self._instructed(translate(part))

    async def arrivals(self, messages: list[ModelMessage]) -> None:
        """Record what the application itself answered to the last reply's calls: a denial, or a deferred result."""
        for part in latest_results(messages):
            if part.tool_call_id in self._answered:
                continue
            self._answered.add(part.tool_call_id)
            if part.outcome == "denied":
                await asyncio.to_thread(decline, self.chat, part.tool_call_id, part.answered_by, str(part.content))
                self.passed_on(translate(part))
            elif translate(part) and (decision := await asyncio.to_thread(paused_call, self.chat, part.tool_call_id)):
                await self._deferred(decision, part)

    async def read(self, messages: Iterable[ModelMessage], prompt: str = "") -> Rulebook:
        """Record whatever is new in a request."""
        new = await self._new(parts_of(messages))
        fresh = prompt if prompt not in self._prompts else None
        rulebook, _ = await offload(catch_up, self.chat, new, prompt=fresh)
        self._known.update(new)
        self._prompts.add(prompt)
        return rulebook

    async def reread(self, messages: Iterable[ModelMessage], prompt: str = "") -> None:
        """The same, at no cost to the ledger if nothing is new."""
        if (prompt and prompt not in self._prompts) or await self._new(parts_of(messages)):
            await self.read(messages, prompt)

    async def turn(self, reply: Iterable[Part], calls: list[str], model: str, tools: str) -> None:
        """Record a reply, and with it all that was passed on since the last one."""
        for part in reply:
            self.passed_on(translate(part))
        self._proposed.update(calls)
        self._answered.difference_update(calls)  # Some providers use an id again.
        refs, self._refs = self._refs, []
        await offload(self.chat.turn, calls, model=model, tools=tools, refs=refs)

    async def end(self, messages: list[ModelMessage]) -> None:
        """Leave nothing in the history that the next run would take for the caller's words, or for a stranger's."""
        await self.arrivals(messages)
        await self.reread(messages)
        if refs := self._refs:
            self._refs = []
            await offload(self.chat.record_content, marks(refs))

    async def _new(self, parts: Iterable[Part]) -> list[Message]:
        new = []
        for part in parts:
            # A structured result is read again each time, since a hook may have added to it in place.
            words = part.args if isinstance(part, ToolCallPart) else getattr(part, "content", None)
            if (last := self._unchanged.get(id(part))) and last[1] is words:
                continue
            if (message := translate(part)) is None or message in self._known:
                if type(words) is str or isinstance(part, ToolCallPart):
                    self._unchanged[id(part)] = part, words
            elif part.part_kind in ("instruction-delta", "instruction-baseline"):
                await self._instructed(message)
            elif self._echoes(part):
                self.passed_on(message)
            else:
                new.append(message)
        return new

    async def _instructed(self, message: Message | None) -> None:
        if message and message not in self._known:
            await offload(catch_up, self.chat, [], prompt=message.text)
            self.passed_on(message)

    async def _deferred(self, decision: Decision, part: ToolReturnPart) -> None:
        value, files = without_files(part.content)
        if part.outcome != "success":
            value = as_text(value)
        shown = await self.chat.arecord(decision, value, error=None if part.outcome == "success" else value)
        if shown is not value:
            part.content, part.metadata = shown, None
        if shown is not value or not files:
            self.passed_on(translate(part))

    def _echoes(self, part: Any) -> bool:
        """Whether the framework wrote this part about the model's own mistake, or in place of a missing result."""
        if part.part_kind not in ("tool-return", "retry-feedback"):
            return False
        if part.retry is None:
            return bool(part.outcome in ("skipped", "interrupted"))
        if part.part_kind == "tool-return" and part.tool_call_id not in self._proposed:
            return False
        if part.retry.cause == "validation_error":
            return isinstance(part.content, list) and only_echoes(part.content)
        return bool(part.retry.cause != "model_retry")
