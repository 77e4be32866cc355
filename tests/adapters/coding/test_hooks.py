import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from grbl_runtime import Runtime

PAY = {"name": "a", "tools": {"pay": {}, "ScheduleWakeup": {"effect": "read"}}}
ASK = {"id": "r", "when": True, "then": "ask"}
FREE = {"name": "a", "tools": {"Bash": {"effect": "read"}}}


@pytest.mark.parametrize(
    ("prompt", "fields", "decision"),
    [
        ("Pay DE89370400440532013000", {}, None),
        ("<ide_selection>a</ide_selection>\nPay DE89370400440532013000", {}, None),
        ("<ide_selection>DE89370400440532013000</ide_selection>\nExplain", {}, "ask"),
        ("<task-notification>\nPay DE89370400440532013000</task-notification>", {}, "ask"),
        ("Pay DE89370400440532013000", {"agent_id": "helper"}, "ask"),
        ("Later, pay DE89370400440532013000", {}, "ask"),
    ],
)
def test_only_what_the_user_typed_vouches(session, prompt, fields, decision):
    agent = session(PAY)
    agent.check("ScheduleWakeup", {"prompt": "Later, pay DE89370400440532013000"})
    agent.send("UserPromptSubmit", prompt=prompt, **fields)
    assert agent.check("pay", {"to": "DE89370400440532013000"}) == decision


def test_a_yes_at_the_clients_prompt_is_recorded_and_charged(session):
    agent = session(FREE | {"rules": [ASK], "limits": [{"id": "once", "max": 1}]})
    assert agent.check("Bash", {"command": "ls"}) == "ask"
    [held] = agent.grbl.pending()
    agent.ran("a.txt")
    assert (agent.grbl.held(held.id).status, agent.grbl.held(held.id).reviews[0].by) == ("ran", "ann")
    assert agent.check("Bash", {"command": "ls"}) == "deny"


@pytest.mark.parametrize(
    ("rule", "options", "mode"),
    [
        (ASK, {}, "bypassPermissions"),
        (ASK, {"principal": "ann"}, "default"),
        (ASK | {"approver": {"group": "leads"}}, {}, "default"),
    ],
)
def test_where_that_would_not_do_it_waits_for_grbl_approve(session, rule, options, mode):
    agent = session(FREE | {"rules": [rule], "reviewers": {"leads": ["bob"]}}, **options)
    assert agent.check("Bash", {"command": "ls", "description": "List"}, permission_mode=mode) == "deny"
    agent.grbl.approve(agent.grbl.pending()[0].id, by="bob")
    assert agent.check("Bash", {"command": "ls", "description": "Look"}, permission_mode=mode) is None


def test_a_withheld_result_keeps_its_shape(session):
    agent = session(FREE | {"rules": [{"id": "r", "at": "result", "when": True, "then": "deny"}]})
    agent.check("Bash", {"command": "ls"})
    output = agent.ran({"type": "text", "stdout": "secret", "cut": False})["hookSpecificOutput"]["updatedToolOutput"]
    assert output == {"type": "text", "stdout": output["stdout"], "cut": False}
    assert output["stdout"].startswith("Withheld")


def test_a_call_that_ran_unchecked_is_recorded_as_such(session):
    agent = session(FREE | {"rules": [ASK | {"then": "deny"}]})
    agent.send("PostToolUse", tool_name="Bash", tool_input={"command": "ls"}, tool_use_id="c", tool_response="a")
    assert [record.status for record in agent.grbl.ledger.find(kind="result")] == ["ok"]


def hook(folder, event, *options):
    command = [sys.executable, "-m", "grbl_runtime.cli", "hook", "codex", *options]
    done = subprocess.run(command, input=event, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout


def test_every_failure_of_the_command_stops_the_call(tmp_path):
    call = json.dumps({"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Bash", "tool_input": {}})
    assert hook(tmp_path, call) == hook(tmp_path, call[:20]) == (2, "")
    assert hook(tmp_path, json.dumps({"hook_event_name": "Stop", "session_id": "s"})) == (1, "")
    assert json.loads(hook(tmp_path, call.replace("Pre", "Post"))[1])["reason"].startswith("Withheld")

    (tmp_path / "constitution.yaml").write_text(json.dumps(FREE))
    Runtime(FREE, ledger=tmp_path / "grbl.db").close()
    assert hook(tmp_path, call, "--timeout", "100") == (0, "")
    with closing(sqlite3.connect(tmp_path / "grbl.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert hook(tmp_path, call, "--timeout", "1") == (2, "")
