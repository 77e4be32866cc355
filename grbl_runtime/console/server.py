"""Running the console by itself, as `grbl console` does."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

import uvicorn

from grbl_runtime import Runtime, UsageError
from grbl_runtime.console.access import ANYONE, LinkSignIn, Rights, SignIn
from grbl_runtime.console.agents import Agents
from grbl_runtime.console.app import ConsoleApp
from grbl_runtime.console.openid import OpenIdSignIn, Provider
from grbl_runtime.http_servers import LOOPBACK, listen
from grbl_runtime.ledger import Ledger


@dataclass(frozen=True)
class Team:
    """Who signs in through a provider, and with what rights."""

    provider: Provider
    rights: Rights
    url: str | None
    """Where people reach the server, if that is not where it listens."""

    def sign_in(self, agents: Agents, url: str) -> SignIn:
        def groups() -> set[str]:
            declared = (grbl.constitution.reviewers for grbl in agents.all().values())
            return {group for some in (*declared, *self.rights) for group in some or ()}

        return OpenIdSignIn(self.provider, url, agents.ledger, groups)


class Console:
    """Listens from the moment it is made. Port 0 picks a free one. Raises UsageError or LedgerError.

    `who` is a team, or the name of the one person who uses it. `announce` is given each link that leads in.
    """

    def __init__(
        self,
        ledger: str,
        who: Team | str,
        *,
        announce: Callable[[str], None],
        constitution: str | None = None,
        host: str = LOOPBACK,
        port: int = 0,
        read_only: bool = False,
        trace_url: str | None = None,
    ) -> None:
        if host != LOOPBACK and not (isinstance(who, Team) and who.url):
            raise UsageError("To listen on another address, the console needs sign-in: give --oidc-issuer and --url.")
        with ExitStack() as stack:
            opened = stack.enter_context(Ledger(ledger, create=False))
            if only := (Runtime.attached(constitution, opened) if constitution else None):
                only.approvals.start_announcing(secret_required=False)
                stack.callback(only.approvals.close)
            agents = stack.enter_context(closing(Agents(opened, only)))
            self._socket = stack.enter_context(listen(host, port))
            port = self._socket.getsockname()[1]
            if isinstance(who, Team):
                url = who.url or f"http://{LOOPBACK}:{port}"
                sign_in, rights = who.sign_in(agents, url), who.rights
                announce(url)
            else:
                sign_in, rights = LinkSignIn(who, port, announce), Rights([ANYONE], [ANYONE], [ANYONE])
            rights = rights._replace(approve=(), steer=()) if read_only else rights
            app = stack.enter_context(closing(ConsoleApp(agents, sign_in, rights, trace_url)))
            self._resources = stack.pop_all()
        # No access log: it would hold tokens and search terms.
        self._server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False))

    def run(self) -> None:
        """Serve until interrupted, or until `stop`."""
        with self._resources:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
