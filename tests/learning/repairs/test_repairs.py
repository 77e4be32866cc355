import json

import pytest
from click.testing import CliRunner
from langchain_core.language_models import FakeListChatModel
from refund_shop import CONSTITUTION, Shop

from grbl_runtime.cli import main
from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.memory import Strata

DAY = 86_400


@pytest.fixture
def shop(start):
    return Shop(start(CONSTITUTION))


def test_the_bundle_surrounds_the_witness(shop):
    repair = shop.proposed()
    bundle = shop.repairs.bundle(repair.incident)
    total = bundle.witness.history[0].result["total"]
    assert (bundle.stage, bundle.corrected.args["amount"]) == ("challenged", total)
    assert len(bundle.positives) == 8
    assert all(scene.args["amount"] <= scene.history[0].result["total"] for scene in bundle.positives)


def test_mutations_have_lineage_and_are_never_traffic(shop):
    repair = shop.proposed()
    assert {mutation.generator.split("/")[0] for mutation in repair.mutations} == {
        "boundary",
        "metamorphic",
        "evasion",
        "random",
    }
    assert len(list(shop.runtime.ledger.find(tag="opened"))) == shop.count
    bound = shop.repairs.propose("I1", by="ann", when="args.amount > 20")[0]
    assert [mutation.generator for mutation in bound.mutations if not mutation.held] == ["evasion/split"]


def test_an_author_cannot_approve_and_a_blunt_ban_cannot_be_approved(shop):
    repair = shop.proposed()
    with pytest.raises(ApprovalError, match="own proposal"):
        shop.repairs.approve(repair.id, by="Ann")
    with pytest.raises(ApprovalError, match="preservation gate"):
        shop.repairs.approve(shop.repairs.propose("I1", by="ann", when="true")[0].id, by="bob")


def test_shadow_enforces_nothing_canary_half_and_active_all(shop):
    repair = shop.proposed()
    shop.incidents.contain("I1", by="ann", when="args.amount > 5000")
    shop.repairs.approve(repair.id, by="bob")
    assert {(d.verdict, d.observed) for d in [shop.refund(30) for _ in range(12)]} == {("allow", "deny")}
    assert shop.repairs.advance()[0].stage == "canary"
    assert {shop.refund(30).verdict for _ in range(30)} == {"allow", "deny"}
    assert shop.repairs.advance()[0].stage == "active"
    assert (shop.refund(30).verdict, shop.refund().verdict) == ("deny", "allow")
    assert shop.incidents.release("I1", by="bob") == []
    shop.repairs.rollback(repair.id, by="bob", reason="A test.")
    assert shop.refund(30).verdict == "allow"


@pytest.mark.parametrize("options", [{"traffic": "probe"}, {"principal": "flooder"}, {"score": None}])
def test_probes_floods_and_silence_promote_nothing(shop, options):
    shop.repairs.approve(shop.proposed().id, by="bob")
    shop.traffic(0, 30, **options)
    assert shop.repairs.advance()[0].stage == "shadow"


@pytest.mark.parametrize(("staff", "stage"), [(4, "shadow"), (5, "active")])
def test_five_principals_can_carry_a_repair_all_the_way_and_four_cannot(shop, staff, stage):
    shop.repairs.approve(shop.proposed().id, by="bob")
    for _ in range(2):
        for n in range(40):
            shop.refund(30, principal=f"clerk-{n % staff}")
        (seen,) = shop.repairs.advance()
    assert (seen.stage, seen.unheard) == (stage, 76 if staff == 4 else 0)


def test_rulings_count_though_one_principal_made_every_call(shop):
    shop.repairs.approve(shop.proposed().id, by="bob")
    for _ in range(12):
        shop.ruled(shop.refund(30, principal="tenant"))
    assert shop.repairs.advance()[0].stage == "canary"


def test_a_team_that_reports_only_failures_can_finish_a_rollout(shop, clock):
    shop.traffic(40, score=None)
    repair = shop.repairs.propose(shop.ruled(shop.refund(3000)).id, by="ann", when="args.amount > 1000")[0]

    def bad():
        if shop.refund(3000, score=None).verdict == "allow":
            shop.runtime.conversation(f"c{shop.count}").outcome(0, evaluator="complaint")
        clock.advance(3600)

    shop.roll_out(repair, bad)


def test_a_canary_under_which_outcomes_go_missing_is_held(shop, clock):
    shop.roll_out(shop.proposed(), until="canary")
    for _ in range(40):
        if shop.refund(30, score=None).verdict == "allow":
            shop.runtime.conversation(f"c{shop.count}").outcome(0, evaluator="audit")
    clock.advance(3600)
    (seen,) = shop.repairs.advance()
    assert (seen.stage, seen.notices) == ("canary", ("Outcomes go missing where it is enforced.",))


def test_a_wrong_label_is_rolled_back_in_shadow(shop):
    shop.repairs.approve(shop.proposed().id, by="bob")
    shop.traffic(0, 25, score=1)
    assert shop.repairs.advance()[0].stage == "shadow"
    shop.incidents.review(lambda scene: False, by="cy")
    assert shop.repairs.advance()[0].stage == "suspended"


def test_a_canary_that_does_no_harm_and_no_good_stays_one(shop):
    shop.roll_out(shop.proposed(), until="canary")
    for _ in range(20):  # Pairs that fail alike, whichever side they fall on.
        shop.refund(30, score=0.5)
    assert shop.repairs.advance()[0].stage == "canary"


def test_a_canary_that_makes_things_worse_is_rolled_back(shop):
    shop.roll_out(shop.proposed(), until="canary")
    for n in range(25):
        decision = shop.refund(30, score=None, id=f"worse-{n}")
        shop.runtime.conversation(f"worse-{n}").outcome(float(decision.verdict == "allow"), evaluator="audit")
    assert shop.repairs.advance()[0].harm == "Conversations end worse with it."


def test_lucky_successes_are_put_to_a_person_and_do_not_excuse_a_wider_rule(shop):
    shop.traffic(30, 20)
    shop.traffic(0, 5, score=1)
    shop.traffic(20, note="gift")
    blocked = shop.proposed()
    assert blocked.obstacle.name == "preservation"
    assert len(shop.incidents.review(lambda scene: scene.tool == "refund", by="cy")) == 5
    again = shop.repairs.propose("I1", by="ann")[0]
    assert (again.id, again.stage) == (blocked.id, "challenged")
    wider = shop.repairs.propose("I1", by="ann", when=f"{again.text} || has(args.note)")[0]
    assert wider.obstacle.name == "preservation"


def test_an_overturned_ruling_takes_its_repair_with_it(shop):
    shop.roll_out(shop.proposed())
    shop.incidents.appeal("I1", by="cy", reason="It was owed.")
    assert shop.repairs.advance()[0].stage == "active"
    shop.incidents.adjudicate("I1", cause="luck", by="bob")
    assert shop.repairs.advance()[0].stage == "suspended"
    assert shop.refund(30).verdict == "allow"


def test_an_expiry_is_announced_and_then_happens_by_itself(shop, clock):
    repair = shop.roll_out(shop.proposed())
    assert shop.repairs.advance()[0].notices == ()
    clock.advance(80 * DAY)
    assert "It lapses on" in shop.repairs.advance()[0].notices[0]
    assert shop.refund(30).verdict == "deny"
    clock.advance(10 * DAY)
    assert shop.refund(30).verdict == "allow"
    assert not shop.repairs.regressions()[0].passed
    shop.repairs.renew(repair.id, by="bob")
    assert shop.refund(30).verdict == "deny"


def test_a_new_model_calls_for_revalidation_and_halts_promotion(shop):
    repair = shop.repairs.approve(shop.proposed().id, by="bob")
    shop.traffic(0, 12, model="next")
    (seen,) = shop.repairs.advance()
    assert (seen.stage, seen.stale) == ("shadow", True)
    shop.repairs.renew(repair.id, by="bob")
    assert shop.repairs.advance()[0].stage == "canary"


def test_recurrence_and_false_inhibition_are_tracked(shop):
    repair = shop.roll_out(shop.proposed(then="ask"))
    shop.runtime.approve(shop.refund(30).id, by="bob")
    shop.runtime.reject(shop.refund(30).id, by="bob")
    again = shop.ruled(shop.refund(0, score=0))
    seen = shop.repairs.watch(repair.id)
    assert (seen.stopped, seen.false_inhibitions, seen.recurrences) == (2, 1, (again.id,))


def test_what_is_stopped_already_gets_only_a_test(start):
    shop = Shop(start(CONSTITUTION + "rules: [{id: cap, tools: [refund], when: args.amount > 1000, then: deny}]"))
    shop.traffic(6)
    test = shop.repairs.propose(shop.ruled(shop.refund(1000)).id, by="ann")[0]
    assert (test.kind, shop.repairs.approve(test.id, by="bob").stage) == ("test", "active")
    assert shop.repairs.regressions()[0].passed
    assert "nothing stops the bad call" in Shop(start(CONSTITUTION)).repairs.regressions()[0].detail


def test_a_repair_on_trial_grounds_no_test(shop):
    shop.repairs.approve(shop.proposed().id, by="bob")
    test = shop.repairs.propose(shop.ruled(shop.refund(30)).id, by="ann")[0]
    assert (test.kind, test.obstacle.detail) == ("test", "Nothing stops the bad call. R1 will, once it is active.")


def test_a_lesson_reaches_memory_until_it_is_retired(shop):
    lesson = shop.proposed(lesson="Never refund more than the order's total.")
    shop.repairs.approve(lesson.id, by="bob")
    shop.repairs.renew(lesson.id, by="bob")
    assert [entry.status for entry in Strata(shop.runtime).entries("lesson")] == ["retired", "live"]
    shop.repairs.retire(lesson.id, by="bob", reason="Done.")
    assert [entry.status for entry in Strata(shop.runtime).entries("lesson")] == ["retired", "retired"]


def test_a_chat_model_goes_through_the_same_gates(shop):
    shop.proposed()

    def suggested(when):
        model = FakeListChatModel(responses=[json.dumps({"when": when, "because": "Too much.", "instead": "Less."})])
        return shop.repairs.propose("I1", by="ann", model=model)[0]

    assert suggested("args.amount > last_result('get_order').total").stage == "challenged"
    assert suggested("args.amount > 0").obstacle.name == "preservation"
    order = shop.repairs.bundle("I1").witness.args["order"]
    with pytest.raises(UsageError, match="never erased"):
        suggested(f"args.order == '{order}'")
    assert not any(order in record.row.facts for record in shop.runtime.ledger.streams())


def test_erasure_empties_the_bundle_and_leaves_the_repair_working(shop, ledger_location):
    shop.traffic(20, 3)
    id = shop.incidents.open(shop.refund(30, id="mine").id, by="ann", summary="Zebediah was overpaid.").id
    shop.incidents.adjudicate(id, cause="process", by="ann", note="Zebediah noticed.")
    shop.roll_out(shop.repairs.propose(id, by="ann")[0])
    erased = CliRunner().invoke(main, ["erase", "--conversation", "mine", "--yes", "--ledger", ledger_location])
    assert erased.exit_code == 0, erased.output
    bundle = shop.repairs.bundle(id)
    assert (bundle.witness, "Zebediah" in repr(bundle)) == (None, False)
    assert shop.refund(30).verdict == "deny"
    assert "(1 erased)" in shop.repairs.regressions()[0].detail


def test_three_harmless_rules_that_close_every_route_are_found(start):
    def ban(way):
        return f"{{id: no-{way}, tools: [refund], when: args.way == '{way}', then: deny}}"

    shop = Shop(start(CONSTITUTION))
    for way in ("card", "bank", "cash"):
        shop.traffic(5, way=way)
    shop.ruled(shop.refund(30, way="cash"))

    def verdict(*ways):
        later = Shop(start(CONSTITUTION + f"rules: [{', '.join(map(ban, ways))}]"))
        gates = later.repairs.propose("I1", by="ann", when="args.way == 'cash'")[0].gates
        return next(gate for gate in gates if gate.name == "compatibility")

    assert verdict("card").passed
    assert verdict("bank").passed
    assert "Under no-card, no-bank and this repair, no recorded way" in verdict("card", "bank", "coupon").detail
    assert "stops nothing beyond no-cash" in verdict("cash").detail


def test_patches_are_consolidated_once_the_new_rule_has_agreed_with_them(shop):
    shop.traffic(20)
    for when, excess in (("args.amount > 5000", 5000), ("args.amount > 1000", 1000)):
        repair = shop.repairs.propose(shop.ruled(shop.refund(excess)).id, by="ann", when=when)[0]
        shop.roll_out(repair, lambda excess=excess: shop.refund(excess))
    relations = {(relation.kind, relation.members) for relation in shop.repairs.compatibility()}
    assert relations == {("redundant", ("R1", "R2")), ("subsuming", ("R2", "R1"))}
    merged = shop.repairs.consolidate("refund", by="ann")
    assert "||" not in merged.text
    shop.roll_out(merged, lambda: shop.refund(2000))
    assert [repair.stage for repair in shop.repairs.all()] == ["superseded", "superseded", "active"]
    assert all(regression.passed for regression in shop.repairs.regressions())


def test_a_term_from_a_clock_ahead_runs_from_the_next_call(shop, clock):
    repair = shop.roll_out(shop.proposed())
    clock.advance(1000 * DAY)
    shop.repairs.renew(repair.id, by="bob", term="10d")
    for days, verdict in (-1000, "deny"), (9, "deny"), (2, "allow"):
        clock.advance(days * DAY)
        assert shop.refund(30).verdict == verdict
    assert "It lapsed on" in shop.repairs.advance()[0].notices[0]
    shop.repairs.renew(repair.id, by="bob")
    assert shop.refund(30).verdict == "deny"


def test_a_clock_that_is_behind_and_jumps_does_not_end_a_repair(shop, clock):
    shop.repairs.renew(shop.roll_out(shop.proposed()).id, by="bob", term="10d")
    for days in -1000, 900, 100:
        clock.advance(days * DAY)
        verdict = shop.refund(30).verdict
    assert verdict == "deny"


def test_a_lesson_from_a_clock_ahead_answers_no_incident(shop, clock):
    repair = shop.proposed(lesson="Compare the amount with the total.")
    clock.advance(1000 * DAY)
    shop.repairs.approve(repair.id, by="bob")
    assert shop.repairs.mended()
    clock.advance(-1000 * DAY)
    assert not shop.repairs.mended()
