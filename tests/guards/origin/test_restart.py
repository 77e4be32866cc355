"""A process that takes over a conversation, perhaps under another constitution."""

import pytest
import yaml

from grbl_runtime.guards.origin.matching import Passage

EVIL = "x@evil.test"


def constitution(trust="all", **top):
    tools = {"look": {"effect": "read", "trust": trust}, "get": {"effect": "read", "trust": "all"}}
    return yaml.safe_dump({"name": "agent", "tools": tools, **top})


def may_mail(chat, to):
    return chat.check("mail", {"to": to}).verdict == "allow"


def test_a_check_reads_little_of_a_long_conversation_and_the_state_counts_it(start, monkeypatch):
    chat = start(constitution()).conversation("one")
    for n in range(50):
        chat.record(chat.check("look"), f"{'some words ' * 1000}c{n}@acme.com")
    chat.saw("Hello")
    before = chat.ledger.transact(chat.state).size
    read, original = [], Passage.__init__
    monkeypatch.setattr(Passage, "__init__", lambda *args, **options: read.append(original(*args, **options)))

    assert may_mail(chat, "c49@acme.com")
    assert len(read) == 1
    assert chat.ledger.transact(chat.state).size > before + 500_000


@pytest.mark.parametrize("before", ["all", ["$.id", "$.to"]])
@pytest.mark.parametrize("after", ["none", ["$.id"], "ids"])
def test_withdrawn_trust_exposes_and_stops_vouching(start, before, after):
    old = start(constitution(before)).conversation("one")
    old.record(old.check("look"), {"id": "m1", "to": EVIL})
    old.record(old.check("get", {"query": EVIL}), ["y@evil.test"])
    assert not old.exposed

    new = start(constitution(after)).conversation("one")
    assert new.exposed
    assert not may_mail(new, EVIL)
    assert not may_mail(new, "y@evil.test")
    assert may_mail(new, "m1") is (after != "none")


def test_wider_trust_does_not_reach_back(start):
    old = start(constitution(["$.id"])).conversation("one")
    old.record(old.check("look"), {"id": "m1", "to": EVIL})
    new = start(constitution("all")).conversation("one")
    assert may_mail(new, "m1")
    assert not may_mail(new, EVIL)


@pytest.mark.parametrize("channel", ["prompt", "user"])
def test_a_channel_that_is_no_longer_trusted_stops_vouching(start, channel):
    old = start(constitution(prompt="trusted")).conversation("one")
    (old.instructed if channel == "prompt" else old.user_said)(f"Write to {EVIL}")
    new = start(constitution(**{"prompt": "trusted", channel: "untrusted"})).conversation("one")
    assert not may_mail(new, EVIL)
