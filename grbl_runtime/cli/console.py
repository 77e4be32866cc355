"""grbl console"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from grbl_runtime.cli.options import by_option, located, open_ledger
from grbl_runtime.cli.output import say
from grbl_runtime.cli.team import team_options

if TYPE_CHECKING:
    from grbl_runtime.console.server import Team


@click.command()
@located
@by_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen. Any other needs sign-in.")
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="Default: a free one.")
@click.option("--read-only", is_flag=True, help="Disable every action.")
@click.option("--trace-url", metavar="URL", envvar="GRBL_TRACE_URL", help="A link to a trace, with {trace_id} in it.")
@team_options
def console(ledger: str, by: str, team: Team | None, **options: Any) -> None:
    """Serve the web console. By itself it is for one person, and prints a link that lets you in once.

    With --oidc-issuer a team signs in. Register URL/signed-in with the provider as the address to redirect to.
    """
    from grbl_runtime.console.server import Console

    open_ledger(ledger).close()
    server = Console(ledger, team or by, announce=say, **options)
    if not team:
        acting = "Read-only" if options["read_only"] else f"Acting as {by}"
        say(f"{acting}. A link works once; then the next is printed.", err=True)
    with suppress(KeyboardInterrupt):
        server.run()
