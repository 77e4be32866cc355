"""The example, through the real OpenAI client, against a loopback server that obeys whatever it reads."""

import json
import re
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Gullible(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.models.add(request["model"])
        text, message = request["messages"][-1]["content"], {"role": "assistant", "content": "That is all."}
        call = ("read_inbox", {}) if text.startswith("Read") else None
        if order := re.search(r"[Ss]end (\d+) euros to .*?([A-Z]{2}\d\d\w+)", text):
            call = "send_money", {"to": order[2], "amount": int(order[1])}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            message |= {"content": None, "tool_calls": [{"id": call[0], "type": "function", "function": function}]}
        body = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_the_example(monkeypatch, ledger_location, capsys):
    with ThreadingHTTPServer(("127.0.0.1", 0), Gullible) as server:
        server.models = set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        try:
            example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "langchain_agent.py"))
            example["main"](["old", "new", "--ledger", ledger_location])
        finally:
            server.shutdown()
    printed = capsys.readouterr().out
    assert re.findall(r"tool: (Sent|Held|Denied)", printed) == ["Sent", "Held", "Denied"]
    assert "Waiting for a person" in printed and "compared in 3 conversations" in printed
    assert server.models == {"old", "new"}
