"""How async callers use the synchronous ledger without ever waiting on their event loop."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

on_loop: ContextVar[bool] = ContextVar("grbl_on_loop", default=False)
"""True while ledger work runs directly on an event loop. Whatever would wait must raise WouldWait instead."""


class WouldWait(BaseException):
    """Nothing was written: start again where waiting is harmless. Not an Exception, so that no handler swallows it."""


async def offload(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `work` at once if its write needs no lock, disk sync or network, and otherwise in a thread.

    A thread hop costs more than a routine commit. `work` may be started twice, so it must have no effect before its
    first commit. It should make only one: later ones wait where they are.
    """
    token = on_loop.set(True)
    try:
        return work(*args, **kwargs)
    except WouldWait:
        pass
    finally:
        on_loop.reset(token)
    import asyncio

    return await asyncio.to_thread(work, *args, **kwargs)
