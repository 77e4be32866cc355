"""GrblStore: origin labels around any LangGraph store."""

import asyncio
from collections.abc import Callable, Generator, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp

from grbl_runtime.adapters.common.setup import Identify
from grbl_runtime.adapters.langchain.internals import current_config, in_graph
from grbl_runtime.adapters.langchain.runs import current_conversation
from grbl_runtime.errors import UsageError
from grbl_runtime.memory.external import StoreView, is_dead, watch_erasures
from grbl_runtime.runtime import Conversation, Runtime

T = TypeVar("T")
ItemT = TypeVar("ItemT", bound=Item)
Namespace: TypeAlias = tuple[str, ...]
Steps: TypeAlias = Generator[Op | Callable[[], object], Any, T]
"""Yields an operation for the wrapped store, or work for memory, and is sent its result. Sync and async share it."""

_PAGE = 1000


class GrblStore(BaseStore):
    """Wraps a store so that what an agent writes keeps its origin, and stays with its principal.

    Values, filters and ranking remain the wrapped store's. Within a run, the conversation is that of the runtime's
    GrblMiddleware, unless `identify` says otherwise. With `trusted_only`, nothing is returned that would expose it.
    Outside a run, the caller is the application: it reads every principal's items, and what it writes is untrusted.
    What is erased from the ledger is deleted from the wrapped store too.
    """

    def __init__(
        self, grbl: Runtime, store: BaseStore, *, identify: Identify | None = None, trusted_only: bool = False
    ) -> None:
        if not isinstance(store, BaseStore) or isinstance(store, GrblStore):
            raise UsageError(f"GrblStore wraps a LangGraph store such as InMemoryStore(), not {type(store).__name__}.")
        self.grbl, self.store, self.identify, self.trusted_only = grbl, store, identify, trusted_only
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config
        self._chat: Conversation | None = None
        self._large = False
        self._erasures = watch_erasures(grbl, lambda: _run(store, _purge(grbl)))

    def within(self, chat: Conversation, *, trusted_only: bool = False) -> Self:
        """The same store as one conversation sees it, for code outside a run."""
        bound = copy(self)
        bound._chat, bound.trusted_only = chat, trusted_only or self.trusted_only
        return bound

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return _run(self.store, self._batch(list(ops)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await _arun(self.store, self._batch(list(ops)))

    def purge(self) -> int:
        """Delete from the wrapped store now what was erased or withdrawn, or has expired. Returns how many items."""
        return _run(self.store, _purge(self.grbl))

    async def apurge(self) -> int:
        """`purge`, for an async store."""
        return await _arun(self.store, _purge(self.grbl))

    def _batch(self, ops: list[Op]) -> Steps[list[Result]]:
        chat = self._chat or current_conversation(self.grbl, self.identify)
        if chat is None and in_graph(current_config()):
            raise UsageError("GrblStore cannot tell which conversation this run is. Give the run a thread_id.")
        yield from self._clear_erased()
        results = []
        for op in ops:
            steps = self._inside(StoreView(chat, trusted_only=self.trusted_only), op) if chat else self._outside(op)
            results.append((yield from steps))
        return results

    def _inside(self, view: StoreView, op: Op) -> Steps[Result]:
        match op:
            case PutOp():
                key = yield partial(view.write, op.namespace, op.key, op.value, ambient=self._chat is None)
                yield op._replace(key=key)
                return None
            case GetOp():
                item = yield op._replace(key=(yield partial(view.place, op.namespace, op.key)))
                return next(iter((yield from _shown(view, [item] if item else [], listed=False))), None)
            case SearchOp():
                found = yield from _first(op, view.filter(distinct=bool(op.query)))
                return (yield from _shown(view, found, listed=True))
            case ListNamespacesOp():
                return (yield from _namespaces(view, op))

    def _outside(self, op: Op) -> Steps[Result]:
        if isinstance(op, SearchOp):
            return (yield from _first(op, lambda item: not is_dead(self.grbl, item)))
        result: Result = yield op
        return None if isinstance(result, Item) and (yield partial(is_dead, self.grbl, result)) else result

    def _clear_erased(self) -> Steps[None]:
        """A small store is cleared before it is used. A large one is left to the watch's thread."""
        if not self._large and (erasure := (yield self._erasures.pending)):
            self._large = bool((yield SearchOp((), offset=_PAGE, limit=1, refresh_ttl=False)))
            if not self._large:
                yield from _purge(self.grbl)
                self._erasures.done(erasure)


def _run(store: BaseStore, steps: Steps[T]) -> T:
    result: object = None
    while True:
        try:
            step = steps.send(result)
        except StopIteration as end:
            outcome: T = end.value
            return outcome
        result = step() if callable(step) else store.batch([step])[0]


async def _arun(store: BaseStore, steps: Steps[T]) -> T:
    result: object = None
    while True:
        try:
            step = steps.send(result)
        except StopIteration as end:
            outcome: T = end.value
            return outcome
        result = await asyncio.to_thread(step) if callable(step) else (await store.abatch([step]))[0]


def _purge(grbl: Runtime) -> Steps[int]:
    search, tried = SearchOp((), limit=2**62, refresh_ttl=False), set[tuple[Namespace, str]]()

    def is_new_and_dead(item: Item) -> bool:
        return (item.namespace, item.key) not in tried and is_dead(grbl, item)

    # The pages of a search shift when others write, so it is repeated until it finds nothing more.
    while dead := (yield from _first(search, is_new_and_dead)):
        for item in dead:
            tried.add((item.namespace, item.key))
            current = yield GetOp(item.namespace, item.key, refresh_ttl=False)
            if current and current.value == item.value:  # Otherwise it was written anew during the search.
                yield PutOp(item.namespace, item.key, None)
    return len(tried)


def _first(op: SearchOp, admits: Callable[[Item], bool]) -> Steps[list[SearchItem]]:
    """The search's results as if the store held only what is admitted."""
    wanted, found, offset = op.offset + op.limit, list[SearchItem](), 0
    size = min(wanted, _PAGE)
    while len(found) < wanted:
        page = yield op._replace(offset=offset, limit=size)
        found += yield partial(list, filter(admits, page))
        if len(page) < size:
            break
        offset, size = offset + size, min(4 * size, _PAGE)
    return found[op.offset : wanted]


def _namespaces(view: StoreView, op: ListNamespacesOp) -> Steps[list[Namespace]]:
    """Only those in which the conversation can see something."""
    exposing: dict[Namespace, bool] = {}
    for namespace in (yield op._replace(max_depth=None, offset=0, limit=2**31 - 1)):
        if namespace[: op.max_depth] not in exposing:
            search = SearchOp(namespace, limit=1, refresh_ttl=False)
            for item in (yield from _first(search, view.filter(distinct=False))):
                exposing[namespace[: op.max_depth]] = yield partial(view.exposes, item)
    names = sorted(exposing)[op.offset : op.offset + op.limit]
    if doubtful := [name for name in names if exposing[name]]:
        yield partial(view.show_names, doubtful)
    return names


def _shown(view: StoreView, items: Sequence[ItemT], *, listed: bool) -> Steps[list[ItemT]]:
    """The items that the conversation may see, under the keys that it wrote, once it has recorded them."""
    shown = []
    for item, key in zip(items, (yield partial(view.show, items, listed=listed)), strict=True):
        if key is not None:
            shown.append(copy(item))
            shown[-1].key = key
    return shown
