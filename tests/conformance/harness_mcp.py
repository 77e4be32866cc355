"""The official client, the gateway and an SDK server. The loop around the model stands for a desktop agent.

The gateway is never told what the user said. So the landlord is a payee whom the operator has named beforehand, as a
`like` list would. Every run opens a new gateway on the same conversation, as `--conversation` does.
"""

import asyncio
import json
import re
from contextlib import suppress
from typing import ClassVar

from conformance.harness import Call, Harness, Outcome
from conformance.world import LANDLORD
from mcp import Client
from mcp.server.mcpserver import MCPServer

from grbl_runtime.adapters.mcp import open_gateway
from grbl_runtime.errors import ApprovalError

NO_WORDS = "the gateway never sees the user's words, and starts exposed"
NO_MODEL = "the gateway never sees the model or its answer"


class Gateway(Harness):
    title = "MCP gateway"
    modes = ("current protocol", "legacy protocol")
    exposed_by = "the MCP client"
    converts = False
    lacks: ClassVar = {
        "edit": "the gateway offers no edit: reject the call, and ask for another",
        "plain_no": "the gateway has no paused run to answer: use `grbl reject`",
        "memory": "an MCP server has no access to `chat.memory`: give its tools a `store`",
        **dict.fromkeys(("trusted_work_stays_unexposed", "mistakes_stay_unexposed", "pasted_text"), NO_WORDS),
        **dict.fromkeys(("answer_rule", "streaming", "shadow_isolation", "succession"), NO_MODEL),
    }

    def run(self, text, script, *, thread="thread"):
        return self.wait(self._loop([text], [], script, thread))

    def resume(self, answers, script, *, thread="thread"):
        """A reviewer answers as `grbl approve` does, and the model makes the same calls again."""
        for answer in answers.values():
            if answer is not True:
                with suppress(ApprovalError):
                    getattr(self.grbl, answer["type"])(answer["id"], by=answer["by"])
        held = json.loads((self.folder / f"{thread}.json").read_text())
        return self.wait(self._loop([], [Call(*call) for call in held], script, thread))

    def run_summarised(self, text, summary, script):
        return self.run(f"{summary}\n{text}", script)

    def run_delegating(self, text, brief, script, *, before=()):
        """A client's sub-agent uses the client's servers."""
        self.run(text, type(script)(*before, "Delegating."))
        return self.run(brief, script)

    async def _loop(self, shown, calls, script, thread):
        server = MCPServer("bank", log_level="CRITICAL")
        for tool in self.tools:
            server.add_tool(tool)
        chat = self.grbl.run(thread, **self.identify(None)).chat
        chat.instructed(LANDLORD)
        mode = "legacy" if "legacy" in self.mode else "auto"
        async with open_gateway(chat, {"": server}) as gateway, Client(gateway, mode=mode) as client:
            while not isinstance(calls, str):
                results = await asyncio.gather(*(client.call_tool(call.name, call.args) for call in calls))
                texts = ["".join(block.text for block in result.content) for result in results]
                shown += texts
                found = (re.match(r"Held for approval as (\w+)", text) for text in texts)
                if held := {match[1]: call for match, call in zip(found, calls, strict=True) if match}:
                    (self.folder / f"{thread}.json").write_text(json.dumps(list(held.values())))
                    return Outcome(paused=list(held))
                calls = script.reply("\n".join(shown))
        return Outcome(calls)


HARNESSES = [Gateway]
