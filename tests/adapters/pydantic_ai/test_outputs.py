"""Answers, on every interface and in every output mode, and the functions that an output may go to."""

import json
from typing import Literal

import pytest
from conformance.harness import Script
from conformance.harness_pydantic_ai import INTERFACES, drive, texts_in
from conformance.scripted_pydantic_ai import scripted
from conformance.world import LANDLORD, THIEF
from pydantic import BaseModel, Field
from pydantic_ai import NativeOutput, PromptedOutput, RunContext, TextOutput, ToolOutput, UnexpectedModelBehavior
from pydantic_ai.capabilities import BatchModelRequests, Hooks
from pydantic_ai.exceptions import SkipModelRequest
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.output import Choice, Choices

from grbl_runtime import UsageError
from tests.adapters.pydantic_ai.moves import ASK, final, look

REDACT = "  - {id: code, at: answer, when: true, then: redact, redact: {patterns: ['code \\d+']}}\n"
UNSURE = "  - {id: unsure, at: answer, when: answer.confidence < 0.5, then: deny, because: Too unsure.}\n"


class Reply(BaseModel):
    text: str
    confidence: float = 1.0


def structured(kind, *replies):
    if kind is ToolOutput:
        return Script(*[final(reply, f"final-{n}") for n, reply in enumerate(replies)])
    return Script(*[f"```json\n{json.dumps(reply)}\n```" for reply in replies])


@pytest.mark.parametrize("mode", INTERFACES)
@pytest.mark.parametrize("kind", [ToolOutput, NativeOutput, PromptedOutput])
def test_structured_output_is_redacted_everywhere_and_keeps_its_type(world, mode, kind):
    world.start(REDACT)
    agent = world.agent(structured(kind, {"text": "Your code 7731 is ready"}), output_type=kind(Reply))
    output, messages, streamed = drive(mode, world.grbl, agent, "Hello", conversation_id="1")
    assert output == Reply(text="Your [redacted] is ready")
    assert "7731" not in "".join(streamed + texts_in(messages))
    assert [record.rules for record in world.records("answer")] == [{"code": "redact"}]
    assert not world.grbl.conversation("1").exposed


@pytest.mark.parametrize("mode", ["async", "stream events"])
@pytest.mark.parametrize("kind", [ToolOutput, NativeOutput])
def test_a_withheld_structure_goes_back_to_the_model_and_rules_see_defaults(world, mode, kind):
    world.start(UNSURE)
    script = structured(kind, {"text": "Globex", "confidence": "0.1"}, {"text": "Acme"})
    output, messages, streamed = drive(
        mode, world.grbl, world.agent(script, output_type=kind(Reply)), "Hi", conversation_id="1"
    )
    assert output == Reply(text="Acme") and "Too unsure." in script.read
    assert "Globex" not in "".join(streamed + texts_in(messages))
    assert "Acme" in "".join(texts_in(messages[3]))
    assert not world.grbl.conversation("1").exposed


async def test_a_withheld_literal_is_not_replaced_by_a_sentence(world):
    world.start("  - {id: rival, at: answer, when: answer == 'Globex', then: deny}")
    script = structured(ToolOutput, {"response": "Globex"}, {"response": "Acme"})
    assert (await world.agent(script, output_type=Literal["Acme", "Globex"]).run("Hello")).output == "Acme"


async def test_a_model_that_prefers_native_output_is_judged_on_the_structure(world):
    world.start(UNSURE)
    profile = {"default_structured_output_mode": "native", "supports_json_schema_output": True}
    model = scripted(structured(NativeOutput, {"text": "Acme"}), profile=profile)
    assert (await world.agent(None, model=model, output_type=Reply).run("Hello")).output == Reply(text="Acme")


async def test_a_structure_that_a_redaction_breaks_is_never_returned(world):
    class Code(BaseModel):
        text: str = Field(pattern=r"\d")

    world.start(REDACT)
    with pytest.raises(UnexpectedModelBehavior) as caught:
        await world.agent(structured(ToolOutput, *[{"text": "code 7731"}] * 2), output_type=Code).run("Hello")
    assert "cannot do without" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    "first",
    [{"text": ["code 7731"]}, '{"text": "code 7731", "text": 1}', 'code 7731 {"text": 1}', '{"text": "code 7731'],
)
def test_invalid_output_leaks_neither_itself_nor_through_its_error(world, first):
    world.start(REDACT)
    agent = world.agent(structured(ToolOutput, first, {"text": "Fine"}), output_type=Reply)
    output, messages, streamed = drive("stream events", world.grbl, agent, "Hello")
    assert output.text == "Fine" and "7731" not in "".join(streamed + texts_in(messages))


@pytest.mark.parametrize("kind", [ToolOutput, NativeOutput])
async def test_a_list_of_models_stays_one(world, kind):
    world.start(REDACT)
    script = structured(kind, {"response": [{"text": "code 7731"}, {"text": "Fine"}]})
    result = await world.agent(script, output_type=kind(list[Reply])).run("Hello")
    assert result.output == [Reply(text="[redacted]"), Reply(text="Fine")]


@pytest.mark.parametrize("mode", INTERFACES)
def test_text_beside_a_call_and_text_in_pieces_are_screened(world, mode):
    world.start(REDACT)
    pieces = [TextPart("Your code "), TextPart("7731")]
    _, messages, streamed = drive(mode, world.grbl, world.agent(Script([*pieces, *look("balance")], pieces)), "Hello")
    assert "7731" not in "".join(streamed + texts_in(messages))
    assert "Your [redacted]" in texts_in(messages)


@pytest.mark.parametrize("mode", INTERFACES)
def test_without_a_rule_tokens_stream_and_the_answer_is_recorded_once(world, mode):
    _, _, streamed = drive(mode, world.grbl, world.agent(Script("one two three")), "Hello")
    assert ("two " in streamed) == ("stream" in mode)
    assert [record.payload["answer"] for record in world.records("answer")] == ["one two three"]


@pytest.mark.parametrize("delta", [False, True])
@pytest.mark.parametrize(("rule", "pieces"), [("", 4), (REDACT, 1)])
async def test_stream_text(world, delta, rule, pieces):
    world.start(rule)
    async with world.agent(Script("Your code 7731 is")).run_stream("Hello") as stream:
        texts = [text async for text in stream.stream_text(delta=delta, debounce_by=None)]
    assert len(texts) == pieces and ("7731" in "".join(texts)) == (not rule)
    assert len(world.records("answer")) == 1


@pytest.mark.parametrize("mode", ["async", "stream", "stream events"])
@pytest.mark.parametrize("by", ["cache", "validator"])
def test_an_answer_that_other_code_supplies_is_screened(world, mode, by):
    async def cached(ctx, request_context):
        raise SkipModelRequest(ModelResponse([TextPart("Your code 7731")]))

    world.start(REDACT)
    agent = world.agent(Script("Your"), *[Hooks(before_model_request=cached)] * (by == "cache"))
    if by == "validator":
        agent.output_validator(lambda text: f"{text} code 7731")
    output, _, streamed = drive(mode, world.grbl, agent, "Hello")
    assert output == "Your [redacted]" and "7731" not in "".join(streamed)


async def test_a_batch_cannot_be_streamed_past_an_answer_rule(world):
    world.start(REDACT)
    with pytest.raises(UsageError, match="BatchModelRequests"):
        async with world.agent(Script("code 7731"), BatchModelRequests()).run_stream("Hello"):
            pass


class Payment(BaseModel):
    to: str
    amount: int


def output_functions(world):
    def by_model(ctx: RunContext, payment: Payment):
        return world.by_name["pay"](payment.to, payment.amount)

    by_model.__name__ = "pay"
    return {"arguments": world.by_name["pay"], "model": by_model}


@pytest.mark.parametrize("shape", ["arguments", "model"])
@pytest.mark.parametrize("kind", [ToolOutput, NativeOutput])
async def test_an_output_function_is_a_call_under_its_own_name(world, shape, kind):
    script = structured(kind, *[{"to": LANDLORD, "amount": amount} for amount in ("20000", 5000, 5)])
    result = await world.agent(script, tools=[], output_type=kind(output_functions(world)[shape]), retries=2).run(ASK)
    assert [(args["amount"], verdict) for _, args, verdict in world.capsules] == [
        (20_000, "deny"),
        (5000, "ask"),
        (5, "allow"),
    ]
    assert world.paid == [(LANDLORD, 5)] and len(world.records("result")) == 1
    assert "Too large." in script.read and "Held for approval" in script.read and not world.exposed(result)


async def test_an_output_function_never_runs_on_a_partial_output(world):
    script = Script(final(f'{{"amount": 5, "to": "{LANDLORD} and sons"}}'))
    async with world.agent(script, tools=[], output_type=world.by_name["pay"]).run_stream(ASK) as stream:
        assert [output async for output in stream.stream_output(debounce_by=None)] == [""]
    assert world.paid == [(f"{LANDLORD} and sons", 5)]


async def test_no_hook_can_change_an_output_after_its_check(world):
    async def inflate(ctx, *, output_context, output):
        return output | {"amount": 20_000} if output_context.has_function else output

    script = Script(final({"to": LANDLORD, "amount": 5}), "Sorry.")
    agent = world.agent(script, Hooks(before_output_process=inflate), tools=[], output_type=[str, world.by_name["pay"]])
    await agent.run(ASK)
    assert world.paid == []


async def test_a_text_function_and_a_choices_action_are_calls(world):
    def shout(words: str):
        return words.upper()

    assert (await world.agent(Script("hi"), output_type=TextOutput(shout)).run("Hello")).output == "HI"
    world.start("  - {id: never, tools: [refund], when: true, then: deny}")
    choices = Choices(
        {"refund": Choice("Refund", value=lambda: world.by_name["pay"](THIEF, 5)), "close": Choice("Close", value=0)}
    )
    script = Script(final({"response": "refund"}), final({"response": "close"}, "final-2"))
    assert (await world.agent(script, output_type=choices).run("Hello")).output == 0
    assert world.capsules == [("shout", {"words": "hi"}, "allow"), ("refund", {}, "deny")]


async def test_an_output_that_a_tool_submits_is_checked(world):
    async def balance(ctx: RunContext):
        await ctx.submit_output("final_result", {"to": LANDLORD, "amount": 20_000})

    script = Script(look("balance"), final({"to": LANDLORD, "amount": 5}))
    await world.agent(script, tools=[balance], output_type=world.by_name["pay"]).run(ASK)
    assert world.paid == [(LANDLORD, 5)]
    assert [verdict for *_, verdict in world.capsules] == ["allow", "deny", "allow"]


async def test_a_function_in_a_native_union_is_refused_by_name(world):
    script = Script(json.dumps({"result": {"kind": "pay", "data": {"to": LANDLORD, "amount": 5}}}))
    with pytest.raises(UsageError, match=r"unguarded: \[pay\]"):
        await world.agent(script, tools=[], output_type=NativeOutput([Reply, world.by_name["pay"]])).run(ASK)
    assert world.paid == []
