"""The shadowed turns that this process has under way."""

import asyncio
import os
import threading
import time
from collections.abc import Callable

from grbl_runtime.core.journal import Journal
from grbl_runtime.core.routing import Driver
from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.succession.background import running_loop
from grbl_runtime.succession.pairs import Pair


class OpenPairs:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pairs: set[Pair] = set()
        self._latest: dict[tuple[str, str], Pair] = {}

    def start(self, pair: Pair, make_driver: Callable[[], Driver]) -> None:
        key = pair.experiment.spec.id, pair.chat.stream

        def forget() -> None:
            with self._lock:
                self._pairs.discard(pair)
                if self._latest.get(key) is pair:
                    del self._latest[key]

        with self._lock:
            self._pairs.add(pair)
            self._latest[key] = pair
        pair.start(make_driver, forget)

    def observing(self, spec: SuccessionSpec, chat: Journal) -> Pair | None:
        """The pair that observes the conversation's current turn."""
        return self._latest.get((spec.id, chat.stream))

    def turned(self, spec: SuccessionSpec, chat: Journal) -> None:
        """A new user turn has begun: what happens from here on is no part of the observed one."""
        with self._lock:
            if pair := self._latest.pop((spec.id, chat.stream), None):
                pair.end()

    def end_all(self) -> None:
        for pair in self._all():
            pair.end()

    def drain(self, timeout: float | None) -> bool:
        """Wait until every finished turn has been scored. False if `timeout` seconds were not enough."""
        until = time.monotonic() + (threading.TIMEOUT_MAX / 2 if timeout is None else timeout)
        blocked = running_loop()
        for pair in [pair for pair in self._all() if pair.ended.is_set()]:
            loop = pair.background.loop
            while not pair.settled.wait(0.01 if loop else max(0, until - time.monotonic())):
                if time.monotonic() >= until or (pair.background.needs_loop and loop is blocked):
                    return False
                # A framework's `run_sync` leaves its loop idle between runs, with the shadow suspended in it.
                if loop and not blocked and pair.thread is threading.current_thread() and not loop.is_closed():
                    loop.run_until_complete(asyncio.sleep(0.01))
        return True

    def _all(self) -> list[Pair]:
        with self._lock:
            return [pair for pair in self._pairs if pair.process == os.getpid()]
