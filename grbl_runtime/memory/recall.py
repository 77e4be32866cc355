"""A conversation's view of long-term memory.

Invariant: no item is returned before the conversation has recorded it, with its origin, as something the model saw.
"""

from collections.abc import Collection, Sequence
from itertools import islice

from grbl_runtime.core.journal import Journal
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.inputs import Unreadable, exact
from grbl_runtime.guards.schema.base import seconds
from grbl_runtime.ledger import Fold, Tail, Transaction, offload
from grbl_runtime.memory.grounds import in_force
from grbl_runtime.memory.items import Item, ItemLog, Namespace, field_names, status_of
from grbl_runtime.memory.pages import PAGE, make_page
from grbl_runtime.memory.priors import Priors
from grbl_runtime.memory.search import IndexIn
from grbl_runtime.memory.strata import lessons_for
from grbl_runtime.memory.usage import Usage
from grbl_runtime.memory.writing import Write, store
from grbl_runtime.records.memory import (
    BriefedRecord,
    ConsideredRecord,
    ForgottenRecord,
    MemoryUsedRecord,
    RecallRecord,
    SelectedRecord,
    StoredRecord,
    SurvivedRecord,
    UntrustedRecallRecord,
    UsedRecord,
    UseRecord,
)
from grbl_runtime.values import Content, Json, Origin

MAX_KEY = 1000
MAX_RESULTS = 1000
UNTRUSTED_SOURCE = "an untrusted memory"
SURVIVAL = 0.5
"""The outcome from which the items that a conversation used count as having survived."""


class Memory:
    """The items of a conversation's principal, or with no principal, of that conversation. It is `chat.memory`."""

    def __init__(self, chat: Journal) -> None:
        self.chat = chat
        owner = chat.identity.get("principal") or chat.stream.rpartition("/")[2]
        self.log = ItemLog(chat.ledger, chat.runtime.name, owner)

    def put(self, key: str, value: object, *, ttl: str | None = None, transform: str | None = None) -> Item:
        """Remember a JSON value, in place of what the key held. Credentials in it are masked.

        `ttl` is a duration such as "30d". `transform` says how the value was made, such as "summary", for `why`.
        Raises UsageError, or MemoryRefused for a flood or a revoked value.
        """
        if value is None:
            raise UsageError("None cannot be remembered, since `get` gives it for a missing key. Use `forget`.")
        try:
            plain = exact(value)
        except Unreadable as error:
            raise UsageError(f"The value was not stored: it {error}.") from None
        try:
            lifetime = None if ttl is None else seconds(ttl)
        except ValueError as error:
            raise UsageError(f"`ttl` is {ttl!r}: {error}.") from None
        write = Write((), _name("key", key), plain, lifetime, transform and _name("transform", transform))

        def commit(txn: Transaction) -> tuple[Item, int]:
            item = store(self.chat, self.log, txn, write)
            return item, next((record.seq for record in txn.records if record.stream == self.log.stream), -1)

        item, position = self.chat.ledger.transact(commit)
        if position % PAGE == 0:
            make_page(self.log, position // PAGE - 1, needed=False)
        return item

    def get(self, key: str, *, trusted_only: bool = False) -> Json:
        """The value under a key, or None. An untrusted one exposes the conversation, or with `trusted_only` is None."""
        slot = self.log.slot((), _name("key", key))

        def commit(txn: Transaction) -> Json:
            self.log.head(txn)
            item = (stored := self.log.current(slot, txn.now)) and self._in_force(txn, stored)
            if not item or item.status != "live" or (trusted_only and item.exposes(listed=False)):
                return None
            self.show(txn, [item], listed=False)
            return item.value

        return self.chat.ledger.transact(commit)

    def search(self, query: str = "", *, limit: int = 10, trusted_only: bool = False) -> list[Item]:
        """The items that best match the query's words, or the newest. A value that was stored again counts once.

        An untrusted one exposes the conversation. `trusted_only` searches only the items that would not.
        """
        if not isinstance(query, str) or type(limit) is not int or not 0 < limit <= MAX_RESULTS:
            raise UsageError(f"A search takes text as its query, and a limit from 1 to {MAX_RESULTS}.")
        chat, log = self.chat, self.log
        chat.ledger.warm(IndexIn(chat.ledger), log.stream)
        if chat.runtime.constitution.memory.advise:
            chat.ledger.warm(Priors, log.recalls)

        def commit(txn: Transaction) -> list[Item]:
            ranked = txn.read(IndexIn(chat.ledger), log.stream).ranked(query, txn.now, trusted_only)
            live = ((self._in_force(txn, item), n) for id, n in ranked if (item := log.live(id, txn.now)))
            fitting = ((item, n) for item, n in live if not (trusted_only and item.exposes(listed=True)))
            found = list(islice(fitting, limit))
            items = [item for item, _ in found]
            if not chat.runtime.policy.rulebook(txn).constitution.memory.advise:
                self.show(txn, items, listed=True)
                return items
            priors = txn.read(Priors, log.recalls)
            order = priors.advise([(item.digest, n) for item, n in found], chat.context, chat.stream)
            advised = [items[n] for n in order]
            self.show(txn, advised, listed=True, unadvised=items, recalls=priors)
            return advised

        return chat.ledger.transact(commit)

    def forget(self, key: str) -> None:
        """Stop recalling a key. Its history stays in the ledger until that is erased."""
        name = _name("key", key)
        self.chat.ledger.transact(lambda txn: self.remove(txn, (), name))

    def used(self, key: str) -> None:
        """Tell the advisory priors that an item was of use here, as when an answer cites it."""
        slot = self.log.slot((), _name("key", key))

        def commit(txn: Transaction) -> None:
            if not (item := self.log.current(slot, txn.now)):
                raise UsageError("Nothing was ever stored under that key, so it cannot have been used.")
            self.chat.add(txn, MemoryUsedRecord(item=item.id))
            self._reached(txn, txn.read(Tail, self.log.recalls), UsedRecord, {item.id: item.digest})

        self.chat.ledger.transact(commit)

    def briefing(self, tools: Collection[str] = ()) -> str:
        """The qualified lessons in scope, to add to the system prompt, or "". `tools` are those on offer.

        Lessons neither expose nor vouch: one that warns against an address must not authorise it.
        """
        return self.chat.ledger.transact(lambda txn: self.brief(txn, tools))

    async def aput(self, key: str, value: object, *, ttl: str | None = None, transform: str | None = None) -> Item:
        """`put`, without ever waiting on the event loop."""
        return await offload(self.put, key, value, ttl=ttl, transform=transform)

    async def aget(self, key: str, *, trusted_only: bool = False) -> Json:
        """`get`, without ever waiting on the event loop."""
        return await offload(self.get, key, trusted_only=trusted_only)

    async def asearch(self, query: str = "", *, limit: int = 10, trusted_only: bool = False) -> list[Item]:
        """`search`, in a thread, since the first one in a process loads an index."""
        import asyncio

        return await asyncio.to_thread(self.search, query, limit=limit, trusted_only=trusted_only)

    # For adapters, and the runtime's other parts

    def brief(self, txn: Transaction, tools: Collection[str]) -> str:
        """`briefing`, inside the caller's transaction."""
        chat = self.chat
        lessons = lessons_for(txn, chat, tools)
        if not lessons:
            return ""
        briefed = BriefedRecord(lessons=[lesson.id for lesson in lessons])
        if chat.state(txn).latest.get(briefed.kind) != briefed:
            chat.add(txn, briefed)
        return "\n- ".join(["Lessons from earlier work:", *(lesson.value for lesson in lessons)])

    def show(
        self,
        txn: Transaction,
        items: Sequence[Item],
        *,
        listed: bool,
        unadvised: Sequence[Item] | None = None,
        recalls: Fold | None = None,
    ) -> None:
        """Record that the model sees these items, and their keys too if they are `listed`."""
        if not items:
            return
        chat = self.chat
        for item in items:
            # Naming the conversation that wrote the item has this copy erased along with it.
            fields: dict[str, Json] = {"item": item.id, "conversations": [item.conversation]}
            fields |= {"secret": item.secret, "whole": item.whole, "rests_on": min(item.rests_on, key=len, default=[])}
            source = "memory" if item.trusted else UNTRUSTED_SOURCE
            contents = [Content(item.origin, source, item.value, f"memory {item.id} {item.origin} {item.secret}")]
            if item.exposes(listed=listed) and (item.trusted or not item.value):
                names = [*item.namespace, item.key, *field_names(item.value)]
                contents.append(Content(Origin.UNTRUSTED, UNTRUSTED_SOURCE, names, f"memory names {item.id}"))
            for content in contents:
                if not chat.has_met(txn, str(content.ref)):
                    chat.append_content(txn, content, fields)
        # A tool that is running now may pass these on, so after an untrusted recall its result is not believed.
        kind = UntrustedRecallRecord if any(item.exposes(listed=listed) for item in items) else RecallRecord
        chat.add(txn, kind(items=[item.id for item in items]))
        recalls, digests = recalls or txn.read(Tail, self.log.recalls), {item.id: item.digest for item in items}
        before = None if unadvised is None else [item.id for item in unadvised]
        self._reached(txn, recalls, ConsideredRecord if listed else SelectedRecord, digests, before)

    def settle(self, score: float) -> None:
        """Tell the advisory priors which items this conversation used, and whether it went well."""
        chat = self.chat
        if not chat.ledger.transact(lambda txn: chat.state(txn).latest.keys() & {"recall", "untrusted-recall"}):
            return
        by_owner: dict[str, dict[str, str]] = {}
        for stored in StoredRecord.among(map(chat.ledger.get, sorted(Usage(chat.ledger.stream(chat.stream)).used()))):
            by_owner.setdefault(ItemLog.at(chat.ledger, stored.stream).recalls, {})[stored.id] = stored.digest

        def commit(txn: Transaction) -> None:
            for stream, digests in by_owner.items():
                self._reached(txn, txn.read(Tail, stream), SurvivedRecord if score >= SURVIVAL else UsedRecord, digests)

        chat.ledger.transact(commit)

    def remove(self, txn: Transaction, namespace: Namespace, key: str) -> None:
        self.log.head(txn)
        slot = self.log.slot(namespace, key)
        if (latest := self.log.latest(slot)) and status_of(latest, txn.now) == "live":
            self.log.add(txn, slot, latest, latest.next(ForgottenRecord, conversation=self.chat.stream))

    def _in_force(self, txn: Transaction, item: Item) -> Item:
        return in_force(item, self.chat.ledger, self.chat.runtime.policy.rulebook(txn).constitution)

    def _reached(
        self,
        txn: Transaction,
        recalls: Fold,
        stage: type[UseRecord],
        digests: dict[str, str],
        unadvised: list[str] | None = None,
    ) -> None:
        who = {"conversation": self.chat.stream, "traffic": self.chat.traffic, **self.chat.identity}
        txn.add(recalls, stage(items=list(digests), digests=list(digests.values()), unadvised=unadvised, **who))


def _name(what: str, text: object) -> str:
    try:
        if isinstance(text, str) and 0 < len(text) <= MAX_KEY:
            return str(exact(text))
    except Unreadable:
        pass
    raise UsageError(f"A memory's {what} must be text of 1 to {MAX_KEY} characters.")
