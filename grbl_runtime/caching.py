"""Work that is done once, at its first use."""

import functools
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar, cast

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """As from Python 3.12 on. In 3.11 all instances share one lock: a slow one stalls the rest, and a forked child."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = nullcontext()


def lazy_regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """`re.compile`, put off until a method is used. Done at import, it would take a tenth of each command's time."""
    return cast(re.Pattern[str], _LazyRegex(pattern, flags))


class _LazyRegex:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # `copy` and `pickle` ask for their hooks before `pattern` is set.
            raise AttributeError(name)
        found = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return found
