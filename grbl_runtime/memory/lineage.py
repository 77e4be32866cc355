"""Where an item came from, and what would fall with it.

Every write of an item is one support for it, and rests on all of its premises. An item stands while a reviewer has
promoted it, or some support rests only on items that stand. Items that merely support each other do not.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from typing import Literal, NamedTuple

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Ledger
from grbl_runtime.memory.grounds import in_force
from grbl_runtime.memory.items import Item, ItemLog, status_of
from grbl_runtime.memory.usage import Usage
from grbl_runtime.records.conversation import ContentRecord, DecisionRecord, ResultRecord, ShownRecord
from grbl_runtime.records.memory import (
    ConsideredRecord,
    DoubtRecord,
    ItemRecord,
    SelectedRecord,
    StoredRecord,
    WithdrawnRecord,
    WriteRecord,
)
from grbl_runtime.values import Origin

MAX_NODES = 500


@dataclass(frozen=True, slots=True)
class Source:
    """Something other than an item that an item came from."""

    id: str
    name: str
    """A tool, "user", the source given to `saw`, "model" for an unexposed model's own words, or "store"."""
    origin: Origin
    capsule: str | None
    """The call that gave this result."""
    at: float


@dataclass(frozen=True, slots=True)
class Edge:
    item: str
    came_from: str
    """The id of an item or a source."""
    how: Literal["vouched by", "written after", "written by", "copy of", "supersedes"]


@dataclass(slots=True)
class Lineage:
    """A graph from an item back to its sources. Only "supersedes" edges are not followed further."""

    root: str
    items: dict[str, Item] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)
    truncated: bool = False


@dataclass(frozen=True, slots=True)
class Touched:
    """A decision that was made after its model had recalled a withdrawn item."""

    capsule: str
    tool: str
    verdict: str
    at: float
    vouched: tuple[str, ...]
    """The arguments that a withdrawn item vouched for."""


@dataclass(frozen=True, slots=True)
class Revocation:
    """What revoking an item does."""

    item: Item
    withdrawn: list[Item]
    """The item, its untrusted duplicates, and what is left with no support."""
    kept: list[Item]
    """What rested on one of those, but has independent support."""
    decisions: list[Touched]
    recalls: dict[str, list[str]]
    """By conversation stream, the records that hold a withdrawn item and stop vouching."""

    @property
    def fingerprint(self) -> str:
        """Changes if other items would be withdrawn."""
        return sha256(" ".join(item.id for item in self.withdrawn).encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Withdrawal:
    """A revocation that has happened."""

    revoked: Item
    items: list[Item]
    """All that went."""
    by: str | None
    note: str
    at: float


class Version(NamedTuple):
    """An item with its records."""

    item: Item
    log: ItemLog
    records: list[ItemRecord]

    @property
    def supports(self) -> list[WriteRecord]:
        return list(WriteRecord.among(self.records))


class Tracer:
    """Reads one agent's items and the conversations that used them, each once. Make a new one to see later writes."""

    def __init__(self, ledger: Ledger, constitution: Constitution) -> None:
        self.ledger, self.constitution, self.agent, self.now = ledger, constitution, constitution.name, ledger.clock()
        self.version = cache(self._version)
        self._usage = cache(lambda stream: Usage(ledger.stream(stream)))
        self._readers = cache(self._read_recalls)

    def why(self, id: str) -> Lineage:
        root = self.version(id).item
        graph, pending, followed = Lineage(root.id), deque([root.id]), {root.id}
        while pending and len(graph.edges) < MAX_NODES:
            version = self.version(pending.popleft())
            item = graph.items[version.item.id] = version.item
            edges = [edge for write in version.supports for edge in self._edges(item.id, write, graph.sources)]
            if item.supersedes:
                edges.append(Edge(item.id, item.supersedes, "supersedes"))
            for edge in dict.fromkeys(edges):
                graph.edges.append(edge)
                if edge.came_from not in graph.sources:
                    graph.items[edge.came_from] = self.version(edge.came_from).item
                    if edge.how != "supersedes" and edge.came_from not in followed:
                        followed.add(edge.came_from)
                        pending.append(edge.came_from)
        graph.truncated = bool(pending)
        return graph

    def revocation(self, id: str) -> Revocation:
        root = self.version(id).item
        revoked = {root.id} | {twin for twin in self._twins(root.id) if not self.version(twin).item.trusted}
        reached = self._descendants(revoked)
        premises = {id: [self._premises(write) for write in self.version(id).supports] for id in reached - revoked}
        cited = {premise for supports in premises.values() for support in supports for premise in support}
        gone = revoked | {id for id in reached | cited if self._withdrawn(id)}
        fallen = gone | {id for id in premises if not self.version(id).item.reviewer}
        while supported := {id for id in fallen - gone if any(fallen.isdisjoint(each) for each in premises[id])}:
            fallen -= supported
        fallen &= reached

        decisions, recalls = [], {}
        for stream in {stream for id in fallen for stream in self._conversations(id)}:
            usage = self._usage(stream)
            since = min((seq for id, seq in usage.recalled.items() if id in fallen), default=0)  # It may be archived.
            for record in usage.decisions:
                if record.seq > since:
                    vouched = tuple(name for name, items in usage.vouching(record).items() if items & fallen)
                    decisions.append(Touched(record.id, record.tool, record.verdict.value, record.at, vouched))
            if holding := [id for id, items in usage.carried.items() if items & fallen and id not in usage.withdrawn]:
                recalls[stream] = holding
        return Revocation(
            item=root,
            withdrawn=[self.version(id).item for id in sorted(fallen) if not self._withdrawn(id)],
            kept=[self.version(id).item for id in sorted(reached - fallen)],
            decisions=sorted(decisions, key=lambda touched: touched.capsule),
            recalls=recalls,
        )

    def withdrawal(self, id: str) -> Withdrawal | None:
        if not isinstance(last := self.version(id).records[-1], WithdrawnRecord):
            return None
        reached = map(self.version, sorted(self._descendants({last.revoked} | self._twins(last.revoked))))
        items = [
            each.item
            for each in reached
            if isinstance(end := each.records[-1], WithdrawnRecord) and end.revoked == last.revoked
        ]
        who = last.payload
        return Withdrawal(self.version(last.revoked).item, items, who.get("by"), who.get("note", ""), last.at)

    def from_same_source(self, id: str) -> Iterator[Item]:
        for write in self.version(id).supports:
            if untrusted := self._untrusted_sources(id, write):
                for other in map(self.version, sorted(self._usage(write.conversation).written - {id})):
                    writes = (each for each in other.supports if each.conversation == write.conversation)
                    if any(untrusted & self._untrusted_sources(other.item.id, each) for each in writes):
                        yield other.item

    def _untrusted_sources(self, id: str, write: WriteRecord) -> set[str]:
        sources: dict[str, Source] = {}
        self._edges(id, write, sources)
        return {source.id for source in sources.values() if source.origin is Origin.UNTRUSTED}

    def _version(self, id: str) -> Version:
        stored = self.ledger.get(id)
        if not (isinstance(stored, StoredRecord) and stored.stream.startswith(f"{self.agent}/memory/")):
            raise UsageError(f"{self.agent} has no memory with the id {id}. `grbl memory list` shows the ids.")
        log = ItemLog.at(self.ledger, stored.stream)
        records, successor = log.history(stored)
        status = status_of(records[-1], self.now)
        if isinstance(successor, StoredRecord) and successor.supersedes == stored.id and status != "withdrawn":
            status = "superseded"
        return Version(in_force(log.item(records[-1], self.now, status), self.ledger, self.constitution), log, records)

    def _withdrawn(self, id: str) -> bool:
        return isinstance(self.version(id).records[-1], WithdrawnRecord)

    def _premises(self, write: WriteRecord) -> set[str]:
        return self._usage(write.conversation).premises(write)

    def _edges(self, id: str, write: WriteRecord, sources: dict[str, Source]) -> list[Edge]:
        usage = self._usage(write.conversation)
        how: Literal["vouched by", "written after"] = "vouched by" if write.vouchers else "written after"
        premises = sorted(usage.premises(write) - {id})
        edges = [Edge(id, item, "copy of" if item == write.copies else how) for item in premises]
        if write.vouchers:
            records = ShownRecord.among(self.ledger.get(id) for id in write.vouchers if not usage.carried.get(id))
        else:
            records = (record for record in usage.exposures if record.seq <= (write.seen or 0))
        for record in records:
            origin = record.origin if isinstance(record, ContentRecord) else Origin.SERVICE
            capsule = record.decision if isinstance(record, ResultRecord) else None
            sources[record.id] = Source(
                record.id, record.label, origin if write.vouchers else Origin.UNTRUSTED, capsule, record.at
            )
            edges.append(Edge(id, record.id, how))
        call = self.ledger.get(write.during) if write.during else None
        if call or not (edges or write.vouchers):
            name = call.tool if isinstance(call, DecisionRecord) else "store" if write.seen is None else "model"
            author = f"by {write.id}"
            sources[author] = Source(author, name, write.origin, write.during, write.at)
            edges.append(Edge(id, author, "written by"))
        return edges

    def _descendants(self, roots: set[str]) -> set[str]:
        """The roots, and each item with a support that rests on one of them, however indirectly."""
        reached, fresh = set(roots), roots
        while fresh:
            streams = {stream for id in fresh for stream in self._conversations(id)}
            suspects = {id for stream in streams for id in self._usage(stream).written}
            suspects.update(*map(self._twins, fresh))
            fresh = {
                id
                for id in suspects - reached
                if any(not fresh.isdisjoint(self._premises(write)) for write in self.version(id).supports)
            }
            reached |= fresh
        return reached

    def _twins(self, id: str) -> set[str]:
        """The items in which the same value was stored untrusted."""
        return {doubt.item for doubt in DoubtRecord.among(self.ledger.find(tag=self.version(id).item.digest))}

    def _conversations(self, id: str) -> set[str]:
        return self._readers(self.version(id).log.recalls).get(id, set())

    def _read_recalls(self, stream: str) -> dict[str, set[str]]:
        readers: dict[str, set[str]] = {}
        for record in self.ledger.stream(stream):
            if isinstance(record, ConsideredRecord | SelectedRecord):
                for item in record.items:
                    readers.setdefault(item, set()).add(record.conversation)
        return readers
