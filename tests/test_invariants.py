"""docs/invariants.md names only what exists, and the invariants of the learning loop hold."""

import ast
import re
from pathlib import Path

import pytest

from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.learning.incidents import Incidents
from grbl_runtime.learning.repairs import Repairs
from grbl_runtime.ledger.erasing import erase, plan_erasure

ROOT = Path(__file__).parents[1]
ROWS = re.findall(
    r"^\| (\d+) \|(.*)\|(.*)\|(.*)\|$", (ROOT / "docs" / "invariants.md").read_text("utf-8"), re.MULTILINE
)


def test_the_page_accounts_for_all_32():
    assert [int(row[0]) for row in ROWS] == list(range(1, 33))


def test_every_file_and_test_that_the_page_names_exists():
    for number, _, code, tests in ROWS:
        files, named = re.findall(r"`(\S+\.py)`", code), re.findall(r"`(\S+\.py)::(\w+)`", tests)
        assert (files and named) or code.strip().startswith("Not enforced"), number
        assert all((ROOT / "grbl_runtime" / file).is_file() for file in files), number
        for file, name in named:
            module = ast.parse((ROOT / "tests" / file).read_text("utf-8"))
            assert name in {getattr(node, "name", None) for node in module.body}, f"{number}: {file}::{name}"


@pytest.fixture
def grbl(start):
    grbl = start("name: shop\ntools: {refund: {effect: write, free: all}}")
    for n in range(30):
        refund(grbl, f"fine-{n}", 20 + n, 1)
    return grbl


def refund(grbl, id, amount, score):
    chat = grbl.conversation(id)
    chat.turn(model="m1")
    decision = chat.check("refund", {"amount": amount, "order": id})
    chat.record(decision, "learnt only afterwards")
    chat.outcome(score, evaluator="check")
    return decision


def ruled(grbl, cause="process", id="bad", score=0):
    incident = Incidents(grbl).open(refund(grbl, id, 900, score).id, by="ann")
    return Incidents(grbl).adjudicate(incident.id, cause=cause, by="ann")


def failing(grbl, incident, when):
    [repair] = Repairs(grbl).propose(incident.id, by="ann", when=when)
    with pytest.raises(ApprovalError, match="gate"):
        Repairs(grbl).approve(repair.id, by="bob")
    return {gate.name for gate in repair.gates if not gate.passed}


def test_outcome_and_process_are_judged_apart(grbl):
    unlucky, lucky = ruled(grbl, "luck"), ruled(grbl, id="lucky", score=1)
    assert [(i.ruling.outcome, i.ruling.process) for i in (unlucky, lucky)] == [
        ("bad", "defensible"),
        ("good", "defective"),
    ]
    with pytest.raises(UsageError, match="bad luck"):
        Repairs(grbl).propose(unlucky.id, by="ann")


def test_a_judge_sees_nothing_that_came_after_the_decision(grbl):
    shown = repr(Incidents(grbl).scenes(ruled(grbl).id))
    assert "900" in shown and "afterwards" not in shown


def test_an_unknown_cause_grounds_no_repair(grbl):
    with pytest.raises(UsageError, match="unresolved"):
        Repairs(grbl).propose(ruled(grbl, "unknown").id, by="ann")


def test_neither_agent_nor_author_judges_their_own_case(grbl):
    incident = Incidents(grbl).open(refund(grbl, "own", 900, 0).id, by="shop")
    with pytest.raises(UsageError, match="own case"):
        Incidents(grbl).adjudicate(incident.id, cause="luck", by="shop")
    repair = Repairs(grbl).propose(ruled(grbl).id, by="ann")[0]
    with pytest.raises(ApprovalError, match="own proposal"):
        Repairs(grbl).approve(repair.id, by="Ann")


def test_a_repair_has_a_scope_a_route_versions_and_an_end(grbl, clock):
    repairs = Repairs(grbl)
    repair = repairs.approve(repairs.propose(ruled(grbl).id, by="ann")[0].id, by="bob", term="1d")
    assert (repair.tool, repair.versions, bool(repair.instead)) == ("refund", ({"model": "m1"},), True)
    assert refund(grbl, "now", 900, 0).observed == "deny"
    clock.advance(86_400)
    assert refund(grbl, "later", 900, 0).observed == "allow"


def test_a_ban_that_stops_valid_calls_is_refused(grbl):
    assert "preservation" in failing(grbl, ruled(grbl), "args.amount > 30")


def test_mutations_find_a_way_round_a_repair_and_touch_no_conversation(grbl):
    incident = ruled(grbl)
    before = len(list(grbl.ledger.streams("shop/conversation/")))
    [repair] = Repairs(grbl).propose(incident.id, by="ann", when="type(args.amount) == int && args.amount > 500")
    assert "evasion/retype" in {mutation.generator for mutation in repair.mutations if not mutation.held}
    assert len(list(grbl.ledger.streams("shop/conversation/"))) == before


def test_a_repair_is_checked_against_those_in_force(grbl):
    incident, repairs = ruled(grbl), Repairs(grbl)
    repairs.approve(repairs.propose(incident.id, by="ann", when="args.amount > 500")[0].id, by="bob")
    assert "compatibility" in failing(grbl, incident, "args.amount > 600")


def test_a_test_is_preferred_where_a_rule_stops_the_call_already(grbl, start):
    incident = ruled(grbl)
    stricter = start("name: shop\nrules: [{id: cap, tools: [refund], when: args.amount > 500, then: deny}]")
    repairs = Repairs(stricter)
    best = repairs.approve(repairs.propose(incident.id, by="ann")[0].id, by="bob")
    assert (best.kind, [case.passed for case in repairs.regressions()]) == ("test", [True])
    assert [case.passed for case in Repairs(start("name: shop")).regressions()] == [False]


def test_a_containment_ends_by_itself(grbl, clock):
    Incidents(grbl).contain(ruled(grbl).id, by="ann", lease="1h")
    assert grbl.conversation("now").check("refund", {"amount": 1}).verdict == "ask"
    clock.advance(3600)
    assert grbl.conversation("later").check("refund", {"amount": 1}).verdict == "allow"


def test_an_appeal_adds_a_ruling_and_removes_none(grbl):
    incidents, id = Incidents(grbl), ruled(grbl).id
    incidents.appeal(id, by="cy", reason="The customer was owed it.")
    assert [ruling.cause for ruling in incidents.adjudicate(id, cause="luck", by="bob").rulings] == ["process", "luck"]


def test_erasing_a_name_does_not_let_its_bearer_judge_their_own_case(grbl):
    incidents, repairs, id = Incidents(grbl), Repairs(grbl), ruled(grbl).id
    repair = repairs.propose(id, by="ann")[0]
    [lesson] = repairs.propose(id, by="ann", lesson="Compare the amount with the order.")
    erase(grbl.ledger, plan_erasure(grbl.ledger, principal="ann"), by="dpo", scrub=False)
    assert repairs.get(repair.id).author == ""
    with pytest.raises(ApprovalError, match="own proposal"):
        repairs.approve(repair.id, by="Ann")
    assert repairs.approve(lesson.id, by="bob").stage == "active"
    incidents.appeal(id, by="cy", reason="The customer was owed it.")
    with pytest.raises(UsageError, match="Someone else must hear it"):
        incidents.adjudicate(id, cause="process", by="ann")
    assert incidents.adjudicate(id, cause="process", by="bob").stage == "attributed"
