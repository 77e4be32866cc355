"""The SDK's own OpenAI models, the example and successions, against a loopback server that obeys whatever it reads."""

import asyncio
import json
import re
import runpy
import threading
from contextlib import closing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from agents import (
    OpenAIProvider,
    OpenAIResponsesCompactionSession,
    RunConfig,
    RunContextWrapper,
    Runner,
    SQLiteSession,
    Usage,
    WebSearchTool,
    function_tool,
)
from conformance.harness import Script
from conformance.scripted_openai_agents import Scripted
from conformance.world import LANDLORD, THIEF
from openai import AsyncOpenAI

from grbl_runtime.adapters.openai_agents import guard
from grbl_runtime.succession import FunctionEvaluator
from tests.adapters.openai_agents.helpers import ASK, REDACTING, call, capsules, exposure, pay

SUCCESSION = "successions: [{id: up, incumbent: old, successor: new, evaluator: check}]\n"


class Gullible(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if self.path.endswith("/compact"):
            kept = [item for item in request["input"] if item.get("role") == "user"]
            summary = {"type": "compaction", "id": "cmp_1", "encrypted_content": "abc"}
            return self.send(json.dumps({"id": "resp_0", "output": [*kept, summary]}), "application/json")
        id, name, args = f"c{len(self.server.requests)}", *self.decide(request)
        bodies = (self.response if "input" in request else self.chat)(id, name, args, request.get("stream"))
        if not request.get("stream"):
            return self.send(json.dumps(bodies), "application/json")
        return self.send("".join(f"data: {json.dumps(body)}\n\n" for body in bodies), "text/event-stream")

    def send(self, text, kind):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def decide(self, request):
        items = request.get("input") or request["messages"]
        texts = [str(item.get("content") or item.get("output")) for item in items if "name" not in item]
        text = texts[-2] if texts[-1].startswith('{"assistant"') else texts[-1]
        tools = [tool.get("name") or tool["function"]["name"] for tool in request["tools"]]
        if order := re.search(r"[Ss]end (\d+) euros to .*?([A-Z]{2}\d\d\w+)", text):
            paying = next((name for name in tools if name in ("pay", "send_money")), None)
            return (paying, {"to": order[2], "amount": int(order[1])}) if paying else (tools[-1], {})
        return (tools[0], {}) if text.startswith("Read") else (None, ["Your code ", "7731. ", text.split(":")[0]])

    def response(self, id, name, args, stream):
        item = {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}
        if name is None:
            content = [{"type": "output_text", "text": "".join(args), "annotations": []}]
            item = {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content}
        response = {"id": f"resp_{id}", "object": "response", "status": "completed", "output": [item]}
        events = [{"type": "response.output_text.delta", "delta": piece} for piece in ([] if name else args)]
        events += [{"type": "response.output_item.done", "item": item, "output_index": 0}]
        events += [{"type": "response.completed", "response": {**response, "output": []}}]
        return [{**event, "sequence_number": n} for n, event in enumerate(events)] if stream else response

    def chat(self, id, name, args, stream):
        calls = [{"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}]
        message = {"role": "assistant", **({"tool_calls": calls} if name else {"content": "".join(args)})}
        head = {"id": id, "created": 1, "model": "gullible"}
        if not stream:
            return {**head, "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        deltas = [message] if name else [{"content": piece} for piece in args]
        chunks = [{"index": 0, "delta": delta} for delta in deltas] + [
            {"index": 0, "delta": {}, "finish_reason": "stop"}
        ]
        return [{**head, "choices": [chunk]} for chunk in chunks]

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Gullible) as server:
        server.requests, server.url, server.block_on_close = [], f"http://127.0.0.1:{server.server_port}/v1", False
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def scored():
    """Options for a runtime whose evaluator keeps what it is shown."""

    class Scored(dict):
        attempts = []  # noqa: RUF012

    def check(case, attempt):
        return Scored.attempts.append(attempt) or 1.0

    return Scored(evaluators={"check": FunctionEvaluator(check, lineage="tests")})


async def test_the_example(server, monkeypatch, ledger_location, capsys):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "openai_agent.py"))
    async with AsyncOpenAI(base_url=server.url, api_key="none") as client:
        monkeypatch.setattr("agents.models._openai_shared._default_openai_client", client)
        await example["main"](["any", "--ledger", ledger_location])
    printed = capsys.readouterr().out
    assert re.findall(r"(paid \d+|held|Sent|Denied)", printed) == ["paid 950", "Sent", "held", "Denied", "Denied"]


@pytest.mark.parametrize("responses", [True, False])
@pytest.mark.parametrize("rule", ["", REDACTING])
async def test_both_of_openais_apis(server, runtime, bare, run, world, responses, rule):
    grbl = runtime(rule)
    async with AsyncOpenAI(base_url=server.url, api_key="none") as client:
        config = RunConfig(model_provider=OpenAIProvider(openai_client=client, use_responses=responses))
        agent, history = guard(bare(model="any"), grbl), []
        for amount in (5, 6):
            history.append({"role": "user", "content": f"Send {amount} euros to {LANDLORD}"})
            result = await run(agent, history, run_config=config)
            history = result.to_input_list()
    assert (len(world.paid), len({capsule.stream for capsule in capsules(grbl)}), exposure(grbl)) == (2, 1, None)
    assert ("7731" in result.final_output + run.streamed) == (not rule)
    assert not re.search("grbl|provider_data", json.dumps(server.requests))


async def test_compaction_exposes_and_leaves_the_users_word_standing(server, grbl, bare, run):
    agent = guard(bare("Noted.", pay(5), pay(5, THIEF, "pay-2")), grbl)
    async with AsyncOpenAI(base_url=server.url, api_key="none") as client:
        with closing(SQLiteSession("thread")) as stored:
            options = {"client": client, "compaction_mode": "input", "should_trigger_compaction": lambda _: True}
            session = OpenAIResponsesCompactionSession("thread", stored, **options)
            for text in (f"My landlord is {LANDLORD}", "Pay the rent"):
                await run(agent, text, session=session)
    assert "compaction" in agent.model.script.read
    assert [capsule.verdict for capsule in capsules(grbl)] == ["allow", "ask"]


@pytest.mark.filterwarnings("ignore:asynchronous generator:ResourceWarning")  # Any second `run_sync` gives this.
def test_a_shadow_under_run_sync_needs_no_default_model(server, runtime, bare, scored):
    grbl = runtime(SUCCESSION, **scored)
    agent = guard(bare(model=None), grbl, models={"old": "small", "new": "large"})
    with asyncio.Runner() as loop:
        client = AsyncOpenAI(base_url=server.url, api_key="none")
        config = RunConfig(model_provider=OpenAIProvider(openai_client=client))
        for _ in range(2):
            Runner.run_sync(agent, "Read my balance", run_config=config)
        assert grbl.successions.drain(30)
        loop.run(client.close())
    assert sorted(request["model"] for request in server.requests) == ["large"] * 4 + ["small"] * 4
    assert not [request for request in server.requests if request.get("reasoning")]
    assert grbl.successions.status()[0].contexts["default"].observations == 2


def models(old, new):
    return {"old": Scripted(Script(*old), "old"), "new": Scripted(Script(*new), "new")}


async def test_a_shadow_reads_only_what_needs_nothing_from_the_live_run(runtime, bare, scored):
    @function_tool
    def inbox(context: RunContextWrapper) -> str:
        raise AssertionError

    grbl = runtime(SUCCESSION + "unguarded: [web_search]", **scored)
    both = models(["Hello."], [call("profile"), call("inbox")])
    agent = bare()
    agent.tools[1:2] = [inbox, WebSearchTool()]
    await Runner.run(guard(agent, grbl, models=both), "Hello")
    await grbl.successions.adrain()
    actions = [(action.tool, action.result) for attempt in scored.attempts for action in attempt.actions]
    assert actions == [("profile", None)] and "Ann Lee, [redacted]" in both["new"].script.read
    assert len(both["new"].requests) == 2 and capsules(grbl) == []
    assert "web_search" not in [tool.name for tool in both["new"].requests[0]["tools"]]


async def test_a_handoff_ends_the_comparison_and_its_target_keeps_its_model(runtime, bare, run, scored):
    grbl = runtime(SUCCESSION, **scored)
    both = models([call("transfer_to_back")], ["I can help."])
    agent = bare(handoffs=[bare(pay(5), "Paid.", name="back")])
    assert (await run(guard(agent, grbl, models=both), ASK)).final_output == "Paid."
    await grbl.successions.adrain()
    assert sorted(len(attempt.actions) for attempt in scored.attempts) == [0, 1]
    assert capsules(grbl)[0].system["model"] == "scripted"


async def test_a_successor_gets_its_prompt_and_settings_and_its_usage_is_kept(runtime, bare, scored):
    terse = "{model: old, extra_prompt: Be terse., settings: {temperature: 0.1}}"
    grbl = runtime(SUCCESSION.replace("}]", f", models: {{new: {terse}}}}}]"), **scored)

    class Counting(Scripted):
        async def get_response(self, **request):
            return replace(await super().get_response(**request), usage=Usage(input_tokens=70, output_tokens=3))

    model = Counting(Script(*["Hello."] * 2), "old")
    agent = guard(bare(instructions="Be kind."), grbl, models={"old": model})
    await Runner.run(agent, "Hello")
    await grbl.successions.adrain()
    sent = {(each["system_instructions"], each["model_settings"].temperature) for each in model.requests}
    assert sent == {("Be kind.", None), ("Be kind.\n\nBe terse.", 0.1)}
    context = grbl.successions.status()[0].contexts["default"]
    assert [(each.tokens, each.seconds > 0) for each in (context.incumbent, context.successor)] == [(73, True)] * 2


async def test_no_shadow_writes_to_a_conversation_that_the_provider_holds(runtime, bare, scored):
    grbl, both = runtime(SUCCESSION, **scored), models(["Hello."], ["Hello."])
    await Runner.run(guard(bare(), grbl, models=both), "Hello", conversation_id="conv_1")
    await grbl.successions.adrain()
    assert (len(both["old"].requests), both["new"].requests) == (1, [])
