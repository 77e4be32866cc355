"""mcpServers files as people save them, and `grbl init` and `grbl check` on live servers."""

import json
import re
from pathlib import Path

import pytest

from grbl_runtime import UsageError
from grbl_runtime.adapters.mcp.config import from_file
from grbl_runtime.guards.constitution.loading import load
from tests.adapters.mcp.servers import BARE

SERVERS = {
    "Zoë's files": {
        "command": "npx",
        "args": ["-y", "a // b", "/* c */", 'd",]', "C:\\"],
        "env": {"PORT": "80", "X": "true"},
    },
    "wiki": {"url": "https://wiki.example/mcp", "headers": {"Authorization": "Bearer 7"}},
}
CLEAN = json.dumps({"mcpServers": SERVERS}, indent=2, ensure_ascii=False)


@pytest.fixture
def read(tmp_path):
    def read(content, name="servers.json"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return from_file(str(path))

    return read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        '// My servers, "mostly\n/* and\n more */' + CLEAN.replace('"npx",', '"npx", // it\'s fine'),
        CLEAN.replace('"true"', '"true", /* last */').replace('"C:\\\\"', '"C:\\\\",'),
        CLEAN.replace('"80"', "80").replace('"true"', "true"),
        CLEAN.replace("mcpServers", "servers"),
        json.dumps({"editor.fontSize": 12, "mcp": {"servers": SERVERS}}),
        CLEAN.replace('"url"', '"serverUrl"'),
        CLEAN.replace('"url"', '"env": null, "autoApprove": [], "timeout": 60, "disabled": false, "httpUrl"'),
        CLEAN.replace('"wiki"', '"old": {"disabled": true}, "older": {"enabled": false, "url": "${UNSET}"}, "wiki"'),
        CLEAN.replace("Bearer 7", "${UNSET:-Bearer} ${KEY}"),
        CLEAN.replace("Bearer 7", "Bearer ${env:KEY}"),
    ],
)
def test_a_file_as_it_is_really_saved_gives_the_clean_files_servers(read, monkeypatch, saved):
    monkeypatch.setenv("KEY", "7")
    servers = read(saved)
    assert servers == read(CLEAN)
    assert list(servers) == ["Zo_s_files", "wiki"] and servers["Zo_s_files"].args == SERVERS["Zoë's files"]["args"]


def test_folders_are_filled_in(read, tmp_path):
    entry = {
        "command": "~/bin/x",
        "args": ["${workspaceFolder}", "${userHome}", "~ann", "${1}"],
        "excludeTools": ["rm"],
    }
    [server] = read(json.dumps({"servers": {"a": entry}}), ".vscode/mcp.json").values()
    assert [server.command, *server.args] == [f"{Path.home()}/bin/x", str(tmp_path), str(Path.home()), "~ann", "${1}"]
    assert server.offers("ls") and not server.offers("rm")


@pytest.mark.parametrize("name", [".vscode/mcp.json", ".cursor/mcp.json", ".mcp.json", "a.code-workspace"])
def test_a_projects_servers_start_in_its_folder_with_its_variables(read, tmp_path, name):
    (tmp_path / ".env").write_text("# Keys\nexport A='x ${y}'\nB=file\n")
    words = ["${workspaceFolder}${/}a${pathSeparator}b", "${workspaceFolderBasename}", "${input:my-port}"]
    table = {
        "a": {"command": "node", "args": words, "envFile": ".env", "env": {"B": "entry"}},
        "b": {"command": "node", "cwd": "tools"},
    }
    a, b = read(json.dumps({"servers": table, "inputs": [{"id": "my-port", "default": "80"}]}), name).values()
    assert a.args == [str(tmp_path / "a" / "b"), tmp_path.name, "80"]
    assert (a.cwd, b.cwd, a.env["A"], a.env["B"]) == (str(tmp_path), str(tmp_path / "tools"), "x ${y}", "entry")


def test_claude_codes_file_gives_the_users_servers_and_this_projects(read, tmp_path, monkeypatch):
    def servers(command, *names):
        return {"mcpServers": {name: {"command": command} for name in names}}

    here = servers("local", "both", "mine") | {"disabledMcpServers": ["off"]}
    projects = {str(tmp_path / "here"): here, str(tmp_path / "there"): servers("other", "theirs")}
    saved = json.dumps(servers("user", "all", "both", "off") | {"projects": projects})
    (inside := tmp_path / "here" / "src").mkdir(parents=True)
    monkeypatch.chdir(inside)
    found = read(saved, ".claude.json")
    assert {name: each.command for name, each in found.items()} == {"all": "user", "both": "local", "mine": "local"}
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="Run in one of these folders"):
        read(saved, ".claude.json")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "servers.json:1: not valid JSON"),
        ("/* a\nb */\n" + CLEAN.replace('"npx",', '"npx"'), "servers.json:7: not valid JSON"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ('{"projects": {"/a": {"mcpServers": []}}}', "/a.mcpServers: Input should be a valid dictionary"),
        ("[" * 100_000, "nested too deep"),
        (json.dumps(SERVERS), 'under "mcpServers"'),
        ('{"mcpServers": {}}', "no enabled server"),
        ('{"mcpServers": {"a": "npx"}}', "a: Input should be a valid dictionary."),
        (CLEAN.replace('"wiki"', '"wiki": {}, "wiki"'), '"wiki" is given twice'),
        (CLEAN.replace('"wiki"', '"Zo s files"'), "a name of its own"),
        (CLEAN.replace('"url"', '"uri"'), 'wiki: give either "command" or "url"'),
        (CLEAN.replace("https://", ""), "must start with http"),
        (CLEAN.replace('"args": [', '"args": "-y", "was": ['), "args: Input should be a valid list"),
        (CLEAN.replace("7", "${UNSET}"), "${UNSET}, which is not set"),
        (CLEAN.replace("7", "${input:token}"), "only an editor can fill in"),
        (CLEAN.replace('"env"', '"envFile": ".env", "env"'), ".env cannot be read"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_a_faulty_file_is_refused_with_its_cause(read, saved, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        read(saved)


def test_init_and_check_ask_a_server_for_its_tools(grbl):
    assert grbl("init", "--name", "desk", "--", *BARE).stderr.endswith(f"grbl check -- {' '.join(BARE)}\n")
    assert "echo" in load("constitution.yaml").tools
    assert grbl("check", "--strict", "--", *BARE).exit_code == 0

    Path("servers.json").write_text(json.dumps({"mcpServers": {"a": {"command": BARE[0], "args": BARE[1:]}}}))
    assert 'no tool named "echo". Did you mean "a__echo"?' in grbl("check", "--config", "servers.json").stdout
    grbl("init", "-c", "both.yaml", "--config", "servers.json")
    with Path("both.yaml").open("a") as file:
        file.write("rules: [{id: r, tools: [resources/read, 'prompts/*'], at: result, when: true, then: deny}]")
    assert grbl("check", "both.yaml", "--strict", "--config", "servers.json").exit_code == 0
    assert "Give it as --config" in grbl("init", "servers.json").stderr


def test_init_drafts_nothing_unless_every_server_answers(grbl):
    servers = {"a": {"command": BARE[0], "args": BARE[1:]}, "b": {"command": "no-such-server"}}
    Path("servers.json").write_text(json.dumps({"mcpServers": servers}))
    result = grbl("init", "--config", "servers.json")
    assert (result.exit_code, Path("constitution.yaml").exists()) == (2, False)
    assert '"b" did not start' in result.stderr


@pytest.mark.parametrize(
    "args", [(), ("--config", "a.json", "--", "x"), ("--config", "absent.json"), ("--http", "0", "--", "x")]
)
def test_misuse_is_reported_before_anything_starts(grbl, args):
    result = grbl("mcp", *args)
    assert (result.exit_code, result.stderr[:7], Path("grbl.db").exists()) == (2, "Error: ", False)
