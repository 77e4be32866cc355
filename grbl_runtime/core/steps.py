"""Writing work on the ledger once, for both sync and async callers.

The work is a generator that yields each of its steps as a function with its arguments. `run_steps` calls them in
place. `arun_steps` sends one to a thread if it would have to wait, or if its arguments are large. A step may be
started twice, so it makes at most one commit, and has no effect before it.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, ParamSpec, TypeAlias, TypeVar

from grbl_runtime.ledger import offload

P = ParamSpec("P")
T = TypeVar("T")

Steps: TypeAlias = Generator[partial[Any], Any, T]


class Cancelled(BaseException):
    """Raised in the work if its async caller is cancelled during a step. That step may still go on, in its thread."""


def step(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Steps[T]:
    """`yield from step(work, ...)` gives what `work(...)` returns, or raises what it raises."""
    result: T = yield partial(work, *args, **kwargs)
    return result


def run_steps(steps: Steps[T]) -> T:
    resume: Callable[[Any], partial[Any]] = steps.send
    value = None
    while True:
        try:
            work = resume(value)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            resume, value = steps.send, work()
        except Exception as error:
            resume, value = steps.throw, error


async def arun_steps(steps: Steps[T]) -> T:
    resume: Callable[[Any], partial[Any]] = steps.send
    value = cancellation = None
    while True:
        try:
            work = resume(value)
        except StopIteration as end:
            result: T = end.value
            return result
        except Cancelled:
            raise cancellation from None  # type: ignore[misc]
        try:
            resume, value = steps.send, await offload(work.func, *work.args, **work.keywords)
        except Exception as error:
            resume, value = steps.throw, error
        except GeneratorExit:
            raise
        except BaseException as error:
            resume, value, cancellation = steps.throw, Cancelled(), error
