"""Labels for values that live in a framework's own store. An adapter for such a store needs nothing else of memory.

Invariant: a label is bound to a digest of the value. What the store holds under another digest, or was never seen
being written, is untrusted. A key belongs to whoever first wrote it, and others who use it get a key of their own.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from grbl_runtime.caching import cached_property
from grbl_runtime.core.journal import Journal
from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Tail, Transaction
from grbl_runtime.ledger.watching import ErasureWatch
from grbl_runtime.memory.grounds import in_force
from grbl_runtime.memory.items import Item, ItemLog, Namespace, Repeats
from grbl_runtime.memory.recall import UNTRUSTED_SOURCE, Memory
from grbl_runtime.memory.writing import Write, append_item, store
from grbl_runtime.records.memory import ClaimedRecord, RevokedValueRecord, StoredRecord, UntrustedRecallRecord
from grbl_runtime.values import Content, Json, Origin

_OWN_KEY = re.compile(r"(.*)~grbl-([0-9a-f]{32})", re.DOTALL)


class Stored(Protocol):
    """Something as the store holds it."""

    namespace: Namespace
    key: str
    value: Any


class _Label(NamedTuple):
    """What a conversation may know of something stored."""

    namespace: Namespace
    key: str
    """The key as it was written."""
    value: Json
    digest: str
    item: Item | None
    """None if the value is new to the ledger."""


class StoreView:
    """One conversation's side of a store. With `trusted_only`, it cannot see what would expose it."""

    def __init__(self, chat: Journal, *, trusted_only: bool) -> None:
        self._chat, self._memory, self._trusted_only = chat, Memory(chat), trusted_only
        self._log = self._memory.log

    def place(self, namespace: Namespace, key: str) -> str:
        """The key under which the store holds this conversation's `key`."""
        if _OWN_KEY.fullmatch(key):
            raise UsageError("A key cannot end in ~grbl- and 32 hexadecimal digits, which mark another's item.")
        claimant = _owner(self._chat.runtime, namespace, key)[1]
        return key if claimant in (None, self._log.owner) else f"{key}~grbl-{self._log.owner}"

    def write(self, namespace: Namespace, key: str, value: object, *, ambient: bool) -> str:
        """Label a value that is about to be stored, or None to be deleted. Returns the key to do that under.

        An `ambient` conversation was inferred from a run, which may have no guard to report what its model saw.
        """
        chat, claim, plain = self._chat, _claim(self._chat.runtime, namespace, key), readable(value)

        def commit(txn: Transaction) -> str:
            claims, state = txn.read(Tail, f"{chat.runtime.name}/claim/{claim[:2]}"), chat.state(txn)
            place = self.place(namespace, key)
            if plain is None:
                self._memory.remove(txn, namespace, key)
                return place
            if _owner(chat.runtime, namespace, key)[1] is None:
                txn.add(claims, ClaimedRecord(owner=self._log.owner), tag=claim)
            watched = not ambient or bool(state.user_spoke or state.steps or state.system)
            store(chat, self._log, txn, Write(namespace, key, plain, watched=watched))
            return place

        return chat.ledger.transact(commit)

    def filter(self, *, distinct: bool) -> Callable[[Stored], bool]:
        """The test for what one search may give. If `distinct`, a value that was stored again passes once."""
        repeats = Repeats()

        def admits(stored: Stored) -> bool:
            if (label := self._label(stored, listed=True)) is None:
                return False
            trusted, restored = (label.item.trusted, label.item.restored) if label.item else (False, False)
            return not distinct or repeats.admit(label.digest, trusted, restored)

        return admits

    def exposes(self, stored: Stored) -> bool:
        """Whether listing this would put anything untrusted before the model."""
        label = self._label(stored, listed=True)
        return not (label and label.item) or label.item.exposes(listed=True)

    def show(self, found: Sequence[Stored], *, listed: bool) -> list[str | None]:
        """Record that the model sees these. Returns each one's key as it was written, or None if it may not be seen."""

        def commit(txn: Transaction) -> list[str | None]:
            self._log.head(txn)
            self._constitution = self._chat.runtime.policy.rulebook(txn).constitution
            labels = [self._label(stored, listed=listed) for stored in found]
            self._memory.show(txn, [label.item or self._adopt(txn, label) for label in labels if label], listed=listed)
            return [label.key if label else None for label in labels]

        return self._chat.ledger.transact(commit) if found else []

    def show_names(self, namespaces: Sequence[Namespace]) -> None:
        """Record that the model sees names which an outsider may have chosen."""

        def commit(txn: Transaction) -> None:
            self._chat.append_content(txn, Content(Origin.UNTRUSTED, UNTRUSTED_SOURCE, namespaces))
            self._chat.add(txn, UntrustedRecallRecord(items=[]))

        self._chat.ledger.transact(commit)

    @cached_property
    def _constitution(self) -> Constitution:
        return self._chat.runtime.constitution

    def _label(self, stored: Stored, *, listed: bool) -> _Label | None:
        """None if the conversation may not see it."""
        log, namespace, now = self._log, stored.namespace, self._chat.ledger.clock()
        key, owner = _owner(self._chat.runtime, namespace, stored.key)
        if owner not in (None, log.owner):
            return None
        digest = log.digest(value := readable(stored.value))
        item = log.current(log.slot(namespace, key), now)
        if not item or item.digest != digest:
            if isinstance(log.doubt(digest), RevokedValueRecord):
                return None
            item = log.current(log.slot(namespace, key, digest), now)
            item = None if item and item.status == "erased" else item  # Only our copy was ours to erase.
        item = item and in_force(item, log.ledger, self._constitution)
        if (item and item.status != "live") or (self._trusted_only and (not item or item.exposes(listed=listed))):
            return None
        return _Label(namespace, key, value, digest, item)

    def _adopt(self, txn: Transaction, label: _Label) -> Item:
        """Make an item of a value that came from elsewhere, beside any that was written under its key."""
        log, (namespace, key, value, digest, _) = self._log, label
        slot, ours = log.slot(namespace, key, digest), log.latest(log.slot(namespace, key))
        secret = bool(ours and ours.secret)
        record = StoredRecord(origin=Origin.UNTRUSTED, digest=digest, secret=secret, conversation=self._chat.stream)
        write = Write(namespace, key, value, transform="changed in the store" if ours else None)
        return log.item(append_item(self._chat, log, txn, slot, log.latest(slot), write, record), txn.now)


def is_dead(runtime: BaseRuntime, stored: Stored) -> bool:
    """Whether the store still holds an item that was erased or withdrawn, or has expired."""
    key, owner = _owner(runtime, stored.namespace, stored.key)
    if owner is None:
        return False
    log = ItemLog(runtime.ledger, runtime.name, owner)
    item = log.current(log.slot(stored.namespace, key), runtime.ledger.clock())
    return bool(item and item.status != "live" and item.digest == log.digest(readable(stored.value)))


def watch_erasures(runtime: BaseRuntime, purge: Callable[[], object]) -> ErasureWatch:
    """Have `purge` called after any process has erased some of the agent's items, for as long as the watch is kept."""
    return ErasureWatch(runtime.ledger, f"{runtime.name}/memory/", purge)


def _owner(runtime: BaseRuntime, namespace: Namespace, key: str) -> tuple[str, str | None]:
    """For a key in the store: the key as it was written, and whose it is."""
    if own := _OWN_KEY.fullmatch(key):
        return own[1], own[2]
    claims = list(ClaimedRecord.among(runtime.ledger.find(tag=_claim(runtime, namespace, key), limit=1)))
    return key, claims[0].owner if claims else None


def _claim(runtime: BaseRuntime, namespace: Namespace, key: str) -> str:
    return runtime.ledger.pseudonym("store claim", ascii([*namespace, key]))
