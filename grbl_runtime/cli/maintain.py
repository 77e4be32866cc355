"""grbl maintain."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from pkgutil import resolve_name
from time import sleep
from typing import Any

import click

from grbl_runtime.cli.options import DURATION, json_option, located, open_ledger
from grbl_runtime.cli.output import echo_json, say
from grbl_runtime.errors import GrblError, UsageError


@click.command()
@located
@click.option("--every", type=DURATION, metavar="TIME", help="Run again after each such pause: 10m, 1h...")
@click.option(
    "--on-erase",
    metavar="MODULE:NAME",
    envvar="GRBL_ON_ERASE",
    help="A function to call with each conversation's id before it is erased, such as app:checkpointer.delete_thread. "
    "Default: $GRBL_ON_ERASE.",
)
@click.option("--archive", metavar="FOLDER", help="Where archives go. Default, for SQLite: LEDGER.archive.")
@click.option("--dry-run", is_flag=True, help="Say what retention would do, and change nothing.")
@json_option
def maintain(
    constitution: str | None, ledger: str, every: float | None, on_erase: str | None, as_json: bool, **options: Any
) -> None:
    """Mine incidents, advance repairs, announce their expiry and apply `retention`, while the agents go on running.

    It covers the agent that --constitution names, or else every agent in the ledger. Run once, it exits with 1 if a
    job failed or needs a person. With --every, it reports that and tries again next time.
    """
    from grbl_runtime import Runtime, maintenance
    from grbl_runtime.ledger.queries import agents

    opened, callback = open_ledger(ledger), _function(on_erase) if on_erase else None

    def once() -> bool:
        names = [None] if constitution else agents(opened)
        runtimes = (Runtime.attached(constitution, opened, agent=name) for name in names)
        reports = [each for runtime in runtimes for each in maintenance.maintain(runtime, on_erase=callback, **options)]
        if as_json:
            echo_json(reports)
        else:
            lines = [f"{each.agent}: {count:,} {what}" for each in reports for what, count in each.done.items()]
            for line in lines or ([] if every else ["Nothing was done"]):
                say(f"{line}{' (dry run)' if options['dry_run'] else ''}.")
        for each in filter(lambda each: each.error, reports):
            say(f"Error: {each.agent}: {each.job}: {each.error}", err=True)
        return not any(each.error for each in reports)

    succeeded = once()
    while every:
        sleep(every)
        try:
            once()
        except GrblError as error:
            say(f"Error: {error}", err=True)
    sys.exit(0 if succeeded else 1)


def _function(name: str) -> Callable[[str], object]:
    """The application's function, found from the current folder as Python would find it."""
    sys.path.insert(0, "")
    try:
        function: Callable[[str], object] = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot find {name}: {error}. Give --on-erase as MODULE:NAME.") from None
    if not callable(function):
        raise UsageError(f"{name} is not a function.")
    if not inspect.iscoroutinefunction(function):
        return function
    loop = click.get_current_context().with_resource(asyncio.Runner())
    return lambda id: loop.run(function(id))
