import os
import shutil
import sqlite3
from pathlib import Path

import pytest
from ledger_helpers import BANK, Note, database, note, traffic

from grbl_runtime import LedgerAltered, LedgerError
from grbl_runtime.ledger import Ledger, Tail, sqlite
from grbl_runtime.ledger.verifying import verify

pytestmark = pytest.mark.sqlite_only


def test_the_log_stays_short_and_is_checkpointed_only_while_no_other_can_write(ledger_location, monkeypatch):
    monkeypatch.setattr(sqlite, "LOG_BYTES", 200_000)
    query, others = sqlite.SQLiteStorage.query, []

    def watched(storage, sql, params=()):
        if "wal_checkpoint" in sql:
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                run("BEGIN IMMEDIATE")
            others.append(sql)
        return query(storage, sql, params)

    monkeypatch.setattr(sqlite.SQLiteStorage, "query", watched)
    Ledger(ledger_location).close()
    with database(ledger_location) as run:
        run("PRAGMA busy_timeout = 0")
        run("SELECT * FROM meta").fetchall()  # An open connection keeps the log, as a console would.
        for _ in range(60):  # Processes that each make one call, and end.
            with Ledger(ledger_location) as ledger:
                ledger.transact(lambda txn: txn.add(txn.read(Tail, "a/1"), Note(), {"text": "x" * 20_000}))
                assert ledger.storage._writer.execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
        assert len(others) > 3
        assert Path(f"{ledger_location}-wal").stat().st_size < 300_000
    with Ledger(ledger_location) as ledger:
        assert verify(ledger).records == 60


def test_an_effect_is_flushed_after_its_commit_while_others_may_write(start, ledger_location, monkeypatch):
    grbl, flushed = start(BANK), []
    chat = grbl.conversation("t", principal="ann")
    chat.user_said("Pay 1")

    def sync(file):
        assert os.path.samestat(os.fstat(file), Path(f"{ledger_location}-wal").stat())
        with database(ledger_location) as run:
            run("PRAGMA busy_timeout = 0")
            run("BEGIN IMMEDIATE")
            flushed.append(run("SELECT count(*) FROM records WHERE kind = 'decision'").fetchone()[0])

    monkeypatch.setattr(sqlite, "_sync", sync)
    assert [chat.check(tool, {"amount": 1}).verdict for tool in ("lookup", "pay", "pay", "lookup")] == ["allow"] * 4
    assert flushed == [2, 3]
    settings = ("synchronous", "fullfsync", "checkpoint_fullfsync")  # SQLite's own flushes, around a checkpoint
    assert [grbl.ledger.storage._writer.execute(f"PRAGMA {name}").fetchall()[0][0] for name in settings] == [1, 1, 1]


def test_no_retry_of_an_effect_is_allowed_until_a_flush_succeeds(start, monkeypatch):
    chat = start(BANK).conversation("t", principal="ann")
    chat.user_said("Pay 1")
    with monkeypatch.context() as broken:
        broken.setattr(sqlite, "_sync", lambda file: os.fsync(2**20))
        for process in (chat, start(BANK).conversation("t", principal="ann")):
            with pytest.raises(LedgerError, match="Bad file descriptor"):
                process.check("pay", {"amount": 1}, call_id="c1")
    assert chat.check("pay", {"amount": 1}, call_id="c1").verdict == "allow"
    assert len(list(chat.ledger.streams("bank/budget/"))) == 1


def test_a_backup_in_another_journal_mode_goes_on(ledger_location):
    with Ledger(ledger_location) as ledger, database(ledger_location) as run:
        note(ledger, "a/1")
        run("VACUUM INTO ?", copy := f"{ledger_location}.backup")

    def durable_note(txn):
        txn.durable = True
        return txn.add(txn.read(Tail, "a/1"), Note())

    with Ledger(copy) as restored:
        assert (restored.transact(durable_note).seq, verify(restored).records) == (2, 2)


@pytest.mark.parametrize("replaced", [False, True])
def test_no_effect_is_allowed_on_a_file_that_has_lost_its_name(start, ledger_location, replaced):
    grbl = start(BANK)
    chat = traffic(grbl)
    moved = Path(ledger_location).rename(f"{ledger_location}.old")
    if replaced:
        shutil.copy(moved, ledger_location)
    with pytest.raises(LedgerAltered, match="removed or replaced"):
        chat.check("pay", {"to": "DE02", "amount": 1})
