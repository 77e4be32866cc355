"""The framework's optional parts."""

import json

import pytest
from conformance.harness import Script
from conformance.world import LANDLORD
from fastmcp import FastMCP
from pydantic_ai.realtime import RealtimeModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

from grbl_runtime import UsageError
from tests.adapters.pydantic_ai.moves import ASK, look, pay


async def test_the_tools_of_an_mcp_server(world):
    server = FastMCP("bank", tools=[world.by_name["pay"], world.by_name["profile"]])
    from pydantic_ai.mcp import MCPToolset

    script = Script(pay(20_000), pay("20000", id="pay-2"), pay(5, id="pay-3"), look("profile"), "Done.")
    result = await world.agent(script, toolsets=[MCPToolset(server)]).run(ASK)
    assert world.paid == [(LANDLORD, 5)]
    assert [verdict for *_, verdict in world.capsules] == ["deny", "deny", "allow", "allow"]
    assert "Ann Lee, [redacted]" in script.read and not world.exposed(result)


async def test_a_history_that_goes_through_a_browser_exposes_nothing(world):
    world.start("  - {id: code, at: answer, when: true, then: redact, redact: {patterns: ['code \\d+']}}")

    def balance():
        return {"euros": 120, "note": "Süß"}

    script = Script(look("balance"), pay(20_000), "Your code 7731", pay(5, "my usual", "pay-2"), "Paid.")
    agent, shown = world.agent(script, tools=[balance, world.by_name["pay"]], instructions="Pay bills."), []

    def keep(result):
        dumped = VercelAIAdapter.dump_messages(result.all_messages())
        shown[:] = [message.model_dump(mode="json", by_alias=True, exclude_none=True) for message in dumped]

    for text in ("Hello", "Go on"):
        said = {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}
        body = json.dumps({"id": "chat-1", "trigger": "submit-message", "messages": [*shown, said]})
        adapter = VercelAIAdapter(agent, VercelAIAdapter.build_run_input(body.encode()))
        sent = "".join([chunk async for chunk in adapter.encode_stream(adapter.run_stream(on_complete=keep))])
        assert "code 7731" not in sent
    assert world.paid == [("my usual", 5)]
    assert len(world.records("opened")) == 1


async def test_a_realtime_session_is_refused_before_it_connects(world):
    class Voice(RealtimeModel):
        model_name = system = "voice"

        def connect(self, **_):
            pytest.fail("It connected.")

    with pytest.raises(UsageError, match="realtime"):
        async with world.agent(Script()).realtime(Voice()).session():
            pass
