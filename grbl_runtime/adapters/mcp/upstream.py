"""Connections to the servers behind the gateway.

The gateway offers them no sampling, elicitation or roots: a server reaches the client only through what is checked.
A server that stops is started again when it is next needed. A request is never sent twice.
"""

import hashlib
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import mcp_types as types
from mcp import Client, MCPError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged, event_from_wire
from pydantic import ValidationError

from grbl_runtime.adapters.mcp.config import Address
from grbl_runtime.adapters.mcp.listings import drop_invalid_entries
from grbl_runtime.adapters.mcp.transports import Unauthorised, transport
from grbl_runtime.errors import GrblError, UsageError
from grbl_runtime.text import clip, visible
from grbl_runtime.values import Json

log = logging.getLogger("grbl_runtime")
T = TypeVar("T")

START_TIMEOUT = 120.0
"""Seconds. `uvx` and `npx` install a server when it first starts."""
PATIENCE = 15.0
"""How long one server may keep the others waiting, at the start or for a listing."""
MAX_PAGES = 1000
MAX_LISTED_NAME = 64
"""The longest tool name that every client and model API takes."""


class Unavailable(GrblError):
    """A server is down or does not list what it has. The message may quote the server, so it is not for the model."""


class Upstream:
    """One server. `target` is an Address, or a server that `mcp.Client` takes."""

    def __init__(self, prefix: str, target: Any) -> None:
        self.prefix, self._target = prefix, target
        self.title = f'The server "{prefix}"' if prefix else "The server"
        self.tools: list[types.Tool] = []
        """As last listed. It is the same list until they differ."""
        self.capabilities = types.ServerCapabilities()
        self.instructions: str | None = None
        self.on_change: Callable[[ServerEvent], Awaitable[None]] | None = None
        self.failure: str | None = None
        self.settled = anyio.Event()
        """Set when the attempt to connect has succeeded or failed."""
        self._client: Client | None = None
        self._wanted, self._ended = anyio.Event(), anyio.Event()
        self._changes = self._listed = 0

    def named(self, name: str) -> str:
        """A tool's or prompt's name as the constitution and the ledger know it."""
        return f"{self.prefix}__{name}" if self.prefix else name

    def listed_as(self, tool: str) -> str:
        """A tool's name for the client. If the prefix makes it too long, it is cut and ends in a digest."""
        if len(name := self.named(tool)) <= MAX_LISTED_NAME or not self.prefix:
            return name
        digest = f"_{hashlib.sha256(name.encode()).hexdigest()[:6]}"
        room = MAX_LISTED_NAME - len(digest)
        return f"{self.prefix[: max(8, room - len(tool) - 2)]}__{tool}"[:room] + digest

    @property
    def up(self) -> bool:
        return self._client is not None and not self._ended.is_set()

    @property
    def stale(self) -> bool:
        """Whether `tools` may be out of date."""
        return self._listed != self._changes or not self.up

    def wake(self) -> None:
        """Start the server again if it is down, without waiting."""
        if not self.up:
            self._wanted.set()

    async def connect(self) -> Client:
        """Raises Unavailable."""
        if not self.up:
            self.wake()
            await self.settled.wait()
        if self._client is None:
            raise Unavailable(f"{self.title} is down: {self.failure}.")
        return self._client

    async def send(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Make one request. Raises MCPError, which tells the model no more than the server said."""
        if (client := self._client) is None:
            raise MCPError(types.INTERNAL_ERROR, f"{self.title} is down. Try again.")
        try:
            return await request(client)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            if client is self._client:
                self._end()
            if isinstance(error, SessionNotFoundError):
                message = f"{self.title} had ended its session, so the request had no effect. Try again."
                raise MCPError(types.INTERNAL_ERROR, message) from None
            what = "stopped before it responded"
        except MCPError:
            raise
        except Exception as error:
            log.error("%s gave a broken response: %s.", self.title, _cause(error))
            what = "gave a broken response"
        raise MCPError(types.INTERNAL_ERROR, f"{self.title} {what}, so the request may or may not have had its effect.")

    async def relist(self) -> None:
        """Bring `tools` up to date. Raises Unavailable."""
        await self._list_tools(await self.connect())

    async def listing(self, capability: str, field: str, client: Client | None = None) -> list[Any]:
        """Every page of the server's `tools`, `prompts`, `resources` or `resource_templates`. Raises Unavailable."""
        items: list[Any] = []
        pages: list[tuple[list[Any], str | None]] = []
        cursor = None
        try:
            with anyio.fail_after(PATIENCE if self.settled.is_set() or not client else None):
                client = client or await self.connect()
                for _ in range(MAX_PAGES):
                    if getattr(self.capabilities, capability) is None:
                        return items
                    page = await getattr(client, f"list_{field}")(cursor=cursor)
                    entries, cursor = getattr(page, field), page.next_cursor
                    # An empty cursor is valid, but some servers mean "no more" by it, and then start over.
                    if (entries, cursor) in pages:
                        return items
                    pages.append((entries, cursor))
                    items += entries
                    if cursor is None:
                        return items
            cause = f"there are over {MAX_PAGES} pages"
        except Unavailable:
            raise
        except Exception as error:
            if isinstance(error, MCPError) and (error.code == types.METHOD_NOT_FOUND or cursor == ""):
                return items
            if isinstance(error, SessionNotFoundError) and client is self._client:
                self._end()
            cause = _cause(error)
        raise Unavailable(f"{self.title} does not list its {capability}: {cause}.")

    async def run(self) -> None:
        """Keep a connection whenever one is wanted, until cancelled."""
        # Many servers exit at the current protocol's first message. Over HTTP that is only a failed request.
        handshake_first = isinstance(self._target, Address) and bool(self._target.command)
        while True:
            attempt = self.settled
            try:
                await self._connection("legacy" if handshake_first else "auto")
            except Exception as error:
                if handshake_first and type(_root(error)) is MCPError:
                    handshake_first = False
                    continue
                self.failure = _cause(error)
            if attempt.is_set():
                log.error("%s has stopped: %s. It is started again when it is next needed.", self.title, self.failure)
            else:
                self.settled, self._wanted = anyio.Event(), anyio.Event()
                attempt.set()
            await self._wanted.wait()

    async def _connection(self, mode: str) -> None:
        self._ended = anyio.Event()
        target = transport(self._target, self._end) if isinstance(self._target, Address) else self._target
        # Results are not validated here: the client does that, and can say what is wrong.
        client = Client(
            target,
            mode=mode,
            cache=None,
            message_handler=self._heard,
            middleware=[drop_invalid_entries],
            validate_tool_results=False,
        )
        with anyio.fail_after(START_TIMEOUT) as starting:
            async with client, anyio.create_task_group() as tasks:
                self.capabilities, self.instructions = client.server_capabilities, client.instructions
                tasks.start_soon(self._listen, client, listening := anyio.Event())
                with anyio.move_on_after(PATIENCE):
                    await listening.wait()
                known = self.tools
                await self._list_tools(client)
                starting.deadline, self._client, self.failure = math.inf, client, None
                self.settled.set()
                try:
                    if self.tools is not known and self.on_change:
                        await self.on_change(ToolsListChanged())
                    await self._ended.wait()
                finally:
                    self._end()
                tasks.cancel_scope.cancel()

    def _end(self) -> None:
        self._ended.set()
        if self._client:
            self._client, self.failure = None, "the connection closed"
            self.settled, self._wanted = anyio.Event(), anyio.Event()

    async def _list_tools(self, client: Client) -> None:
        changes, tools = self._changes, await self.listing("tools", "tools", client)
        if isinstance(self._target, Address):
            tools = [tool for tool in tools if self._target.offers(tool.name)]
        self.tools, self._listed = self.tools if tools == self.tools else tools, changes

    async def _listen(self, client: Client, listening: anyio.Event) -> None:
        """Under the current protocol, changes come only to those who ask."""
        kinds = {kind: getattr(self.capabilities, kind) for kind in ("tools", "prompts", "resources")}
        wanted: dict[str, Any] = {f"{kind}_list_changed": True for kind, it in kinds.items() if it and it.list_changed}
        with suppress(ListenNotSupportedError, MCPError):
            while wanted:
                with suppress(SubscriptionLost):
                    async with client.listen(**wanted) as events:
                        listening.set()
                        async for event in events:
                            await self._changed(event)
                self._changes += 1
                await anyio.sleep(1)
                self._changes += 1
        listening.set()

    async def _heard(self, message: Any) -> None:
        if isinstance(message, ValidationError):
            junk = clip(str(message.errors()[0]["input"]), 100)
            log.warning("%s printed something that is not MCP, which is ignored: %s", self.title, visible(junk))
        elif event := event_from_wire(getattr(message, "method", ""), None):
            await self._changed(event)

    async def _changed(self, event: ServerEvent) -> None:
        self._changes += isinstance(event, ToolsListChanged)
        if self.on_change:
            await self.on_change(event)


@asynccontextmanager
async def connected(servers: Mapping[str, Any], *, every: bool) -> AsyncIterator[list[Upstream]]:
    """Start all the servers at once. Raises UsageError unless one starts or, with `every`, unless all do."""
    upstreams = [Upstream(prefix, target) for prefix, target in servers.items()]
    failure: Exception | None = None
    async with anyio.create_task_group() as tasks:
        attempts = [upstream.settled for upstream in upstreams]
        for upstream in upstreams:
            tasks.start_soon(upstream.run)
        try:
            await _started(dict(zip(upstreams, attempts, strict=True)), every)
            yield upstreams
        except Exception as error:
            failure = error  # Raised in here, it would come out wrapped in a group.
        tasks.cancel_scope.cancel()
    if failure:
        raise failure


async def _started(attempts: Mapping[Upstream, anyio.Event], every: bool) -> None:
    while True:
        with anyio.move_on_after(PATIENCE):
            for attempt in attempts.values():
                await attempt.wait()
        late = [upstream for upstream, attempt in attempts.items() if not attempt.is_set()]
        for upstream in late:
            log.warning("%s has not responded yet. It has %.0f s in all.", upstream.title, START_TIMEOUT)
        if not late or (not every and any(upstream.up for upstream in attempts)):
            break
    faults = [f"{each.title} did not start: {each.failure}." for each in attempts if each.failure]
    if faults and (every or len(faults) == len(attempts)):
        raise UsageError("\n".join(faults))
    for fault in faults:
        log.error("%s The others are served without it.", fault)


def dumped(model: Any) -> Json:
    """A protocol object as it is on the wire."""
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def list_tools(servers: Mapping[str, Any]) -> list[Json]:
    """Start the servers, and return their tools' definitions under the names that the constitution uses."""
    async with connected(servers, every=True) as upstreams:
        return [dumped(tool) | {"name": each.named(tool.name)} for each in upstreams for tool in each.tools]


def _root(error: BaseException) -> BaseException:
    return _root(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _cause(error: BaseException) -> str:
    match error := _root(error):
        case TimeoutError():
            return "it does not respond"
        case ConnectionClosedError(__cause__=cause):
            return _cause(cause) if cause else "it closed the connection. Check that it works on its own"
        case OSError(filename=str(name)):
            return f"{visible(name)}: {error.strerror}"
        case ValidationError():
            return f"at {visible('.'.join(map(str, error.errors()[0]['loc'])))}: {error.errors()[0]['msg']}"
        case MCPError() | Unavailable() | Unauthorised():
            return visible(clip(str(error), 300)).rstrip(".")
    return visible(clip(f"{type(error).__name__}: {error}", 300)).rstrip(".: ")
