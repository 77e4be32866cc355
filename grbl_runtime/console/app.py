"""The console as an ASGI application: from a request to a page or a form, and on to a template."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from grbl_runtime import ApprovalError, GrblError, LedgerError, Runtime, UsageError
from grbl_runtime.console.access import ANYONE, VISITOR, Access, ApplicationSignIn, Authenticate, Rights, SignIn
from grbl_runtime.console.agents import Agents
from grbl_runtime.console.forms import FORMS, submit
from grbl_runtime.console.pages import PAGES
from grbl_runtime.console.rendering import templates
from grbl_runtime.console.reports import Reports
from grbl_runtime.console.visit import Data, Forbidden, Visit
from grbl_runtime.history.held import Filter
from grbl_runtime.http_servers import read_body
from grbl_runtime.ledger.verifying import naming_damage

MAX_FORM_BYTES = 65_536


def console_app(
    grbl: Runtime,
    *,
    authenticate: Authenticate,
    view: Collection[str] = (ANYONE,),
    approve: Collection[str] = (ANYONE,),
    steer: Collection[str] = (),
    trace_url: str | None = None,
) -> ASGIApp:
    """The console for one agent, to mount under any path of your own web application.

    `authenticate` is given each Starlette request, and may be async. It returns the person's name, their name and
    their groups, or None to turn them away. `view`, `approve` and `steer` name the groups that have each right, and
    "*" is anyone who has signed in. `trace_url` is a link to a trace, with `{trace_id}` in it.
    """
    rights = Rights(*([groups] if isinstance(groups, str) else groups for groups in (view, approve, steer)))
    return ConsoleApp(Agents(grbl.ledger, grbl), ApplicationSignIn(authenticate), rights, trace_url)


class ConsoleApp:
    def __init__(self, agents: Agents, sign_in: SignIn, rights: Rights, trace_url: str | None = None) -> None:
        if trace_url and not (trace_url.startswith(("http://", "https://")) and "{trace_id}" in trace_url):
            raise UsageError("The trace URL must start with http:// or https://, and contain {trace_id}.")
        self._agents, self._rights, self._reports = agents, rights, Reports()
        self._shared = {"trace_url": trace_url, "can_sign_out": sign_in.can_sign_out}
        for name in templates.list_templates():  # Compiled now, so that no first visit waits for it.
            templates.get_template(name)
        with suppress(GrblError), naming_damage(agents.ledger):  # Likewise. A page will report any failure.
            _waiting(agents.all())
        routes = [
            *(Route(path, partial(self._get, path)) for path in PAGES),
            *(Route(path, partial(self._post, path), methods=["POST"]) for path in FORMS),
            Mount("/static", StaticFiles(packages=[("grbl_runtime.console", "static")])),
        ]
        self._app = sign_in.around(Access(Starlette(routes=routes), sign_in))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def close(self) -> None:
        """Stop any report that is still being made."""
        self._reports.close()

    def _get(self, route: str, request: Request) -> Response:
        return self._respond(request, {}, partial(self._page, request, route))

    async def _post(self, route: str, request: Request) -> Response:
        def act(visit: Visit) -> Response:
            try:
                return RedirectResponse(submit(route, visit), 303)
            except (ApprovalError, UsageError) as error:  # Show how things stand now, with the reason.
                return self._page(request, route, visit, error)

        if (body := await read_body(request.stream(), MAX_FORM_BYTES)) is None:
            return PlainTextResponse(f"A form may hold at most {MAX_FORM_BYTES:,} bytes.", 413)
        return await run_in_threadpool(self._respond, request, dict(parse_qsl(body.decode(errors="replace"))), act)

    def _respond(self, request: Request, form: dict[str, str], serve: Callable[[Visit], Response]) -> Response:
        given = {**request.query_params, **form, **request.path_params}
        params = {name: text for name, value in given.items() if (text := value.replace("\0", "").strip())}
        try:
            with naming_damage(self._agents.ledger):
                return serve(self._visit(request, params))
        except GrblError as error:
            status = 503 if isinstance(error, LedgerError) else 403 if isinstance(error, Forbidden) else 400
            return self._render(request, "problem", {"problem": str(error)}, status)

    def _visit(self, request: Request, params: dict[str, str]) -> Visit:
        visitor, everyone = request.scope[VISITOR], self._agents.all()
        rights = {name: self._rights.of(visitor, grbl.constitution) for name, grbl in everyone.items()}
        if not (agents := {name: grbl for name, grbl in everyone.items() if rights[name]}):
            raise Forbidden(f"{getattr(visitor, 'name', visitor)} is in no group that may view this console.")
        name = params.get("agent") or next(iter(agents))
        if id := request.path_params.get("record"):  # A link to a record need not say whose it is.
            record = self._agents.ledger.get(id)
            name = record.stream.partition("/")[0] if record else ""
        if name not in agents:
            raise UsageError(f"There is no record {id} here." if id else f"There is no agent {name} here.")
        return Visit(agents[name], agents, rights, visitor, params, request.scope.get("root_path", ""), self._reports)

    def _page(self, request: Request, route: str, visit: Visit, error: GrblError | None = None) -> Response:
        page = PAGES[route]
        data: Data = {"visit": visit, "agent": visit.grbl.name, "params": visit.params, "url": visit.url}
        data |= {"waiting_by_agent": _waiting(visit.agents), "problem": error and str(error), **page(visit)}
        return self._render(request, page.__name__, data, 400 if error else 200)

    def _render(self, request: Request, template: str, data: Data, status: int) -> Response:
        root = request.scope.get("root_path", "")
        place = {"root": root, "path": request.scope["path"].removeprefix(root)}
        return HTMLResponse(templates.get_template(f"{template}.html").render(self._shared | place | data), status)


def _waiting(agents: Mapping[str, Runtime]) -> dict[str, int]:
    return {name: grbl.approvals.count("waiting", Filter()) for name, grbl in agents.items()}
