"""A process that takes over a conversation finds the vouchers that the first one would, with less indexed."""

import json
import random

import pytest

from grbl_runtime.guards.origin import sources
from grbl_runtime.guards.origin.matching import Index

CONSTITUTION = "{name: agent, tools: {look: {effect: read, trust: all}}}"
SPELLINGS = {
    "Bob@Acme.com": "bob@acme.com",
    "GB29 NWBK 6016 1331 9268 19": "GB29NWBK60161331926819",
    "1\u00a0200,50€": 1200.5,
    "5k": "5000",
    "https://Acme.com/Docs": "acme.com/Docs",
    "www.acme.org": "https://www.acme.org/",
    "2024-05-19T15:00:00": "2024-05-19",
    "+1 (415) 555-0100": "+14155550100",
    "Zoë’s\tcafé": "Zoë’s\tcafé",
    "C:\\new\\a.txt": "C:\\new\\a.txt",
    "./src/a.py": "src/a.py",
    True: True,
    1e21: 1e21,
}


def vouchers(chat, value):
    def look(txn):
        trust = chat.state(txn).trust
        return [found.record for source in trust._sources.values() for found in source.find(value)]

    return chat.ledger.transact(look)


@pytest.mark.parametrize("seed", range(3))
def test_a_backlog_gives_the_same_vouchers_in_the_same_order(start, monkeypatch, seed):
    rng, chat = random.Random(seed), start(CONSTITUTION).conversation("one")
    for _ in range(50):
        some = rng.sample(list(SPELLINGS), 3)
        chat.record(chat.check("look"), rng.choice([some, json.dumps(some), " and ".join(map(str, some))]))
    expected = [vouchers(chat, value) for value in SPELLINGS.values()]
    assert all(expected)

    monkeypatch.setattr(sources, "STRIDE", 0)
    assert [vouchers(start(CONSTITUTION).conversation("one"), value) for value in SPELLINGS.values()] == expected


def test_the_first_check_after_a_restart_indexes_little(start, monkeypatch):
    chat = start(CONSTITUTION).conversation("one")
    for n in range(100):
        chat.record(chat.check("look"), f"{'x' * 10_000} c{n}@acme.com")
    chat.saw("Hello")
    indexed, add_text = [], Index.add_text
    monkeypatch.setattr(Index, "add_text", lambda *args, **options: indexed.append(add_text(*args, **options)))

    assert start(CONSTITUTION).conversation("one").check("mail", {"to": "c99@acme.com"}).verdict == "allow"
    assert len(indexed) < 10
