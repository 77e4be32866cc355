import shutil
import threading
import time

import httpx
import pytest
from console.desk import TEXT
from werkzeug.serving import make_server

from grbl_runtime.console.openid import Provider
from grbl_runtime.console.server import Console
from grbl_runtime.demo import tour


@pytest.fixture
def grbl(start):
    return start(TEXT, clock=time.time)


@pytest.fixture
def serve(ledger_location):
    """`serve()` starts a console, and gives the list of the links that lead in."""
    running = []

    def serve(who="bob", **options):
        links = []
        console = Console(ledger_location, who, announce=links.append, **options)
        running.append((console, threading.Thread(target=console.run)))
        running[-1][1].start()
        return links

    yield serve
    for console, _ in running:
        console.stop()
    for _, thread in running:
        thread.join()


@pytest.fixture
def sign_in(serve):
    """`sign_in()` starts a console, and gives a client that is in."""
    clients = []

    def sign_in(who="bob", **options):
        link = serve(who, **options)[0]
        base = link.partition("/?")[0]
        options = {"follow_redirects": True, "trust_env": False, "verify": False, "timeout": 60}
        clients.append(httpx.Client(base_url=base, headers={"origin": base}, **options))
        clients[-1].get(link).raise_for_status()
        return clients[-1]

    yield sign_in
    for client in clients:
        client.close()


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GRBL_LEDGER_KEY", raising=False)
        list(tour(folder / "grbl.db"))
    return folder


@pytest.fixture
def demo(demo_folder, tmp_path):
    """Makes the SQLite ledger a copy of what `grbl demo` leaves."""
    shutil.copytree(demo_folder, tmp_path, dirs_exist_ok=True)
    return tmp_path / "grbl.db"


@pytest.fixture
def provider(monkeypatch):
    import oidc_provider_mock  # It uses parts of Authlib that warn, which only a test may allow.

    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    people = {
        "bob": {"email": "bob@acme.test", "groups": ["finance", *map("team-{}".format, range(500))]},
        "cy": {"email": "cy@acme.test"},
        "eve": {"email": "eve@acme.test", "groups": ["sales"]},
        "mal": {"email": "cy@acme.test", "email_verified": False},
    }
    users = [oidc_provider_mock.User(sub=sub, claims=claims) for sub, claims in people.items()]
    server = make_server("127.0.0.1", 0, oidc_provider_mock.app(require_nonce=True, user_claims=users), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield Provider(f"http://127.0.0.1:{server.port}", "console", "secret", "openid email", "email", "groups")
    server.shutdown()
    server.server_close()
