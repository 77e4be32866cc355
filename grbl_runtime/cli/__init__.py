"""The grbl command. A subcommand's module is imported only when it is needed."""

import sys
from importlib import import_module

import click

from grbl_runtime.errors import ConstitutionError, GrblError, UsageError
from grbl_runtime.text import visible

# Section -> command -> (module, summary). The module holds a click command under the command's name.
COMMANDS = {
    "Start here": {
        "demo": ("demo", "Watch a scripted agent go through the runtime."),
        "init": ("init", "Draft a constitution: what your agent may do."),
        "tune": ("tune", "Suggest edits that make it ask less often."),
        "test": ("test", "Run whole conversations against a constitution."),
        "check": ("check", "Find mistakes in a constitution."),
        "approve": ("approve", "Approve a held call, or list those that wait."),
    },
    "Guard with no Python code": {
        "hook": ("hook", "Guard Claude Code or Codex through its hooks."),
        "mcp": ("mcp", "Guard MCP servers as a gateway."),
        "serve": ("serve", "Serve the HTTP API, for agents in any language."),
    },
    "Operate": {
        "console": ("serve", "Serve the web console."),
        "log": ("log", "List recent decisions."),
        "show": ("show", "Explain one decision."),
        "reject": ("approve", "Reject a held call."),
        "taught": ("approve", "List or revoke what approvals have taught."),
        "memory": ("memory", "Inspect, promote and revoke memories."),
        "maintain": ("maintain", "Apply retention and do other routine work."),
    },
    "Change the constitution": {
        "replay": ("replay", "List the verdicts that a constitution would change."),
        "constitution": ("constitution", "Publish or roll back an edit, and show the history."),
        "amend": ("constitution", "Ratify a change to protected text."),
    },
    "Change models and learn from failures": {
        "outcome": ("outcome", "Record how well a conversation went."),
        "succession": ("succession", "Follow and steer a change of model."),
        "incident": ("incident", "Find, contain and rule on incidents."),
        "repair": ("repair", "Propose, test and roll out repairs."),
        "envelope": ("envelope", "Report in which kinds of work the agent is reliable."),
        "regret": ("regret", "Show where asking a person costs more than it saves."),
    },
    "Look after the ledger": {
        "verify": ("verify", "Check that no record was altered."),
        "seal": ("verify", "Print a signed summary, to verify against later."),
        "export": ("export", "Write the ledger, or training pairs, as JSON Lines."),
        "erase": ("erase", "Remove a person's or a conversation's content."),
        "reset": ("reset", "Start again where a ledger was lost."),
        "migrate": ("export", "Copy a SQLite ledger to PostgreSQL."),
    },
}
_MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name) if cmd_name in _MODULES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(12), summary) for name, (_, summary) in section.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for arg in args:
            if any("\ud800" <= c <= "\udfff" for c in arg):
                raise click.UsageError("An argument is not UTF-8 text. Check the terminal's encoding.", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return self._run(ctx)
        except GrblError as error:
            click.echo("\n".join(map(visible, f"Error: {error}".splitlines())), err=True)
            # A faulty constitution is what `grbl check` is there to find, and misuse anywhere else.
            found = isinstance(error, ConstitutionError) and ctx.invoked_subcommand == "check"
            sys.exit(2 if isinstance(error, UsageError) and not found else 1)

    def _run(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly.
        except OSError as error:
            raise GrblError(f"{error.filename or 'The command stopped'}: {error.strerror or error}.") from None
        except Exception:
            if (ledger := ctx.meta.get("grbl.ledger")) is None:
                raise
            from grbl_runtime.ledger.verifying import naming_damage

            with ledger, naming_damage(ledger):
                raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="grbl-runtime")
def main() -> None:
    """Guard a tool-using agent outside the model.

    To begin, run `grbl demo`, or `grbl init agent.py:agent` on your own agent.

    Exit status: 0 for success, 1 for a failed check, 2 for misuse.
    """
