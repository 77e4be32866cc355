"""Holding a call, with a checkpointer and without."""

import pytest
from conformance.harness import Script
from conformance.world import LANDLORD
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from grbl_runtime.adapters.langchain import GrblMiddleware
from grbl_runtime.succession import FunctionEvaluator
from tests.adapters.langchain.agents import THREAD, agent, approval, call, capsules, model, pay, says


def test_without_a_checkpointer_the_model_is_told_and_may_try_again(grbl, world, invoke):
    script = Script(pay(5000), "It is held.", pay(5000, id="again"), "Paid.")
    graph = agent(grbl, world.tools, script)
    history = invoke(graph, says())["messages"]
    [held] = grbl.pending()
    assert held.id in script.read and world.paid == []
    grbl.approve(held.id, by="bob")
    invoke(graph, {"messages": [*history, ("user", "It is approved")]})
    assert world.paid == [(LANDLORD, 5000)]


def test_the_question_and_a_replay_from_an_old_checkpoint(grbl, world, tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        graph = agent(grbl, world.tools, pay(5000), "Paid.", checkpointer=saver)
        paused = graph.invoke(says(), THREAD)
        question = paused["__interrupt__"][0].value
        assert (question["tool"], question["args"]["amount"], question["rules"]) == ("pay", 5000, ["review"])
        earlier = graph.get_state(THREAD).config
        graph.invoke(Command(resume=approval(paused)), THREAD)
        graph.invoke(Command(resume=approval(paused)), THREAD)
        assert graph.invoke(Command(resume=approval(paused)), earlier)["__interrupt__"]
    assert world.paid == [(LANDLORD, 5000)]


@pytest.mark.parametrize(
    "change", [{"by": ""}, {"id": "0" * 16}, {"type": "yes"}, {"type": "edit"}, {"args": {"amount": 1}}]
)
def test_a_faulty_answer_pauses_again_and_says_why(grbl, world, change):
    graph = agent(grbl, world.tools, pay(5000), "Paid.", checkpointer=InMemorySaver())
    paused = graph.invoke(says(), THREAD)
    again = graph.invoke(Command(resume=approval(paused, **change)), THREAD)
    assert again["__interrupt__"][0].value["problem"] and world.paid == []
    graph.invoke(Command(resume=approval(paused)), THREAD)
    assert world.paid == [(LANDLORD, 5000)]


def test_an_informal_no_is_not_dropped_when_the_rule_has_gone(world):
    saver = InMemorySaver()
    with world.runtime("  - {id: all, when: true, then: ask}") as grbl:
        agent(grbl, world.tools, pay(5), checkpointer=saver).invoke(says(), THREAD)
    with world.runtime() as grbl:
        assert agent(grbl, world.tools, checkpointer=saver).invoke(Command(resume="no"), THREAD)["__interrupt__"]
    assert world.paid == []


@pytest.mark.parametrize("value", ["no", {"type": "reject"}])
def test_nor_when_the_hold_has_expired_as_well(world, clock, value):
    saver = InMemorySaver()
    with world.runtime("  - {id: all, when: true, then: ask}", clock=clock) as grbl:
        paused = agent(grbl, world.tools, pay(5), checkpointer=saver).invoke(says(), THREAD)
    clock.advance(2 * 86_400)
    with world.runtime(clock=clock) as grbl:
        value = approval(paused, **value) if isinstance(value, dict) else value
        agent(grbl, world.tools, "Not paid.", checkpointer=saver).invoke(Command(resume=value), THREAD)
    assert world.paid == []


def test_an_edit_that_needs_review_is_held_in_its_turn(grbl, world, invoke):
    graph = agent(grbl, world.tools, pay(5000), "Paid.", checkpointer=InMemorySaver())
    edit = approval(invoke(graph, says(), THREAD), type="edit", args={"to": LANDLORD, "amount": 4000})
    paused = invoke(graph, Command(resume=edit), THREAD)
    assert paused["__interrupt__"][0].value["args"]["amount"] == 4000
    invoke(graph, Command(resume=approval(paused)), THREAD)
    assert world.paid == [(LANDLORD, 4000)]


def test_a_tool_gets_the_answer_to_its_own_interrupt(grbl, invoke):
    def pay(amount: int) -> str:
        """Pay."""
        return interrupt("Which account?")

    graph = agent(grbl, [pay], call("pay", amount=5000), "Paid.", checkpointer=InMemorySaver())
    paused = invoke(graph, Command(resume=approval(invoke(graph, says(), THREAD))), THREAD)
    assert paused["__interrupt__"][0].value == "Which account?"
    assert invoke(graph, Command(resume="savings"), THREAD)["messages"][-2].text == "savings"
    assert [c.verdict for c in capsules(grbl)] == ["ask", "allow"]


@pytest.mark.parametrize("wakes", [[None], [Command(resume=True)] * 2], ids=["no value", "two values"])
def test_and_no_other_however_the_held_call_was_woken(grbl, wakes):
    def pay(amount: int) -> str:
        """Pay."""
        return f"Sure: {interrupt('Really?')}"

    graph = agent(grbl, [pay], call("pay", amount=5000), "Done.", checkpointer=InMemorySaver())
    for given in (says(), *wakes[:-1]):
        graph.invoke(given, THREAD)
    grbl.approve(grbl.pending()[0].id, by="bob")
    assert graph.invoke(wakes[-1], THREAD)["__interrupt__"][0].value == "Really?"
    assert graph.invoke(Command(resume=False), THREAD)["messages"][-2].text == "Sure: False"


@pytest.mark.parametrize("no", [{"type": "reject"}, {"decisions": [{"type": "reject", "message": "No."}]}])
def test_a_no_as_the_frameworks_own_reviews_spell_it(grbl, world, no):
    graph = agent(grbl, world.tools, pay(5000), "Not paid.", checkpointer=InMemorySaver())
    grbl.approve(approval(graph.invoke(says(), THREAD))["id"], by="bob")
    assert "rejected" in graph.invoke(Command(resume=no), THREAD)["messages"][-2].text
    assert world.paid == []


def test_a_pause_in_a_sub_agent_charges_the_outer_call_once(grbl, world):
    guard = GrblMiddleware(grbl)
    inner = create_agent(model(pay(5000), "Paid."), world.tools, middleware=[guard])

    def task(brief: str) -> str:
        """Delegate."""
        return inner.invoke(says(brief))["messages"][-1].text

    outer = agent(grbl, [task], call("task", brief="Pay up"), "Done.", checkpointer=InMemorySaver())
    outer.invoke(Command(resume=approval(outer.invoke(says(), THREAD))), THREAD)
    assert world.paid == [(LANDLORD, 5000)]
    assert [(c.tool, c.verdict) for c in capsules(grbl)] == [
        ("task", "allow"),
        ("pay", "ask"),
        ("pay", "allow"),
    ]


def test_a_hold_is_no_tool_error_to_callbacks(grbl, world, invoke):
    class Tracer(BaseCallbackHandler):
        def on_tool_error(self, error, **kwargs):
            errors.append(error)

    errors, graph = [], agent(grbl, world.tools, pay(5000), checkpointer=InMemorySaver())
    paused = invoke(graph, says(), {**THREAD, "callbacks": [Tracer()]})
    assert invoke(graph, Command(resume=True), {**THREAD, "callbacks": [Tracer()]})["__interrupt__"]
    assert (paused["__interrupt__"][0].value["tool"], errors) == ("pay", [])


def test_a_turn_that_pauses_is_shadowed_without_waiting_for_the_reviewer(world):
    succession = "successions: [{id: up, incumbent: old, successor: new, evaluator: check}]"
    evaluators = {"check": FunctionEvaluator(lambda case, attempt: 1.0, lineage="tests")}
    with world.runtime(succession, evaluators=evaluators) as grbl:
        guard = GrblMiddleware(
            grbl, models={"old": model(pay(5000)), "new": model(pay(9000)).model_copy(update={"model_name": "new"})}
        )
        create_agent(model(), world.tools, middleware=[guard], checkpointer=InMemorySaver()).invoke(says(), THREAD)
        grbl.successions.drain()
        assert len(grbl.successions.pairs("up")) == 1
