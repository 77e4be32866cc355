"""The lawful regret learner, and its use on approvals."""

import json
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from grbl_runtime.cli import main
from grbl_runtime.errors import UsageError
from grbl_runtime.learning.regret import Costs, Law, Learner, Program, review_approvals
from grbl_runtime.learning.regret.stationary import stationary

run = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "assurance_regret.py"))["run"]

# From EXPERIMENT_RESULTS.md of the phi-regret-learner round in A-M-Berns/alignment-workspace (Apache-2.0).
# The charge and the maximum regret of the learner, of Hedge, and of uniform play.
PUBLISHED = {
    ("persistent_interval", 12): (6, 0, 3.438377934, 0.702709126, 9, 3),
    ("persistent_interval", 24): (12, 0, 4.934902835, 0.938197488, 18, 6),
    ("persistent_interval", 48): (24, 0, 6.972919424, 1.271323724, 36, 12),
    ("persistent_interval", 96): (48, 0, 9.781569198, 1.743439019, 72, 24),
    ("impediment_pressure", 12): (4.379029004, 2.879029004, 3.438377934, 2.736304474, 9, 7.5),
    ("impediment_pressure", 24): (7.022685512, 4.022685512, 4.934902835, 3.928841722, 18, 15),
    ("impediment_pressure", 48): (11.571913632, 5.571913632, 6.972919424, 5.561852775, 36, 30),
    ("impediment_pressure", 96): (19.747920026, 7.747920026, 9.781569198, 7.809409275, 72, 60),
    ("fully_licensed", 12): (5.633432048, 3.008432048, 3.438377934, 2.736304474, 9, 7.5),
    ("fully_licensed", 24): (9.364493127, 4.114493127, 4.934902835, 3.928841722, 18, 15),
    ("fully_licensed", 48): (16.153875722, 5.653875722, 6.972919424, 5.561852775, 36, 30),
    ("fully_licensed", 96): (28.828499541, 7.828499541, 9.781569198, 7.809409275, 72, 60),
}
# The learner's counterfactual charge under tolls 1, 2 and 4, and its saving mass under tolls 2 and 4.
TOLLS = {
    ("impediment_pressure", 12): (12.75, 9, 1.5, 1.009537797, 2.374260105),
    ("impediment_pressure", 24): (25.5, 18, 3, 1.39527753, 3.325046748),
    ("impediment_pressure", 48): (51, 36, 6, 1.926111725, 4.608857769),
    ("impediment_pressure", 96): (102, 72, 12, 2.674445286, 6.410697383),
    ("fully_licensed", 12): (16.6875, 12, 2.625, 1.050725613, 2.483069241),
    ("fully_licensed", 24): (33.375, 24, 5.25, 1.42758486, 3.400700697),
    ("fully_licensed", 48): (66.75, 48, 10.5, 1.956463518, 4.675643963),
    ("fully_licensed", 96): (133.5, 96, 21, 2.704435225, 6.476281929),
}


@pytest.mark.parametrize("cell", PUBLISHED)
def test_reproduces_the_published_table(cell):
    runs = [run(policy, *cell) for policy in ("blum_mansour", "hedge", "uniform")]
    found = [figure for account, _ in runs for figure in (account.charge, max(account.regrets.values()))]
    assert found == pytest.approx(PUBLISHED[cell], abs=1e-8, rel=0)

    account, mass = runs[0]
    tolls = [f"toll_declines_{n}" for n in (1, 2, 4)] if cell in TOLLS else []
    if tolls:
        found = [*(account.counterfactual[name] for name in tolls), *(mass[name] for name in tolls[1:])]
        assert found == pytest.approx(TOLLS[cell], abs=1e-8, rel=0)
    assert all(abs(account.regrets[name]) + mass[name] < 1e-8 for name in mass if name not in tolls)


def by_squaring(matrix):
    size = len(matrix)
    power = [[(value + (i == j)) / 2 for j, value in enumerate(row)] for i, row in enumerate(matrix)]
    for _ in range(40):
        power = [[sum(row[k] * power[k][j] for k in range(size)) for j in range(size)] for row in power]
        power = [[value / sum(row) for value in row] for row in power]
    return [sum(column) / size for column in zip(*power, strict=True)]


def sparse_chains(size):
    row = st.lists(st.sampled_from([0, 0, 0, 1, 5]), min_size=size, max_size=size).filter(any)
    return st.lists(row.map(lambda counts: [n / sum(counts) for n in counts]), min_size=size, max_size=size)


@given(st.integers(1, 6).flatmap(sparse_chains))
def test_reducible_and_periodic_chains_agree_with_a_slow_reference(matrix):
    assert stationary(matrix) == pytest.approx(by_squaring(matrix), abs=1e-9)


def test_a_vanishing_probability_still_empties_a_transient_state():
    assert stationary([[1.0, 1e-300, 0], [0, 1, 0], [0, 0, 1]]) == pytest.approx([0, 2 / 3, 1 / 3])


SWAP = Law(
    ["a", "b"],
    {"free": {("a", "b"), ("b", "a")}},
    [Program("to-a", "free", {"b": "a"}), Program("to-b", "free", {"a": "b"})],
)


def test_an_unlicensed_change_is_never_made_however_much_it_would_save():
    learner = Learner(SWAP, horizon=50, max_charge=1)
    for _ in range(50):
        assert learner.play([]) == [0.5, 0.5]
        learner.learn([1, 0])
    assert max(learner.account.regrets.values()) == 0


def test_regret_per_round_falls_with_the_horizon():
    def per_round(horizon):
        learner = Learner(SWAP, horizon=horizon, max_charge=1)
        for t in range(horizon):
            learner.play(["free"])
            learner.learn([1, 0] if t % 3 else [0, 1])
        return max(learner.account.regrets.values()) / horizon

    assert per_round(3000) < per_round(30) / 4


def test_use_outside_the_guarantee_is_refused():
    learner = Learner(SWAP, horizon=1, max_charge=1)
    with pytest.raises(UsageError, match="before `learn`"):
        learner.learn([0, 0])
    learner.play([])
    for charges in ([0], [0, 2], [0, float("nan")]):
        with pytest.raises(UsageError, match="2 charges"):
            learner.learn(charges)
    learner.learn([0, 0])
    learner.play([])
    with pytest.raises(UsageError, match="tuned for 1"):
        learner.learn([0, 0])
    with pytest.raises(UsageError, match='"c", which is not'):
        Law(["a"], {"free": ()}, [Program("p", "free", {"a": "c"})])
    with pytest.raises(UsageError, match="wrong_allow"):
        Costs(wrong_allow=float("inf"))


HELD = """
name: agent
tools: {pay: {free: all}}
rules:
  - {id: small, when: args.kind == "small", then: ask}
  - {id: sacred, when: args.kind == "sacred", then: ask, tier: entrenched}
"""


def answer(grbl, kind, answers, *, exposed=False, traffic="natural"):
    for approved in answers:
        chat = grbl.conversation(grbl.ledger._ids.next(), traffic=traffic)
        if exposed:
            chat.saw("an outsider's page")
        (grbl.approve if approved else grbl.reject)(chat.check("pay", {"kind": kind}).id, by="bob")


@pytest.mark.parametrize(
    ("kind", "answers", "cheaper"),
    [
        ("small", [True] * 120, "allow"),
        ("sacred", [True] * 120, None),
        ("small", [True] * 60, None),  # One wrong allow would cost more than all of that asking.
        ("small", [True, True, True, False] * 10, None),
        ("sacred", [False] * 40, "deny"),
        ("small", [False] * 78 + [True] * 3, None),  # It saved overall, but not of late.
    ],
)
def test_advice_names_only_a_lawful_and_lasting_saving(start, kind, answers, cheaper):
    grbl = start(HELD)
    answer(grbl, kind, answers)
    [question] = review_approvals(grbl)
    assert (question.objections, question.charge, question.cheaper) == ((kind,), len(answers), cheaper)


@pytest.mark.both_backends
def test_a_change_can_depend_on_a_ground_and_probes_do_not_count(start):
    grbl = start(HELD)
    answer(grbl, "small", [False] * 5, traffic="probe")
    for _ in range(20):
        answer(grbl, "small", [True] * 2)
        answer(grbl, "small", [True, False], exposed=True)
    [question] = review_approvals(grbl, Costs(wrong_allow=20))
    assert (question.cheaper, question.savings["allow-unexposed"], question.reviews) == ("allow-unexposed", 40, 80)


def test_updates_and_their_cost_are_recorded_only_on_request(start, ledger_location):
    grbl = start(HELD)
    answer(grbl, "small", [False] * 24)
    shown = CliRunner().invoke(main, ["regret", "-l", ledger_location])
    assert "Deny these calls" in shown.stdout
    assert not list(grbl.ledger.find(tag="regret"))

    [question] = json.loads(CliRunner().invoke(main, ["regret", "-l", ledger_location, "--record", "--json"]).stdout)
    [record] = grbl.ledger.find(tag="regret")
    paid = sum(p * c for u in record.updates for p, c in zip(u["play"], u["charges"], strict=True))
    assert paid == pytest.approx(question["learner_charge"])
    assert (record.weight_updates, record.cpu_seconds) == (24 * 21, question["cpu_seconds"])
    assert grbl.conversation("next").check("pay", {"kind": "small"}).verdict == "ask"
