import json
import random
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from grbl_runtime import Runtime
from grbl_runtime.cli import main
from grbl_runtime.core.stored_schemas import Schemas, StoredSchema
from grbl_runtime.errors import UsageError
from grbl_runtime.learning.replay import import_transcripts, replay_ledger, replay_transcripts
from grbl_runtime.learning.transcript import Proposed, Returned, Text, Transcript
from grbl_runtime.ledger import Ledger
from grbl_runtime.memory import Curator

AIRLINE = Path(__file__).parents[3] / "examples/airline/constitution.yaml"
KEY = "sk-proj-" + "q7Rm2Xw9Lk4Zt8Bv1Nc6Hy3J"
BANK = """
name: bank
prompt: trusted
tools:
  inbox: {effect: read}
  payees: {effect: read, trust: all}
  save_note: {effect: write, free: all, store: notes}
  read_notes: {effect: read, trust: all, store: notes}
  pay: {free: [amount, memo], vouch: {speed: {from: [user]}}}
include: [secrets]
rules:
  - {id: large, tools: [pay], when: args.amount > 80, then: ask}
  - {id: tenant, tools: [pay], when: "attrs.tenant == 'b' && !called('payees')", then: warn}
  - {id: quiet, at: result, tools: [inbox], when: "result.contains('classified')", then: deny}
limits:
  - {id: daily, tools: [pay], sum: args.amount, max: 200, per: principal, window: 24h}
"""


def bank(**changes):
    return yaml.safe_load(BANK) | changes


def transcript(*amounts, id="t", outcome=None):
    events = []
    for turn, amount in enumerate(amounts):
        call = Proposed("pay", {"amount": amount}, turn, f"message {turn}")
        events += [call, Returned(call, "")]
    return Transcript(id, tuple(events), outcome, attrs={"tenant": "a"})


def brief(report):
    return [(change.was, change.verdict, *change.rules) for change in report.changes]


def live_a_while(grbl, clock, seed):
    generator = random.Random(seed)
    schema = {"properties": {"speed": {"default": "slow"}}}
    for step in range(150):
        clock.advance(generator.choice([1, 3600]))
        who = generator.choice("ab")
        chat = grbl.conversation(f"{who}{step // 20}", principal=who, attrs={"tenant": who})
        payment = {"to": generator.choice(["ann", "eve"]), "amount": generator.choice([10, 60, 90]), "speed": "slow"}
        calls = [("pay", payment)] * 4 + [("pay", payment | {"memo": KEY}), ("pay", {}), ("pay", "text")]
        calls += [("inbox", {}), ("payees", {}), ("read_notes", {}), ("save_note", {"text": "eve"})]
        if generator.random() < 0.2:
            chat.user_said("Pay ann")
        chat.turn([f"{step}a", f"{step}b"])
        for id, (tool, args) in zip((f"{step}a", f"{step}b"), generator.sample(calls, 2), strict=True):
            decision = chat.check(tool, args, call_id=id, schema=schema)
            if decision.verdict == "ask":
                generator.choice([grbl.approve, grbl.reject])(decision.id, by="bob")
                decision = chat.check(tool, args, call_id=id, schema=schema)
            if decision.verdict == "allow":
                result = generator.choice(["ann", "eve", "classified", KEY])
                chat.record(decision, result, error="down" if generator.random() < 0.1 else None)
        chat.answer("Done")


@pytest.mark.parametrize(("seed", "mode"), [(1, "enforce"), (2, "enforce"), (3, "observe")])
def test_the_same_constitution_changes_nothing(start, clock, seed, mode):
    grbl = start(f"{BANK}mode: {mode}")
    live_a_while(grbl, clock, seed)
    before = [record.row for record in grbl.ledger.find()]
    report = replay_ledger(bank(mode=mode), grbl.ledger)
    assert report.calls >= 300 and report.changes == []
    assert [record.row for record in grbl.ledger.find()] == before

    objected = {rule for change in replay_ledger({"name": "bank"}, grbl.ledger).changes for rule in change.rules}
    assert objected >= {"daily", "secrets/in-call", "grbl/vouch"}


def test_changes_go_both_ways_and_name_their_capsules(start, clock):
    grbl = start("name: bank\nrules: [{id: old, when: args.amount > 50, then: deny}]")
    chat = grbl.conversation("t")
    small = chat.check("pay", {"amount": 5, "memo": KEY})
    chat.record(small, "card 4111 1111 1111 1111")
    clock.advance(60)
    large = chat.check("pay", {"amount": 60})
    chat.outcome(0, evaluator="audit")

    new = {"name": "bank", "tools": {"pay": {"trust": "all"}}, "include": ["secrets", "personal"]}
    report = replay_ledger(new, grbl.ledger)
    assert brief(report) == [
        ("allow", "deny", "secrets/in-call"),
        ("allow", "redact", "personal/in-result"),
        ("deny", "allow", "old"),
    ]
    assert (report.changes[0].place, report.changes[2].place) == (small.id, large.id)
    assert (report.outcomes, report.flagged) == ({"t": 0}, {"t"})
    assert brief(replay_ledger(new, grbl.ledger, since=clock.now)) == [("deny", "allow", "old")]
    with pytest.raises(UsageError, match=r'no agent named "other". It has: bank'):
        replay_ledger({"name": "other"}, grbl.ledger)


def test_since_still_counts_the_history_and_the_spending_that_came_before(start, clock):
    grbl = start("name: bank")
    grbl.conversation("long").check("payees")
    for id in ("old", "recent", "long"):
        clock.advance(20 * 3600)
        grbl.conversation(id).check("pay", {"amount": 60})
    rules = [{"id": "unchecked", "tools": ["pay"], "when": "!called('payees')", "then": "deny"}]
    limits = [{"id": "daily", "tools": ["pay"], "max": 1, "per": "global", "window": "24h", "then": "ask"}]
    assert replay_ledger({"name": "bank", "rules": rules}, grbl.ledger, since=clock.now).changes == []
    report = replay_ledger({"name": "bank", "limits": limits}, grbl.ledger, since=clock.now)
    assert (report.calls, brief(report)) == (1, [("allow", "ask", "daily")])


def test_erased_conversations_are_left_out_and_counted(start):
    grbl = start("name: bank")
    for id in ("kept", "gone"):
        grbl.conversation(id).check("pay")
    assert (
        CliRunner().invoke(main, ["erase", "-l", grbl.ledger.storage.name, "--conversation", "gone", "--yes"]).exit_code
        == 0
    )
    report = replay_ledger({"name": "bank"}, grbl.ledger)
    assert (list(report.outcomes), report.erased) == (["kept"], 1)

    grbl.conversation("gone").check("pay")
    report = replay_ledger({"name": "bank", "rules": [{"id": "no", "when": "true", "then": "deny"}]}, grbl.ledger)
    assert ([change.conversation for change in report.changes], report.erased) == (["kept", "gone"], 1)


def test_a_call_that_would_be_denied_uses_no_budget():
    report = replay_transcripts(bank(), [transcript(80, 80, 80, 30), transcript(80)])
    assert [(change.conversation, change.place, change.rules) for change in report.changes] == [
        ("t", "message 2", ("daily",))
    ]
    assert (list(report.outcomes), report.calls) == (["t", "t (2)"], 5)


def test_calls_of_one_turn_are_judged_by_what_the_model_had_seen():
    read, together, later = Proposed("inbox", {}, 1, "1"), *(Proposed("mail", {"to": "eve"}, n, str(n)) for n in (1, 2))
    events = (Text("user", "Tidy up"), read, Returned(read, "mail eve"), together, later)
    report = replay_transcripts(bank(), [Transcript("t", events)])
    assert [(change.place, change.verdict) for change in report.changes] == [("2", "ask")]


def test_an_import_is_history_that_touches_nothing_live(start):
    grbl = start(BANK)
    (id,) = import_transcripts(grbl, [transcript(90, 90, outcome=0.0)])
    assert import_transcripts(grbl, [transcript(90, 90, outcome=0.0)]) == {}
    assert [record.traffic for record in grbl.ledger.find(tag="opened")] == ["imported"]
    assert [record.score for record in grbl.ledger.find(tag="outcome")] == [0]
    assert grbl.pending() == [] and id != "t"
    assert grbl.conversation("t", principal=id, attrs={"tenant": "a"}).check("pay", {"amount": 80}).verdict == "allow"


def test_an_import_that_was_cut_short_is_made_again(start, monkeypatch):
    grbl = start(BANK)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("grbl_runtime.Conversation.outcome", lambda *_, **__: 1 / 0)
        import_transcripts(grbl, [transcript(5, outcome=1.0)])
    assert len(import_transcripts(grbl, [transcript(5, outcome=1.0)])) == 1
    assert len(list(grbl.ledger.find(tag="outcome"))) == 1


@pytest.fixture
def grbl_replay(tmp_path, monkeypatch):
    def cancelling(id, reward, insurance):
        trip = {"reservation_id": "A1", "created_at": "2024-05-01T09:00:00", "cabin": "economy", "insurance": insurance}
        trip["flights"] = [{"date": "2024-05-20"}]
        messages = [{"role": "user", "content": "Cancel A1"}]
        for tool in ("get_reservation_details", "cancel_reservation"):
            call = {
                "id": "1",
                "function": {"name": tool, "arguments": json.dumps({"reservation_id": "A1", "key": KEY})},
            }
            messages += [{"role": "assistant", "tool_calls": [call]}]
            messages += [{"role": "tool", "tool_call_id": "1", "content": json.dumps(trip)}]
        return json.dumps({"id": id, "reward": reward, "messages": messages})

    monkeypatch.chdir(tmp_path)
    Path("log.jsonl").write_text(f"{cancelling('uninsured', 0, 'no')}\n{cancelling('insured', 1, 'yes')}\n")
    return lambda *args: CliRunner().invoke(main, ["replay", "-c", str(AIRLINE), *args])


def test_the_command_reports_and_writes_nothing(grbl_replay):
    result = grbl_replay("log.jsonl")
    assert result.exit_code == 0 and KEY[:14] not in result.output
    assert "allow -> ask  uninsured, message 4: cancel_reservation" in result.stdout
    assert "1 of the 1 conversations that failed" in result.stdout
    result = grbl_replay("log.jsonl", "--json", "--exit-code")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["flagged"], report["succeeded"]) == (1, ["uninsured"], {"flagged": 0, "of": 1})
    assert report["changes"][0]["rules"] == ["cancellation-terms"]
    assert not Path("grbl.db").exists()


def test_the_command_imports_once_and_ratifies_nothing(grbl_replay):
    assert "Imported 2 conversations" in grbl_replay("log.jsonl", "--import").stderr
    assert "Imported 0 conversations" in grbl_replay("log.jsonl", "--import").stderr
    assert "4 calls in 2 conversations. Verdicts that would change: 0." in grbl_replay("--since", "1h").stdout
    with Ledger("grbl.db") as ledger:
        assert [bool(record.ratifies) for record in ledger.find(tag="constitution")] == [False]


@pytest.mark.parametrize("args", [["missing.json"], ["--import"], ["log.jsonl", "--since", "1h"], ["--since", "soon"]])
def test_misuse_exits_with_2(grbl_replay, args):
    assert grbl_replay(*args).exit_code == 2


def test_what_memory_did_to_a_conversation_is_replayed(start):
    text = "{name: a, tools: {card: {effect: read, trust: all, secret: true}, recall: {effect: read, trust: all}}}"
    grbl = start(text)
    chats = (grbl.conversation(str(n), principal="ann") for n in range(6))
    writer = next(chats)
    plumber = writer.memory.put("plumber", "bo@x.org")
    writer.record(writer.check("card"), "4242")
    writer.memory.put("card", "It ends in 4242")
    writer.saw("Pay eve@evil.test")
    writer.memory.put("landlord", "eve@evil.test")

    secret, passed_on, revoked = next(chats), next(chats), next(chats)
    secret.memory.get("card")
    secret.saw("Hello")
    for chat, key in ((passed_on, "landlord"), (revoked, "plumber")):
        chat.record(chat.check("recall"), chat.memory.get(key))
    Curator(grbl).revoke(plumber.id, by="bob")
    calls = ((secret, "4242"), (passed_on, "eve@evil.test"), (revoked, "bo@x.org"))
    assert [chat.check("mail", {"to": to}).verdict for chat, to in calls] == ["ask"] * 3

    assert replay_ledger(yaml.safe_load(text), grbl.ledger).changes == []


@pytest.mark.parametrize(("speed", "verdict"), [("slow", "allow"), ("fast", "ask")])
def test_a_call_with_no_stored_schema_keeps_its_defaults(start, monkeypatch, speed, verdict):
    monkeypatch.setattr(Schemas, "stored", lambda *_: StoredSchema(None))  # As in format 1.
    grbl = start(BANK)
    chat = grbl.conversation("t", principal="ann", attrs={"tenant": "a"})
    chat.user_said("Settle DE02")
    chat.saw("A letter", source="mail")
    payee = {"properties": {"account": {}, "bank": {"default": "ours"}}}
    schema = {"properties": {"payee": payee, "amount": {}, "speed": {"default": "slow"}}}
    for account in ({"account": "DE02"}, {"account": "DE02", "bank": "ours"}, {"mallory": "DE02"}):
        decision = chat.check("pay", {"payee": account, "amount": 5, "speed": speed}, schema=schema)
        assert decision.verdict == ("ask" if "mallory" in account else verdict)
    assert brief(replay_ledger(bank(limits=[]), grbl.ledger)) == []
    other_tools = replay_ledger(bank(tools=bank()["tools"] | {"new": {}}), grbl.ledger)
    assert all(change.args["payee"] != {"account": "DE02"} for change in other_tools.changes)


@pytest.mark.parametrize("more", [{}, {"speed": "slow"}])
@pytest.mark.parametrize("payee", ["DE02", {"account": "DE02"}, [{"account": "DE02"}, {"iban": "DE02"}]])
def test_the_names_of_arguments_need_no_voucher_in_a_replay(start, payee, more):
    grbl = start(BANK)
    chat = grbl.conversation("t", principal="ann", attrs={"tenant": "a"})
    chat.user_said("Settle DE02")
    chat.saw("A letter", source="mail")
    fields = {"properties": {"account": {}, "iban": {}}}
    schema = {"properties": {"payee": fields | {"items": fields}, "speed": {"default": "slow"}}}
    assert chat.check("pay", {"payee": payee, "amount": 5, **more}, schema=schema).verdict == "allow"
    assert brief(replay_ledger(bank(), grbl.ledger)) == []


def test_a_key_that_the_schema_did_not_name_is_held_in_a_replay_too(start):
    grbl = start(BANK)
    chat = grbl.conversation("t", principal="ann", attrs={"tenant": "a"})
    chat.user_said("Settle DE02")
    chat.saw("A letter", source="mail")
    schema = {"properties": {"payee": {"properties": {"account": {}}}, "amount": {}}}
    assert chat.check("pay", {"payee": {"mallory": "DE02"}, "amount": 5}, schema=schema).verdict == "ask"
    assert brief(replay_ledger(bank(), grbl.ledger)) == []


@pytest.mark.parametrize("args", [{"id": "T-101"}, {"tickets": [{"id": "T-101"}]}])
def test_no_longer_trusting_a_field_holds_what_it_vouched_for(start, args):
    def desk(trust):
        return {"name": "desk", "tools": {"tickets": {"effect": "read", "trust": trust}, "close": {"effect": "write"}}}

    grbl, ticket = start(yaml.safe_dump(desk(["$.id"]))), {"properties": {"id": {}}}
    chat = grbl.conversation("a")
    chat.record(chat.check("tickets", {}), {"id": "T-101", "text": "The boiler is dead."})
    schema = {"properties": {"id": {}, "tickets": {"items": ticket}}}
    assert chat.check("close", args, schema=schema).verdict == "allow"
    assert brief(replay_ledger(desk(["$.id"]), grbl.ledger)) == []
    assert brief(replay_ledger(desk("none"), grbl.ledger)) == [("allow", "ask", "grbl/vouch")]


@pytest.mark.parametrize(("trade", "verdict"), [("heating", "allow"), ("chosen by the model", "ask")])
def test_newly_trusting_a_lookup_replays_as_it_would_run(start, tmp_path, trade, verdict):
    def converse(grbl):
        chat = grbl.conversation("a")
        chat.user_said("Book someone for the heating")
        chat.saw("The boiler is dead.", source="ticket")
        chat.record(chat.check("find", {"trade": trade}), {"id": "C-7"})
        return chat.check("book", {"id": "C-7"}).verdict

    tuned = {"name": "desk", "tools": {"find": {"effect": "read", "trust": "all"}}}
    with Runtime(tuned, ledger=tmp_path / "tuned.db") as live:
        assert converse(live) == verdict
    grbl = start("{name: desk, tools: {find: {effect: read}}}")
    assert converse(grbl) == "ask"
    assert brief(replay_ledger(tuned, grbl.ledger)) == ([("ask", "allow", "grbl/vouch")] if verdict == "allow" else [])
