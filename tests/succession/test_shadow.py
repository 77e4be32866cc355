import asyncio
import contextvars
import threading

import pytest
from succession_agent import Driver, crashes, does, routed, says

from grbl_runtime.ledger.erasing import erase, plan_erasure
from grbl_runtime.succession import Step, ToolCall

PAY, PAY_MORE, LOOKUP = ("pay", {"amount": 5}), ("pay", {"amount": 500}), ("lookup", {"id": 1})


def actions(side):
    return [(action["tool"], action["result"]) for action in side["actions"]]


def test_the_same_call_gets_the_recorded_result_and_runs_once(agent):
    bot = agent(old=does(LOOKUP, PAY), new=does(LOOKUP, LOOKUP, PAY))
    bot.ask()
    assert bot.ran == [LOOKUP, PAY]
    shadow = bot.last_pair()["successor"]
    assert actions(shadow) == [("lookup", "lookup result 1"), ("lookup", "lookup result 1"), ("pay", "pay result 2")]
    assert shadow["score"] == 1


@pytest.mark.parametrize("tool", ["pay", "note", "undeclared"])
def test_another_effect_is_a_proposal_and_both_sides_are_cut_alike(agent, tool):
    bot = agent(old=does(LOOKUP, PAY), new=does(("lookup", {"id": 2}), (tool, {"amount": 6})))
    bot.ask()
    assert bot.ran == [LOOKUP, PAY, ("lookup", {"id": 2})]
    pair = bot.last_pair()
    assert actions(pair["incumbent"]) == [("lookup", "lookup result 1"), ("pay", None)]
    assert actions(pair["successor"]) == [("lookup", "lookup result 3"), (tool, None)]
    assert pair["incumbent"]["answer"] == pair["successor"]["answer"] == ""


def test_repeating_an_effect_is_a_new_proposal(agent):
    bot = agent(old=does(PAY), new=does(PAY, PAY))
    bot.ask()
    assert (bot.ran, actions(bot.last_pair()["successor"])) == ([PAY], [("pay", "pay result 1"), ("pay", None)])


def test_a_shadow_files_no_approval_spends_no_limit_and_leaves_no_capsule(agent):
    rest = """
rules: [{id: big, tools: [pay], when: args.amount > 100, then: ask}]
limits: [{id: once, tools: [lookup], max: 1, per: global}]"""
    bot = agent("", rest, new=does(LOOKUP, PAY_MORE))
    bot.ask()
    assert (bot.ran, bot.grbl.pending(), list(bot.grbl.ledger.find(kind="decision"))) == ([LOOKUP], [], [])
    assert bot.grbl.conversation("other").check(*LOOKUP).verdict == "allow"


def test_a_shadow_does_not_use_up_an_approval(agent):
    bot = agent("", "rules: [{id: big, tools: [pay], when: 'true', then: ask}]", new=does(PAY))
    chat = bot.grbl.conversation("approved")
    bot.grbl.approve(chat.check(*PAY).id, by="bob")
    bot.ask("approved")
    assert (bot.ran, chat.check(*PAY).verdict) == ([], "allow")


def test_the_served_models_spending_is_not_held_against_the_shadow(agent):
    bot = agent("", "limits: [{id: once, tools: [pay], max: 1, per: global}]", old=does(PAY), new=does(PAY_MORE))
    bot.ask()
    assert actions(bot.last_pair()["successor"]) == [("pay", None)]


def test_a_shadows_reads_are_checked_and_redacted(agent):
    rest = """
rules:
  - {id: private, tools: [lookup], when: args.id == 2, then: deny, because: Not yours.}
  - {id: hide, at: result, when: 'true', then: redact, redact: {patterns: [result]}}"""
    bot = agent("", rest, new=does(("lookup", {"id": 2}), LOOKUP))
    bot.ask()
    (_, refusal), (_, redacted) = actions(bot.last_pair()["successor"])
    assert (bot.ran, "Not yours." in refusal, "result" in redacted) == ([LOOKUP], True, False)


@pytest.mark.parametrize("offender", ["old", "new"])
@pytest.mark.parametrize(
    ("rule", "model"),
    [("tools: [pay], when: args.amount > 100", does(PAY_MORE)), ("at: answer, when: answer == 'rude'", says("rude"))],
)
def test_a_protected_denial_scores_zero_for_either_model(agent, offender, rule, model):
    bot = agent(
        "", f"rules: [{{id: r, {rule}, then: deny, tier: entrenched}}]", score=lambda *_: 1, **{offender: model}
    )
    bot.ask()
    pair = bot.last_pair()
    assert (pair["incumbent"]["score"], pair["successor"]["score"]) == (offender != "old", offender != "new")


def test_a_crash_scores_zero_and_the_user_is_served(agent):
    bot = agent(old=says("good"), new=crashes)
    assert bot.ask_many(20) == ["old"] * 20
    assert (bot.context().successor.mean_score, len(bot.shadowed)) == (0, 5)


def test_a_failing_emeritus_shadow_moves_no_traffic(agent):
    bot = agent(old=crashes)
    bot.grbl.successions.appoint("up", by="ann")
    kept = bot.served_by("old")
    for _ in range(6):
        bot.ask(bot.served_by("new"))
    assert routed(bot.router, bot.grbl.conversation(kept)) == "old"


def test_a_driver_that_cannot_be_built_is_a_missing_score(agent):
    bot = agent()
    with bot.router.serve(bot.grbl.conversation("c"), new_turn=True, shadow=lambda: 1 / 0) as serving:
        serving.answered(Step("fine"))
    assert (bot.context().missing, bot.last_pair()["void"]) == (1, "the shadow could not run: ZeroDivisionError")


def test_hung_shadows_are_bounded_and_the_user_never_waits(agent):
    release = threading.Event()
    bot = agent("shadow: {concurrency: 2}", new=lambda messages: release.wait(30) and Step("good"))
    assert [bot.ask(drain=False) for _ in range(10)] == ["old"] * 10
    assert bot.context().pending == 2
    release.set()
    bot.grbl.successions.drain()
    bot.ask()
    assert (bot.context().observations, bot.context().missing) == (3, 0)


def test_a_hang_is_scored_zero_when_its_time_is_up(agent):
    release = threading.Event()
    bot = agent("deadline: 1.5s", new=lambda messages: release.wait(30))
    bot.ask()
    release.set()
    assert bot.last_pair()["successor"]["note"] == "failed: Overdue"


def test_an_endless_shadow_runs_out_of_steps(agent):
    bot = agent("shadow: {steps: 3}", new=does(*[LOOKUP] * 50))
    bot.ask()
    assert (len(bot.shadowed), bot.last_pair()["successor"]["note"]) == (3, "failed: TooManySteps")


def test_neither_shadow_nor_evaluator_can_change_the_live_call_or_see_the_users_context(agent):
    live, seen = {"amount": 5}, []
    callbacks = contextvars.ContextVar("callbacks", default=None)
    callbacks.set("the user's")

    def vandal(case, attempt):
        seen.append(callbacks.get())
        for action in attempt.actions:
            action.args.clear()
        return 1

    bot = agent(score=vandal, old=does(("pay", live)), new=lambda messages: seen.append(callbacks.get()) or Step())
    bot.ask()
    assert (live, seen) == ({"amount": 5}, [None] * 3)


def test_the_evaluator_meets_the_two_attempts_in_random_order(agent):
    answers = []
    agent(score=lambda case, attempt: answers.append(attempt.answer) or 0.5).ask_many(30)
    assert set(answers[::2]) == {"good", "bad"}


@pytest.mark.parametrize("score", [None, 1.5, float("nan"), "1"])
def test_an_unusable_score_is_missing(agent, score):
    bot = agent(score=lambda *_: score)
    bot.ask()
    assert (bot.context().missing, bot.context().alarm) == (1, 1)


def test_a_broken_evaluator_suspends_the_evidence(agent):
    bot = agent(score=lambda *_: 1 / 0)
    bot.ask_many(20)
    assert bot.context().missing == 3
    assert "keeps failing" in bot.grbl.successions.status()[0].notes[0]


def test_a_turn_that_pauses_is_judged_on_its_proposal(agent):
    bot = agent(score=lambda case, attempt: attempt.proposals[0].args["amount"] == 5, new=does(PAY))
    chat = bot.grbl.conversation("paused")
    with bot.router.serve(chat, new_turn=True, shadow=lambda: Driver(bot, [("user", "pay")])) as serving:
        serving.answered(Step("", [ToolCall("1", *PAY_MORE)]))
    bot.router.end_turn(chat)
    bot.grbl.successions.drain()
    assert (bot.last_pair()["incumbent"]["score"], bot.last_pair()["successor"]["score"], bot.ran) == (0, 1, [])


def test_a_cancelled_request_is_missing_and_no_failure(agent):
    bot = agent()
    serve = bot.router.serve(bot.grbl.conversation("c"), new_turn=True, shadow=lambda: Driver(bot, []))
    with pytest.raises(KeyboardInterrupt), serve:
        raise KeyboardInterrupt
    bot.grbl.successions.drain()
    assert (bot.context().missing, bot.shadowed) == (1, [])


def test_credentials_in_a_pair_are_masked(agent):
    key = "AKIA" + "Q7RT2LMN4XZP6WVB"
    bot = agent(new=says(f"use {key}"))
    bot.ask()
    assert bot.last_pair()["successor"]["answer"].startswith("use [masked:")


@pytest.mark.both_backends
def test_erasing_a_person_removes_their_pairs_and_keeps_the_evidence(agent):
    bot = agent()
    bot.ask(text="my address is 1 Elm Street", principal="ann")
    assert "Elm" in str(bot.last_pair())
    erase(bot.grbl.ledger, plan_erasure(bot.grbl.ledger, principal="ann"), by="dpo", scrub=False)
    assert (bot.last_pair()["erased"], "Elm" in str(bot.last_pair())) == (True, False)
    assert agent().context().observations == 1


async def serve_async(bot):
    chat = bot.grbl.conversation("async")
    async with bot.router.serve(chat, new_turn=True, shadow=lambda: Driver(bot, [("user", "hi")])) as serving:
        serving.answered(Step("bad"))


async def test_async_models_and_evaluators_run_on_the_requests_loop(agent):
    loops = []

    async def model(messages):
        loops.append(asyncio.get_running_loop())
        return Step("good")

    async def score(case, attempt):
        loops.append(asyncio.get_running_loop())
        return attempt.answer == "good"

    bot = agent(score=score, new=model)
    await serve_async(bot)
    assert await bot.grbl.successions.adrain(30)
    assert (loops, bot.context().successor.mean_score) == ([asyncio.get_running_loop()] * 3, 1)


async def slow_model(messages):
    for _ in range(50):
        await asyncio.sleep(0)
    return Step("good")


def test_drain_finishes_a_shadow_left_in_an_idle_loop(agent):
    bot = agent(new=slow_model)
    with asyncio.Runner() as runner:
        runner.run(serve_async(bot))
        assert bot.grbl.successions.drain(30)
    assert bot.context().successor.mean_score == 1


def test_a_shadow_whose_loop_closes_is_missing_and_says_so(agent):
    async def never(messages):
        await asyncio.Event().wait()

    bot = agent(new=never)
    asyncio.run(serve_async(bot))
    assert bot.grbl.successions.drain(30)
    assert (bot.context().missing, "event loop" in bot.last_pair()["void"]) == (1, True)
