import logging
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner
from mcp import Client

from grbl_runtime.adapters.mcp import open_gateway
from grbl_runtime.cli import main


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    """The client's protocol."""
    return request.param


@pytest.fixture
def connect(start):
    """`connect(constitution, server or {prefix: server})` gives Ann's client. The runtime is its `grbl`."""

    @asynccontextmanager
    async def connect(constitution, servers, *, conversation="desk", elicit=True, options=None, **client_options):
        grbl = start(f"name: agent\n{constitution}", **options or {})
        chat = grbl.conversation(conversation, principal="ann")
        servers = servers if isinstance(servers, dict) else {"": servers}
        async with open_gateway(chat, servers, elicit=elicit) as gateway, Client(gateway, **client_options) as client:
            client.grbl = grbl
            yield client

    return connect


@pytest.fixture
def grbl(tmp_path, monkeypatch):
    """The command, in the folder that `start` uses."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(main, args)


@pytest.fixture(autouse=True)
def logging_restored(monkeypatch):
    """The SDK's servers and the command both set up the root logger."""
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
