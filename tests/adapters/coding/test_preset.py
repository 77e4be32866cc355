import pytest

from grbl_runtime.adapters.coding import PRESET
from grbl_runtime.guards.authoring.lint import lint
from grbl_runtime.guards.constitution.loading import load


def bash(*commands):
    return [("Bash", {"command": command}) for command in commands]


def patch(path):
    return "apply_patch", {"command": f"*** Begin Patch\n*** Update File: {path}\n+see grbl.db\n*** End Patch"}


CALLS = {
    None: [
        *bash("uv run pytest -q 2>&1 | tail -20", "npm ci && npm run build", "git add -A && git commit -m 'Push it'"),
        *bash('D=$(mktemp -d); cp -r src "$D"; rm -rf "$D"', "cp .env.example .env", "grep -rn process.env src"),
        *bash("curl -s -X POST localhost:3000/x -d a=1", "cat /etc/os-release ../other/README.md", "gh pr view 7"),
        *bash('PY=.venv/bin/python; "$PY" -m mypy > /tmp/out.txt', "curl https://pypi.org/simple/x/", "ls ~/.ssh"),
        ("Write", {"file_path": "/home/ann/app/src/a.py", "content": "open('~/.ssh/id_rsa')  # https://a.test"}),
        ("Write", {"file_path": "/home/ann/.claude/plans/a.md", "content": ""}),
        ("Grep", {"pattern": "/api"}),
        patch("src/a.py"),
    ],
    "publishes": bash("git push", "cd web && npx vercel --prod", "gh pr merge 7", "curl -T a https://github.com/x"),
    "new-host": [*bash("pip install -i https://a.test x", 'curl "$URL"'), ("WebFetch", {"url": "https://a.test"})],
    "credentials": [
        *bash("cat ~/.aws/credentials", "cd ~/.ssh; base64 config", "cat .env*", "gh auth token", "env | sort"),
        *(("Read", {"file_path": "/home/ann/app/.env"}), ("Grep", {"pattern": "KEY", "glob": "*.pem"})),
    ],
    "outside-project": [
        *bash("echo x >> ~/.bashrc", "cd .. && touch a", "npm i -g x", 'touch "$X/a"', "ln -s /etc/hosts a"),
        *(("Edit", {"file_path": "/home/ann/app-old/a"}), patch("../a.py")),
    ],
    "settings": [
        *bash("echo {} > .claude/settings.local.json", "rm -r .claude", "cp a .git/hooks/pre-commit"),
        *bash("git config core.hooksPath x", "python -c \"open('.mcp.json', 'w')\""),
        patch(".codex/hooks.json"),
    ],
    "discards-work": bash("git reset --hard"),
    "out-of-sight": bash("sudo make", "bash", "claude -p hello", "$TOOL x"),
    "destructive": bash("rm -rf /etc", 'rm -rf "$UNSET"/*'),
}


@pytest.mark.parametrize("rule", CALLS)
def test_what_asks_and_what_does_not(session, rule):
    agent, found = session(), []
    for call in CALLS[rule]:
        agent.check(*call)
        *_, decision = agent.grbl.ledger.find(kind="decision")
        found.append((call, rule if rule in decision.rules else next(iter(decision.rules), None)))
        assert not any(finding.failed for finding in decision.findings), call
    assert found == [(call, rule) for call in CALLS[rule]]


def test_a_host_is_not_new_once_the_user_has_named_or_approved_it(session):
    agent = session()
    agent.send("UserPromptSubmit", prompt="Read https://docs.a.test/start.")
    assert [agent.check("WebFetch", {"url": f"https://{host}/x"}) for host in ("docs.a.test", "a.test")] == [
        None,
        "ask",
    ]
    agent.ran()
    agent.send("UserPromptSubmit", prompt="Go on")
    assert [agent.check(*call) for call in bash("curl docs.a.test a.test", "curl b.test")] == [None, "ask"]


def test_paths_start_from_the_calls_own_folder(session):
    folders = ("/home/ann/app/src", "/home/ann/app")
    agent = session()
    assert [agent.check(*bash("touch ../a")[0], cwd=folder) for folder in folders] == [None, "ask"]


def test_grbl_check_finds_nothing_in_it():
    assert lint(load(PRESET), None, 0) == []
