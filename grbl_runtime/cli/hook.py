"""grbl hook"""

import faulthandler
import gc
import json
import os
import shlex
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

import click

from grbl_runtime.adapters.coding import EVENTS, PRESET
from grbl_runtime.adapters.coding.outputs import UNRECORDED, withheld
from grbl_runtime.cli.options import constitution_option, ledger_option, login, together
from grbl_runtime.cli.output import say
from grbl_runtime.errors import GrblError

_LONGEST_EVENT = 128 * 2**20


@click.group()
def hook() -> None:
    """Guard Claude Code or Codex through its hooks. Start with `grbl hook install`."""


_TIMEOUT = "Refuse the call if checking it takes longer. Keep it below the client's own. Default: 8."
_event_options = together(
    constitution_option("The constitution. Default: the project's constitution.yaml.", "constitution.yaml"),
    ledger_option,
    click.option("--principal", metavar="NAME", help="Who the agent acts for, for limits and approvals."),
    click.option(
        "--timeout", type=click.FloatRange(0, 3600, min_open=True), default=8.0, metavar="SECONDS", help=_TIMEOUT
    ),
)


@hook.command("claude-code")
@_event_options
def claude_code(**options: Any) -> None:
    """Respond to one of Claude Code's hook events, given on standard input."""
    _respond("claude-code", os.environ.get("CLAUDE_PROJECT_DIR"), **options)


@hook.command()
@_event_options
def codex(**options: Any) -> None:
    """Respond to one of Codex's hook events, given on standard input."""
    _respond("codex", None, **options)


def _respond(
    client: str, project: str | None, constitution: str, ledger: str, principal: str | None, timeout: float
) -> NoReturn:
    """Both clients run the tool if a hook crashes or is late. They stop it only for a refusal, or for status 2."""
    status, output = 2, dict[str, Any]()
    gc.disable()  # The process ends with its response, and most of what it allocates is modules.

    def give_up(cause: str) -> NoReturn:
        os.write(2, f"grbl could not guard this step: {cause}\n".encode(errors="replace"))
        _end(status, output)

    threading.Timer(timeout, give_up, [f"it took more than {timeout:g} s. Is the ledger busy?"]).start()
    # That thread cannot run while compiled code holds the interpreter. This needs no interpreter.
    faulthandler.dump_traceback_later(timeout + 5, exit=True)
    try:
        given = json.loads(sys.stdin.buffer.read(_LONGEST_EVENT))
        match given:
            case {"hook_event_name": "Stop" | "SubagentStop"}:
                status = 1  # Here, 2 would make the agent go on for ever.
            case {"hook_event_name": "PostToolUse"}:
                status, output = 0, withheld(client, given.get("tool_response"), UNRECORDED)

        from grbl_runtime import Runtime
        from grbl_runtime.adapters.coding.hooks import Hooks
        from grbl_runtime.adapters.coding.protocol import read_event

        event = read_event(given)
        os.chdir(project or ".")  # The client starts a hook wherever the agent's last `cd` led.
        place = ledger if "://" in ledger else os.fspath(Path(ledger).absolute())
        # A URL may hold a password, and the model reads this command.
        approve = "grbl approve" if "://" in ledger else shlex.join(["grbl", "approve", "-l", place])
        with Runtime(constitution, ledger=place) as grbl:
            user = (principal or login() or "the user") if client == "claude-code" else None
            response = Hooks(grbl, project or os.fspath(Path.cwd()), client, user, approve, principal).respond(event)
    except BaseException as error:
        give_up(str(error) if isinstance(error, GrblError) else f"{type(error).__name__}: {error}")
    _end(0, response)


def _end(status: int, output: dict[str, Any]) -> NoReturn:
    """End now, from any thread and whatever the others are waiting for."""
    if output:
        click.echo(json.dumps(output))
    os._exit(status)


_user_option = click.option("--user", is_flag=True, help="For all your projects. Default: for the one in this folder.")


@hook.command()
@click.argument("client", type=click.Choice(EVENTS))
@_user_option
@constitution_option("The constitution. Default: a copy of the preset, in ~/.config/grbl.")
@click.option("--ledger", "-l", metavar="PATH|URL", envvar="GRBL_LEDGER", help="Default: one in ~/.config/grbl.")
def install(client: str, user: bool, constitution: str | None, ledger: str | None) -> None:
    """Add the guard to a client's settings, keeping what is there. Running it again replaces only its own hooks."""
    from grbl_runtime import Runtime
    from grbl_runtime.adapters.coding import installing
    from grbl_runtime.ledger.keys import config_folder

    text = Path(constitution or config_folder() / "grbl-coding.yaml").absolute()
    ledger = ledger or os.fspath(config_folder() / "grbl-coding.db")
    ledger = ledger if "://" in ledger else os.fspath(Path(ledger).absolute())
    config_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (constitution or text.exists()):
        text.write_bytes(PRESET.read_bytes())
    Runtime(text, ledger=ledger).close()  # A hook that cannot start would refuse every call.
    file = installing.settings_file(client, None if user else Path.cwd())
    installing.install(client, file, ["-c", os.fspath(text), "-l", ledger])
    say(f"Added the guard to {file}. It applies {text} from the next session on.")
    if client == "codex":
        say("Codex skips a hook until you trust it: open /hooks in Codex once, and trust these.")


@hook.command()
@click.argument("client", type=click.Choice(EVENTS))
@_user_option
def uninstall(client: str, user: bool) -> None:
    """Take the guard out of a client's settings. The constitution and the ledger stay."""
    from grbl_runtime.adapters.coding import installing

    if (file := installing.settings_file(client, None if user else Path.cwd())).exists():
        installing.install(client, file, None)
    say(f"The guard is not in {file}.")


@hook.command()
def preset() -> None:
    """Print the constitution for everyday coding."""
    click.echo(PRESET.read_text(encoding="utf-8"), nl=False)
