from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from succession_agent import Agent, constitution, crashes, does, judged_by, says

from grbl_runtime import GrblError
from grbl_runtime.cli import main
from grbl_runtime.succession import OutcomeEvaluator, state

NO_BIG_PAYMENTS = "rules: [{id: cap, tools: [pay], when: args.amount > 100, then: deny, %s}]"
OUTCOMES = {"evaluators": {"check": OutcomeEvaluator(lineage="helpdesk")}}


@pytest.mark.both_backends
def test_from_shadow_to_dominant_and_back_across_restarts(agent):
    first = agent("hold: 4")
    assert first.ask_many(6) == ["old"] * 6
    assert (first.context().office, first.context().share) == ("probation", 0.05)
    first.ask_many(14)
    first.grbl.close()

    second = agent("hold: 4", old=says("good"), new=says("bad"))
    assert (second.context().office, second.context().share, second.context().dominant_at) == ("dominant", 0.95, 16)
    assert second.ask_many(16).count("new") >= 12
    assert "old" in second.shadowed
    assert (second.context().office, second.context().rollbacks) == ("shadow", 1)
    assert second.ask_many(5) == ["old"] * 5
    assert [event.what.split(",")[0] for event in second.grbl.successions.history("up").events[1:]] == [
        *("probation at 5%", "co-authority at 25%", "co-authority at 60%", "co-authority at 95%"),
        *("dominant at 95%", "rolled back by the detector"),
    ]


def test_contexts_are_earned_apart_unless_pooled(agent):
    apart = agent()
    apart.ask_many(6, context="billing")
    apart.ask(context="legal")
    assert (apart.context("billing").share, apart.context("legal").share) == (0.05, 0)
    assert "Too thin to learn from so far: legal." in apart.grbl.successions.status()[0].notes[0]
    pooled = agent("pooled: true")
    for context in "abcdef":
        pooled.ask(context=context)
    assert pooled.context("all").share == 0.05


def test_outside_its_contexts_the_agents_own_model_answers(agent):
    bot = agent("contexts: [billing]")
    assert (bot.ask(context="legal"), bot.ask(), bot.shadowed) == (None, None, [])


@pytest.mark.both_backends
def test_a_conversation_keeps_its_model_until_a_rollback_in_any_process(agent):
    one, two = agent(), agent()
    early = one.served_by("old")
    one.grbl.successions.appoint("up", by="ann")
    late = one.served_by("new")
    assert (two.ask(early), two.ask(late)) == ("old", "new")
    one.grbl.successions.rollback("up", by="ann")
    assert two.ask(late) == "old"
    one.grbl.successions.appoint("up", by="ann")
    assert two.ask(late) == "old"


def test_a_conversation_counts_once_across_processes(agent):
    one, two = agent(), agent()
    for bot in one, two, one, two:
        bot.ask("same")
    assert one.context().observations == 1


def test_a_long_conversation_counts_once_in_each_window(agent):
    bot, observed = agent("window: 4, shadow: {turns: 4}"), []
    for turn in range(24):
        bot.ask("long")
        observed += [turn] * (len(bot.shadowed) - len(observed))
    assert [turn // 4 for turn in observed] == [0, 1, 2, 3, 4, 5]
    assert len({turn % 4 for turn in observed}) > 1


def test_probe_traffic_is_no_evidence(agent):
    bot = agent()
    assert (bot.ask(traffic="probe"), bot.shadowed) == ("old", [])


@pytest.mark.both_backends
def test_threads_and_processes_reach_one_state_through_snapshots(agent, monkeypatch):
    monkeypatch.setattr(state, "SNAPSHOT_EVERY", 7)
    bots = agent("shadow: {concurrency: 99}"), agent("shadow: {concurrency: 99}")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: bots[n % 2].ask(), range(90)))
    assert bots[0].context() == bots[1].context() == agent().context()
    assert (bots[0].context().observations, bots[0].context().missing) == (90, 0)
    history = bots[0].grbl.successions.history("up")
    assert [*dict.fromkeys(point.share for point in history.curves["default"])][-1] == 0.95
    assert (history.curves["default"][-1].observations, history.events[-1].what[:8]) == (90, "dominant")


@pytest.mark.both_backends
def test_the_hourly_budget_is_shared_and_skips_are_not_missing(agent, clock):
    one, two = agent("shadow: {per_hour: 3}"), agent("shadow: {per_hour: 3}")
    one.ask_many(2), two.ask_many(4)
    assert (one.context().observations, one.context().missing) == (3, 0)
    assert "spent" in one.grbl.successions.status()[0].notes[0]
    clock.advance(3600)
    two.ask()
    assert one.context().observations == 4


def test_only_a_sample_is_shadowed(agent):
    bot = agent("shadow: {sample: 0.25}")
    bot.ask_many(60)
    assert 5 <= bot.context().observations <= 27


def test_a_margin_lets_an_equal_model_in(agent):
    bot = agent("margin: 0.2", old=says("good"))
    bot.ask_many(25)
    assert bot.context().office == "probation"


def test_capsules_carry_office_and_probability(agent):
    bot = agent(new=does(("lookup", {})))
    bot.grbl.successions.appoint("up", by="ann")
    bot.ask(bot.served_by("new"))
    system = next(bot.grbl.ledger.find(kind="decision")).system
    assert (system["model"], system["office"], system["probability"]) == ("new", "dominant", 0.95)


def test_no_office_loosens_a_check(agent):
    bot = agent("", NO_BIG_PAYMENTS % "tier: entrenched", new=does(("pay", {"amount": 500})))
    bot.grbl.successions.appoint("up", by="ann")
    assert (bot.ask(bot.served_by("new")), bot.ran) == ("new", [])
    assert bot.last_pair()["successor"]["score"] == 0


@pytest.mark.parametrize("serving", ["old", "new"])
def test_a_rule_can_roll_the_successor_back_at_once(agent, serving):
    bot = agent("", NO_BIG_PAYMENTS % "rollback: true", new=does(("pay", {"amount": 500})))
    bot.grbl.successions.appoint("up", by="ann")
    bot.ask(bot.served_by(serving))
    assert (bot.context().share, bot.context().rollbacks) == (0, 1)


def test_the_incumbents_breach_does_not_roll_the_successor_back(agent):
    bot = agent("", NO_BIG_PAYMENTS % "rollback: true", old=does(("pay", {"amount": 500})))
    bot.grbl.successions.appoint("up", by="ann")
    bot.ask(bot.served_by("old")), bot.ask(bot.served_by("new"))
    assert bot.context().rollbacks == 0


@pytest.mark.both_backends
def test_an_outage_diverts_traffic_everywhere_and_keeps_the_office(agent, clock):
    bot, other = agent(new=crashes), agent()
    bot.grbl.successions.appoint("up", by="ann")
    threads = [bot.served_by("new") for _ in range(6)]
    for id in threads[:5]:
        with pytest.raises(ConnectionError):
            bot.ask(id)
    assert (other.ask(threads[5]), other.shadowed) == ("old", [])
    clock.advance(31)
    assert (other.ask(threads[5]), other.context().office) == ("new", "dominant")


def test_the_incumbents_outage_promotes_nobody(agent, clock):
    bot = agent(old=crashes)
    for _ in range(30):
        with pytest.raises(ConnectionError):
            bot.ask()
        clock.advance(20)
    assert bot.context().office == "shadow"


def test_operators_orders(agent):
    bot = agent()
    successions = bot.grbl.successions
    bot.ask(context="a"), bot.ask(context="b")
    with pytest.raises(GrblError, match="not dominant"):
        successions.sunset("up", by="ann")
    with pytest.raises(GrblError, match=r'no context "c".* It has: a, b'):
        successions.rollback("up", by="ann", context="c")
    successions.appoint("up", by="ann", context="a", reason="the vendor retires the old model")
    assert (bot.context("a").unearned, bot.context("a").share, bot.context("b").share) == (True, 0.95, 0)
    successions.pause("up", by="bob")
    assert (bot.ask_many(3, context="a"), bot.context("a").observations) == (["old"] * 3, 1)
    successions.resume("up", by="bob")
    successions.sunset("up", by="ann")
    assert (bot.ask_many(40, context="a"), bot.context("a").observations) == (["new"] * 40, 1)
    assert not bot.context("b").sunset
    assert "appoint by ann: the vendor retires the old model" in [e.what for e in successions.history("up").events]


def test_an_appointed_successor_is_still_rolled_back(agent):
    bot = agent(old=says("good"), new=says("bad"))
    bot.grbl.successions.appoint("up", by="ann")
    bot.ask_many(16)
    assert (bot.context().office, bot.context().unearned) == ("shadow", False)


def test_a_protected_succession_cannot_be_appointed(agent):
    with pytest.raises(GrblError, match="only evidence"):
        agent("tier: entrenched").grbl.successions.appoint("up", by="ann")


@pytest.mark.parametrize(
    "change",
    [{"options": "margin: 0.1"}, {"rest": "prompt_version: 2"}, {"ids": {"new": "new-2"}}, {"score": lambda *_: 1}],
)
def test_new_terms_start_a_new_generation(agent, change):
    before = agent()
    before.ask_many(6)
    assert agent("floor: 0.1").context().observations == 6
    after = agent(**change)
    assert (after.grbl.successions.status()[0].generation, after.context().share) == (2, 0)
    before.ask_many(2)
    assert after.context().observations == 0


def test_the_next_incumbent_is_the_model_then_dominant(agent, start):
    first = agent("hold: 0")
    first.ask_many(16, context="won"), first.ask(context="open")
    text = constitution().replace("successor: new", "successor: newer")
    second = Agent(start(text, **judged_by()), newer=says("good"))
    assert (second.ask(context="won"), second.ask(context="open")) == ("new", "old")
    assert (second.context("won").incumbent.name, second.shadowed) == ("new", ["newer", "newer"])
    with pytest.raises(GrblError, match='needs the model "new"'):
        start(text, **judged_by()).successions.router({"old": "old-1", "newer": "newer-1"})


def test_a_dominant_successor_keeps_its_office_under_a_new_judge_and_is_still_watched(agent):
    first = agent("hold: 0")
    first.ask_many(16)
    second = agent("hold: 0", score=lambda case, attempt: attempt.answer == "bad")
    assert (second.context().office, second.context().observations) == ("dominant", 0)
    assert first.ask() == "new"
    second.ask_many(16)
    assert (second.context().office, first.ask()) == ("shadow", "old")


def test_generations_are_capped(agent):
    agent("max_generations: 2"), agent("max_generations: 2, margin: 0.1")
    with pytest.raises(GrblError, match=r"2 generations, and this change \(margin\)"):
        agent("max_generations: 2, margin: 0.2")


@pytest.mark.parametrize(
    ("options", "evaluators", "message"),
    [
        ("", {}, 'needs the evaluator "check"'),
        ("", judged_by(lineage="NEW"), "shares the lineage"),
        ("models: {old: {lineage: [openai]}}", judged_by(lineage=["x", "OpenAI"]), 'with the model "old"'),
        ("", OUTCOMES, "Add `probe`"),
        ("probe: 0.1", judged_by(), "for an OutcomeEvaluator"),
    ],
)
def test_a_faulty_set_up_is_refused_at_the_start(start, options, evaluators, message):
    with pytest.raises(GrblError, match=message):
        Agent(start(constitution(options), **evaluators))


def test_two_successions_cannot_share_a_context(agent):
    with pytest.raises(GrblError, match="same requests"):
        agent("", "  - {id: other, incumbent: new, successor: old, evaluator: check, contexts: [a]}")


def test_live_outcomes_promote_through_a_probe(start):
    bot = Agent(start(constitution("probe: 0.5"), **OUTCOMES))
    for n in range(120):
        chat = bot.grbl.conversation(f"ticket-{n}")
        solved = bot.ask(chat.id) == "new"
        chat.outcome(not solved, evaluator="another")
        chat.outcome(solved, evaluator="check")
        chat.outcome(not solved, evaluator="check")
    assert (bot.context().observations, bot.context().share, bot.shadowed) == (120, 0.95, [])


def test_a_rollback_ends_the_probe_until_it_is_resumed(start):
    bot = Agent(start(constitution("probe: 0.5"), **OUTCOMES))
    bot.ask()
    bot.grbl.successions.rollback("up", by="ann")
    assert (bot.ask_many(12), bot.context().pending) == (["old"] * 12, 1)
    assert "ended the probe in default" in bot.grbl.successions.status()[0].notes[0]
    bot.grbl.successions.resume("up", by="ann")
    assert bot.context().share == 0.5


def test_an_outcome_after_the_deadline_is_missing(start, clock):
    bot = Agent(start(constitution("probe: 0.5, deadline: 2d"), **OUTCOMES))
    bot.ask("late"), bot.ask("prompt")
    bot.grbl.conversation("prompt").outcome(1, evaluator="check")
    assert (bot.context().observations, bot.context().pending) == (0, 2)
    clock.advance(3 * 86400)
    bot.grbl.conversation("late").outcome(1, evaluator="check")
    assert (bot.context().observations, bot.context().missing) == (2, 1)


def test_a_protected_denial_overrides_a_good_outcome(start):
    pays = does(("pay", {"amount": 500}))
    bot = Agent(start(constitution("probe: 0.5", NO_BIG_PAYMENTS % "tier: entrenched"), **OUTCOMES), new=pays)
    bot.ask(id := bot.served_by("new"))
    bot.grbl.conversation(id).outcome(1, evaluator="check")
    assert bot.context().successor.mean_score == 0


def test_a_context_that_is_served_but_was_never_observed_can_be_rolled_back(agent):
    bot = agent()
    bot.grbl.successions.appoint("up", by="ann")
    bot.grbl.successions.sunset("up", by="ann")
    assert bot.ask(context="legal") == "new"
    bot.grbl.successions.rollback("up", by="ann", context="legal")
    assert (bot.ask(context="legal"), bot.ask(context="billing")) == ("old", "new")


def test_a_new_prompt_on_the_same_model_is_a_successor_and_editing_it_starts_afresh(start):
    def served(prompt):
        options = f"models: {{new: {{model: old, extra_prompt: {prompt}, settings: {{temperature: 0}}}}}}"
        grbl = start(constitution(options), **judged_by())
        router = grbl.successions.router({"old": "old-1"})
        with router.serve(grbl.conversation(prompt, traffic="probe"), new_turn=True, shadow=None) as serving:
            variant = serving.variant("new")
        return grbl.successions.status()[0].generation, variant.model, variant.system_prompt("Help."), variant.settings

    assert served("Be brief.") == served("Be brief.") == (1, "old", "Help.\n\nBe brief.", {"temperature": 0})
    assert served("Be kind.")[0] == 2


def test_one_wrong_clock_reading_freezes_no_budget_and_prolongs_no_outage(agent, clock):
    broken, bot = agent("shadow: {per_hour: 5}", new=crashes), agent("shadow: {per_hour: 5}")
    clock.advance(year := 365 * 86_400)
    broken.ask_many(5)
    clock.advance(-year)
    bot.ask_many(3)
    assert bot.shadowed == ["new"] * 3


def test_nor_does_its_deadline_hold_up_later_outcomes(start, clock):
    bot = Agent(start(constitution("probe: 0.5"), **OUTCOMES))
    clock.advance(year := 365 * 86_400)
    bot.ask()
    clock.advance(-year)
    bot.ask("later")
    bot.grbl.conversation("later").outcome(1, evaluator="check")
    assert (bot.context().observations, bot.context().pending) == (2, 0)


def test_a_conversation_under_way_leaves_a_succession_that_is_published_away(agent, tmp_path, ledger_location):
    bot = agent()
    assert [bot.ask("long"), bot.ask("long")] == ["old", "old"]
    (file := tmp_path / "next.yaml").write_text(constitution().partition("successions:")[0])
    done = CliRunner().invoke(main, ["constitution", "publish", "-c", str(file), "-l", ledger_location, "--by", "ann"])
    assert (done.exit_code, bot.ask("long")) == (0, None)
