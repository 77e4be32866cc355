"""What an operator can see of memory, and do to it. Nothing here is for a model to call."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.constitution.people import named, same_person
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Record, Tail, Transaction
from grbl_runtime.ledger.queries import ids_of
from grbl_runtime.ledger.records import parse_id
from grbl_runtime.memory.grounds import origin_in_force
from grbl_runtime.memory.items import Item, ItemLog, slot_of, status_of
from grbl_runtime.memory.lineage import Lineage, Revocation, Tracer, Withdrawal
from grbl_runtime.memory.priors import Prior, Priors
from grbl_runtime.memory.words import folded, query_forms, words
from grbl_runtime.records.conversation import ContentRecord
from grbl_runtime.records.memory import (
    DoubtRecord,
    ItemRecord,
    PromotedRecord,
    RevokedValueRecord,
    StoredRecord,
    UntrustedRecallRecord,
    WithdrawnRecord,
    WithdrawnValueRecord,
)
from grbl_runtime.values import Json, Origin

_SWEEPS = 4


class Curator:
    """Lists, explains, promotes and revokes an agent's memories, across principals. Only the last two write."""

    def __init__(self, runtime: BaseRuntime) -> None:
        self.runtime = runtime
        self.ledger = runtime.ledger

    def items(
        self,
        query: str = "",
        *,
        principal: str | None = None,
        origin: Origin | str | None = None,
        past: bool = False,
        before: str | None = None,
        limit: int = 50,
    ) -> list[Item]:
        """The newest live items that hold all the query's words. `past` adds the rest; `before` is an id to page on."""
        if origin is not None and origin not in list(Origin):
            raise UsageError(f"{origin!r} is not an origin. Use one of: {', '.join(Origin)}.")
        wanted, tracer = query_forms(query), self._tracer()
        found = (tracer.version(id).item for id in self._candidates(wanted, principal, origin, before))
        fitting = (
            item
            for item in found
            if (past or item.status == "live")
            and origin in (None, item.origin)
            and not any(map(words([item.key, item.value, *item.namespace]).isdisjoint, wanted))
        )
        return list(islice(fitting, limit))

    def counts(self, *, principal: str | None = None) -> dict[Origin, int]:
        """How many live items there are of each origin."""
        live: dict[str | None, Origin | None] = {}
        now, constitution = self.ledger.clock(), self.runtime.constitution
        for record in self._records(principal):
            if isinstance(record, StoredRecord):
                live.pop(record.supersedes, None)
            if record.item in live or (isinstance(record, StoredRecord) and not record.erased):
                live[record.item_id] = (
                    origin_in_force(record, self.ledger, constitution) if status_of(record, now) == "live" else None
                )
        counted = Counter(live.values())
        return {origin: counted[origin] for origin in Origin}

    def why(self, id: str) -> Lineage:
        """The item's lineage, back to its sources. Raises UsageError if there is no such item."""
        return self._tracer().why(id)

    def prior(self, id: str, *, context: str | None = None) -> Prior:
        """In how many cases the item's value was considered, selected, used and survived."""
        item, log, _ = self._tracer().version(id)
        return self.ledger.transact(lambda txn: txn.read(Priors, log.recalls).prior(item.digest, context))

    def promote(self, id: str, *, by: str, note: str = "") -> Item:
        """Give a live item the operator's authority, on the word of a reviewer who is not its author.

        Everything in it can then vouch. Raises ApprovalError or UsageError.
        """
        payload = self._signed(by, note)
        log = self._tracer().version(id).log

        def commit(txn: Transaction) -> Item:
            log.head(txn)
            item, _, records = self._tracer().version(id)
            if item.status != "live":
                raise ApprovalError(f"Item {id} is {item.status}, and only a live item can be promoted.")
            if same_person(by, item.author):
                raise ApprovalError(f"Item {id} was written in {item.author}'s conversation. Ask another reviewer.")
            if item.reviewer:
                raise ApprovalError(f"Item {id} was already promoted by {item.reviewer}.")
            txn.durable = True
            promoted = records[-1].next(
                PromotedRecord,
                origin=Origin.OPERATOR,
                loose=[],
                whole=False,
                rests_on=[[]],
                **self._ties(records[0], by),
            )
            return log.item(log.add(txn, slot_of(records[0]), records[-1], promoted, payload), txn.now)

        return self.ledger.transact(commit)

    def preview(self, id: str) -> Revocation:
        """What `revoke` would do now."""
        return self._tracer().revocation(id)

    def withdrawal(self, id: str) -> Withdrawal | None:
        """Who withdrew the item, when, and what else went. None unless it was withdrawn."""
        return self._tracer().withdrawal(id)

    def from_same_source(self, id: str, *, limit: int = 50) -> list[Item]:
        """Other live items that were written after the same untrusted content. Revoking this one may leave them."""
        live = (item for item in self._tracer().from_same_source(id) if item.status == "live")
        return list({item.id: item for item in islice(live, limit)}.values())

    def revoke(self, id: str, *, by: str, note: str = "", previewed: str | None = None) -> Revocation:
        """Withdraw an item and whatever is left without support. Conversations that recalled them become exposed.

        Give a preview's `fingerprint` as `previewed`, and this raises ApprovalError if other items would go now.
        """
        payload = self._signed(by, note)
        plan = self.preview(id)
        if previewed not in (None, plan.fingerprint):
            raise ApprovalError("Nothing was revoked: what would go has changed since the preview. Confirm again.")
        withdrawn: list[Item] = []
        recalls: dict[str, list[str]] = {}
        # Each further sweep catches what was recalled or derived while the one before was being planned.
        for _ in range(_SWEEPS):
            if plan.withdrawn or plan.recalls:
                self.ledger.transact(partial(self._withdraw, plan, by, payload))
                withdrawn += plan.withdrawn
                recalls |= plan.recalls
                plan = self.preview(id)
        tracer = self._tracer()
        withdrawn = [tracer.version(item.id).item for item in withdrawn]
        return Revocation(plan.item, withdrawn, plan.kept, plan.decisions, recalls)

    def _withdraw(self, plan: Revocation, by: str, payload: bytes, txn: Transaction) -> None:
        txn.durable, tracer = True, self._tracer()
        for item in plan.withdrawn:
            _, log, records = tracer.version(item.id)
            head, slot = log.head(txn), slot_of(records[0])
            withdrawn = records[-1].next(WithdrawnRecord, revoked=plan.item.id, **self._ties(records[0], by))
            if (latest := log.latest(slot)) and latest.item_id == item.id:
                log.add(txn, slot, latest, withdrawn, payload)
            else:
                txn.add(head, withdrawn, payload, tag=f"withdrawn {item.id}")
            kind = RevokedValueRecord if item.digest == plan.item.digest else WithdrawnValueRecord
            doubts = txn.read(Tail, log.doubts)
            day, count = (doubts.last.day, doubts.last.count) if isinstance(doubts.last, DoubtRecord) else (0, 0)
            txn.add(doubts, kind(item=item.id, day=day, count=count), tag=item.digest)
        for stream, held in plan.recalls.items():
            chat = txn.read(Tail, stream)
            notice = ContentRecord(origin=Origin.UNTRUSTED, source="revoked memory", exposes=True, withdraws=held)
            txn.add(chat, notice, {"value": f"Memory {plan.item.id} was revoked."})
            txn.add(chat, UntrustedRecallRecord(items=[]))

    def _candidates(
        self, wanted: list[set[str]], principal: str | None, origin: str | None, before: str | None
    ) -> list[str]:
        """The ids, newest first, of the items that may fit. Reading each item in full would be far slower."""

        def may_hold(record: StoredRecord) -> bool:
            text = folded(record.row.payload or "")
            return all(any(form.removesuffix("*") in text for form in forms) for forms in wanted)

        if wanted:
            ids = {record.id for record in StoredRecord.among(self._records(principal)) if may_hold(record)}
        else:
            ids = set(ids_of(self.ledger, StoredRecord, self._prefix(principal)))
        if origin is not None:
            constitution, records = self.runtime.constitution, self._records(principal)
            ids &= {
                record.item_id for record in records if origin_in_force(record, self.ledger, constitution) == origin
            }
        end = 2**63 if before is None else parse_id(before)
        return [id for id in sorted(ids, reverse=True) if int(id, 16) < end]

    def _records(self, principal: str | None) -> Iterator[ItemRecord]:
        return ItemRecord.among(self.ledger.streams(self._prefix(principal)))

    def _prefix(self, principal: str | None) -> str:
        owner = "" if principal is None else self.ledger.pseudonym("principal", principal)
        return ItemLog(self.ledger, self.runtime.name, owner).stream

    def _signed(self, by: str, note: str) -> bytes:
        return masked(self.ledger, {"by": named(by), "note": readable(note)})[1]

    def _ties(self, stored: Record, by: str) -> dict[str, Json]:
        """Facts by which a reviewer's name and note are erased with the reviewer, or with the item."""
        ties = {"conversations": stored.named_conversations, "principals": stored.named_principals}
        return {"by": self.ledger.pseudonym("principal", named(by)), **ties}

    def _tracer(self) -> Tracer:
        return Tracer(self.ledger, self.runtime.constitution)
