"""The options with which `grbl console` and `grbl serve` let a team sign in."""

from __future__ import annotations

import os
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from grbl_runtime.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Callable

NO_EXTRA = 'This command needs the "console" extra: reinstall grbl-runtime with [console].'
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


def team_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and give the command a `Team`, or None, as `team`."""

    @wraps(command)
    def with_team(url: str | None, **options: Any) -> None:
        try:
            from grbl_runtime.console.access import Rights
            from grbl_runtime.console.openid import Provider
            from grbl_runtime.console.server import Team
        except ModuleNotFoundError as error:
            raise UsageError(NO_EXTRA) from error

        provider = {name: options.pop(f"oidc_{name}") for name in _PROVIDER}
        view, approve, steer = (options.pop(name) for name in _RIGHTS)
        if provider["issuer"] and provider["client_id"]:
            secret = os.environ.get("GRBL_OIDC_CLIENT_SECRET")
            team = Team(Provider(**provider, client_secret=secret), Rights(view or None, approve or None, steer), url)
            return command(team=team, **options)
        if provider["issuer"] or provider["client_id"] or view or approve or steer or url:
            raise UsageError("Sign-in needs both --oidc-issuer and --oidc-client-id.")
        return command(team=None, **options)

    options = [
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
    options += [click.option("--url", metavar="URL", help="The address at which people reach this server.")]
    options += [click.option(f"--{name}", metavar="GROUP", multiple=True, help=help) for name, help in _RIGHTS.items()]
    decorated: Callable[..., None] = with_team
    for option in reversed(options):
        decorated = option(decorated)
    return decorated
