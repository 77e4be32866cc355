import pytest

from grbl_runtime import Runtime
from grbl_runtime.adapters.coding import PRESET
from grbl_runtime.adapters.coding.hooks import Hooks
from grbl_runtime.adapters.coding.protocol import read_event


class Session:
    """Claude Code's events, answered in this process."""

    def __init__(self, grbl, **options):
        self.grbl, self.hooks, self.count = grbl, Hooks(grbl, "/home/ann/app", "claude-code", "ann", **options), 0

    def send(self, name, **fields):
        return self.hooks.respond(read_event({"hook_event_name": name, "session_id": "s", **fields}))

    def check(self, tool, given, **fields):
        self.count += 1
        self.last = {"tool_name": tool, "tool_input": given, "tool_use_id": f"call_{self.count}", **fields}
        return self.send("PreToolUse", **self.last).get("hookSpecificOutput", {}).get("permissionDecision")

    def ran(self, result=""):
        return self.send("PostToolUse", **self.last, tool_response=result)


@pytest.fixture
def session(tmp_path, monkeypatch):
    """`session(constitution)` gives a Session, under the preset if none is given."""
    monkeypatch.setenv("HOME", "/home/ann")
    opened = []

    def make(constitution=PRESET, **options):
        opened.append(Runtime(constitution, ledger=tmp_path / "grbl.db"))
        return Session(opened[-1], **options)

    yield make
    for grbl in opened:
        grbl.close()
