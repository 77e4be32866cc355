from pathlib import Path

import pytest
from ledger_helpers import BANK, database, grbl_command, rows, traffic

from grbl_runtime import LedgerAltered
from grbl_runtime.ledger.verifying import verify

pytestmark = pytest.mark.both_backends


@pytest.fixture(params=["key file", "key variable"])
def used(request, start, monkeypatch):
    if request.param == "key variable":
        monkeypatch.setenv("GRBL_LEDGER_KEY", "k" * 40)
    grbl = start(BANK)
    traffic(grbl)
    grbl.close()
    return grbl


def lose(location, how):
    if how == "rows" or location.startswith("postgres"):
        with database(location) as run:
            run("DELETE FROM records" if how == "rows" else "DROP TABLE records, meta")
            if how != "rows":
                run("DROP FUNCTION grbl_lock, grbl_store")
    elif how == "gone":
        Path(location).unlink()
    else:
        Path(location).write_bytes(b"")


@pytest.mark.parametrize("how", ["gone", "emptied", "rows"])
def test_a_lost_ledger_starts_afresh_only_on_request(used, start, ledger_location, how):
    lose(ledger_location, how)
    for _ in range(2):
        with pytest.raises(LedgerAltered, match=r"missing or empty.*grbl reset"):
            start(BANK)
    assert grbl_command("reset", "-l", ledger_location, "--by", "Olga").exit_code == 0
    grbl = start(BANK)
    assert [record.payload for record in grbl.ledger.stream("/resets")] == [{"by": "Olga"}]
    assert not grbl.conversation("thread-ann").exposed
    verify(grbl.ledger)


def test_reset_leaves_a_ledger_with_records_alone(used, ledger_location):
    before = rows(used.ledger)
    assert grbl_command("reset", "-l", ledger_location, "--by", "Olga").exit_code == 2
    assert rows(used.ledger) == before
    used.close()


def test_without_its_key_a_lost_ledger_is_just_a_new_one(start, ledger_location):
    grbl = start(BANK)
    grbl.close()
    lose(ledger_location, "gone")
    grbl.ledger.storage.key_file.unlink()
    assert traffic(start(BANK)).exposed


@pytest.mark.sqlite_only
def test_the_key_file_alone_shows_that_there_was_a_ledger(start, ledger_location):
    start(BANK).close()
    for suffix in ("", ".used"):
        Path(ledger_location + suffix).unlink()
    with pytest.raises(LedgerAltered):
        start(BANK)
    assert not Path(ledger_location).exists()
