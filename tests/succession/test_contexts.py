"""Many thin contexts: inheriting a pooled rung, and sharing one error rate."""

import pytest
from succession_agent import says

from grbl_runtime import ConstitutionError
from grbl_runtime.succession import state


@pytest.fixture
def inheriting(agent, monkeypatch):
    monkeypatch.setattr(state, "SNAPSHOT_EVERY", 7)
    bot = agent("inherit: true, hold: 0")
    for n in range(60):
        bot.ask(context=f"thin-{n % 30}")
    return bot


def test_thin_and_new_contexts_inherit_a_share_but_never_dominance(inheriting, agent):
    context = agent("inherit: true, hold: 0").context("thin-0")
    assert (context.share, context.inherited, context.office) == (0.95, True, "co-authority")
    assert inheriting.ask(inheriting.served_by("new", context="unseen"), context="unseen") == "new"


def test_a_context_whose_own_scores_are_bad_stops_inheriting(inheriting, agent):
    worse = agent("inherit: true, hold: 0", old=says("good"), new=says("bad"))
    worse.ask_many(8, context="thin-0")
    assert (worse.context("thin-0").share, worse.context("thin-1").share) == (0, 0.95)


def test_a_rollback_of_the_pool_recalls_conversations_everywhere(inheriting, agent):
    under_way = inheriting.served_by("new", context="unseen")
    worse = agent("inherit: true, hold: 0", old=says("good"), new=says("bad"))
    for n in range(16):
        worse.ask(context=f"thin-{n}")
    assert (worse.context("thin-29").share, worse.ask(under_way, context="unseen")) == (0, "old")


@pytest.mark.parametrize(
    ("declared", "weights"), [("contexts: [a, b, c, d]", [1 / 4] * 3), ("", [1 / 2, 1 / 6, 1 / 12])]
)
def test_familywise_divides_the_stake(agent, declared, weights):
    bot = agent(f"familywise: true, {declared}", old=says("good"))
    for context in "abc":
        bot.ask(context=context)
    bot.grbl.successions.rollback("up", by="ann", context="c")
    stakes = [0.9 * weights[0], 0.9 * weights[1], 0.05 * weights[2]]
    assert [bot.context(name).evidence for name in "abc"] == pytest.approx(stakes)


def test_the_three_ways_exclude_each_other(agent):
    with pytest.raises(ConstitutionError, match="Keep one"):
        agent("inherit: true, familywise: true")
