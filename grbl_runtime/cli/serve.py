"""grbl serve"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from grbl_runtime.cli.options import constitution_option, ledger_option
from grbl_runtime.cli.team import team_options

if TYPE_CHECKING:
    from grbl_runtime.console.server import Team


@click.command()
@constitution_option("The constitution. Default: $GRBL_CONSTITUTION, else constitution.yaml.", "constitution.yaml")
@ledger_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen. It speaks plain HTTP.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8787, show_default=True, help="The port to listen on.")
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True, help="How many processes serve.")
@team_options
def serve(constitution: str, ledger: str, host: str, port: int, workers: int, team: Team | None) -> None:
    """Serve the HTTP API, for agents in any language. They send $GRBL_AGENT_TOKEN as a bearer token.

    With --oidc-issuer, reviewers sign in to the console at /console. Register URL/console/signed-in with the
    provider as the address to redirect to.
    """
    from grbl_runtime.server.workers import Settings, serve

    serve(Settings(constitution, ledger, host, port, team), workers)
