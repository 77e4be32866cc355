"""Telling ledgers, and whatever else owns threads or connections, that the process forks."""

import _imp
import os
import sys
import threading
import time
import traceback
import weakref


class ForkAware:
    """Give one to `guard_forks`."""

    def before_fork(self) -> None:
        """Reach a state that can be copied, and keep other threads from leaving it."""

    def after_fork(self, *, child: bool) -> None:
        """Go on. In the child, only the thread that forked is left."""


class NoFork:
    """A block that any number of threads may be in, and that a fork waits for: native code there may hold a lock."""

    def __init__(self) -> None:
        self.inside: set[int] = set()
        self.forking: int | None = None

    def __enter__(self) -> None:
        self.inside.add(thread := threading.get_ident())
        while self.forking not in (None, thread):
            self.inside.discard(thread)
            time.sleep(0.001)
            self.inside.add(thread)

    def __exit__(self, *_: object) -> None:
        self.inside.discard(threading.get_ident())


no_fork = NoFork()
_one_fork = threading.RLock()
_lock = threading.RLock()
_guarded: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_paused: list[ForkAware] = []


def guard_forks(owner: ForkAware) -> None:
    """Call the owner's two methods around every fork, for as long as it lives."""
    with _lock:
        _guarded.add(owner)


def _before() -> None:
    _one_fork.acquire()
    deadline, no_fork.forking = time.monotonic() + 5, threading.get_ident()
    while no_fork.inside - {no_fork.forking} and time.monotonic() < deadline:
        time.sleep(0.001)
    _imp.acquire_lock()  # While this is held, no import can begin.
    while _importing() and time.monotonic() < deadline:
        _imp.release_lock()
        time.sleep(0.005)
        _imp.acquire_lock()
    _lock.acquire()
    for owner in list(_guarded):
        owner.before_fork()
        _paused.append(owner)


def _importing() -> bool:
    """Whether another thread is inside an import. A child that needs the same module would wait for it for ever."""
    others = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
    frames = (frame for top in others for frame, _ in traceback.walk_stack(top))
    return bool(_guarded) and any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame in frames)


def _after(child: bool) -> None:
    try:
        while _paused:
            _paused.pop().after_fork(child=child)
    finally:
        _lock.release()
        _imp.release_lock()
        if child:
            no_fork.inside.clear()
        no_fork.forking = None
        _one_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True))
