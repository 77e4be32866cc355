"""The hooks that put an agent under the guard, and the middleware around its tools."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, suppress
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import ValidationError
from strands import Agent
from strands.hooks import (
    AfterInvocationEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    HookOrder,
    HookProvider,
    HookRegistry,
)
from strands.interrupt import InterruptException
from strands.middleware import (
    ExecuteToolContext,
    ExecuteToolStage,
    InvokeModelContext,
    InvokeModelStage,
    ToolResultEvent,
)
from strands.models import Model
from strands.tools.decorator import DecoratedFunctionTool

from grbl_runtime.adapters.common.schemas import Schema
from grbl_runtime.adapters.common.setup import Identify, Setup
from grbl_runtime.adapters.common.validation import only_echoes
from grbl_runtime.adapters.strands import internals
from grbl_runtime.adapters.strands.models import ask_model, messages_of, result_message
from grbl_runtime.core.messages import as_text, is_stamp, new_stamp
from grbl_runtime.core.resuming import REVIEW
from grbl_runtime.core.screening import Shown, Status
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.core.tool_call import InvalidArguments, Pause, Refuse
from grbl_runtime.errors import UsageError
from grbl_runtime.runtime import Conversation, Run, Runtime

_HOW = f"an interruptResponse whose response is {REVIEW}"


class GrblHooks(HookProvider):
    """Give it to each agent as one of `hooks`. An agent's session, or else the agent, is a conversation.

    `identify` is a function from the hook's event, with its `agent` and `invocation_state`, to any of `principal`,
    `context` and `attrs`. `models` names the models of the constitution's successions.
    """

    def __init__(
        self, grbl: Runtime, *, identify: Identify | None = None, models: Mapping[str, Model] | None = None
    ) -> None:
        self._setup = Setup(grbl, identify, models)
        self._runs: WeakKeyDictionary[Any, Run] = WeakKeyDictionary()

    def conversation(self, agent: Agent) -> Conversation:
        """The conversation of the agent's latest run, to record its outcome in."""
        return self._runs[agent].chat if agent in self._runs else self._setup.grbl.conversation(_name(agent))

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(BeforeInvocationEvent, self._begin, order=HookOrder.SDK_FIRST - 1)
        registry.add_callback(BeforeToolCallEvent, self._before_tool)
        registry.add_callback(AfterInvocationEvent, self._end)

    async def _begin(self, event: BeforeInvocationEvent) -> None:
        said = [] if internals.follows_a_model(event.invocation_context) else messages_of(event.messages or [])
        self._runs[event.agent] = run = self._setup.run(_name(event.agent), event, said)
        internals.make_innermost(event.agent, InvokeModelStage, self._around_model)
        if not run.nested:
            self._setup.lint(event.agent.tool_names)
        await arun_steps(run.begin())
        if event.invocation_context is None and (await arun_steps(run.rulebook())).at_answer:
            raise UsageError("`structured_output()` would go round the answer rules. Pass `structured_output_model=`.")

    def _before_tool(self, event: BeforeToolCallEvent) -> None:
        if event.agent not in self._runs:  # The application calls a tool before the agent has ever run.
            self._runs[event.agent] = self._setup.run(_name(event.agent), event)
        internals.make_innermost(event.agent, ExecuteToolStage, self._around_tool)

    async def _end(self, event: AfterInvocationEvent) -> None:
        if run := self._runs.get(event.agent):
            await run.aend()

    def _around_model(self, context: InvokeModelContext, proceed: Any) -> AsyncGenerator[Any]:
        return ask_model(self._runs[context.agent], self._setup.models, context, proceed)

    async def _around_tool(self, context: ExecuteToolContext, proceed: Any) -> AsyncGenerator[Any]:
        run = self._runs[context.agent]
        if context.tool is None or context.tool.tool_type == "structured_output":
            events = _without_a_check(run, context, proceed)
        else:
            events = _checked(run, context, proceed)
        async with aclosing(events):
            async for event in events:
                if isinstance(event, ToolResultEvent):
                    run.passed_on(result_message(event.tool_result))
                yield event


async def _checked(run: Run, context: ExecuteToolContext, proceed: Any) -> AsyncGenerator[Any]:
    tool: Any = context.tool
    id, schema = context.tool_use["toolUseId"], tool.tool_spec["inputSchema"].get("json", {})

    def validate(given: Any) -> Any:
        nonlocal context
        args, ready = _final(tool, schema, given)
        context = context.replace(tool=ready, tool_use={**context.tool_use, "input": given})
        return args

    reviews, last = list(_reviews(context)), None
    async with run.tool_call(tool.tool_name, id, signals=(InterruptException,), how=_HOW) as call:
        match await call.astart(context.tool_use["input"], schema, resume=reviews or None, validate=validate):
            case Pause(question):
                context.interrupt(f"grbl-{len(reviews)}", reason=question)
            case Refuse(text):
                last = _error(id, text)
            case _:
                screened = (await arun_steps(run.rulebook())).plan(tool.tool_name).at_result
                async for event in proceed(context):
                    if isinstance(event, ToolResultEvent) or "tool_interrupt_event" in event:
                        last = event
                    elif not screened:  # No rule reads what a tool streams on the way.
                        yield event
                if isinstance(last, ToolResultEvent):
                    failed = last.tool_result["status"] != "success"
                    last = _shown(last, await call.afinish(_value(last.tool_result["content"]), failed=failed))
                else:
                    await arun_steps(call.suspend())
    if last is not None:
        yield last


async def _without_a_check(run: Run, context: ExecuteToolContext, proceed: Any) -> AsyncGenerator[Any]:
    """A tool that does not exist, or the one through which the model gives a structured answer."""
    if context.tool is not None and await arun_steps(run.checks_answers()):
        shown = await arun_steps(run.answer(context.tool_use["input"]))
        if shown.status is Status.WITHHELD:
            yield _error(context.tool_use["toolUseId"], shown.text)
            return
        context = context.replace(tool_use={**context.tool_use, "input": shown.value})
    async for event in proceed(context):
        yield event


def _final(tool: Any, schema: Any, given: Any) -> tuple[Any, Any]:
    """A function's arguments are converted as Strands would. Any other tool's must fit as they are."""
    if not isinstance(given, dict):
        raise InvalidArguments("They must be a JSON object.")
    if isinstance(tool, DecoratedFunctionTool):
        try:
            return internals.validated(tool, given)
        except ValueError as error:
            plain = isinstance(cause := error.__cause__, ValidationError) and only_echoes(cause.errors())
            raise InvalidArguments(error if plain else "A validator refused them.") from None
    if fault := Schema(schema).fault_in_arguments(given):
        raise InvalidArguments(fault)
    return given, tool


def _reviews(context: ExecuteToolContext) -> Iterator[object]:
    """Each pause of a call is an interrupt of its own, whose response Strands keeps."""
    with suppress(InterruptException):
        for n in count():
            yield context.interrupt(f"grbl-{n}").response


def _value(blocks: Any) -> Any:
    """A result as rules see it: its one text or JSON value, or else its blocks."""
    return next(iter(blocks[0].values())) if len(blocks) == 1 and blocks[0].keys() <= {"text", "json"} else blocks


def _shown(event: ToolResultEvent, shown: Shown) -> ToolResultEvent:
    result: Any = dict(event.tool_result)
    if shown.status is Status.WITHHELD:
        return _error(result["toolUseId"], shown.text)
    if shown.status is Status.REDACTED:
        result["content"] = [{"text": as_text(shown.value)}]
    if shown.note:
        result["content"] = [{"text": shown.note}, *result["content"]]
    return ToolResultEvent(result, event.exception if shown.status is Status.UNCHANGED else None)


def _error(id: str, text: str) -> ToolResultEvent:
    return ToolResultEvent({"toolUseId": id, "status": "error", "content": [{"text": text}]})


def _name(agent: Any) -> str:
    if internals.has_session(agent):
        return str(agent.session_id)
    if not is_stamp(agent.state.get("grbl_conversation")):
        agent.state.set("grbl_conversation", new_stamp())
    return str(agent.state.get("grbl_conversation"))
