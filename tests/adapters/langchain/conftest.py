import asyncio

import pytest
from conformance.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def grbl(world):
    with world.runtime() as runtime:
        yield runtime


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    """`invoke(runnable, ...)`, once through `invoke` and once through `ainvoke`."""
    if request.param == "sync":
        return lambda runnable, *args, **kwargs: runnable.invoke(*args, **kwargs)
    return lambda runnable, *args, **kwargs: asyncio.run(runnable.ainvoke(*args, **kwargs))
