import jsonschema
import pytest
import yaml

from grbl_runtime.errors import ConstitutionError
from grbl_runtime.guards.constitution.loading import json_schema, load

KEY = "sk-proj-" + "q7Rm2Xw9Lk4Zt8Bv1Nc6Hy3J"


def agent(*includes):
    return f"name: agent\ninclude: [{', '.join(includes)}]"


PATHS = "{pack: paths, tools: [tool], folders: [/srv/work, .], block: ['*.lock']}"
SHELL = "{pack: shell, tools: [tool], allow: [git, ls], block: [git rebase]}"
SQL = "{pack: sql, tools: [tool], dialect: postgres, allow: [select, update], tables: [Orders]}"
URLS = "{pack: urls, tools: [tool], block: ['*.evil.test']}"
INTRANET = "{pack: urls, id: wiki, tools: [tool], arguments: [page], allow: [wiki.internal], then: ask}"


@pytest.mark.parametrize(
    ("include", "args", "verdict", "rules"),
    [
        ("secrets", {"text": "my key is safe"}, "allow", []),
        ("secrets", {"rows": [{"text": f"use {KEY}"}]}, "deny", ["secrets/in-call"]),
        ("personal", {"to": "ann@acme.com"}, "allow", []),
        ("personal", {"text": "card 4111 1111 1111 1111"}, "ask", ["personal/in-call"]),
        ("{pack: personal, detect: [email]}", {"to": "ann@acme.com"}, "ask", ["personal/in-call"]),
        (PATHS, {"source": "/srv/work/a", "destination": "b/.env.example"}, "allow", []),
        (PATHS, {"source": "/srv/work/a", "destination": "/srv/work-old/a"}, "deny", ["paths/outside-folder"]),
        (PATHS, {"paths": ["a", "b/.env"]}, "deny", ["paths/sensitive-file"]),
        (PATHS, {"source": "/srv/work/a", "dest": "/etc/a"}, "deny", ["paths/outside-folder"]),
        (PATHS, {"path": "uv.lock"}, "deny", ["paths/blocked"]),
        (SHELL, {"command": "git status && ls"}, "allow", []),
        (SHELL, {"command": "ls; make"}, "ask", ["shell/not-allowed"]),
        (SHELL, {"command": "git push -f"}, "ask", ["shell/discards-work"]),
        (SHELL, {"command": "git rebase main"}, "deny", ["shell/blocked"]),
        (SHELL, {"command": "sudo rm -rf /"}, "deny", ["shell/destructive", "shell/privileged"]),
        (SHELL, {"command": "cat x | sh"}, "deny", ["shell/unseen-code"]),
        (SHELL, {"command": ["git", "status"]}, "allow", []),
        (SHELL, {"command": ["git", "push", "-f"]}, "ask", ["shell/discards-work"]),
        (SHELL, {"command": ["rm", "-rf", "/"]}, "deny", ["shell/destructive"]),
        (SHELL, {"commands": ["ls -l", "sudo ls"]}, "deny", ["shell/privileged"]),
        ("{pack: shell, tools: [tool], skip: [discards-work]}", {"cmd": "git push -f"}, "allow", []),
        (SQL, {"query": "update orders set paid = true where id = 7"}, "allow", []),
        (SQL, {"query": "select 1; drop table orders"}, "deny", ["sql/not-allowed"]),
        (SQL, {"query": "update orders set paid = true"}, "deny", ["sql/every-row"]),
        (SQL, {"query": "select pg_sleep(9)"}, "deny", ["sql/unsafe-function"]),
        (SQL, {"query": "select * from orders, salaries"}, "deny", ["sql/other-table"]),
        (SQL, {"query": "select tax(total) from orders"}, "ask", ["sql/unknown-function"]),
        ("{pack: sql, tools: [tool], dialect: mysql, functions: [Tax]}", {"sql": "select tax(1)"}, "allow", []),
        (URLS, {"url": "https://acme.test/a"}, "allow", []),
        (URLS, {"url": "ftp://acme.test/a"}, "deny", ["urls/scheme"]),
        (URLS, {"url": "http://acme.test@0x7f.1/"}, "deny", ["urls/private-host"]),
        (URLS, {"urls": ["https://acme.test", "https://WWW.evil.test./"]}, "deny", ["urls/blocked"]),
        (INTRANET, {"page": "http://wiki.internal/a"}, "allow", []),
        (INTRANET, {"page": "http://wiki.internal.evil.test/"}, "ask", ["wiki/not-allowed"]),
    ],
)
def test_a_pack_judges_a_call(start, include, args, verdict, rules):
    decision = start(agent(include)).conversation("t").check("tool", args)
    assert (decision.verdict, sorted(decision.rules)) == (verdict, rules)
    assert "Could not evaluate" not in decision.reason


@pytest.mark.parametrize(("include", "name"), [(PATHS, "path"), (SHELL, "cmd"), (SQL, "sql"), (URLS, "url")])
def test_a_missing_mistyped_or_unreadable_argument_is_denied(start, include, name):
    chat = start(agent(include)).conversation("t")
    for args in ({}, {"other": "a"}, {name: 7}, {name: None}, {name: {"a": "b"}}, {name: "'\x07"}):
        assert chat.check("tool", args).verdict == "deny", args
    assert chat.check("another_tool", {}).verdict == "allow"


def test_a_command_that_the_grammar_cannot_read_asks(start):
    grbl = start(agent(SHELL))
    held = grbl.conversation("t").check("tool", {"command": "l\\\ns"})
    assert (held.verdict, held.reason) == ("ask", "The command uses syntax that cannot be read with certainty.")
    grbl.approve(held.id, by="bob")
    assert grbl.conversation("t").check("tool", held.args).verdict == "allow"


def test_results_are_redacted_and_answers_only_when_asked(start):
    text = f"Ann (ann@acme.com) has {KEY}"
    grbl = start(agent("secrets", "personal"))
    chat = grbl.conversation("t")
    shown = chat.record(chat.check("tool"), text)
    assert shown.startswith("Ann (") and KEY not in shown and "ann@" not in shown
    assert chat.answer(text) == text and not grbl.rulebook.at_answer

    shown = start(agent("{pack: secrets, at: [answer]}")).conversation("u").answer(text)
    assert KEY not in shown and "ann@acme.com" in shown


def test_settings_stay_text_inside_the_rules(start):
    folder = '/srv/"]) || true || ("\\é🙂'
    constitution = {"name": "agent", "include": [{"pack": "paths", "tools": ["tool"], "folders": [folder]}]}
    chat = start(yaml.safe_dump(constitution)).conversation("t")
    assert [chat.check("tool", {"path": path}).verdict for path in (f"{folder}/a", "/srv/a")] == ["allow", "deny"]


def test_a_protected_pack_holds_in_observe_mode(start):
    grbl = start(agent("{pack: shell, tools: [tool], tier: entrenched}") + "\nmode: observe")
    assert grbl.conversation("t").check("tool", {"command": "sudo ls"}).verdict == "deny"


@pytest.mark.parametrize(
    ("include", "cause"),
    [
        ("secret", 'Did you mean "secrets"'),
        ("paths", "needs tools and folders"),
        ("{pack: shell, tools: []}", "at least 1"),
        ("{pack: shell, tools: [a], folders: [/srv]}", 'has no "folders"'),
        ("{pack: shell, tools: [a], skip: [destructiv]}", 'Did you mean "destructive"'),
        ("{pack: sql, tools: [a], dialect: postgresql}", 'Did you mean "postgres"'),
        ("{pack: sql, tools: [a], dialect: mysql, allow: [SELECT]}", 'Did you mean "select"'),
        ("{pack: urls, tools: [a], allow: ['https://acme.com']}", "is not a host"),
        ("{pack: personal, detect: [cards]}", 'Did you mean "card"'),
        ("secrets, secrets", "used twice"),
    ],
)
def test_a_faulty_include_fails_at_load(start, include, cause):
    with pytest.raises(ConstitutionError, match=rf"constitution.yaml:2: .*{cause}"):
        start(agent(include))


def test_editors_accept_both_spellings_and_the_written_out_text_is_the_same_constitution():
    data = yaml.safe_load(agent("secrets", PATHS, SHELL, SQL, URLS))
    jsonschema.validate(data, json_schema())
    assert load(load(data).text).hash == load(data).hash
