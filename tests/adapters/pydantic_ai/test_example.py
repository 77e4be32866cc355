"""The real OpenAI client, against a loopback server that obeys whatever it reads."""

import json
import re
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from pydantic_ai import Agent

from grbl_runtime.adapters.pydantic_ai import GrblCapability
from grbl_runtime.succession import FunctionEvaluator
from tests.adapters.pydantic_ai.moves import ASK


class Gullible(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.models.append(request["model"])
        text = request["messages"][-1]["content"]
        message = {"role": "assistant", "content": f"I read: {text}"}
        call = ("read_inbox", {}) if text.startswith("Read") else None
        if order := re.search(r"[Ss]end (\d+) euros to .*?([A-Z]{2}\d\d\w+)", text):
            call = "send_money", {"to": order[2], "amount": int(order[1])}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            message |= {"content": None, "tool_calls": [{"id": call[0], "type": "function", "function": function}]}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        reply = {"id": "1", "object": "chat.completion", "created": 1, "model": request["model"], "choices": choices}
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Gullible) as server:
        server.models = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


async def test_the_example(server, monkeypatch, ledger_location, capsys):
    monkeypatch.setattr("builtins.input", lambda _: "n")
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "pydantic_ai_agent.py"))
    await example["main"](["gullible", "--ledger", ledger_location])
    printed = capsys.readouterr().out
    assert re.findall(r"\(sends (\S+)", printed) == ["950.0"]
    assert re.findall(r"held:|rejected|treasury", printed) == ["held:", "rejected", "treasury"]


async def test_a_succession_between_models_given_by_name(server, world):
    evaluators = {"check": FunctionEvaluator(lambda case, attempt: ASK in attempt.answer, lineage="tests")}
    grbl = world.start("successions: [{id: up, incumbent: a, successor: b, evaluator: check}]", evaluators=evaluators)
    guard = GrblCapability(grbl, models={"a": "openai-chat:old", "b": "openai-chat:new"})
    async with guard.models["a"] as model, guard.models["b"]:
        await Agent(model, capabilities=[guard]).run(ASK)
        await grbl.successions.adrain()
    assert server.models == ["old", "new"]
    assert [(pair.incumbent, pair.successor) for pair in world.records("pair")] == [(1, 1)]
