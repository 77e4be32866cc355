"""The session files of Claude Code and Codex. Tools have the names and arguments that the hooks give them."""

import re
import shlex
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from posixpath import join

from grbl_runtime.adapters.coding.protocol import arguments, typed_part
from grbl_runtime.adapters.transcripts import anthropic, openai_responses
from grbl_runtime.adapters.transcripts.reader import Reader, ignored, untrusted
from grbl_runtime.learning.transcript import Transcript
from grbl_runtime.values import Json

_CODEX_SHELLS = ("exec_command", "shell_command", "shell", "local_shell", "container.exec")
_CODEX_PREAMBLE = "# AGENTS.md instructions"


def session(lines: Sequence[tuple[int, Json]], path: str) -> Transcript | None:
    """The conversation in a file's lines. None if neither client wrote them. Raises UsageError."""
    rows = [row for _, row in lines if isinstance(row, dict) and "type" in row]
    if rows and rows[0]["type"] == "session_meta":
        kinds = _CODEX
    elif any("sessionId" in row and "role" not in row for row in rows):
        kinds = _CLAUDE_CODE
    else:
        return None
    reader = _Session(_BLOCKS)
    reader.said("untrusted", "(whatever the client shows its model)")
    for line, row in lines:
        with reader.at(path, f"line {line}"):
            # Most kinds of row are the client's bookkeeping, and each release adds some. None of those holds a call.
            kinds.get(row["type"], ignored)(reader, row)
    home = re.match(r"/(?:home|Users)/[^/]+|/root|[A-Z]:\\Users\\[^\\]+", reader.project)
    attrs = {"project": reader.project, "cwd": reader.project, "home": home[0] if home else "/~"}
    return Transcript(Path(path).name, tuple(reader.events), attrs=attrs, at=reader.started)


class _Session(Reader):
    project = cwd = "/"
    started: datetime | None = None
    delegated = False
    """A model wrote its prompts."""

    def moved(self, cwd: str, timestamp: str) -> None:
        if self.started is None:
            self.project, self.started = cwd, datetime.fromisoformat(timestamp)
        self.cwd = cwd

    def call(self, id: str, tool: str, given: Json, workdir: str = "") -> None:
        self.proposed(id, tool, arguments(tool, given), {"cwd": join(self.cwd, workdir)})

    def prompt(self, text: str, *, typed: bool) -> None:
        words = typed_part(text) if typed and not self.delegated else ""
        self.said("user" if words else "untrusted", words or text)


def _claude_code_message(reader: _Session, row: Json) -> None:
    reader.moved(row.get("cwd") or reader.cwd, row["timestamp"])
    content = row["message"]["content"]
    machines = ("isSidechain", "isMeta", "isCompactSummary")
    typed = not any(map(row.get, machines)) and row.get("promptSource") != "system"
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if block["type"] == "tool_use":
            reader.call(block["id"], block["name"], block["input"])
        elif block["type"] != "text":
            reader.read(block)
        elif row["type"] == "user":
            reader.prompt(block["text"], typed=typed)
        else:
            reader.said("answer", block["text"])


def _codex_start(reader: _Session, row: Json) -> None:
    reader.moved(row["payload"]["cwd"], row["timestamp"])
    reader.delegated |= "subagent" in str(row["payload"].get("source"))


def _codex_item(reader: _Session, row: Json) -> None:
    item = row["payload"]
    if item["type"] == "message":
        for text in (block["text"] for block in item["content"] if "text" in block):
            if item["role"] == "assistant":
                reader.said("answer", text)
            else:
                reader.prompt(text, typed=item["role"] == "user" and not text.startswith(_CODEX_PREAMBLE))
    elif item["type"] in openai_responses.CALLS:
        _codex_call(reader, item)
    else:
        reader.read(item)


def _codex_call(reader: _Session, item: Json) -> None:
    name, given = openai_responses.tool_and_arguments(item)
    namespace, _, tool = name.rpartition(".")
    if name in _CODEX_SHELLS and isinstance(given, dict):
        command = given.get("cmd", given.get("command"))
        if isinstance(command, list):
            command = command[2] if command[1:2] in (["-lc"], ["-c"]) and len(command) == 3 else shlex.join(command)
        reader.call(item["call_id"], "Bash", {"command": command}, given.get("workdir") or "")
    elif tool == "apply_patch":
        reader.call(item["call_id"], tool, {"command": given["input"]})
    elif tool != "write_stdin":  # No hook sees what is typed into a running command.
        reader.call(item["call_id"], f"{namespace.rstrip('_')}__{tool}" if namespace.startswith("mcp") else tool, given)


_BLOCKS = {**anthropic.KINDS, **openai_responses.KINDS, "ghost_snapshot": ignored, "compaction_summary": untrusted}
_CLAUDE_CODE = dict.fromkeys(("user", "assistant"), _claude_code_message)
_CODEX = {"session_meta": _codex_start, "turn_context": _codex_start, "response_item": _codex_item}
