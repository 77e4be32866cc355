import json

import pytest
from click.testing import CliRunner

from grbl_runtime.cli import main
from grbl_runtime.errors import AmendmentError
from grbl_runtime.guards.constitution import revisions
from grbl_runtime.guards.constitution.loading import load


def text(cap, ceiling=1000):
    return f"""\
name: a
include: [secrets]
rules:
  - {{id: cap, tools: [pay], when: args.amount > {cap}, then: deny}}
  - {{id: ceiling, tools: [wire], when: args.amount > {ceiling}, then: deny, tier: entrenched}}
"""


@pytest.fixture
def grbl(tmp_path, ledger_location):
    def run(*args, text=None):
        if text:
            (tmp_path / "new.yaml").write_text(text)
            args += ("-c", str(tmp_path / "new.yaml"))
        return CliRunner().invoke(main, [*args, "--ledger", ledger_location], catch_exceptions=False)

    return run


def publish(grbl, new, *args):
    return grbl("constitution", "publish", "--by", "ann", *args, text=new)


def rollback(grbl, *args):
    return grbl("constitution", "rollback", "--by", "bob", *args)


def cap(runtime, tool="pay"):
    """The largest of a few amounts that the runtime allows."""
    chat = runtime.conversation("probe", traffic="probe").fork()
    return max(n for n in (0, 10, 50, 100, 500, 1000) if chat.check(tool, {"amount": n}).verdict == "allow")


def test_a_publication_binds_running_processes_after_showing_its_effect(start, grbl):
    one, other = start(text(100)), start(text(500))
    one.conversation("c").check("pay", {"amount": 60})
    trial = publish(grbl, text(50), "--dry-run")
    assert "args.amount > 50" in trial.stdout and "pay: allow -> deny" in trial.stdout
    assert (cap(one), cap(other)) == (100, 500)

    report = json.loads(publish(grbl, text(50), "--why", "fraud", "--json").stdout)
    assert (report["published"], report["revision"], len(report["changed_verdicts"])) == (True, 3, 1)
    assert (cap(one), cap(other)) == (50, 50)
    assert not json.loads(publish(grbl, text(50), "--json").stdout)["published"]
    last = revisions.history(one.ledger, "a")[-1]
    assert (last.number, last.event, last.by, last.why) == (3, "published", "ann", "fraud")


def test_an_older_file_does_not_undo_it_but_a_new_one_is_obeyed(start, grbl, caplog):
    start(text(100))
    publish(grbl, text(50))
    older = start(text(100))
    assert cap(older) == 50 and "ann has published another text" in caplog.text
    assert len(revisions.history(older.ledger, "a")) == 2

    newer = start(text(10))
    assert (cap(older), cap(newer), cap(start(text(10))), cap(start(text(100)))) == (50, 10, 10, 50)
    publish(grbl, text(500))
    assert (cap(older), cap(newer), cap(start(text(10)))) == (500, 500, 500)


def test_an_older_file_is_still_older_when_an_upgrade_changes_its_packs(start, grbl, monkeypatch):
    start(text(100))
    publish(grbl, text(50))
    monkeypatch.setattr("grbl_runtime.guards.schema.constitution.expand", lambda pack: [])
    assert cap(start(text(100))) == 50


def test_each_rollback_goes_one_step_further_back(start, grbl):
    runtime = start(text(100))
    for amount in (50, 10):
        publish(grbl, text(amount))
    assert rollback(grbl, "--dry-run").exit_code == 0 and cap(runtime) == 10
    rollback(grbl)
    assert (cap(runtime), cap(start(text(10)))) == (50, 50)
    rollback(grbl)
    assert cap(runtime) == 100
    assert (rollback(grbl).exit_code, rollback(grbl, "9").exit_code, cap(runtime)) == (2, 2, 100)
    rollback(grbl, "3")
    assert cap(runtime) == 10 and "rolled back to 3" in grbl("constitution", "history").stdout


def test_protected_text_needs_an_amendment_and_survives_a_rollback(start, grbl):
    runtime = start(text(100))
    refused = publish(grbl, text(50, ceiling=500))
    assert (refused.exit_code, cap(runtime)) == (1, 100)
    assert "rules/ceiling" in refused.stderr and "grbl amend" in refused.stderr

    grbl("amend", "--by", "ann", "--why", "audit", text=text(50, ceiling=500))
    assert (cap(runtime), cap(runtime, "wire")) == (100, 500)
    publish(grbl, text(50, ceiling=500))
    assert (cap(runtime), cap(runtime, "wire")) == (50, 500)
    assert publish(grbl, text(100)).exit_code == 1
    rollback(grbl)
    assert (cap(runtime), cap(runtime, "wire")) == (100, 500)


def test_an_amendment_leaves_published_ordinary_text_in_force(start, grbl):
    runtime = start(text(100))
    publish(grbl, text(50))
    grbl("amend", "--by", "ann", "--why", "audit", text=text(50, ceiling=10))
    assert (cap(runtime), cap(runtime, "wire"), cap(start(text(100)))) == (50, 10, 50)


def test_of_two_publications_prepared_at_once_only_one_lands(start):
    runtime = start(text(100))
    first, second = (
        revisions.propose(runtime.ledger, load({**runtime.constitution.text, "values": {"n": n}})) for n in (1, 2)
    )
    revisions.publish(runtime.ledger, first, by="ann")
    with pytest.raises(AmendmentError, match="meanwhile"):
        revisions.publish(runtime.ledger, second, by="bob")
    assert runtime.constitution.values == {"n": 1}


def test_an_agent_that_never_started_has_nothing_to_publish_over(start, grbl):
    start("name: other")
    assert "never started" in publish(grbl, text(50)).stderr
