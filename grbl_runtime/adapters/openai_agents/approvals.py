"""The SDK's interruptions as the ledger's held calls.

Invariant: a resume only wakes a held call. Unless the ledger has an approval by then, the run pauses again.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from agents import RunResult, RunResultStreaming, RunState, ToolApprovalItem

from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.gates import SPENT, Gate
from grbl_runtime.adapters.openai_agents.items import plain, proposed
from grbl_runtime.adapters.openai_agents.runs import AgentRun, Paused, Pauses
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.core.tool_call import Pause
from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.inputs import Unreadable, exact
from grbl_runtime.values import Json


def questions(paused: RunResult | RunResultStreaming | RunState[Any, Any]) -> list[dict[str, Json]]:
    """What to show a reviewer about each call that the constitution holds. `call_id` names its interruption."""
    if isinstance(paused, RunState):
        pauses, items = Pauses(internals.context_of(paused)), paused.get_interruptions()
    else:
        pauses, items = Pauses(paused.context_wrapper), paused.interruptions
    found = ((item, pauses.get(item.call_id, _given(item))) for item in items)
    return [call.question | {"call_id": item.call_id} for item, call in found if call and call.question]


def answer(state: RunState[Any, Any], review: Mapping[str, object]) -> None:
    """Give the review for one of `questions(state)`. It is filed in the ledger, or refused, when the state is run."""
    if not isinstance(state, RunState) or not isinstance(review, Mapping):
        raise UsageError('`answer` takes `result.to_state()` and a mapping with "id", "type" and "by".')
    try:
        value = exact(review)
    except Unreadable as error:
        raise UsageError(f"The review {error}.") from None
    if value.get("id") not in [question["id"] for question in questions(state)]:
        raise ApprovalError(f"This run is not waiting on {value.get('id')!r}. `questions(state)` lists the ids.")
    pauses = Pauses(internals.context_of(state))
    for item in state.get_interruptions():
        if (paused := pauses.get(item.call_id, _given(item))) and (paused.question or {}).get("id") == value["id"]:
            paused.reviews.append(value)
            pauses.put(item.call_id, _given(item), paused)
            state.approve(item)


async def resume(run: AgentRun, state: RunState[Any, Any], gates: Sequence[Gate[Any]]) -> None:
    """Bring the decisions in a state into line with the ledger, before the SDK acts on them."""
    approved = []
    for item in state.get_interruptions():
        call_id, paused = item.call_id or "", run.pauses.get(item.call_id, _given(item)) or Paused()
        decision, nested = internals.decision_on(state, item)
        if decision is None and paused.question and not paused.own:  # It may have been approved with `grbl approve`.
            state.approve(item)
            decision = True
        names = (item.qualified_name, item.tool_name)
        if nested or not (gate := next((g for name in names for g in reversed(gates) if g.name == name), None)):
            continue
        if decision is False:
            run.unreached = [*run.unreached, call_id]
            await arun_steps(gate.pausable(run, call_id).decline())
        elif decision:
            approved.append((item, gate, paused))
    for item, gate, paused in approved:
        question = await _wake(run, gate, item, paused)
        if question or not gate.asks_itself:
            internals.withdraw_approval(run.context, item)
        paused.question = question or paused.question
        run.pauses.put(item.call_id, _given(item), paused)
        if not (question or gate.asks_itself):
            run.context.approve_tool(item)  # For this call alone: `always_approve` would keep the next from pausing.


async def _wake(run: AgentRun, gate: Gate[Any], item: ToolApprovalItem, paused: Paused) -> dict[str, Json] | None:
    """Returns the question, if the call must wait on."""
    call_id, ticket = item.call_id or "", f"resumed\n{paused.ticket}"
    call = gate.pausable(run, call_id)
    stopped = await arun_steps(call.resume(paused.reviews or [True])) if paused.question else None
    proposal = gate.proposal(call_id, _given(item), call.edited)
    if await arun_steps(run.core.marked([ticket])):
        proposal.refusal = SPENT
    elif isinstance(stopped, Pause):
        return stopped.question
    elif stopped:
        proposal.refusal = stopped.text
    elif question := await gate.held(call, proposal):
        return question
    proposal.ticket, paused.edited, run.proposals[call_id] = ticket, call.edited, (gate.name, proposal)
    return None


def _given(item: ToolApprovalItem) -> Json:
    return proposed(plain(item.raw_item))
