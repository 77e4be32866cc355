"""The options that commands share, and the ledger and runtime that they name."""

from __future__ import annotations

import getpass
from functools import reduce, wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from collections.abc import Callable

    from grbl_runtime.ledger import Ledger
    from grbl_runtime.runtime import Runtime

F = TypeVar("F", bound="Callable[..., Any]")


def constitution_option(help: str, default: str | None = None) -> Callable[[F], F]:
    return click.option("--constitution", "-c", metavar="FILE", envvar="GRBL_CONSTITUTION", default=default, help=help)


ledger_option = click.option(
    "--ledger",
    "-l",
    metavar="PATH|URL",
    envvar="GRBL_LEDGER",
    default="grbl.db",
    help="The ledger. Default: $GRBL_LEDGER, else grbl.db.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def login() -> str:
    """The user's login name. It is empty in a container that has none, so a command that needs a name asks for one."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""


by_option = click.option("--by", metavar="NAME", default=login, help="Your name, for the record. Default: your login.")
note_option = click.option("--note", default="", help="A remark for the record.")
reason_option = click.option("--why", "reason", metavar="TEXT", required=True, help="The reason, for the record.")
contexts_option = click.option("--context", "contexts", multiple=True, help="Only in this context. Repeatable.")


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator that adds all these options, in this order."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


_RECORDED = "The constitution. Default: $GRBL_CONSTITUTION, else the text that the ledger last recorded."
located = together(constitution_option(_RECORDED), ledger_option)


def with_runtime(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --constitution and --ledger, and give the command the runtime that they name as its first argument."""

    @wraps(command)
    def run(constitution: str | None, ledger: str, **options: Any) -> Any:
        return command(open_runtime(constitution, ledger), **options)

    return located(run)


def open_ledger(location: str) -> Ledger:
    """An existing ledger, closed when the command ends."""
    from grbl_runtime.ledger import Ledger

    context = click.get_current_context()
    context.meta["grbl.ledger"] = opened = context.with_resource(Ledger(location, create=False))
    return opened


def open_runtime(constitution: str | None, ledger: str, *, agent: str | None = None) -> Runtime:
    """A runtime on an existing ledger, closed when the command ends. Opening it writes nothing."""
    from grbl_runtime.runtime import Runtime

    opened = open_ledger(ledger)
    return click.get_current_context().with_resource(Runtime.attached(constitution, opened, agent=agent))


def open_runtimes(constitution: str | None, ledger: str) -> list[Runtime]:
    """The named agent's runtime, or one for each agent in the ledger."""
    from grbl_runtime.ledger.queries import agents

    names = [None] if constitution else agents(open_ledger(ledger))
    return [open_runtime(constitution, ledger, agent=name) for name in names]


def open_runtime_of(id: str, constitution: str | None, ledger: str) -> Runtime:
    """The runtime of the agent that a record belongs to."""
    record = open_ledger(ledger).get(id)
    return open_runtime(constitution, ledger, agent=record.stream.partition("/")[0] if record else None)


def agent_of(constitution: str | None) -> str | None:
    from grbl_runtime.guards.constitution.loading import load

    return load(constitution).name if constitution else None


def _duration(text: str) -> float:
    from grbl_runtime.guards.schema.base import seconds

    return seconds(text)


DURATION = click.types.FuncParamType(_duration)
DURATION.name = "duration"
