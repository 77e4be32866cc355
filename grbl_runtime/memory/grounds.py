"""Which of the constitution's grants of trust an item rests on, so that withdrawing one takes the item's trust away.

Invariant: an item is trusted only while the constitution in force still gives all the trust that one of its writes
rested on. A reviewer's promotion rests on none.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from grbl_runtime.guards.constitution.policy import policy_stream, text_of
from grbl_runtime.guards.origin.grants import all_grants, grants_to, still_granted
from grbl_runtime.guards.origin.trust import Trust
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.history.past import records_before
from grbl_runtime.ledger import Ledger
from grbl_runtime.memory.items import Item, ItemLog
from grbl_runtime.records.conversation import ContentRecord, ResultRecord, ShownRecord
from grbl_runtime.records.memory import ItemRecord, PromotedRecord, StoredRecord, WriteRecord
from grbl_runtime.records.policy import ConstitutionRecord
from grbl_runtime.values import Origin

MAX_ALTERNATIVES = 4
_MAX_DEPTH = 40
_worked_out: dict[str, list[str]] = {}
"""By its hash, the grounds of a format 1 write. They never change."""


def grounds_of(
    write: WriteRecord,
    trust: Trust,
    constitution: Constitution,
    also: Callable[[ShownRecord], Iterable[str]] = lambda _: (),
) -> list[str]:
    """The grants behind a write's vouchers or, if an unexposed model chose the words, behind all that it had seen."""
    shown = {record.id: record for record in trust.shown if record.trust}
    pending, all_up_to = list(write.vouchers), 0 if write.vouchers else write.seen or 0
    used: list[ShownRecord] = []
    while pending:
        if (record := shown.pop(pending.pop(), None)) is None:
            continue
        used.append(record)
        # A result is only as good as the arguments that it was asked for with.
        if isinstance(record, ResultRecord) and (call := trust.calls.get(record.decision)):
            vouchers = call.payload.get("vouchers", {}).values()
            pending += (each["record"] for found in vouchers for each in found or () if "record" in each)
            all_up_to = max(all_up_to, call.seen if call.exposed is None and call.call.args else 0)
    used += (record for record in shown.values() if record.seq <= all_up_to)
    return sorted(
        {grant for record in used for grant in (*grants_to(constitution, record), *record.rests_on, *also(record))}
    )


def in_force(item: Item, ledger: Ledger, constitution: Constitution) -> Item:
    """The item as the constitution sees it: with only the grounds that still hold, and untrusted if there are none."""
    grounds = _granted(item.id, item.rests_on, ledger, constitution) if item.trusted else ()
    return replace(item, rests_on=grounds, origin=item.origin if grounds else Origin.UNTRUSTED)


def origin_in_force(record: ItemRecord, ledger: Ledger, constitution: Constitution) -> Origin:
    """The origin that `in_force` would give the record's item."""
    stands = record.origin is not Origin.UNTRUSTED and _granted(record.item_id, record.rests_on, ledger, constitution)
    return record.origin if stands else Origin.UNTRUSTED


def _granted(
    id: str, recorded: Sequence[list[str]], ledger: Ledger, constitution: Constitution
) -> tuple[list[str], ...]:
    return tuple(each for each in recorded or _from_format_1(ledger, id, 0) if still_granted(constitution, each))


def _from_format_1(ledger: Ledger, id: str, depth: int) -> list[list[str]]:
    """Format 1 did not record an item's grounds, so they are worked out from the conversations that wrote it."""
    [stored] = StoredRecord.among([ledger.get(id)])
    records, _ = ItemLog.at(ledger, stored.stream).history(stored)
    if any(PromotedRecord.among(records)):
        return [[]]
    return [_work_out(ledger, write, depth) for write in list(WriteRecord.among(records))[-MAX_ALTERNATIVES:]]


def _work_out(ledger: Ledger, write: WriteRecord, depth: int) -> list[str]:
    def recalled(record: ShownRecord) -> list[str]:
        if isinstance(record, ContentRecord) and record.item not in (None, write.item_id):
            return _from_format_1(ledger, str(record.item), depth + 1)[0]
        return []

    if (grounds := _worked_out.get(write.row.hash)) is None:
        texts = list(ConstitutionRecord.among(ledger.stream(policy_stream(write.stream.partition("/")[0]))))
        then = text_of(next((text for text in reversed(texts) if text.row.id < write.row.id), texts[0]))
        trust, seen = Trust(), list(records_before(ledger, write.conversation, (write.seen or 0) + 1))
        for record in seen:
            trust.apply(record)
        # If the conversation was archived, or the chain of copies is too long to follow, it may rest on anything.
        known = len(seen) == (write.seen or 0) and depth < _MAX_DEPTH
        if len(_worked_out) > 100_000:
            _worked_out.clear()
        grounds = _worked_out[write.row.hash] = grounds_of(write, trust, then, recalled) if known else all_grants(then)
    return grounds
