"""The real Claude Code and Codex, each with a new home and an empty environment, on a scripted model on loopback."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CODEX_CONFIG = """
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {plugins = false, apps = false}
model_providers.scripted = {name = "scripted", base_url = "%s/v1", wire_api = "responses"}
"""


class Model(ThreadingHTTPServer):
    """Replies to each request that offers tools with the next of `calls`, each a name and arguments, then "done"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.calls, self.requests = f"http://127.0.0.1:{self.server_port}", [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def next_call(self, request):
        if not request.get("tools"):
            return None
        self.requests.append(request)
        call = self.calls.pop(0) if self.calls else None
        return call() if callable(call) else call

    @property
    def read(self):
        return json.dumps(self.requests[-1])

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call, id = self.server.next_call(request), f"call_{len(self.server.requests)}"
        events = (messages if "/messages" in self.path else responses)(call, id)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events).encode())

    def log_message(self, *_):
        pass


def messages(call, id):
    usage = {"input_tokens": 1, "output_tokens": 1}
    block = {"type": "tool_use", "id": id, "name": call[0], "input": {}} if call else {"type": "text", "text": ""}
    delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])} if call else None
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta or {"type": "text_delta", "text": "done"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(call, id):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    if call:
        item = {"type": "function_call", "call_id": id, "name": call[0], "arguments": json.dumps(call[1])}
    return [
        {"type": "response.created", "response": {"id": id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": id}},
    ]


class Client:
    """One client, in a project of its own."""

    def __init__(self, name, folder, model):
        self.name, self.model, self.home, self.project = name, model, folder / "home", folder / "project"
        (self.home / ".codex").mkdir(parents=True)
        (self.home / ".codex/config.toml").write_text(CODEX_CONFIG % model.url)
        self.project.mkdir()
        self.env = {
            "HOME": str(self.home),
            "PATH": "/usr/bin:/bin",
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": "scripted",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    @property
    def binary(self):
        pattern = "@openai/codex-*/vendor/*/bin/codex" if self.name == "codex" else "@anthropic-ai/claude-code-*/claude"
        return min(Path(os.environ["GRBL_TEST_CLIENTS"], "node_modules").glob(pattern))

    def shell(self, command):
        return ("exec_command", {"cmd": command}) if self.name == "codex" else ("Bash", {"command": command})

    def execute(self, *command):
        options = {"env": self.env, "cwd": self.project, "stdin": subprocess.DEVNULL, "timeout": 120}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def run(self, prompt, *calls, resume=False, allowed=("Bash",)):
        self.model.calls = list(calls)
        if self.name == "codex":
            options = ["exec", "--skip-git-repo-check", "-s", "workspace-write", "--dangerously-bypass-hook-trust"]
            command = [*options, *["resume", "--last"] * resume, prompt]
        else:
            command = ["-p", prompt, *["--continue"] * resume, "--allowedTools", *allowed]
        done = self.execute(self.binary, *command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done
