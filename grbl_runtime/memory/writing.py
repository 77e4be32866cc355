"""Whose word a new item is, and storing it.

Invariant: a write gets its authority from the conversation as it stands, never from how often a value was written.
After exposure it is trusted only if all of it has a voucher. A value once stored untrusted stays so without one.
"""

import re
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

import orjson

from grbl_runtime.core.journal import Journal
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.origin.matching.index import leaves
from grbl_runtime.guards.origin.matching.words import is_punctuation, split
from grbl_runtime.guards.origin.sources import Voucher
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.memory import MemorySpec
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.ledger import Record, Tail, Transaction
from grbl_runtime.memory.grounds import MAX_ALTERNATIVES, grounds_of, in_force
from grbl_runtime.memory.items import Item, ItemLog, MemoryRefused, Namespace, field_names
from grbl_runtime.records.memory import (
    DoubtRecord,
    ItemRecord,
    RememberedRecord,
    RevokedValueRecord,
    StoredRecord,
    SupportedRecord,
    UntrustedValueRecord,
    WriteRecord,
)
from grbl_runtime.values import Json, Origin

_AUTHORITY = list(Origin)
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_PLAIN_NAMES = re.compile(
    "account|address|amount|city|contacts?|content|data|date|e?mail|facts?|iban|id|key|kind|memory|memories|name"
    "|notes?|number|phone|preferences?|profile|text|time|title|type|url|users?|value"
)


class Write(NamedTuple):
    """A value on its way into memory."""

    namespace: Namespace
    key: str
    value: Json
    ttl: float | None = None
    transform: str | None = None
    watched: bool = True
    """False if the runtime was not shown what the writer had seen."""


def store(chat: Journal, log: ItemLog, txn: Transaction, write: Write) -> Item:
    """Append what the write adds, which is nothing if it only repeats. Raises UsageError or MemoryRefused."""
    constitution, state = chat.runtime.policy.rulebook(txn).constitution, chat.state(txn)
    spec = constitution.memory
    if (size := len(orjson.dumps(write.value))) > spec.max_bytes:
        raise UsageError(
            f"The value is {size:,} bytes, and a memory holds up to {spec.max_bytes:,}. "
            "Split it, or raise `memory.max_bytes`."
        )
    log.head(txn)
    slot = log.slot(write.namespace, write.key)
    latest = log.latest(slot)
    old = latest and log.item(latest, txn.now)
    old = in_force(old, chat.ledger, constitution) if old and old.status == "live" else None
    new = _judge(chat, log, txn, write, spec, old)
    untrusted = new.origin is Origin.UNTRUSTED
    if not untrusted:
        new.rests_on = [grounds_of(new, state.trust, constitution)]
    if lives := [ttl for ttl in (write.ttl, spec.untrusted_expire if untrusted else None) if ttl]:
        new.expires = txn.now + min(lives)

    record: ItemRecord
    if latest and old and old.digest == new.digest and (old.trusted or untrusted):
        if (old.trusted and untrusted) or (isinstance(latest, WriteRecord) and _occasion(latest) == _occasion(new)):
            return old
        support = {
            name: getattr(new, name) for name in ("conversation", "seen", "vouchers", "copies", "during", "expires")
        }
        loose, secret = [part for part in old.loose if part in new.loose], old.secret or new.secret
        if not untrusted:
            support["rests_on"] = [*(each for each in old.rests_on if each not in new.rests_on), *new.rests_on][
                -MAX_ALTERNATIVES:
            ]
        record = log.add(txn, slot, latest, latest.next(SupportedRecord, **support, loose=loose, secret=secret))
    else:
        record = append_item(chat, log, txn, slot, latest, write, new.replace(supersedes=old and old.id))

    today, written = int(txn.now // 86_400), state.latest.get("remembered")
    count = _count(written, today) + untrusted
    if untrusted:
        doubts = txn.read(Tail, log.doubts)
        total = _count(doubts.last, today) + 1
        for scope, n in (("conversation", count), ("principal", total)):
            if n > (cap := getattr(spec, f"untrusted_per_{scope}")):
                raise MemoryRefused(
                    f"This {scope} has stored {cap:,} untrusted items today, so this one was not stored. "
                    f"If that is ordinary work, raise `memory.untrusted_per_{scope}`."
                )
        txn.add(doubts, UntrustedValueRecord(item=record.item_id, day=today, count=total), tag=new.digest)
    chat.add(txn, RememberedRecord(item=record.item_id, day=today, count=count))
    return in_force(log.item(record, txn.now), chat.ledger, constitution)


def append_item(
    chat: Journal,
    log: ItemLog,
    txn: Transaction,
    slot: str,
    latest: Record | None,
    write: Write,
    record: StoredRecord,
) -> StoredRecord:
    about = {"key": write.key, "namespace": list(write.namespace), "author": chat.principal}
    about["transform"] = write.transform
    described = masked(chat.ledger, readable({name: part for name, part in about.items() if part}))[1]
    payload = b'{"value":%b,%b' % (masked(chat.ledger, write.value)[1], described[1:])
    return log.add(txn, slot, latest, record.replace(**chat.identity), payload)


def _judge(
    chat: Journal, log: ItemLog, txn: Transaction, write: Write, spec: MemorySpec, old: Item | None
) -> StoredRecord:
    """The record of a new item, which says on whose word the value is written."""
    state, digest = chat.state(txn), log.digest(write.value)
    exposed = state.trust.exposure is not None or not write.watched
    new = StoredRecord(origin=Origin.UNTRUSTED, digest=digest, conversation=chat.stream, seen=state.seq)
    hidden = masked(chat.ledger, write.value)[0]
    vouchers = _vouchers(state, hidden)
    if state.trust.secret_at is not None and not (vouchers and all(v.source == "user" for v in vouchers)):
        new.secret = True
    if vouchers:
        new.origin = max((Origin(voucher.origin) for voucher in vouchers), key=_AUTHORITY.index)
        new.vouchers = sorted({voucher.record for voucher in vouchers})
        new.restored = all(voucher.source == "memory" for voucher in vouchers)
        if exposed:
            names = {"fields": field_names(write.value), "key": [*write.namespace, write.key]}
            if old and old.trusted and "key" not in old.loose:
                del names["key"]
            known = {*spec.labels, chat.principal or ""}
            new.loose = [part for part in names if not _plain(state, names[part], known)]
            new.whole = not _word_by_word(state, hidden)
        return new

    txn.read(Tail, log.doubts)
    doubt = log.doubt(digest)
    if isinstance(doubt, RevokedValueRecord):
        raise MemoryRefused(
            f"This value was revoked as item {doubt.item}, so it was not stored. "
            "It can be stored again once the user or a trusted tool has given it."
        )
    if doubt and not exposed:
        new.copies = doubt.item
    elif not exposed:
        new.during = _fetching(chat.runtime.policy.rulebook(txn), state, hidden)
    return new if exposed or doubt or new.during else new.replace(origin=Origin.SERVICE)


def _fetching(book: Rulebook, state: ConversationState, value: Json) -> str | None:
    """The capsule of a running tool that is not trusted, and may be storing what it fetched rather than was given."""
    recent = takewhile(lambda step: step.seq > state.user_spoke, reversed(state.steps.values()))
    running = [step for step in recent if not step.ended]
    doubtful = next((step.id for step in running if book.plan(step.tool).tool.trust != "all"), None)
    if doubtful is None:
        return None
    given = {"", *leaves([step.args for step in running])}
    parts = set(leaves(value)) or set(field_names(value))
    return doubtful if any(not state.trust.voucher(part, state.seq, None) for part in parts - given) else None


def _vouchers(state: ConversationState, value: Json) -> list[Voucher]:
    """One for each part of the value, or none at all. The user's word is preferred, since it rests on no item."""
    found = []
    for leaf in dict.fromkeys(leaves(value)):
        if leaf != "":
            voucher = state.trust.voucher(leaf, state.seq, ("user",)) or state.trust.voucher(leaf, state.seq, None)
            if voucher is None:
                return []
            found.append(voucher)
    return found


def _word_by_word(state: ConversationState, value: Json) -> bool:
    """Whether each word of the value has a voucher of its own, so that recalling it as prose vouches for no more."""
    found = {word for leaf in leaves(value) if isinstance(leaf, str) for word in split(leaf)[0]}
    return all(state.trust.voucher(word, state.seq, None) for word in found if not is_punctuation(word))


def _plain(state: ConversationState, names: Iterable[str], known: set[str]) -> bool:
    """Whether an outsider can have said nothing through these names."""
    return all(
        _PLAIN_NAMES.fullmatch(word) or state.trust.voucher(word, state.seq, None)
        for name in set(names) - known
        if not _UUID.fullmatch(name)
        for word in re.split("[_ ]", name, maxsplit=2)
    )


def _occasion(write: WriteRecord) -> object:
    return write.conversation, write.vouchers, write.expires


def _count(last: Record | None, today: int) -> int:
    return last.count if isinstance(last, RememberedRecord | DoubtRecord) and last.day == today else 0
