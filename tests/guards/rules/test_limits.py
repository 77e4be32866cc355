import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

TEXT = """
name: a
tools: {pay: {free: all}}
limits:
  - {id: spend, tools: [pay], sum: args.amount, max: 100, per: principal, window: 1h}
  - {id: searches, tools: [search], max: 3}
  - {id: tenant, tools: [mail], max: 2, per: attrs.tenant}
  - {id: cents, tools: [tip], sum: args.amount, max: 0.3, per: global, then: ask}
rules:
  - {id: big, tools: [pay], when: args.amount == 60, then: ask}
"""


def pay(chat, amount, **options):
    return chat.check("pay", {"amount": amount}, **options).verdict


def test_a_budget_spans_conversations_and_restarts_and_slides(start, clock):
    assert pay(start(TEXT).conversation("1", principal="ann"), 70) == "allow"
    clock.advance(1800)
    grbl = start(TEXT)
    ann = grbl.conversation("2", principal="ann")
    assert [pay(ann, 31), pay(ann, 30), pay(grbl.conversation("3", principal="bob"), 100)] == ["deny", "allow", "allow"]
    clock.advance(1801)
    assert [pay(ann, 71), pay(ann, 70)] == ["deny", "allow"]


@pytest.mark.parametrize("amount", [-1, "5", None, True])
def test_a_bad_amount_is_denied(start, amount):
    assert pay(start(TEXT).conversation("1", principal="ann"), amount) == "deny"


def test_a_budget_with_no_owner_denies(start):
    chat = start(TEXT).conversation("1")
    assert [pay(chat, 1), chat.check("mail").verdict] == ["deny", "deny"]


def test_one_owner_has_one_budget_however_it_is_written(start):
    grbl = start(TEXT)
    verdicts = [
        grbl.conversation(f"c{n}", attrs={"tenant": t}).check("mail").verdict for n, t in enumerate([70, "70", 70.0])
    ]
    assert verdicts == ["allow", "allow", "deny"]


def test_only_a_call_that_will_run_is_charged_and_an_error_refunds_nothing(start):
    grbl = start(TEXT)
    chat = grbl.conversation("1", principal="ann")
    held = chat.check("pay", {"amount": 60})
    chat.record(chat.check("pay", {"amount": 90}), error=OSError())
    grbl.approve(held.id, by="bob")
    assert [pay(chat, 60), pay(chat, 10), pay(chat, 1)] == ["deny", "allow", "deny"]


def test_money_adds_up_exactly(start):
    chat = start(TEXT).conversation("1")
    assert [chat.check("tip", {"amount": a}).verdict for a in (0.1, 0.2, 0.01)] == ["allow", "allow", "ask"]


def test_a_call_id_is_charged_once_until_it_has_a_result(start):
    chat = start(TEXT).conversation("1", principal="ann")
    first = chat.check("pay", {"amount": 70}, call_id="c1")
    assert start(TEXT).conversation("1", principal="ann").check("pay", {"amount": 70}, call_id="c1").id == first.id
    assert pay(chat, 71, call_id="c1") == "deny"
    chat.record(first, None)
    assert pay(chat, 70, call_id="c1") == "deny"


def test_parallel_twins_with_one_call_id_are_both_charged_by_an_adapter(start):
    chat = start(TEXT).conversation("1", principal="ann")
    with chat.guard("pay", "c1") as one, chat.guard("pay", "c1") as two:
        assert [call.start({"amount": 70}).decision.verdict for call in (one, two)] == ["allow", "deny"]


def test_a_paused_call_resumes_once_at_no_second_charge(start):
    chat = start(TEXT).conversation("1", principal="ann")
    with pytest.raises(InterruptedError), chat.guard("pay", "c1", pauses=(InterruptedError,)) as call:
        call.start({"amount": 70})
        raise InterruptedError
    with chat.guard("pay", "c1") as one, chat.guard("pay", "c1") as two:
        assert [call.start({"amount": 70}).decision.verdict for call in (one, two)] == ["allow", "deny"]
    assert not chat.exposed


def test_threads_and_runtimes_racing_admit_exactly_the_limit(start):
    runtimes = [start(TEXT), start(TEXT)]
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(
            pool.map(lambda n: pay(runtimes[n % 2].conversation(f"c{n % 5}", principal="ann"), 1), range(160))
        )
    assert verdicts.count("allow") == 100


async def test_tasks_racing_admit_exactly_the_limit(start):
    chat = start(TEXT).conversation("1")
    decisions = await asyncio.gather(*(chat.acheck("search", {"q": n}) for n in range(20)))
    assert sum(decision.verdict == "allow" for decision in decisions) == 3


def test_a_window_agrees_with_a_plain_sum_across_restarts(start, clock):
    draw, charges, grbl = random.Random(1), [], start(TEXT)
    for n in range(200):
        clock.advance(draw.choice([0, 7, 400, 1000]))
        grbl = start(TEXT) if n % 40 == 0 else grbl
        amount = draw.randint(0, 50)
        fits = amount + sum(spent for at, spent in charges if at > clock.now - 3600) <= 100
        assert (pay(grbl.conversation(str(n), principal="ann"), amount) == "allow") == fits
        charges += [(clock.now, amount)] * fits


YEAR = 365 * 86_400


@pytest.fixture(params=["one process", "restarts"])
def pay_at(request, start, clock):
    """`pay_at(seconds, amount)` pays while the clock reads so many seconds from the start."""
    began, grbl = clock.now, start(TEXT)

    def pay_at(seconds, amount):
        clock.now = began + seconds
        runtime = start(TEXT) if request.param == "restarts" else grbl
        return pay(runtime.conversation(str(seconds), principal="ann"), amount)

    return pay_at


@pytest.mark.parametrize("wrong_readings", [1, 300])
def test_a_clock_that_ran_ahead_neither_refills_nor_freezes_a_budget(pay_at, start, clock, wrong_readings):
    assert pay_at(0, 70) == "allow"
    clock.advance(YEAR)
    ahead = start(TEXT).conversation("ahead", principal="ann")
    assert {pay(ahead, 0) for _ in range(wrong_readings - 1)} <= {"allow"}
    assert [pay_at(YEAR, 10), pay_at(10, 21), pay_at(20, 20)] == ["allow", "deny", "allow"]
    assert [pay_at(3615, 81), pay_at(3615, 80), pay_at(3630, 21), pay_at(3630, 20)] == ["deny", "allow"] * 2
    assert [pay_at(8000, 100), pay_at(YEAR + 1, 100)] == ["allow", "allow"]


def test_a_budget_that_was_spent_under_a_clock_ahead_is_free_one_window_after_the_next_call(pay_at):
    assert [pay_at(YEAR, 100), pay_at(0, 1), pay_at(3599, 1), pay_at(3601, 100)] == ["allow", "deny", "deny", "allow"]


def test_a_clock_that_fell_behind_hides_no_charge(pay_at):
    assert [pay_at(0, 70), pay_at(-YEAR, 31), pay_at(1 - YEAR, 20)] == ["allow", "deny", "allow"]
    assert [pay_at(10, 11), pay_at(10, 10), pay_at(3611, 100)] == ["deny", "allow", "allow"]
