"""The web application, and the loopback server that runs it."""

import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import parse_qsl, urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from grbl_runtime.console.access import Access
from grbl_runtime.console.pages import ACTIONS, PAGES, Data, Visit
from grbl_runtime.console.rendering import templates
from grbl_runtime.console.reports import Reports
from grbl_runtime.core.runtime import Runtime
from grbl_runtime.errors import GrblError, LedgerError, UsageError
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import agents
from grbl_runtime.ledger.verifying import naming_damage


class Console:
    """Listens on 127.0.0.1 from the moment it is made. Port 0 picks a free one. Raises UsageError or LedgerError.

    `announce` is given each sign-in URL. `trace_url` is a link to a trace, with `{trace_id}` in it.
    """

    def __init__(
        self,
        ledger: str,
        *,
        reviewer: str,
        announce: Callable[[str], None],
        constitution: str | None = None,
        port: int = 0,
        read_only: bool = False,
        trace_url: str | None = None,
    ) -> None:
        if trace_url and not (trace_url.startswith(("http://", "https://")) and "{trace_id}" in trace_url):
            raise UsageError("The trace URL must start with http:// or https://, and contain {trace_id}.")
        self._reviewer = named(reviewer)
        self._shared = {"reviewer": self._reviewer, "read_only": read_only, "trace_url": trace_url}
        with ExitStack() as stack:
            self._ledger = stack.enter_context(Ledger(ledger, create=False))
            self._only = Runtime.attached(constitution, self._ledger) if constitution else None
            self._runtimes: dict[str, Runtime] = {}
            self._reports = stack.enter_context(closing(Reports(ledger)))
            try:
                self._socket = stack.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError as error:
                raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Pick another with --port.") from None
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._resources = stack.pop_all()
        for name in templates.list_templates():  # Compiled now, so that no first visit waits for it.
            templates.get_template(name)
        routes = [
            *(Route(path, partial(self._show, page)) for path, page in PAGES.items()),
            *(Route(path, partial(self._act, action), methods=["POST"]) for path, action in ACTIONS.items()),
            Mount("/static", StaticFiles(packages=[("grbl_runtime.console", "static")])),
        ]
        app = Access(Starlette(routes=routes), self._socket.getsockname()[1], read_only, announce)
        # No access log: it would hold tokens and search terms.
        self._server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False))

    def run(self) -> None:
        """Serve until interrupted, or until `stop`."""
        with self._resources:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def _show(self, page: Callable[[Visit], Data], request: Request) -> Response:
        return self._respond(request, {}, lambda visit: self._render(request, visit, page.__name__, page(visit)))

    async def _act(self, action: Callable[[Visit], str], request: Request) -> Response:
        def act(visit: Visit) -> Response:
            path = action(visit)
            return RedirectResponse(
                f"{path}?{urlencode({'agent': visit.grbl.name, 'done': visit.params['action']})}", 303
            )

        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        return await run_in_threadpool(self._respond, request, form, act)

    def _respond(self, request: Request, form: dict[str, str], answer: Callable[[Visit], Response]) -> Response:
        given = {**request.query_params, **form, **request.path_params}
        params = {name: value.replace("\0", "").strip() for name, value in given.items() if value.strip()}
        visit = None
        try:
            with naming_damage(self._ledger):
                visit = Visit(self._runtime(params.get("agent")), params, self._reviewer, self._reports)
                return answer(visit)
        except GrblError as error:
            status = 503 if isinstance(error, LedgerError) else 400
            return self._render(request, visit, "problem", {"problem": str(error)}, status)

    def _runtime(self, agent: str | None) -> Runtime:
        if self._only:
            return self._only
        name = agent or next(iter(agents(self._ledger)), "")
        # A long-running console follows each deployment's text.
        latest = self._ledger.transact(lambda txn: txn.read(PolicyState, policy_stream(name)).latest)
        if name not in self._runtimes or (latest and latest.facts["hash"] != self._runtimes[name].policy.written.hash):
            self._runtimes[name] = Runtime.attached(None, self._ledger, agent=name)
        return self._runtimes[name]

    def _render(self, request: Request, visit: Visit | None, template: str, data: Data, status: int = 200) -> Response:
        agent = visit and visit.grbl.name
        names = [] if self._only or status == 503 else agents(self._ledger)

        def url(path: str, **query: object) -> str:
            query = {"agent": agent if len(names) > 1 else None, **query}
            return f"{path}?{urlencode({key: value for key, value in query.items() if value})}".removesuffix("?")

        context: Data = {"agent": agent, "agents": names, "url": url, "path": request.url.path}
        context |= {"params": visit.params if visit else {}, **self._shared, **data}
        return HTMLResponse(templates.get_template(f"{template}.html").render(context), status)
