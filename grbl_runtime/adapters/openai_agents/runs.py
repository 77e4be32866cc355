"""One run of the SDK's as a run of the guard's: its conversation, and what is kept when it pauses."""

import json
import secrets
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from agents import Agent, ItemHelpers, Model, ModelProvider, RunContextWrapper, RunResult, RunResultStreaming, RunState
from msgspec import Struct, convert, field, to_builtins

from grbl_runtime.adapters.common.setup import Identify, Setup
from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.items import Item, plain, result, stamp_in, translate
from grbl_runtime.core.messages import Message, digest, is_stamp
from grbl_runtime.core.nesting import enclosing
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.errors import UsageError
from grbl_runtime.runtime import Conversation, Run, Runtime, enclosing_conversation
from grbl_runtime.values import Json


class Guard(Setup[Model | str]):
    """What one call of `guard` was given."""

    def __init__(
        self, agent: Agent[Any], grbl: Runtime, identify: Identify | None, models: Mapping[str, Model | str]
    ) -> None:
        super().__init__(grbl, identify, models)
        self._model = vars(agent)["model"]
        self.tool_names: set[str] = set()
        self.unlisted: set[int] = set()
        """The agents whose MCP servers have yet to say what tools they have."""

    def agrees_with(self, other: "Guard") -> bool:
        return self.grbl is other.grbl and self.identify == other.identify

    def routes(self, agent: Agent[Any]) -> bool:
        """Whether a succession chooses the agent's model. An agent that was given a model of its own keeps it."""
        own = vars(agent)["model"]
        return bool(self.models) and (own == self._model or own in self.models.values())


class Paused(Struct):
    """One call that stopped the run."""

    question: dict[str, Json] | None = None
    """None if only the tool's own `needs_approval` asked."""
    own: bool = False
    """The tool has a `needs_approval`, so the ledger's word alone does not wake the call."""
    reviews: list[Json] = field(default_factory=list, name="answers")
    edited: dict[str, Json] | None = None
    """The arguments that the call went on with. An agent used as a tool may pause again, and be continued."""
    ticket: str = field(default_factory=lambda: secrets.token_hex(16))
    """Spent when the call goes on, so that a copy of the state cannot make it again."""


class Pauses:
    """The paused calls that are saved with a RunState. They authorise nothing: the ledger does."""

    def __init__(self, context: RunContextWrapper[Any]) -> None:
        self._texts = internals.saved_texts(context)

    def get(self, call_id: str | None, given: Json) -> Paused | None:
        text = self._texts.get(self._key(call_id, given))
        return convert(json.loads(text), Paused) if text else None

    def put(self, call_id: str | None, given: Json, paused: Paused) -> None:
        self._texts[self._key(call_id, given)] = json.dumps(to_builtins(paused))

    def _key(self, call_id: str | None, given: Json) -> str:
        return digest([call_id or "", given])[:32]  # Some providers give different calls the same id.


class AgentRun:
    """Making one touches no ledger. `parent` is the run that uses this one's agent as a tool."""

    def __init__(self, guard: Guard, agent: Agent[Any], launch: internals.Launch, parent: "AgentRun | None") -> None:
        self.guard, self.agent, self.launch, self._parent = guard, agent, launch, parent
        self.outer = enclosing()
        input = launch.input
        self.state = input if isinstance(input, RunState) else None
        given = input.pending_input if isinstance(input, RunState) else ItemHelpers.input_to_new_input_list(input)
        self._given = [plain(item) for item in given]
        if not all(isinstance(item, Mapping) for item in self._given):
            raise UsageError('A run\'s input is a text, or a list of items such as {"role": "user", "content": text}.')
        self.begun = self.asked_model = False
        self.calls: list[Item] = [plain(item) for item in internals.last_output(self.state)] if self.state else []
        """The latest reply, for the calls in it."""
        self.proposals: dict[str, Any] = {}
        """By call id: the calls that have been looked at and are yet to start."""
        self.wrappers: dict[int, Any] = {}
        launch.at_end(self._end)

    @cached_property
    def context(self) -> RunContextWrapper[Any]:
        context = internals.context_of(self.state) if self.state else self.launch.context
        vars(context)["grbl_run"] = self
        return context

    @cached_property
    def pauses(self) -> Pauses:
        """Those of an agent used as a tool are kept with the outermost run, where `questions` looks."""
        return self._parent.pauses if self._parent else Pauses(self.context)

    @cached_property
    def core(self) -> Run:
        # Inside another agent's run, guarded or not, it may be a model that wrote the input.
        input = [] if self.launch.inside_a_run else [translate(item) for item in self._given]
        saved = internals.saved_texts(self.context)
        if self.state and not self.outer and "conversation" not in saved:
            input.insert(0, Message("other", "(what the model read before it was guarded)"))
        run = self.guard.run(None if self.outer else self._conversation_id(saved), self.context, input)
        if not self.outer:  # A tool may hand its own context to a run that it starts.
            saved.update(conversation=run.chat.id, signature=self._signature(run.chat.id))
        return run

    @cached_property
    def stamps(self) -> bool:
        """Whether only the items that the run returns can say which conversation they belong to."""
        return is_stamp(self.core.chat.id) and not self.outer and self.launch.session is None

    @property
    def unreached(self) -> list[str]:
        """The latest calls that reach no tool: unknown, ignored or rejected. The SDK words their results."""
        ids: list[str] = json.loads(internals.saved_texts(self.context).get("unreached", "[]"))
        return ids

    @unreached.setter
    def unreached(self, ids: list[str]) -> None:
        internals.saved_texts(self.context)["unreached"] = json.dumps(ids)

    def named_model(self, name: str) -> Model:
        """One of a succession's models."""
        model = self.guard.models[name]
        provider: ModelProvider = vars(self.launch.config)["model_provider"]  # The application's, without our wrapper.
        return provider.get_model(model) if isinstance(model, str) else model

    async def hear(self) -> None:
        """Record the run's input, and the user's words that wait in its input queue."""
        await arun_steps(self.core.begin())
        if (queue := self.launch.config.input_queue) and queue.pending_input and not self.launch.inside_a_run:
            await arun_steps(self.core.hear([Message("user", text) for text in queue.pending_input]))

    def pass_on(self, call_id: str, output: object) -> None:
        self.core.passed_on(result(call_id, output))

    def _end(self) -> None:
        if self.begun:
            self.core.end()

    def _conversation_id(self, saved: Mapping[str, str]) -> str | None:
        launch = self.launch
        if self.state and (id := saved.get("conversation")):
            if saved.get("signature") != self._signature(id):
                raise UsageError("This RunState was saved under another ledger or constitution name, or was altered.")
            return id
        named = getattr(launch.session, "session_id", None), launch.config.group_id, launch.conversation_id
        if id := next(filter(None, named), None) or stamp_in(self._given):
            return str(id)
        if launch.previous_response_id:
            raise UsageError(
                "`previous_response_id` does not say which conversation this is, so its limits and exposure would be "
                "lost. Pass `run_config=RunConfig(group_id=...)` in every run of the conversation."
            )
        return None

    def _signature(self, id: str) -> str:
        return self.guard.grbl.sign("run state", f"{self.guard.grbl.name}\n{id}")


def active() -> AgentRun | None:
    """The run that this code is part of. A tool's body is not: what it does with a model is its own affair."""
    run: AgentRun | None = internals.attached()
    return run if run and run.outer is enclosing() else None


def required(name: str) -> AgentRun:
    if run := active():
        return run
    raise UsageError(
        f"{name} is guarded, but this run is not, so it stopped. Guard the agent that the run starts with."
    )


def current_conversation() -> Conversation | None:
    """The conversation of the tool, hook, guardrail or instructions function that calls this. None outside a run."""
    return run.core.chat if (run := active()) else enclosing_conversation()


def conversation_of(result: RunResult | RunResultStreaming) -> Conversation:
    """The conversation that a run took part in, to record its outcome in."""
    run: AgentRun | None = vars(result.context_wrapper).get("grbl_run")
    if run is None:
        raise UsageError("This is not the result of a guarded agent's run, or its stream has not started.")
    return run.core.chat
