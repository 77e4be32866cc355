import json
import subprocess

import pytest
from click.testing import CliRunner

from grbl_runtime.adapters.coding import installing
from grbl_runtime.cli import main

THEIRS = {"model": "é", "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "x"}]}]}}


@pytest.fixture
def grbl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return lambda *words: CliRunner().invoke(main, ["hook", *words])


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["claude-code"], ".claude/settings.local.json"),
        (["claude-code", "--user"], "home/.claude/settings.json"),
        (["codex"], ".codex/hooks.json"),
        (["codex", "--user"], "home/.codex/hooks.json"),
    ],
)
def test_it_adds_and_removes_only_its_own_hooks(grbl, tmp_path, words, name):
    file = tmp_path / name
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps(THEIRS), encoding="utf-8-sig")
    assert [grbl("install", *words).exit_code for _ in range(2)] == [0, 0]
    theirs, ours = json.loads(file.read_text())["hooks"]["PreToolUse"]
    assert theirs == THEIRS["hooks"]["PreToolUse"][0]
    assert f"hook {words[0]} -c {tmp_path}/home/.config/grbl/" in ours["hooks"][0]["command"]
    grbl("uninstall", *words)
    assert json.loads(file.read_text()) == THEIRS


@pytest.mark.parametrize("text", ['{"a": 1,}', "[]", '{"hooks": {"Stop": 5}}', '{"disableAllHooks": true}'])
def test_settings_that_it_cannot_use_are_left_alone(grbl, tmp_path, text):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/hooks.json").write_text(text)
    assert grbl("install", "codex").exit_code == 2
    assert (tmp_path / ".codex/hooks.json").read_text() == text


def test_the_call_is_stopped_even_if_python_has_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(installing, "GRBL", (str(tmp_path / "python"),))
    installing.install("codex", tmp_path / "hooks.json", [])
    command = json.loads((tmp_path / "hooks.json").read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    assert subprocess.run(command, shell=True, capture_output=True).returncode == 2
