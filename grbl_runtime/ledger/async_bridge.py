"""How async callers use the synchronous ledger without ever waiting on their event loop."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

P = ParamSpec("P")
T = TypeVar("T")

ON_LOOP_BYTES = 64_000
"""About the most content that is read, masked or indexed on an event loop in one go."""
MAX_THREADS = 64
"""For each loop. Its own pool is so small that a few slow checks, or the application's tools, would stall the rest."""
_threads: WeakKeyDictionary[object, Any] = WeakKeyDictionary()

on_loop: ContextVar[bool] = ContextVar("grbl_on_loop", default=False)
"""True while ledger work runs directly on an event loop. Whatever would wait must raise WouldWait instead."""


class WouldWait(BaseException):
    """Nothing was written: start again where waiting is harmless. Not an Exception, so that no handler swallows it."""


async def offload(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `work` at once if it is small and needs no lock, disk sync or network, and otherwise in a thread.

    A thread hop costs more than a routine commit. `work` may be started twice, so it must have no effect before its
    first commit. It should make only one: later ones wait where they are.
    """
    if _is_small([*args, *kwargs.values()]):
        token = on_loop.set(True)
        try:
            return work(*args, **kwargs)
        except WouldWait:
            pass
        finally:
            on_loop.reset(token)
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    loop = asyncio.get_running_loop()
    threads = _threads.get(loop) or _threads.setdefault(loop, ThreadPoolExecutor(MAX_THREADS, "grbl"))
    return await loop.run_in_executor(threads, partial(copy_context().run, work, *args, **kwargs))


def _is_small(values: list[object]) -> bool:
    """Whether the values, with all that they hold, come to no more than ON_LOOP_BYTES. It stops looking there."""
    left = ON_LOOP_BYTES
    while values:
        value = values.pop()
        if isinstance(value, (str, bytes)):
            left -= len(value)
        elif isinstance(value, (dict, list, tuple, set, frozenset)):
            left -= 16 * len(value)
            if left >= 0:
                values += [*value, *value.values()] if isinstance(value, dict) else value
        elif names := getattr(type(value), "__dataclass_fields__", None) or getattr(
            value, "__pydantic_fields_set__", None
        ):
            left -= 16 * len(names)
            values += [getattr(value, name, None) for name in names]
        if left < 0:
            return False
    return True
