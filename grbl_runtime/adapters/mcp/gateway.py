"""The MCP server that stands in for the real ones.

Invariant: a server is called only with the name and the arguments of a committed capsule. What a server says about
its own tools, annotations included, is shown to the client and decides nothing.
"""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any, cast

import mcp_types as types
from mcp import MCPError
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.runner import CallNext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ServerEvent, event_to_notification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from opentelemetry import context, propagate

from grbl_runtime import Conversation, LedgerError, Proceed, Refuse
from grbl_runtime.adapters.common.setup import warn_of_unknown_tools
from grbl_runtime.adapters.mcp.asking import Context, Request
from grbl_runtime.adapters.mcp.catalogue import Catalogue, ServerTool
from grbl_runtime.adapters.mcp.content import ContentHandlers, record_once, rulebook_of
from grbl_runtime.adapters.mcp.listings import is_valid_entry
from grbl_runtime.adapters.mcp.results import ToolResult, refusal
from grbl_runtime.adapters.mcp.upstream import Unavailable, Upstream, connected, dumped
from grbl_runtime.core.journal import MAX_NAME
from grbl_runtime.core.tool_call import GuardedCall, InvalidArguments
from grbl_runtime.guards.authoring.definition import MCP_CONTENT

log = logging.getLogger("grbl_runtime")

MAX_SESSIONS = 64
_CHANGED = (
    "Held for review: this call did not run. The server has changed this tool's definition. "
    "Tell the user, who can review the change with `grbl mcp --changes`."
)


@asynccontextmanager
async def open_gateway(
    chat: Conversation, servers: Mapping[str, Any], *, elicit: bool = True
) -> AsyncIterator[Server[Any]]:
    """Connect to the servers, and give one MCP server that guards them all as part of `chat`.

    `servers` maps a prefix for tool names, or "" for none, to a server that `mcp.Client` takes. With `elicit`, calls
    that the principal may approve are put to the client. Raises UsageError if no server starts.
    """
    async with connected(servers, every=False) as upstreams:
        gateway = Gateway(chat, upstreams, elicit)
        await record_once(chat, "the MCP client", "(Whatever the model has read outside this gateway.)")
        if gateway.instructions:
            await record_once(chat, "the servers' instructions", gateway.instructions)
        await gateway.catalogue.refresh()
        constitution = (await rulebook_of(chat)).constitution
        if all(upstream.up for upstream in upstreams):
            names = [tool.name for tool in gateway.catalogue.tools.values()]
            warn_of_unknown_tools(constitution, [*names, *MCP_CONTENT])
        if constitution.successions or any(rule.at == "answer" for rule in constitution.all_rules):
            log.warning("The gateway never sees the model, so rules `at: answer` and successions do nothing here.")
        yield gateway


class Gateway(Server[Any]):
    def __init__(self, chat: Conversation, upstreams: list[Upstream], elicit: bool) -> None:
        self._chat, self._elicit = chat, elicit
        self.catalogue = Catalogue(chat, upstreams, self._announce)
        self._content = ContentHandlers(chat, upstreams, elicit)
        self._changes = InMemorySubscriptionBus()
        self._sessions: dict[int, ServerSession] = {}
        for upstream in upstreams:
            upstream.on_change = self._announce
        super().__init__(
            "grbl",
            version=version("grbl-runtime"),
            instructions="\n\n".join(filter(None, (upstream.instructions for upstream in upstreams))) or None,
            get_tool_input_schema=self._input_schema,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._changes),
            **self._content.offered(),
        )
        self.middleware[:] = [self._around]  # The SDK's own span would count each call as a second `execute_tool`.

    def get_capabilities(self, *args: Any, **kwargs: Any) -> types.ServerCapabilities:
        capabilities = super().get_capabilities(NotificationOptions(True, True, True), *args[1:], **kwargs)
        if capabilities.resources:
            capabilities.resources.subscribe = False
        return capabilities

    async def _around(self, ctx: Context, call_next: CallNext) -> Any:
        """Continue the client's trace, remember whom to tell of changes, and name our own failures."""
        if ctx.method.endswith("/list") and ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            # A session object lasts for one request; the handshake's parameters last for the connection.
            self._sessions[id(ctx.session.client_params)] = ctx.session
            if len(self._sessions) > MAX_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
        trace = {k: v for k, v in (ctx.meta or {}).items() if k in ("traceparent", "tracestate") and isinstance(v, str)}
        token = context.attach(propagate.extract(trace)) if trace else None
        try:
            return await call_next(ctx)
        except (LedgerError, Unavailable) as error:
            raise MCPError(types.INTERNAL_ERROR, f"{_outage(error)}.") from None
        finally:
            if token:
                context.detach(token)

    async def _announce(self, event: ServerEvent) -> None:
        await self._changes.publish(event)
        for session in list(self._sessions.values()):
            await session.send_notification(cast(Any, event_to_notification(event, {})))

    def _input_schema(self, name: str) -> dict[str, Any] | None:
        tool = self.catalogue.tools.get(name)
        return tool.listed.input_schema if tool and name not in self.catalogue.held else None

    async def _list_tools(self, ctx: Context, params: object) -> types.ListToolsResult:
        # A server may speak a later protocol than the client, which allows more in a schema.
        tools, version = await self.catalogue.listed(), ctx.protocol_version
        return types.ListToolsResult(
            tools=[each for each in tools if is_valid_entry(dumped(each), "tools/list", version)]
        )

    async def _call_tool(
        self, ctx: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        name, args = params.name, params.arguments or {}
        try:
            if (tool := await self.catalogue.find(name)) is None:
                raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {name[:MAX_NAME]}")
            if name in self.catalogue.held:
                return refusal(_CHANGED)
            if fault := tool.arguments.fault_in_arguments(args):
                return refusal(str(InvalidArguments(fault)))
            request = Request(self._chat, self._elicit, ctx, params, tool.name, args, tool.listed.input_schema)
            outcome = await request.checked(partial(self._forward, ctx, tool))
            return refusal(outcome.text) if isinstance(outcome, Refuse) else outcome
        except (LedgerError, Unavailable) as error:
            return refusal(f"{_outage(error)}, so this call did not run. Tell the user.")

    async def _forward(self, ctx: Context, tool: ServerTool, call: GuardedCall, start: Proceed) -> types.CallToolResult:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            await ctx.session.report_progress(progress, total)  # No rule has read the message.

        wanted = progress if ctx.meta and "progress_token" in ctx.meta else None
        try:
            result = await tool.upstream.send(lambda to: to.call_tool(tool.listed.name, dict(start.args), None, wanted))
        except MCPError as error:
            result = refusal(error.message)
        if (read := ToolResult(result)).mixed and await self._may_redact_by_path(tool.name):
            read = ToolResult(result, data_only=True)
        result = read.rebuilt(await call.afinish(read.value, failed=result.is_error), tool.returns)
        self._content.remember_links(result.content, tool.upstream)
        return result

    async def _may_redact_by_path(self, tool: str) -> bool:
        try:
            groups = (await rulebook_of(self._chat)).plan(tool).at_result
        except LedgerError:  # The tool has run, and must not be reported as if it had not.
            return True
        return any(rule.redact and rule.redact.paths for group in groups for rule in group.rules)


def _outage(error: LedgerError | Unavailable) -> str:
    """Log the cause, which may hold an address or a server's words, and say what the model needs to know."""
    log.error("%s", error)
    return "The guard cannot use its ledger" if isinstance(error, LedgerError) else "The server is not available"
