"""One tool call, from the check of its final arguments to the screening of what comes back.

Invariant: a tool's body runs only with arguments that a capsule holds, once for each capsule. The check is the last
hook before the toolsets, and a wrapper toolset that then changes or repeats the call makes a second, checked call.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, ToolDenied, ToolReturn
from pydantic_ai.exceptions import ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.toolsets import WrapperToolset

from grbl_runtime import errors
from grbl_runtime.adapters.common import apply_answers, catch_up, setting, within
from grbl_runtime.adapters.common.content import screened_content
from grbl_runtime.adapters.common.texts import as_text, edit_note
from grbl_runtime.adapters.pydantic_ai import approvals
from grbl_runtime.adapters.pydantic_ai.internals import Body, Context, Tool, around_body, function_of
from grbl_runtime.adapters.pydantic_ai.messages import result_message, user_message, without_files
from grbl_runtime.adapters.pydantic_ai.reading import Reading
from grbl_runtime.core.screening import error_text
from grbl_runtime.guards.inputs import Unreadable, exact
from grbl_runtime.ledger import offload
from grbl_runtime.values import Decision, Json, Verdict

_HELD = "Held for approval as {}: this call did not run. Tell the user."
_STALE = (
    "The answer does not cover this call: it has been used, or the principal, arguments or objections have changed."
)


class Refused(Exception):
    """Carries the guard's message from the check out to `Passage.run`."""


class Passage:
    """Under `run`: `admit` the arguments, run the tool, then `show` its result or `fail` with its error."""

    def __init__(self, reading: Reading, ctx: Context, name: str, call_id: str | None) -> None:
        self.reading, self._chat, self._ctx, self.name, self._call_id = reading, reading.chat, ctx, name, call_id
        self._call = self._chat.guard(name, call_id, pauses=(ApprovalRequired, CallDeferred))
        self._body = ExitStack()
        self._edited: dict[str, Any] | None = None
        self._spent = False
        self.running: Decision | None = None

    async def run(self, rest: Callable[[], Awaitable[Any]]) -> Any:
        """The outcome of `rest`, or a ToolDenied. That is a value, so that nothing retries it."""
        with setting(passage, self):
            async with self._call:
                with self._body:
                    try:
                        return await rest()
                    except Refused as refusal:
                        self.reading.passed_on(result_message(str(refusal)))
                        return ToolDenied(str(refusal))
                    except (ToolRetryError, ToolFailedError, ModelRetry, ToolFailed) as error:
                        await self.fail(error)

    async def admit(self, args: object, schema: Json, call: ToolCallPart | None = None) -> None:
        """Returns if the call may run. Only a `call` of the model's can pause, and be answered."""
        ctx, chat, problem = self._ctx, self._chat, None
        if call and ctx.tool_call_approved:
            self._edited = approvals.edited_arguments(ctx, call)
            answer = approvals.answer_in(ctx)
            answers = await asyncio.to_thread(apply_answers, chat, call.tool_call_id, [answer])
            problem = _STALE if answer is not True and answers.edited is None else None
            if answers.refusal:
                raise Refused(answers.refusal)
            if answers.waiting:
                await self._hold(answers.waiting, answers.problem, _HELD.format(answers.waiting))
        decision = await self._call.acheck(args, schema)
        if decision.verdict is Verdict.ASK and call:
            await self._hold(decision.id, problem, decision.message)
        if decision.verdict is not Verdict.ALLOW:
            raise Refused(decision.message)
        self.running = decision
        self._body.enter_context(within(chat, decision.args))

    def covers(self, name: str, args: object) -> bool:
        """Whether this is the call that was admitted, reaching its tool for the first time."""
        try:
            same = not self._spent and self.running and (self.name, self.running.args) == (name, exact(args))
        except Unreadable:
            return False
        self._spent = self._spent or bool(same)
        return bool(same)

    async def finish(self, value: object, *, failed: bool = False) -> Json:
        """Record a result as it is. Returns `value` itself unless a rule changed it."""
        self._body.close()
        shown = await self._call.afinish(value, failed=failed)
        self.running = None
        return shown

    async def show(self, result: Any) -> Any:
        """Record a result that a model will read. Returns what it may see."""
        if (decision := self.running) is None:
            return result
        if isinstance(result, ToolDenied):  # Refused further down, so there is nothing to vouch with.
            await self.finish(None)
            return result
        rich = result if isinstance(result, ToolReturn) else None
        returned = rich.return_value if rich else result
        value, files = without_files(returned)
        shown = await self.finish(value)
        intact = shown is value
        if intact and files:
            await offload(self._chat.saw, "(not text)", source=self.name)
        shown = returned if intact else shown
        if self._edited is not None:
            note = edit_note(self._edited)
            rest = shown if isinstance(shown, list | tuple) else [shown]
            shown = note + shown if isinstance(shown, str) else [note, *rest]
        self.reading.passed_on(result_message(shown))
        if rich is None:
            return shown
        # What stands beside a result may hold what a rule has just taken out of it.
        content = await asyncio.to_thread(self._beside, decision, rich.content) if intact and rich.content else None
        return replace(rich, return_value=shown, content=content, metadata=rich.metadata if intact else None)

    async def fail(self, error: Exception) -> NoReturn:
        """Record an error, and raise it, or one of its kind with the text that a rule left."""
        if self.running is None:
            raise error
        part = error.tool_retry if isinstance(error, ToolRetryError) else getattr(error, "tool_failed", None)
        if isinstance(error, ModelRetry | ToolFailed):
            value = error.message
        else:
            value = without_files(part.content)[0] if part else error_text(error)
        shown = await self.finish(value, failed=True)
        self.reading.passed_on(result_message(shown))
        if shown is value:
            raise error
        if isinstance(error, ModelRetry | ToolFailed):
            raise (ModelRetry if isinstance(error, ModelRetry) else ToolFailed)(as_text(shown)) from None
        raise (type(error)(replace(part, content=as_text(shown))) if part else errors.ToolFailed(shown)) from None

    async def _hold(self, capsule: str, problem: str | None, message: str) -> NoReturn:
        if not approvals.can_pause(self._ctx):
            raise Refused(message)
        raise await asyncio.to_thread(approvals.pause, self._chat, capsule, problem, self._edited)

    def _beside(self, decision: Decision, content: Any) -> Any:
        """`ToolReturn.content` enters the history as the user's. Put it on the record first as what it is."""
        chat, text = self._chat, user_message(content).text
        if text and chat.runtime.rulebook.plan(self.name).at_result:
            shown = screened_content(chat, self.name, decision.args, text)
            content = content if shown is text else as_text(shown)
        catch_up(chat, [user_message(content)])
        return content


passage: ContextVar[Passage | None] = ContextVar("grbl_pydantic_ai_passage", default=None)


def arguments(tool: Tool | None, args: dict[str, Any]) -> object:
    """The arguments in the shape of the tool's schema: a function's lone model stands for its fields."""
    function = function_of(tool) if tool and len(args) == 1 else None
    return args.get(function.single_arg_name, args) if function and function.single_arg_name else args


@dataclass
class Backstop(WrapperToolset[Any]):
    """Checks any call that reaches a tool other than as the hooks admitted it."""

    reading: Reading

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Context, tool: Tool) -> Any:
        def checked(body: Body) -> Body:
            async def run(args: dict[str, Any], inner_ctx: Context) -> Any:
                shaped, outer = arguments(tool, args), passage.get()
                if outer and outer.reading is self.reading and outer.covers(name, shaped):
                    return await body(args, inner_ctx)
                again = Passage(self.reading, ctx, name, ctx.tool_call_id)

                async def rest() -> Any:
                    call = ToolCallPart("", tool_call_id=ctx.tool_call_id) if ctx.tool_call_id else None
                    await again.admit(shaped, tool.tool_def.parameters_json_schema, call)
                    return await again.show(await body(args, inner_ctx))

                return await again.run(rest)

            return run

        if function_of(tool):
            return await self.wrapped.call_tool(name, tool_args, ctx, around_body(tool, checked))
        return await checked(lambda args, _: self.wrapped.call_tool(name, args, ctx, tool))(tool_args, ctx)
