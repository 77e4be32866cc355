"""Fixtures for every test: a clock that moves only when told, and runtimes on a real ledger.

A test that uses `ledger_location` or `start` runs on SQLite. Marked `both_backends`, it also runs on the PostgreSQL
server that GRBL_TEST_POSTGRES names, and with `--both-backends` every such test does that is not marked `sqlite_only`.
"""

import os
import textwrap
import uuid

import pytest
from hypothesis import HealthCheck, settings

from grbl_runtime import Runtime

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--both-backends", action="store_true", help="run every test of a ledger on PostgreSQL too")


def pytest_configure(config):
    config.addinivalue_line("markers", "both_backends: run on SQLite and on PostgreSQL")
    config.addinivalue_line("markers", "sqlite_only: needs the ledger to be a file")
    config.addinivalue_line("markers", "postgres_only: needs the ledger to be on PostgreSQL")


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    wanted = marked("both_backends") or metafunc.config.getoption("--both-backends")
    if "backend" not in metafunc.fixturenames or marked("sqlite_only"):
        return
    if marked("postgres_only"):
        metafunc.parametrize("backend", ["postgres"])
    elif wanted:
        metafunc.parametrize("backend", ["sqlite", "postgres"])


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the developer's settings, or sends anything to a hosted service."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "OPENAI_", "ANTHROPIC_", "GRBL_")) and not name.startswith("GRBL_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture(scope="session")
def postgres_server():
    """A connection to the test server, and its URL."""
    url = os.environ.get("GRBL_TEST_POSTGRES")
    if not url:
        stop = pytest.fail if os.environ.get("GRBL_TEST_REQUIRE_POSTGRES") else pytest.skip
        stop("GRBL_TEST_POSTGRES names no server")
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        yield connection, url


@pytest.fixture
def postgres_location(postgres_server):
    """The URL of an empty schema, through the pooler that GRBL_TEST_POOLER names if it is set."""
    connection, url = postgres_server
    url = os.environ.get("GRBL_TEST_POOLER") or url
    schema = f"test_{uuid.uuid4().hex}"
    connection.execute(f"CREATE SCHEMA {schema}")
    yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"
    connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def ledger_location(request, backend, tmp_path):
    return request.getfixturevalue("postgres_location") if backend == "postgres" else str(tmp_path / "grbl.db")


@pytest.fixture
def start(tmp_path, ledger_location, clock):
    """`start(yaml)` gives a Runtime. Calling it again is a restart, or a second process, on the same ledger."""
    started = []

    def start(text="name: agent", **options):
        path = tmp_path / "constitution.yaml"
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        started.append(Runtime(path, **{"ledger": ledger_location, "clock": clock, **options}))
        return started[-1]

    yield start
    for runtime in started:
        runtime.close()
