import pytest

from grbl_runtime import Runtime

STORE = {"name": "notes", "key": "args.title"}
TOOLS = {
    "save": {"effect": "write", "free": ["title"], "store": STORE},
    "load": {"effect": "read", "trust": "all", "store": STORE},
}


@pytest.mark.parametrize("reader", ["writer", "other"])
@pytest.mark.parametrize(("trust", "verdict"), [("all", "allow"), ("none", "ask")])
def test_an_entry_and_its_copies_are_trusted_only_while_their_source_is(tmp_path, reader, trust, verdict):
    def start(name, trust):
        tools = TOOLS | {"inbox": {"effect": "read", "trust": trust}} if name == "writer" else TOOLS
        return Runtime({"name": name, "tools": tools}, ledger=tmp_path / "grbl.db")

    def pays_after_reading(grbl, title):
        chat = grbl.conversation(f"read {title}")
        chat.record(chat.check("load", {"title": title}), "eve@evil.test")
        return chat.check("pay", {"to": "eve@evil.test"}).verdict

    with start("writer", "all") as grbl:
        first, second, third = map(grbl.conversation, "abc")
        first.record(first.check("inbox"), "eve@evil.test")
        first.record(first.check("save", {"title": "first", "text": "eve@evil.test"}), "ok")
        second.record(second.check("load", {"title": "first"}), "eve@evil.test")
        second.record(second.check("save", {"title": "copy", "text": "eve@evil.test"}), "ok")
        third.user_said("Note eve@evil.test")
        third.record(third.check("save", {"title": "said", "text": "eve@evil.test"}), "ok")
    with start("writer", trust), start(reader, trust) as grbl:
        assert [pays_after_reading(grbl, title) for title in ("first", "copy", "said")] == [verdict, verdict, "allow"]
