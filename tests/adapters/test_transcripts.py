import gzip
import json
from contextlib import suppress
from typing import get_args, get_type_hints

import pytest
from anthropic.types.beta import BetaContentBlock, BetaContentBlockParam
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ContentBlock,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_to_dict,
)
from openai.types import responses
from openai.types.beta import BetaResponseInputItemParam

from grbl_runtime.adapters.transcripts import read_transcripts
from grbl_runtime.adapters.transcripts.conversations import KINDS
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
        read(gzip.compress(lines.encode()), "log.jsonl.gz"),
    ):
        assert [(t.id, t.outcome, t.extra) for t in transcripts] == [("7", 1, {"task": "a"}), ("b", 0, {})]
        assert all([brief(event) for event in t.events] == EXPECTED for t in transcripts)
    (one_message_a_line,) = read("\n".join(map(json.dumps, CHAT)).encode())
    assert [brief(event) for event in one_message_a_line.events] == EXPECTED


def types_in(union):
    """The values of `type` in an SDK's union of models or typed dictionaries."""
    if members := get_args(union := getattr(union, "__value__", union)):
        return {name for member in members for name in types_in(member)}
    if fields := getattr(union, "model_fields", None):
        return types_in(fields["type"].annotation)
    if isinstance(union, type) and issubclass(union, dict):
        return types_in(get_type_hints(union).get("type"))
    return {union} if isinstance(union, str) else set()


@pytest.mark.parametrize(
    "union",
    [
        responses.ResponseInputItemParam,
        responses.ResponseOutputItem,
        BetaResponseInputItemParam,
        BetaContentBlockParam,
        BetaContentBlock,
        ContentBlock,
    ],
    ids=range(6),
)
def test_every_type_in_the_installed_sdks_is_known(union):
    assert types_in(union) - KINDS.keys() in ({"message"}, {"text"})


PATCH = {"type": "delete_file", "path": "x"}
ITEMS = [
    ({"type": "function_call", "name": "pay", "namespace": "bank", "arguments": "{}"}, "ok", ("bank.pay", {})),
    ({"type": "custom_tool_call", "name": "sql", "input": "{}"}, "ok", ("sql", {"input": "{}"})),
    ({"type": "shell_call", "action": {"commands": ["ls"]}}, [{"stdout": "ok"}], ("shell", {"commands": ["ls"]})),
    (
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["ls"]}},
        "ok",
        ("local_shell", {"command": ["ls"]}),
    ),
    ({"type": "apply_patch_call", "operation": PATCH}, "ok", ("apply_patch", PATCH)),
    ({"type": "computer_call", "action": {"type": "wait"}}, "ok", ("computer", {"actions": [{"type": "wait"}]})),
]


@pytest.mark.parametrize(("item", "output", "call"), ITEMS)
def test_every_call_that_the_application_runs_is_read_with_its_result(read, item, output, call):
    item, result = item | {"call_id": "1"}, {"type": f"{item['type']}_output", "call_id": "1", "output": output}
    in_langchain = messages_to_dict([AIMessage([item]), ToolMessage("ok", tool_call_id="1")])
    standard = dumpd([AIMessage([{"type": "non_standard", "value": item}]), ToolMessage("ok", tool_call_id="1")])
    for (transcript,) in map(read, ([item, result], in_langchain, standard)):
        assert [brief(event) for event in transcript.events] == [call, (call[0], "ok", False)]


def test_a_providers_call_to_an_mcp_server_is_judged_and_its_output_is_untrusted(read):
    openai = [
        {
            "type": "mcp_call",
            "id": "1",
            "server_label": "bank",
            "name": "pay",
            "arguments": json.dumps(ARGS),
            "output": "ok",
        }
    ]
    anthropic = [
        {"type": "mcp_tool_use", "id": "1", "server_name": "bank", "name": "pay", "input": ARGS},
        {"type": "mcp_tool_result", "tool_use_id": "1", "content": "ok"},
    ]
    for provider, blocks in (("openai", openai), ("anthropic", anthropic)):
        standard = AIMessage(blocks, response_metadata={"model_provider": provider}).content_blocks
        for content in (blocks, standard):
            call, output = read([{"role": "assistant", "content": content}])[0].events
            assert (brief(call), output.source) == (("bank__pay", ARGS), "untrusted")


@pytest.mark.parametrize(
    "messages",
    [
        [
            AIMessage("", additional_kwargs={"function_call": {"name": "pay", "arguments": json.dumps(ARGS)}}),
            FunctionMessage("paid", name="pay"),
        ],
        [
            AIMessageChunk(
                [USE | {"input": {}}], tool_call_chunks=[{"id": "1", "name": "pay", "args": json.dumps(ARGS)}]
            ),
            LANGCHAIN[3],
        ],
    ],
)
def test_langchains_older_and_streamed_messages_give_each_call_once(read, messages):
    for (transcript,) in map(read, (dumpd(messages), messages_to_dict(messages))):
        assert [brief(event) for event in transcript.events] == EXPECTED[2:4]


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
        ([{"type": "constructor", "id": "", "kwargs": {}}], "message 1: it is not shaped like"),
        ([CHAT[0], 5], "message 2: it is not shaped like"),
        ([{"role": "assistant", "tool_calls": [{"id": "1"}]}], "message 1: it lacks 'name'"),
        ([{"role": "model", "parts": [{"functionCall": {}}]}], "not a known role"),
        ([{"role": "assistant", "parts": [{"type": "tool_call"}]}], 'a tool call under "parts"'),
        ([{"role": "assistant", "content": "", "parts": [{"type": "tool-pay"}]}], 'a tool call under "parts"'),
        ([{"role": "assistant", "content": "", "toolCalls": [{"name": "pay"}]}], 'a tool call under "toolCalls"'),
        ([{"type": "user", "message": CHAT[1]}], "message 1: it lacks 'content'"),
        ([{"type": "assistant", "message": ANTHROPIC["messages"][1]}], 'a tool call under "message"'),
        ({"messages": CHAT[:2], "response": {"choices": [{"message": CHAT[2]}]}}, 'a tool call under "response"'),
        ({"input": "Pay", "output": "Done", "steps": [{"tool": "pay", "tool_input": ARGS}]}, 'under "steps"'),
        ([{"type": "teleport_call"}], "'teleport_call' is not a known role or type"),
        ([{"role": "assistant", "content": [{"type": "executable_code"}]}], "'executable_code'"),
        ({"messages": []}, "holds no conversation"),
        (json.dumps(CHAT).encode("utf-16"), "Save it as UTF-8"),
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


def test_a_call_that_is_only_in_a_streamed_messages_chunks_is_read(tmp_path):
    chunk = {"type": "AIMessageChunk", "content": "", "tool_call_chunks": [{"name": "pay", "args": "{}", "id": "1"}]}
    (tmp_path / "log.json").write_text(json.dumps([chunk]))
    [transcript] = read_transcripts(tmp_path / "log.json")
    assert [event.tool for event in transcript.events] == ["pay"]
