"""Signing in through an OpenID Connect provider: the authorization code flow with PKCE, by Authlib."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp

from grbl_runtime import Reviewer
from grbl_runtime.console.access import SignIn
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.ledger import Ledger

SESSION_SECONDS = 8 * 3600

log = logging.getLogger("grbl_runtime")


@dataclass(frozen=True)
class Provider:
    """How the console is registered with the provider. The options of `grbl console` describe the fields."""

    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    scope: str
    name_claim: str
    groups_claim: str


class OpenIdSignIn(SignIn):
    """`url` is where people reach the console. A cookie is small, so it keeps only the groups in `wanted_groups`."""

    can_sign_out = True

    def __init__(
        self, provider: Provider, url: str, ledger: Ledger, wanted_groups: Callable[[], Collection[str]]
    ) -> None:
        for address in map(urlsplit, (provider.issuer, url)):
            local = address.scheme == "http" and address.hostname in ("127.0.0.1", "localhost", "::1")
            if not (local or address.scheme == "https"):
                raise UsageError(f"Sign-in needs https:// except on this machine, and was given {address.geturl()}.")
        self._provider, self._url, self._wanted_groups = provider, url.rstrip("/"), wanted_groups
        # Every worker derives the same key, and nobody can without the ledger's.
        self._key = ledger.pseudonym("console session", repr((provider, provider.client_secret, self._url)))
        self._client = OAuth().register(
            "provider",
            client_id=provider.client_id,
            client_secret=provider.client_secret,
            server_metadata_url=f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": provider.scope, "code_challenge_method": "S256"},
        )

    def around(self, app: ASGIApp) -> ASGIApp:
        address = urlsplit(self._url)
        return SessionMiddleware(
            app, self._key, "grbl-console", SESSION_SECONDS, address.path or "/", https_only=address.scheme == "https"
        )

    async def identify(self, request: Request) -> Reviewer | Response:
        session, path = request.session, request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        if (request.method, path) == ("POST", "/sign-out"):
            session.clear()
            return PlainTextResponse("You have signed out of the console.")
        if path != "/signed-in" and time.time() < session.get("until", 0):
            return Reviewer(session["name"], session["groups"])
        # A script, or a browser that wants an icon, could not follow the provider's pages.
        if request.method != "GET" or request.headers.get("sec-fetch-mode", "navigate") != "navigate":
            return PlainTextResponse("Your session has ended. Load the page again to sign in.", 401)
        try:
            if path == "/signed-in":
                return await self._finish(request)
            session["next"] = f"{quote(path)}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")[:1000]
            redirect: Response = await self._client.authorize_redirect(request, f"{self._url}/signed-in")
            return redirect
        except (AuthlibBaseError, UsageError) as error:
            return PlainTextResponse(f"Signing in failed. {error}", 401)
        except (httpx2.HTTPError, ValueError) as error:
            log.warning("The sign-in provider %s cannot be used: %r", self._provider.issuer, error)
            return PlainTextResponse("The sign-in provider cannot be reached.", 502)

    async def _finish(self, request: Request) -> Response:
        provider, token = self._provider, await self._client.authorize_access_token(request)
        if not (claims := token.get("userinfo")):
            raise UsageError('The provider sent no ID token. The scope must include "openid".')
        complete = provider.name_claim in claims and provider.groups_claim in claims
        if not complete and "userinfo_endpoint" in self._client.server_metadata:
            claims = {**await self._client.userinfo(token=token), **claims}
        if not isinstance(name := claims.get(provider.name_claim), str):
            raise UsageError(
                f'The provider sent no "{provider.name_claim}". Name another claim with --oidc-name-claim.'
            )
        if provider.name_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise UsageError("The provider has not verified your email address.")
        given = claims.get(provider.groups_claim)
        groups = [group for group in self._wanted_groups() if group in (given if isinstance(given, list) else [given])]
        target = self._url + request.session.get("next", "/")
        request.session.clear()
        request.session.update(name=named(name), groups=groups, until=time.time() + SESSION_SECONDS)
        return RedirectResponse(target, 303)
