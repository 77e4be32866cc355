"""Adds the guard's hooks to a client's settings, or takes them out, and leaves all else in the file as it is."""

import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

from grbl_runtime.adapters.coding import EVENTS
from grbl_runtime.errors import UsageError
from grbl_runtime.values import Json

_CLIENTS_PATIENCE = 30
# Isolated, Python imports nothing from the working folder, which the agent can write to.
GRBL = (sys.executable, "-I", "-m", "grbl_runtime.cli")


def settings_file(client: str, project: Path | None) -> Path:
    """Where a client keeps the hooks of a project, or with None those of the user."""
    if client == "codex":
        home = os.environ.get("CODEX_HOME") or Path.home() / ".codex"
        return Path(project / ".codex" if project else home, "hooks.json")
    # The command names this machine's paths, so it goes into the file that is not shared with a team.
    home = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    return project / ".claude/settings.local.json" if project else Path(home, "settings.json")


def install(client: str, file: Path, options: list[str] | None) -> None:
    """Make the file start `grbl hook` with these options, or with None not start it. Raises UsageError."""
    try:
        text = file.read_text(encoding="utf-8-sig") if file.exists() else ""
        settings = json.loads(text.strip() or "{}")
        hooks = settings.setdefault("hooks", {})
        for event in EVENTS[client]:
            groups = [kept for group in hooks.get(event, []) if (kept := _without_ours(group, client))]
            hooks[event] = groups if options is None else [*groups, _group(client, event, options)]
            if not hooks[event]:
                del hooks[event]
    except ValueError as error:
        raise UsageError(f"{file} is not JSON in UTF-8 ({error}). Mend it first; nothing was changed.") from None
    except (AttributeError, TypeError):
        raise UsageError(f"{file} does not list its hooks as the client expects. Nothing was changed.") from None
    if options is not None and settings.get("disableAllHooks"):
        raise UsageError(f'{file} sets "disableAllHooks", so the guard would never run. Remove that first.')
    _replace(file.resolve(), json.dumps(settings, indent=2, ensure_ascii=False) + "\n")


def _group(client: str, event: str, options: list[str]) -> Json:
    command = shlex.join([*GRBL, "hook", client, *options])
    # Only status 2 stops a call, so it must also be the status when Python cannot start, or is killed.
    command += " || exit 2" if event == "PreToolUse" else ""
    return {"hooks": [{"type": "command", "command": command, "timeout": _CLIENTS_PATIENCE}]}


def _without_ours(group: Json, client: str) -> Json:
    hooks = group.get("hooks", [])
    marks = (f"grbl_runtime.cli hook {client}", f"grbl hook {client}")
    others = [hook for hook in hooks if not any(mark in hook.get("command", "") for mark in marks)]
    return group if others == hooks else others and group | {"hooks": others}


def _replace(file: Path, text: str) -> None:
    """A running client reads its settings whenever they change, and must never see half of them."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, delete=False) as new:
        new.write(text)
    if file.exists():
        Path(new.name).chmod(file.stat().st_mode)
    Path(new.name).replace(file)
