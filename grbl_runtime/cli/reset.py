"""grbl reset."""

import click

from grbl_runtime.cli.options import by_option, located
from grbl_runtime.cli.output import say


@click.command()
@located
@by_option
def reset(constitution: str | None, ledger: str, by: str) -> None:
    """Start again where a ledger is missing or empty, which agents otherwise refuse to do.

    Every budget is then full, and no conversation is exposed. Restore a backup instead, if you have one. A ledger that
    holds any record is left as it is.
    """
    from grbl_runtime.guards.constitution.people import named
    from grbl_runtime.ledger import resetting

    resetting.reset(ledger, by=named(by))
    say("Started an empty ledger. Restart the agents.")
