"""Guards Claude Code, Codex and the Claude Agent SDK through their hooks.

`protocol` knows the clients' events and tools, `hooks` responds to one, and `installing` writes a client's settings.
`grbl hook` starts at every tool call, so nothing is imported here that it could do without.
"""

from pathlib import Path

PRESET = Path(__file__).with_name("preset.yaml")
"""A constitution for everyday coding."""
EVENTS = {
    "claude-code": ("UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop"),
    "codex": ("UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"),
}
"""The clients, each with the events that the guard takes from it."""
