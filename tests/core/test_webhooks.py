import base64
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from ledger_helpers import grbl_command
from standardwebhooks import Webhook

from grbl_runtime import UsageError
from grbl_runtime.core import webhooks

SECRET = "whsec_" + base64.b64encode(b"k" * 25).decode()
CALL = "pay", {"amount": 500, "password": "one-secret"}


class Receiver:
    """Checks each request with the reference library. `statuses` are its next answers, and after them comes 200."""

    def __init__(self):
        self.events, self.attempts, self.statuses, self.port = queue.Queue(), [], [], 0
        self.start()

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                event = Webhook(os.environ["GRBL_WEBHOOK_SECRET"]).verify(body, dict(self.headers))
                receiver.attempts.append(self.headers)
                status = receiver.statuses.pop(0) if receiver.statuses else 200
                self.send_response(status)
                self.send_header("retry-after", "1")
                self.end_headers()
                self.wfile.write(b'{"approve": true}')
                if status == 200:
                    receiver.events.put(event)

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def next(self):
        event = self.events.get(timeout=30)
        return event["type"], event["data"]["id"], event["data"]["status"]

    def constitution(self, content=False):
        return f"""
        name: a
        rules: [{{id: large, when: args.amount > 100, then: ask}}]
        approvals:
          expire: 1h
          console: https://ops.test/grbl/
          webhook: {{url: "http://127.0.0.1:{self.port}/hook", content: {content}}}
        """


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("GRBL_WEBHOOK_SECRET", SECRET)
    monkeypatch.setattr(webhooks, "POLL", 0.05)
    receiver = Receiver()
    yield receiver
    receiver.stop()


@pytest.mark.parametrize("secret", [SECRET, SECRET.rstrip("="), SECRET.removeprefix("whsec_"), "0123456789abcdef" * 2])
def test_the_reference_library_accepts_an_event_under_any_secret_that_it_reads(receiver, start, monkeypatch, secret):
    monkeypatch.setenv("GRBL_WEBHOOK_SECRET", secret)
    chat = start(receiver.constitution()).conversation("c")
    held = chat.check(*CALL)
    link = f"https://ops.test/grbl/decisions/{held.id}"
    data = {"id": held.id, "agent": "a", "tool": "pay", "rules": ["large"], "status": "waiting", "link": link}
    assert receiver.events.get(timeout=30)["data"] == data
    assert chat.check(*CALL).verdict == "ask"


@pytest.mark.parametrize("secret", ["", "whsec_c2hvcnQ=", "é" * 40])
def test_a_secret_that_is_missing_or_weak_stops_the_start(receiver, start, monkeypatch, secret):
    monkeypatch.setenv("GRBL_WEBHOOK_SECRET", secret)
    with pytest.raises(UsageError, match="GRBL_WEBHOOK_SECRET"):
        start(receiver.constitution())


@pytest.mark.both_backends
def test_each_end_of_a_hold_is_announced_once_by_two_processes(receiver, start, clock):
    one, two = start(receiver.constitution()), start(receiver.constitution())
    ids = [one.conversation(name).check(*CALL).id for name in "abcd"]
    two.approve(ids[0], by="bob")
    two.reject(ids[1], by="bob")
    one.abandon(ids[2])
    one.conversation("a").check(*CALL)
    clock.advance(3601)
    ends = [("decided", "approved"), ("decided", "rejected"), ("abandoned", "abandoned"), ("expired", "expired")]
    expected = {(f"approval.{type}", id, status) for id, (type, status) in zip(ids, ends, strict=True)}
    assert {receiver.next() for _ in range(8)} == expected | {("approval.requested", id, "waiting") for id in ids}
    one.close()
    two.close()
    start(receiver.constitution()).close()
    assert len({headers["webhook-id"] for headers in receiver.attempts}) == len(receiver.attempts) == 8


def test_content_is_sent_only_on_request_and_masked(receiver, start):
    grbl = start(receiver.constitution(content=True))
    grbl.approve(grbl.conversation("c", principal="ann", attrs={"tenant": "acme"}).check(*CALL).id, by="bob")
    data = [receiver.events.get(timeout=30)["data"] for _ in range(2)][1]
    assert (data["conversation"], data["attrs"], data["reviews"][0]["by"]) == ("c", {"tenant": "acme"}, "bob")
    assert "one-secret" not in str(data)


def test_a_retry_keeps_its_id_and_has_a_fresh_timestamp(receiver, start):
    receiver.statuses = [503]
    start(receiver.constitution()).conversation("c").check(*CALL)
    receiver.next()
    first, second = receiver.attempts
    assert first["webhook-id"] == second["webhook-id"]
    assert int(first["webhook-timestamp"]) < int(second["webhook-timestamp"])


def test_an_event_that_is_refused_holds_up_no_other(receiver, start):
    receiver.statuses = [400]
    grbl = start(receiver.constitution())
    refused, other = (grbl.conversation(name).check(*CALL).id for name in "ab")
    assert [receiver.next()[1] for _ in range(2)] == [other, refused]


def test_calls_from_before_the_webhook_are_not_announced(receiver, start):
    start("{name: a, rules: [{id: all, when: true, then: ask}]}").conversation("old").check(*CALL)
    start(receiver.constitution()).close()
    assert receiver.attempts == []


@pytest.mark.sqlite_only
def test_events_survive_the_death_of_the_agent_while_the_receiver_is_down(receiver, start, ledger_location, tmp_path):
    start(receiver.constitution(), clock=time.time).close()
    receiver.stop()
    program = f"""if True:
        import logging, os, time, grbl_runtime
        grbl = grbl_runtime.Runtime({str(tmp_path / "constitution.yaml")!r}, ledger={ledger_location!r})
        print(grbl.conversation("c").check(*{CALL}).id, flush=True)
        while not list(grbl.ledger.find(tag="sent")):
            time.sleep(0.01)
        os.kill(os.getpid(), 9)
    """
    agent = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert agent.returncode == -signal.SIGKILL
    receiver.start()
    id = agent.stdout.strip()
    assert grbl_command("approve", id, "--by", "bob", "-l", ledger_location).exit_code == 0
    assert [receiver.next() for _ in range(2)] == [
        ("approval.requested", id, "waiting"),
        ("approval.decided", id, "approved"),
    ]


def test_the_example_resumes_a_paused_graph_from_the_event(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "resume_on_approval.py"
    with subprocess.Popen([sys.executable, "-u", example], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as agent:
        try:
            id = agent.stdout.readline().split()[-3]
            for name in ("bob", "cy"):
                assert grbl_command("approve", id, "--by", name, "-l", tmp_path / "grbl.db").exit_code == 0
            assert agent.communicate(timeout=60)[0] == "The call was approved. The model read: Sent 500 to Acme.\n"
        finally:
            agent.kill()
