"""What the console, the HTTP API and the MCP gateway all do as web servers."""

import hmac
import socket
from collections.abc import AsyncIterable, Iterable

from grbl_runtime.errors import UsageError

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int) -> socket.socket:
    """Port 0 picks a free one. Raises UsageError."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error.strerror}. Pick another.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def bears(headers: Iterable[tuple[bytes, bytes]], token: str) -> bool:
    """Whether a request with these ASGI headers has this bearer token."""
    scheme, _, given = dict(headers).get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())


async def read_body(chunks: AsyncIterable[bytes], limit: int) -> bytes | None:
    """A request's body, or None as soon as it has more bytes than the limit."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)
