"""The API as an ASGI application: the token, the limits, and the errors."""

import asyncio
import json
from collections.abc import Mapping
from functools import partial

from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from grbl_runtime import GrblError, LedgerError, Runtime, UsageError
from grbl_runtime.http_servers import bears, read_body
from grbl_runtime.server.openapi import document
from grbl_runtime.server.operations import OPERATIONS, Operation

MAX_BODY_BYTES = 16 * 2**20
_SMALL_BODY_BYTES = 16 * 2**10
_TRACE_CONTEXT = TraceContextTextMapPropagator()


def api_app(grbl: Runtime, *, token: str) -> Starlette:
    """The HTTP API for one agent. Requests must carry `token` as a bearer token."""
    if not (token := token.strip()):
        raise UsageError("The HTTP API needs a token for the agent.")

    async def serve(operation: type[Operation], request: Request) -> Response:
        if not bears(request.headers.raw, token):
            raise HTTPException(401, "Send the agent's token as a bearer token.", {"www-authenticate": "Bearer"})
        declared = int(request.headers.get("content-length", 0))
        if declared > MAX_BODY_BYTES or (body := await read_body(request.stream(), MAX_BODY_BYTES)) is None:
            raise HTTPException(413, f"A request may hold at most {MAX_BODY_BYTES:,} bytes.")
        small = len(body) < _SMALL_BODY_BYTES
        parsed = _parse(operation, body) if small else await asyncio.to_thread(_parse, operation, body)
        caller = context.attach(_TRACE_CONTEXT.extract(request.headers))
        try:
            return _json(vars(await parsed.serve(grbl)))
        finally:
            context.detach(caller)

    def health(request: Request) -> Response:
        return _json({"status": "ok", "agent": grbl.constitution.name})  # Reading the constitution reads the ledger.

    routes = [Route(operation.path, partial(serve, operation), methods=["POST"]) for operation in OPERATIONS]
    routes += [Route("/health", health), Route("/openapi.json", lambda request: _json(document()))]
    return Starlette(routes=routes, exception_handlers={HTTPException: _failure, GrblError: _failure})


def _parse(operation: type[Operation], body: bytes) -> Operation:
    # Only the standard library's parser takes half a surrogate pair, which JavaScript leaves when it cuts a string.
    try:
        return operation.model_validate(json.loads(body))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc'])) or 'The body'}: {each['msg']}." for each in error.errors()[:5])
        raise UsageError(" ".join(problems)) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The body is not JSON that can be read: {error}.") from None


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    return _json({"error": str(error)}, 503 if isinstance(error, LedgerError) else 400)


def _json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(value), status, headers, media_type="application/json")
