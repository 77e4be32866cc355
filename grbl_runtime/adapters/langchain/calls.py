"""One tool call in a graph: its pause for approval, and the watch over whatever stands between guard and tool."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import interrupt

from grbl_runtime.adapters.common import Answers, Message, apply_answers, holds_of, marks, question
from grbl_runtime.adapters.common.texts import edit_note
from grbl_runtime.adapters.common.tools import GATED, Passage, messages_in
from grbl_runtime.adapters.langchain.messages import messages_of, seal, translate
from grbl_runtime.adapters.langchain.runs import callbacks_of, can_pause
from grbl_runtime.errors import UsageError

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation


class GraphPassage(Passage):
    """With a checkpointer, a held call is an interrupt."""

    pauses = (GraphBubbleUp,)

    def __init__(self, chat: Conversation, request: ToolCallRequest) -> None:
        super().__init__(chat, request.tool_call["id"] or "")
        self.resumable = can_pause(request.runtime.config)
        self._state, self._unknown = request.state, request.tool is None

    def history(self) -> Sequence[BaseMessage]:
        return messages_of(self._state)

    def answers(self) -> Answers:
        call_id = self.call_id or ""
        holds, started = holds_of(self.chat, call_id)
        if not holds:
            return Answers()
        # Values are handed out by position. Those after ours belong to interrupts in the tool's own body.
        values, ours = [], f"resume values\n{next(reversed(holds))}\n"
        for _ in range(self._counted(ours)) if started else count():
            try:
                values.append(False if _says_no(value := interrupt(None)) else value)
            except GraphInterrupt:
                break
        answers = apply_answers(self.chat, call_id, values)
        if values and answers.waiting:
            self.pause(answers.waiting, answers.problem)
        if not (answers.waiting or started):
            self.chat.record_content(marks([f"{ours}{len(values)}"]))
        return answers

    def _counted(self, ours: str) -> int:
        """How many values had been given when the call went on: none, if `grbl approve` was enough, or many tries."""
        chat = self.chat
        return chat.ledger.transact(lambda txn: next((n for n in range(1000) if chat.has_met(txn, f"{ours}{n}")), 0))

    def pause(self, capsule: str, problem: str | None) -> None:
        asked = question(self.chat, capsule, problem)
        while True:
            interrupt(asked)  # A value that is already there was given before this question was put.

    def account_for(self, output: object, *, sealing: bool) -> list[Message]:
        """Seal the call's own result. Returns the other messages that the tool added."""
        others = []
        for message in [output] if isinstance(output, ToolMessage) else messages_in(output):
            if not (isinstance(message, ToolMessage) and message.tool_call_id == self.call_id):
                others.append(translate(message))
            elif sealing and (self.accounted or (self._unknown and message.status == "error")):
                if self.edited is not None:
                    note, content = edit_note(self.edited), message.content
                    message.content = note + content if isinstance(content, str) else [note, *content]
                seal(message, self.chat)
        return others


def _says_no(value: object) -> bool:
    """Whether this is a rejection as HumanInTheLoopMiddleware takes one. It names no capsule."""
    if not isinstance(value, Mapping) or "id" in value:
        return False
    decisions = value.get("decisions")
    return any(map(_says_no, decisions)) if isinstance(decisions, list) else value.get("type") == "reject"


class Tripwire(BaseCallbackHandler):
    """Stops a tool call that is about to run without a gate."""

    raise_error = run_inline = True

    def __init__(self, advice: str, passage: GraphPassage | None = None) -> None:
        self._advice, self._passage = advice, passage

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        if kwargs.get("tool_call_id") is not None and not (kwargs.get("metadata") or {}).get(GATED):
            raise UsageError(f"{serialized['name']} was about to run unguarded, and did not. {self._advice}")

    def on_tool_end(self, output: Any, **kwargs: Any) -> None:
        """Seal the result here, before other middleware can add to it."""
        if self._passage:
            self._passage.account_for(output, sealing=True)


@contextmanager
def watching(config: RunnableConfig, children: Tripwire | None, descendants: Tripwire | None) -> Iterator[None]:
    """Add tripwires to the config that a ToolNode is about to call its tool with."""
    original = config.get("callbacks")
    manager = callbacks_of(config)
    for tripwire, inherit in ((children, False), (descendants, True)):
        if tripwire:
            manager.add_handler(tripwire, inherit)
    config["callbacks"] = manager
    try:
        yield
    finally:
        config["callbacks"] = original
