"""One tool call: whether it pauses the run, and the check and the record around its body.

The SDK asks whether to pause before its guardrails and hooks have had their say, so that is decided ahead.
Invariant: only the check made as the body starts lets a call run, and the body receives exactly what was checked.
"""

from abc import ABC, abstractmethod
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from agents import Agent, RunContextWrapper

from grbl_runtime.adapters.common.setup import setting
from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.items import are_parts
from grbl_runtime.adapters.openai_agents.runs import AgentRun, Paused, required
from grbl_runtime.core.messages import ToolSpec, as_text
from grbl_runtime.core.resuming import REVIEW
from grbl_runtime.core.screening import Status
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.core.tool_call import GuardedCall, Pause, Proceed, Refuse
from grbl_runtime.values import Json

T = TypeVar("T")

SPENT = "This call did not run again: the same pause has been resumed before."

calling: ContextVar[tuple[AgentRun, object] | None] = ContextVar("grbl_openai_calling", default=None)
"""The run and the tool whose body this code is part of."""


class Suspended(Exception):
    """An allowed call runs an agent that has paused, and is to be continued."""


@dataclass(slots=True)
class Proposal:
    """One call as the model proposed it, or as a reviewer edited it."""

    call_id: str
    given: Json
    edited: dict[str, Json] | None = None
    args: Json = None
    """The arguments as rules see them."""
    prepared: Any = None
    """The same as the body takes them."""
    invalid: Exception | None = None
    refusal: str | None = None
    ticket: str | None = None


class Gate(ABC, Generic[T]):
    """Makes `gated`, the copy of a tool that the SDK is given. Subclasses know one kind of tool each."""

    def __init__(self, tool: T, spec: ToolSpec, needs_approval: Any, /, **replaced: object) -> None:
        self.tool, self.spec, self.name, self._fields = tool, spec, spec.name, dict(vars(tool))
        self._needs_approval, self.asks_itself = needs_approval, needs_approval is not False
        """Whether the tool has a `needs_approval` of its own."""
        self.gated: T = object.__new__(type(tool))
        vars(self.gated).update(self._fields, grbl_gate=self, **replaced)

    def fits(self, tool: object) -> bool:
        """Tools are mutable."""
        return tool is self.tool and vars(tool) == self._fields

    @abstractmethod
    def prepare(self, given: Json) -> tuple[Json, Any]:
        """Validate arguments. Returns them for rules and for the body."""

    @abstractmethod
    async def body(self, native: Any, proposal: Proposal) -> tuple[Any, bool]:
        """Run the tool, and say whether its output is an error. `native` is what the SDK passed with the arguments."""

    def named(self, input: Any) -> Json:
        """The arguments by name, given what the SDK passes to `needs_approval`."""
        return input

    async def wants_approval(self, context: RunContextWrapper[Any], input: Any, call_id: str) -> bool:
        """What the tool's own `needs_approval` says."""
        return await internals.evaluate_setting(self._needs_approval, context, input, call_id)

    def read(self, output: Any) -> Json:
        """What the body returned, as rules see it."""
        return output

    def sent(self, native: Any, output: Any) -> object:
        """What the body returned, as the model will get it."""
        return str(self.read(output))

    def reworded(self, native: Any, shown: Json) -> Any:
        """An output of the guard's making."""
        return as_text(shown)

    async def on_invalid(self, native: Any, error: Exception) -> tuple[Any, bool]:
        """What the tool makes of invalid arguments, and whether that only repeats the model's words and the schema."""
        raise error

    def proposal(self, call_id: str, given: Json, edited: dict[str, Json] | None = None) -> Proposal:
        try:
            return Proposal(call_id, given, edited, *self.prepare(given if edited is None else edited))
        except Exception as error:
            return Proposal(call_id, given, edited, invalid=error)

    def pausable(self, run: AgentRun, call_id: str) -> GuardedCall:
        return run.core.tool_call(self.name, call_id, how=f"answer(state, {REVIEW})")

    async def held(self, call: GuardedCall, proposal: Proposal) -> dict[str, Json] | None:
        """The question for a reviewer, if the constitution holds this call. A denial becomes its `refusal`."""
        if not (proposal.invalid or proposal.refusal):
            match await arun_steps(call.foresee(proposal.args, self.spec.schema)):
                case Pause(question):
                    return question
                case Refuse(text):
                    proposal.refusal = text
        return None

    async def pauses(self, context: RunContextWrapper[Any], input: Any, call_id: str) -> bool:
        """The tool's `needs_approval`. Nobody is asked about a call that the constitution denies."""
        run = required(self.name)
        if not (self.asks_itself or (await arun_steps(run.core.rulebook())).plan(self.name).may_ask):
            return False
        proposal = self.proposal(call_id, self.named(input))
        question = await self.held(self.pausable(run, call_id), proposal)
        stopped = proposal.refusal or proposal.invalid
        if question or (self.asks_itself and not stopped and await self.wants_approval(context, input, call_id)):
            run.pauses.put(call_id, proposal.given, Paused(question, self.asks_itself))
            return True
        run.proposals[call_id] = self.name, proposal
        return False

    async def invoke(self, native: Any, given: Json, call_id: str) -> Any:
        run = required(self.name)
        name, proposal = run.proposals.pop(call_id, (None, None))
        if name != self.name or proposal.given != given:
            paused = run.pauses.get(call_id, given) if run.state and not run.asked_model else None
            proposal = self.proposal(call_id, given, paused.edited if paused else None)
        if proposal.ticket and not await arun_steps(run.core.mark(proposal.ticket)):
            proposal.refusal = SPENT
        accounted = True
        if proposal.refusal:
            output = self.reworded(native, proposal.refusal)
        elif proposal.invalid:
            output, accounted = await self.on_invalid(native, proposal.invalid)
        else:
            try:
                output = await self._checked(run, native, proposal)
            except Suspended:
                return None
        if accounted:
            run.pass_on(call_id, self.sent(native, output))
        return output

    async def _checked(self, run: AgentRun, native: Any, proposal: Proposal) -> Any:
        async with run.core.tool_call(self.name, proposal.call_id, can_pause=False, signals=(Suspended,)) as call:
            call.edited = proposal.edited
            if not isinstance(start := await call.astart(proposal.args, self.spec.schema), Proceed):
                return self.reworded(native, start[0])
            with setting(calling, (run, self.tool)):
                output, failed = await self.body(native, proposal)
            ends_run = _ends_run(run.agent, self.tool) and await arun_steps(run.core.checks_answers())
            shown = await call.afinish(self.read(output), failed=failed, ends_run=ends_run)
        if not shown.note:
            return output if shown.status is Status.UNCHANGED else self.reworded(native, shown.value)
        noted = [{"type": "input_text", "text": shown.note}, *shown.value] if are_parts(shown.value) else shown.text
        return self.reworded(native, noted)


def _ends_run(agent: Agent[Any], tool: object) -> bool:
    """Whether the tool's result is the run's answer. It is checked as one before any stream or session gets it."""
    behaviour = agent.tool_use_behavior
    if behaviour == "run_llm_again" or not hasattr(tool, "qualified_name"):
        return False
    stops = behaviour.get("stop_at_tool_names", ()) if isinstance(behaviour, dict) else ()
    return behaviour == "stop_on_first_tool" or any(getattr(tool, key) in stops for key in ("name", "qualified_name"))
