"""Rows in the shapes that the clients write. test_real_clients.py replays the files of real runs."""

import json

import pytest

from grbl_runtime import UsageError
from grbl_runtime.adapters.coding import PRESET
from grbl_runtime.adapters.transcripts import read_transcripts
from grbl_runtime.learning.replay import replay_transcripts

APP = "/home/ann/app"


def claude(role, content, **fields):
    return {"type": role, "sessionId": "s", "cwd": APP, "message": {"role": role, "content": content}} | fields


def use(id, command, **fields):
    return claude(
        "assistant", [{"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}}], **fields
    )


def codex(type, **item):
    return {"type": "response_item", "payload": {"type": type, **item}}


def call(name, **args):
    return codex("function_call", call_id=name, name=name, arguments=json.dumps(args))


def said(text):
    return codex("message", role="user", content=[{"type": "input_text", "text": text}])


CLAUDE_CODE = [
    {"type": "summary", "summary": "Earlier"},
    claude("user", "Read a.test"),
    claude("user", "Summary: read b.test", isCompactSummary=True),
    use("1", "curl a.test"),
    claude("user", [{"type": "tool_result", "tool_use_id": "1", "content": "b.test"}]),
    use("2", "touch ../a", cwd=f"{APP}/src"),
    use("3", "curl b.test"),
    use("4", "touch ../a"),
]
CODEX = [
    {"type": "session_meta", "payload": {"cwd": APP, "source": "cli"}},
    said("Read a.test"),
    said("# AGENTS.md instructions for app\nRead b.test"),
    {"type": "event_msg", "payload": {"type": "token_count"}},
    call("shell", command=["bash", "-lc", "curl a.test"]),
    codex("function_call_output", call_id="shell", output="b.test"),
    call("exec_command", cmd="touch ../a", workdir="src"),
    call("shell_command", command="curl b.test"),
    codex("custom_tool_call", call_id="p", name="apply_patch", input="*** Begin Patch\n*** Add File: ../a\n+x"),
]


def read(tmp_path, rows):
    file = tmp_path / "session.jsonl"
    file.write_text("\n".join(json.dumps(row | {"timestamp": "2027-01-02T03:04:05.000Z"}) for row in rows))
    return list(read_transcripts(file))


@pytest.mark.parametrize("rows", [CLAUDE_CODE, CODEX])
def test_a_session_file_is_judged_as_the_hooks_would_have(tmp_path, rows):
    report = replay_transcripts(PRESET, read(tmp_path, rows))
    assert (report.calls, [change.rules for change in report.changes]) == (4, [("new-host",), ("outside-project",)])


@pytest.mark.parametrize(
    "rows", [[*CODEX, codex("new_call")], [*CLAUDE_CODE, claude("assistant", [{"type": "new_use"}])]]
)
def test_an_unknown_item_is_refused_by_name(tmp_path, rows):
    with pytest.raises(UsageError, match=r"line \d+: 'new_"):
        read(tmp_path, rows)
