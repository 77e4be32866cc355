"""A format 1 ledger is read as it is, upgraded by the first write, and then closed to the first release."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import pytest
from ledger_helpers import BANK, database, grbl_command, note, put, rows

from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.seals import Seal
from grbl_runtime.ledger.verifying import verify

pytestmark = pytest.mark.both_backends
KEPT = Path(__file__).with_name("format-1")


@pytest.fixture
def old(ledger_location, backend, tmp_path, monkeypatch):
    monkeypatch.setenv("GRBL_LEDGER_KEY", (KEPT / "key.txt").read_text())
    shutil.copy(KEPT / "ledger.sqlite", tmp_path / "grbl.db")
    if backend == "postgres":
        with Ledger(tmp_path / "grbl.db") as source, database(ledger_location) as run:
            run(files("grbl_runtime.ledger").joinpath("postgres_1.sql").read_text())
            run("INSERT INTO meta VALUES ('key', ?)", source.storage.setting("key"))
            put(run, *rows(source))
    return ledger_location


def format_of(location):
    with database(location) as run:
        return run("SELECT value FROM meta WHERE name = 'format'").fetchone()[0]


def test_commands_that_read_leave_it_as_it_is(old, tmp_path):
    before = (tmp_path / "grbl.db").read_bytes()
    export = ["export", "-o", tmp_path / "export"]
    for command in (["verify"], ["seal"], ["log"], ["approve"], ["constitution", "history"], export):
        assert grbl_command(*command, "-l", old).exit_code == 0, command
    assert (format_of(old), (tmp_path / "grbl.db").read_bytes()) == ("1", before)
    assert (tmp_path / "export").read_text().startswith('{"grbl":"ledger","format":1}')


def test_processes_that_write_at_once_upgrade_it_once_and_the_old_seal_holds(old, start):
    ledgers = [Ledger(old) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(note, ledgers, ["a/1"] * 4))
    for ledger in ledgers:
        ledger.close()
    grbl = start(BANK)
    assert grbl.conversation("t", principal="Annabel Quist").check("pay", {"amount": 601}).rules == ("spend",)
    assert (format_of(old), verify(grbl.ledger, Seal.read(KEPT / "seal.json")).erased) == ("2", 6)


def test_a_process_of_the_first_release_that_is_still_running_can_no_longer_write(old, backend):
    with database(old) as run, Ledger(old) as ledger:
        row = rows(ledger)[0]

        def write_as_released(n):
            if backend == "postgres":
                run("SELECT grbl_append('[]', '[]', '[]')")
            else:
                put(run, row._replace(id=n, stream=f"old/{n}"))

        write_as_released(1)
        note(ledger, "a/1")
        with pytest.raises(Exception, match=r"a_newer_grbl_runtime|grbl_append"):
            write_as_released(2)
