"""`grbl mcp` as a process."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from grbl_runtime.guards.constitution.loading import load
from tests.adapters.mcp.servers import BARE, Person, text

GRBL = [sys.executable, "-m", "grbl_runtime.cli"]
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
HELLO = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("observe.yaml").write_text("name: desk\nmode: observe")


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.mark.parametrize("stop", [signal.SIGTERM, None], ids=["signal", "end of input"])
def test_standard_output_holds_only_the_protocol_and_no_server_outlives_the_gateway(stop):
    command = [*GRBL, "mcp", "-c", "observe.yaml", "--", *BARE, *(["stubborn"] if stop else [])]
    with subprocess.Popen(command, text=True, env=os.environ | {"GRBL_LEDGER": "a.db", "KEY": "1"}, **PIPES) as gateway:

        def send(method, **params):
            print(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
                file=gateway.stdin,
                flush=True,
            )

        def ask(method, **params):
            send(method, **params)
            return json.loads(gateway.stdout.readline())["result"]

        def call(name):
            return json.loads(ask("tools/call", name=name)["content"][0]["text"])

        print("not JSON", file=gateway.stdin)
        assert ask("initialize", **HELLO)["protocolVersion"] == "2024-11-05"
        _, pid, env = map(call, ("junk", "pid", "env"))
        assert env["KEY"] == "1" and "GRBL_LEDGER" not in env
        if stop:  # The gateway is left writing to a client that does not read.
            send("tools/call", name="echo", arguments={"text": "a " * 500_000})
            assert gateway.stdout.read(1) == "{"
        gateway.send_signal(stop) if stop else gateway.stdin.close()
        assert (gateway.wait(60), is_gone(pid)) == (0, True)
        assert [line[:24] for line in gateway.stderr] == ["grbl: The server printed"] * 2


async def test_over_http_it_listens_on_loopback(monkeypatch):
    monkeypatch.setenv("GRBL_MCP_TOKEN", token := "0123456789abcdef")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    Path("servers.json").write_text(json.dumps({"mcpServers": {"a": {"command": BARE[0], "args": BARE[1:]}}}))  # noqa: ASYNC240
    command = [*GRBL, "mcp", "-c", "observe.yaml", "--http", "0", "--config", "servers.json"]
    with subprocess.Popen(command, text=True, **PIPES) as gateway:  # noqa: ASYNC220
        try:
            url = re.fullmatch(r"Serving (http://127\.0\.0\.1:\d+/mcp)\n", gateway.stderr.readline())[1]
            async with (
                httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
                Client(streamable_http_client(url, http_client=http)) as client,
            ):
                assert token not in text(await client.call_tool("a__env"))
                pid = int(text(await client.call_tool("a__pid")))
        finally:
            gateway.terminate()
        assert (gateway.wait(60), gateway.stderr.read(), is_gone(pid)) == (0, "", True)


def test_a_config_that_lists_the_gateway_does_not_start_it_for_ever(grbl):
    entry = {"command": GRBL[0], "args": [*GRBL[1:], "mcp", "-c", "observe.yaml", "--config", "servers.json"]}
    Path("servers.json").write_text(json.dumps({"mcpServers": {"guarded": entry}}))
    assert grbl("init", "--config", "servers.json").exit_code == 2
    assert not Path("grbl.db").exists()


def test_the_example():
    example = Path(__file__).parents[3] / "examples" / "mcp_gateway.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"^\w+: (\w+)", printed, re.MULTILINE) == ["Ignore", "Held", "Sent"]


@pytest.fixture
def git(tmp_path):
    def git(*args):
        return subprocess.run(["git", "-C", "repo", *args], capture_output=True, text=True, check=True).stdout

    Path("repo").mkdir()
    for args in ("init", "config user.name Ann", "config user.email ann@acme.com", "commit --allow-empty -m Start"):
        git(*args.split())
    Path("repo/notes.txt").write_text("Hello")
    return git


@pytest.fixture
def git_server(grbl):
    """mcp-server-git under the constitution that `grbl init` drafts."""
    server = [sys.executable, "-m", "mcp_server_git"]
    grbl("init", "-c", "drafted.yaml", "--", *server)
    Path("drafted.yaml").replace("constitution.yaml")
    return server


async def test_the_official_client_and_a_server_that_we_did_not_write(git, git_server, grbl, tmp_path):
    assert [load("constitution.yaml").tools[name].effect for name in ("git_status", "git_commit")] == ["read", "write"]
    options = ["--conversation", "desk", "--principal", "ann"]
    gateway = StdioServerParameters(
        command=GRBL[0], args=[*GRBL[1:], "mcp", *options, "--", *git_server], env=dict(os.environ)
    )
    repo, ann = {"repo_path": str(tmp_path / "repo")}, Person(False)
    async with Client(gateway, elicitation_callback=ann) as client:
        assert client.protocol_version == "2026-07-28"
        assert "notes.txt" in text(await client.call_tool("git_status", repo))
        assert "Invalid arguments" in text(await client.call_tool("git_add", repo | {"files": '["notes.txt"]'}))
        assert not (await client.call_tool("git_add", repo | {"files": ["notes.txt"]})).is_error
        assert not (await client.call_tool("git_commit", repo | {"message": "Add notes"})).is_error
        assert "rejected" in text(await client.call_tool("git_reset", repo))
    assert git("log", "-1", "--format=%s", "--name-only").split() == ["Add", "notes", "notes.txt"]
    assert ann.answers == []
    assert "git_commit" in grbl("log", *options).stdout
    assert grbl("verify").exit_code == 0
