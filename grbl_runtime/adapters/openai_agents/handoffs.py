"""A handoff as a call: the SDK runs its callback past every tool hook, and may be sent to any agent."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any

from agents import Agent, Handoff, RunContextWrapper

from grbl_runtime.adapters.common import within
from grbl_runtime.adapters.openai_agents.functions import enclosed
from grbl_runtime.adapters.openai_agents.items import parsed
from grbl_runtime.adapters.openai_agents.natives import awaited
from grbl_runtime.adapters.openai_agents.runs import Run, active
from grbl_runtime.errors import CallRefused, GrblError
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.base import names_tool
from grbl_runtime.values import Verdict


def target_of(handoff: Handoff[Any, Any]) -> Agent[Any] | None:
    """None if it is only chosen at the time."""
    target = handoff._agent_ref and handoff._agent_ref()
    return target if isinstance(target, Agent) else None


def gated_handoff(handoff: Handoff[Any, Any], adopt: Callable[[Run, Agent[Any]], None]) -> Handoff[Any, Any]:
    """A copy that is checked if it runs code of the application's, or if the constitution names it."""
    if hasattr(handoff.on_invoke_handoff, "_grbl_gated"):
        return handoff
    name, transfer, on_error = handoff.tool_name, handoff.on_invoke_handoff, handoff.failure_error_function
    body = next(iter(getattr(transfer, "args", ())), transfer)
    sdks = getattr(body, "__module__", None) == Handoff.__module__
    only_transfers = sdks and enclosed(body, "on_handoff", missing=True) is None
    adapter = enclosed(body, "type_adapter") if sdks else None

    async def invoke(context: RunContextWrapper[Any], arguments: str) -> Any:
        if (run := active()) is None:
            return await transfer(context, arguments)  # An agent that is not guarded has borrowed it.
        call_id = _call_id(run, name)
        if only_transfers and not _names(run.rulebook, name):
            target = await transfer(context, arguments)
        else:
            # Input that does not fit is checked as it is, and then fails in the SDK's own words.
            args = _validated(adapter, arguments) if handoff.input_json_schema.get("properties") or adapter else {}
            async with run.chat.guard(name, call_id) as call:
                decision = await call.acheck(args, handoff.input_json_schema)
                if decision.verdict is not Verdict.ALLOW:
                    run.pass_on(call_id, decision.message)
                    raise CallRefused(decision)
                with within(run.chat, decision.args):
                    target = await transfer(context, arguments)
                await call.afinish(None)
        adopt(run, target)
        run.pass_on(call_id, handoff.get_transfer_message(target))
        return target

    async def failed(context: RunContextWrapper[Any], error: Exception) -> Any:
        if isinstance(error, CallRefused):
            return error.decision.message
        if on_error is None or isinstance(error, GrblError):
            raise error
        return await awaited(on_error(context, error))

    vars(invoke)["_grbl_gated"] = True
    gated = copy(handoff)
    gated.on_invoke_handoff, gated.failure_error_function = invoke, failed
    return gated


def _call_id(run: Run, name: str) -> str:
    """The SDK follows the first handoff of a reply, and does not say which call that was."""
    handoffs = {handoff.tool_name for handoff in run.agent.handoffs if isinstance(handoff, Handoff)}
    ids = [str(call["call_id"]) for call in run.calls if call.get("name") in handoffs]
    for ignored in ids[1:]:
        run.pass_on(ignored, "Multiple handoffs detected, ignoring this one.")
    return ids[0] if ids else name


def _validated(adapter: Any, arguments: str) -> object:
    try:
        return adapter.validate_json(arguments, strict=True) if adapter else parsed(arguments)
    except ValueError:
        return parsed(arguments)


def _names(rulebook: Rulebook, name: str) -> bool:
    clauses = (*rulebook.rules.values(), *rulebook.limits.values())
    return name in rulebook.constitution.tools or any(c.tools and names_tool(c.tools, name) for c in clauses)
