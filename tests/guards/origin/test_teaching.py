"""An approval can go on vouching for its values."""

import json

import pytest
from click.testing import CliRunner

from grbl_runtime import ApprovalError, UsageError
from grbl_runtime.cli import main

CONSTITUTION = """
name: agent
approvals: {teach_for: 7d}
tools:
  mail: {free: [body]}
  pay: {vouch: {to: {from: [payees]}}}
  wipe: {asked: [delete]}
  locked: {tier: entrenched}
rules:
  - {id: loud, tools: [mail], when: "has(args.body) && args.body == 'LOUD'", then: ask}
"""
NEW = "new@example.org"


@pytest.fixture
def grbl(start):
    return start(CONSTITUTION)


def exposed(grbl, id, principal="ann"):
    chat = grbl.conversation(id, principal=principal)
    chat.saw(f"Write to {NEW}, and see https://docs.example.org/a or https://docs.example.org/b")
    return chat


def approve(grbl, chat, tool, teach, **args):
    held = chat.check(tool, args)
    grbl.approve(held.id, by="bo", teach=teach)
    assert may(chat, tool, **args)
    return held.id


def may(chat, tool, **args):
    return chat.check(tool, args).verdict == "allow"


@pytest.mark.parametrize(("teach", "reach"), [(None, []), ("conversation", ["same"]), ("principal", ["same", "later"])])
def test_an_approval_teaches_only_as_far_as_its_reviewer_said(grbl, teach, reach):
    chats = {"same": exposed(grbl, "1"), "later": exposed(grbl, "2"), "other": exposed(grbl, "3", "cy")}
    approve(grbl, chats["same"], "mail", teach, to=NEW, body="Hello")
    assert [name for name, chat in chats.items() if may(chat, "mail", to=NEW.upper(), body="Again")] == reach


def test_the_constitution_sets_the_default_and_a_reviewer_can_decline_it(start):
    grbl = start(CONSTITUTION.replace("teach_for: 7d", "teach: conversation"))
    for teach, taught in ((None, True), ("none", False)):
        chat = exposed(grbl, str(teach))
        approve(grbl, chat, "mail", teach, to=NEW)
        assert may(chat, "mail", to=NEW) is taught
    with pytest.raises(UsageError, match="teach"):
        grbl.approve(chat.check("mail", {"to": "x"}).id, by="bo", teach="always")


def test_it_lifts_no_rule_and_counts_no_more_than_the_users_word(grbl):
    chat = exposed(grbl, "1")
    approve(grbl, chat, "mail", "principal", to=NEW, copies=3)
    assert chat.check("mail", {"to": NEW, "body": "LOUD"}).rules == ("loud",)
    assert chat.check("wipe", {"who": NEW}).rules == ("grbl/asked",)
    assert may(chat, "invite", who=NEW)
    assert not may(chat, "invite", who=NEW, seats=3)
    assert not may(chat, "pay", to=NEW)
    assert not may(chat, "locked", to=NEW)
    assert not may(exposed(grbl, "2"), "invite", who=NEW)


def test_a_url_teaches_its_site_for_links_that_were_read(grbl):
    chat = exposed(grbl, "1")
    approve(grbl, chat, "fetch", "conversation", url="https://docs.example.org/a")
    assert may(chat, "fetch", url="https://docs.example.org/b")
    assert not may(chat, "fetch", url="https://docs.example.org/b?leak=1")


def test_a_teaching_is_listed_and_ends_when_revoked_withdrawn_or_expired(grbl, clock):
    chat = exposed(grbl, "1")
    first = approve(grbl, chat, "mail", "principal", to=NEW, body="Hello")
    [taught] = grbl.taught()
    assert (taught.id, taught.principal, taught.values, taught.by) == (first, "ann", {"to": [NEW]}, ("bo",))
    grbl.revoke(first, by="bo")
    with pytest.raises(ApprovalError, match="nothing"):
        grbl.revoke(first, by="bo")

    unused = chat.check("mail", {"to": NEW, "body": "Unused"})
    grbl.approve(unused.id, by="bo", teach="principal")
    grbl.reject(unused.id, by="bo")
    approve(grbl, chat, "mail", "principal", to=NEW, body="Third")
    assert len(grbl.taught()) == 1
    clock.advance(8 * 86_400)
    assert grbl.taught() == []
    assert not may(chat, "mail", to=NEW)


def test_the_command_line_teaches_lists_and_revokes(tmp_path):
    from grbl_runtime import Runtime

    def grbl_command(*words):
        result = CliRunner().invoke(main, [*words, "-l", str(tmp_path / "cli.db")])
        assert result.exit_code == 0, result.output
        return result.stdout

    with Runtime({"name": "agent"}, ledger=tmp_path / "cli.db") as grbl:
        held = exposed(grbl, "1").check("mail", {"to": NEW})
        grbl_command("approve", held.id, "--by", "bo", "--teach", "principal")
        assert may(exposed(grbl, "2"), "mail", to=NEW)
        assert NEW in grbl_command("taught")
        grbl_command("taught", "--revoke", held.id, "--by", "bo")
        assert json.loads(grbl_command("taught", "--json")) == []
        assert not may(exposed(grbl, "3"), "mail", to=NEW)
