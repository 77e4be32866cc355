"""Deciding a request, and putting it to the person at the client if it is held.

Invariant: a filled form authorises nothing. It files a review of the one capsule that was shown, and the call is
checked again. So a replayed form finds its approval used.
"""

import asyncio
import hmac
import json
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from grbl_runtime.core.resuming import question
from grbl_runtime.core.tool_call import GuardedCall, Proceed, Refuse
from grbl_runtime.errors import ApprovalError
from grbl_runtime.runtime import Conversation, Run
from grbl_runtime.text import visible
from grbl_runtime.values import Json, Verdict

log = logging.getLogger("grbl_runtime")

Context = ServerRequestContext[Any]
Params = types.CallToolRequestParams | types.ReadResourceRequestParams | types.GetPromptRequestParams

_KEY = "grbl-approval"
_DECLINED = "Denied: this call did not run. The user rejected it. Instead: Do not try it again."
# A client that accepts every form with its defaults must not approve by accident.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call once", "default": False}},
    "required": ["approve"],
}


class Checkpoint:
    """With `elicit`, a call that the principal may approve is put to any client that can show a form."""

    def __init__(self, chat: Conversation, elicit: bool) -> None:
        self._chat, self._elicit = chat, elicit

    @asynccontextmanager
    async def guard(self, name: str) -> AsyncIterator[GuardedCall]:
        """`Run.tool_call`. The SDK cancels every wait of a cancelled request, even that for recording it."""
        with anyio.CancelScope() as scope:
            async with Run(self._chat).tool_call(name, can_pause=False) as call:
                try:
                    yield call
                finally:
                    scope.shield = True

    async def admit(
        self,
        ctx: Context,
        params: Params,
        call: GuardedCall,
        args: dict[str, Json],
        schema: Mapping[str, Json] | None = None,
    ) -> Proceed | types.InputRequiredResult | str:
        """Leave to proceed, a question for the client, or a refusal. A person is asked at most once in a request."""
        name = call.tool
        filled = self._form_in(params, name, args) if self._elicit else None
        while True:
            if filled and await asyncio.to_thread(self._file, *filled) is False:
                return _DECLINED
            match await call.astart(args, schema):
                case Proceed() as allowed:
                    return allowed
                case Refuse(text, decision) if not (decision and decision.verdict is Verdict.ASK):
                    return text
            assert decision
            askable = not filled and self._elicit and _shows_forms(ctx)
            if not (askable and (form := await asyncio.to_thread(self._form, decision.id))):
                break
            if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                asked: types.InputRequests = {_KEY: types.ElicitRequest(params=form)}
                return types.InputRequiredResult(
                    input_requests=asked, request_state=self._state(decision.id, name, args)
                )
            try:
                filled = decision.id, await ctx.session.elicit_form(form.message, _FORM, ctx.request_id)
            except (MCPError, ValidationError):
                break
        log.warning("%s is held. Review it with `grbl approve %s` or `grbl reject`.", visible(name), decision.id)
        return text

    def _form(self, id: str) -> types.ElicitRequestFormParams | None:
        """What to ask the principal, if the call is theirs to approve."""
        held = question(self._chat, id)
        if not (held["self_approval"] and self._chat.principal):
            return None
        arguments = visible(json.dumps(held["args"], ensure_ascii=False, indent=2), keep="\n")
        message = f"grbl is holding {visible(held['tool'])} ({id}). {visible(held['reason'])}\n{arguments}"
        return types.ElicitRequestFormParams(message=message, requested_schema=_FORM)

    def _state(self, id: str, name: str, args: dict[str, Json]) -> str:
        """Request state that ties a capsule to this very call. Any process with the ledger's key can verify it."""
        bound = json.dumps([id, self._chat.stream, self._chat.principal, name, args], sort_keys=True)
        return f"{id}.{self._chat.runtime.sign('mcp request state', bound)}"

    def _form_in(self, params: Params, name: str, args: dict[str, Json]) -> tuple[str, types.ElicitResult] | None:
        """The capsule and the filled form that a repeated request carries. One without our state is ignored."""
        form, state = (params.input_responses or {}).get(_KEY), params.request_state
        if state and state.isascii() and isinstance(form, types.ElicitResult):
            id = state.rpartition(".")[0]
            if hmac.compare_digest(state, self._state(id, name, args)):
                return id, form
        return None

    def _file(self, id: str, form: types.ElicitResult) -> bool | None:
        """Record the principal's yes or no, and return it. A dismissed or empty form is neither."""
        said = (form.content or {}).get("approve") if form.action == "accept" else None
        if form.action == "decline":
            said = False
        if not isinstance(said, bool):
            return None
        grbl = self._chat.runtime
        with suppress(ApprovalError):  # It was reviewed, used or outdated meanwhile.
            (grbl.approve if said else grbl.reject)(id, by=self._chat.principal or "", note="In the MCP client.")
        return said


def _shows_forms(ctx: Context) -> bool:
    offered = capabilities.elicitation if (capabilities := ctx.session.client_capabilities) else None
    return offered is not None and (offered.form is not None or offered.url is None)
