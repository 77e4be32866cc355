"""What Claude Code and Codex tell a hook, and what in it is the user's word."""

import re
from collections.abc import Mapping

from msgspec import Struct, ValidationError, convert

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.helpers.shell.files import patched_files
from grbl_runtime.values import Json

SOURCE = "the coding agent"
"""What exposes a session from its start: attached files and AGENTS.md reach the model with no event at all."""

_FROM_THE_EDITOR = re.compile(r"<ide_\w+>.*</ide_\w+>", re.DOTALL)
_FROM_THE_CLIENT = re.compile(r"\A\s*<[a-z][\w-]*[ >]|<(?:\w+[-_]notification|\w+-message|system-reminder|channel)[ >]")


class Event(Struct):
    """The fields of a hook's input that the guard reads."""

    hook_event_name: str
    session_id: str
    cwd: str = ""
    agent_id: str | None = None
    """Set within a sub-agent."""
    permission_mode: str = "default"
    prompt: str = ""
    tool_name: str = ""
    tool_input: Json = None
    tool_use_id: str | None = None
    tool_response: Json = None
    error: Json = None
    last_assistant_message: str | None = None


def read_event(given: Json) -> Event:
    """Raises UsageError."""
    try:
        return convert(given, Event)
    except ValidationError as error:
        raise UsageError(f"This is not a hook's event: {error}.") from None


def typed_part(prompt: str) -> str:
    """What the user typed of a prompt. The clients also submit sub-agents' reports as prompts, within tags."""
    typed = _FROM_THE_EDITOR.sub("", prompt, count=1) if prompt.count("<ide_") < 100 else prompt
    return "" if _FROM_THE_CLIENT.search(typed) else typed.strip()


def arguments(tool: str, given: Json) -> Json:
    """A tool's input as the constitution sees it."""
    if not isinstance(given, Mapping):
        return given
    if tool == "apply_patch" and isinstance(patch := given.get("command"), str):
        return {"paths": patched_files(patch), "content": patch}
    # A model words its description anew each time, which would void an approval of the very same command.
    return {key: value for key, value in given.items() if (tool, key) != ("Bash", "description")}
