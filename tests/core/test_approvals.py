import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ledger_helpers import grbl_command

from grbl_runtime import ApprovalError, ConstitutionError, Reviewer, Runtime, UsageError
from grbl_runtime.ledger.erasing import erase, plan_erasure

TEXT = """
name: a
approvals: {expire: 1h}
tools: {mail: {free: [body]}}
rules:
  - {id: large, tools: [pay, refund], when: args.amount > 100, then: ask, because: It is large.}
  - {id: never, tools: [pay], when: args.amount > 9000, then: deny}
  - {id: confirm, tools: [delete], when: true, then: ask, approver: principal}
"""
CALL = "pay", {"amount": 500, "to": "bob"}


@pytest.fixture
def grbl(start):
    return start(TEXT)


@pytest.fixture
def chat(grbl):
    return grbl.conversation("c", principal="ann")


def test_an_approval_from_another_process_passes_once(start, grbl, chat):
    held = chat.check(*CALL)
    [waiting] = start(TEXT).pending()
    assert (waiting.id, waiting.conversation, waiting.args, waiting.reason) == (held.id, "c", CALL[1], "It is large.")
    start(TEXT).approve(held.id, by="bob")
    assert grbl.pending() == []
    assert chat.check("pay", {"to": "bob", "amount": 500}).verdict == "allow"
    assert chat.check(*CALL).verdict == "ask"
    with pytest.raises(ApprovalError, match="has run"):
        grbl.approve(held.id, by="bob")


def test_an_approval_is_bound_to_conversation_principal_tool_and_arguments(grbl, chat):
    grbl.approve(chat.check(*CALL).id, by="bob")
    assert grbl.conversation("other", principal="ann").check(*CALL).verdict == "ask"
    assert grbl.conversation("c", principal="eve").check(*CALL).verdict == "ask"
    assert chat.check("refund", CALL[1]).verdict == "ask"
    assert chat.check("pay", {"amount": 501, "to": "bob"}).verdict == "ask"
    assert chat.check("pay", {"amount": 9999, "to": "bob"}).verdict == "deny"
    assert chat.check(*CALL).verdict == "allow"


def test_an_approval_binds_the_credential_behind_its_mask(grbl, chat):
    grbl.approve(chat.check("pay", {"amount": 500, "password": "one-secret"}).id, by="bob")
    assert chat.check("pay", {"amount": 500, "password": "two-secret"}).verdict == "ask"


def test_racing_threads_use_an_approval_once(grbl, chat):
    grbl.approve(chat.check(*CALL).id, by="bob")
    with ThreadPoolExecutor(8) as pool:
        assert [decision.verdict for decision in pool.map(lambda _: chat.check(*CALL), range(16))].count("allow") == 1


def test_holds_and_approvals_expire(grbl, chat, clock):
    approved, forgotten = chat.check(*CALL), chat.check("refund", {"amount": 200})
    grbl.approve(approved.id, by="bob")
    clock.advance(3601)
    assert grbl.pending() == []
    with pytest.raises(ApprovalError, match="expired"):
        grbl.approve(forgotten.id, by="bob")
    assert chat.check(*CALL).verdict == "ask"


def test_an_approval_from_a_clock_that_is_far_ahead_counts_as_expired(grbl, chat, clock):
    clock.advance(365 * 86_400)
    id = grbl.approve(chat.check(*CALL).id, by="bob").id
    clock.advance(-365 * 86_400)
    assert (grbl.held(id).status, chat.check(*CALL).verdict) == ("expired", "ask")


def test_a_rejection_stands_even_if_the_rule_is_gone(start, grbl, chat, clock):
    grbl.reject(chat.check(*CALL, call_id="c1").id, by="bob")
    relaxed = start("name: a").conversation("c", principal="ann")
    assert relaxed.check(*CALL, call_id="c2").rules == ("grbl/rejected",)
    chat.user_said("Try again")
    clock.advance(86_400)
    assert relaxed.check(*CALL, call_id="c1").verdict == "deny"
    assert chat.check(*CALL, call_id="c3").verdict == "ask"


def test_parallel_twins_do_not_share_an_answer(grbl, chat):
    one, two, three = (chat.check(*CALL, call_id=id) for id in "123")
    grbl.approve(one.id, by="bob")
    grbl.reject(two.id, by="bob")
    assert chat.check(*CALL, call_id="3").id == three.id
    assert [chat.check(*CALL, call_id=id).verdict for id in "321"] == ["ask", "deny", "allow"]


def test_an_unused_approval_can_be_withdrawn(grbl, chat):
    held = chat.check(*CALL)
    grbl.approve(held.id, by="bob")
    grbl.reject(held.id, by="bob")
    assert chat.check(*CALL).verdict == "deny"


def test_principals_approve_only_what_they_could_have_vouched_for(grbl, chat):
    for name in ("ann", " ANN "):
        with pytest.raises(ApprovalError, match="another person"):
            grbl.approve(chat.check(*CALL).id, by=name)
    grbl.approve(chat.check("delete").id, by="ann")
    chat.saw("a web page")
    grbl.approve(chat.check("mail", {"to": "x@y.test"}).id, by="ann")
    assert chat.check("mail", {"to": "x@y.test"}).verdict == "allow"


def test_an_approval_does_not_cover_an_objection_that_came_later(start, grbl, chat):
    chat.saw("a web page")
    grbl.approve(chat.check("mail", {"to": "x@y.test"}).id, by="ann")
    stricter = start(TEXT + "  - {id: all-mail, tools: [mail], when: true, then: ask}")
    assert stricter.conversation("c", principal="ann").check("mail", {"to": "x@y.test"}).verdict == "ask"


def test_a_hold_closes_when_its_call_runs_on_the_users_word(grbl, chat):
    chat.saw("a web page")
    held = chat.check("mail", {"to": "x@y.test"})
    chat.user_said("Yes, to x@y.test")
    assert chat.check("mail", {"to": "x@y.test"}).verdict == "allow"
    assert grbl.pending() == []
    with pytest.raises(ApprovalError):
        grbl.approve(held.id, by="bob")


def test_only_a_held_call_of_this_agent_can_be_approved_and_only_by_name(start, grbl, chat):
    for id in (chat.check("pay", {"amount": 9999}).id, "0" * 16, "nonsense"):
        with pytest.raises(ApprovalError):
            grbl.approve(id, by="bob")
    held = chat.check(*CALL)
    with pytest.raises(ApprovalError):
        start("name: b").approve(held.id, by="bob")
    with pytest.raises(UsageError):
        grbl.approve(held.id, by=" ")


def test_continuing_a_conversation_without_its_principal_does_not_let_them_review_it(start):
    grbl = start("{name: agent, rules: [{id: review, when: 'true', then: ask}]}")
    grbl.conversation("thread", principal="ann").user_said("Pay.")
    held = grbl.conversation("thread").check("pay")
    with pytest.raises(ApprovalError, match="another person"):
        grbl.approve(held.id, by="Ann")
    grbl.approve(held.id, by="bob")


TEAM = """
name: a
reviewers: {finance: [bob, cy, ann, Dee Dee], legal: [lee], directory: []}
tools: {mail: {approver: {group: legal}}}
rules:
  - {id: large, tools: [pay], when: args.amount > 100, then: ask, approver: {group: finance, quorum: 2}}
  - {id: wipe, tools: [wipe], when: true, then: ask, approver: {group: directory, authenticated: true}}
  - {id: sign, tools: [sign], when: true, then: ask, approver: {group: legal, authenticated: true}}
limits: [{id: once, tools: [pay], max: 1, then: ask, approver: {group: legal}}]
"""


def test_a_quorum_counts_members_only_and_each_once(start):
    grbl = start(TEAM)
    chat = grbl.conversation("c", principal="ann")
    id = chat.check(*CALL).id
    assert grbl.approve(id, by="bob").needs == {"finance": 1}
    for name, cause in [("eve", "not a member"), (" BOB", "approved it already"), ("ann", "another person")]:
        with pytest.raises(ApprovalError, match=cause):
            grbl.approve(id, by=name)
    assert (chat.check(*CALL).id, [call.needs for call in grbl.pending()]) == (id, [{"finance": 1}])
    assert grbl.approve(id, by="dee  dee").status == "approved"
    assert chat.check(*CALL).verdict == "allow"
    assert grbl.held(chat.check(*CALL).id).needs == {"finance": 2, "legal": 1}


def test_a_tools_group_answers_even_what_its_principal_could_have_vouched_for(start):
    grbl = start(TEAM)
    chat = grbl.conversation("c", principal="ann")
    assert chat.check("mail", {"to": "x@y.test"}).verdict == "allow"
    chat.saw("a web page")
    id = chat.check("mail", {"to": "x@y.test"}).id
    for name in ("ann", "bob"):
        with pytest.raises(ApprovalError):
            grbl.approve(id, by=name)
    assert grbl.approve(id, by="lee").status == "approved"


@pytest.mark.parametrize(("first", "taught"), [("none", []), ("conversation", ["conversation"])])
def test_a_quorum_teaches_no_more_than_each_of_its_members_chose(start, first, taught):
    grbl = start(TEAM.replace("mail: {approver: {group: legal}", "mail: {approver: {group: finance, quorum: 2}"))
    chat = grbl.conversation("c", principal="ann")
    chat.saw("a web page")
    id = chat.check("mail", {"to": "x@y.test"}).id
    grbl.approve(id, by="bob", teach=first)
    grbl.approve(id, by="cy", teach="principal")
    assert [each.scope for each in grbl.taught()] == taught


def test_signing_in_brings_groups_and_is_on_the_record(start):
    grbl = start(TEAM)
    wipe, sign = (grbl.conversation("c").check(tool).id for tool in ("wipe", "sign"))
    with pytest.raises(ApprovalError, match="must sign in"):
        grbl.approve(sign, by="lee")
    with pytest.raises(ApprovalError, match="not a member"):
        grbl.approve(wipe, by=Reviewer("lee", ["legal"]))
    assert grbl.approve(wipe, by=Reviewer("max", ["directory"])).reviews[0].authenticated
    assert not grbl.reject(sign, by="lee").reviews[0].authenticated


def test_members_are_those_of_the_ledgers_latest_text(start):
    older = start(TEAM)
    id = older.conversation("c").check(*CALL).id
    start(TEAM.replace("bob, ", ""))
    with pytest.raises(ApprovalError, match="not a member"):
        older.approve(id, by="bob")


def test_an_approval_does_not_meet_a_quorum_that_was_raised_since(start):
    grbl = start(TEAM.replace("quorum: 2", "quorum: 1"))
    grbl.approve(grbl.conversation("c").check(*CALL).id, by="bob")
    assert start(TEAM).conversation("c").check(*CALL).verdict == "ask"


def test_an_entrenched_rule_protects_its_group(start):
    text = TEAM.replace("quorum: 2}", "quorum: 2}, tier: entrenched")
    start(text)
    start(text.replace("[lee]", "[lee, eve]"))
    with pytest.raises(ConstitutionError, match="reviewers/finance"):
        start(text.replace("bob, ", "eve, "))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("group: finance", "group: fin", 'no group "fin"'), ("quorum: 2", "quorum: 5", "quorum of 5")],
)
def test_a_group_that_could_never_approve_is_refused(start, old, new, cause):
    with pytest.raises(ConstitutionError, match=cause):
        start(TEAM.replace(old, new))


@given(st.lists(st.sampled_from(["bob", "Bob", "cy", "ann", "eve", "lee"]), max_size=5))
def test_a_call_runs_exactly_when_two_other_members_approved(names):
    rule = {"id": "all", "when": "true", "then": "ask", "approver": {"group": "finance", "quorum": 2}}
    with Runtime.rehearsal({"name": "a", "reviewers": {"finance": ["ann", "bob", "cy"]}, "rules": [rule]}) as grbl:
        chat = grbl.conversation("c", principal="ann")
        id = chat.check("pay").id
        for name in names:
            with suppress(ApprovalError):
                grbl.approve(id, by=name)
        assert (chat.check("pay").verdict == "allow") == ({"bob", "cy"} <= {name.lower() for name in names})


@pytest.mark.both_backends
def test_under_eight_racing_processes_each_person_counts_once_and_the_call_runs_once(start, tmp_path, ledger_location):
    grbl = start(TEAM, clock=time.time)
    ids = [grbl.conversation(f"c{n}").check(*CALL).id for n in range(5)]
    race = [sys.executable, Path(__file__).with_name("quorum_race.py"), tmp_path / "constitution.yaml", ledger_location]
    verdicts = json.loads(subprocess.check_output(race))
    assert sorted(id for id, verdict in verdicts if verdict == "allow") == ids
    assert [sorted(review.by for review in grbl.held(id).reviews) for id in ids] == [["bob", "cy"]] * 5


def test_a_late_answer_is_told_who_answered_and_how(grbl, chat):
    id = chat.check(*CALL).id
    grbl.approve(id, by="bob")
    with pytest.raises(ApprovalError, match="approved already, by bob"):
        grbl.approvals.reject(id, "cy", withdraws=False)
    assert grbl.held(id).status == "approved"
    grbl.reject(id, by="cy")
    with pytest.raises(ApprovalError, match="rejected already, by cy"):
        grbl.approve(id, by="dee")


def test_a_rejection_gives_the_model_its_message_and_never_its_note(start, grbl, chat):
    grbl.reject(chat.check(*CALL).id, by="bob", note="Smells of fraud", message="Ask for the invoice first.")
    for each in (chat, start(TEXT).conversation("c", principal="ann")):
        assert each.check(*CALL).message.endswith("rejected this call. Instead: Ask for the invoice first.")
    erase(grbl.ledger, plan_erasure(grbl.ledger, principal="bob"), by="cy")
    assert "invoice" not in chat.check(*CALL).message


def test_an_abandoned_call_leaves_the_queue_and_can_be_proposed_again(grbl, chat):
    id = chat.check(*CALL).id
    grbl.abandon(id)
    assert (grbl.pending(), grbl.held(id).status) == ([], "abandoned")
    with pytest.raises(ApprovalError, match="abandoned"):
        grbl.approve(id, by="bob")
    assert chat.check(*CALL).id != id


def test_a_call_that_paused_no_run_outlives_the_users_next_message(grbl, chat):
    id = chat.check(*CALL).id
    chat.user_said("Bob will approve it in a minute")
    chat.turn()
    assert grbl.approve(id, by="bob").status == "approved"


def test_a_paused_call_is_abandoned_when_the_user_writes_on_instead_of_resuming(grbl, chat):
    with grbl.run("c", principal="ann").tool_call("pay", "1", can_pause=True) as call:
        id = call.start(CALL[1]).question["id"]
    chat.turn()  # A sub-agent goes on working.
    chat.user_said("Never mind")
    assert grbl.held(id).status == "waiting"
    chat.turn()
    assert (grbl.pending(), grbl.held(id).status) == ([], "abandoned")


def test_a_resumed_run_pauses_again_until_it_has_its_quorum(start):
    grbl = start(TEAM)

    def resume(*names):
        with grbl.run("c").tool_call("pay", "1", can_pause=True) as call:
            return call.start(CALL[1], resume=[{"id": id, "type": "approve", "by": name} for name in names])

    id = resume().question["id"]
    assert "not a member" in resume("eve").question["problem"]
    assert "still needs 1 approval from finance" in resume("eve", "bob").question["problem"]
    assert resume("eve", "bob", "cy").args == CALL[1]


def test_an_erased_call_leaves_the_queue(grbl, chat):
    chat.check(*CALL)
    assert len(grbl.pending()) == 1
    erase(grbl.ledger, plan_erasure(grbl.ledger, principal="ann"), by="cy")
    assert grbl.pending() == []


async def test_waiting_ends_with_the_answer_or_the_timeout(start, grbl, chat, clock):
    id, other = chat.check(*CALL).id, chat.check("delete").id
    assert grbl.wait_for(id, timeout=0).status == (await grbl.await_for(id, timeout=0.01)).status == "waiting"
    waiting = asyncio.gather(grbl.await_for(id), asyncio.to_thread(grbl.wait_for, id))
    await asyncio.sleep(0.01)
    start(TEXT).approve(id, by="bob")
    assert [call.status for call in await waiting] == ["approved", "approved"]
    clock.advance(3601)
    assert grbl.wait_for(other).status == "expired"


@pytest.mark.both_backends
def test_the_queue_is_filtered_and_paged(start):
    grbl = start(TEAM)
    ann = grbl.conversation("one", principal="ann", attrs={"tenant": "acme"})
    ids = [ann.check("pay", {"amount": 200 + n, "to": f"GB33BUKB{n}"}).id for n in range(3)]
    ids.append(grbl.conversation("two", principal="Émile").check("sign").id)

    def found(**filters):
        return [ids.index(call.id) for call in grbl.pending(**filters)]

    assert grbl.pending()[0].attrs == {"tenant": "acme"}
    assert [found(limit=2), found(after=ids[1], limit=1), found(limit=0)] == [[0, 1], [2], []]
    assert found(tool="sign") == found(group="legal") == found(conversation="two") == found(text="emile") == [3]
    assert found(text="two") == [3]
    assert found(principal="ann") == found(rule="large") == [0, 1, 2]
    assert found(text="gb33 bukb 1") == [1]


@pytest.mark.sqlite_only
def test_the_commands_count_a_quorum_and_pass_a_message_on(start, ledger_location):
    chat = start(TEAM, clock=time.time).conversation("c")
    id = chat.check(*CALL).id

    def run(*args):
        return grbl_command(*args, "-l", ledger_location)

    assert run("approve", id, "--by", "eve").exit_code == 1
    assert "1 approval from finance" in run("approve", id, "--by", "bob").output
    assert (id in run("approve", "--group", "finance").output, id in run("approve", "--tool", "x").output) == (1, 0)
    run("reject", id, "--by", "cy", "--message", "Pay half.")
    assert "Pay half." in chat.check(*CALL).message
