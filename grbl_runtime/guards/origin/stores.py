"""Places that tools write and read back.

Invariant: a store that took an untrusted write gives untrusted reads, in every conversation of every agent on the
ledger (origin rule 5), and one that may have taken a secret gives secret reads. The write is noted in the same
transaction as its capsule, so before the tool runs.
"""

import posixpath
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream, text_of
from grbl_runtime.guards.origin.grants import still_granted
from grbl_runtime.guards.origin.matching import identity
from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.tools import Store
from grbl_runtime.ledger import Fold, Transaction, queries
from grbl_runtime.records import Record
from grbl_runtime.records.guards import SecretWriteRecord, StoreWriteRecord, TrustedWriteRecord, UntrustedWriteRecord
from grbl_runtime.values import Json

T = TypeVar("T")

ANY = "*"


class StoreState(Fold):
    """The entries that may hold untrusted text, and those that may hold a secret, with the capsule that wrote each."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.writes: dict[type[StoreWriteRecord], dict[str, str]] = {UntrustedWriteRecord: {}, SecretWriteRecord: {}}
        self.grounds: dict[str, dict[str, str]] = {}
        """By entry, each grant of trust that it rests on, with the decision that first relied on it."""

    def apply(self, record: Record) -> None:
        if isinstance(record, TrustedWriteRecord):
            self.grounds.setdefault(record.key, {}).update(dict.fromkeys(record.rests_on, record.decision))
        elif isinstance(record, StoreWriteRecord):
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


class Writes(NamedTuple):
    """What a read may meet."""

    untrusted: str | None = None
    """The decision behind an untrusted write, or one whose grounds have been withdrawn."""
    secret: str | None = None
    rests_on: frozenset[str] = frozenset()
    """The reader's own grants of trust that the other writes rest on."""


def note_write(
    txn: Transaction, constitution: Constitution, store: Store | str, scope: dict[str, Json], by: str, write: Writes
) -> None:
    """Note a write. One with no key may also have moved any other entry's content anywhere."""
    place = _Place.of(txn, store, scope)
    key = place.keys[0]
    moved = _writes(txn, constitution, place) if key == ANY else Writes()
    marks = {UntrustedWriteRecord: write.untrusted or moved.untrusted, SecretWriteRecord: write.secret or moved.secret}
    grounds = frozenset() if marks[UntrustedWriteRecord] else write.rests_on | moved.rests_on
    for part in place.written if grounds or any(marks.values()) else ():
        state = _state(txn, constitution.name, part)
        for kind, marked in marks.items():
            if marked and key not in state.writes[kind]:
                txn.add(state, kind(key=key, decision=by))
        if new := grounds.difference(state.grounds.get(key, ())):
            txn.add(state, TrustedWriteRecord(key=key, decision=by, rests_on=sorted(new)))


def writes_read(txn: Transaction, constitution: Constitution, store: Store | str, scope: dict[str, Json]) -> Writes:
    """The writes that this call may have read."""
    return _writes(txn, constitution, _Place.of(txn, store, scope))


def _writes(txn: Transaction, constitution: Constitution, place: _Place) -> Writes:
    def entries(tables: Iterable[dict[str, T]]) -> Iterator[T]:
        for table in tables:
            yield from table.values() if ANY in place.keys else filter(None, map(table.get, (*place.keys, ANY)))

    untrusted, secret, own = None, None, frozenset[str]()
    for writer in dict.fromkeys([constitution.name, *queries.agents(txn.ledger)]):
        states = [_state(txn, writer, part) for part in place.read]
        untrusted = untrusted or next(entries(state.writes[UntrustedWriteRecord] for state in states), None)
        secret = secret or next(entries(state.writes[SecretWriteRecord] for state in states), None)
        grounds = {grant: by for each in entries(state.grounds for state in states) for grant, by in each.items()}
        if grounds and not untrusted:
            text = constitution
            if writer == constitution.name:
                own = frozenset(grounds)
            elif latest := txn.read(PolicyState, policy_stream(writer)).latest:
                text = text_of(latest)
            untrusted = next((by for grant, by in grounds.items() if not still_granted(text, [grant])), None)
    return Writes(untrusted, secret, own)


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
