"""Running the API by itself in one or more processes, as `grbl serve` does."""

import base64
import os
import pickle
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass

import uvicorn
from starlette.applications import Starlette

from grbl_runtime import Runtime, UsageError
from grbl_runtime.console.agents import Agents
from grbl_runtime.console.app import ConsoleApp
from grbl_runtime.console.server import Team
from grbl_runtime.http_servers import LOOPBACK
from grbl_runtime.server.app import api_app

TOKEN_VARIABLE = "GRBL_AGENT_TOKEN"
_SETTINGS_VARIABLE = "GRBL_WORKER_SETTINGS"
_SHORTEST_PUBLIC_TOKEN = 24


@dataclass(frozen=True)
class Settings:
    constitution: str
    ledger: str
    host: str
    port: int
    team: Team | None
    """If given, the console is served too, under /console."""


def serve(settings: Settings, workers: int) -> None:
    """Serve until interrupted. A mistake in the set-up raises a GrblError before anything listens."""
    token, local = os.environ.get(TOKEN_VARIABLE, "").strip(), settings.host in (LOOPBACK, "localhost", "::1")
    if len(token) < (1 if local else _SHORTEST_PUBLIC_TOKEN):
        raise UsageError(
            f"Set ${TOKEN_VARIABLE} to the token that agents will send, such as the output of `openssl rand -hex 24`."
            + ("" if local else f" On {settings.host} it needs at least {_SHORTEST_PUBLIC_TOKEN} characters.")
        )
    if settings.team and not (local or settings.team.url):
        raise UsageError("Say with --url where people reach this server.")
    with ExitStack() as trial:
        build(settings, trial)
    # Uvicorn starts each worker afresh, and passes on nothing but the environment.
    os.environ[_SETTINGS_VARIABLE] = base64.b64encode(pickle.dumps(settings)).decode()
    uvicorn.run(
        f"{__name__}:worker_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=workers,
        ws="none",
        access_log=False,
        timeout_keep_alive=75,  # Longer than clients and load balancers keep an idle connection.
        timeout_graceful_shutdown=5,
        timeout_worker_healthcheck=30,
    )


def worker_app() -> Starlette:
    resources = ExitStack()

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        with resources:
            yield

    app = build(pickle.loads(base64.b64decode(os.environ[_SETTINGS_VARIABLE])), resources)
    app.router.lifespan_context = lifespan
    return app


def build(settings: Settings, resources: ExitStack) -> Starlette:
    """One worker's application. Closing `resources` closes its runtime."""
    grbl = resources.enter_context(Runtime(settings.constitution, ledger=settings.ledger))
    app = api_app(grbl, token=os.environ[TOKEN_VARIABLE])
    if team := settings.team:
        agents, url = Agents(grbl.ledger, grbl), team.url or f"http://{LOOPBACK}:{settings.port}"
        console = ConsoleApp(agents, team.sign_in(agents, f"{url.rstrip('/')}/console"), team.rights)
        app.mount("/console", resources.enter_context(closing(console)))
    return app
