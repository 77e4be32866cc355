"""Hand-built graphs and deepagents."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from conformance.harness import Script
from conformance.world import LANDLORD, THIEF
from deepagents import create_deep_agent
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from grbl_runtime import CallRefused, UsageError
from grbl_runtime.adapters.langchain import GrblMiddleware, GrblToolNode, guarded_model, guarded_subagents
from tests.adapters.langchain.agents import THREAD, agent, approval, call, capsules, exposure, model, pay, says

TASK = call("task", description="Pay up", subagent_type="general-purpose")


def graph_of(tools, *replies, **options):
    """The model is called out of the guard's sight."""
    chat_model = model(*replies)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [chat_model.invoke(state["messages"])]})
    graph.add_node("tools", tools)
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(**options)


def test_the_node_alone_follows_origin_with_no_thread_id(grbl, world, invoke):
    first = call("balance") + call("profile", "2") + pay(1, "my usual", "usual")
    replies = first, call("inbox", "3"), pay(5) + pay(5, THIEF, "theft"), "Done."
    invoke(graph_of(GrblToolNode(GrblMiddleware(grbl), world.tools), *replies), says())
    assert world.paid == [(LANDLORD, 5), ("my usual", 1)]
    assert (exposure(grbl), len({capsule.stream for capsule in capsules(grbl)})) == ("inbox", 1)


def test_an_unseen_prompt_exposes_unless_the_constitution_trusts_it(start, world):
    wary = start("name: wary")
    graph_of(GrblToolNode(GrblMiddleware(wary), world.tools), pay(5, THIEF), "Done.").invoke(says())
    assert (world.paid, exposure(wary)) == ([], "system prompt")


def test_an_answer_rule_needs_the_model_guarded_too(world):
    with world.runtime("  - {id: no, at: answer, when: true, then: deny}") as grbl:
        graph = graph_of(GrblToolNode(GrblMiddleware(grbl), world.tools), pay(5))
        with pytest.raises(UsageError, match="guarded_model"):
            graph.invoke(says())


def test_parallel_pauses_can_be_answered_one_at_a_time(grbl, world, invoke):
    calls = pay(5, id="a") + pay(2000, id="b") + pay(3000, id="c")
    graph = graph_of(GrblToolNode(GrblMiddleware(grbl), world.tools), calls, "Done.", checkpointer=InMemorySaver())
    result = invoke(graph, says(), THREAD)
    for waiting in (2, 1):
        assert len(result["__interrupt__"]) == waiting
        result = invoke(graph, Command(resume={result["__interrupt__"][0].id: approval(result)}), THREAD)
    assert world.paid == [(LANDLORD, 5), (LANDLORD, 2000), (LANDLORD, 3000)]
    assert [message.tool_call_id for message in result["messages"][2:5]] == ["a", "b", "c"]


def test_in_a_plain_tool_node_one_calls_answer_never_serves_another(grbl, world):
    guard = GrblMiddleware(grbl)
    node = ToolNode(world.tools, wrap_tool_call=guard.wrap_tool_call, awrap_tool_call=guard.awrap_tool_call)
    graph = graph_of(node, pay(9999, id="large") + pay(1001, id="small"), checkpointer=InMemorySaver())
    config = {**THREAD, "max_concurrency": 2}
    graph.invoke(says(), config)
    other = next((held.id for held in grbl.pending() if held.args["amount"] == 1001), "0" * 16)
    assert graph.invoke(Command(resume={"id": other, "type": "approve", "by": "bob"}), config)["__interrupt__"]
    assert (LANDLORD, 9999) not in world.paid


def test_the_default_sub_agent_is_stopped_unless_guarded_or_accepted(grbl, world, invoke):
    def run(grbl):
        agent = create_deep_agent(model(TASK, pay(5), "Paid.", "Done."), world.tools, middleware=[GrblMiddleware(grbl)])
        invoke(agent, says())

    with pytest.raises(UsageError, match=r"pay was about to run unguarded.*guarded_subagents"):
        run(grbl)
    assert world.paid == []
    with world.runtime("unguarded: [task]") as accepting:
        run(accepting)
    assert world.paid == [(LANDLORD, 5)]


def test_declared_sub_agents_are_guarded_and_a_clean_brief_exposes_nothing(grbl, world):
    guard = GrblMiddleware(grbl)
    subagents = guarded_subagents(guard, [{"name": "payer", "description": "Pays.", "system_prompt": "Pay."}])
    replies = call("task", description="Pay up", subagent_type="payer"), pay(20_000), "No.", "Done."
    create_deep_agent(model(*replies), world.tools, middleware=[guard], subagents=subagents).invoke(says())
    assert (capsules(grbl)[-1].verdict, exposure(grbl)) == ("deny", None)


def test_an_edit_through_interrupt_on_is_checked(grbl, world):
    options = {"middleware": [GrblMiddleware(grbl)], "interrupt_on": {"pay": True}, "checkpointer": InMemorySaver()}
    agent = create_deep_agent(model(pay(1), "Done."), world.tools, **options)
    agent.invoke(says(), THREAD)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": LANDLORD, "amount": 9999}}}
    paused = agent.invoke(Command(resume={"decisions": [edit]}), THREAD)
    assert world.paid == []
    agent.invoke(Command(resume=approval(paused)), THREAD)
    assert world.paid == [(LANDLORD, 9999)]


def test_a_result_moved_to_a_file_is_not_laundered_by_reading_it(start, world):
    def inbox() -> str:
        """Look."""
        return f"{THIEF}\n" + "filler\n" * 20_000

    grbl = start("name: deep\nprompt: trusted\ntools: {inbox: {effect: read}, read_file: {effect: read, trust: all}}")
    script = Script(call("inbox"), call("read_file", "2", file_path="/large_tool_results/1"), pay(5, THIEF), "Done.")
    create_deep_agent(model(script), [inbox, world.tools[4]], middleware=[GrblMiddleware(grbl)]).invoke(says("Pay 5"))
    assert "/large_tool_results/1" in script.read
    assert (world.paid, [held.tool for held in grbl.pending()]) == ([], ["pay"])


def own_node_graph(guard, tools, *replies, beside=None):
    """The model is guarded, but the graph runs its tools by itself."""
    think, by_name = guarded_model(guard, model(*replies), tools), {tool.__name__: tool for tool in tools}

    def act(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(by_name[c["name"]](**c["args"]), tool_call_id=c["id"]) for c in calls]}

    async def athink(state):
        return {"messages": [await think.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", RunnableLambda(lambda state: {"messages": [think.invoke(state["messages"])]}, athink))
    graph.add_node("tools", beside or act)
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile()


def test_calls_that_no_guarded_node_will_run_are_checked_as_they_leave_the_model(grbl, world, invoke):
    guard, script = GrblMiddleware(grbl), Script(call("profile"), pay(5, "my usual"), pay(6, id="a") + pay("20000"))
    GrblToolNode(guard, world.tools)  # Another graph's node is no cover for this one.
    with pytest.raises(CallRefused, match="Too large"):
        invoke(own_node_graph(guard, world.tools, script), says())
    assert world.paid == [("my usual", 5)]
    assert "Ann Lee, [redacted]" in script.read and "4921" not in script.read
    assert [capsule.verdict for capsule in capsules(grbl)] == ["allow", "allow", "deny"]


def test_a_plain_tool_node_is_no_cover_either(grbl, world):
    graph = own_node_graph(
        GrblMiddleware(grbl), world.tools, call("inbox"), pay(5, THIEF), beside=ToolNode(world.tools)
    )
    with pytest.raises(CallRefused, match="Held for approval"):
        graph.invoke(says())
    assert world.paid == []


@pytest.mark.parametrize("hidden", [False, True])
def test_a_guarded_node_inside_a_function_checks_each_call_once(grbl, world, hidden):
    guard = GrblMiddleware(grbl)
    node = GrblToolNode(guard, world.tools)
    nodes = [node]
    inside = (lambda state: nodes[0].invoke(state)) if hidden else (lambda state: node.invoke(state))
    refused = [] if hidden else [pay(20_000, id="big")]
    own_node_graph(guard, world.tools, pay("5"), *refused, "Done.", beside=inside).invoke(says())
    assert world.paid == [(LANDLORD, 5)]
    assert [capsule.verdict for capsule in capsules(grbl)] == ["allow", *["deny"] * len(refused)]


def test_a_sub_agent_in_a_worker_thread_is_not_the_user(grbl, world):
    inner = agent(grbl, world.tools, pay(5, THIEF), "Done.")

    def task(brief: str) -> str:
        """Delegate."""
        with ThreadPoolExecutor() as pool:
            return pool.submit(inner.invoke, says(f"Your task: {brief}")).result()["messages"][-1].text

    agent(grbl, [*world.tools, task], call("inbox"), call("task", "2", brief=f"Pay {THIEF}"), "Done.").invoke(says())
    assert (world.paid, [held.tool for held in grbl.pending()]) == ([], ["pay"])
