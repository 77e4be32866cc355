"""Resume a paused LangGraph run when the webhook says that its call was decided.

    pip install ".[langchain]"
    python examples/resume_on_approval.py

The model is scripted, and nothing is really paid. Answer from another terminal, as the program tells you.
"""

import base64
import os
import queue
import secrets
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from standardwebhooks import Webhook, WebhookVerificationError

from grbl_runtime import Runtime
from grbl_runtime.adapters.langchain import GrblMiddleware

SECRET = os.environ.setdefault("GRBL_WEBHOOK_SECRET", "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode())
events = queue.Queue()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            events.put(Webhook(SECRET).verify(body, dict(self.headers)))
            self.send_response(204)
        except WebhookVerificationError:
            self.send_response(401)
        self.end_headers()


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def send_money(to: str, amount: int) -> str:
    """Send euros."""
    return f"Sent {amount} to {to}."


def main():
    receiver = HTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    two_of_finance = {"group": "finance", "quorum": 2}
    constitution = {
        "name": "payments",
        "reviewers": {"finance": ["bob", "cy"]},
        "rules": [{"id": "large", "when": "args.amount > 100", "then": "ask", "approver": two_of_finance}],
        "approvals": {"webhook": {"url": f"http://127.0.0.1:{receiver.server_port}/"}},
    }
    payment = {"name": "send_money", "args": {"to": "Acme", "amount": 500}, "id": "call-1"}
    model = Scripted(messages=iter([AIMessage("", tool_calls=[payment]), AIMessage("That is all.")]))

    with Runtime(constitution) as grbl:
        agent = create_agent(model, [send_money], middleware=[GrblMiddleware(grbl)], checkpointer=InMemorySaver())
        agent.invoke({"messages": [("user", "Pay Acme 500")]}, {"configurable": {"thread_id": secrets.token_hex(4)}})

        for event in iter(events.get, None):
            call = grbl.held(event["data"]["id"])  # The event only wakes us: the ledger says how things stand.
            thread = {"configurable": {"thread_id": call.conversation}}
            if not agent.get_state(thread).interrupts:
                continue  # An event can come twice, and by then the run has gone on.
            if event["type"] == "approval.requested":
                print(f"It needs {call.needs_text}: grbl approve {call.id} --by NAME")
            elif event["type"] == "approval.decided":
                messages = agent.invoke(Command(resume=True), thread)["messages"]
                print(f"The call was {event['data']['status']}. The model read: {messages[-2].text}")
                return


if __name__ == "__main__":
    main()
