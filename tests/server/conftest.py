import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest


@pytest.fixture
def grbl_serve(ledger_location, monkeypatch):
    """`grbl_serve(constitution, *options)` runs the real command, and gives a client that holds the agent's token."""
    monkeypatch.setenv("GRBL_AGENT_TOKEN", "secret")
    with ExitStack() as stack:

        def grbl_serve(constitution, *options, workers=1):
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            command = [sys.executable, "-m", "grbl_runtime.cli", "serve", "-c", constitution, "-l", ledger_location]
            command += ["--port", str(port), "--workers", str(workers), *options]
            server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.callback(server.terminate)
            log = ""
            while log.count("startup complete") < workers or "running on" not in log:
                log += (line := server.stderr.readline())
                assert line, log
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30)
            client.headers.update({"authorization": "Bearer secret", "connection": "close"})
            return stack.enter_context(client)

        yield grbl_serve
