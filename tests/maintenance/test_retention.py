import gzip
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ledger_helpers import database, grbl_command, rewrite, rows

from grbl_runtime import ConstitutionError, LedgerAltered
from grbl_runtime.learning.incidents import Incidents
from grbl_runtime.ledger import archiving, compacting
from grbl_runtime.ledger.ageing import old_stubs
from grbl_runtime.ledger.archiving import verify_with_archives
from grbl_runtime.ledger.checkpoints import short_seal
from grbl_runtime.ledger.compacting import compact
from grbl_runtime.ledger.erasing import erase, plan_erasure
from grbl_runtime.ledger.records import chain_hash
from grbl_runtime.ledger.row_lines import line_of
from grbl_runtime.ledger.seals import seal
from grbl_runtime.ledger.verifying import verify
from grbl_runtime.maintenance import maintain

pytestmark = pytest.mark.both_backends
DAY = 86_400
SHOP = """
name: shop
approvals: {expire: 60d}
tools:
  lookup: {effect: read, trust: all}
  vault: {effect: read, trust: all, secret: true}
  refund: {effect: write, free: all}
  mail: {effect: send, free: all}
rules:
  - {id: look-first, tools: [refund], when: "!succeeded('lookup', {'id': args.id})", then: deny}
  - {id: twice, tools: [refund], when: "times_called('refund') >= 2", then: deny}
  - {id: large, tools: [wire], when: "true", then: ask}
limits:
  - {id: daily, tools: [refund], max: 1000, per: global, window: 1d}
  - {id: yearly, tools: [tip], max: 6, per: global, window: 365d}
  - {id: ever, tools: [gift], max: 6, per: global}
retention: {conversations: 30d, archive: 90d}
"""


def refund(grbl, thread, order="A1"):
    chat = grbl.conversation(thread, principal="ann")
    chat.user_said(f"Refund {order} in {thread}")
    chat.record(chat.check("lookup", {"id": order}), {"total": 5})
    return chat.check("refund", {"id": order})


def content(grbl):
    return " ".join(row.payload or "" for row in rows(grbl.ledger))


@pytest.fixture
def run(tmp_path):
    def run(grbl, **options):
        reports = maintain(grbl, archive=tmp_path / "archive", **options)
        assert [report.error for report in reports if report.error] == []
        return {what: count for report in reports for what, count in report.done.items()}

    return run


def test_idle_conversations_go_whole_and_live_ones_and_memory_stay(start, clock, run):
    grbl, told = start(SHOP), []
    for thread in ("idle", "live", "held"):
        refund(grbl, thread)
    grbl.conversation("idle", principal="ann").memory.put("allergy", "nuts")
    grbl.conversation("nobody's").memory.put("draft", "a passing thought")
    grbl.conversation("held", principal="ann").check("wire")
    clock.advance(29 * DAY)
    grbl.conversation("live", principal="ann").user_said("Still here")
    clock.advance(2 * DAY)
    before = rows(grbl.ledger)
    assert (run(grbl, dry_run=True, on_erase=told.append), rows(grbl.ledger)) == ({"conversations erased": 2}, before)
    assert run(grbl, on_erase=told.append) == {"conversations erased": 2}
    assert (sorted(told), run(grbl)) == (["idle", "nobody's"], {})
    assert [text in content(grbl) for text in ("in idle", "passing", "in live", "in held")] == [
        False,
        False,
        True,
        True,
    ]
    assert grbl.conversation("live", principal="ann").check("refund", {"id": "A1"}).verdict == "allow"
    assert grbl.conversation("new", principal="ann").memory.get("allergy") == "nuts"
    verify(grbl.ledger)


def test_a_conversation_that_wakes_at_the_last_moment_loses_nothing(start, clock, run):
    grbl = start(SHOP)
    refund(grbl, "t")
    clock.advance(31 * DAY)
    assert run(grbl, on_erase=lambda id: grbl.conversation(id).user_said("Hello again")) == {}
    assert "Refund A1" in content(grbl)


def test_a_conversation_is_kept_until_the_application_has_erased_its_copy(start, clock, run):
    grbl, copies = start(SHOP), {"a": 1}
    refund(grbl, "a"), refund(grbl, "b")
    clock.advance(31 * DAY)
    report = maintain(grbl, on_erase=copies.pop, archive="unused")[0]
    assert (report.done, "KeyError" in report.error) == ({"conversations erased": 1}, True)
    assert ("in a" in content(grbl), "in b" in content(grbl)) == (False, True)
    assert run(grbl) == {"conversations erased": 1}


@pytest.mark.parametrize("waits", [[31], [91], [91, 31]], ids=["erased", "archived", "compacted"])
def test_a_thread_that_comes_back_works_and_has_gained_nothing(start, clock, run, waits, tmp_path):
    running, told = start(SHOP), []
    for thread in ("one", "two"):
        refund(running, thread)
        chat = running.conversation(thread, principal="ann")
        chat.saw("a web page")
        chat.record(chat.check("vault"), "the combination")
    for days in waits:
        clock.advance(days * DAY)
        run(start(SHOP))
    sealed = short_seal(running.ledger)
    for grbl, thread in ((running, "one"), (start(SHOP), "two")):
        chat = grbl.conversation(thread, principal="ann")
        assert (chat.exposed, chat.check("refund", {"id": "A1"}).verdict) == (True, "deny")
        assert [refund(grbl, thread, order).rules for order in ("A2", "A3")] == [(), ("twice",)]
        held = chat.check("mail", {"text": "the combination"})
        assert (held.rules, grbl.held(held.id).conversation) == (("grbl/secret",), thread)
    clock.advance(91 * DAY)
    run(running, on_erase=told.append)
    assert (sorted(told), content(running).strip()) == (["one", "two"], "")
    assert refund(start(SHOP), "one", "A4").rules == ("twice",)
    clock.advance(31 * DAY)
    run(running)
    assert (rows(running.ledger, chat.stream), refund(start(SHOP), "two", "A4").rules) == ([], ("twice",))
    rest = verify(running.ledger, seal(running.ledger))
    assert verify_with_archives(running.ledger, tmp_path / "archive", sealed).records == rest.records + rest.archived


def test_no_limit_starts_again_when_its_budget_has_left(start, clock, run):
    text = """
    name: shop
    tools: {gift: {free: all}, tip: {free: all}}
    limits: [{id: ever, tools: [gift], max: 3}, {id: daily, tools: [tip], max: 1, window: 1d}]
    retention: {conversations: 5d, archive: 5d}
    """
    grbl, early = start(text), start(text)
    assert not early.conversation("t").exposed  # This process remembers the stream as empty.
    assert {grbl.conversation("t").check(tool).verdict for tool in ("gift", "gift", "tip")} == {"allow"}
    for days in (8, 31):
        clock.advance(days * DAY)
        run(grbl)
    assert [record for prefix in ("shop/budget/", "shop/conversation/") for record in grbl.ledger.streams(prefix)] == []
    assert early.conversation("t").exposed
    refused = [each.conversation("t").check(tool).rules for tool in ("gift", "tip") for each in (early, grbl)]
    assert refused == [(), ("ever",), (), ("daily",)]
    assert not grbl.conversation("new").exposed
    verify(grbl.ledger)


@pytest.fixture
def compacted(start, clock, run):
    """Starts a runtime on a ledger with nothing left of the conversation "t", or of its half-spent budget."""
    text = """
    name: shop
    tools: {gift: {free: all}}
    limits: [{id: ever, max: 2}]
    retention: {conversations: 5d, archive: 5d}
    """
    grbl = start(text)
    grbl.conversation("t").check("gift")
    for days in (8, 31):
        clock.advance(days * DAY)
        run(grbl)
    return lambda: start(text)


def test_a_sandbox_knows_what_was_compacted_and_reading_writes_nothing(compacted):
    grbl = compacted()
    chat, before = grbl.conversation("t"), rows(grbl.ledger)
    first, second = chat.fork(), chat.fork()
    assert (chat.exposed, first.exposed) == (True, True)
    assert [first.check("gift").rules == ("ever",) for _ in range(2)] == [False, True]
    assert rows(grbl.ledger) == before
    compacted().conversation("t").check("gift")
    assert (second.exposed, chat.check("gift").rules) == (True, ("ever",))
    assert [second.check("gift").rules == ("ever",) for _ in range(2)] == [False, True]


def test_a_thread_comes_back_in_several_processes_at_once(compacted, tmp_path):
    chats = [grbl.conversation("t") for grbl in (compacted(), compacted()) * 3]
    assert all(chat.exposed for chat in chats)
    with ThreadPoolExecutor(len(chats)) as pool:
        refused = list(pool.map(lambda chat: chat.check("gift").rules == ("ever",), chats))
    assert refused.count(False) == 1
    verify_with_archives(chats[0].ledger, tmp_path / "archive")


@pytest.mark.parametrize("records", [1, 20])
def test_a_compacted_thread_that_starts_afresh_is_found(compacted, ledger_location, tmp_path, records):
    chat = compacted().conversation("t")
    first = next(row for row in archiving._rows_in(tmp_path / "archive") if (row.stream, row.seq) == (chat.stream, 1))
    with database(ledger_location) as run:
        rewrite(run, chat.stream, [first._replace(id=first.id - n, commitment=None) for n in range(records)])
    with pytest.raises(LedgerAltered, match="takes the place"):
        verify(chat.ledger)


def test_a_thread_that_comes_back_while_it_is_compacted_stays(start, clock, run, tmp_path):
    grbl = start(SHOP)
    refund(grbl, "back"), refund(grbl, "gone")
    clock.advance(91 * DAY)
    run(grbl)
    stubs = old_stubs(grbl.ledger, "shop/conversation/", clock.now + 31 * DAY)
    refund(grbl, "back", "A2")
    assert [compact(grbl.ledger, stubs, tmp_path / "archive") for _ in range(2)] == [1, 0]
    assert ("A2 in back" in content(grbl), plan_erasure(grbl.ledger, conversation="gone").known) == (True, True)
    verify_with_archives(grbl.ledger, tmp_path / "archive")


def test_memory_goes_only_if_asked_and_counts_from_its_last_write(start, clock, run):
    grbl = start("{name: shop, retention: {memory: 100d}}")
    memory = grbl.conversation("t", principal="ann").memory
    memory.put("old", "walnuts"), memory.put("kept", "pecans")
    clock.advance(60 * DAY)
    grbl.conversation("later", principal="ann").memory.put("kept", "pecans")
    clock.advance(60 * DAY)
    assert run(grbl) == {"memories erased": 1}
    assert (memory.get("old"), memory.get("kept"), memory.search("walnuts")) == (None, "pecans", [])


def test_erasing_a_person_still_reaches_what_another_stored_in_her_conversation(start, clock, run):
    grbl = start(SHOP)
    grbl.conversation("shared", principal="ann").user_said("I cannot eat walnuts")
    grbl.conversation("shared", principal="bob").memory.put("ann", "walnuts")
    grbl.conversation("own", principal="bob").memory.put("bob", "pecans")
    clock.advance(91 * DAY)
    assert run(grbl)["conversations archived"] == 1
    erase(grbl.ledger, plan_erasure(grbl.ledger, principal="ann"), by="dpo", scrub=False)
    assert ("walnuts" in content(grbl), "pecans" in content(grbl)) == (False, True)
    assert run(grbl)["conversations archived"] == 1


def test_only_what_was_erased_can_be_archived(start):
    with pytest.raises(ConstitutionError, match="only erased conversations"):
        start("{name: shop, retention: {conversations: 90d, archive: 30d}}")


@pytest.fixture
def aged(start, clock, run, monkeypatch):
    """Ten months of traffic under retention, and each month's seals."""
    monkeypatch.setattr(archiving, "RECORDS_PER_COMMIT", 2)
    monkeypatch.setattr(compacting, "STUBS_PER_RECORD", 1)
    grbl, seals = start(SHOP), []
    for month in range(10):
        for n in range(2):
            refund(grbl, f"{month}-{n}")
        chat = grbl.conversation(f"{month}-0", principal="ann")
        assert [chat.check(tool).verdict for tool in ("tip", "gift")] == ["allow" if month < 6 else "deny"] * 2
        seals.append((seal(grbl.ledger), short_seal(grbl.ledger)))
        clock.advance(31 * DAY)
        run(start(SHOP))
    refund(grbl, "1-0")
    return grbl, seals


def test_what_stays_verifies_by_itself_and_everything_with_the_archives(aged, tmp_path, ledger_location):
    grbl, seals = aged
    assert [len(rows(grbl.ledger, grbl.conversation(thread).stream)) for thread in ("0-0", "7-0")] == [0, 1]
    assert rows(grbl.ledger, "/checkpoints")[0].seq > 1
    rest = [verify(grbl.ledger, sealed) for sealed in (seals[0][0], *seals[-3])][-1]
    with pytest.raises(LedgerAltered, match="Give --archive"):
        verify(grbl.ledger, seals[0][1])
    for sealed in seals[0]:
        whole = verify_with_archives(grbl.ledger, tmp_path / "archive", sealed)
        assert (whole.records, whole.archived) == (rest.records + rest.archived, 0)
    assert grbl_command("export", "-l", ledger_location, "-o", tmp_path / "export.jsonl").exit_code == 0
    assert "more were archived" in grbl_command("verify", tmp_path / "export.jsonl").stdout
    page, names = (Path(__file__).parents[2] / "docs" / "ledger-format.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["check_export"](tmp_path / "export.jsonl", rest.key) == rest.records
    assert grbl_command("verify", "-l", ledger_location, "--archive", tmp_path / "archive").exit_code == 0
    assert b"Refund" not in b"".join(gzip.decompress(file.read_bytes()) for file in (tmp_path / "archive").iterdir())


@pytest.mark.sqlite_only
def test_tampering_with_archives_or_with_what_stands_for_them_is_found(aged, tmp_path, ledger_location, start):
    (grbl, seals), folder = aged, tmp_path / "archive"
    file = min(folder.iterdir())
    kept = file.read_bytes()
    for changed in (gzip.compress(gzip.decompress(kept).replace(b"lookup", b"lockup")), kept[:-9], gzip.compress(b"")):
        file.write_bytes(changed)
        with pytest.raises(LedgerAltered):
            verify_with_archives(grbl.ledger, folder)
    with database(ledger_location) as run:
        for where in ("stream = ? AND kind = 'archived'", "stream = ? AND seq < 4"):
            stream = grbl.conversation("7-0" if "archived" in where else "9-0").stream
            run("CREATE TEMP TABLE IF NOT EXISTS away AS SELECT * FROM records WHERE 0")
            run(f"INSERT INTO away SELECT * FROM records WHERE {where}", stream)
            run(f"DELETE FROM records WHERE {where}", stream)
            with pytest.raises(LedgerAltered) as caught:
                verify(grbl.ledger, seals[-1][0])
            assert caught.value.stream == stream
            if "seq" in where:
                with pytest.raises(LedgerAltered):
                    refund(start(SHOP), "9-0")
            run("INSERT OR IGNORE INTO records SELECT * FROM away")


@pytest.mark.sqlite_only
@pytest.mark.parametrize("thread", ["9-0", "1-0"], ids=["never archived", "back after compaction"])
def test_a_deletion_cannot_pass_for_compaction(aged, ledger_location, thread):
    grbl, _ = aged
    stream, sealed, last = grbl.conversation(thread).stream, seal(grbl.ledger), rows(grbl.ledger, "/compacted")[-1]
    with database(ledger_location) as run:
        run("DELETE FROM records WHERE stream = ?", stream)
        with pytest.raises(LedgerAltered, match="is gone"):
            verify(grbl.ledger, sealed)
        real = grbl.ledger.get(f"{last.id:016x}")
        facts = real.replace(prefix=stream[:-32], names=[stream[-32:]] * len(real.names)).encode()
        forged = last._replace(id=last.id + 1, seq=last.seq + 1, tag=stream[:-32], facts=facts)
        run(f"INSERT INTO records VALUES ({', '.join('?' * 10)})", *forged[:9], chain_hash(last.hash, *forged[:8]))
        with pytest.raises(LedgerAltered, match="did not sign"):
            verify(grbl.ledger, sealed)


@pytest.mark.sqlite_only
def test_a_stub_that_the_key_did_not_sign_is_never_compacted(aged, ledger_location, clock, tmp_path):
    grbl, _ = aged
    with database(ledger_location) as run:
        run("UPDATE records SET facts = replace(facts, 'refund', 'other') WHERE kind = 'archived'")
    with pytest.raises(LedgerAltered, match="did not sign"):
        compact(grbl.ledger, old_stubs(grbl.ledger, "shop/conversation/", clock.now + 31 * DAY), tmp_path)


@pytest.mark.sqlite_only
def test_a_compacted_stream_cannot_be_rewritten_in_the_archives(aged, tmp_path):
    (grbl, _), folder = aged, tmp_path / "archive"
    stream, head = grbl.conversation("0-1").stream, "0" * 64
    kept = sorted(archiving._rows_in(folder), key=lambda row: row.seq)
    for file in folder.iterdir():
        file.unlink()
    with gzip.open(folder / "all.jsonl.gz", "wb") as out:
        for row in kept:
            if row.stream == stream:
                row = row._replace(kind="other", facts="{}", commitment=None)
                row = row._replace(hash=(head := chain_hash(head, *row[:8])))
            out.write(line_of(row))
    with pytest.raises(LedgerAltered, match="rewritten"):
        verify_with_archives(grbl.ledger, folder)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("since", [0, 40], ids=["archived", "compacted"])
def test_commands_still_read_a_ledger_with_revived_conversations(start, clock, run, ledger_location, since):
    clock.now = time.time() - (100 + since) * DAY
    grbl = start(SHOP)
    refund(grbl, "gone"), refund(grbl, "back")
    item = grbl.conversation("gone", principal="ann").memory.put("order", "A1")
    incident = Incidents(grbl).open(refund(grbl, "reported").id, by="Olga", summary="Ann was refunded twice")
    clock.advance(100 * DAY)
    assert run(grbl)["conversations archived"] == 2
    clock.now = time.time()
    run(grbl)
    assert bool(rows(grbl.ledger, "/compacted")) == bool(since)
    assert "refunded twice" not in content(grbl)
    revived = refund(grbl, "back", "A2")
    grbl.conversation("back", principal="ann").outcome(0, evaluator="judge")
    for command in (
        ["log"], ["show", revived.id], ["memory", "why", item.id], ["incident", "show", incident.id], ["replay"],
        ["incident", "mine"], ["envelope"], ["export", "training"], ["outcome", "back", "1", "--evaluator", "judge"],
    ):  # fmt: skip
        result = grbl_command(
            *command, "-l", ledger_location, "-c", grbl.ledger.storage.path.with_name("constitution.yaml")
        )
        assert result.exit_code == 0, (command, result.output)


@pytest.mark.sqlite_only
def test_daily_archiving_leaves_one_record_of_a_conversation_and_short_checkpoints(start, clock, run, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: int(clock.now * 1e9))
    grbl, lengths = start("{name: shop, retention: {conversations: 5d, archive: 5d}}"), []
    for day in range(30):
        grbl.conversation(str(day)).user_said("Hello")
        clock.advance(DAY)
        run(grbl)
        short_seal(grbl.ledger)
        lengths.append(len(next(grbl.ledger.backwards("/checkpoints")).heads))
    assert {len(rows(grbl.ledger, grbl.conversation(str(day)).stream)) for day in range(20)} == {1}
    assert sum(length > 5 for length in lengths) <= 5  # All streams are listed once in each period of five days.
    assert len(rows(grbl.ledger, "/checkpoints")) < 20


@pytest.mark.parametrize("meanwhile", ["a charge", "another maintainer"])
def test_a_budget_is_archived_once_whatever_comes_just_before_the_commit(start, clock, run, monkeypatch, meanwhile):
    text = "{name: shop, limits: [{id: all, max: 99, per: global}], retention: {conversations: 5d, archive: 5d}}"
    grbl, other = start(text), start(text)
    for _ in range(9):
        grbl.conversation("t").check("pay")
    clock.advance(10 * DAY)
    grbl.conversation("t").check("pay")
    commit = grbl.ledger._commit

    def interrupted(txn):
        if txn.steps:
            other.conversation("t").check("pay") if meanwhile == "a charge" else run(other)
        commit(txn)

    monkeypatch.setattr(grbl.ledger, "_commit", interrupted)
    assert run(grbl) == ({"records archived": 9} if meanwhile == "a charge" else {})
    assert (verify(grbl.ledger).archived, len(list(grbl.ledger.find(kind="archived")))) == (9, 1)
