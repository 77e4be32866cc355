"""A handoff as a call: the SDK runs its callback past every tool hook, and may be sent to any agent."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any

from agents import Agent, Handoff, RunContextWrapper

from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.runs import AgentRun, active
from grbl_runtime.adapters.openai_agents.tools import awaited
from grbl_runtime.adapters.transcripts.reader import parsed
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.core.tool_call import Proceed
from grbl_runtime.errors import GrblError
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.base import names_tool


class _Refused(Exception):
    """The handoff may not happen. Its argument is what the model is told."""


def gated_handoff(handoff: Handoff[Any, Any], arrive: Callable[[AgentRun, Agent[Any]], None]) -> Handoff[Any, Any]:
    """A copy that is checked if it runs code of the application's, or if the constitution names it."""
    if hasattr(handoff.on_invoke_handoff, "is_gated"):
        return handoff
    name, transfer, on_error = handoff.tool_name, handoff.on_invoke_handoff, handoff.failure_error_function
    only_transfers, adapter = internals.handoff_parts(handoff)

    async def checked(run: AgentRun, call_id: str, context: RunContextWrapper[Any], arguments: str) -> Any:
        args = parsed(arguments) if adapter or handoff.input_json_schema.get("properties") else {}
        with suppress(ValueError):  # Input that does not fit is checked as it is, and then fails in the SDK's words.
            args = adapter.validate_json(arguments, strict=True) if adapter else args
        async with run.core.tool_call(name, call_id, can_pause=False) as call:
            if isinstance(start := await call.astart(args, handoff.input_json_schema), Proceed):
                target = await transfer(context, arguments)
                await call.afinish(None)
                return target
        raise _Refused(start[0])

    async def invoke(context: RunContextWrapper[Any], arguments: str) -> Any:
        if (run := active()) is None:
            return await transfer(context, arguments)  # An agent that is not guarded has borrowed it.
        # The SDK follows the first handoff of a reply, and does not say which call that was.
        handoffs = {each.tool_name for each in run.agent.handoffs if isinstance(each, Handoff)}
        call_id, *ignored = [call["call_id"] for call in run.calls if call.get("name") in handoffs] or [name]
        run.unreached = [*run.unreached, *ignored]
        if only_transfers and not _names(await arun_steps(run.core.rulebook()), name):
            target = await transfer(context, arguments)
        else:
            target = await checked(run, call_id, context, arguments)
        arrive(run, target)
        run.pass_on(call_id, handoff.get_transfer_message(target))
        return target

    async def failed(context: RunContextWrapper[Any], error: Exception) -> Any:
        if isinstance(error, _Refused):
            return str(error)
        if on_error is None or isinstance(error, GrblError):
            raise error
        return await awaited(on_error(context, error))

    vars(invoke)["is_gated"] = True
    gated = copy(handoff)
    gated.on_invoke_handoff, gated.failure_error_function = invoke, failed
    return gated


def _names(rulebook: Rulebook, name: str) -> bool:
    clauses = (*rulebook.rules.values(), *rulebook.limits.values())
    return name in rulebook.constitution.tools or any(c.tools and names_tool(c.tools, name) for c in clauses)
