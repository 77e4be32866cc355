"""Checks a tool's call as it starts, after every callback, and screens its result before any of them."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import uuid4

from google.adk.agents import Context
from google.adk.events import Event
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.set_model_response_tool import SetModelResponseTool
from google.genai import types

from grbl_runtime.adapters.adk import internals
from grbl_runtime.adapters.adk.models import result_message
from grbl_runtime.adapters.common.schemas import Schema
from grbl_runtime.core.resuming import REVIEW
from grbl_runtime.core.screening import Status
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.core.tool_call import InvalidArguments, Pause, Proceed, Refuse
from grbl_runtime.runtime import Run

_REQUEST = "adk_request_confirmation"
_HOW = f'a confirmation of {{"confirmed": true, "payload": {REVIEW}}}'


async def guard_call(run: Run, tool: BaseTool, context: Context) -> None:
    """Have this call pass the guard. The tool gets a gate the first time, which lets other runners' calls through."""
    vars(context)["grbl_run"] = run
    if not isinstance(tool.run_async, _Gate):
        vars(tool)["run_async"] = _Gate(tool)
    if (said := context.tool_confirmation) and not said.confirmed and not _is_review(said.payload):
        await arun_steps(run.tool_call(tool.name, context.function_call_id).decline())


def asked_again(events: list[Event], branch: str | None) -> types.Content | None:
    """The requests for resumed calls that are still held. ADK makes them only for a model's new calls."""
    events = [event for event in events if event.branch == branch or event.author == "user"]
    if len(events) < 2 or events[-2].author != "user":
        return None
    calls, parts = {call.id: call for event in events for call in event.get_function_calls()}, []
    for id, asked in events[-1].actions.requested_tool_confirmations.items():
        args = {"originalFunctionCall": calls[id], "toolConfirmation": asked}
        dumped = {key: value.model_dump(exclude_none=True, by_alias=True) for key, value in args.items()}
        parts.append(types.Part(function_call=types.FunctionCall(id=f"adk-{uuid4()}", name=_REQUEST, args=dumped)))
    return types.ModelContent(parts) if parts else None


class _Gate:
    def __init__(self, tool: BaseTool) -> None:
        self._tool, self._declared = tool, internals.schema_of(tool) or {}
        self._body: Callable[..., Awaitable[Any]] = tool.run_async
        self._schema = Schema(self._declared)

    async def __call__(self, *, args: dict[str, Any], tool_context: Context) -> Any:
        if (run := vars(tool_context).get("grbl_run")) is None:
            return await self._body(args=args, tool_context=tool_context)
        result = await self._checked(run, args, tool_context)
        run.passed_on(result_message(self._tool.name, result))
        return result

    async def _checked(self, run: Run, args: dict[str, Any], context: Context) -> Any:
        if isinstance(self._tool, SetModelResponseTool):  # Through it the model gives a structured answer.
            shown = await arun_steps(run.answer(args))
            withheld = shown.status is Status.WITHHELD
            return {"error": shown.text} if withheld else await self._body(args=shown.value, tool_context=context)
        reviews, key = None, f"grbl answers {context.function_call_id}"
        if said := context.tool_confirmation:
            # The session keeps them all, since an edited call may be held again.
            review = said.payload if said.confirmed and _is_review(said.payload) else said.confirmed
            context.state[key] = reviews = [*context.state.get(key, ()), review]
        final: dict[str, Any] = {}

        def validate(given: dict[str, Any]) -> dict[str, Any]:
            final.update(self._final(given))
            return final

        async with run.tool_call(self._tool.name, context.function_call_id, can_pause=not run.nested, how=_HOW) as call:
            match await call.astart(args, self._declared, resume=reviews, validate=validate):
                case Pause(question):
                    context.request_confirmation(hint=question["reason"], payload=question)
                    context.actions.skip_summarization = True
                    return {"error": "Held for approval: this call has not run."}
                case Refuse(text):
                    return {"error": text}
                case Proceed():
                    result = await self._body(args=final, tool_context=context)
            failed = isinstance(result, dict) and bool(
                result.get("error") or result.get("isError") or result.get("status") == "error"
            )
            shown = await call.afinish(result, failed=failed, ends_run=bool(context.actions.skip_summarization))
        if shown.status is Status.WITHHELD:
            return {"error": shown.text}
        return {"note": shown.note, "result": shown.value} if shown.note else shown.value

    def _final(self, args: dict[str, Any]) -> dict[str, Any]:
        """A function's arguments are converted and its defaults filled in. Any other tool's must fit as they are."""
        named, required = self._declared.get("properties") or {}, set(self._declared.get("required", ()))
        if isinstance(self._tool, FunctionTool) and required <= args.keys() <= named.keys():
            defaults = {name: part["default"] for name, part in named.items() if "default" in part}
            if (converted := internals.converted(self._tool, defaults | args)) is not None:
                return converted
            raise InvalidArguments(self._schema.fault(args) or "A validator refused them.")
        if fault := self._schema.fault_in_arguments(args):
            raise InvalidArguments(fault)
        return args


def _is_review(payload: object) -> bool:
    """A client may send the question back as it came."""
    return isinstance(payload, dict) and "type" in payload
