"""One guarded run: its conversation, and what the parts of the adapter know about it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agents import Agent, ItemHelpers, Model, RunConfig, RunContextWrapper, RunResult, RunResultStreaming, RunState

from grbl_runtime.adapters.common import (
    Message,
    catch_up,
    conversation_for,
    enclosing,
    is_stamp,
    marks,
    new_stamp,
    setting,
)
from grbl_runtime.adapters.common.answers import checks_answers
from grbl_runtime.adapters.openai_agents.items import Item, plain, result, stamp_in, translate
from grbl_runtime.adapters.openai_agents.notes import Notes
from grbl_runtime.errors import UsageError
from grbl_runtime.ledger import offload

if TYPE_CHECKING:
    from grbl_runtime.adapters.openai_agents.binding import Guard
    from grbl_runtime.adapters.openai_agents.gates import Passage
    from grbl_runtime.core.conversation import Conversation
    from grbl_runtime.guards.rules.rulebook import Rulebook

_run: ContextVar[Run | None] = ContextVar("grbl_openai_run")
"""None in the run of an agent that is not guarded, and unset outside any run."""


class Run:
    """Making one touches no ledger, because `Runner.run_streamed` cannot wait. `begin` does."""

    rulebook: Rulebook
    """As of the latest request to the model."""

    def __init__(
        self,
        guard: Guard,
        agent: Agent[Any],
        input: str | list[Any] | RunState[Any, Any],
        config: RunConfig,
        options: Mapping[str, Any],
        parent: Run | None,
    ) -> None:
        self.guard, self.agent, self.config, self.parent, self._options = guard, agent, config, parent, options
        self.outer = enclosing()
        self._has_caller = _run.get(False) is False
        """In another agent's run, guarded or not, it may be a model that wrote the input."""
        self.state = input if isinstance(input, RunState) else None
        given = input.pending_input if isinstance(input, RunState) else ItemHelpers.input_to_new_input_list(input)
        self._given = [plain(item) for item in given]
        if not all(isinstance(item, Mapping) for item in self._given):
            raise UsageError('A run\'s input is a text, or a list of items such as {"role": "user", "content": text}.')
        self.begun = False
        self.asked_model = False
        self.known: set[str] = set()
        """The refs that this run has seen on the record, and need not look up again."""
        self.passed: dict[str, None] = {}
        """The refs of results and refusals as the guard passed them on, until a turn records them."""
        self.rejected: set[str] = set()
        """The calls that the application turned down, in its own words."""
        self.calls: list[Item] = []
        """The calls of the latest reply."""
        self.passages: dict[str, Passage] = {}
        """By call id: the calls that have been looked at and are yet to start."""
        self.models: dict[int, Model] = {}

    @cached_property
    def context(self) -> RunContextWrapper[Any]:
        context: RunContextWrapper[Any] = (self.state and self.state._context) or self._options["context"]
        return context

    @cached_property
    def notes(self) -> Notes:
        return self.parent.notes if self.parent else Notes(self.context)

    @cached_property
    def chat(self) -> Conversation:
        grbl = self.guard.grbl
        id = self.outer.chat.id if self.outer else self._conversation_id()
        chat = conversation_for(grbl, id, self.guard.identify, self.context)
        self._unwatched = self.state is not None and not self.outer and self.notes.conversation(grbl) is None
        self.notes.open(grbl, id, nested=self.outer is not None)
        return chat

    @cached_property
    def stamps(self) -> bool:
        """Whether only the items that the run returns can say which conversation they belong to."""
        return is_stamp(self.chat.id) and not self.outer and self._options.get("session") is None

    @property
    def checks_answers(self) -> bool:
        return checks_answers(self.rulebook, nested=self.outer is not None)

    def named_model(self, name: str) -> Model:
        """One of a succession's models."""
        model = self.guard.models[name]
        return self.config.model_provider.get_model(model) if isinstance(model, str) else model

    async def begin(self) -> None:
        """Record the input. A session's history is no part of it: the caller did not say that now."""
        if self.state and self.state._model_responses:
            self.calls = [item for item in map(plain, self.state._model_responses[-1].output) if "call_id" in item]
        messages = [translate(item) for item in self._given]
        self.rulebook = (await offload(catch_up, self.chat, messages, from_caller=self._has_caller)).rulebook
        if self._unwatched:
            await offload(self.chat.saw, "(what the model read before it was guarded)", source="an unguarded run")
        self.begun = True

    async def hear(self) -> None:
        """Record the user's words that wait in the run's input queue."""
        queue = getattr(self.config, "input_queue", None)
        if queue and (texts := queue.pending_input):
            await offload(catch_up, self.chat, [Message("user", text) for text in texts], from_caller=self._has_caller)

    def pass_on(self, call_id: str, output: object) -> None:
        self.passed[result(call_id, output).ref] = None

    async def end(self) -> None:
        """Put on the record the results that no model has been sent, so that a later run knows them."""
        if self.passed:
            refs, self.passed = self.passed, {}
            await offload(self.chat.record_content, marks(refs))
        if self.begun and self.guard.router and not self.outer:
            self.guard.router.end_turn(self.chat)

    def _conversation_id(self) -> str:
        options = self._options
        if self.state and (id := self.notes.conversation(self.guard.grbl)):
            return id
        named = (
            getattr(options.get("session"), "session_id", None),
            self.config.group_id,
            options.get("conversation_id"),
        )
        if id := next(filter(None, named), None) or stamp_in(self._given):
            return str(id)
        if options.get("previous_response_id"):
            raise UsageError(
                "`previous_response_id` does not say which conversation this is, so its limits and exposure would be "
                "lost. Pass `run_config=RunConfig(group_id=...)` in every run of the conversation."
            )
        return new_stamp()


def running(run: Run | None) -> AbstractContextManager[None]:
    return setting(_run, run)


def active() -> Run | None:
    """The run that this code is part of. A tool's body is not: what it does with a model is its own affair."""
    run = _run.get(None)
    return run if run and run.outer is enclosing() else None


def required(name: str) -> Run:
    if run := active():
        return run
    raise UsageError(
        f"{name} is guarded, but this run is not, so it stopped. Guard the agent that the run starts with, run it "
        "with `agents.Runner`, and call any `set_default_agent_runner` before `guard`."
    )


def current_conversation() -> Conversation | None:
    """The conversation of the tool, hook, guardrail or instructions function that calls this. None outside a run."""
    holder = active() or enclosing()
    return holder.chat if holder else None


def conversation_of(result: RunResult | RunResultStreaming) -> Conversation:
    """The conversation that a run took part in, to record its outcome in."""
    if (run := vars(result).get("_grbl_run")) is None:
        raise UsageError("This is not the result of a guarded agent's run.")
    chat: Conversation = run.chat
    return chat
