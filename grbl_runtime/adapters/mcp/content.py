"""Resources, prompts and descriptions: what a server puts before the model without a tool call.

Invariant: all of it is on the record before the client has it, and is untrusted unless the constitution declares
`resources/read` or `prompts/get` as it would a tool.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

import mcp_types as types
from mcp import Client, MCPError
from pydantic import BaseModel, ValidationError

from grbl_runtime import Conversation, Proceed, Refuse, Run
from grbl_runtime.adapters.mcp.asking import Context, Request
from grbl_runtime.adapters.mcp.results import Attachments
from grbl_runtime.adapters.mcp.upstream import Unavailable, Upstream, dumped
from grbl_runtime.core.screening import Shown, Status
from grbl_runtime.core.steps import arun_steps, step
from grbl_runtime.core.tool_call import GuardedCall
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.base import names_tool
from grbl_runtime.values import Content, Json, Origin

log = logging.getLogger("grbl_runtime")
M = TypeVar("M", bound=BaseModel)

MAX_LINKS = 10_000
_WEB = re.compile(r"\b(?:https?|ftp|wss?):", re.IGNORECASE)


async def record_once(chat: Conversation, source: str, value: Json) -> None:
    """Record untrusted content, once however often it is listed."""
    await arun_steps(step(chat.record_content, [Content(Origin.UNTRUSTED, source, value, f"{source}\n{value!r}")]))


async def rulebook_of(chat: Conversation) -> Rulebook:
    return await arun_steps(Run(chat).rulebook())


class ContentHandlers:
    """The handlers for the servers' resources and prompts."""

    def __init__(self, chat: Conversation, upstreams: list[Upstream], elicit: bool) -> None:
        self._chat, self._upstreams, self._elicit = chat, upstreams, elicit
        self._resources: dict[str, Upstream] = {}
        self._templates: dict[str, Upstream] = {}
        self._links: dict[str, Upstream] = {}

    def remember_links(self, blocks: Iterable[types.ContentBlock], upstream: Upstream) -> None:
        """Note which server gave these links, since it need not list the resources that they lead to."""
        for block in blocks:
            if isinstance(block, types.ResourceLink | types.EmbeddedResource):
                uri = str(block.uri if isinstance(block, types.ResourceLink) else block.resource.uri)
                self._links.pop(uri, None)
                self._links[uri] = upstream
                if len(self._links) > MAX_LINKS:
                    del self._links[next(iter(self._links))]

    def offered(self) -> dict[str, Any]:
        """Keyword arguments for a Server: only what some server offers, or may once it is up."""
        handlers: dict[str, Any] = {}
        unknown = not all(upstream.up for upstream in self._upstreams)
        if unknown or self._with("prompts"):
            handlers |= {"on_list_prompts": self.list_prompts, "on_get_prompt": self.get_prompt}
        if unknown or self._with("resources"):
            handlers |= {"on_list_resources": self.list_resources, "on_read_resource": self.read_resource}
            handlers |= {"on_list_resource_templates": self.list_templates}
        return handlers

    async def list_prompts(self, ctx: Context, params: object) -> types.ListPromptsResult:
        found = await self._list("prompts", "prompts")
        return types.ListPromptsResult(prompts=[p.model_copy(update={"name": up.named(p.name)}) for p, up in found])

    async def list_resources(self, ctx: Context, params: object) -> types.ListResourcesResult:
        found = await self._list("resources", "resources")
        self._resources = {str(resource.uri): upstream for resource, upstream in reversed(found)}
        return types.ListResourcesResult(resources=[resource for resource, _ in found])

    async def list_templates(self, ctx: Context, params: object) -> types.ListResourceTemplatesResult:
        found = await self._list("resources", "resource_templates")
        self._templates = {each.uri_template.partition("{")[0]: upstream for each, upstream in reversed(found)}
        return types.ListResourceTemplatesResult(resource_templates=[template for template, _ in found])

    async def get_prompt(
        self, ctx: Context, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult | types.InputRequiredResult:
        for upstream in sorted(self._with("prompts"), key=lambda each: -len(each.prefix)):
            if params.name.startswith(prefix := upstream.named("")):
                send = partial(Client.get_prompt, name=params.name.removeprefix(prefix), arguments=params.arguments)
                args = {"name": params.name, "arguments": params.arguments or {}}
                request = Request(self._chat, self._elicit, ctx, params, "prompts/get", args)
                prompt = await _fetch(request, upstream, send, types.GetPromptResult)
                if isinstance(prompt, types.GetPromptResult):
                    self.remember_links((message.content for message in prompt.messages), upstream)
                return prompt
        raise MCPError(types.INVALID_PARAMS, "No server has this prompt.")

    async def read_resource(
        self, ctx: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult | types.InputRequiredResult:
        uri = str(params.uri)
        web = bool(_WEB.search(unquote(unquote(uri))))
        if uri not in self._resources and (web or uri in self._links or self._owner(uri) is None):
            await asyncio.gather(self.list_resources(ctx, None), self.list_templates(ctx, None))
        # Trying each server in turn would tell all of them what is being read.
        if (upstream := self._owner(uri)) is None:
            raise MCPError(types.INVALID_PARAMS, "No server lists this resource.")
        request = Request(self._chat, self._elicit, ctx, params, "resources/read", {"uri": uri})
        leaves = web and uri not in self._resources  # A web address that the model made up can carry data out.
        return await _fetch(request, upstream, partial(Client.read_resource, uri=uri), types.ReadResourceResult, leaves)

    def _with(self, capability: str) -> list[Upstream]:
        return [each for each in self._upstreams if getattr(each.capabilities, capability) is not None]

    def _owner(self, uri: str) -> Upstream | None:
        if len(offering := self._with("resources")) == 1:
            return offering[0]
        if (owner := self._resources.get(uri) or self._links.get(uri)) in offering:
            return owner
        start = max((start for start in self._templates if uri.startswith(start)), key=len, default=None)
        return None if start is None else self._templates[start]

    async def _list(self, capability: str, field: str) -> list[tuple[Any, Upstream]]:
        async def listing(upstream: Upstream) -> list[tuple[Any, Upstream]]:
            try:
                return [(item, upstream) for item in await upstream.listing(capability, field)]
            except Unavailable as error:
                log.warning("%s", error)
                return []

        found = [pair for pairs in await asyncio.gather(*map(listing, self._with(capability))) for pair in pairs]
        await record_once(self._chat, f"{capability}/list", [dumped(item) for item, _ in found])
        return found


async def _fetch(
    request: Request, upstream: Upstream, send: Callable[[Client], Awaitable[M]], kind: type[M], leaves: bool = False
) -> M | types.InputRequiredResult:
    """Get content past the result rules: as a checked call if it `leaves`, or if the constitution speaks of it."""
    attachments, code = Attachments(), None

    async def fetch() -> Json:
        nonlocal code
        try:
            result = dumped(await upstream.send(send))
        except MCPError as error:
            code = error.code
            return error.message
        return attachments.take({key: result[key] for key in ("contents", "description", "messages") & result.keys()})

    async def proceed(call: GuardedCall, _: Proceed) -> Shown:
        return await call.afinish(await fetch(), failed=code is not None)

    await upstream.connect()
    if leaves or _speaks_of(await rulebook_of(request.chat), request.name):
        shown = await request.checked(proceed)
    else:
        shown = await arun_steps(Run(request.chat).beside(request.name, request.args, await fetch()))
    if isinstance(shown, types.InputRequiredResult):
        return shown
    if isinstance(shown, Refuse) or code is not None or shown.status is Status.WITHHELD:
        raise MCPError(types.INVALID_REQUEST if code is None else code, shown.text)
    try:
        return kind.model_validate(attachments.restore(shown.value))
    except ValidationError:
        raise MCPError(types.INVALID_REQUEST, "Withheld: a rule redacted it.") from None


def _speaks_of(book: Rulebook, method: str) -> bool:
    """Whether the method is declared, or named by a rule on calls or a limit. A bare * is taken to mean tools."""
    plan = book.plan(method)
    clauses = [*plan.limits, *(rule for group in plan.at_call for rule in group.rules)]
    patterns = tuple(pattern for clause in clauses for pattern in clause.tools or () if "/" in pattern)
    return method in book.constitution.tools or names_tool(patterns, method)
