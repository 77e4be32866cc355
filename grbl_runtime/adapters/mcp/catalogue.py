"""The servers' tools under their public names.

Invariant: the client is shown, and calls are validated against, only definitions that the ledger has accepted.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import mcp_types as types
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged
from pydantic import ValidationError

from grbl_runtime.adapters.common.schemas import Schema
from grbl_runtime.adapters.mcp.content import note
from grbl_runtime.adapters.mcp.pins import Change, pin
from grbl_runtime.adapters.mcp.upstream import Unavailable, Upstream, dumped
from grbl_runtime.core.checking import MAX_NAME
from grbl_runtime.core.conversation import Conversation
from grbl_runtime.guards.authoring.drafting import MCP_CONTENT
from grbl_runtime.guards.inputs import Unreadable, readable
from grbl_runtime.ledger import offload
from grbl_runtime.text import visible
from grbl_runtime.values import Json

log = logging.getLogger("grbl_runtime")


class Route(NamedTuple):
    upstream: Upstream
    tool: types.Tool
    definition: Json
    """As it is pinned and shown."""
    arguments: Schema
    returns: Schema | None


class Catalogue:
    """Its methods raise LedgerError."""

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
            changed = await offload(pin, grbl, {name: route.definition for name, route in routes.items()})
            for name in changed.keys() - self.held.keys():
                log.warning('The tool "%s" has changed. Review it with `grbl mcp --changes`.', visible(name))
            held = changed if (await offload(lambda: grbl.rulebook)).enforcing else {}
            offered = []
            for name, route in routes.items():
                with suppress(ValidationError):  # The accepted definition may have been erased.
                    offered.append(types.Tool.model_validate(held[name].accepted if name in held else route.definition))
            await note(self._chat, "tools/list", [dumped(tool) for tool in offered])
            self.routes, self.held, self._offered, self._stocked = routes, held, offered, stock


def _routes(stock: dict[Upstream, list[types.Tool]]) -> dict[str, Route]:
    routes = {}
    for upstream, tools in stock.items():
        for tool in tools:
            name = upstream.named(tool.name)
            shown = {key: value for key, value in dumped(tool).items() if key not in ("_meta", "icons", "execution")}
            try:
                readable(shown)
                if name in routes or name in MCP_CONTENT or not (0 < len(name) <= MAX_NAME and name.isprintable()):
                    raise Unreadable("has a name that is taken or unreadable")
            except Unreadable as error:
                log.warning('The tool "%s" is left out: it %s.', visible(name[:MAX_NAME]), error)
                continue
            returns = Schema(tool.output_schema) if tool.output_schema else None
            routes[name] = Route(upstream, tool, shown | {"name": name}, Schema(tool.input_schema), returns)
    return routes
