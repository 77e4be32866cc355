import json
from pathlib import Path

import pytest

from grbl_runtime import ToolFailed

TEXT = """
name: a
tools:
  profile: {effect: read, trust: all}
  page: {effect: read}
rules:
  - {id: ssn, at: result, tools: [profile], when: true, then: redact, redact: {paths: ["$..ssn"]}}
  - {id: pin, at: result, tools: [page], when: true, then: redact, redact: {patterns: ['PIN \\d+'], detect: [personal]}}
  - {id: classified, at: result, tools: [page], when: "result.contains('TOP SECRET')", then: deny, because: Classified.}
  - {id: promise, at: answer, when: "answer.contains('guarantee')", then: deny, because: No promises.}
  - {id: cards, at: answer, when: true, then: redact, redact: {patterns: ['\\d{16}']}}
"""
AWS_KEY = "AKIA" + "Q7ZP3M5XK2WT4RBN"


def stored(grbl):
    return "".join(repr(record.row) for record in grbl.ledger.find())


def test_redaction_keeps_the_shape_and_leaves_the_original_alone(start):
    grbl = start(TEXT)
    chat, result = grbl.conversation("c"), {"people": [{"name": "Ann", "ssn": "078-05-1120"}]}
    expected = {"people": [{"name": "Ann", "ssn": "[redacted]"}]}
    assert chat.record(chat.check("profile"), result) == expected
    assert json.loads(chat.record(chat.check("profile"), json.dumps(result))) == expected
    assert result["people"][0]["ssn"] == "078-05-1120"
    assert "078-05-1120" not in stored(grbl)


def test_text_that_a_path_cannot_be_followed_into_goes_whole(start):
    chat = start(TEXT).conversation("c")
    assert chat.record(chat.check("profile"), "{'ssn': '078-05-1120'}") == "[redacted]"


def test_an_untouched_result_is_the_same_object(start):
    chat, result = start(TEXT).conversation("c"), {"at": Path("/x"), "n": float("nan"), "s": "a\0b"}
    assert chat.record(chat.check("profile"), result) is result


def test_a_text_rule_reads_a_result_that_happens_to_be_json(start):
    chat = start(TEXT).conversation("c")
    assert chat.record(chat.check("page"), '{"a": "PIN 1234 for ann@acme.com"}') == '{"a":"[redacted] for [redacted]"}'
    assert chat.record(chat.check("page"), '["TOP SECRET"]').startswith("Withheld")


def test_a_withheld_result_is_not_stored_and_does_not_expose(start):
    grbl = start(TEXT)
    chat = grbl.conversation("c")
    shown = chat.record(chat.check("page"), "TOP SECRET plans")
    assert shown == "Withheld: the call ran, but its result cannot be shown. Classified."
    assert "plans" not in stored(grbl)
    assert not chat.exposed


def test_a_cyclic_result_is_withheld(start):
    chat, result = start().conversation("c"), {}
    result["self"] = result
    assert "contains itself" in chat.record(chat.check("t"), result)


def test_an_error_is_screened_and_exposes(start):
    chat = start(TEXT).conversation("c")
    with pytest.raises(ToolFailed, match=r"^OSError: bad \[redacted\]$"), chat.guard("page") as call:
        call.start({})
        raise OSError("bad PIN 99")
    assert chat.exposed


def test_answers_are_redacted_or_withheld(start):
    chat = start(TEXT).conversation("c")
    assert chat.answer("Fine.") == "Fine."
    assert chat.answer("Card 4111111111111111.") == "Card [redacted]."
    assert chat.answer("I guarantee it.") == "This answer was withheld. No promises."


def test_credentials_never_reach_the_ledger_and_can_still_be_vouched_for(start):
    grbl = start("name: a\ntools: {deploy: {effect: write}}")
    chat = grbl.conversation("c", attrs={"api_key": "in-attrs-1234"})
    chat.user_said(f"Deploy with {AWS_KEY} please")
    chat.record(chat.check("fetch", {"password": "hunter2-secret"}), '{"client_secret": "from-result-99"}')
    assert chat.check("deploy", {"key": AWS_KEY}).verdict == "allow"
    other = AWS_KEY[:-1] + "A"
    held = chat.check("deploy", {"key": other, "password": "held-password-7"})
    assert held.verdict == "ask"
    for secret in (AWS_KEY, other, "hunter2-secret", "from-result-99", "in-attrs-1234", "held-password-7"):
        assert secret not in stored(grbl)
