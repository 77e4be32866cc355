"""Under an answer rule, no unchecked text is returned, streamed, kept in a session or shown to a hook."""

import json
from contextlib import closing

import pytest
from agents import AgentHooks, ModelRefusalError, Runner, SQLiteSession, ToolsToFinalOutputResult, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message
from openai.types import responses
from openai.types.responses import ResponseOutputRefusal
from pydantic import BaseModel, Field

from grbl_runtime.adapters.openai_agents import conversation_of, guard
from tests.adapters.openai_agents.helpers import REDACTING, call

RULES = REDACTING + "  - {id: rival, at: answer, when: 'has(answer.rival)', then: deny, because: No rivals.}\n"


class Note(BaseModel):
    text: str


class Code(BaseModel):
    text: str = Field(pattern=r"\d")


async def test_sessions_and_hooks_get_only_the_checked_text(runtime, bare, run):
    seen = []

    class Hooks(AgentHooks):
        async def on_llm_end(self, context, agent, response):
            seen.append(response.output[0].content)

    agent = bare(["Looking up code 7731", *call("balance")], "Your code 7731", "Bye.", hooks=Hooks())
    guard(agent, runtime(REDACTING))
    with closing(SQLiteSession("thread")) as session:
        result = await run(agent, "Hello", session=session)
        assert "7731" not in repr([seen, await session.get_items(), result.raw_responses, run.streamed])
        assert not conversation_of(await run(agent, "Thanks", session=session)).exposed
    assert result.final_output == "Your [redacted]"


async def test_a_text_cut_into_messages_is_judged_whole(runtime, bare, run):
    result = await run(guard(bare(["Your code ", "7731"]), runtime(REDACTING)), "Hello")
    assert result.final_output == "Your [redacted]" and "7731" not in run.streamed


async def test_a_models_refusal_is_checked(runtime, bare, run):
    refusal = assistant_message("")
    refusal.content = [ResponseOutputRefusal(type="refusal", refusal="Not code 7731")]
    with pytest.raises(ModelRefusalError, match=r"Not \[redacted\]"):
        await run(guard(bare([refusal]), runtime(REDACTING)), "Hello")
    assert "7731" not in run.streamed


@pytest.mark.parametrize(
    ("output_type", "text", "expected"),
    [
        (Note, '{"text": "Your code 7731"}', Note(text="Your [redacted]")),
        (Note, '{"text": "Your \\u0063ode 7731"}', Note(text="Your [redacted]")),
        (Note, '{"text": "Your code 7731", "text": "Hello"}', Note(text="Hello")),
        (list[str], '{"response": ["code 7731"]}', ["[redacted]"]),
    ],
)
async def test_structured_output_is_redacted_in_its_type(runtime, bare, run, output_type, text, expected):
    result = await run(guard(bare(text, output_type=output_type), runtime(REDACTING)), "Hello")
    assert result.final_output == expected and "7731" not in run.streamed


@pytest.mark.parametrize(
    ("output_type", "value", "why"),
    [(Note, {"text": "7731", "rival": 1}, "No rivals"), (Code, {"text": "code 7731"}, "no longer fits")],
)
async def test_structured_output_that_cannot_be_shown_is_a_refusal(runtime, bare, run, output_type, value, why):
    with pytest.raises(ModelRefusalError, match=why):
        await run(guard(bare(json.dumps(value), output_type=output_type), runtime(RULES)), "Hello")
    assert "7731" not in run.streamed


@pytest.mark.parametrize("behaviour", ["stop_on_first_tool", {"stop_at_tool_names": ["balance"]}])
async def test_a_result_that_ends_the_run_is_an_answer(runtime, bare, run, behaviour):
    tool = function_tool(lambda: "Your code 7731", name_override="balance")
    agent = guard(bare(call("balance"), tools=[tool], tool_use_behavior=behaviour), runtime(REDACTING))
    assert (await run(agent, "Hello")).final_output == "Your [redacted]"
    assert "7731" not in run.streamed


@pytest.mark.parametrize("output_type", [str, Note])
async def test_so_is_what_a_behaviour_function_returns(runtime, bare, run, output_type):
    make = str if output_type is str else lambda text: Note(text=text)
    agent = guard(bare(call("balance"), output_type=output_type), runtime(REDACTING))
    agent.tool_use_behavior = lambda context, results: ToolsToFinalOutputResult(True, make("Your code 7731"))
    assert (await run(agent, "Hello")).final_output == make("Your [redacted]")


async def events_of(agent):
    result = Runner.run_streamed(agent, "Hello", run_config={"group_id": "thread"})
    return [event.data async for event in result.stream_events() if event.type == "raw_response_event"]


async def test_without_a_rule_the_stream_is_the_models_own(grbl, bare):
    assert await events_of(guard(bare("one two three"), grbl)) == await events_of(bare("one two three"))


async def test_with_a_rule_the_stream_keeps_its_shape(runtime, bare):
    checked, own = await events_of(guard(bare("one"), runtime(REDACTING))), await events_of(bare("one"))
    assert [event.type for event in checked] == [event.type for event in own]


@pytest.mark.parametrize("ending", ["response.failed", "response.incomplete", None])
async def test_a_stream_that_breaks_off_shows_nothing(runtime, bare, ending):
    *events, last = await events_of(bare("Your code 7731"))
    if ending:
        kind = responses.ResponseFailedEvent if "failed" in ending else responses.ResponseIncompleteEvent
        events.append(kind(type=ending, response=last.response, sequence_number=99))
    result = Runner.run_streamed(guard(bare(model=ScriptedModel([ModelStep.stream(events)])), runtime(REDACTING)), "Hi")
    seen = []
    with pytest.raises(Exception, match=r"(?i)response") as raised:
        async for event in result.stream_events():
            seen.append(getattr(event, "data", None))
    assert len(seen) > 1 and "7731" not in repr([seen, raised.value])
