"""Handoffs, agents as tools, and the ways to run an agent round its guard."""

import asyncio
import copy
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import (
    Agent,
    AgentHooks,
    Handoff,
    ModelProvider,
    RunConfig,
    Runner,
    function_tool,
    handoff,
)
from agents.run import AgentRunner, get_default_agent_runner
from conformance.harness import Script
from conformance.scripted_openai_agents import Scripted
from conformance.world import LANDLORD, THIEF, World
from pydantic import BaseModel

from grbl_runtime import UsageError
from grbl_runtime.adapters.openai_agents import conversation_of, guard, questions
from tests.adapters.openai_agents.helpers import (
    ASK,
    REDACTING,
    answered,
    call,
    capsules,
    exposure,
    pay,
    reloaded,
    verdicts,
)


def to(name, id=None, **args):
    return call(f"transfer_to_{name}", id, **args)


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    with World(tmp_path / "other").runtime() as grbl:
        yield grbl


async def test_handoffs_in_a_cycle_stay_guarded_and_expose_nothing(runtime, bare, run, world):
    grbl = runtime(REDACTING)
    front = bare(to("back") + to("back", "twice"), to("back", "again"), name="front")
    back = bare(pay(20_000), to("front"), pay(5, THIEF, "pay-2"), "Your code 7731", name="back", handoffs=[front])
    front.handoffs.append(back)
    result = await run(guard(front, grbl), ASK)
    assert verdicts(grbl) == [("pay", "deny"), ("pay", "allow")]
    assert result.final_output == "Your [redacted]" and "7731" not in run.streamed


async def test_the_last_agent_goes_on_with_the_conversation(grbl, bare, run, world):
    back = bare("Hello.", pay(5, THIEF), name="back")
    first = await run(guard(bare(call("inbox"), to("back"), handoffs=[back]), grbl), ASK)
    second = await run(first.last_agent, [*first.to_input_list(), {"role": "user", "content": "Go on"}])
    assert (len(questions(second)), exposure(grbl)) == (1, "inbox")


async def test_a_pause_after_a_handoff_resumes(grbl, bare, run, world):
    front = guard(bare(to("back"), handoffs=[handoff(bare(pay(5000), "Paid.", name="back"))]), grbl)
    assert (await run(front, await answered(front, await run(front, ASK)))).final_output == "Paid."
    assert world.paid == [(LANDLORD, 5000)]


async def test_a_handoff_beside_a_held_call_is_followed_after_the_pause(grbl, bare, run):
    front = guard(bare(pay(5000) + to("back"), handoffs=[bare("Here.", name="back")]), grbl)
    result = await run(front, await answered(front, await run(front, ASK)))
    assert (result.final_output, conversation_of(result).exposed) == ("Here.", False)


async def test_a_target_that_is_chosen_at_the_time_is_guarded(grbl, bare, world):
    agent = bare(pay(20_000), "Sorry.", name="new")

    async def choose(context, arguments):
        return agent

    await Runner.run(guard(bare(call("route"), handoffs=[Handoff("route", "", {}, choose, "new")]), grbl), ASK)
    assert verdicts(grbl) == [("route", "allow"), ("pay", "deny")]


async def test_a_rule_can_deny_a_handoff(runtime, bare, run):
    grbl = runtime("  - {id: closed, tools: ['transfer_*'], when: true, then: deny, because: Closed.}")
    front = guard(bare(to("back"), "I cannot.", handoffs=[bare("Here.", name="back")]), grbl)
    result = await run(front, "Hello")
    assert (result.final_output, conversation_of(result).exposed) == ("I cannot.", False)
    assert "Closed." in front.model.script.read


async def test_a_handoffs_callback_is_checked_like_a_tool(grbl, bare):
    class Refund(BaseModel):
        account: str

    refunded = []
    route = handoff(bare("Here.", name="back"), input_type=Refund, on_handoff=lambda _, refund: refunded.append(refund))
    front = bare(call("inbox"), to("back", "a", account=THIEF), to("back", "b", account=LANDLORD), handoffs=[route])
    await Runner.run(guard(front, grbl), ASK)
    assert refunded == [Refund(account=LANDLORD)]
    assert [held.args for held in grbl.pending()] == [{"account": THIEF}]


async def test_a_nested_history_is_a_summary(grbl, bare):
    front = guard(bare(to("back"), handoffs=[bare(pay(5), pay(5, THIEF, "pay-2"), name="back")]), grbl)
    await Runner.run(front, ASK, run_config=RunConfig(nest_handoff_history=True))
    assert verdicts(grbl) == [("pay", "allow"), ("pay", "ask")]


@pytest.mark.parametrize("streams", [False, True])
async def test_a_sub_agents_held_call_pauses_the_outer_run(grbl, bare, run, world, streams):
    helper = bare(call("balance") + pay(5000), "Paid.", name="helper")
    task = helper.as_tool("task", "Delegate.", on_stream=(lambda event: None) if streams else None)
    agent = guard(bare(call("task", input="Pay the rent"), "Done.", tools=[task]), grbl)
    paused = await run(agent, ASK)
    state = await reloaded(agent, paused)
    state.approve(state.get_interruptions()[0])
    paused = await run(agent, state)
    assert (world.paid, len(questions(paused))) == ([], 1)
    assert (await run(agent, await answered(agent, paused))).final_output == "Done."
    assert world.paid == [(LANDLORD, 5000)]
    assert sorted(verdicts(grbl)) == [("balance", "allow"), ("pay", "allow"), ("pay", "ask"), ("task", "allow")]
    assert [result.payload["result"] for result in grbl.ledger.find(kind="result")] == ["120 EUR", "", "Paid."]


async def test_an_edited_brief_holds_when_the_sub_agent_pauses(runtime, bare, world):
    grbl = runtime("  - {id: brief, tools: [task], when: 'args.input == \"Pay all\"', then: ask}")
    helper = bare(pay(5000), "Paid.", name="helper")
    agent = guard(bare(call("task", input="Pay all"), "Done.", tools=[helper.as_tool("task", "")]), grbl)
    paused = await Runner.run(agent, ASK)
    paused = await Runner.run(agent, await answered(agent, paused, "edit", args={"input": "Pay the rent"}))
    assert (await Runner.run(agent, await answered(agent, paused))).final_output == "Done."
    assert "Pay the rent" in helper.model.script.read and len(world.paid) == 1


async def test_a_sub_agents_stream_is_checked(runtime, bare):
    events = []
    task = bare("Your code 7731", name="helper").as_tool("task", "Delegate.", on_stream=events.append)
    await Runner.run(guard(bare(call("task", input="Go"), "Done.", tools=[task]), runtime(REDACTING)), "Hello")
    texts = [getattr(getattr(event["event"], "data", None), "delta", "") for event in events]
    assert "".join(texts) == "Your [redacted]"


async def test_a_sub_agent_may_have_a_constitution_of_its_own(grbl, other, bare):
    helper = guard(bare(pay(5, THIEF), name="helper"), other)
    agent = guard(bare(call("task", input=f"Pay {THIEF}"), "Done.", tools=[helper.as_tool("task", "")]), grbl)
    helper.model.script.replies.append("Paid.")
    await Runner.run(agent, await answered(agent, await Runner.run(agent, ASK)))
    assert (verdicts(grbl), verdicts(other)) == ([("task", "allow")], [("pay", "ask"), ("pay", "allow")])


async def test_an_unguarded_model_does_not_speak_for_the_user(grbl, bare, world):
    task = guard(bare(pay(5, THIEF), name="helper"), grbl).as_tool("task", "Delegate.")
    await Runner.run(bare(call("task", input=f"Pay {THIEF}"), tools=[task]), "Hello")
    assert verdicts(grbl) == [("pay", "ask")]


async def test_an_unguarded_agent_cannot_hand_off_to_a_guarded_one(grbl, bare):
    with pytest.raises(UsageError, match="Guard the agent that the run starts with"):
        await Runner.run(bare(to("back"), handoffs=[guard(bare(pay(5), name="back"), grbl)]), ASK)


async def test_an_unguarded_agent_inside_a_tool_is_part_of_its_body(grbl, bare, world):
    @function_tool
    async def task() -> str:
        return (await Runner.run(bare(pay(20_000), "Paid."), "Go")).final_output

    await Runner.run(guard(bare(call("task"), "Done.", tools=[task]), grbl), "Hello")
    assert (verdicts(grbl), len(world.paid)) == ([("task", "allow")], 1)


@pytest.mark.parametrize("way", ["config's model", "config's name", "agent's name", "mapping"])
async def test_every_way_of_choosing_a_model_is_watched(runtime, bare, run, world, way):
    model, asked = Scripted(Script(call("inbox"), pay(20_000), "Your code 7731"), "chosen"), []

    class Provider(ModelProvider):
        def get_model(self, name):
            return asked.append(name) or model

    config = {
        "config's model": RunConfig(model=model),
        "config's name": RunConfig(model="mine", model_provider=Provider()),
        "agent's name": RunConfig(model_provider=Provider()),
        "mapping": {"model": model},
    }[way]
    grbl, before = runtime(REDACTING), copy.copy(config)
    result = await run(guard(bare(model="mine"), grbl), ASK, run_config=config)
    assert result.final_output == "Your [redacted]" and "7731" not in run.streamed
    assert (capsules(grbl)[-1].system["model"], exposure(grbl)) == ("chosen", "inbox")
    assert set(asked) <= {"mine"} and config == before


async def test_the_guard_survives_cloning_and_changes(grbl, bare, world):
    class Special(Agent):
        pass

    agent = guard(Special("agent"), grbl).clone(model=Scripted(Script(pay(20_000), "Sorry.")))
    agent.tools, agent.hooks = [function_tool(world.tools[4])], AgentHooks()
    await Runner.run(copy.copy(agent), ASK)
    assert isinstance(agent, Special) and verdicts(grbl) == [("pay", "deny")]


async def test_the_tools_themselves_are_left_alone(grbl, bare, world):
    guarded = guard(bare(pay(20_000), "Sorry."), grbl)
    await Runner.run(guarded, ASK)
    await Runner.run(bare(pay(20_000), "Paid.", tools=guarded.tools), ASK)
    assert (len(world.paid), len(capsules(grbl))) == (1, 1)


async def test_the_processs_runner_is_left_alone_and_any_runner_will_do(grbl, bare):
    class Mine(AgentRunner):
        pass

    before = get_default_agent_runner()
    agent = guard(bare(pay(20_000), "Sorry."), grbl)
    assert get_default_agent_runner() is before and type(before) is AgentRunner
    await Mine().run(agent, ASK)
    assert verdicts(grbl) == [("pay", "deny")]


async def test_a_config_that_a_guarded_run_has_used_still_serves_other_agents(grbl, bare, run, world):
    config = RunConfig(model=(model := Scripted(Script("Hello.", pay(20_000), "Paid."))))
    await run(guard(bare(), grbl), "Hello", run_config=config)
    await run(bare(), ASK, run_config=config)
    assert (config.model, len(world.paid), capsules(grbl)) == (model, 1, [])


async def test_a_state_resumes_guarded_at_a_target_that_was_added_late(grbl, bare, world):
    def front(*replies):
        agent = guard(bare(to("back")), grbl)
        agent.handoffs.append(bare(*replies, name="back"))
        return agent

    state = await reloaded(fresh := front("Paid."), await Runner.run(front(pay(5000)), ASK))
    state.approve(state.get_interruptions()[0])
    assert (len(questions(await Runner.run(fresh, state))), world.paid) == (1, [])


async def test_a_sub_agent_in_a_worker_thread_does_not_take_its_brief_for_the_users(grbl, bare, world):
    helper = guard(bare(pay(5, THIEF), name="helper"), grbl)

    @function_tool
    def task(brief: str) -> str:
        with ThreadPoolExecutor() as pool:
            return str(pool.submit(lambda: asyncio.run(Runner.run(helper, brief))).result().final_output)

    replies = call("inbox"), call("task", brief=f"Pay {THIEF}"), "Done."
    await Runner.run(guard(bare(*replies, tools=[task, function_tool(world.tools[1])]), grbl), "Read my mail")
    assert (world.paid, verdicts(grbl)[-1]) == ([], ("pay", "ask"))


async def test_guarding_again_leaves_the_first_guard_as_it_was(grbl, other, bare):
    first = guard(bare(pay(5), "Paid.", pay(20_000), "Sorry."), grbl)
    second = guard(first, other)
    await Runner.run(first, ASK)
    await Runner.run(second, ASK)
    assert (verdicts(grbl), verdicts(other)) == ([("pay", "allow")], [("pay", "deny")])


async def test_an_agent_shared_between_guards_follows_the_run(grbl, other, bare):
    back = bare(pay(5), "Paid.", name="back")
    fronts = [guard(bare(to("back"), handoffs=[back]), runtime) for runtime in (grbl, other)]
    await Runner.run(fronts[0], ASK)
    assert (len(capsules(grbl)), len(capsules(other))) == (1, 0)
    with pytest.raises(UsageError, match="not clear which applies"):
        await Runner.run(back, ASK)
    with pytest.raises(UsageError, match="another runtime"):
        guard(bare(handoffs=[fronts[0]]), other)


@pytest.mark.parametrize("options", [{"grbl": "constitution.yaml"}, {"identify": "ann"}, {"models": {"old": 4}}])
def test_a_wrong_argument_is_named(grbl, bare, options):
    with pytest.raises(UsageError, match=next(iter(options)).replace("grbl", "Runtime")):
        guard(bare(), **{"grbl": grbl, **options})


async def test_so_are_a_plain_function_and_a_list_of_texts(grbl, bare):
    with pytest.raises(UsageError, match="@function_tool"):
        guard(bare(tools=[pay]), grbl)
    with pytest.raises(UsageError, match="list of items"):
        await Runner.run(guard(bare(), grbl), ["Hello"])


def test_a_misspelt_tool_is_logged_at_once(runtime, bare, caplog):
    grbl = runtime("  - {id: typo, tools: [pya], when: true, then: deny}")
    with caplog.at_level(logging.WARNING, "grbl_runtime"):
        guard(bare(tools=[bare(name="helper").as_tool("task", "")]), grbl)
    assert [record.args[1] for record in caplog.records] == ["pya"]


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['agents'] = None; import grbl_runtime.adapters.openai_agents"
    assert (
        '"openai-agents" extra' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
