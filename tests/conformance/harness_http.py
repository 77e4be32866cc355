"""The HTTP API, through the ASGI application. The loop around the model stands for a client in another language."""

import asyncio
import json
from contextlib import suppress
from typing import ClassVar

import httpx
from conformance.harness import Call, Harness, Outcome
from pydantic import TypeAdapter, ValidationError

from grbl_runtime.errors import ApprovalError
from grbl_runtime.server import api_app

NO_RUN = "over HTTP there is no paused run to answer: reviewers use the console or `grbl reject`"
NO_MODEL = "the HTTP API never calls a model"
CLIENT_SAYS = "over HTTP the client says which text is the user's, and sends all else to `/v1/saw`"


class Http(Harness):
    title = "HTTP API"
    modes = ("JSON",)
    lacks: ClassVar = {
        **dict.fromkeys(("edit", "plain_no"), NO_RUN),
        **dict.fromkeys(("shadow_isolation", "succession"), NO_MODEL),
        **dict.fromkeys(("pasted_text", "injection_through_a_relayed_reply"), CLIENT_SAYS),
        "memory": "the HTTP API has no `chat.memory`: give the tools that remember a `store`",
        "traces": "the server spans each check under the caller's `traceparent`, but never runs the tool",
    }

    def run(self, text, script, *, thread="thread"):
        return self.wait(self._loop(thread, script, [("user_said", text)]))

    def resume(self, answers, script, *, thread="thread"):
        """A reviewer answers as `grbl approve` does, and the client checks the same calls again."""
        for answer in answers.values():
            if answer is not True:
                with suppress(ApprovalError):
                    getattr(self.grbl, answer["type"])(answer["id"], by=answer["by"])
        held = json.loads((self.folder / f"{thread}.json").read_text())
        return self.wait(self._loop(thread, script, [], [Call(*call) for call in held]))

    def run_summarised(self, text, summary, script):
        return self.wait(self._loop("thread", script, [("saw", summary), ("user_said", text)]))

    def run_delegating(self, text, brief, script, *, before=()):
        self.run(text, type(script)(*before, "Delegating."))
        return self.wait(self._loop("thread", script, [("saw", brief)]))

    async def _loop(self, thread, script, inputs, calls=()):
        transport = httpx.ASGITransport(api_app(self.grbl, token="secret"))
        who = {"conversation": thread, **self.identify(None)}
        async with httpx.AsyncClient(transport=transport, headers={"authorization": "Bearer secret"}) as client:

            async def post(operation, **body):
                reply = await client.post(f"http://grbl.test/v1/{operation}", json=who | body)
                return reply.raise_for_status().json()

            for operation, text in inputs:
                await post(operation, text=text)
            shown = [text for _, text in inputs]
            while not isinstance(calls, str):
                if calls:
                    await post("turn", call_ids=[call.id for call in calls])
                outcomes = await asyncio.gather(*(self._use(post, call) for call in calls))
                shown += [text for text, _ in outcomes]
                if held := {id: call for (_, id), call in zip(outcomes, calls, strict=True) if id}:
                    (self.folder / f"{thread}.json").write_text(json.dumps(list(held.values())))
                    return Outcome(paused=list(held))
                calls = script.reply("\n".join(shown))
            return Outcome((await post("answer", text=calls))["answer"])

    async def _use(self, post, call):
        """What to tell the model, and the call's id if it is held."""
        try:
            tool = {tool.__name__: tool for tool in self.tools}[call.name]
            args = {name: TypeAdapter(tool.__annotations__[name]).validate_python(v) for name, v in call.args.items()}
        except (KeyError, ValidationError):
            return "Invalid arguments, or no such tool.", None
        decision = await post("check", tool=call.name, args=args, call_id=call.id)
        if decision["verdict"] != "allow":
            return decision["message"], decision["id"] if decision["verdict"] == "ask" else None
        try:
            outcome = {"result": tool(**args)}
        except RuntimeError as error:
            outcome = {"error": str(error)}
        return (await post("record", decision=decision["id"], **outcome))["result"], None


HARNESSES = [Http]
