"""Writing a repair's records.

Invariant: a repair's stage and its restriction in the policy stream change in one transaction, so what is enforced is
always what the record says.
"""

from collections.abc import Sequence

from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.learning.incidents.containment import release
from grbl_runtime.learning.incidents.incident import IncidentRecords
from grbl_runtime.learning.incidents.stages import LIVE, Event, Stage, after
from grbl_runtime.learning.repairs.repair import (
    SHARES,
    Draft,
    Repair,
    RepairRecords,
    Report,
    doubts_of,
    fields_of,
)
from grbl_runtime.records.learning import RepairFiledRecord, RepairMoveRecord
from grbl_runtime.values import Json

_UNAPPROVED = (Stage.PROPOSED, Stage.CHALLENGED)


def verdict(report: Report) -> Event:
    return Event.FAIL if report.obstacle else Event.PASS


def file_drafts(records: RepairRecords, incident: str, examined: Sequence[tuple[Draft, Report]], by: str) -> list[str]:
    """Put drafts on the record and return their ids. One that is there already keeps its id and gets the new report."""
    waiting, ids = [r for r in records.all() if r.incident == incident and r.stage in _UNAPPROVED], []
    for draft, report in examined:
        reported, event = fields_of(Report, report), verdict(report)
        if same := next((r for r in waiting if _same(r, draft)), None):
            move(records, same, event, by, **reported, **doubts_of(draft))
            ids.append(same.id)
        else:
            ids.append(id := records.next_number())
            stage, parts = after(id, Stage.PROPOSED, event), fields_of(Draft, draft) | reported
            filed = RepairFiledRecord(number=id, incident=incident, event=event, stage=stage, form=draft.kind, **parts)
            records.write(filed, by=by)
    return ids


def move(records: RepairRecords, repair: Repair, event: Event, by: str, reason: str = "", **changes: Json) -> None:
    """Take one step in the table of stages, with all that follows from it. Raises UsageError if there is none.

    `changes` are further fields of the record: a new report, or a new term.
    """
    stage = after(repair.id, repair.stage, event)
    record = records.write(
        RepairMoveRecord(number=repair.id, event=event, stage=stage, **changes), by=by, reason=reason
    )
    if repair.clause and stage in LIVE:
        records.publish(repair.restrict(repair.id, SHARES[stage], record.expires or repair.expires))
    elif repair.clause and repair.stage in LIVE:
        records.publish(Restriction(id=repair.id))

    for other in records.all():
        rival = other.id != repair.id and other.incident == repair.incident and other.clause
        if event in (Event.APPROVE, Event.ENFORCE) and rival and other.stage in _UNAPPROVED:
            move(records, other, Event.SUPERSEDE, by, f"{repair.id} was chosen.")
        elif event is Event.INHERIT and other.id in repair.replaces:
            move(records, other, Event.SUPERSEDE, by, f"{repair.id} consolidates it.")
    if event in (Event.PROMOTE, Event.ENFORCE) and stage is Stage.ACTIVE:
        release(IncidentRecords(records.txn, records.agent), repair.incident, by, tool=repair.tool)


def _same(repair: Repair, draft: Draft) -> bool:
    return repair.kind is draft.kind and fields_of(Draft, repair) | doubts_of(draft) == fields_of(Draft, draft)
