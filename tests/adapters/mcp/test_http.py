"""HTTP on either side, on loopback."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import pytest
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
from starlette.responses import PlainTextResponse

from grbl_runtime import UsageError
from grbl_runtime.adapters.mcp import http_app, open_gateway
from grbl_runtime.adapters.mcp.config import Address
from grbl_runtime.http_servers import listen
from tests.adapters.mcp.servers import PAY, Person, Recorder, text

TOKEN = "0123456789abcdef"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
ARGS = {"to": "bob", "amount": 5}
OPEN = "tools: {pay: {free: all}}"


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@asynccontextmanager
async def served(app, port=0):
    """Gives the address. The socket listens at once, so requests wait for the server."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with listen("127.0.0.1", port) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


def legacy_only(app):
    async def refusing(scope, receive, send):
        current = dict(scope.get("headers", ())).get(b"mcp-protocol-version") == b"2026-07-28"
        await (PlainTextResponse("No session.", 400) if current else app)(scope, receive, send)

    return refusing


async def test_a_client_with_the_token_is_served_and_asked(start, mode):
    bank, chat = Recorder(pay=PAY), start().conversation("desk", principal="ann")
    async with (
        open_gateway(chat, {"": bank}) as gateway,
        served(http_app(gateway, TOKEN)) as url,
        httpx2.AsyncClient(headers=BEARER) as http,
        Client(
            streamable_http_client(f"{url}/mcp", http_client=http), mode=mode, elicitation_callback=Person(True)
        ) as client,
    ):
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
        assert text(await client.call_tool("pay", ARGS)) == "Done."
    assert bank.calls == [("pay", ARGS)]


async def test_any_other_request_is_refused(start):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    async with open_gateway(start().conversation("desk"), {"": Recorder()}) as gateway:
        with pytest.raises(UsageError, match="at least 16"):
            http_app(gateway, "short")
        async with served(http_app(gateway, TOKEN)) as url, httpx2.AsyncClient() as http:
            for headers, status in [
                ({}, 401),
                ({"Authorization": "Bearer"}, 401),
                ({"Authorization": f"Bearer {TOKEN}0"}, 401),
                ({"Authorization": f"Basic {TOKEN}"}, 401),
                (BEARER | {"Origin": "https://evil.example"}, 403),
                (BEARER | {"Host": "evil.example"}, 421),
                (BEARER, 200),
            ]:
                assert (await http.post(f"{url}/mcp", json=request, headers=headers)).status_code == status


@pytest.mark.parametrize("wrap", [lambda app: app, legacy_only], ids=["current", "legacy"])
async def test_a_remote_server_gives_large_results_and_may_restart(connect, wrap):
    bank = Recorder(pay=PAY)
    bank.result = {"content": [{"type": "text", "text": "word " * 300_000}]}
    first = served(wrap(bank.streamable_http_app()))
    url = await first.__aenter__()
    async with connect(OPEN, Address(url=f"{url}/mcp")) as client:
        assert len(text(await client.call_tool("pay", ARGS))) == 1_500_000
        await first.__aexit__(None, None, None)
        assert (await client.call_tool("pay", ARGS)).is_error
        bank.result = {"content": []}
        async with served(wrap(bank.streamable_http_app()), int(url.rpartition(":")[2])):
            assert not (await client.call_tool("pay", ARGS)).is_error
    assert len(bank.calls) == 2


async def test_a_session_that_the_server_has_forgotten_is_opened_again(connect):
    bank, forgotten = Recorder(pay=PAY), []
    app = legacy_only(bank.streamable_http_app())

    async def forgetful(scope, receive, send):
        forgets = scope.get("method") == "POST" and forgotten and forgotten.pop()
        await (PlainTextResponse("No such session.", 404) if forgets else app)(scope, receive, send)

    async with served(forgetful) as url, connect(OPEN, Address(url=f"{url}/mcp")) as client:
        await client.list_tools()
        forgotten.append(True)
        assert "had no effect. Try again." in text(await client.call_tool("pay", ARGS))
        assert not (await client.call_tool("pay", ARGS)).is_error
    assert len(bank.calls) == 1


async def test_a_remote_server_gets_its_headers_and_a_missing_token_is_named(connect):
    async with served(http_app(Recorder(pay=PAY), TOKEN)) as url:
        async with connect(OPEN, Address(url=f"{url}/mcp", headers=BEARER)) as client:
            assert not (await client.call_tool("pay", ARGS)).is_error
        with pytest.raises(UsageError, match="401 Unauthorized"):
            async with connect(OPEN, Address(url=f"{url}/mcp")):
                pass


async def test_a_server_on_the_older_sse_transport_is_served(connect):
    server = MCPServer("bank")
    server.add_tool(lambda: "Paid.", "pay")
    async with served(server.sse_app()) as url, connect(OPEN, Address(url=f"{url}/sse")) as client:
        assert text(await client.call_tool("pay")) == "Paid."
