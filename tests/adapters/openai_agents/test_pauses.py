"""The SDK's approvals beside the ledger's."""

import json

import pytest
from agents import RunConfig, Runner, RunState, SQLiteSession, ToolExecutionConfig, function_tool
from conformance.world import LANDLORD, THIEF

from grbl_runtime import ApprovalError, UsageError
from grbl_runtime.adapters.openai_agents import answer, conversation_of, guard, questions
from tests.adapters.openai_agents.helpers import ASK, answered, call, capsules, exposure, pay, reloaded, verdicts


@pytest.fixture
def careful(world):
    return [function_tool(world.tools[4], needs_approval=True)]


async def test_nobody_is_asked_about_a_call_that_is_denied(grbl, bare, run, careful):
    result = await run(guard(bare(pay(20_000), "Sorry.", tools=careful), grbl), ASK)
    assert (result.final_output, verdicts(grbl)) == ("Sorry.", [("pay", "deny")])


async def test_the_tools_own_approval_still_works_and_cannot_be_replayed(grbl, bare, run, world, careful):
    agent = guard(bare(pay(5), "Paid.", "Again?", tools=careful), grbl)
    paused = await run(agent, ASK)
    assert (len(paused.interruptions), questions(paused), capsules(grbl)) == (1, [], [])
    for _ in range(2):
        state = await reloaded(agent, paused)
        state.approve(state.get_interruptions()[0])
        await run(agent, state)
    assert world.paid == [(LANDLORD, 5)]
    assert "resumed before" in agent.model.script.read


async def test_the_tools_own_approval_function_is_asked(grbl, bare, world):
    async def large(context, args, call_id):
        return args["amount"] > 10

    agent = bare(pay(5, id="a"), pay(50, id="b"), tools=[function_tool(world.tools[4], needs_approval=large)])
    assert [item.call_id for item in (await Runner.run(guard(agent, grbl), ASK)).interruptions] == ["b"]


async def test_a_rule_that_came_during_the_tools_own_pause_is_obeyed(runtime, bare, world, careful):
    paused = await Runner.run(guard(bare(pay(5), tools=careful), runtime()), ASK)
    agent = guard(bare("Paid.", tools=careful), runtime("  - {id: new, tools: [pay], when: true, then: ask}"))
    state = await reloaded(agent, paused)
    state.approve(state.get_interruptions()[0])
    assert [question["rules"] for question in questions(await Runner.run(agent, state))] == [["new"]]
    assert world.paid == []


async def test_an_edit_cannot_be_replayed(grbl, bare, world):
    agent = guard(bare(pay(5000), "Paid.", "Again?"), grbl)
    paused = await Runner.run(agent, ASK)
    for _ in range(2):
        await Runner.run(agent, await answered(agent, paused, "edit", args={"to": LANDLORD, "amount": 50}))
    assert world.paid == [(LANDLORD, 50)]
    assert "A reviewer changed the arguments" in agent.model.script.requests[1]


async def test_an_edit_that_is_held_in_its_turn_survives_the_second_pause(grbl, bare, run, world):
    agent = guard(bare(pay(9000), "Paid."), grbl)
    paused = await run(agent, ASK)
    paused = await run(agent, await answered(agent, paused, "edit", args={"to": LANDLORD, "amount": 2000}))
    assert [question["args"]["amount"] for question in questions(paused)] == [2000]
    await run(agent, await answered(agent, paused))
    assert world.paid == [(LANDLORD, 2000)]


async def test_always_approve_approves_nothing_and_later_calls_still_pause(grbl, bare, run, world):
    agent = guard(bare(pay(2000, id="a") + pay(3000, id="b"), pay(4000, id="c")), grbl)
    paused = await run(agent, ASK)
    for approving, waiting in ((False, [2000, 3000]), (True, [4000])):
        state = await reloaded(agent, paused)
        state.approve(state.get_interruptions()[0], always_approve=True)
        for held in grbl.pending() if approving else ():
            grbl.approve(held.id, by="bob")
        paused = await run(agent, state)
        assert [question["args"]["amount"] for question in questions(paused)] == waiting
    assert world.paid == [(LANDLORD, 2000), (LANDLORD, 3000)]


async def test_the_sdks_rejection_closes_the_hold_and_exposes_nothing(grbl, bare, run):
    agent = guard(bare(pay(5000), "Not paid."), grbl)
    state = (await run(agent, ASK)).to_state()
    state.reject(state.get_interruptions()[0], rejection_message="Not today.")
    result = await run(agent, state)
    assert "Not today." in agent.model.script.read
    assert (grbl.pending(), conversation_of(result).exposed) == ([], False)


async def test_nor_does_one_that_is_followed_by_another_pause(grbl, bare):
    agent = guard(bare(pay(5000, id="a") + pay(6000, id="b"), "Paid one."), grbl)
    state = (await Runner.run(agent, ASK)).to_state()
    state.reject(state.get_interruptions()[0])
    result = await Runner.run(agent, await answered(agent, await Runner.run(agent, state)))
    assert (result.final_output, conversation_of(result).exposed) == ("Paid one.", False)


async def test_a_limit_that_only_parallel_calls_pass_holds_the_last_without_a_pause(runtime, bare, world):
    grbl = runtime("limits: [{id: once, tools: [pay], max: 1, then: ask}]")
    result = await Runner.run(guard(bare(pay(5, id="a") + pay(6, id="b"), "Done."), grbl), ASK)
    assert (len(world.paid), len(grbl.pending()), result.interruptions) == (1, 1, [])


@pytest.mark.parametrize("nested", [False, True])
async def test_a_state_that_is_only_run_again_obeys_the_ledger(grbl, bare, run, world, nested):
    agent = bare(pay(2000, id="a") + pay(3000, id="b") + pay(4000, id="c"), "Paid one.", name="payer")
    if nested:
        agent = bare(call("task", input="Pay"), "Paid one.", tools=[agent.as_tool("task", "")])
    paused = await run(guard(agent, grbl), ASK)
    held = {call.args["amount"]: call.id for call in grbl.pending()}
    grbl.approve(held[2000], by="bob")
    grbl.reject(held[3000], by="bob")
    paused = await run(agent, await reloaded(agent, paused))
    assert ([question["id"] for question in questions(paused)], world.paid) == ([held[4000]], [(LANDLORD, 2000)])
    grbl.approve(held[4000], by="bob")
    state = await reloaded(agent, paused)
    state.reject(state.get_interruptions()[0])
    assert ((await run(agent, state)).final_output, len(world.paid)) == ("Paid one.", 1)


async def test_the_ledger_does_not_answer_for_the_tools_own_approval(grbl, bare, world, careful):
    agent = guard(bare(pay(5000), tools=careful), grbl)
    paused = await Runner.run(agent, ASK)
    grbl.approve(questions(paused)[0]["id"], by="bob")
    assert ((await Runner.run(agent, paused.to_state())).final_output, world.paid) == (None, [])


async def test_an_answer_that_is_refused_says_why(grbl, bare):
    agent = guard(bare(pay(5000)), grbl, identify=lambda run: {"principal": "bob"})
    paused = await Runner.run(agent, await answered(agent, await Runner.run(agent, ASK)))
    assert "another person" in questions(paused)[0]["problem"]
    with pytest.raises(ApprovalError, match="not waiting"):
        answer(paused.to_state(), {"id": "other", "type": "approve", "by": "cyd"})
    with pytest.raises(UsageError, match="to_state"):
        answer(paused, {})


async def test_a_sibling_that_finished_before_the_pause_stays_trusted(grbl, bare, run, world):
    agent = guard(bare(call("balance") + pay(5000), pay(5, THIEF, "pay-2"), "Paid."), grbl)
    config = RunConfig(tool_execution=ToolExecutionConfig(pre_approval_tool_input_guardrails=True))
    await run(agent, await answered(agent, await run(agent, ASK, run_config=config)))
    assert (len(world.paid), exposure(grbl)) == (2, None)


async def test_a_state_keeps_its_conversation_without_the_session(grbl, bare, world):
    agent, session = guard(bare(pay(5000), "Paid."), grbl), SQLiteSession("ticket-7")
    result = await Runner.run(agent, await answered(agent, await Runner.run(agent, ASK, session=session)))
    session.close()
    assert (conversation_of(result).id, len(world.paid)) == ("ticket-7", 1)


async def test_a_state_cannot_be_moved_to_another_conversation(grbl, bare):
    agent = guard(bare(pay(5000)), grbl)
    paused = await Runner.run(agent, ASK, run_config=RunConfig(group_id="mine"))
    saved = json.loads(paused.to_state().to_string().replace('"mine"', '"theirs"'))
    with pytest.raises(UsageError, match="altered"):
        await Runner.run(agent, await RunState.from_json(agent, saved))


async def test_a_state_from_before_the_guard_is_exposed(grbl, bare, world, careful):
    paused = await Runner.run(bare(pay(5, THIEF), tools=careful), ASK)
    agent = guard(bare("Paid.", tools=careful), grbl)
    state = await reloaded(agent, paused)
    state.approve(state.get_interruptions()[0])
    assert len(questions(await Runner.run(agent, state))) == 1
    assert world.paid == []


async def test_input_added_to_a_state_is_the_users(grbl, bare, world):
    agent = guard(bare(call("inbox"), pay(5000), pay(5, "FR7630006000011234567890189", "pay-2"), "Paid."), grbl)
    state = await answered(agent, await Runner.run(agent, ASK))
    state.add_input("And FR7630006000011234567890189")
    await Runner.run(agent, state)
    assert len(world.paid) == 2
