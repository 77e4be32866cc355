"""The servers' tools under their public names.

Invariant: the client is shown, and calls are validated against, only definitions that the ledger has accepted.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import mcp_types as types
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged

from grbl_runtime import Conversation
from grbl_runtime.adapters.common.schemas import Schema
from grbl_runtime.adapters.mcp.content import record_once, rulebook_of
from grbl_runtime.adapters.mcp.upstream import Unavailable, Upstream, dumped
from grbl_runtime.core.journal import MAX_NAME
from grbl_runtime.core.pins import Change, pin
from grbl_runtime.core.steps import arun_steps, step
from grbl_runtime.guards.authoring.definition import MCP_CONTENT
from grbl_runtime.guards.inputs import Unreadable, readable
from grbl_runtime.text import visible
from grbl_runtime.values import Json

log = logging.getLogger("grbl_runtime")


class ServerTool(NamedTuple):
    """A tool as its server `listed` it. `name` is the constitution's name for it, and `definition` is pinned."""

    name: str
    upstream: Upstream
    listed: types.Tool
    definition: Json
    arguments: Schema
    returns: Schema | None


class Catalogue:
    """`tools` and `held` go by the names that the client is shown. The methods raise LedgerError."""

    def __init__(
        self, chat: Conversation, upstreams: list[Upstream], announce: Callable[[ServerEvent], Awaitable[None]]
    ) -> None:
        self._chat, self._upstreams, self._announce = chat, upstreams, announce
        self.tools: dict[str, ServerTool] = {}
        self.held: dict[str, Change] = {}
        self._offered: list[types.Tool] = []
        self._listings: dict[Upstream, list[types.Tool]] = {}
        self._refreshing = asyncio.Lock()

    async def listed(self) -> list[types.Tool]:
        """The tools to show. A server that is down or silent keeps those that it last listed."""

        async def relist(upstream: Upstream) -> None:
            try:
                await upstream.relist() if upstream.up else upstream.wake()
            except Unavailable as error:
                log.warning("%s", error)

        await asyncio.gather(*map(relist, self._upstreams))
        await self.refresh()
        return self._offered

    async def find(self, name: str) -> ServerTool | None:
        """The tool that a call is for, by the latest word of its server. Raises Unavailable."""
        known = self.tools.get(name)
        owners = [known.upstream] if known else [up for up in self._upstreams if name.startswith(up.named(""))]
        was_held = name in self.held
        for upstream in owners:
            if upstream.stale or was_held or not known:
                await upstream.relist()
        if was_held or any(upstream.tools is not self._listings[upstream] for upstream in owners):
            await self.refresh()
        if was_held and name not in self.held:
            await self._announce(ToolsListChanged())
        return self.tools.get(name)

    async def refresh(self) -> None:
        """Compare the tools that the servers last listed with those that were accepted."""
        async with self._refreshing:
            listings = {upstream: upstream.tools for upstream in self._upstreams}
            if not self.held and all(tools is self._listings.get(upstream) for upstream, tools in listings.items()):
                return
            grbl, tools = self._chat.runtime, _by_name(listings)
            changed = await arun_steps(step(pin, grbl, {tool.name: tool.definition for tool in tools.values()}))
            changed = {name: changed[tool.name] for name, tool in tools.items() if tool.name in changed}
            for name in changed.keys() - self.held.keys():
                log.warning('The tool "%s" has changed. Review it with `grbl mcp --changes`.', visible(name))
            held = changed if (await rulebook_of(self._chat)).enforcing else {}
            offered = []
            for name, tool in tools.items():
                if definition := held[name].accepted if name in held else tool.definition:  # It may have been erased.
                    offered.append(types.Tool.model_validate(definition | {"name": name}))
            await record_once(self._chat, "tools/list", [dumped(tool) for tool in offered])
            self.tools, self.held, self._offered, self._listings = tools, held, offered, listings


def _by_name(listings: dict[Upstream, list[types.Tool]]) -> dict[str, ServerTool]:
    tools: dict[str, ServerTool] = {}
    for upstream, listing in listings.items():
        for tool in listing:
            name = upstream.listed_as(tool.name)
            try:
                if name in tools:
                    raise Unreadable("has a name that is taken")
                tools[name] = _server_tool(upstream, tool)
            except Unreadable as error:
                log.warning('The tool "%s" is left out: it %s.', visible(name[:MAX_NAME]), visible(str(error)))
    return tools


def _server_tool(upstream: Upstream, tool: types.Tool) -> ServerTool:
    """Raises Unreadable for a tool that cannot be offered."""
    name = upstream.named(tool.name)
    if name in MCP_CONTENT or not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise Unreadable("has a name that is reserved or unreadable")
    if tool.execution and tool.execution.task_support == "required":
        raise Unreadable("runs only as a task, and the gateway passes no tasks on")
    definition = {key: value for key, value in dumped(tool).items() if key not in ("_meta", "icons", "execution")}
    readable(definition)
    arguments, returns = Schema(tool.input_schema), Schema(tool.output_schema) if tool.output_schema else None
    # A model API refuses the whole request for one invalid schema.
    if defect := arguments.defect or (returns and returns.defect):
        raise Unreadable(f"has an invalid schema. {defect.rstrip('.')}")
    definition |= {"name": name, "inputSchema": arguments.standard}
    definition |= {"outputSchema": returns.standard} if returns else {}
    return ServerTool(name, upstream, tool, definition, arguments, returns)
