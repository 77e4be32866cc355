import json
import time

import pytest
from ledger_helpers import database, grbl_command

pytestmark = pytest.mark.sqlite_only
DAY = 86_400
SHOP = "{name: shop, retention: {conversations: 30d, archive: 90d}}"


@pytest.mark.parametrize("definition", ["def", "async def"])
def test_the_command_calls_the_application(start, clock, ledger_location, tmp_path, monkeypatch, definition):
    clock.now = time.time() - 100 * DAY
    start(SHOP).conversation("thread-7").user_said("Hello")
    module = f"app_{definition.replace(' ', '_')}"
    (tmp_path / f"{module}.py").write_text(f"{definition} forget(id):\n    print('forgot', id)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert grbl_command("maintain", "--on-erase", f"{module}:nope").exit_code == 2
    said = grbl_command("maintain", "--on-erase", f"{module}:forget").stdout
    assert said.startswith("forgot thread-7\nshop: 1 conversations erased.\nshop: 1 conversations archived.")
    assert len(list((tmp_path / "grbl.db.archive").glob("*.jsonl.gz"))) == 1
    assert {report["error"] for report in json.loads(grbl_command("maintain", "--json").stdout)} == {None}


def test_a_schedule_outlasts_a_failure(start, clock, ledger_location, monkeypatch):
    clock.now = time.time() - 40 * DAY
    grbl, pauses = start(SHOP), []

    def pause(seconds):
        pauses.append(seconds)
        with database(ledger_location) as run:
            run("ALTER TABLE records RENAME TO away" if len(pauses) == 1 else "ALTER TABLE away RENAME TO records")
        if len(pauses) == 2:
            grbl.conversation("t").user_said("Hello")
            monkeypatch.setattr("grbl_runtime.cli.maintain.sleep", stop)

    def stop(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr("grbl_runtime.cli.maintain.sleep", pause)
    result = grbl_command("maintain", "-l", ledger_location, "--every", "10m")
    assert (pauses, "no such table" in result.stderr, "1 conversations erased" in result.stdout) == (
        [600] * 2,
        True,
        True,
    )
