"""Offering a gateway over standard input and output, or over HTTP."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar, cast

import anyio
from mcp.server.lowlevel.server import Server
from mcp.server.stdio import stdio_server
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from grbl_runtime.adapters.mcp.transports import MAX_MESSAGE
from grbl_runtime.errors import UsageError
from grbl_runtime.http_servers import LOOPBACK, bears

T = TypeVar("T")
MIN_TOKEN = 16


def run_until_signalled(work: Callable[[], Awaitable[T]]) -> T | None:
    """Run an event loop. A signal cancels it, in the one way that lets the SDK stop the servers, and gives None."""

    async def main() -> T | None:
        loop = asyncio.get_running_loop()
        with anyio.CancelScope() as scope:
            numbers = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
            heeded = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
            before = {number: signal.getsignal(number) for number in heeded}
            for number in heeded:
                with suppress(NotImplementedError):  # Only so that a signal wakes a loop that was about to sleep.
                    loop.add_signal_handler(number, lambda: None)
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(scope.cancel))
            try:
                return await work()
            finally:
                for number, handler in before.items():
                    signal.signal(number, handler)
        return None

    return asyncio.run(main())


def claim_stdout() -> int:
    """The descriptor of the real standard output. From now on, whatever else is printed goes to standard error."""
    wire = os.dup(1)
    os.dup2(2, 1)
    return wire


async def serve_stdio(server: Server[Any], wire: int) -> None:
    """Serve until the client closes standard input, or goes away.

    The SDK's own threads cannot be abandoned: after a signal they would wait for the client to write or read once more.
    """
    try:
        async with stdio_server(cast(Any, _input_lines()), cast(Any, _Output(wire))) as (read, write):
            await server.run(read, write, server.create_initialization_options())
    except* BrokenPipeError:
        pass


async def _input_lines() -> AsyncIterator[str]:
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def read() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError), open(0, "rb", buffering=2**16, closefd=False) as stream:
                for line in stream:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, name="grbl-stdin", daemon=True).start()
    while line := await lines.get():
        yield line.decode(errors="replace")


class _Output:
    def __init__(self, wire: int) -> None:
        self._wire, self._queue = wire, SimpleQueue[tuple[str, Future[None]]]()
        threading.Thread(target=self._drain, name="grbl-stdout", daemon=True).start()

    async def write(self, text: str) -> None:
        self._queue.put((text, written := Future[None]()))
        await asyncio.wrap_future(written)

    async def flush(self) -> None:
        """`write` has done it."""

    def _drain(self) -> None:
        while True:
            text, written = self._queue.get()
            if written.set_running_or_notify_cancel():
                try:
                    rest = memoryview(text.encode())
                    while rest:
                        rest = rest[os.write(self._wire, rest) :]
                except Exception as error:
                    written.set_exception(error)
                else:
                    written.set_result(None)


def checked_token(token: str) -> str:
    if len(token := token.strip()) < MIN_TOKEN or not (token.isascii() and token.isprintable()):
        raise UsageError(
            f"Serving over HTTP needs a token of at least {MIN_TOKEN} ASCII characters in GRBL_MCP_TOKEN. "
            "`openssl rand -hex 32` makes one."
        )
    return token


def http_app(gateway: Server[Any], token: str, *, host: str = LOOPBACK) -> ASGIApp:
    """An ASGI application that serves /mcp to requests that bear the token. On loopback it checks Host and Origin."""
    token = checked_token(token)
    app = gateway.streamable_http_app(host=host, max_request_body_size=MAX_MESSAGE)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or bears(scope["headers"], token):
            await app(scope, receive, send)
        else:
            refusal = PlainTextResponse("Send the gateway's bearer token.", 401, {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send)

    return guarded


async def serve_http(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until interrupted."""
    import uvicorn

    config = uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2)
    await uvicorn.Server(config).serve([listener])
