"""Guards an agent of the Claude Agent SDK, in the application's own process."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anyio

from grbl_runtime import Runtime
from grbl_runtime.adapters.coding import EVENTS
from grbl_runtime.adapters.coding.hooks import Hooks
from grbl_runtime.adapters.coding.outputs import UNRECORDED, permission, withheld
from grbl_runtime.adapters.coding.protocol import read_event
from grbl_runtime.values import Json

__all__ = ["grbl_hooks"]

log = logging.getLogger("grbl_runtime")


def grbl_hooks(
    grbl: Runtime,
    *,
    project: str | os.PathLike[str] = ".",
    principal: str | None = None,
    context: str | None = None,
    attrs: Mapping[str, object] | None = None,
    reviewer: str | None = None,
    timeout: float = 20,
) -> dict[Any, list[Any]]:
    """The value for `ClaudeAgentOptions(hooks=...)`. Give the options' `cwd` as `project`.

    A held call is refused until it is approved and made again. If you name a `reviewer`, it goes to your `can_use_tool`
    callback instead, and a yes there counts as that person's approval. A check that fails, or that takes more than
    `timeout` seconds, refuses the call.
    """
    from claude_agent_sdk import HookMatcher

    folder = os.fspath(Path(project).resolve())
    hooks = Hooks(grbl, folder, "claude-code", reviewer, principal=principal, context=context, attrs=attrs or {})

    async def respond(given: Json, tool_use_id: str | None, _: object) -> Json:
        try:
            with anyio.fail_after(timeout):
                return await anyio.to_thread.run_sync(hooks.respond, read_event(given), abandon_on_cancel=True)
        except Exception:
            log.exception("The guard could not respond to a hook.")
        match given.get("hook_event_name"):
            case "PreToolUse":
                return permission("deny", "Denied: this call did not run, because the guard could not check it.")
            case "PostToolUse":
                return withheld("claude-code", given.get("tool_response"), UNRECORDED)
            case "UserPromptSubmit":
                return {"decision": "block", "reason": "The guard could not record this prompt."}
        return {}

    return {event: [HookMatcher(hooks=[respond], timeout=timeout + 10)] for event in EVENTS["claude-code"]}
