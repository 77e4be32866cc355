"""packs-0.1.0.json holds some `include` entries, and the rules that version 0.1.0 wrote out for them."""

import json
from pathlib import Path

import pytest

from grbl_runtime import ConstitutionError, Runtime
from grbl_runtime.guards.constitution import amendments, revisions
from grbl_runtime.guards.constitution.loading import load

RELEASED = json.loads(Path(__file__).with_name("packs-0.1.0.json").read_text())
CAP = {"id": "cap", "tools": ["pay"], "when": "args.amount > 5", "then": "deny", "tier": "entrenched"}
LOGIN = {"url": "postgres://ann:Zq8x9Lm2Pw@db/shop"}


@pytest.fixture(params=["entrenched", "eternity"])
def tier(request):
    return request.param


@pytest.fixture
def ledger(tier, tmp_path):
    text = {"name": "a", "rules": [rule | {"tier": tier} for rule in RELEASED["rules"]]}
    with Runtime(text, ledger=tmp_path / "grbl.db") as grbl:
        if tier == "eternity":
            amend(grbl, text)
    return tmp_path / "grbl.db"


@pytest.fixture
def file(tier):
    return {"name": "a", "include": [pack | {"tier": tier} for pack in RELEASED["include"]]}


def amend(grbl, text):
    amendments.ratify(grbl.ledger, amendments.propose(grbl.ledger, load(text)), by="ann", why="audit")


def rules(grbl, tool, args):
    return grbl.conversation("c").check(tool, args).rules


def test_an_unchanged_file_keeps_its_ratified_rules_and_gains_the_new_checks(ledger, file):
    with Runtime(file, ledger=ledger) as grbl:
        revisions.publish(grbl.ledger, revisions.propose(grbl.ledger, load(file)), by="ann")
        assert rules(grbl, "copy", {"source": "/srv/a", "dest": "/srv/b"}) == ()
        assert rules(grbl, "copy", {"source": "/etc/a"}) == ("paths/outside-folder",)
        assert rules(grbl, "copy", {"source": "/srv/a", "dest": "/etc/a"}) == ("paths/outside-folder/added",)
        assert rules(grbl, "query", {"sql": "SELECT mine()"}) == ("sql/unknown-function",)
        assert rules(grbl, "connect", LOGIN) == ("secrets/in-call",)


def test_the_ratified_rules_stay_protected(ledger, file):
    with Runtime(file | {"mode": "observe"}, ledger=ledger) as grbl:
        assert grbl.conversation("c").check("copy", {"source": "/srv/.env"}).verdict == "deny"
    for change in {"folders": ["/"]}, {"tier": "ordinary"}, {"skip": ["blocked"]}:
        include = [pack | change if pack["pack"] == "paths" else pack for pack in file["include"]]
        with pytest.raises(ConstitutionError, match="never ratified"):
            Runtime(file | {"include": include}, ledger=ledger)


def test_an_amendment_rewords_an_entrenched_pack_and_leaves_an_eternity_one(ledger, file, tier):
    with Runtime(file, ledger=ledger) as grbl:
        amend(grbl, file | {"rules": [CAP]})
    for text in file, file | {"rules": [CAP]}:
        with Runtime(text, ledger=ledger) as grbl:
            assert rules(grbl, "pay", {"amount": 6}) == ("cap",)
            assert rules(grbl, "connect", LOGIN) == ("secrets/in-call" + ("" if tier == "eternity" else "/guess"),)
