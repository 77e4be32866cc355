"""The tool definitions that an agent has accepted.

Invariant: a tool's first definition is accepted as it comes. Any other is held until a named person accepts it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import ApprovalError
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Fold, Record, Transaction
from grbl_runtime.records.tools import PinRecord, ToolAcceptedRecord, ToolChangedRecord, ToolPinnedRecord
from grbl_runtime.values import Json


@dataclass(frozen=True, slots=True)
class Change:
    """A definition that waits for review, beside the one last accepted."""

    id: str
    tool: str
    accepted: Json
    offered: Json


class Pins(Fold):
    """Definitions by digest, which covers the tool's name."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.accepted: set[str] = set()
        self.current: dict[str, PinRecord] = {}
        self.waiting: dict[str, PinRecord] = {}

    def apply(self, record: Record) -> None:
        if isinstance(record, ToolChangedRecord):
            self.waiting[record.digest] = record
        elif isinstance(record, ToolPinnedRecord | ToolAcceptedRecord):
            self.accepted.add(record.digest)
            self.current[record.tool] = self.waiting.pop(record.digest, record)

    def change(self, record: PinRecord) -> Change:
        accepted = self.current[record.tool].payload.get("definition")
        return Change(record.id, record.tool, accepted, record.payload.get("definition"))


def pin(grbl: BaseRuntime, definitions: Mapping[str, Json]) -> dict[str, Change]:
    """Record the definitions that are new to the ledger. Returns those that are held, by name."""
    ledger, plain = grbl.ledger, {name: readable(each) for name, each in definitions.items()}
    digests = {
        name: ledger.pseudonym("definition", orjson.dumps([name, each], option=orjson.OPT_SORT_KEYS))
        for name, each in plain.items()
    }

    def commit(txn: Transaction) -> dict[str, Change]:
        pins, held = _pins(grbl, txn), {}
        for name, digest in digests.items():
            if digest not in pins.accepted:
                known = name in pins.current
                new = (ToolChangedRecord if known else ToolPinnedRecord)(tool=name, digest=digest)
                record = pins.waiting.get(digest) or txn.add(pins, new, masked(ledger, {"definition": plain[name]})[1])
                if known:
                    held[name] = pins.change(record)
        return held

    return ledger.transact(commit)


def changes(grbl: BaseRuntime) -> list[Change]:
    """The definitions that wait for review, oldest first."""

    def read(txn: Transaction) -> list[Change]:
        pins = _pins(grbl, txn)
        return [pins.change(record) for record in pins.waiting.values()]

    return grbl.ledger.transact(read)


def accept(grbl: BaseRuntime, id: str, *, by: str) -> str:
    """Accept one definition, in every running gateway too. Returns the tool's name. Raises ApprovalError."""
    by, record = named(by), grbl.ledger.get(id)

    def commit(txn: Transaction) -> str:
        pins = _pins(grbl, txn)
        if not (isinstance(record, PinRecord) and record.stream == pins.stream and record.digest in pins.waiting):
            raise ApprovalError(f"No changed tool waits as {id}. `grbl mcp --changes` lists those that do.")
        person = grbl.ledger.pseudonym("principal", by)
        txn.add(pins, ToolAcceptedRecord(tool=record.tool, digest=record.digest, by=person), {"by": by})
        txn.durable = True
        return record.tool

    return grbl.ledger.transact(commit)


def _pins(grbl: BaseRuntime, txn: Transaction) -> Pins:
    return txn.read(Pins, f"{grbl.name}/mcp/tools")
