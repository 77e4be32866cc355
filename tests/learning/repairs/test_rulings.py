"""Repairs of a defect that outcomes do not show."""

from random import Random

import pytest
from refund_shop import CONSTITUTION, Shop

from grbl_runtime import ApprovalError, UsageError
from grbl_runtime.learning import Incidents, Repairs
from grbl_runtime.maintenance import maintain
from grbl_runtime.memory import Strata

TOO_MUCH = 'args.amount > last_result("get_order", {"id": args.order}).total'


@pytest.fixture
def shop(start):
    return Shop(start(CONSTITUTION))


def pleasing(shop, witness_score=1):
    shop.traffic(20)
    return shop.repairs.propose(shop.ruled(shop.refund(30, score=witness_score)).id, by="ann", when=TOO_MUCH)[0]


def happy_unless_stopped(shop, count=12):
    for _ in range(count):
        decision = shop.refund(30, score=None)
        shop.runtime.conversation(f"c{shop.count}").outcome(decision.verdict == "allow", evaluator="audit")


@pytest.mark.parametrize(("witness_score", "judge"), [(1, "rulings"), (0, None), (None, None)])
def test_a_defect_that_pleases_the_customer_reaches_an_active_repair(shop, witness_score, judge):
    repair = shop.repairs.approve(pleasing(shop, witness_score).id, by="bob")
    assert repair.judged_by == judge
    shop.traffic(160)
    for _ in range(7):
        if shop.repairs.get("R1").stage != "active":
            happy_unless_stopped(shop)
            shop.repairs.advance()
            shop.incidents.review(lambda scene: scene.tool == "refund", by="cy")
    stages = [move.stage for move in shop.repairs.get("R1").history]
    assert (stages[-3:], shop.repairs.get("R1").judged_by) == (["shadow", "canary", "active"], "rulings")


def test_rulings_that_agree_with_good_outcomes_roll_a_repair_back(shop):
    shop.repairs.approve(pleasing(shop, 0).id, by="bob")
    happy_unless_stopped(shop, 30)
    (seen,) = shop.repairs.advance()
    assert (seen.stage, len(seen.questions)) == ("shadow", 10)
    shop.incidents.review(lambda scene: False, by="cy")
    assert shop.repairs.advance()[0].stage == "suspended"


def test_only_the_named_evaluator_judges(shop):
    shop.traffic(20, 3)
    incident = shop.ruled(shop.refund(30))
    with pytest.raises(UsageError, match="Choose from audit, rulings"):
        shop.repairs.propose(incident.id, by="ann", evaluator="audits")
    shop.repairs.approve(shop.repairs.propose(incident.id, by="ann", evaluator="audit")[0].id, by="bob")
    for _ in range(12):
        shop.refund(30)
        shop.runtime.conversation(f"c{shop.count}").outcome(1, evaluator="thumbs")
    assert shop.repairs.advance()[0].stage == "canary"


def test_two_people_put_a_repair_in_force_and_rulings_then_earn_it(shop):
    id = pleasing(shop).id
    assert shop.repairs.enforce(id, by="ann", reason="It is costing us.").stage == "challenged"
    with pytest.raises(ApprovalError, match="second person"):
        shop.repairs.enforce(id, by=" ANN", reason="Really.")
    assert shop.refund(-1).verdict == "allow"
    assert shop.repairs.enforce(id, by="bob", reason="Agreed.").unearned
    assert {shop.refund(30).verdict for _ in range(10)} == {"deny"}
    shop.repairs.advance()
    shop.incidents.review(lambda scene: scene.tool == "refund", by="cy")
    shop.repairs.advance()
    assert (shop.repairs.get(id).stage, shop.repairs.get(id).unearned) == ("active", False)


def test_a_repair_that_fails_a_gate_cannot_be_forced(shop):
    shop.traffic(20)
    repair = shop.repairs.propose(shop.ruled(shop.refund(30)).id, by="ann", when="args.amount > 0")[0]
    with pytest.raises(UsageError, match="is proposed"):
        shop.repairs.enforce(repair.id, by="bob", reason="Now.")


def test_examples_are_protected_while_the_repair_is_in_force_and_maintain_announces_its_end(shop, clock):
    def protected():
        return {entry.about[0] for entry in Strata(shop.runtime).entries("example") if entry.status == "live"}

    repair = shop.roll_out(shop.proposed())
    assert protected() == set(repair.positives) != set()
    clock.advance(91 * 86_400)
    reports = {report.job: report for report in maintain(shop.runtime)}
    assert (protected(), "It lapsed on" in reports["repairs"].error) == (set(), True)
    assert reports["incidents"].done["incidents opened"] > 0


@pytest.mark.parametrize("complained", [False, True])
def test_one_ruling_leaves_rivals_and_a_few_more_find_the_rule(start, complained):
    grbl, rng, defective = start(CONSTITUTION), Random(3), []
    for n in range(150):
        chat, total, bad = grbl.conversation(f"c{n}", principal=f"user-{n}"), rng.randrange(20, 900), n % 10 == 9
        refunded = rng.randrange(1, total) if bad or n % 4 == 0 else 0
        chat.record(chat.check("get_order", {"id": f"OR-{n}"}), {"total": total, "refunded": refunded})
        amount = total if bad else rng.choice([total - refunded, rng.randint(1, total - refunded)])
        chat.record(decision := chat.check("refund", {"order": f"OR-{n}", "amount": amount}), "ok")
        chat.outcome(not (complained and n == 9), evaluator="thumbs")
        defective += [decision.id] * bad
    incidents, repairs = Incidents(grbl), Repairs(grbl)
    incidents.adjudicate(incidents.open(defective[0], by="ann").id, cause="process", by="ann")
    first = repairs.propose("I1", by="ann")[0]
    assert (first.stage, "Rival rules fit as well" in first.obstacle.detail) == ("proposed", True)
    assert [incident.calls[0] for incident in incidents.all()[1:]] == list(first.questions)
    for _ in range(2):
        incidents.review(lambda scene: scene.id in defective, by="ann")
        best = repairs.propose("I1", by="ann")[0]
    assert best.backtest.witnesses_stopped + best.backtest.fine_stopped == len(defective)
    assert set(best.backtest.disputed) <= set(defective)
