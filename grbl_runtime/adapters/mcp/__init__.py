"""A gateway that guards MCP servers. `grbl mcp` runs it."""

from grbl_runtime.errors import UsageError

try:
    from grbl_runtime.adapters.mcp.gateway import open_gateway
    from grbl_runtime.adapters.mcp.serving import http_app
except ImportError as error:
    if (error.name or "").partition(".")[0] not in ("mcp", "mcp_types", "jsonschema_rs", "dotenv", "anyio", "httpx2"):
        raise
    raise UsageError('MCP needs the "mcp" extra: reinstall grbl-runtime with [mcp].') from error

__all__ = ["http_app", "open_gateway"]
