"""Deciding a request, and putting it to the person at the client if it is held.

Invariant: a filled form authorises nothing. It files a review of the one capsule that was shown, and the call is
checked again. So a replayed form finds its approval used.
"""

import asyncio
import hmac
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from grbl_runtime import ApprovalError, Conversation, Pause, Proceed, Refuse, Run, Verdict
from grbl_runtime.core.resuming import question
from grbl_runtime.core.tool_call import GuardedCall
from grbl_runtime.text import visible
from grbl_runtime.values import Json

log = logging.getLogger("grbl_runtime")
T = TypeVar("T")

Context = ServerRequestContext[Any]

_KEY = "grbl-approval"
_DECLINED = "Denied: this call did not run. The user rejected it. Instead: Do not try it again."
# A client that accepts every form with its defaults must not approve by accident.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call once", "default": False}},
    "required": ["approve"],
}


@dataclass(frozen=True)
class Request:
    """One of the client's requests, as a call of the tool `name`."""

    chat: Conversation
    elicit: bool
    """Whether a call that the principal may approve is put to a client that can show a form."""
    ctx: Context
    params: types.CallToolRequestParams | types.ReadResourceRequestParams | types.GetPromptRequestParams
    name: str
    args: dict[str, Json]
    schema: Mapping[str, Json] | None = None

    async def checked(
        self, proceed: Callable[[GuardedCall, Proceed], Awaitable[T]]
    ) -> T | Refuse | types.InputRequiredResult:
        """What `proceed` gives if the call is allowed. Otherwise a refusal, or a question for the client."""
        with anyio.CancelScope() as scope:
            async with Run(self.chat).tool_call(self.name, can_pause=False) as call:
                try:
                    start = await self._start(call, self._filled_form())
                    outcome = await proceed(call, start) if isinstance(start, Proceed) else start
                finally:
                    scope.shield = True  # The SDK cancels every wait of a cancelled request, even that for recording.
        return outcome

    async def _start(
        self, call: GuardedCall, filled: tuple[str, types.ElicitResult] | None
    ) -> Proceed | Refuse | types.InputRequiredResult:
        """A person is asked at most once in a request."""
        if filled and await asyncio.to_thread(self._file, *filled) is False:
            return Refuse(_DECLINED)
        start = await call.astart(self.args, self.schema)
        assert not isinstance(start, Pause)
        if not (held := start.decision) or held.verdict is not Verdict.ASK:
            return start
        if not filled and self._shows_forms() and (form := await asyncio.to_thread(self._form, held.id)):
            if self.ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                asked: types.InputRequests = {_KEY: types.ElicitRequest(params=form)}
                return types.InputRequiredResult(input_requests=asked, request_state=self._state(held.id))
            with suppress(MCPError, ValidationError):
                filled = held.id, await self.ctx.session.elicit_form(form.message, _FORM, self.ctx.request_id)
                return await self._start(call, filled)
        log.warning("%s is held. Review it with `grbl approve %s` or `grbl reject`.", visible(self.name), held.id)
        return start

    def _shows_forms(self) -> bool:
        offered = capabilities.elicitation if (capabilities := self.ctx.session.client_capabilities) else None
        return self.elicit and offered is not None and (offered.form is not None or offered.url is None)

    def _form(self, id: str) -> types.ElicitRequestFormParams | None:
        """What to ask the principal, if the call is theirs to approve."""
        held = question(self.chat, id)
        if not (held["self_approval"] and self.chat.principal):
            return None
        arguments = visible(json.dumps(held["args"], ensure_ascii=False, indent=2), keep="\n")
        message = f"grbl is holding {visible(held['tool'])} ({id}). {visible(held['reason'])}\n{arguments}"
        return types.ElicitRequestFormParams(message=message, requested_schema=_FORM)

    def _state(self, id: str) -> str:
        """Request state that ties a capsule to this very call. Any process with the ledger's key can verify it."""
        bound = json.dumps([id, self.chat.stream, self.chat.principal, self.name, self.args], sort_keys=True)
        return f"{id}.{self.chat.runtime.sign('mcp request state', bound)}"

    def _filled_form(self) -> tuple[str, types.ElicitResult] | None:
        """The capsule and the form that a repeated request carries. A form without our state is ignored."""
        form, state = (self.params.input_responses or {}).get(_KEY), self.params.request_state
        if self.elicit and state and state.isascii() and isinstance(form, types.ElicitResult):
            id = state.rpartition(".")[0]
            if hmac.compare_digest(state, self._state(id)):
                return id, form
        return None

    def _file(self, id: str, form: types.ElicitResult) -> bool | None:
        """Record the principal's yes or no, and return it. A dismissed or empty form is neither."""
        said = {"accept": (form.content or {}).get("approve"), "decline": False}.get(form.action)
        if not isinstance(said, bool):
            return None
        grbl = self.chat.runtime
        with suppress(ApprovalError):  # It was reviewed, used or outdated meanwhile.
            (grbl.approve if said else grbl.reject)(id, by=self.chat.principal or "", note="In the MCP client.")
        return said
