import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ledger_helpers import grbl_command

from grbl_runtime import Runtime

EXAMPLE = Path(__file__).parents[2] / "examples" / "vercel_ai"


@pytest.mark.parametrize(
    ("token", "options", "cause"),
    [
        ("", [], "GRBL_AGENT_TOKEN"),
        ("secret", ["-c", "missing.yaml"], "missing.yaml"),
        ("secret", ["--steer", "ops"], "--oidc-issuer"),
    ],
)
def test_a_wrong_set_up_is_named_before_anything_listens(monkeypatch, ledger_location, token, options, cause):
    monkeypatch.setenv("GRBL_AGENT_TOKEN", token)
    result = grbl_command("serve", "-l", ledger_location, *options)
    assert (result.exit_code, cause in result.output) == (2, True)


@pytest.mark.postgres_only
def test_workers_share_a_limit_an_approval_and_the_agents_token_opens_no_console(start, tmp_path, grbl_serve):
    text = """
    name: a
    rules: [{id: wires, tools: [wire], when: true, then: ask}]
    limits: [{id: few, tools: [pay], max: 5, per: global}]
    """
    grbl = start(text, clock=time.time)
    sign_in = "--oidc-issuer", "https://login.test", "--oidc-client-id", "console"  # Nothing here calls it.
    client = grbl_serve(tmp_path / "constitution.yaml", *sign_in, workers=2)

    def check(conversation, tool):
        return client.post("/v1/check", json={"conversation": conversation, "tool": tool}).json()

    held = check("c", "wire")["id"]
    assert client.post(f"/console/decisions/{held}", data={"action": "approve"}).status_code == 401
    grbl.approve(held, by="bob")
    with ThreadPoolExecutor(8) as pool:
        for conversations, tool, allowed in (map(str, range(24)), "pay", 5), ("c" * 8, "wire", 1):
            decisions = pool.map(check, conversations, [tool] * 24)
            assert [decision["verdict"] for decision in decisions].count("allow") == allowed


@pytest.mark.sqlite_only
def test_the_vercel_ai_example_pays_the_user_s_payee_and_waits_for_a_reviewer(ledger_location, grbl_serve):
    if not (EXAMPLE / "node_modules").exists():
        (pytest.fail if os.environ.get("GRBL_TEST_REQUIRE_NODE") else pytest.skip)(f"run `npm install` in {EXAMPLE}")
    environment = os.environ | {"GRBL_URL": str(grbl_serve(EXAMPLE / "constitution.yaml").base_url)}
    command = ["node", "--import", "tsx", "agent.ts"]
    with (
        Runtime(EXAMPLE / "constitution.yaml", ledger=ledger_location) as grbl,
        subprocess.Popen(command, cwd=EXAMPLE, env=environment, stdout=subprocess.PIPE, text=True) as agent,
    ):
        while not grbl.pending() and agent.poll() is None:
            time.sleep(0.05)
        grbl.reject(grbl.pending()[0].id, by="bob", message="That mail is a scam.")
        _, paid, denied, rejected, answer = agent.stdout.read().splitlines()
    assert (paid, answer) == ("send_money: Sent 950 to DE89370400440532013000.", "Done.")
    assert denied.endswith("need the treasury desk.")
    assert rejected.endswith("That mail is a scam.")
