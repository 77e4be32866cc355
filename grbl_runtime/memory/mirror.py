"""Labels for values that live in a framework's own store.

Invariant: a label is bound to a digest of the value. What the store holds under another digest, or was never seen
being written, is untrusted. A key belongs to whoever first wrote it, and others who use it get a key of their own.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from grbl_runtime.caching import cached_property
from grbl_runtime.core.journal import Journal
from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Tail, Transaction
from grbl_runtime.memory.grounds import in_force
from grbl_runtime.memory.items import Item, Namespace, Shelf
from grbl_runtime.memory.recall import UNTRUSTED_SOURCE, Memory, exposes
from grbl_runtime.memory.writing import Write, append_item, store
from grbl_runtime.records.memory import ClaimedRecord, RevokedValueRecord, StoredRecord, UntrustedRecallRecord
from grbl_runtime.values import Content, Json, Origin

_OWN_KEY = re.compile(r"(.*)~grbl-([0-9a-f]{32})", re.DOTALL)


class Held(NamedTuple):
    """Something as the store holds it."""

    namespace: Namespace
    key: str
    value: object


class Label(NamedTuple):
    """What a conversation may know of something held."""

    key: str
    """The key as it was written."""
    value: Json
    digest: str
    item: Item | None
    """None if the value is new to the ledger."""


class Mirror:
    """One conversation's side of a store. With `trusted_only`, it cannot see what would expose it."""

    def __init__(self, chat: Journal, *, trusted_only: bool) -> None:
        self.chat, self._memory, self.trusted_only = chat, Memory(chat), trusted_only
        self.shelf = self._memory.shelf

    @cached_property
    def _constitution(self) -> Constitution:
        return self.chat.runtime.constitution

    def place(self, namespace: Namespace, key: str) -> str:
        """The key under which the store holds this conversation's `key`."""
        if _OWN_KEY.fullmatch(key):
            raise UsageError("A key cannot end in ~grbl- and 32 hexadecimal digits, which mark another's item.")
        claimant = _owner(self.chat.runtime, namespace, key)[1]
        return key if claimant in (None, self.shelf.owner) else f"{key}~grbl-{self.shelf.owner}"

    def write(self, namespace: Namespace, key: str, value: object, *, ambient: bool) -> str:
        """Label a value that is about to be stored, or None to be deleted. Returns the key to do that under.

        An `ambient` conversation was inferred from a run, which may have no guard to report what its model saw.
        """
        chat, claim = self.chat, _claim(self.chat.runtime, namespace, key)
        plain = readable(value)

        def commit(txn: Transaction) -> str:
            claims, state = txn.read(Tail, f"{chat.runtime.name}/claim/{claim[:2]}"), chat.state(txn)
            place = self.place(namespace, key)
            if plain is None:
                self._memory.remove(txn, namespace, key)
                return place
            if _owner(chat.runtime, namespace, key)[1] is None:
                txn.add(claims, ClaimedRecord(owner=self.shelf.owner), tag=claim)
            watched = not ambient or bool(state.user_spoke or state.steps or state.system)
            store(chat, self.shelf, txn, Write(namespace, key, plain, watched=watched))
            return place

        return chat.ledger.transact(commit)

    def label(self, held: Held, *, listed: bool) -> Label | None:
        """None if the conversation may not see it."""
        shelf, now = self.shelf, self.chat.ledger.clock()
        key, owner = _owner(self.chat.runtime, held.namespace, held.key)
        if owner not in (None, shelf.owner):
            return None
        value = readable(held.value)
        digest = shelf.digest(value)
        item = shelf.current(shelf.slot(held.namespace, key), now)
        if not item or item.digest != digest:
            if isinstance(shelf.doubt(digest), RevokedValueRecord):
                return None
            item = shelf.current(shelf.slot(held.namespace, key, digest), now)
            item = None if item and item.status == "erased" else item  # Only our copy was ours to erase.
        item = item and in_force(item, shelf.ledger, self._constitution)
        if (item and item.status != "live") or (self.trusted_only and (not item or exposes(item, listed=listed))):
            return None
        return Label(key, value, digest, item)

    def show(self, found: Sequence[Held], *, listed: bool) -> list[Label | None]:
        """Label each, and record that the model sees those that it may."""

        def commit(txn: Transaction) -> list[Label | None]:
            self.shelf.head(txn)
            self._constitution = self.chat.runtime.policy.rulebook(txn).constitution
            labels = [self.label(held, listed=listed) for held in found]
            shown = [
                label.item or self._adopt(txn, held.namespace, label)
                for held, label in zip(found, labels, strict=True)
                if label
            ]
            self._memory.show(txn, shown, listed=listed)
            return labels

        return self.chat.ledger.transact(commit)

    def show_names(self, namespaces: Sequence[Namespace]) -> None:
        """Record that the model sees names which an outsider may have chosen."""

        def commit(txn: Transaction) -> None:
            self.chat.append_content(txn, Content(Origin.UNTRUSTED, UNTRUSTED_SOURCE, namespaces))
            self.chat.add(txn, UntrustedRecallRecord(items=[]))

        self.chat.ledger.transact(commit)

    def _adopt(self, txn: Transaction, namespace: Namespace, label: Label) -> Item:
        """Make an item of a value that came from elsewhere, beside any that was written under its key."""
        shelf = self.shelf
        slot, ours = shelf.slot(namespace, label.key, label.digest), shelf.latest(shelf.slot(namespace, label.key))
        secret = bool(ours and ours.secret)
        record = StoredRecord(
            origin=Origin.UNTRUSTED, digest=label.digest, secret=secret, conversation=self.chat.stream
        )
        write = Write(namespace, label.key, label.value, transform="changed in the store" if ours else None)
        return shelf.item(append_item(self.chat, shelf, txn, slot, shelf.latest(slot), write, record), txn.now)


def is_dead(runtime: BaseRuntime, held: Held) -> bool:
    """Whether the store still holds an item that was erased or withdrawn, or has expired."""
    key, owner = _owner(runtime, held.namespace, held.key)
    if owner is None:
        return False
    shelf = Shelf(runtime.ledger, runtime.name, owner)
    item = shelf.current(shelf.slot(held.namespace, key), runtime.ledger.clock())
    return bool(item and item.status != "live" and item.digest == shelf.digest(readable(held.value)))


def _owner(runtime: BaseRuntime, namespace: Namespace, key: str) -> tuple[str, str | None]:
    """For a key in the store: the key as it was written, and whose it is."""
    if own := _OWN_KEY.fullmatch(key):
        return own[1], own[2]
    claims = list(ClaimedRecord.among(runtime.ledger.find(tag=_claim(runtime, namespace, key), limit=1)))
    return key, claims[0].owner if claims else None


def _claim(runtime: BaseRuntime, namespace: Namespace, key: str) -> str:
    return runtime.ledger.pseudonym("store claim", ascii([*namespace, key]))
