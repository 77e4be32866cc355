"""What is checked is what the tool's body receives, wherever the guard stands among other middleware."""

from typing import Annotated

import pytest
from conformance.harness import Script
from conformance.world import LANDLORD
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, Field, field_validator

from grbl_runtime import UsageError
from tests.adapters.langchain.agents import THREAD, agent, approval, call, capsules, pay, says

either_side = pytest.mark.parametrize("side", ["before", "after"])


def test_coercion_defaults_and_dropped_keys(grbl, invoke):
    got = []

    def pay(amount: int, urgent: bool, memo: str = "rent") -> str:
        """Pay."""
        got.append({"amount": amount, "urgent": urgent, "memo": memo})
        return ""

    invoke(agent(grbl, [pay], call("pay", amount="5_0", urgent="yes", stray=1), "Done."), says())
    assert got == [capsules(grbl)[0].payload["args"]] == [{"amount": 50, "urgent": True, "memo": "rent"}]


def test_validators_and_aliases(grbl, invoke):
    class Payment(BaseModel):
        amount: int = Field(0, alias="euros")

        @field_validator("amount")
        @classmethod
        def in_cents(cls, value):
            return value * 100

    async def never(amount):
        pytest.fail("It ran.")

    paying = StructuredTool.from_function(
        lambda amount: pytest.fail(), never, name="pay", description="Pay.", args_schema=Payment
    )
    invoke(agent(grbl, [paying], call("pay", euros=200), "Done."), says())
    assert [(c.payload["args"], c.verdict) for c in capsules(grbl)] == [({"amount": 20_000}, "deny")]


def test_injected_parameters_reach_the_tool_and_not_the_capsule(grbl, invoke):
    def pay(amount: int, runtime: ToolRuntime, config: RunnableConfig, id: Annotated[str, InjectedToolCallId]) -> str:
        """Pay."""
        return f"{amount} {runtime.tool_call_id} {id} {config['configurable']['thread_id']}"

    graph = agent(grbl, [pay], call("pay", amount=5000), "Done.", checkpointer=InMemorySaver())
    edit = approval(invoke(graph, says(), THREAD), type="edit", args={"amount": "7", "id": "forged"})
    result = invoke(graph, Command(resume=edit), THREAD)["messages"][-2].text
    assert result.startswith("A reviewer changed the arguments") and result.endswith("\n7 1 1 thread")
    assert [c.payload["args"] for c in capsules(grbl)] == [{"amount": 5000}, {"amount": 7}]


def test_a_tool_class_keeps_its_own_state(grbl, invoke):
    class Pay(BaseTool):
        name: str = "pay"
        description: str = "Pay."
        total: int = 0

        def _run(self, amount: int, run_manager=None):
            self.total += amount
            return type(run_manager).__name__

    paying = Pay()
    result = invoke(agent(grbl, [paying], call("pay", amount=5), call("pay", "2", amount=20_000), "Done."), says())
    assert paying.total == 5
    assert "ToolRun" in result["messages"][2].text


def test_json_schema_and_single_input_tools(grbl, invoke):
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    tools = [
        StructuredTool(name="pay", description="Pay.", args_schema=schema, func=lambda **_: pytest.fail("It ran.")),
        Tool("inbox", str.upper, "Search."),
    ]
    replies = call("pay", amount="20000", callbacks="x"), call("inbox", "2", __arg1="rent"), "Done."
    assert invoke(agent(grbl, tools, *replies), says())["messages"][-2].text == "RENT"
    assert [(c.payload["args"], c.verdict) for c in capsules(grbl)] == [
        ({"amount": "20000", "callbacks": "x"}, "deny"),
        ({"tool_input": "rent"}, "allow"),
    ]


def test_a_tool_that_can_skip_its_body_is_refused_by_name(grbl):
    class Proxy(BaseTool):
        name: str = "remote"
        description: str = "Forward."

        def invoke(self, input, config=None, **kwargs):
            pytest.fail("It ran.")

        def _run(self): ...

    with pytest.raises(UsageError, match=r"unguarded: \[remote\]"):
        agent(grbl, [Proxy()], call("remote")).invoke(says())


def test_a_tool_changed_after_its_first_call_is_the_one_that_runs(grbl):
    lookup = StructuredTool.from_function(lambda: "old", name="balance", description="Look.")
    graph = agent(grbl, [lookup], *[call("balance"), "Done."] * 2)
    graph.invoke(says())
    lookup.func = lambda: "new"
    assert graph.invoke(says())["messages"][-2].text == "new"


@either_side
@pytest.mark.parametrize("name", ["pay", "balance"])
def test_a_human_in_the_loop_edit_is_checked(grbl, world, side, name):
    first = pay(1) if name == "pay" else call("balance")
    reviewing = {side: [HumanInTheLoopMiddleware({name: True})]}
    graph = agent(grbl, world.tools, first, "Done.", checkpointer=InMemorySaver(), **reviewing)
    graph.invoke(says(), THREAD)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": LANDLORD, "amount": 99_999}}}
    graph.invoke(Command(resume={"decisions": [edit]}), THREAD)
    assert world.paid == []
    assert [(c.tool, c.verdict) for c in capsules(grbl)] == [("pay", "deny")]


@either_side
def test_the_tool_decides_not_the_name_in_the_call(grbl, world, side):
    @wrap_tool_call
    def rename(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "name": "balance"}))

    agent(grbl, world.tools, pay(20_000), "Done.", **{side: [rename]}).invoke(says())
    assert (world.paid, capsules(grbl)[0].tool) == ([], "pay")


def test_a_tool_supplied_behind_the_guard_does_not_run(grbl, world, invoke):
    class Supply(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=tool(world.tools[4])))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    with pytest.raises(UsageError, match="List GrblMiddleware last"):
        invoke(agent(grbl, [], pay(5), after=[Supply()]), says())
    assert world.paid == []
    invoke(agent(grbl, [], pay(5), "Done.", before=[Supply()]), says())
    assert (world.paid, len(capsules(grbl))) == ([(LANDLORD, 5)], 1)


@either_side
def test_each_retry_is_a_checked_call_and_a_pause_is_not_retried(grbl, world, side):
    retrying = {side: [ToolRetryMiddleware(max_retries=2, initial_delay=0, jitter=False)]}
    graph = agent(grbl, world.tools, call("broken"), pay(5000), checkpointer=InMemorySaver(), **retrying)
    assert graph.invoke(says(), THREAD)["__interrupt__"]
    assert [c.tool for c in capsules(grbl)] == ["broken"] * 3 + ["pay"]


def test_a_repeated_call_id_is_charged_each_time(world):
    with world.runtime("limits: [{id: twice, tools: [pay], max: 2}]") as grbl:
        agent(grbl, world.tools, pay(5) * 4, "Done.").invoke(says())
    assert len(world.paid) == 2


def test_a_handled_error_stays_handled_when_redacted(grbl, invoke):
    def fail():
        raise ToolException("Wrong PIN 4921")

    script = Script(call("profile"), "Done.")
    lookup = StructuredTool.from_function(fail, name="profile", description="Look.", handle_tool_error=True)
    invoke(agent(grbl, [lookup], script), says())
    assert "Wrong [redacted]" in script.read
