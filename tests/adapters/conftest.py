import asyncio

import pytest


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    """`invoke(runnable, ...)`, once through `invoke` and once through `ainvoke`."""
    if request.param == "sync":
        return lambda runnable, *args, **kwargs: runnable.invoke(*args, **kwargs)
    return lambda runnable, *args, **kwargs: asyncio.run(runnable.ainvoke(*args, **kwargs))
