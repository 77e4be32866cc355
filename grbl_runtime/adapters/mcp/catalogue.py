"""The servers' tools under their public names.

Invariant: the client is shown, and calls are validated against, only definitions that the ledger has accepted.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import mcp_types as types
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged

from grbl_runtime.adapters.common.schemas import Schema
from grbl_runtime.adapters.mcp.content import in_force, note
from grbl_runtime.adapters.mcp.upstream import Unavailable, Upstream, dumped
from grbl_runtime.core.journal import MAX_NAME
from grbl_runtime.core.pins import Change, pin
from grbl_runtime.core.steps import arun_steps, step
from grbl_runtime.guards.authoring.definition import MCP_CONTENT
from grbl_runtime.guards.inputs import Unreadable, readable
from grbl_runtime.runtime import Conversation
from grbl_runtime.text import visible
from grbl_runtime.values import Json

log = logging.getLogger("grbl_runtime")


class Route(NamedTuple):
    """Where a tool's calls go. `name` is the constitution's name for it, and `definition` is what is pinned."""

    name: str
    upstream: Upstream
    tool: types.Tool
    definition: Json
    arguments: Schema
    returns: Schema | None


class Catalogue:
    """`routes` and `held` go by the names that the client is shown. The methods raise LedgerError."""

    def __init__(
        self, chat: Conversation, upstreams: list[Upstream], announce: Callable[[ServerEvent], Awaitable[None]]
    ) -> None:
        self._chat, self._upstreams, self._announce = chat, upstreams, announce
        self.routes: dict[str, Route] = {}
        self.held: dict[str, Change] = {}
        self._offered: list[types.Tool] = []
        self._stocked: dict[Upstream, list[types.Tool]] = {}
        self._stocking = asyncio.Lock()

    async def listed(self) -> list[types.Tool]:
        """The tools to show. A server that is down or silent keeps those that it last listed."""

        async def relist(upstream: Upstream) -> None:
            try:
                await upstream.relist() if upstream.up else upstream.wake()
            except Unavailable as error:
                log.warning("%s", error)

        await asyncio.gather(*map(relist, self._upstreams))
        await self.take_stock()
        return self._offered

    async def route(self, name: str) -> Route | None:
        """Where a call goes, by the latest word of its server. Raises Unavailable."""
        known = self.routes.get(name)
        owners = [known.upstream] if known else [up for up in self._upstreams if name.startswith(up.named(""))]
        was_held = name in self.held
        for upstream in owners:
            if upstream.stale or was_held or not known:
                await upstream.relist()
        if was_held or any(upstream.tools is not self._stocked[upstream] for upstream in owners):
            await self.take_stock()
        if was_held and name not in self.held:
            await self._announce(ToolsListChanged())
        return self.routes.get(name)

    async def take_stock(self) -> None:
        """Compare the tools that the servers last listed with those that were accepted."""
        async with self._stocking:
            stock = {upstream: upstream.tools for upstream in self._upstreams}
            if not self.held and all(tools is self._stocked.get(upstream) for upstream, tools in stock.items()):
                return
            grbl, routes = self._chat.runtime, _routes(stock)
            changed = await arun_steps(step(pin, grbl, {route.name: route.definition for route in routes.values()}))
            changed = {name: changed[route.name] for name, route in routes.items() if route.name in changed}
            for name in changed.keys() - self.held.keys():
                log.warning('The tool "%s" has changed. Review it with `grbl mcp --changes`.', visible(name))
            held = changed if (await in_force(self._chat)).enforcing else {}
            offered = []
            for name, route in routes.items():
                if definition := held[name].accepted if name in held else route.definition:  # It may have been erased.
                    offered.append(types.Tool.model_validate(definition | {"name": name}))
            await note(self._chat, "tools/list", [dumped(tool) for tool in offered])
            self.routes, self.held, self._offered, self._stocked = routes, held, offered, stock


def _routes(stock: dict[Upstream, list[types.Tool]]) -> dict[str, Route]:
    routes: dict[str, Route] = {}
    for upstream, tools in stock.items():
        for tool in tools:
            name = upstream.listed_as(tool.name)
            try:
                if name in routes:
                    raise Unreadable("has a name that is taken")
                routes[name] = _route(upstream, tool)
            except Unreadable as error:
                log.warning('The tool "%s" is left out: it %s.', visible(name[:MAX_NAME]), visible(str(error)))
    return routes


def _route(upstream: Upstream, tool: types.Tool) -> Route:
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
    return Route(name, upstream, tool, definition | {"name": name}, arguments, returns)
