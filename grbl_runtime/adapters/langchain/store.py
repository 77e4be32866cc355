"""GrblStore: origin labels around any LangGraph store."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator, Iterable, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp

from grbl_runtime.adapters.common.setup import Identify
from grbl_runtime.adapters.langchain.internals import current_config, in_graph
from grbl_runtime.adapters.langchain.runs import current_conversation
from grbl_runtime.errors import UsageError
from grbl_runtime.memory.items import Namespace, Repeats
from grbl_runtime.memory.mirror import Held, Label, Mirror, is_dead
from grbl_runtime.memory.recall import exposes

if TYPE_CHECKING:
    from grbl_runtime.runtime import Conversation, Runtime

T = TypeVar("T")
Steps: TypeAlias = Generator[Op | Callable[[], object], Any, T]
"""Yields an operation for the wrapped store, or work on the ledger, and is sent its result. Sync and async share it."""

_PAGE = 1000


class GrblStore(BaseStore):
    """Wraps a store so that what an agent writes keeps its origin, and stays with its principal.

    Values, filters and ranking remain the wrapped store's. Within a run, the conversation is that of the runtime's
    GrblMiddleware, unless `identify` says otherwise. With `trusted_only`, nothing is returned that would expose it.
    Outside a run, the caller is the application: it reads every principal's items, and what it writes is untrusted.
    """

    def __init__(
        self, grbl: Runtime, store: BaseStore, *, identify: Identify | None = None, trusted_only: bool = False
    ) -> None:
        if not isinstance(store, BaseStore) or isinstance(store, GrblStore):
            raise UsageError(f"GrblStore wraps a LangGraph store such as InMemoryStore(), not {type(store).__name__}.")
        self.grbl, self.store, self.identify, self.trusted_only = grbl, store, identify, trusted_only
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config
        self._chat: Conversation | None = None

    def within(self, chat: Conversation, *, trusted_only: bool = False) -> GrblStore:
        """The same store as one conversation sees it, for code outside a run."""
        bound = copy(self)
        bound._chat, bound.trusted_only = chat, trusted_only or self.trusted_only
        return bound

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._run(self._batch(list(ops)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._arun(self._batch(list(ops)))

    def purge(self) -> int:
        """Delete from the wrapped store what was erased or withdrawn, or has expired. Returns how many items."""
        return self._run(self._purge())

    async def apurge(self) -> int:
        """`purge`, for an async store."""
        return await self._arun(self._purge())

    def _run(self, steps: Steps[T]) -> T:
        result: object = None
        while True:
            try:
                step = steps.send(result)
            except StopIteration as end:
                outcome: T = end.value
                return outcome
            result = step() if callable(step) else self.store.batch([step])[0]

    async def _arun(self, steps: Steps[T]) -> T:
        result: object = None
        while True:
            try:
                step = steps.send(result)
            except StopIteration as end:
                outcome: T = end.value
                return outcome
            result = await asyncio.to_thread(step) if callable(step) else (await self.store.abatch([step]))[0]

    def _batch(self, ops: list[Op]) -> Steps[list[Result]]:
        chat = self._chat or current_conversation(self.grbl, self.identify)
        if chat is None and in_graph(current_config()):
            raise UsageError("GrblStore cannot tell which conversation this run is. Give the run a thread_id.")
        results = []
        for op in ops:
            steps = self._inside(Mirror(chat, trusted_only=self.trusted_only), op) if chat else self._outside(op)
            results.append((yield from steps))
        return results

    def _inside(self, mirror: Mirror, op: Op) -> Steps[Result]:
        match op:
            case PutOp():
                key = yield partial(mirror.write, op.namespace, op.key, op.value, ambient=self._chat is None)
                yield op._replace(key=key)
                return None
            case GetOp():
                item = yield op._replace(key=(yield partial(mirror.place, op.namespace, op.key)))
                shown: list[Item] = yield partial(_show, mirror, [item] if item else [], listed=False)
                return shown[0] if shown else None
            case SearchOp():
                found = yield from _first(op, partial(_admits, mirror, Repeats() if op.query else None))
                listing: list[SearchItem] = yield partial(_show, mirror, found, listed=True)
                return listing
            case ListNamespacesOp():
                return (yield from _namespaces(mirror, op))

    def _outside(self, op: Op) -> Steps[Result]:
        if isinstance(op, SearchOp):
            return (yield from _first(op, lambda item: not self._dead(item)))
        result: Result = yield op
        return None if isinstance(result, Item) and (yield partial(self._dead, result)) else result

    def _purge(self) -> Steps[int]:
        dead = yield from _first(SearchOp((), limit=2**62, refresh_ttl=False), self._dead)
        for item in dead:
            yield PutOp(item.namespace, item.key, None)
        return len(dead)

    def _dead(self, item: Item) -> bool:
        return is_dead(self.grbl, _held(item))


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


def _namespaces(mirror: Mirror, op: ListNamespacesOp) -> Steps[list[Namespace]]:
    """Only those in which the conversation can see something."""
    exposing: dict[Namespace, bool] = {}
    for namespace in (yield op._replace(max_depth=None, offset=0, limit=2**31 - 1)):
        if namespace[: op.max_depth] not in exposing:
            search = SearchOp(namespace, limit=1, refresh_ttl=False)
            for item in (yield from _first(search, partial(_admits, mirror, None))):
                label = yield partial(mirror.label, _held(item), listed=True)
                exposing[namespace[: op.max_depth]] = not (label and label.item) or exposes(label.item, listed=True)
    names = sorted(exposing)[op.offset : op.offset + op.limit]
    if doubtful := [name for name in names if exposing[name]]:
        yield partial(mirror.show_names, doubtful)
    return names


def _admits(mirror: Mirror, repeats: Repeats | None, item: Item) -> bool:
    label = mirror.label(_held(item), listed=True)
    if label is None or repeats is None:
        return label is not None
    return repeats.admit(
        label.digest, bool(label.item and label.item.trusted), bool(label.item and label.item.restored)
    )


def _show(mirror: Mirror, items: Sequence[Item], *, listed: bool) -> list[Item]:
    labels = mirror.show([_held(item) for item in items], listed=listed) if items else []
    return [_as_written(item, label) for item, label in zip(items, labels, strict=True) if label]


def _as_written(item: Item, label: Label) -> Item:
    item = copy(item)
    item.key = label.key
    return item


def _held(item: Item) -> Held:
    return Held(item.namespace, item.key, item.value)
