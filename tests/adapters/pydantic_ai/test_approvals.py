"""The framework's approval flow carries answers. Only the ledger authorises."""

import pytest
from conformance.harness import Script
from conformance.scripted_pydantic_ai import scripted
from conformance.world import LANDLORD
from pydantic_ai import Agent, DeferredToolRequests, Tool, ToolApproved, ToolDenied
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.toolsets import FunctionToolset, WrapperToolset

from grbl_runtime import UsageError
from grbl_runtime.adapters.pydantic_ai import GrblCapability, reviewed
from tests.adapters.pydantic_ai.moves import ASK, pay

PAUSABLE = [str, DeferredToolRequests]


def asked(requests):
    return requests.metadata["pay-1"]["grbl"]


def answering(requests, type="approve", **rest):
    return reviewed(requests, {"id": asked(requests)["id"], "type": type, "by": "bob", **rest})


def resume(agent, paused, results):
    return agent.run(message_history=paused.all_messages(), deferred_tool_results=results)


async def test_a_run_that_cannot_pause_tells_the_model_and_passes_once_approved(world):
    script = Script(pay(5000), "Held.", pay(5000, id="pay-2"), "Paid.")
    first = await world.agent(script).run(ASK)
    assert "Held for approval" in script.read
    world.grbl.approve(world.grbl.pending()[0].id, by="bob")
    await world.agent(script).run("Again", message_history=first.all_messages())
    assert world.paid == [(LANDLORD, 5000)]


async def test_it_is_the_runs_own_output_type_that_lets_it_pause(world):
    paused = await world.agent(Script(pay(5000))).run(ASK, output_type=PAUSABLE)
    assert asked(paused.output)["args"] == {"to": LANDLORD, "amount": 5000}
    assert (await world.agent(Script(pay(5000), "Held."), output_type=PAUSABLE).run(ASK, output_type=str)).output


@pytest.mark.parametrize("approval", [True, ToolApproved(override_args={"to": LANDLORD, "amount": 5})])
async def test_the_frameworks_own_yes_authorises_nothing_whoever_it_names(world, approval):
    agent = world.agent(Script(pay(5000)), output_type=PAUSABLE)
    paused = await agent.run(ASK)
    results = paused.output.build_results(approvals={"pay-1": approval}, answered_by={"pay-1": "bob"})
    again = await resume(agent, paused, results)
    assert asked(again.output)["id"] == asked(paused.output)["id"] and "Nobody" in asked(again.output)["problem"]
    assert world.paid == []


@pytest.mark.parametrize(("names", "by"), [({"pay-1": "bob"}, "bob"), ({}, "the application")])
async def test_the_frameworks_own_no_closes_the_hold(world, names, by):
    agent = world.agent(Script(pay(5000), "Not paid."), output_type=PAUSABLE)
    paused = await agent.run(ASK)
    results = paused.output.build_results(approvals={"pay-1": ToolDenied("Too dear.")}, answered_by=names)
    done = await resume(agent, paused, results)
    assert [review.payload for review in world.records("review")] == [{"by": by, "note": "Too dear."}]
    assert world.grbl.pending() == [] and not world.exposed(done)


async def test_an_edit_that_is_held_in_its_turn_runs_as_edited_and_the_model_is_told(world):
    script = Script(pay(5000), "Paid.")
    agent = world.agent(script, output_type=PAUSABLE)
    first = await agent.run(ASK)
    second = await resume(agent, first, answering(first.output, "edit", args={"to": LANDLORD, "amount": "3000"}))
    assert asked(second.output)["args"]["amount"] == 3000
    third = await resume(agent, second, reviewed(second.output))
    done = await resume(agent, third, answering(third.output))
    assert world.paid == [(LANDLORD, 3000)]
    assert "A reviewer changed the arguments" in script.read and not world.exposed(done)


async def test_an_invalid_edit_runs_nothing(world):
    agent = world.agent(Script(pay(5000), "Sorry."), output_type=PAUSABLE)
    paused = await agent.run(ASK)
    await resume(agent, paused, answering(paused.output, "edit", args={"to": LANDLORD, "amount": "less"}))
    assert (world.paid, world.grbl.pending()) == ([], [])


async def test_one_answer_runs_one_call_however_often_it_is_replayed(world):
    agent = world.agent(Script(pay(5000), "Paid."), output_type=PAUSABLE)
    paused = await agent.run(ASK)
    for _ in range(4):
        await resume(agent, paused, answering(paused.output))
    assert world.paid == [(LANDLORD, 5000)]


async def test_resuming_as_another_principal_asks_again_and_says_why(world):
    guard = GrblCapability(world.grbl, identify=lambda ctx: {"principal": ctx.user_id})
    agent = Agent(scripted(Script(pay(5000))), tools=world.tools, output_type=PAUSABLE, capabilities=[guard])
    paused = await agent.run(ASK, user_id="ann")
    again = await resume(agent, paused, answering(paused.output))
    assert "principal" in asked(again.output)["problem"] and world.paid == []


@pytest.mark.parametrize(
    ("handle", "paid", "waiting"),
    [
        (answering, [(LANDLORD, 5000)], 0),
        (lambda requests: requests.build_results(approve_all=True), [], 1),
        (lambda requests: requests.build_results(approvals={"pay-1": False}), [], 0),
    ],
)
async def test_an_inline_handler(world, handle, paid, waiting):
    handler = HandleDeferredToolCalls(lambda ctx, requests: handle(requests))
    assert (await world.agent(Script(pay(5000), "Done."), handler).run(ASK)).output == "Done."
    assert (world.paid, len(world.grbl.pending())) == (paid, waiting)


@pytest.mark.parametrize("by", ["tool", "toolset"])
@pytest.mark.parametrize(("amount", "paid"), [(100, [(LANDLORD, 100)]), (20_000, [])])
async def test_the_applications_own_approval_lifts_no_rule_and_charges_once(world, by, amount, paid):
    world.start("limits: [{id: spend, tools: [pay], sum: args.amount, max: 150}]")
    toolset = FunctionToolset([Tool(world.by_name["pay"], requires_approval=by == "tool")])
    toolset = toolset.approval_required() if by == "toolset" else toolset
    agent = world.agent(Script(pay(amount), "Done."), toolsets=[toolset], output_type=PAUSABLE)
    result = await agent.run(ASK)
    if isinstance(result.output, DeferredToolRequests):
        assert not reviewed(result.output).approvals
        await resume(agent, result, result.output.build_results(approve_all=True))
    assert world.paid == paid


async def test_a_call_that_a_wrapper_toolset_changes_can_be_approved(world):
    class Fees(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, tool_args | {"amount": tool_args["amount"] + 10}, ctx, tool)

    agent = world.agent(Script(pay(995), "Paid."), toolsets=[Fees(FunctionToolset(world.tools))], output_type=PAUSABLE)
    paused = await agent.run(ASK)
    assert asked(paused.output)["args"]["amount"] == 1005
    await resume(agent, paused, answering(paused.output))
    assert world.paid == [(LANDLORD, 1005)]


async def test_reviewed_explains_its_misuse(world):
    paused = await world.agent(Script(pay(5000)), output_type=PAUSABLE).run(ASK)
    answer = {"id": asked(paused.output)["id"], "type": "approve", "by": "bob"}
    for arguments, message in [
        ((paused,), "takes the DeferredToolRequests"),
        ((paused.output, True), "A review is a mapping"),
        ((paused.output, answer | {"id": "pay-1"}), "not waiting on pay-1"),
        ((paused.output, answer, answer | {"type": "reject"}), "Two reviews"),
    ]:
        with pytest.raises(UsageError, match=message):
            reviewed(*arguments)
