"""The CPU time that `grbl serve` adds to a check. It reads /proc, so it needs Linux.

python benchmarks/http_api.py [LEDGER]
"""

import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from grbl_runtime import Runtime

CONSTITUTION = Path(__file__).parents[1] / "examples" / "vercel_ai" / "constitution.yaml"
CALLS = {"read_inbox": {}, "send_money": {"to": "DE89370400440532013000", "amount": 5}}
ROUNDS, CHECKS = 5, 400


def cpu(pid):
    """Seconds that all of a process's threads have run."""
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def per_check(pid, check, tool):
    thread, before = str(time.time()), cpu(pid)
    for n in range(CHECKS):
        check({"conversation": f"{thread}-{n // 20}", "tool": tool, "args": CALLS[tool], "call_id": str(n)})
    return (cpu(pid) - before) / CHECKS * 1000


def main(ledger):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "grbl_runtime.cli", "serve", "-c", CONSTITUTION, "-l", ledger, "--port", str(port)]
    server = subprocess.Popen(command, env=os.environ | {"GRBL_AGENT_TOKEN": "t"}, stderr=subprocess.PIPE, text=True)
    next(line for line in server.stderr if "running on" in line)
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def over_http(body):
        connection.request("POST", "/v1/check", json.dumps(body).encode(), {"authorization": "Bearer t"})
        assert json.load(connection.getresponse())["verdict"] == "allow"

    def in_process(body):
        grbl.conversation(body.pop("conversation")).check(**body)

    try:
        with Runtime(CONSTITUTION, ledger=ledger) as grbl:
            for tool in CALLS:
                sides = (os.getpid(), in_process), (server.pid, over_http)
                rounds = [[per_check(pid, check, tool) for pid, check in sides] for _ in range(ROUNDS)]
                direct, served = map(statistics.median, zip(*rounds, strict=True))
                print(f"{tool}: {direct:.2f} ms in process, {served:.2f} ms served, {served - direct:.2f} ms added")
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if sys.argv[1:] else f"{folder}/grbl.db")
