import pytest


def test_paths_reach_json_that_a_tool_wrapped_as_text(start):
    rule = "{id: pay, at: result, when: true, then: redact, redact: {paths: [$.salary]}}"
    chat = start(f"{{name: hr, rules: [{rule}]}}").conversation("one")
    blocks = [{"type": "text", "text": '{"salary": 9, "id": 1}'}, {"type": "text", "text": '{"id": 2}'}]
    shown = chat.record(chat.check("staff"), blocks)
    assert [block["text"] for block in shown] == ['{"salary":"[redacted]","id":1}', '{"id": 2}']


PINS = "{id: pin, at: result, when: true, then: redact, redact: {patterns: ['PIN \\d+']}, tier: %s}"


@pytest.mark.parametrize("marker", ["[redacted]", "[REDACTED]", "\\[redacted\\]", "%5Bredacted%5D"])
def test_a_redacted_text_is_not_written_back_unasked_by_any_conversation(start, marker):
    grbl = start(f"{{name: hr, tools: {{load: {{effect: read}}}}, rules: [{PINS % 'ordinary'}]}}")
    chat = grbl.conversation("one")
    assert chat.check("save", {"edits": [{"new": f"a {marker} b"}]}).rules == ("grbl/redacted",)
    assert chat.check("load", {"query": marker}).verdict == "allow"


@pytest.mark.parametrize(("tier", "verdict"), [("ordinary", "allow"), ("entrenched", "ask")])
def test_observe_mode_holds_it_where_it_redacts(start, tier, verdict):
    chat = start(f"{{name: hr, mode: observe, rules: [{PINS % tier}]}}").conversation("one")
    assert chat.check("save", {"text": chat.record(chat.check("load"), "PIN 12")}).verdict == verdict


def test_the_word_is_ordinary_where_nothing_is_redacted(start):
    assert start().conversation("one").check("save", {"text": "[redacted]"}).verdict == "allow"
