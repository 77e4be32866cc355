import json
import random
import time

import pytest
from ledger_helpers import BANK, Note, database, grbl_command, rows, traffic

from grbl_runtime import LedgerError, UsageError
from grbl_runtime.ledger import Tail, scrubbing
from grbl_runtime.ledger.erasing import Erasure, erase, plan_erasure
from grbl_runtime.ledger.seals import seal
from grbl_runtime.ledger.verifying import verify

pytestmark = pytest.mark.both_backends
ANN = "Annabel Quist"


def forget(grbl, **what):
    plan = plan_erasure(grbl.ledger, **what)
    erase(grbl.ledger, plan, by="dpo", scrub=False)
    return plan


def content(grbl):
    return " ".join(row.facts + (row.payload or "") for row in rows(grbl.ledger))


def stored_bytes(location, tmp_path):
    """Everything in the ledger's files. For PostgreSQL, its table and that table's overflow."""
    if not location.startswith("postgres"):
        return b"".join(file.read_bytes() for file in tmp_path.glob("grbl.db*"))
    with database(location) as run:
        run("CHECKPOINT")
        files = run(
            "SELECT pg_read_binary_file(pg_relation_filepath(part)) FROM pg_class,"
            " unnest(ARRAY[oid, reltoastrelid]) AS part WHERE oid = 'records'::regclass"
        )
        return b"".join(data for (data,) in files)


def test_a_person_is_gone_from_the_files_and_the_seal_still_holds(start, ledger_location, tmp_path):
    grbl, rng = start(BANK), random.Random(0)
    traffic(grbl).memory.put("landlord", f"{ANN} rents from Zebedee")
    traffic(grbl, "Bo Larsen", "thread-bo")
    for _ in range(60):  # Interleaved rows of all sizes, so that pages split, merge and overflow.
        name = rng.choice([ANN, "Bo Larsen"])
        grbl.conversation(f"thread-{name}", principal=name).user_said(name + rng.randbytes(rng.randrange(3000)).hex())
    sealed = seal(grbl.ledger)
    assert ANN.encode() in stored_bytes(ledger_location, tmp_path)

    report = json.loads(grbl_command("erase", "-l", ledger_location, "--principal", ANN, "--json").stdout)

    assert report["conversations"] == 2
    assert verify(grbl.ledger, sealed).erased == report["records"]
    assert grbl.conversation("new", principal=ANN).memory.get("landlord") is None
    stored = stored_bytes(ledger_location, tmp_path).replace(b'"conversation":"new","principal":"Annabel Quist"', b"")
    assert [word for word in (b"Annabel", b"Zebedee", b"thread-ann") if word in stored] == []
    assert b"a letter to Bo Larsen" in stored


@pytest.mark.parametrize("what", [{"principal": ANN}, {"conversation": "thread-ann"}, {"older_than": 60}])
def test_erasing_neither_unexposes_nor_refills_nor_leaves_a_voucher(start, clock, what):
    running = start(BANK)
    traffic(running)
    clock.advance(120)
    forget(start(BANK), **what)
    assert ANN not in content(running)
    for grbl in (running, start(BANK)):
        chat = grbl.conversation("thread-ann", principal=ANN)
        assert chat.exposed
        assert chat.check("pay", {"to": "DE02", "amount": 1}).verdict == "ask"
        assert grbl.conversation("next", principal=ANN).check("pay", {"amount": 601}).rules == ("spend",)


def test_an_age_spares_what_is_younger(start, clock):
    grbl = start(BANK)
    chat = traffic(grbl)
    clock.advance(100)
    chat.user_said("and today's words")
    assert forget(grbl, older_than=50).records == 6
    assert "today's words" in content(grbl)
    assert forget(grbl, older_than=50).records == 0


def test_copies_in_other_streams_go_too(start):
    grbl = start(BANK)
    chat = traffic(grbl)
    name = chat.identity["principal"]
    about = [{"conversation": chat.stream}, {"conversations": ["x", chat.stream]}, {"principal": name}]
    about += [{"principals": [name]}, {"text": chat.stream}, {"conversation": "bank/conversation/other"}]
    for n, facts in enumerate(about):
        grbl.ledger.transact(lambda txn, n=n, f=facts: txn.add(txn.read(Tail, "bank/notes/a"), Note(**f), {"n": n}))

    def left():
        return [record.payload["n"] for record in grbl.ledger.stream("bank/notes/a") if record.payload]

    forget(grbl, conversation="thread-ann")
    assert left() == [2, 3, 4, 5]
    forget(grbl, principal=ANN)
    assert left() == [4, 5]
    assert verify(grbl.ledger).erased == 10


def test_a_reviewer_loses_only_their_name(start):
    grbl = start(BANK)
    grbl.approve(grbl.conversation("t", principal=ANN).check("pay", {"amount": 600}).id, by="Rex Reviewer")
    grbl.ledger.transact(lambda txn: txn.add(txn.read(Tail, "bank/notes/a"), Note(), {"by": "Rex Reviewer"}))
    assert forget(grbl, principal="Rex Reviewer").records == 2
    assert ("Rex" in content(grbl), ANN in content(grbl)) == (False, True)


def test_an_id_that_two_agents_use_is_not_guessed(start):
    bank, shop = start(BANK), start("name: bank-2")
    traffic(bank)
    shop.conversation("thread-ann").user_said("the shop's")
    with pytest.raises(UsageError, match="bank, bank-2"):
        plan_erasure(bank.ledger, conversation="thread-ann")
    forget(bank, conversation="thread-ann", agent="bank")
    assert ("the shop's" in content(bank), ANN in content(bank)) == (True, False)


def test_a_large_erasure_spans_commits_and_verifies(start):
    ledger = start(BANK).ledger

    def fill(txn):
        for n in range(1200):
            txn.add(txn.read(Tail, f"bank/notes/{n if n < 50 else 50}"), Note(), {"n": n})

    ledger.transact(fill)
    ledger.clock.advance(10)
    erase(ledger, plan_erasure(ledger, older_than=1), by="dpo", scrub=False)
    assert verify(ledger).erased == 1200


def test_a_long_read_is_reported_and_the_next_erasure_finishes(start, ledger_location, backend, monkeypatch, tmp_path):
    monkeypatch.setattr("grbl_runtime.ledger.sqlite.BUSY_TIMEOUT", 0.2)
    grbl = start(BANK)
    traffic(grbl)
    with database(ledger_location) as run, monkeypatch.context() as patch:
        if backend == "postgres":
            patch.setattr("grbl_runtime.ledger.postgres.SCRUB_TIMEOUT", 0.05)
        run("BEGIN" if backend == "sqlite" else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        run("SELECT count(*) FROM records").fetchall()
        with pytest.raises(LedgerError, match="erase again"):
            erase(grbl.ledger, plan_erasure(grbl.ledger, principal=ANN), by="dpo")
    assert grbl_command("erase", "-l", ledger_location, "--principal", ANN).exit_code == 0
    assert b"Annabel" not in stored_bytes(ledger_location, tmp_path)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("options", "status"),
    [
        (["--principal", ANN, "--dry-run"], 0),
        (["--principal", "annabel quist"], 1),
        (["--conversation", "nope"], 1),
        (["--older-than", "30"], 2),
        (["--older-than", "0"], 2),
        (["--principal", ANN, "--older-than", "1d"], 2),
        (["--older-than", "1s", "--agent", "bnak"], 2),
        ([], 2),
    ],
)
def test_what_erases_nothing_says_so(start, ledger_location, options, status):
    grbl = start(BANK)
    traffic(grbl)
    before = rows(grbl.ledger)
    assert grbl_command("erase", "-l", ledger_location, *options).exit_code == status
    assert rows(grbl.ledger) == before


@pytest.mark.sqlite_only
def test_an_age_of_zero_is_everything_so_far(start, ledger_location):
    grbl = start(BANK, clock=time.time)
    traffic(grbl)
    assert grbl_command("erase", "-l", ledger_location, "--older-than", "0s").exit_code == 0
    assert not any(row.payload for row in rows(grbl.ledger))


@pytest.mark.sqlite_only
def test_it_asks_on_a_terminal(start, ledger_location, monkeypatch):
    grbl = start(BANK)
    traffic(grbl)
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True, raising=False)
    result = grbl_command("erase", "-l", ledger_location, "--principal", ANN)
    assert ("cannot be undone" in result.stderr, result.exit_code, ANN in content(grbl)) == (True, 1, True)


@pytest.mark.sqlite_only
def test_the_file_is_rewritten_only_when_it_holds_a_copy(start, ledger_location, tmp_path, monkeypatch):
    ledger, rng, rewrites = start(BANK).ledger, random.Random(0), []
    search = scrubbing.holds_a_copy
    monkeypatch.setattr(scrubbing, "holds_a_copy", lambda *args: rewrites.append(search(*args)) or rewrites[-1])

    def write_and_erase():
        def write(txn):
            notes = ({"text": "Quist " * rng.randrange(1, 150)} for _ in range(1500))
            return [txn.add(txn.read(Tail, "bank/notes/a"), Note(), note).row.id for note in notes]

        erase(ledger, Erasure("age", {"bank/notes/a": ledger.transact(write)}, True), by="dpo")
        assert b"Quist" not in stored_bytes(ledger_location, tmp_path)

    write_and_erase()
    assert rewrites == [False]
    # Ids out of order, as from many processes, make SQLite move rows between pages.
    monkeypatch.setattr(ledger._ids, "next", lambda: rng.getrandbits(60))
    write_and_erase()
    assert rewrites == [False, True]


@pytest.mark.sqlite_only
def test_a_constitution_confines_an_erasure_to_its_agent(start, ledger_location, tmp_path):
    bank = start(BANK)
    traffic(bank)
    start("name: shop").conversation("t", principal=ANN).user_said("the shop's")
    result = grbl_command("erase", "-l", ledger_location, "-c", tmp_path / "constitution.yaml", "--principal", ANN)
    assert ("the shop's" in content(bank), f"a letter to {ANN}" in content(bank)) == (False, True)
    assert "Not covered: bank" in result.stderr
