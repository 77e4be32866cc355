"""What a hook tells its client. This imports nothing costly, so that it still serves when all else has failed."""

from grbl_runtime.values import Json

UNRECORDED = "Withheld: the call ran, so do not repeat it. The guard could not record its result."
_PART_OF_THE_SHAPE = ("type", "status", "mode", "media_type")


def permission(decision: str, reason: str) -> dict[str, Json]:
    """The output that stops a call, or puts it to the user."""
    fields = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": fields}


def replaced(result: Json) -> dict[str, Json]:
    """The output that gives Claude Code's model another result. It is ignored unless it has the original's shape."""
    return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": result}}


def withheld(client: str, result: Json, text: str) -> dict[str, Json]:
    """The output that gives the model `text` in place of a result."""
    return {"decision": "block", "reason": text} if client == "codex" else replaced(_blanked(result, text))


def _blanked(value: Json, text: str) -> Json:
    if isinstance(value, dict):
        return {key: item if key in _PART_OF_THE_SHAPE else _blanked(item, text) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item, text) for item in value[:1]]
    return text if value and isinstance(value, str) else value
