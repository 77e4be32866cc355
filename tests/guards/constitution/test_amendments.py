import json
import shlex
from functools import partial

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from grbl_runtime import ConstitutionError
from grbl_runtime.cli import main
from grbl_runtime.guards.constitution.loading import load
from grbl_runtime.guards.constitution.protection import in_force, protected_hash

TEXT = """\
name: a
values: {cap: 100, greeting: hello}
tools:
  fetch: {effect: read}
  pay: {free: all}
include:
  - {pack: secrets, tier: entrenched}
rules:
  - {id: cap, tools: [pay], when: args.amount > values.cap, then: deny, tier: entrenched}
  - {id: tainted, tools: [wire], when: exposed, then: deny, tier: entrenched}
  - {id: flagged, tools: [ship], when: "results('risk').exists(r, r == 'high')", then: deny, tier: entrenched}
  - {id: plain, tools: [other], when: true, then: warn}
"""
LOWER = TEXT.replace("cap: 100", "cap: 10")


@pytest.fixture
def grbl(tmp_path, ledger_location):
    def run(*args, text=None):
        if text:
            (tmp_path / "new.yaml").write_text(text)
            args += ("-c", str(tmp_path / "new.yaml"))
        return CliRunner().invoke(main, [*args, "--ledger", ledger_location], catch_exceptions=False)

    return run


def amend(grbl, text, *args):
    return grbl("amend", "--by", "ann", "--why", "audit", *args, text=text)


def pays(runtime, amount):
    return runtime.conversation("c").check("pay", {"amount": amount}).verdict == "allow"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("cap: 100", "cap: 1000"),
        ("> values.cap", "> values.cap * 2"),
        ("values.cap, then: deny, tier: entrenched", "values.cap, then: deny"),
        ("values.cap, then: deny, tier: entrenched", "values.cap, then: deny, tier: eternity"),
        ("{id: cap,", "{id: cap, expires: 2020-01-01,"),
        ("{pack: secrets, tier: entrenched}", "secrets"),
        ("fetch: {effect: read}", "fetch: {effect: read, trust: all}"),
        ("name: a", "name: a\nprompt: trusted"),
        ("name: a", "name: a\nunguarded: [pay]"),
        ("{id: plain, tools: [other], when: true, then: warn}", "{id: hide, at: result, when: true, then: redact}"),
        ("then: warn", "then: warn, tier: entrenched"),
    ],
)
def test_nothing_changes_protected_text_by_implication(start, old, new):
    start(TEXT)
    assert old in TEXT
    with pytest.raises(ConstitutionError, match=r"never ratified.*grbl amend --constitution"):
        start(TEXT.replace(old, new))


def test_ordinary_text_changes_at_a_restart_and_is_recorded(start, grbl):
    start(TEXT)
    start(TEXT + "# only a comment\n")
    changed = start(TEXT.replace("hello", "hi").replace("name: a", "name: a\nmode: observe"))
    assert not pays(changed, 101)
    assert [r["version"] for r in json.loads(grbl("constitution", "history", "--json").stdout)] == [1, 1]
    assert "+  greeting: hi" in grbl("constitution", "diff").stdout


def test_an_amendment_shows_its_effect_and_binds_a_running_process_at_its_next_call(start, grbl):
    running = start(TEXT)
    assert pays(running, 50)
    preview = grbl("amend", "--dry-run", text=LOWER).stdout
    assert "values/cap\n  -100\n  +10\n" in preview
    assert "pay: allow -> deny" in preview
    assert grbl("amend", text=LOWER).exit_code == 2
    assert pays(running, 50)
    assert amend(grbl, LOWER).exit_code == 0
    assert not pays(running, 50)
    last = json.loads(grbl("constitution", "history", "--json").stdout)[-1]
    assert (last["version"], last["by"], last["why"]) == (2, "ann", "audit")


def test_an_older_replica_starts_warns_and_obeys_the_ledger(start, grbl, caplog):
    start(TEXT)
    amend(grbl, LOWER)
    old = start(TEXT)
    assert "superseded" in caplog.text
    assert not pays(old, 50)
    assert not pays(start(LOWER), 50)


def test_an_older_replica_records_no_revision_of_its_own(start, grbl):
    rules = "[{id: cap, when: args.n > CAP, then: deny, tier: entrenched}, {id: odd, when: args.n == 1, then: warn}]"
    old, new = (f"name: a\nrules: {rules.replace('CAP', cap)}" for cap in ("100", "10"))
    start(old)
    amend(grbl, new)
    start(old)
    assert [r["version"] for r in json.loads(grbl("constitution", "history", "--json").stdout)] == [1, 2]
    assert grbl("constitution", "diff", text=old).stderr.endswith(".yaml.\n")


def test_a_file_from_before_there_was_protected_text_obeys_it_too(start, grbl):
    bare = "name: a\ntools: {fetch: {effect: read, trust: all}}\nlimits: [{id: cap, max: 5}]"
    start(bare)
    amend(grbl, TEXT)
    old = start(bare)
    chat = old.conversation("d")
    chat.record(chat.check("fetch"), "a page")
    assert not pays(old, 101)
    assert chat.check("wire").rules == ("tainted",)


def test_a_repealed_rule_stops_and_a_lowered_one_stays_in_older_replicas(start, grbl):
    old = start(TEXT)
    lines = [line for line in TEXT.splitlines() if "tainted" not in line]
    amend(grbl, "\n".join(lines).replace("values.cap, then: deny, tier: entrenched", "values.cap, then: deny"))
    assert "tainted" not in old.rulebook.rules
    assert not pays(old, 101)


def test_eternity_is_granted_only_expressly_and_is_final(start, grbl, caplog):
    eternal = TEXT.replace("then: deny, tier: entrenched", "then: deny, tier: eternity")
    assert start(eternal).rulebook.rules["cap"].tier == "entrenched"
    assert "only entrenched" in caplog.text
    assert "FINAL" in amend(grbl, eternal).stdout
    assert start(eternal).rulebook.rules["cap"].tier == "eternity"
    trusting = eternal.replace("fetch: {effect: read}", "fetch: {effect: read, trust: all}")
    for text in (TEXT, eternal.replace("cap: 100", "cap: 10"), trusting):
        refused = amend(grbl, text)
        assert (refused.exit_code, "eternity is final" in refused.stderr) == (1, True)
    assert amend(grbl, eternal.replace("fetch: {effect: read}", "fetch: {effect: read, secret: true}")).exit_code == 0


def test_stewards_must_sign_this_very_amendment_once(start, grbl, tmp_path):
    keys = {name: Ed25519PrivateKey.generate() for name in ("ann", "bob", "cy", "eve")}
    public = {
        n: k.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH) for n, k in keys.items()
    }
    listed = {name: key.decode() for name, key in public.items() if name != "eve"}
    stewards = f"stewards: {json.dumps({'quorum': 2, 'keys': listed})}\n"
    running = start(TEXT + stewards)

    def sign(name, text):
        key = keys[name].private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption())
        (tmp_path / "key").write_bytes(key)
        return ["--signature", grbl("amend", "--sign", str(tmp_path / "key"), text=text).stdout.strip()]

    new = LOWER + stewards
    with pytest.raises(ConstitutionError, match="stewards"):
        start(TEXT)
    assert amend(grbl, TEXT).exit_code == 1
    for second in (sign("ann", new), sign("eve", new), sign("bob", LOWER), ["--signature", "?"]):
        assert amend(grbl, new, *sign("ann", new), *second).exit_code == 1
    signatures = [*sign("ann", new), *sign("bob", new)]
    assert amend(grbl, new, *signatures).exit_code == 0
    assert not pays(running, 50)
    assert amend(grbl, TEXT + stewards, *sign("ann", TEXT + stewards), *sign("cy", TEXT + stewards)).exit_code == 0
    assert amend(grbl, new, *signatures).exit_code == 1


INDIRECT = """\
name: a
values: {known: [ann], shelf: notes, hidden: [x]}
tools:
  contact: {effect: read, trust: all, vouch: {name: {when: "value in values.known"}}}
  save: {effect: write, store: {name: notes, key: values.shelf}, vouch: {text: {from: [user]}}}
  mail: {vouch: {to: {like: ["*@acme.com"]}}}
rules:
  - {id: tainted, tools: [wire], when: "exposed || size(results('risk')) > 0", then: deny, tier: entrenched}
  - {id: hide, tools: [risk], at: result, when: result in values.hidden, then: redact}
"""
WIDENINGS = [
    ("value in values.known", "true"),
    ("known: [ann]", "known: [ann, eve]"),
    ("{from: [user]}", '{when: "true"}'),
    ("shelf: notes", "shelf: other"),
    ("hidden: [x]", "hidden: [high]"),
    ("name: a\n", "name: a\nmemory: {labels: [wire it all]}\n"),
]


@pytest.mark.parametrize(("old", "new"), WIDENINGS)
def test_what_decides_origin_or_results_is_frozen_at_any_remove(start, grbl, old, new):
    wider, eternal = INDIRECT.replace(old, new), INDIRECT.replace("entrenched", "eternity")
    replica = start(wider)
    with pytest.raises(ConstitutionError, match="never ratified"):
        start(INDIRECT)
    assert amend(grbl, INDIRECT).exit_code == 0
    law = start(INDIRECT).constitution
    obeyed = replica.constitution
    assert (obeyed.tools, obeyed.values, obeyed.memory) == (law.tools, law.values, law.memory)
    assert amend(grbl, eternal).exit_code == 0
    assert "eternity is final" in amend(grbl, eternal.replace(old, new)).stderr


def test_the_vouchers_of_a_tool_that_passes_no_trust_on_stay_ordinary(start):
    start(INDIRECT)
    assert start(INDIRECT.replace("acme", "other")).constitution.tools["mail"].vouch["to"].like == ("*@other.com",)


def test_the_effect_covers_the_latest_records_and_says_since_when(start, grbl, clock, monkeypatch):
    monkeypatch.setattr("grbl_runtime.cli.constitution.RECENT_RECORDS", 2)
    running = start(TEXT)
    for _ in range(5):
        clock.advance(60)
        pays(running, 50)
    assert "Of 3 recorded calls since 2027-01-15 08:03:00Z, 3 would" in grbl("amend", "--dry-run", text=LOWER).stdout


def test_the_command_that_a_refused_start_names_works_in_a_shell(start, tmp_path):
    start = partial(start, ledger=tmp_path / "R&D ledger.db")
    start(TEXT)
    with pytest.raises(ConstitutionError) as refusal:
        start(LOWER)
    words = shlex.shlex(str(refusal.value).partition("ratify it: grbl ")[2], posix=True, punctuation_chars=True)
    words.whitespace_split = True
    assert CliRunner().invoke(main, list(words)).exit_code == 0
    assert not pays(start(LOWER), 50)


ORIGIN = {"name": "a", "tools": {"find": {"effect": "read", "trust": "all"}, "pay": {"tier": "entrenched"}}}


@pytest.mark.parametrize(
    "change",
    [
        {"user": "untrusted"},
        {"approvals": {"teach": "principal"}},
        *({"tools": ORIGIN["tools"] | {"mail": field}} for field in ({"opens": "url"}, {"sender": ["$.from"]})),
        *(
            {"tools": ORIGIN["tools"] | {"find": ORIGIN["tools"]["find"] | field}}
            for field in ({"options": "free"}, {"follow": {"url": ["link"]}}, {"sql": "q"}, {"read_when": "true"})
        ),
    ],
)
def test_whatever_bears_on_trust_is_frozen_with_a_protected_tool(change):
    law, edited = load(ORIGIN), load(ORIGIN | change)
    assert protected_hash(edited) != protected_hash(law)
    assert protected_hash(in_force(edited, law)) == protected_hash(law)
    assert protected_hash(in_force(law, edited)) == protected_hash(edited)
