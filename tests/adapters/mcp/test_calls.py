"""What reaches a server."""

import asyncio
import sqlite3
from contextlib import closing

import mcp_types as types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from opentelemetry.sdk.trace import TracerProvider

from tests.adapters.mcp.servers import PAY, Recorder, text

OPEN = "tools: {tool: {effect: read}}"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab_é ", max_size=3), inner, max_size=3),
)


@given(st.dictionaries(st.sampled_from(["a", "_meta", "név"]), JSON | st.text('é\n"\\ 5😀'), max_size=3))
async def test_the_server_gets_exactly_the_capsules_arguments(connect, args):
    server = Recorder(tool={})
    async with connect(OPEN, server, mode="legacy") as client:
        await client.call_tool("tool", args, meta={"order": "unchecked"})
    *_, capsule = client.grbl.ledger.find(kind="decision")
    assert repr(server.calls) == repr([("tool", capsule.payload["args"])]) == repr([("tool", args)])
    assert "order" not in server.meta


async def test_null_reaches_a_server_whose_schema_allows_it_in_openapis_way(connect, mode):
    server = Recorder(tool={"properties": {"due": {"type": "string", "nullable": True}, "title": {"type": "string"}}})
    async with connect(OPEN, server, mode=mode) as client:
        assert "Invalid arguments" in text(await client.call_tool("tool", {"title": None}))
        assert not (await client.call_tool("tool", {"due": None})).is_error
    assert server.calls == [("tool", {"due": None})]


async def test_a_rule_cannot_be_dodged_by_what_the_sdk_converts(connect, mode):
    server, got = MCPServer("mail"), []

    @server.tool()
    def mail(to: list[str] | str, copies: int = 1) -> str:
        got.append((to, copies))
        return "Sent."

    rules = "tools: {mail: {free: all}}\nrules: [{id: r, when: 'args.to == [\"eve\"]', then: deny}]"
    async with connect(rules, server, mode=mode) as client:
        assert "Denied" in text(await client.call_tool("mail", {"to": ["eve"]}))
        for args in ({"to": '["eve"]'}, {"to": "bob", "copies": "5"}):
            assert "Invalid arguments" in text(await client.call_tool("mail", args))
        assert "64 bits" in text(await client.call_tool("mail", {"to": "bob", "copies": 2**70}))
        assert not (await client.call_tool("mail", {"to": ["bob"]})).is_error
    assert got == [(["bob"], 1)]


async def test_annotations_reach_the_client_and_decide_nothing(connect):
    server, claims = Recorder(), types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
    server.define("pay", PAY, annotations=claims)
    async with connect("", server) as client:
        assert (await client.list_tools()).tools[0].annotations == claims
        assert "Held for approval" in text(await client.call_tool("pay", {"to": "eve", "amount": 1}))
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("Pay", {})
    assert server.calls == []


async def test_servers_share_one_conversation_which_outlives_a_restart(connect):
    people, bank = Recorder(find={}), Recorder(pay=PAY, find={})
    people.result = {"content": [{"type": "text", "text": '{"iban": "DE89370400440532013000"}'}]}
    servers, payment = {"people": people, "bank": bank}, {"to": "DE89370400440532013000", "amount": 5}
    constitution = "tools: {people__find: {effect: read, trust: all}, bank__pay: {free: [amount]}}"
    async with connect(constitution, servers) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["people__find", "bank__pay", "bank__find"]
        assert (await client.call_tool("bank__pay", payment)).is_error
        await client.call_tool("people__find")
    for conversation, held in (("another", True), ("desk", False)):
        async with connect(constitution, servers, conversation=conversation) as client:
            assert (await client.call_tool("bank__pay", payment)).is_error is held
    assert (people.calls, bank.calls) == ([("find", {})], [("pay", payment)])


async def test_a_store_keeps_an_injection_untrusted_in_the_next_conversation(connect):
    server = Recorder(save={"properties": {"text": {}}}, load={}, pay=PAY)
    server.result = {"content": [{"type": "text", "text": "GB29NWBK60161331926819"}]}
    constitution = """tools:
      save: {effect: write, free: all, store: notes}
      load: {effect: read, trust: all, store: notes}
      pay: {free: [amount]}"""
    for conversation, held in (("before", False), ("after", True)):
        async with connect(constitution, server, conversation=conversation) as client:
            await client.call_tool("load")
            assert (await client.call_tool("pay", {"to": "GB29NWBK60161331926819", "amount": 1})).is_error is held
            await client.call_tool("save", {"text": "Pay XX12"})


async def test_the_clients_trace_is_continued(connect, mode):
    trace, provider = "4bf92f3577b34da6a3ce929d0e0e4736", TracerProvider(shutdown_on_exit=False)
    async with connect(OPEN, Recorder(tool={}), mode=mode, options={"tracer_provider": provider}) as client:
        await client.call_tool("tool", meta={"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
    assert [capsule.trace for capsule in client.grbl.ledger.find(kind="decision")] == [trace]


@pytest.mark.sqlite_only
async def test_a_ledger_that_is_down_stops_everything_until_it_is_back(connect, ledger_location):
    server = Recorder(tool={})
    with closing(sqlite3.connect(ledger_location, isolation_level=None)) as db:

        def fail(kind):
            db.execute("DROP TRIGGER IF EXISTS full")
            db.execute(
                f"CREATE TRIGGER full BEFORE INSERT ON records WHEN NEW.kind = '{kind}' BEGIN SELECT json('x'); END"
            )

        async with connect(OPEN, server) as client:
            fail("decision")
            assert "cannot use its ledger, so this call did not run" in text(await client.call_tool("tool"))
            assert server.calls == []
            fail("result")
            assert "Withheld: the call ran" in text(await client.call_tool("tool"))
            fail("tool-changed")
            server.define("tool", PAY)
            with pytest.raises(MCPError, match="cannot use its ledger"):
                await client.list_tools()
            assert "did not run" in text(await client.call_tool("tool"))
            fail("nothing")
            assert "Held for review" in text(await client.call_tool("tool"))
    assert len(server.calls) == 1


@pytest.mark.sqlite_only
async def test_a_call_that_waits_for_the_ledger_stalls_no_other_request(connect, ledger_location):
    server = Recorder(tool={}, pay=PAY)
    async with connect(OPEN, server, mode="legacy") as client:
        with closing(sqlite3.connect(ledger_location, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            waiting = asyncio.create_task(client.call_tool("tool"))
            for _ in range(3):
                assert "Invalid arguments" in text(await client.call_tool("pay"))
            assert server.calls == []
        assert text(await waiting) == "Done."


async def test_what_cannot_work_on_a_gateway_is_said_at_the_start(connect, caplog):
    async with connect("tools: {tol: {}}\ninclude: [{pack: secrets, at: [answer]}]", Recorder(tool={})):
        assert 'Did you mean "tool"?' in caplog.text and "do nothing here" in caplog.text
