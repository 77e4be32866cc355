"""Running other people's code off the request path, so that its crash or hang stays there.

Each call gets a daemon thread and an empty context, so no callback, stream or span of the user's reaches it. A
coroutine runs on the loop that served the request, because the connections of an async client belong to that loop.
"""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context
from typing import Any

_POLL = 0.05


class Overdue(Exception):
    """The call did not finish in time."""


class Abandoned(BaseException):
    """The call could not be run to its end, through no fault of its own: its event loop stopped."""


def running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def spawn(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=Context().run, args=(work,), name="grbl-shadow", daemon=True)
    thread.start()
    return thread


class Background:
    """Makes the calls of one shadowed turn, one after another."""

    def __init__(self) -> None:
        self.loop = running_loop()
        self.overran = False
        self.needs_loop = False
        self._threads: list[threading.Thread] = []

    def call(self, until: float, function: Callable[..., object], *args: object, any_loop: bool = False) -> Any:
        """The result, awaited if need be. Raises what the function raises, or Overdue at `until` (monotonic).

        With `any_loop`, a coroutine runs on a loop of its own if the request's loop is no longer running.
        """
        outcome: Future[object] = Future()

        def run() -> None:
            try:
                result = function(*args)
                if inspect.isawaitable(result) and (self.loop is None or (any_loop and not self.loop.is_running())):
                    result = asyncio.run(_awaited(result))
                elif inspect.isawaitable(result) and self.loop:
                    result = self._on_loop(self.loop, result, until)
                outcome.set_result(result)
            except BaseException as error:
                outcome.set_exception(error)

        self._threads.append(spawn(run))
        # A coroutine's own wait ends first, and knows better why.
        if not wait([outcome], until - time.monotonic() + 4 * _POLL).done:
            self.overran = True
            raise Overdue
        return outcome.result()

    def join(self) -> None:
        """Wait for calls that overran. A thread cannot be stopped, so its place in the budget stays taken."""
        for thread in self._threads:
            thread.join()

    def _on_loop(self, loop: asyncio.AbstractEventLoop, awaitable: Awaitable[object], until: float) -> object:
        started: Future[asyncio.Future[object]] = Future()
        finished = threading.Event()

        def start() -> None:
            if started.set_running_or_notify_cancel():
                task = asyncio.ensure_future(awaitable)
                started.set_result(task)
                task.add_done_callback(lambda _: finished.set())

        stalled, self.needs_loop = False, True
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(start)
        while not finished.wait(_POLL) and not loop.is_closed() and time.monotonic() < until:
            stalled = stalled or not loop.is_running()

        if started.cancel():
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise Abandoned
        task = started.result()
        if not task.done():
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)
            raise Abandoned if stalled or loop.is_closed() else Overdue
        if task.cancelled():
            raise Abandoned
        return task.result()


async def _awaited(awaitable: Awaitable[object]) -> object:
    return await awaitable
