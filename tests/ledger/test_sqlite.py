import shutil
import sqlite3
from pathlib import Path

import pytest
from ledger_helpers import BANK, Note, database, traffic

from grbl_runtime import LedgerAltered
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


def test_a_synced_commit_asks_for_a_full_flush(start):
    grbl = start(BANK)
    grbl.conversation("t", principal="ann").check("pay", {"amount": 1})
    settings = ("synchronous", "fullfsync", "checkpoint_fullfsync")
    assert [grbl.ledger.storage._writer.execute(f"PRAGMA {name}").fetchall()[0][0] for name in settings] == [2, 1, 1]


@pytest.mark.parametrize("replaced", [False, True])
def test_no_effect_is_allowed_on_a_file_that_has_lost_its_name(start, ledger_location, replaced):
    grbl = start(BANK)
    chat = traffic(grbl)
    moved = Path(ledger_location).rename(f"{ledger_location}.old")
    if replaced:
        shutil.copy(moved, ledger_location)
    with pytest.raises(LedgerAltered, match="removed or replaced"):
        chat.check("pay", {"to": "DE02", "amount": 1})
