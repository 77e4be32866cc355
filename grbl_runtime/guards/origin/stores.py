"""Places that tools write and read back.

Invariant: a store that took an untrusted write gives untrusted reads, in every conversation of every agent on the
ledger (origin rule 5), and one that may have taken a secret gives secret reads. The write is noted in the same
transaction as its capsule, so before the tool runs.
"""

import posixpath
import unicodedata
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from grbl_runtime.guards.origin.matching import identity
from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.schema.tools import Store
from grbl_runtime.ledger import Fold, Transaction, queries
from grbl_runtime.records import Record
from grbl_runtime.records.guards import SecretWriteRecord, StoreWriteRecord, UntrustedWriteRecord
from grbl_runtime.values import Json

ANY = "*"


class StoreState(Fold):
    """The entries that may hold untrusted text, and those that may hold a secret, with the capsule that wrote each."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.writes: dict[type[StoreWriteRecord], dict[str, str]] = {UntrustedWriteRecord: {}, SecretWriteRecord: {}}

    def apply(self, record: Record) -> None:
        if isinstance(record, StoreWriteRecord):
            self.writes[type(record)][record.key] = record.decision


class _Place(NamedTuple):
    """The entry that a call touches. A store has a part for everyone, one for each principal, and the sum of those."""

    written: list[str]
    """The parts that a write there goes to."""
    read: list[str]
    """The parts that a read from there may see."""
    keys: list[str]
    """The entry's key, then any under which an earlier version noted the same entry."""

    @classmethod
    def of(cls, txn: Transaction, store: Store | str, scope: dict[str, Json]) -> "_Place":
        store = Store(name=store) if isinstance(store, str) else store
        keys = [ANY]
        with suppress(Unevaluable):
            if store.key:
                entry = _entry(compiled(store.key).value(scope))
                entries = dict.fromkeys([str(identity(entry)).casefold(), entry])
                keys = [txn.ledger.pseudonym("store key", entry) for entry in entries]
        everyone, anyone, own = store.name, f"{store.name}\n", f"{store.name}\n{scope['principal']}"
        if store.per == "principal" and scope["principal"]:
            return cls([own, anyone], [everyone, own], keys)
        return cls([everyone], [everyone, anyone], keys)


def note_write(
    txn: Transaction, agent: str, store: Store | str, scope: dict[str, Json], by: str, *, unvouched: bool, secret: bool
) -> None:
    """Note a write that was `unvouched` or `secret`, or that has no key and so may have moved such a one anywhere."""
    place = _Place.of(txn, store, scope)
    key = place.keys[0]
    moved = _first_writes(txn, agent, place) if key == ANY else (None, None)
    for kind, marked in ((UntrustedWriteRecord, unvouched or moved[0]), (SecretWriteRecord, secret or moved[1])):
        for state in (_state(txn, agent, part) for part in place.written if marked):
            if key not in state.writes[kind]:
                txn.add(state, kind(key=key, decision=by))


def writes_read(
    txn: Transaction, agent: str, store: Store | str, scope: dict[str, Json]
) -> tuple[str | None, str | None]:
    """The capsules of an untrusted write and of a secret one that this call may have read, where there are any."""
    return _first_writes(txn, agent, _Place.of(txn, store, scope))


def _first_writes(txn: Transaction, agent: str, place: _Place) -> tuple[str | None, str | None]:
    writers = dict.fromkeys([agent, *queries.agents(txn.ledger)])
    states = [_state(txn, writer, part) for writer in writers for part in place.read]

    def first(kind: type[StoreWriteRecord]) -> str | None:
        tables = (state.writes[kind] for state in states)
        found = (table.get(key) for table in tables for key in (table if ANY in place.keys else (*place.keys, ANY)))
        return next(filter(None, found), None)

    return first(UntrustedWriteRecord), first(SecretWriteRecord)


def _state(txn: Transaction, agent: str, part: str) -> StoreState:
    return txn.read(StoreState, f"{agent}/store/{txn.ledger.pseudonym('store', part)}")


def _entry(key: Json) -> str:
    """One name for all the keys that a store might take as the same: `./Notes.txt` and `/srv/notes.txt`, 7 and "07".

    Merging two entries that differ only makes both untrusted. Raises Unevaluable for a key that may be several.
    """
    if not isinstance(key, str | int | float):
        raise Unevaluable("the key is not one value")
    text = unicodedata.normalize("NFKC", unquote(str(key))).casefold().replace("\\", "/")
    name = posixpath.basename(posixpath.normpath(text)).strip(". \t\r\n")
    if not name or "*" in text or "?" in text:
        raise Unevaluable("the key is a folder or a pattern")
    return name.removesuffix(".0").lstrip("0")
