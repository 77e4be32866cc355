"""Each private part of the SDK that the adapter uses. After an upgrade, a failure here names the one that moved."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from agents import (
    Agent,
    AgentOutputSchema,
    Model,
    RunConfig,
    RunContextWrapper,
    SQLiteSession,
    ToolOutputText,
    function_tool,
    handoff,
)
from agents.run_internal import run_loop
from agents.tool_context import ToolContext
from pydantic import BaseModel

from grbl_runtime.adapters.openai_agents import internals
from tests.adapters.openai_agents.helpers import call, pay, reloaded


def test_no_other_module_of_the_adapter_reaches_for_a_private_name():
    for path in set(Path(internals.__file__).parent.glob("*.py")) - {Path(internals.__file__)}:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and re.fullmatch(r"_(?!_|replace$).*", node.attr):
                assert ast.unparse(node.value) == "self", f"{path.name}:{node.lineno}"
            if isinstance(node, ast.ImportFrom):
                assert "._" not in node.module and "run_internal" not in node.module, f"{path.name}:{node.lineno}"


async def test_the_runner_reads_tools_first_and_its_frame_holds_the_runs_arguments(bare, run):
    launches, ended = [], []

    class Watcher(Agent):
        def __getattribute__(self, name):
            if name == "tools" and (launch := internals.launch()):
                launches.append(launch)
                internals.attach("ours")
                launch.at_end(lambda: ended.append(True))
            return super().__getattribute__(name)

    agent = Watcher("agent", model=bare("Hi.").model, instructions=lambda context, agent: internals.attached())
    config, session = RunConfig(), SQLiteSession("thread")
    result = await run(agent, "Hello", run_config=config, session=session)
    session.close()
    [launch] = launches
    assert launch[:-1] == (agent, "Hello", config, result.context_wrapper, session, None, None, False)
    assert launch.config is config and launch.context is result.context_wrapper
    assert (ended, "ours" in agent.model.script.read, internals.attached()) == ([True], True, None)


async def test_a_state_saves_our_texts_and_lets_an_approval_be_read_and_withdrawn(bare, run, world):
    agent = bare(pay(5), tools=[function_tool(world.tools[4], needs_approval=True)])
    paused = await run(agent, "Pay")
    internals.saved_texts(paused.context_wrapper)["key"] = "text"
    state = await reloaded(agent, paused)
    [item], context = state.get_interruptions(), internals.context_of(state)
    assert (internals.saved_texts(context), internals.last_output(state)[0].call_id) == ({"key": "text"}, "pay-1")
    state.approve(item, always_approve=True)
    assert internals.decision_on(state, item) == (True, False)
    internals.withdraw_approval(context, item)
    assert internals.decision_on(state, item) == (None, False)


async def test_a_function_tool_gives_its_final_arguments_and_its_failure():
    @function_tool(strict_mode=False)
    def divide(context: RunContextWrapper, by: int, number: int = 6) -> float:
        return number / by

    function = internals.Function(divide)
    for by, output, failure in (("2", 3, type(None)), ("0", None, ZeroDivisionError)):
        args, prepared = function.prepare({"by": by})
        assert (args, function.needs_context) == ({"by": int(by), "number": 6}, True)
        context = ToolContext(None, tool_name="divide", tool_call_id="1", tool_arguments="")
        result = await function.run(context, prepared, edited=False)
        assert type(result[1]) is failure and (output is None or result[0] == output)


async def test_an_agent_used_as_a_tool_can_be_found_and_says_when_it_has_paused(bare, run, world):
    helper = bare(pay(5), name="helper", tools=[function_tool(world.tools[4], needs_approval=True)])
    tool, seen = helper.as_tool("task", ""), []
    function, invoke = internals.Function(tool), tool.on_invoke_tool

    async def watched(context, arguments):
        await invoke(context, arguments)
        seen.append(function.has_paused(context))

    tool.on_invoke_tool = watched
    await run(bare(call("task", input="Go"), tools=[tool]), "Hello")
    assert (internals.agent_of(tool), function.validates, seen) == (helper, True, [True])


def test_a_handoff_shows_its_target_its_callback_and_its_input_type():
    class Reason(BaseModel):
        text: str

    target = Agent("back")
    assert (internals.agent_of(handoff(target)), internals.handoff_parts(handoff(target))) == (target, (True, None))
    plain, adapter = internals.handoff_parts(handoff(target, input_type=Reason, on_handoff=lambda context, input: None))
    assert (plain, adapter.validate_json('{"text": "a"}')) == (False, Reason(text="a"))


@pytest.mark.parametrize("name", ["_get_request_settings", "_cleanup_on_run_end"])
def test_a_model_has_the_private_method_that_we_pass_on(name):
    assert inspect.isfunction(getattr(Model, name)) and name in vars(internals.DelegatingModel)


def test_outputs_are_wrapped_converted_and_marked_as_we_expect():
    assert [internals.wraps_output(AgentOutputSchema(kind)) for kind in (list[int], str)] == [True, False]
    assert internals.parts_of(ToolOutputText(text="a")) == [{"type": "input_text", "text": "a"}]
    assert [internals.parse_function_tool_arguments(text) for text in ("{}", "[]", '{"a": NaN}')] == [{}, None, None]
    assert "_agents_control" in inspect.getsource(run_loop)
