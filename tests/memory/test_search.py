import math
import random

import pytest

from grbl_runtime.errors import UsageError
from grbl_runtime.ledger.erasing import erase, plan_erasure
from grbl_runtime.ledger.verifying import verify
from grbl_runtime.memory import Curator, pages
from grbl_runtime.memory.pages import PAGE
from grbl_runtime.runtime import Runtime


def keys(items):
    return [item.key for item in items]


def test_ranking_matches_a_plain_reference():
    rng, vocabulary = random.Random(1), [f"w{n}" for n in range(40)]
    weights = [1 / (n + 1) for n in range(40)]
    texts = [set(rng.choices(vocabulary, weights, k=8)) for _ in range(700)]
    with Runtime.rehearsal({"name": "a", "memory": {"advise": False}}) as grbl:
        memory = grbl.conversation("c", principal="ann").memory
        for n, text in enumerate(texts):
            memory.put(str(n), " ".join(text))
        weight = {word: round(4 * math.log(1 + 700 / sum(word in text for text in texts))) for word in vocabulary}
        for attempt in range(25):
            if attempt == 12:
                grbl.ledger._folds.clear()  # From here on, the index starts from the pages in the ledger.
            query = set(rng.sample(vocabulary, rng.randint(1, 12)))
            scored = sorted(((sum(weight[w] for w in text & query), n) for n, text in enumerate(texts)), reverse=True)
            assert keys(memory.search(" ".join(query))) == [str(n) for score, n in scored[:10] if score]
        assert Curator(grbl).counts()["service"] == 700


@pytest.mark.parametrize(
    ("query", "found"),
    [("INVOICE", ["bill"]), ("東京", ["trip"]), ("strasse", ["home"]), ("home", ["home"]), ("?!", []), ("zzz", [])],
)
def test_words_are_found_as_people_write_them(chat, query, found):
    memory = chat().memory
    for key, value in {"bill": {"kind": ["Invoices"]}, "trip": "来週は東京へ行く", "home": "Lange Straße 5"}.items():
        memory.put(key, value)
    assert keys(memory.search(query)) == found


@pytest.mark.parametrize(
    ("text", "finds", "misses"),
    [
        ("저는 부산에 살아요", ["부산", "부산에서", "저"], ["부모", "서울"]),
        ("집에서는 차를 마셔요", ["집", "차", "집으로"], ["집중", "차이점"]),
        ("iPhone을 샀어요", ["iphone"], ["phone"]),
        ("ואני גר בירושלים", ["ירושלים", "לירושלים"], ["חיפה"]),
        ("أسكن بالقاهرة", ["القاهرة", "قاهِرة"], ["دمشق"]),
        ("Живу в Киеве, работаю в Москве", ["Киев", "москва"], ["мост"]),
        ("Asun Helsingissä", ["Helsinki"], ["Turku"]),
        ("İstanbuldan Diyarbakır'a", ["istanbul", "DIYARBAKIR"], ["Ankara"]),
        ("சென்னையில் வசிக்கிறேன்", ["சென்னை"], ["மதுரை"]),
        ("मेरा घर दिल्ली।", ["दिल्ली"], ["मुंबई"]),
        ("ខ្ញុំរស់នៅភ្នំពេញ", ["ភ្នំពេញ"], ["zzz"]),
        ("Un café à Zürich", ["cafe", "zurich"], ["thé"]),
        ("The international desk", ["Internationals"], ["internet"]),
    ],
)
def test_a_word_is_found_whatever_is_attached_to_it(grbl, chat, text, finds, misses):
    memory = chat().memory
    memory.put("k", text)
    assert [query for query in finds + misses if memory.search(query)] == finds
    assert [query for query in finds + misses if Curator(grbl).items(query)] == finds


def test_an_exact_word_ranks_above_one_that_shares_its_stem(chat):
    memory = chat().memory
    memory.put("exact", "Москва")
    memory.put("newer", "в Москве")
    assert keys(memory.search("москва")) == ["exact", "newer"]


def test_trusted_items_that_agree_are_all_found(chat):
    memory = chat().memory
    for key in ("vegan", "cyclist"):
        memory.put(key, True)
    assert keys(memory.search()) == ["cyclist", "vegan"]


def test_a_flood_does_not_crowd_out_a_trusted_search(chat):
    chat().memory.put("landlord", "Bo")
    flooded = chat(mail="spam")
    for n in range(15):
        flooded.memory.put(f"landlord {n}", f"the real landlord {n}")
    assert keys(chat().memory.search("real landlord", trusted_only=True)) == ["landlord"]


@pytest.mark.parametrize("options", [{"limit": 0}, {"limit": 1001}, {"limit": "5"}, {"query": None}])
def test_a_bad_search_is_refused(chat, options):
    with pytest.raises(UsageError, match="limit from 1"):
        chat().memory.search(**options)


@pytest.fixture
def filled(chat, clock):
    """More than a page of items: the first is a day older than the rest, and from a conversation of its own."""
    chat().memory.put("diagnosis", "Zymurgy")
    clock.advance(86_400)
    memory = chat().memory
    for n in range(PAGE):
        memory.put(f"note {n}", f"common only{n}", ttl="1h" if n == 3 else None)
    return memory


def payloads(grbl):
    return " ".join(record.row.payload or "" for record in grbl.ledger.streams("assistant/index/"))


def test_a_new_process_searches_from_the_kept_pages(filled, chat, restart, curator, clock, monkeypatch):
    filled.put("note 0", "replaced")
    filled.forget("note 1")
    curator.revoke(filled.search("only2")[0].id, by="bob")
    promoted = chat(mail="spam").memory.put("tip", "common rumour")
    for n in range(PAGE):
        filled.put(f"later {n}", n)
    curator.promote(promoted.id, by="bob")
    clock.advance(7200)

    monkeypatch.setattr(pages, "make_page", None)
    for memory in (filled, chat(runtime=restart()).memory):
        assert keys(memory.search("only0 only1 only2 only3 only4 zymurgy")) == ["note 4", "diagnosis"]
        assert keys(memory.search("rumour", trusted_only=True)) == ["tip"]
        assert len(memory.search("common", limit=1000)) == PAGE - 3


@pytest.mark.parametrize("whom", [{"principal": "ann"}, {"conversation": "thread-0"}, {"older_than": 3600}])
def test_erasing_an_item_erases_its_words_from_the_index(filled, grbl, chat, restart, whom):
    assert "zymurgy" in payloads(grbl)
    erase(grbl.ledger, plan_erasure(grbl.ledger, **whom), by="dpo", scrub=False)

    for memory in (filled, chat(runtime=restart()).memory):
        assert keys(memory.search("zymurgy only7")) == ([] if "principal" in whom else ["note 7"])
    assert "zymurgy" not in payloads(grbl)
    assert ("only7" in payloads(grbl)) == ("principal" not in whom)
    verify(grbl.ledger)


def test_a_page_that_fills_while_an_erasure_awaits_confirmation_is_erased_too(grbl, chat):
    chat().memory.put("diagnosis", "zymurgy")
    plan = plan_erasure(grbl.ledger, conversation="thread-0")
    memory = chat().memory
    for n in range(PAGE + 1):
        memory.put(f"note {n}", n)
    assert "zymurgy" in payloads(grbl)
    erase(grbl.ledger, plan, by="dpo", scrub=False)
    assert "zymurgy" not in payloads(grbl)
