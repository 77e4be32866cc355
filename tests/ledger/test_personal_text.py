"""Facts are never erased, so nothing that an application or a model writes about a person may reach them."""

import pytest
from ledger_helpers import BANK, grbl_command, rows

from grbl_runtime.ledger.erasing import erase, plan_erasure

pytestmark = pytest.mark.both_backends


def stored(grbl):
    return " ".join(f"{row.stream} {row.tag} {row.facts} {row.payload}" for row in rows(grbl.ledger)).lower()


def test_nothing_of_a_person_is_left_after_erasure(start):
    grbl = start(BANK)
    chat = grbl.conversation("quist-thread", principal="Quist", attrs={"quist": "Quist"})
    chat.instructed("You work for Quist.")
    chat.user_said("I am Quist.")
    for source in ("Quist_biopsy.pdf", "quist", "mail from quist@clinic.test"):
        chat.saw("Pay quist@clinic.test", source=source)
    chat.turn(["call for Quist"], model="m", tools="Quist's tools", refs=["Quist's reply"])
    held = chat.check("pay", {"to": "quist@clinic.test", "Quist": 1, "amount": 600}, call_id="call for Quist")
    grbl.approve(held.id, by="Bo", note="Quist asked")
    chat.record(chat.check("inbox", {"who": "Quist"}, schema={"title": "Quist"}), error="No mail for Quist")
    chat.memory.put("Quist's landlord", "Quist senior")
    chat.memory.search("Quist")
    chat.answer("Done, Quist.")
    chat.outcome(0, evaluator="judge", attempt_group="Quist's task", note="Quist complained")
    erase(grbl.ledger, plan_erasure(grbl.ledger, principal="Quist"), by="dpo", scrub=False)
    assert "quist" not in stored(grbl)
    assert "uist" not in grbl.conversation("quist-thread").check("pay", {"to": "DE02"}).message


def test_a_source_is_named_to_people_until_it_is_erased_and_a_token_in_it_never(start, ledger_location):
    grbl, token = start(BANK), "ghp_" + "a1B2c3D4e5" * 4
    chat = grbl.conversation("t", principal="ann")
    chat.saw("Pay XX99", source=f"https://files.test/invoice?token={token}")
    held = chat.check("pay", {"to": "XX99", "amount": 1})
    assert "files.test/invoice" in held.reason
    assert "files.test/invoice" in grbl_command("show", held.id, "-l", ledger_location).stdout
    assert token.lower() not in stored(grbl)
