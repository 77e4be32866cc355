"""One tool call, from the check of its final arguments to the screening of what comes back.

Invariant: a tool's body runs only with arguments that a capsule holds, once for each capsule. The check is the last
hook before the toolsets, and a wrapper toolset that then changes or repeats the call makes a second, checked call.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, ToolDenied, ToolReturn
from pydantic_ai.exceptions import ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.toolsets import WrapperToolset

from grbl_runtime import errors
from grbl_runtime.adapters.common.setup import setting
from grbl_runtime.adapters.pydantic_ai import approvals
from grbl_runtime.adapters.pydantic_ai.internals import Body, Context, Tool, around_body, function_of
from grbl_runtime.adapters.pydantic_ai.messages import result_message, user_message, without_files
from grbl_runtime.core.screening import Status, error_text
from grbl_runtime.core.steps import Steps, arun_steps
from grbl_runtime.core.tool_call import Pause, Refuse
from grbl_runtime.guards.inputs import Unreadable, exact
from grbl_runtime.runtime import Run
from grbl_runtime.values import Decision, Json


class _Refused(Exception):
    """Carries the guard's message from the check out to `AgentToolCall.around`."""


class AgentToolCall:
    """Under `around`: `admit` the arguments, run the tool, then `show` its result or `fail` with its error."""

    def __init__(self, run: Run, ctx: Context, name: str, call_id: str | None, *, is_output: bool = False) -> None:
        self.run, self._ctx, self.is_output = run, ctx, is_output
        """It calls an output function, which cannot be resumed."""
        pauses = not is_output and call_id is not None and approvals.can_pause(ctx)
        signals = ApprovalRequired, CallDeferred
        self.call = run.tool_call(name, call_id, can_pause=pauses, signals=signals, how=approvals.RESUME)
        self._spent = False

    async def around(self, rest: Callable[[], Awaitable[Any]]) -> Any:
        """The outcome of `rest`, or a ToolDenied. That is a value, so that nothing retries it."""
        with setting(_current, self):
            async with self.call:
                try:
                    return await rest()
                except _Refused as refusal:
                    self.run.passed_on(result_message(str(refusal)))
                    return ToolDenied(str(refusal))
                except (ToolRetryError, ToolFailedError, ModelRetry, ToolFailed) as error:
                    await self.fail(error)

    async def admit(self, args: object, schema: Json, proposed: ToolCallPart | None = None) -> None:
        """Returns if the call may run. `proposed` is the call after any edit."""
        ctx, call, stopped = self._ctx, self.call, None
        if ctx.tool_call_approved and not self.is_output:
            stopped = await arun_steps(call.resume([approvals.review_in(ctx)]))
            call.edited = approvals.edited_arguments(ctx, proposed) if proposed else None
        match stopped or await call.astart(args, schema):
            case Pause(question):
                raise approvals.deferral(question, call.edited)
            case Refuse(text):
                raise _Refused(text)

    def covers(self, name: str, args: object) -> bool:
        """Whether this is the call that was admitted, reaching its tool for the first time."""
        running = self.call.running
        try:
            same = not self._spent and running is not None and (running.tool, running.args) == (name, exact(args))
        except Unreadable:
            return False
        self._spent = self._spent or same
        return same

    async def show(self, result: Any) -> Any:
        """Record a result that a model will read. Returns what it may see."""
        if (decision := self.call.running) is None:
            return result
        if isinstance(result, ToolDenied):  # Refused further down, so there is nothing to vouch with.
            await self.call.afinish(None)
            return result
        rich = result if isinstance(result, ToolReturn) else None
        returned = rich.return_value if rich else result
        value, files = without_files(returned)
        shown, status, note = await self.call.afinish(value)
        intact = status is Status.UNCHANGED
        if intact and files:
            await arun_steps(self.run.beside(decision.tool, decision.args, "(not text)"))
        shown = returned if intact else shown
        if note:
            rest = shown if isinstance(shown, list | tuple) else [shown]
            shown = note + shown if isinstance(shown, str) else [note, *rest]
        self.run.passed_on(result_message(shown))
        if rich is None:
            return shown
        # What stands beside a result may hold what a rule has just taken out of it.
        content = await arun_steps(self._beside(decision, rich.content)) if intact and rich.content else None
        return replace(rich, return_value=shown, content=content, metadata=rich.metadata if intact else None)

    async def fail(self, error: Exception) -> NoReturn:
        """Record an error, and raise it, or one of its kind with the text that a rule left."""
        if self.call.running is None:
            raise error
        part = error.tool_retry if isinstance(error, ToolRetryError) else getattr(error, "tool_failed", None)
        if isinstance(error, ModelRetry | ToolFailed):
            value = error.message
        else:
            value = without_files(part.content)[0] if part else error_text(error)
        shown = (await self.call.afinish(value, failed=True))._replace(note="")
        self.run.passed_on(result_message(shown.value))
        if shown.status is Status.UNCHANGED:
            raise error
        if isinstance(error, ModelRetry | ToolFailed):
            raise (ModelRetry if isinstance(error, ModelRetry) else ToolFailed)(shown.text) from None
        raise (type(error)(replace(part, content=shown.text)) if part else errors.ToolFailed(shown.value)) from None

    def _beside(self, decision: Decision, content: Any) -> Steps[Any]:
        """`ToolReturn.content` enters the history as the user's. Put it on the record first as what it is."""
        text = user_message(content).text
        if text and (yield from self.run.rulebook()).plan(decision.tool).at_result:
            shown = yield from self.run.beside(decision.tool, decision.args, text)
            content = content if shown.status is Status.UNCHANGED else shown.text
        yield from self.run.read([user_message(content)])
        return content


_current: ContextVar[AgentToolCall | None] = ContextVar("grbl_pydantic_ai_call", default=None)


def call_in(run: Run) -> AgentToolCall | None:
    """The call of this run that the current hook or tool is part of."""
    return call if (call := _current.get()) and call.run is run else None


def arguments(tool: Tool | None, args: dict[str, Any]) -> object:
    """The arguments in the shape of the tool's schema: a function's lone model stands for its fields."""
    function = function_of(tool) if tool and len(args) == 1 else None
    return args.get(function.single_arg_name, args) if function and function.single_arg_name else args


@dataclass
class CheckingToolset(WrapperToolset[Any]):
    """Checks any call that reaches a tool other than as the hooks admitted it."""

    run: Run

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Context, tool: Tool) -> Any:
        async def checked(body: Body, args: dict[str, Any], inner_ctx: Context) -> Any:
            shaped, outer = arguments(tool, args), call_in(self.run)
            if outer and outer.covers(name, shaped):
                return await body(args, inner_ctx)
            again = AgentToolCall(self.run, ctx, name, ctx.tool_call_id)

            async def rest() -> Any:
                await again.admit(shaped, tool.tool_def.parameters_json_schema)
                return await again.show(await body(args, inner_ctx))

            return await again.around(rest)

        if function_of(tool):
            return await self.wrapped.call_tool(name, tool_args, ctx, around_body(tool, checked))
        return await checked(lambda args, _: self.wrapped.call_tool(name, args, ctx, tool), tool_args, ctx)
