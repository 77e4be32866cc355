import pytest
from refund_shop import CONSTITUTION, Shop

from grbl_runtime.errors import UsageError
from grbl_runtime.learning.incidents import Stage, mining
from grbl_runtime.learning.incidents.stages import NEXT_STAGE, Event

RULES = """
rules:
  - {id: big, tools: [refund], when: has(args.big), then: ask}
  - {id: never, tools: [refund], when: has(args.never), then: deny}
  - {id: odd, tools: [refund], when: has(args.odd), then: warn}
"""


@pytest.fixture
def shop(start):
    return Shop(start(CONSTITUTION + RULES))


def reachable(stage, without):
    found = {stage}
    for _ in Stage:
        found |= {to for at in found for event, to in NEXT_STAGE[at].items() if event not in without}
    return found


def test_nothing_is_enforced_without_the_gates_and_an_approval():
    assert set(NEXT_STAGE) == set(Stage)
    assert Stage.ACTIVE not in reachable(Stage.PROPOSED, {Event.PASS})
    assert Stage.ACTIVE not in reachable(Stage.SUSPENDED, {Event.APPROVE, Event.ADOPT, Event.ENFORCE})


def test_each_signal_is_mined_once(shop):
    shop.traffic(3)
    shop.refund(30)
    shop.refund(never=1)
    shop.refund(odd=1)
    shop.runtime.reject(shop.refund(big=1).id, by="bob")
    shop.refund(id="disputed")
    shop.runtime.conversation("disputed").outcome(0.2, evaluator="customer")
    shop.refund(30, traffic="probe")
    shop.incidents.mine()
    signals = sorted(incident.signal for incident in shop.incidents.all())
    assert signals == ["bad-outcome", "disagreement", "lucky-success", "near-miss", "rejected-approval"]
    assert shop.incidents.mine().opened == ()


def test_an_ask_that_is_always_granted_yields_advice_and_no_change(shop):
    for _ in range(mining.ALWAYS):
        shop.runtime.approve(shop.refund(big=1).id, by="bob")
    (id,) = shop.incidents.mine().opened
    shop.incidents.adjudicate(id, cause="specification", by="ann")
    (advice,) = shop.repairs.propose(id, by="ann")
    assert 'change "big" from `then: ask` to `then: warn`' in advice.text
    assert shop.repairs.approve(advice.id, by="bob").stage == "handed-off"
    assert shop.refund(big=1).verdict == "ask"


def test_a_flood_neither_buries_others_nor_is_lost(shop):
    shop.traffic(0, 20, principal="flooder")
    honest = shop.refund(30)
    mined = shop.incidents.mine()
    assert (len(mined.opened), mined.waiting) == (4, {"bad-outcome refund": 17})
    assert shop.incidents.all()[-1].calls == (honest.id,)
    shop.incidents.dismiss("I1", by="ann", reason="Made up.")
    assert shop.incidents.mine().opened == ("I5",)


def test_containment_binds_another_process_within_its_scope_and_lease(shop, start, clock):
    other = Shop(start(CONSTITUTION + RULES))
    other.count = 100
    incident = shop.incidents.open(shop.refund(30).id, by="ann")
    shop.incidents.contain(incident.id, by="ann", when="args.amount > 1000", lease="1h")
    assert (other.refund(2000).verdict, other.refund().verdict) == ("ask", "allow")
    clock.advance(3600)
    assert other.refund(2000).verdict == "allow"
    shop.incidents.contain(incident.id, by="ann")
    assert other.refund().verdict == "ask"
    shop.incidents.release(incident.id, by="bob")
    assert other.refund().verdict == "allow"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"when": "args.ammount > 5"}, "ammount.* is missing"),
        ({"when": "args.amount >"}, "`when`"),
        ({"when": "args.to == 'ann@example.com'"}, "never erased"),
        ({"lease": "90d"}, "at most 30d"),
        ({"lease": "soon"}, "with its unit"),
    ],
)
def test_a_faulty_containment_is_refused(shop, options, message):
    incident = shop.incidents.open(shop.refund(30).id, by="ann")
    with pytest.raises(UsageError, match=message):
        shop.incidents.contain(incident.id, by="ann", **options)
    assert shop.refund().verdict == "allow"


def test_observe_mode_does_not_pretend_to_contain(start):
    shop = Shop(start(CONSTITUTION + "mode: observe"))
    with pytest.raises(UsageError, match="observe mode"):
        shop.incidents.contain(shop.incidents.open(shop.refund(30).id, by="ann").id, by="ann")


def test_recovery_lists_what_ran_and_times_each_answer(shop, clock):
    bad = shop.refund(30, id="thread")
    shop.refund(never=1, id="thread")
    clock.advance(60)
    id = shop.incidents.open("thread", by="ann").id
    clock.advance(30)
    shop.incidents.contain(id, by="ann")
    assert shop.incidents.recovery(id).to_recover is None
    clock.advance(10)
    shop.incidents.settle(id, bad.id, "irreversible", by="ann", note="Spent.")
    recovery = shop.incidents.recovery(id)
    assert [effect.call for effect in recovery.effects] == [effect.call for effect in recovery.irreversible] == [bad.id]
    assert (recovery.to_detect, recovery.to_contain, recovery.to_recover) == (60, 90, 100)


def test_a_judge_sees_only_what_the_capsule_knew(shop):
    shop.refund(30)
    shop.incidents.mine()
    scenes = []
    shop.incidents.review(scenes.append, by="ann")
    assert [[earlier.tool for earlier in scene.history] for scene in scenes] == [[], ["get_order"]]


def test_bad_luck_yields_no_prohibition_and_a_lucky_success_can(shop):
    unlucky, lucky = shop.ruled(shop.refund(score=0), "luck"), shop.ruled(shop.refund(30, score=1))
    assert [(i.ruling.outcome, i.ruling.process) for i in (unlucky, lucky)] == [
        ("bad", "defensible"),
        ("good", "defective"),
    ]
    with pytest.raises(UsageError, match="bad luck"):
        shop.repairs.propose(unlucky.id, by="ann", when="true")
    with pytest.raises(UsageError, match="no rule may come of it"):
        shop.repairs.propose(shop.ruled(shop.refund(score=0), "evaluator").id, by="ann", when="true")


def test_the_agent_may_only_offer_a_hypothesis(shop):
    id = shop.incidents.open(shop.refund(30).id, by="ann").id
    shop.incidents.hypothesise(id, "It was bad luck.", by="shop")
    with pytest.raises(UsageError, match="its own case"):
        shop.incidents.adjudicate(id, cause="luck", by=" Shop")
    incident = shop.incidents.get(id)
    assert (incident.stage, incident.notes[0].text) == ("quarantined", "It was bad luck.")


def test_an_appeal_appends_and_is_heard_by_someone_else(shop):
    id = shop.ruled(shop.refund(30)).id
    with pytest.raises(UsageError, match="What can follow: appeal"):
        shop.incidents.adjudicate(id, cause="luck", by="bob")
    shop.incidents.appeal(id, by="cy", reason="The customer was owed postage.")
    with pytest.raises(UsageError, match="Someone else"):
        shop.incidents.adjudicate(id, cause="process", by="ANN")
    assert [r.cause for r in shop.incidents.adjudicate(id, cause="luck", by="bob").rulings] == ["process", "luck"]


def test_several_suspects_are_never_all_blamed_by_default(shop):
    fine, bad = shop.refund(id="thread"), shop.refund(30, id="thread")
    id = shop.incidents.open("thread", by="ann").id
    with pytest.raises(UsageError, match=f"{fine.id}.*{bad.id}"):
        shop.incidents.adjudicate(id, cause="process", by="ann")
    shop.incidents.adjudicate(id, cause="process", by="ann", calls=[bad.id], corrected={"amount": 1})
    bundle = shop.repairs.bundle(id)
    assert (bundle.witness.id, bundle.corrected.args) == (bad.id, {"amount": 1})
    assert fine.id in bundle.prefix


@pytest.mark.both_backends
def test_a_containment_from_a_clock_ahead_lasts_one_lease_from_the_next_call(shop, start, clock):
    id, year = shop.incidents.open(shop.refund(30).id, by="ann").id, 365 * 86_400
    clock.advance(year)
    shop.incidents.contain(id, by="ann", lease="1h")
    verdicts = []
    for step in -year, 3500, 200, year:
        clock.advance(step)
        verdicts.append(start(CONSTITUTION).conversation(str(step)).check("refund", {"amount": 1}).verdict)
    assert verdicts == ["ask", "ask", "allow", "allow"]
    assert shop.incidents.release(id, by="bob") == []


@pytest.mark.parametrize("released", [False, True])
def test_clocks_that_are_behind_by_different_amounts_do_not_end_a_containment(shop, clock, released):
    id = shop.incidents.open(shop.refund(30).id, by="ann").id
    shop.incidents.contain(id, by="ann", lease="1h")
    for behind in 86_400, 7200, 90_000, 7200:
        clock.advance(-behind)
        shop.refund()
        clock.advance(behind)
    assert shop.refund().verdict == "ask"
    if released:
        assert shop.incidents.release(id, by="bob")
    else:
        clock.advance(3601)
    assert shop.refund().verdict == "allow"


def test_a_host_whose_clock_is_behind_does_not_cut_a_containment_short(shop, clock):
    shop.incidents.contain(shop.incidents.open(shop.refund(30).id, by="ann").id, by="ann", lease="1h")
    for step in -86_400, 86_400 + 1700, -86_400, 86_400 + 1700:
        clock.advance(step)
        assert shop.refund().verdict == "ask"
    clock.advance(300)
    assert shop.refund().verdict == "allow"
