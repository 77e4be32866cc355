"""Who gets in, and what they may do.

Invariant: no request reaches a page until its sender is known, and none changes anything if a browser says that it
came from another site.
"""

import inspect
import secrets
from collections.abc import Awaitable, Callable, Collection
from typing import Literal, NamedTuple, TypeAlias, get_args
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grbl_runtime import Reviewer, UsageError
from grbl_runtime.guards.constitution.people import named, same_person
from grbl_runtime.guards.schema.constitution import Constitution

Right: TypeAlias = Literal["view", "approve", "steer"]
Identity: TypeAlias = str | tuple[str, Collection[str]] | Reviewer | None
Authenticate: TypeAlias = Callable[[Request], Identity | Awaitable[Identity]]

ANYONE = "*"
VISITOR = "grbl.visitor"
"""The key in the ASGI scope under which pages find who is asking."""

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Rights(NamedTuple):
    """The groups that have each right. None stands for every group under the constitution's `reviewers`."""

    view: Collection[str] | None
    approve: Collection[str] | None
    steer: Collection[str] | None

    def of(self, visitor: str | Reviewer, constitution: Constitution) -> set[Right]:
        """Whoever may approve or steer may also view."""
        name, claimed = (visitor.name, visitor.groups) if isinstance(visitor, Reviewer) else (visitor, ())
        listed = (g for g, members in constitution.reviewers.items() if any(same_person(name, m) for m in members))
        groups = {ANYONE, *claimed, *listed}
        rights = {
            right
            for right, allowed in zip(get_args(Right), self, strict=True)
            if not groups.isdisjoint(constitution.reviewers if allowed is None else allowed)
        }
        return rights | {"view"} if rights else rights


class SignIn:
    """A way to learn who sent a request."""

    can_sign_out = False

    async def identify(self, request: Request) -> str | Reviewer | Response:
        """A reviewer who has signed in, a name that was only given, or the response to send in place of the page."""
        raise NotImplementedError

    def around(self, app: ASGIApp) -> ASGIApp:
        """Add any middleware that `identify` needs."""
        return app


class ApplicationSignIn(SignIn):
    """The application in which the console is mounted says who it is."""

    def __init__(self, authenticate: Authenticate) -> None:
        self._authenticate = authenticate

    async def identify(self, request: Request) -> Reviewer | Response:
        given = await run_in_threadpool(self._authenticate, request)
        match await given if inspect.isawaitable(given) else given:
            case Reviewer() as reviewer:
                return reviewer
            case str(name) if name:
                return Reviewer(name)
            case (str(name), groups) if name:
                return Reviewer(name, groups or ())
            case None | False | "" | (None | "", _):
                return PlainTextResponse("Sign in to the application first.", 401)
        raise UsageError("`authenticate` must return a name, a name and a list of groups, or None.")


class LinkSignIn(SignIn):
    """For one person on this machine. `announce` is given each link: one at once, and the next when it is used."""

    def __init__(self, name: str, port: int, announce: Callable[[str], None]) -> None:
        self._name, self._port, self._announce = named(name), port, announce
        self._cookie, self._session = f"grbl-console-{port}", secrets.token_urlsafe(32)
        self._issue()

    async def identify(self, request: Request) -> str | Response:
        if request.headers.get("host") not in (f"127.0.0.1:{self._port}", f"localhost:{self._port}"):
            return _elsewhere()
        if request.method == "GET" and _same(request.query_params.get("token"), self._token):
            self._issue()
            response = RedirectResponse("/", 303)
            response.set_cookie(self._cookie, self._session, httponly=True)
            return response
        if not _same(request.cookies.get(self._cookie), self._session):
            return PlainTextResponse("Open the newest link that `grbl console` printed. Each works once.", 401)
        return self._name

    def _issue(self) -> None:
        self._token = secrets.token_urlsafe(24)
        self._announce(f"http://127.0.0.1:{self._port}/?token={self._token}")


class Access:
    """ASGI middleware that keeps the invariant, and sends the security headers."""

    def __init__(self, app: ASGIApp, sign_in: SignIn) -> None:
        self._app, self._sign_in = app, sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] != "http":
            await self._app(scope, receive, send)  # It has no WebSocket route.
            return
        request = Request(scope)
        visitor = _elsewhere() if _cross_site(request) else await self._sign_in.identify(request)
        if isinstance(visitor, Response):
            await visitor(scope, receive, hardened)
        else:
            await self._app({**scope, VISITOR: visitor}, receive, hardened)


def _cross_site(request: Request) -> bool:
    """Whether this is a form that a browser posts for another site. Every browser sends one of the two headers."""
    if request.method in ("GET", "HEAD"):
        return False
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and urlsplit(origin).netloc != request.headers.get("host")


def _elsewhere() -> Response:
    return PlainTextResponse("This request did not come from the console's own address.", 403)


def _same(given: str | None, expected: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), expected.encode())
