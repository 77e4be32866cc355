"""Servers to put behind the gateway, and a person to put in front."""

import sys
from pathlib import Path

import mcp_types as types
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from grbl_runtime.adapters.mcp.config import Address

BARE = [sys.executable, "-S", str(Path(__file__).with_name("bare_server.py"))]
PAY = {"properties": {"to": {"type": "string"}, "amount": {"type": "integer"}}, "required": ["to", "amount"]}


def bare(*arguments):
    return Address(command=BARE[0], args=[*BARE[1:], *map(str, arguments)])


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


class Recorder(Server):
    """A server that validates nothing, notes what it is sent, and returns `result`. Tools are given as name=schema."""

    def __init__(self, **schemas):
        self.tools, self.calls, self.result = {}, [], {"content": [{"type": "text", "text": "Done."}]}
        self.bus = InMemorySubscriptionBus()
        for name, schema in schemas.items():
            self.define(name, schema)
        super().__init__(
            "recorder",
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=ListenHandler(self.bus),
        )

    def define(self, name, schema, **more):
        self.tools[name] = types.Tool(name=name, input_schema={"type": "object", **schema}, **more)

    async def announce(self):
        await self.bus.publish(ToolsListChanged())

    def create_initialization_options(self):
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def _list(self, ctx, params):
        """One tool to a page."""
        tools, at = list(self.tools.values()), int((params and params.cursor) or 0)
        return types.ListToolsResult(tools=tools[at : at + 1], next_cursor=str(at + 1) if tools[at + 1 :] else None)

    async def _call(self, ctx, params):
        self.calls.append((params.name, params.arguments))
        self.meta = ctx.meta
        if isinstance(self.result, Exception):
            raise self.result
        return types.CallToolResult.model_validate(self.result)


class Person:
    """Answers each form: True or False ticks its box, and a word is the action."""

    def __init__(self, *answers):
        self.answers, self.shown = list(answers), []

    async def __call__(self, context, params):
        self.shown.append(params.message)
        answer = self.answers.pop(0)
        if isinstance(answer, bool):
            return types.ElicitResult(action="accept", content={"approve": answer})
        return types.ElicitResult(action=answer)
