"""Opening the streams to a server."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from grbl_runtime.adapters.mcp.config import Address

MAX_MESSAGE = 64 * 2**20
"""Bytes in one message over HTTP. The SDK's own limits are below the size of a large screenshot."""


class Unauthorised(Exception):
    """The server wants credentials that it was not given."""


@asynccontextmanager
async def transport(address: Address, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """What `mcp.Client` takes. `on_end` is told when the server stops talking. A command's standard error is ours."""
    url = address.url or ""
    async with AsyncExitStack() as stack:
        if address.command:
            process = StdioServerParameters(
                command=address.command, args=address.args, env=address.env, cwd=address.cwd
            )
            opening = stdio_client(process, stack.enter_context(open(2, "w", closefd=False)))  # noqa: ASYNC230, SIM115
        elif address.type == "sse" or (address.type is None and httpx2.URL(url).path.endswith("/sse")):
            opening = sse_client(url, address.headers, sse_read_timeout=86_400, max_sse_event_size=MAX_MESSAGE)
        else:
            # A tool may take any time: the client decides when to give up.
            timeout, hooks = httpx2.Timeout(30, read=None), {"response": [_authorised]}
            http = httpx2.AsyncClient(headers=address.headers, timeout=timeout, event_hooks=hooks)
            await stack.enter_async_context(http)
            opening = streamable_http_client(url, http_client=http, max_sse_event_size=MAX_MESSAGE)
        read, write = await stack.enter_async_context(opening)
        yield _Watched(read, on_end), write


async def _authorised(response: httpx2.Response) -> None:
    if response.status_code == 401 and response.request.method == "POST":
        raise Unauthorised('it responds with 401 Unauthorized. Give its token under "headers" in a --config file')


class _Watched:
    """A read stream that reports its end, which the SDK's client keeps to itself until the next request fails."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    def __aiter__(self) -> Any:
        return self._stream.__aiter__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._on_end()
        await self._stream.aclose()
