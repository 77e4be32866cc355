import pytest

from grbl_runtime.memory.priors import Prior, Priors

EVE = "eve@evil.test"


def keys(items):
    return [item.key for item in items]


@pytest.fixture
def items(chat):
    return {key: chat().memory.put(key, f"rent {key}@x.test") for key in "abc"}


def succeed_with(chat, key):
    chat.memory.search("rent")
    chat.memory.used(key)
    chat.outcome(1, evaluator="user")


def test_stages_are_recorded_once_per_case(chat, curator, items):
    for score in (1, 0):
        case = chat(mail="hello")
        for _ in range(2):
            case.memory.search("rent")
            case.memory.get("b")
            assert case.check("mail", {"to": "a@x.test"}).verdict == "allow"
        case.outcome(score, evaluator="user")
    assert [curator.prior(item.id) for item in items.values()] == [
        Prior(2, 2, 2, 1),
        Prior(2, 2, 0, 0),
        Prior(2, 0, 0, 0),
    ]


def test_advice_reorders_the_page_and_both_orders_are_kept(chat, grbl, items):
    assert keys(chat().memory.search("rent")) == ["c", "b", "a"]
    succeed_with(chat(), "a")
    assert keys(chat().memory.search("rent", limit=2)) == ["c", "b"]
    advised = chat().memory.search("rent")
    assert advised[0].key == "a"
    record = next(grbl.ledger.find(kind="considered", newest_first=True, limit=1))
    assert (record.unadvised, record.items) == ([items[key].id for key in "cba"], [item.id for item in advised])


def test_advice_can_be_turned_off(chat, restart, items):
    succeed_with(chat(), "a")
    assert keys(chat(runtime=restart("memory: {advise: false}")).memory.search("rent")) == ["c", "b", "a"]


def test_only_earlier_natural_cases_advise(chat, items):
    early = chat()
    succeed_with(early, "a")
    succeed_with(chat(), "a")
    for _ in range(3):
        succeed_with(chat(traffic="probe"), "b")
    assert keys(early.memory.search("rent")) == ["c", "b", "a"]
    assert keys(chat().memory.search("rent")) == ["a", "c", "b"]


def test_advice_is_by_context(chat, items):
    for context, key in [("home", "a"), ("work", "b")] * 2:
        succeed_with(chat(context=context), key)
    assert [chat(context=context).memory.search("rent")[0].key for context in ("home", "work")] == ["a", "b"]


def test_being_shown_often_is_no_merit():
    priors = Priors("stream")
    for case in range(100):
        priors.note(str(case), None, "survived" if case < 20 else "considered", ["often"])
    for case in range(5):
        priors.note(str(case), None, "survived", ["seldom"])
    assert priors.advise([("often", 1), ("seldom", 1)], None, "new") == [1, 0]


def test_success_never_makes_an_item_vouch(chat):
    chat(mail=EVE).memory.put("tip", f"rent {EVE}")
    for _ in range(10):
        succeed_with(chat(), "tip")
    later = chat()
    assert [item.origin for item in later.memory.search("rent")] == ["untrusted"]
    assert later.check("mail", {"to": EVE}).verdict == "ask"
