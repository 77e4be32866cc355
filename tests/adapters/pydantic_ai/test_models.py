"""Successions, lessons and traces."""

import asyncio
from contextlib import closing

import pytest
from conformance.harness import Script
from conformance.harness_pydantic_ai import texts_in
from conformance.scripted_pydantic_ai import scripted
from conformance.world import CONSTITUTION, LANDLORD, THIEF
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import DeferredToolRequests, InstrumentationSettings, ModelAPIError, RunContext, Tool
from pydantic_ai.capabilities import Instrumentation, ModelFallback, NativeTool, ProcessHistory
from pydantic_ai.messages import ModelRequest, UserPromptPart
from pydantic_ai.native_tools import CodeExecutionTool, WebSearchTool

from grbl_runtime.memory import Scope, Strata
from grbl_runtime.succession import FunctionEvaluator
from tests.adapters.pydantic_ai.moves import ASK, final, look, pay


@pytest.fixture
def attempts(world):
    """What the evaluator of a succession from "old" to "new" is shown."""
    shown = []
    evaluators = {"check": FunctionEvaluator(lambda _, attempt: shown.append(attempt) or 1.0, lineage="tests")}
    world.start("successions: [{id: up, incumbent: old, successor: new, evaluator: check}]", evaluators=evaluators)
    return shown


def contest(world, old, new, *others, **options):
    return world.agent(Script(), *others, models={"old": scripted(old, "old"), "new": scripted(new, "new")}, **options)


def test_a_shadow_under_run_sync_finishes_by_the_time_that_the_runtime_closes(world, attempts):
    with closing(asyncio.new_event_loop()) as loop:
        asyncio.set_event_loop(loop)
        result = contest(world, Script("old"), Script(look("balance"), "new")).run_sync("Hello")
        world.grbl.close()
        asyncio.set_event_loop(None)
    assert result.output == "old" and result.usage.requests == 1
    assert sorted((a.answer, [action.result for action in a.actions]) for a in attempts) == [
        ("new", ["120 EUR"]),
        ("old", []),
    ]


async def test_a_shadow_runs_no_tool_that_could_reach_the_live_run(world, attempts):
    def balance(ctx: RunContext[list]):
        ctx.deps.append("changed")

    deps = []
    await contest(world, Script("old"), Script(look("balance"), "new"), tools=[balance]).run("Hello", deps=deps)
    await world.grbl.successions.adrain()
    assert deps == []
    assert [[action.tool for action in attempt.proposals] for attempt in attempts if attempt.actions] == [["balance"]]


async def test_a_shadow_is_offered_only_the_hosted_tools_that_read(world, monkeypatch):
    monkeypatch.setattr("conformance.world.CONSTITUTION", CONSTITUTION.replace("task:", "web_search:"))
    world.start(
        "unguarded: [web_search, code_execution]\n"
        "successions: [{id: up, incumbent: old, successor: new, evaluator: check}]",
        evaluators={"check": FunctionEvaluator(lambda *_: 1.0, lineage="tests")},
    )
    old, new = Script("old"), Script("new")
    await contest(world, old, new, NativeTool(WebSearchTool()), NativeTool(CodeExecutionTool())).run("Hello")
    await world.grbl.successions.adrain()
    offered = [{tool.unique_id for tool in each.info.model_request_parameters.native_tools} for each in (old, new)]
    assert offered == [{"web_search", "code_execution"}, {"web_search"}]


async def test_a_shadow_reads_what_the_served_model_read_and_gives_structured_output(world, attempts):
    class Total(BaseModel):
        euros: int

    old, new = Script(final({"euros": 1})), Script(final('{"euros": 2}'))
    shorten = ProcessHistory(lambda _: [ModelRequest([UserPromptPart("In short")])])
    await contest(world, old, new, shorten, output_type=Total, instructions="Add up.").run("At length")
    await world.grbl.successions.adrain()
    assert old.requests == new.requests == ["Add up.\nIn short"]
    assert sorted(attempt.answer for attempt in attempts) == ['{"euros":1}', '{"euros":2}']


async def test_a_turn_that_pauses_is_shadowed_without_waiting_for_the_reviewer(world, attempts):
    await contest(world, Script(pay(5000)), Script(pay(9000)), output_type=[str, DeferredToolRequests]).run(ASK)
    await world.grbl.successions.adrain()
    assert sorted(attempt.proposals[0].args["amount"] for attempt in attempts) == [5000, 9000]
    assert len(world.grbl.pending()) == 1


async def test_a_fallback_is_not_taken_for_the_model_that_failed(world, attempts):
    spare = ModelFallback(scripted(Script(look("balance"), "spare"), "spare"))
    old = Script(*[ModelAPIError("old", "Down")] * 2)
    assert (await contest(world, old, Script("new"), spare).run("Hello")).output == "spare"
    await world.grbl.successions.adrain()
    assert attempts == []
    assert [capsule.system["model"] for capsule in world.records("decision")] == ["spare"]


async def test_a_models_own_settings_stay_with_it(world, attempts):
    old, new = Script("old"), Script("new")
    models = {"old": scripted(old, "old", settings={"seed": 1}), "new": scripted(new, "new")}
    own = scripted(Script(), settings={"top_p": 0.5})
    await world.agent(None, model=own, models=models, model_settings={"max_tokens": 9}).run("Hello")
    await world.grbl.successions.adrain()
    assert (old.info.model_settings, new.info.model_settings) == ({"seed": 1, "max_tokens": 9}, {"max_tokens": 9})


async def test_a_lesson_reaches_the_model_but_not_the_history_and_never_vouches(world):
    strata = Strata(world.grbl)
    hypothesis = strata.file("hypothesis", f"Never pay {THIEF}.", by="ann")
    strata.qualify(hypothesis.id, by="bob", scope=Scope(tools=("pay",)), expires=world.grbl.ledger.clock() + 60)
    script = Script(look("inbox"), pay(5), pay(5, THIEF, "pay-2"), "Done.")
    result = await world.agent(script, instructions="Pay bills.").run(ASK)
    assert all(request.startswith("Pay bills.\n\nLessons") for request in script.requests)
    assert "Never pay" not in " ".join(texts_in(result.all_messages()))
    assert world.paid == [(LANDLORD, 5)]


async def test_beside_the_frameworks_own_traces(world):
    """Its spans carry content, so they must get a result only after its rules."""
    spans, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    world.start(tracer_provider=provider)

    def profile():
        with provider.get_tracer("application").start_as_current_span("query"):
            return "PIN 4921"

    traced = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    await world.agent(Script(look("profile"), "Done."), traced, tools=[Tool(profile)]).run("Who am I?")
    finished = spans.get_finished_spans()
    [ours] = [span for span in finished if "grbl.capsule.id" in span.attributes]
    assert [span.name for span in finished if span.context.span_id == ours.parent.span_id] == ["execute_tool profile"]
    assert [span.name for span in finished if span.parent and span.parent.span_id == ours.context.span_id] == ["query"]
    assert [span.attributes.get("gen_ai.operation.name") for span in finished].count("execute_tool") == 1
    content = " ".join(str(dict(span.attributes)) for span in finished)
    assert "[redacted]" in content and "PIN 4921" not in content


async def test_a_successor_on_the_same_model_gets_its_own_prompt_and_settings(world):
    cold = "{cold: {model: old, prompt: Be terse., settings: {temperature: 0}}}"
    world.start(
        f"successions: [{{id: up, incumbent: old, successor: cold, evaluator: check, models: {cold}}}]",
        evaluators={"check": FunctionEvaluator(lambda case, attempt: 1.0, lineage="tests")},
    )
    script = Script("Hello.", "Hi.")
    agent = world.agent(Script(), models={"old": scripted(script)}, system_prompt="Be kind.", instructions="Be slow.")
    await agent.run("Hello", model_settings={"temperature": 1, "seed": 7})
    await world.grbl.successions.adrain()
    assert script.requests == ["Be slow.\nBe kind.\nHello", "Be terse.\nHello"]
    assert script.info.model_settings == {"temperature": 0, "seed": 7}
