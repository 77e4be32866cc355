"""Places that tools write and read back.

Invariant: a store that took an untrusted write gives untrusted reads, in every conversation (origin rule 5), and
one that may have taken a secret gives secret reads. The write is noted in the same transaction as its capsule, so
before the tool runs.
"""

import posixpath
import unicodedata
from contextlib import suppress
from urllib.parse import unquote

from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.schema.tools import Store
from grbl_runtime.ledger import Fold, Record, Transaction
from grbl_runtime.values import Json

ANY = "*"
UNTRUSTED, SECRET = "untrusted-write", "secret-write"


class StoreState(Fold):
    """The entries that may hold untrusted text, and those that may hold a secret, with the capsule that wrote each."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.writes: dict[str, dict[str, str]] = {UNTRUSTED: {}, SECRET: {}}

    def apply(self, record: Record) -> None:
        if record.kind in self.writes:
            self.writes[record.kind][record.facts["key"]] = record.facts["decision"]


def note_write(
    txn: Transaction, agent: str, store: Store | str, scope: dict[str, Json], by: str, *, unvouched: bool, secret: bool
) -> None:
    """Note a write that was `unvouched` or `secret`, or that has no key and so may have moved such a one anywhere."""
    states, key = _locate(txn, agent, store, scope)
    for kind, marked in ((UNTRUSTED, unvouched), (SECRET, secret)):
        moves = key == ANY and any(state.writes[kind] for state in states)
        if (marked or moves) and key not in states[-1].writes[kind]:
            txn.append(states[-1], kind, {"key": key, "decision": by})


def writes_read(
    txn: Transaction, agent: str, store: Store | str, scope: dict[str, Json]
) -> tuple[str | None, str | None]:
    """The capsules of an untrusted write and of a secret one that this call may have read, where there are any."""
    states, key = _locate(txn, agent, store, scope)

    def first(kind: str) -> str | None:
        for state in states:
            writes = state.writes[kind]
            if write := next(iter(writes.values()), None) if key == ANY else writes.get(key) or writes.get(ANY):
                return write
        return None

    return first(UNTRUSTED), first(SECRET)


def _locate(txn: Transaction, agent: str, store: Store | str, scope: dict[str, Json]) -> tuple[list[StoreState], str]:
    store = Store(name=store) if isinstance(store, str) else store
    names, key = [store.name], ANY
    if store.per == "principal" and scope["principal"]:
        names.append(f"{store.name}\n{scope['principal']}")
    with suppress(Unevaluable):
        key = txn.ledger.pseudonym("store key", _entry(compiled(store.key).value(scope))) if store.key else ANY
    return [txn.read(StoreState, f"{agent}/store/{txn.ledger.pseudonym('store', name)}") for name in names], key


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
