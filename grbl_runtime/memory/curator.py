"""What an operator can see of memory, and do to it. Nothing here is for a model to call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import orjson

from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.constitution.people import named, same_person
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.origin.trust import label_content
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Record, Tail, Transaction
from grbl_runtime.ledger.records import parse_id
from grbl_runtime.memory.items import Item, Shelf, item_id, slot_of, standing
from grbl_runtime.memory.lineage import Lineage, Revocation, Tracer
from grbl_runtime.memory.priors import Prior, Priors
from grbl_runtime.memory.words import folded, words
from grbl_runtime.values import Json, Origin

if TYPE_CHECKING:
    from grbl_runtime.core.runtime import Runtime

_SWEEPS = 4
_IN_STREAMS = "FROM records WHERE stream >= ? AND stream < ?"


class Curator:
    """Lists, explains, promotes and revokes an agent's memories, across principals. Only the last two write."""

    def __init__(self, runtime: Runtime) -> None:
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
        wanted, tracer = words(query), self._tracer()
        found = (tracer.version(id).item for id in self._candidates(wanted, principal, origin, before))
        fitting = (
            item
            for item in found
            if (past or item.status == "live")
            and origin in (None, item.origin)
            and wanted <= words([item.key, item.value, *item.namespace])
        )
        return list(islice(fitting, limit))

    def counts(self, *, principal: str | None = None) -> dict[Origin, int]:
        """How many live items there are of each origin."""
        live: dict[str, str | None] = {}
        now = self.ledger.clock()
        sql = f"SELECT id, kind, facts, payload IS NULL {_IN_STREAMS} AND tag IS NOT NULL ORDER BY stream, seq"
        for id, kind, text, bare in self.ledger.storage.query(sql, self._streams(principal)):
            facts = orjson.loads(text)
            item = facts.get("item") or f"{id:016x}"
            live.pop(facts.get("supersedes"), None)
            if (kind == "stored" and not bare) or (kind in ("supported", "promoted") and item in live):
                live[item] = facts["origin"] if now < facts.get("expires", now + 1) else None
            else:
                live.pop(item, None)
        counted = Counter(live.values())
        return {origin: counted[origin] for origin in Origin}

    def why(self, id: str) -> Lineage:
        """The item's lineage, back to its sources. Raises UsageError if there is no such item."""
        return self._tracer().why(id)

    def prior(self, id: str, *, context: str | None = None) -> Prior:
        """In how many cases the item's value was considered, selected, used and survived."""
        item, shelf, _ = self._tracer().version(id)
        return self.ledger.transact(lambda txn: txn.read(Priors, shelf.recalls).prior(item.digest, context))

    def promote(self, id: str, *, by: str, note: str = "") -> Item:
        """Give a live item the operator's authority, on the word of a reviewer who is not its author.

        Everything in it can then vouch. Raises ApprovalError or UsageError.
        """
        payload = self._signed(by, note)
        _, shelf, (stored, *_) = self._tracer().version(id)
        slot = slot_of(stored)

        def commit(txn: Transaction) -> Item:
            shelf.head(txn)
            item = self._tracer().version(id).item
            if item.status != "live":
                raise ApprovalError(f"Item {id} is {item.status}, and only a live item can be promoted.")
            if same_person(by, item.author):
                raise ApprovalError(f"Item {id} was written in {item.author}'s conversation. Ask another reviewer.")
            if item.reviewer:
                raise ApprovalError(f"Item {id} was already promoted by {item.reviewer}.")
            txn.durable = True
            facts = {"origin": str(Origin.OPERATOR), "loose": None, "whole": None} | self._ties(stored, by)
            return shelf.item(shelf.append(txn, slot, shelf.latest(slot), "promoted", facts, payload), txn.now)

        return self.ledger.transact(commit)

    def preview(self, id: str) -> Revocation:
        """What `revoke` would do now."""
        return self._tracer().revocation(id)

    def revoke(self, id: str, *, by: str, note: str = "") -> Revocation:
        """Withdraw an item and whatever is left without support. Conversations that recalled them become exposed."""
        payload = self._signed(by, note)
        plan = self.preview(id)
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
            _, shelf, records = tracer.version(item.id)
            head, slot = shelf.head(txn), slot_of(records[0])
            cause = {"revoked": plan.item.id} | self._ties(records[0], by)
            if (latest := shelf.latest(slot)) and item_id(latest) == item.id:
                shelf.append(txn, slot, latest, "withdrawn", cause, payload)
            else:
                txn.append(head, "withdrawn", standing(records[-1]) | cause, payload, tag=f"withdrawn {item.id}")
            kind = "revoked" if item.digest == plan.item.digest else "withdrawn"
            doubts = txn.read(Tail, shelf.doubts)
            txn.append(doubts, kind, (doubts.last.facts if doubts.last else {}) | {"item": item.id}, tag=item.digest)
        for stream, held in plan.recalls.items():
            text, chat = f"Memory {plan.item.id} was revoked.", txn.read(Tail, stream)
            facts = label_content(Origin.UNTRUSTED, "revoked memory", text) | {"withdraws": held}
            txn.append(chat, "content", facts, {"value": text}, tag=None)
            txn.append(chat, "untrusted-recall", {"items": []}, tag=None)

    def _candidates(
        self, wanted: set[str], principal: str | None, origin: str | None, before: str | None
    ) -> Iterator[str]:
        """The ids, newest first, of the items that may fit. Reading each item in full would be far slower."""
        query, streams = self.ledger.storage.query, self._streams(principal)
        stored = f"{_IN_STREAMS} AND kind = 'stored'"
        if wanted:
            texts = ((id, folded(payload or "")) for id, payload in query(f"SELECT id, payload {stored}", streams))
            ids = {id for id, text in texts if all(word in text for word in wanted)}
        else:
            ids = {id for (id,) in query(f"SELECT id {stored}", streams)}
        if origin is not None:
            rows = query(f"SELECT id, facts {_IN_STREAMS} AND facts LIKE ?", [*streams, f'%"origin":"{origin}"%'])
            ids &= {int(orjson.loads(facts).get("item", f"{id:x}"), 16) for id, facts in rows}
        end = 2**63 if before is None else parse_id(before)
        return (f"{id:016x}" for id in sorted(ids, reverse=True) if id < end)

    def _streams(self, principal: str | None) -> tuple[str, str]:
        owner = "" if principal is None else self.ledger.pseudonym("principal", principal)
        prefix = Shelf(self.ledger, self.runtime.name, owner).stream
        return prefix, prefix + "\U0010ffff"

    def _signed(self, by: str, note: str) -> bytes:
        return masked(self.ledger, {"by": named(by), "note": readable(note)})[1]

    def _ties(self, stored: Record, by: str) -> dict[str, Json]:
        """Facts by which a reviewer's name and note are erased with the reviewer, or with the item."""
        ties = {f"{name}s": [stored.facts[name]] for name in ("conversation", "principal") if name in stored.facts}
        return ties | {"by": self.ledger.pseudonym("principal", named(by))}

    def _tracer(self) -> Tracer:
        return Tracer(self.ledger, self.runtime.name)
