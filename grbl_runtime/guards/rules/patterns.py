"""Caching compiled RE2 patterns.

Invariant: a child process uses none of its parent's. RE2 holds a lock of its own while it matches, and lets other
threads run meanwhile, so a fork can copy that lock while it is held.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Generic, TypeVar

import re2

from grbl_runtime.ledger.forks import ForkAware, guard_forks

T = TypeVar("T")

_SIZE = 4096
_inherited: list[object] = []


class PatternCache(ForkAware, Generic[T]):
    """A decorator, like `lru_cache`, for a function that compiles patterns."""

    def __init__(self, make: Callable[..., T]) -> None:
        self._make, self._cached = make, lru_cache(_SIZE)(make)
        guard_forks(self)

    def __call__(self, *args: Hashable) -> T:
        return self._cached(*args)

    def after_fork(self, *, child: bool) -> None:
        if child:
            _inherited.append(self._cached)  # Never freed: a pattern may have been half-way through a change.
            self._cached = lru_cache(_SIZE)(self._make)
            re2.purge()
