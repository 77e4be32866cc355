"""Signing in to the console that `grbl serve` mounts. The browser's tests do the same for `grbl console`."""

from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest
from console.desk import hold
from starlette.testclient import TestClient

from grbl_runtime import UsageError
from grbl_runtime.console import openid
from grbl_runtime.console.access import Rights
from grbl_runtime.console.server import Team
from grbl_runtime.server import workers

pytestmark = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning", "ignore:get_jwt_config")
URL = "https://grbl.test"


@pytest.fixture
def worker(grbl, tmp_path, ledger_location, monkeypatch):
    """`worker(provider)` gives a client of one more worker. They all share one jar of cookies."""
    monkeypatch.setenv("GRBL_AGENT_TOKEN", "secret")
    jar = httpx.Cookies().jar
    with ExitStack() as stack:

        def worker(provider):
            team = Team(provider, Rights(None, None, ()), URL)
            settings = workers.Settings(tmp_path / "constitution.yaml", ledger_location, "127.0.0.1", 0, team)
            return TestClient(workers.build(settings, stack), URL, cookies=jar, follow_redirects=False)

        yield worker


def at_the_provider(client, path):
    """The address that the provider sends Bob back to."""
    return httpx.post(client.get(path).headers["location"], data={"sub": "bob"}, trust_env=False).headers["location"]


def test_a_sign_in_spans_workers_returns_to_the_call_and_ends(grbl, provider, worker, monkeypatch):
    one, two, path = worker(provider), worker(provider), f"/console/decisions/{hold(grbl)[1].id}"
    assert two.get(at_the_provider(one, path)).headers["location"] == URL + path
    assert one.post(path, data={"action": "approve"}, headers={"sec-fetch-site": "same-site"}).status_code == 403
    assert one.post(path, data={"action": "approve"}).headers["location"] == path
    assert "Approved by <b>bob@acme.test</b>" in two.get(path).text
    assert one.post("/v1/check", json={"conversation": "c", "tool": "pay"}).status_code == 401
    one.post("/console/sign-out")
    monkeypatch.setattr(openid, "SESSION_SECONDS", 0)
    one.get(at_the_provider(one, path))
    assert one.get(path).status_code == 302


def test_a_reply_that_another_browser_asked_for_signs_nobody_in(provider, worker):
    client = worker(provider)
    back = at_the_provider(client, "/console/")
    client.cookies.clear()
    assert (client.get(back).status_code, client.get("/console/").status_code) == (401, 302)


def test_a_provider_that_cannot_be_used_is_named(provider, worker):
    assert worker(replace(provider, issuer=f"{provider.issuer}/wrong")).get("/console/").status_code == 502
    client = worker(replace(provider, name_claim="upn"))
    assert "--oidc-name-claim" in client.get(at_the_provider(client, "/console/")).text
    with pytest.raises(UsageError, match="https"):
        worker(replace(provider, issuer="http://login.test"))
