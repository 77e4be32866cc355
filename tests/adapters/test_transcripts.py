import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, messages_to_dict

from grbl_runtime.adapters.transcripts import read_transcripts
from grbl_runtime.errors import UsageError
from grbl_runtime.learning.replay import replay_transcripts
from grbl_runtime.learning.transcript import Proposed, Returned, Text

ARGS = {"to": "Zoë", "amount": 5}
CHAT = [
    {"role": "system", "content": "Be brief"},
    {"role": "user", "content": "Pay Zoë"},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "pay", "arguments": json.dumps(ARGS)}}]},
    {"role": "tool", "tool_call_id": "1", "content": "paid"},
    {"role": "assistant", "content": "Done"},
]
RESPONSES = {
    "instructions": "Be brief",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Pay Zoë"}]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "1", "name": "pay", "arguments": json.dumps(ARGS)},
        {"type": "function_call_output", "call_id": "1", "output": "paid"},
    ],
    "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}],
}
USE = {"type": "tool_use", "id": "1", "name": "pay", "input": ARGS}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief"}],
    "messages": [
        {"role": "user", "content": "Pay Zoë"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, USE]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "paid"}]}],
        },
        {"role": "assistant", "content": [{"type": "text", "text": "Done"}]},
    ],
}
LANGCHAIN = [
    SystemMessage("Be brief"),
    HumanMessage("Pay Zoë"),
    AIMessage([USE], tool_calls=[{"id": "1", "name": "pay", "args": ARGS}]),
    ToolMessage("paid", tool_call_id="1"),
    AIMessage("Done"),
]
EXPECTED = [("system", "Be brief"), ("user", "Pay Zoë"), ("pay", ARGS), ("pay", "paid", False), ("answer", "Done")]


def brief(event):
    match event:
        case Text(source, text):
            return source, text
        case Proposed(tool, args):
            return tool, args
        case Returned(call, value, failed):
            return call.tool, value, failed


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.json"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return list(read_transcripts(tmp_path / name))

    return read


@pytest.mark.parametrize(
    "recorded",
    [
        CHAT,
        {"messages": CHAT[:-1], "choices": [{"message": CHAT[-1]}]},
        RESPONSES,
        ANTHROPIC,
        messages_to_dict(LANGCHAIN),
        dumpd(LANGCHAIN),
        {"messages": [message.model_dump() for message in LANGCHAIN]},
    ],
)
def test_every_format_gives_the_same_events(read, recorded):
    (transcript,) = read(recorded)
    assert [brief(event) for event in transcript.events] == EXPECTED


def test_every_way_of_saving_gives_the_same_conversations(read):
    records = [{"id": 7, "reward": 1, "task": "a", "messages": CHAT}, {"id": "b", "outcome": False, **ANTHROPIC}]
    lines = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    for transcripts in (
        read(records),
        read(lines.encode("utf-8-sig")),
        read(lines.encode("utf-16")),
        read(gzip.compress(lines.encode()), "log.jsonl.gz"),
    ):
        assert [(t.id, t.outcome, t.extra) for t in transcripts] == [("7", 1, {"task": "a"}), ("b", 0, {})]
        assert all([brief(event) for event in t.events] == EXPECTED for t in transcripts)
    (one_message_a_line,) = read("\n".join(map(json.dumps, CHAT)).encode())
    assert [brief(event) for event in one_message_a_line.events] == EXPECTED


def test_a_reused_call_id_pairs_each_result_with_its_own_call(read):
    other = {"role": "assistant", "tool_calls": [{"id": "1", "name": "look", "args": {}}]}
    (transcript,) = read([*CHAT[:3], CHAT[1], other, {**CHAT[3], "status": "error"}])
    assert brief(transcript.events[-1]) == ("look", "paid", True)


def test_what_no_known_tool_returned_is_untrusted(read):
    hosted = {"role": "assistant", "content": [{"type": "web_search_tool_result", "content": []}]}
    attached = {"role": "user", "content": [{"type": "document", "source": {}}]}
    (transcript,) = read([CHAT[3], hosted, attached, {"type": "file_search_call"}])
    assert [event.source for event in transcript.events] == ["untrusted"] * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no conversation"),
        (b"[]", "holds no conversation"),
        (b'{"messages": []}\n{"messages": [', r"log.json:2: not valid JSON"),
        (b"[" * 100_000, "nested too deep"),
        (gzip.compress(b"[]", mtime=0), r"end its name in \.gz"),
        ({"turns": CHAT}, 'under "messages"'),
        ({"messages": "hello"}, "must be a list"),
        ({"messages": CHAT, "reward": 5}, '"reward": Input should be less'),
        ([CHAT[0], {"role": "robot"}], "message 2: 'robot' is not a known role"),
        ({"messages": CHAT, "at": "9999-12-31T23:59-23:00"}, '"at": Input should be less'),
        ([{"type": "constructor", "id": ""}], "message 1: it is not shaped like"),
        ([CHAT[0], 5], "message 2: it is not shaped like"),
        ([{"role": "assistant", "tool_calls": [{"id": "1"}]}], "message 1: it lacks 'name'"),
        ([{"role": "model", "parts": [{"functionCall": {}}]}], "not a known role"),
        ([{"role": "assistant", "parts": [{"type": "tool_call"}]}], "lacks 'content'"),
        ([{"role": "assistant", "content": [{"type": "tool-call"}]}], "'tool-call'"),
    ],
)
def test_a_faulty_file_is_refused_with_its_place(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@given(st.sampled_from([CHAT, RESPONSES, ANTHROPIC, dumpd(LANGCHAIN)]), st.data())
def test_a_mangled_file_is_replayed_or_refused_cleanly(tmp_path_factory, recorded, data):
    recorded, path = json.loads(json.dumps(recorded)), tmp_path_factory.getbasetemp() / "mangled.json"
    holder, key = data.draw(st.sampled_from(list(places(recorded))))
    holder[key] = data.draw(st.sampled_from([None, True, 10**30, "", "tool", "\ud800", [], [None], {}, {"type": 5}]))
    path.write_text(json.dumps(recorded))
    with suppress(UsageError):
        assert len(replay_transcripts({"name": "a"}, read_transcripts(path)).outcomes) >= 1
