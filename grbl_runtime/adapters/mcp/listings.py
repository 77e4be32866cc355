"""Keeps one faulty entry from costing a whole listing, which the SDK accepts or refuses as one."""

import logging
from typing import Any

from mcp.client import MCPMessage, SendNext
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from grbl_runtime.text import clip, visible
from grbl_runtime.values import Json

log = logging.getLogger("grbl_runtime")

_FIELDS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_ENVELOPE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def is_valid_entry(entry: Json, method: str, version: str) -> bool:
    """Whether this version of the protocol allows the entry in a listing. If it does not, the cause is logged."""
    try:
        validate_server_result(method, version, {**_ENVELOPE, _FIELDS[method]: [entry]})
    except ValidationError as error:
        fault = error.errors()[0]
        name = entry.get("name") if isinstance(entry, dict) else entry
        cause = clip(f'"{name}" is left out of {method}: {".".join(map(str, fault["loc"][2:]))}: {fault["msg"]}', 300)
        log.warning("%s, in protocol %s.", visible(cause), version)
        return False
    return True


async def drop_invalid_entries(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Json]:
    """Middleware for the client of a server."""
    result = await call_next(message)
    if (field := _FIELDS.get(message.method)) and isinstance(entries := result.get(field), list):
        version = message.context.protocol_version
        return result | {field: [entry for entry in entries if is_valid_entry(entry, message.method, version)]}
    return result
