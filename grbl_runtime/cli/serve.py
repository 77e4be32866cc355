"""grbl console and grbl serve. Both need the console extra, so they import it only when they run."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from grbl_runtime.cli.options import by_option, constitution_option, ledger_option, located, open_ledger, together
from grbl_runtime.cli.output import say
from grbl_runtime.errors import UsageError

if TYPE_CHECKING:
    from grbl_runtime.console.server import Team

_NO_EXTRA = 'This command needs the "console" extra: reinstall grbl-runtime with [console].'
_REVIEWERS = "Repeatable; * is anyone who signs in. Default: the groups under `reviewers`."
_PROVIDER = {
    "issuer": ("URL", None, "Sign people in through this OpenID Connect provider."),
    "client_id": ("ID", None, "The id that it gave the console. The secret is read from $GRBL_OIDC_CLIENT_SECRET."),
    "scope": ("TEXT", "openid email profile", "The scopes to ask for. Some providers need `groups` as well."),
    "name_claim": ("CLAIM", "email", "The claim with a person's name. People must not be able to choose it."),
    "groups_claim": ("CLAIM", "groups", "The claim with a person's groups."),
}
_RIGHTS = {
    "view": f"A group that may read every page. {_REVIEWERS}",
    "approve": f"A group that may review held calls. {_REVIEWERS}",
    "steer": "A group that may steer successions, curate memory and approve repairs. Repeatable. Default: none.",
}


def _team_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options with which a team signs in, and give the command a `Team`, or None, as `team`."""

    @wraps(command)
    def with_team(url: str | None, **options: Any) -> None:
        try:
            from grbl_runtime.console.access import Rights
            from grbl_runtime.console.openid import Provider
            from grbl_runtime.console.server import Team
        except ModuleNotFoundError as error:
            raise UsageError(_NO_EXTRA) from error

        provider = {name: options.pop(f"oidc_{name}") for name in _PROVIDER}
        view, approve, steer = (options.pop(name) for name in _RIGHTS)
        if provider["issuer"] and provider["client_id"]:
            secret = os.environ.get("GRBL_OIDC_CLIENT_SECRET")
            team = Team(Provider(**provider, client_secret=secret), Rights(view or None, approve or None, steer), url)
            return command(team=team, **options)
        if provider["issuer"] or provider["client_id"] or view or approve or steer or url:
            raise UsageError("Sign-in needs both --oidc-issuer and --oidc-client-id.")
        return command(team=None, **options)

    provider_options = [
        click.option(
            f"--oidc-{name.replace('_', '-')}",
            metavar=metavar,
            default=default,
            show_default=True,
            envvar=f"GRBL_OIDC_{name.upper()}",
            help=help,
        )
        for name, (metavar, default, help) in _PROVIDER.items()
    ]
    url_option = click.option("--url", metavar="URL", help="The address at which people reach this server.")
    rights = [click.option(f"--{name}", metavar="GROUP", multiple=True, help=help) for name, help in _RIGHTS.items()]
    return together(*provider_options, url_option, *rights)(with_team)


@click.command()
@located
@by_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen. Any other needs sign-in.")
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="Default: a free one.")
@click.option("--read-only", is_flag=True, help="Disable every action.")
@click.option("--trace-url", metavar="URL", envvar="GRBL_TRACE_URL", help="A link to a trace, with {trace_id} in it.")
@_team_options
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


@click.command()
@constitution_option("The constitution. Default: $GRBL_CONSTITUTION, else constitution.yaml.", "constitution.yaml")
@ledger_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen. It speaks plain HTTP.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8787, show_default=True, help="The port to listen on.")
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True, help="How many processes serve.")
@_team_options
def serve(constitution: str, ledger: str, host: str, port: int, workers: int, team: Team | None) -> None:
    """Serve the HTTP API, for agents in any language. They send $GRBL_AGENT_TOKEN as a bearer token.

    With --oidc-issuer, reviewers sign in to the console at /console. Register URL/console/signed-in with the
    provider as the address to redirect to.
    """
    from grbl_runtime.server.workers import Settings, serve

    serve(Settings(constitution, ledger, host, port, team), workers)
