import json

import pytest
from click.testing import CliRunner

from grbl_runtime.cli import main
from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.maintenance import maintain
from grbl_runtime.memory import Curator, MemoryRefused

BO, EVE = "bo@flats.test", "eve@evil.test"


def keys(items):
    return sorted(item.key for item in items)


@pytest.fixture
def cli(ledger_location):
    return lambda *args: CliRunner().invoke(main, ["memory", *args, "-l", ledger_location], catch_exceptions=False)


def test_why_leads_back_to_the_capsule(chat, curator):
    writer = chat()
    call = writer.check("read_inbox")
    writer.record(call, EVE)
    poison = writer.memory.put("tip", EVE)
    later = chat()
    summary = later.memory.put("summary", f"Pay {later.memory.get('tip')}")
    later.saw("This came too late to matter", source="kb")
    graph = curator.why(summary.id)
    [source] = graph.sources.values()
    assert (source.name, source.origin, source.capsule) == ("read_inbox", "untrusted", call.id)
    assert [(edge.item, edge.came_from) for edge in graph.edges] == [(summary.id, poison.id), (poison.id, source.id)]


@pytest.mark.both_backends
def test_only_another_named_person_promotes(chat, curator):
    item = chat(mail=BO).memory.put("landlord", BO)
    early = chat()
    early.memory.search("landlord")
    for by, error in ((" ANN ", ApprovalError), ("", UsageError)):
        with pytest.raises(error):
            curator.promote(item.id, by=by)
    curator.promote(item.id, by="bob")
    chat(BO).memory.put("landlord", BO)

    later = chat()
    [found] = later.memory.search("landlord", trusted_only=True)
    assert (found.id, found.origin, found.reviewer, later.exposed) == (item.id, "operator", "bob", False)
    early.memory.get("landlord")
    assert (early.exposed, early.check("mail", {"to": BO}).verdict) == (True, "allow")
    assert curator.items(origin="operator") == [found]
    assert curator.items(origin="untrusted") == []


def test_a_promotion_covers_one_value(chat, curator):
    old = chat(mail=BO).memory.put("landlord", BO)
    curator.promote(old.id, by="bob")
    new = chat(mail=EVE).memory.put("landlord", EVE)
    assert (new.trusted, new.reviewer) == (False, None)
    with pytest.raises(ApprovalError, match="superseded"):
        curator.promote(old.id, by="bob")


@pytest.mark.both_backends
def test_revoking_keeps_what_has_independent_support(chat, curator, grbl):
    root = chat(BO).memory.put("landlord", BO)
    writer = chat("I live in Oslo")
    writer.memory.put("before", "written before the recall")
    writer.memory.get("landlord")
    writer.memory.put("copy", BO)
    writer.memory.put("summary", "Rent goes to Bo")
    writer.memory.put("city", "Oslo")
    writer.memory.put("day", "Rent is due on the 1st")
    curator.promote(writer.memory.put("reviewed", "Bo prefers mail").id, by="bob")
    chat("Rent is due on the 1st").memory.put("day", "Rent is due on the 1st")

    size = len(list(grbl.ledger.find()))
    preview = curator.preview(root.id)
    assert len(list(grbl.ledger.find())) == size
    done = curator.revoke(root.id, by="bob")
    assert keys(done.withdrawn) == keys(preview.withdrawn) == ["copy", "landlord", "summary"]
    assert keys(done.kept) == ["day", "reviewed"]
    assert keys(chat().memory.search()) == keys(curator.items()) == ["before", "city", "day", "reviewed"]
    assert sum(curator.counts().values()) == 4
    assert curator.revoke(root.id, by="bob").withdrawn == []


def test_an_item_falls_with_its_last_support(chat, curator):
    roots = [chat().memory.put(key, f"source {key}") for key in "ab"]
    for key in "ab":
        writer = chat()
        writer.memory.get(key)
        writer.memory.put("conclusion", "the same")
    assert keys(curator.revoke(roots[0].id, by="bob").kept) == ["conclusion"]
    assert keys(curator.revoke(roots[1].id, by="bob").withdrawn) == ["b", "conclusion"]


def test_items_cannot_hold_each_other_up(chat, curator):
    root = chat().memory.put("root", "the root")
    for read, written in [("root", "a"), ("a", "b"), ("b", "a"), ("a", "a")]:
        writer = chat()
        writer.memory.get(read)
        writer.memory.put(written, f"claim {written}")
    assert keys(curator.revoke(root.id, by="bob").withdrawn) == ["a", "b", "root"]


def test_revoking_an_old_version_spares_the_new_one(chat, curator):
    old = chat().memory.put("landlord", EVE)
    writer = chat()
    writer.memory.put("summary", f"Pay {writer.memory.get('landlord')}")
    chat(BO).memory.put("landlord", BO)
    assert [item.status for item in curator.revoke(old.id, by="bob").withdrawn] == ["withdrawn"] * 2
    assert [item.value for item in chat().memory.search()] == [BO]


def test_a_revoked_item_stops_vouching_where_it_was_recalled(chat, curator, restart):
    item = chat().memory.put("landlord", EVE)
    reader = chat(mail="hello", runtime=restart())
    reader.record(reader.check("recall"), reader.memory.get("landlord"))
    sent, other = reader.check("mail", {"to": EVE}), reader.check("contacts")
    assert sent.verdict == "allow"
    running = chat()
    call, value = running.check("recall"), running.memory.get("landlord")

    done = curator.revoke(item.id, by="bob")
    running.record(call, value)
    assert [(each.capsule, each.vouched) for each in done.decisions] == [(sent.id, ("to",)), (other.id, ())]
    assert {each.check(tool, {"to": EVE}).verdict for each in (reader, running) for tool in ("mail", "pay")} == {"ask"}


def test_a_revoked_value_comes_back_only_on_trusted_word(chat, curator):
    curator.revoke(chat(mail=EVE).memory.put("tip", EVE).id, by="bob")
    with pytest.raises(MemoryRefused, match="revoked"):
        chat(mail=EVE).memory.put("another key", EVE)
    assert chat(EVE).memory.put("tip", EVE).trusted


def test_lineage_crosses_principals_who_share_a_thread(grbl, curator):
    item = grbl.conversation("own", principal="ann").memory.put("tip", EVE)
    grbl.conversation("shared", principal="ann").memory.get("tip")
    grbl.conversation("shared", principal="bob").memory.put("heard", f"Ann says {EVE}")
    assert keys(curator.revoke(item.id, by="cy").withdrawn) == ["heard", "tip"]


@pytest.mark.both_backends
def test_listing_filters_and_pages(chat, curator):
    first = chat().memory.put("city", "Zürich flats")
    second = chat(mail=EVE, principal="bob").memory.put("tip", f"flats: {EVE}")
    assert curator.items("flat") == [second, first]
    assert curator.items("ZÜRICH") == curator.items(principal="ann") == curator.items(before=second.id) == [first]
    assert curator.items(origin="untrusted") == curator.items(limit=1) == [second]
    assert curator.counts() == {"operator": 0, "user": 0, "service": 1, "untrusted": 1}


def test_commands(chat, cli):
    item = chat(mail=EVE).memory.put("tip\x1b[2J", f"{EVE}\u202e")
    reader = chat()
    reader.memory.search("tip")
    summary, held = reader.memory.put("summary", "Pay Eve", transform="summary"), reader.check("pay", {"to": EVE})

    for listing in (cli("list"), cli("search", "evil"), cli("why", summary.id)):
        assert item.id in listing.stdout
        assert not {"\x1b", "\u202e"} & set(listing.stdout)
    assert "    written after read_inbox (untrusted, decision " in cli("why", summary.id).stdout
    assert json.loads(cli("why", summary.id, "--json").stdout)["edges"][0]["came_from"] == item.id
    assert cli("promote", item.id, "--by", "ann").exit_code == 1
    assert cli("why", held.id).exit_code == cli("why", "nonsense").exit_code == 2
    assert held.id in cli("revoke", item.id, "--dry-run").stdout
    assert cli("promote", summary.id, "--by", "bob").exit_code == 0
    assert [each["id"] for each in json.loads(cli("revoke", item.id, "--json").stdout)["withdrawn"]] == [item.id]
    assert [each["id"] for each in json.loads(cli("list", "--json").stdout)] == [summary.id]
    assert "withdrawn" in cli("list", "--all").stdout


def test_an_item_can_be_revoked_after_its_readers_were_archived(restart, clock, tmp_path):
    grbl = restart("retention: {conversations: 30d, archive: 60d}")
    item = grbl.conversation("writer", principal="ann").memory.put("plumber", "bo@pipes.test")
    reader = grbl.conversation("reader", principal="ann")
    reader.memory.get("plumber")
    for _ in range(2):
        clock.advance(100 * 86_400)
        maintain(grbl, archive=tmp_path / "archive")
    assert grbl.ledger.compacted(reader.stream)
    assert [each.id for each in Curator(grbl).revoke(item.id, by="bob").withdrawn] == [item.id]
