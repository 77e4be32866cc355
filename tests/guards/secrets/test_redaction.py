def test_paths_reach_json_that_a_tool_wrapped_as_text(start):
    rule = "{id: pay, at: result, when: true, then: redact, redact: {paths: [$.salary]}}"
    chat = start(f"{{name: hr, rules: [{rule}]}}").conversation("one")
    blocks = [{"type": "text", "text": '{"salary": 9, "id": 1}'}, {"type": "text", "text": '{"id": 2}'}]
    shown = chat.record(chat.check("staff"), blocks)
    assert [block["text"] for block in shown] == ['{"salary":"[redacted]","id":1}', '{"id": 2}']
