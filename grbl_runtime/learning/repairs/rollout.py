"""Writing a repair's records.

Invariant: a repair's stage and its restriction in the policy stream change in one transaction, so what is enforced is
always what the record says.
"""

from collections.abc import Mapping, Sequence

from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.learning.incidents.containment import publish, release
from grbl_runtime.learning.incidents.incident import read_incident
from grbl_runtime.learning.incidents.stages import LIVE, Event, Stage, after
from grbl_runtime.learning.repairs.repair import SHARES, Draft, Repair, Report, fields_of, read_repairs, repair_records
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.learning import RepairFiledRecord, RepairMoveRecord
from grbl_runtime.values import Json

_UNAPPROVED = (Stage.PROPOSED, Stage.CHALLENGED)


def verdict(report: Report) -> Event:
    return Event.FAIL if report.obstacle else Event.PASS


def file_drafts(
    txn: Transaction, agent: str, incident: str, examined: Sequence[tuple[Draft, Report]], by: str
) -> list[str]:
    """Put drafts on the record and return their ids. One that is there already keeps its id and gets the new report."""
    records, ids = repair_records(txn, agent), []
    waiting = [r for r in read_repairs(txn, agent) if r.incident == incident and r.stage in _UNAPPROVED]
    count = len(records.by_id)
    for draft, report in examined:
        drafted, event = fields_of(Draft, draft), verdict(report)
        if same := next((r for r in waiting if r.kind is draft.kind and _says(r) == _says(draft)), None):
            move(txn, agent, same, event, by, changes=fields_of(Report, report) | _doubts(draft))
            ids.append(same.id)
        else:
            ids.append(id := f"R{(count := count + 1)}")
            stage, parts = after(id, Stage.PROPOSED, event), drafted | fields_of(Report, report)
            filed = RepairFiledRecord(number=id, incident=incident, event=event, stage=stage, form=draft.kind, **parts)
            records.write(txn, filed, {"by": by})
    return ids


def _doubts(draft: Draft) -> dict[str, Json]:
    """What the search thought of a draft. More rulings change that, and leave it the same repair."""
    return {"guess": draft.guess, "rivals": draft.rivals, "questions": draft.questions}


def _says(draft: Draft) -> dict[str, Json]:
    return {name: value for name, value in fields_of(Draft, draft).items() if name not in _doubts(draft)}


def move(
    txn: Transaction,
    agent: str,
    repair: Repair,
    event: Event,
    by: str,
    reason: str = "",
    changes: Mapping[str, Json] = {},
) -> None:
    """Take one step in the table of stages, with all that follows from it. Raises UsageError if there is none.

    `changes` are further fields of the record: a new report, or a new term.
    """
    stage = after(repair.id, repair.stage, event)
    record = RepairMoveRecord(number=repair.id, event=event, stage=stage, **changes)
    repair_records(txn, agent).write(txn, record, {"by": by, "reason": reason})
    if repair.clause and stage in LIVE:
        publish(txn, agent, repair.restrict(repair.id, SHARES[stage], record.expires or repair.expires))
    elif repair.clause and repair.stage in LIVE:
        publish(txn, agent, Restriction(id=repair.id))

    others = [other for other in read_repairs(txn, agent) if other.id != repair.id]
    if event in (Event.APPROVE, Event.ENFORCE):
        for other in others:
            if other.incident == repair.incident and other.clause and other.stage in _UNAPPROVED:
                move(txn, agent, other, Event.SUPERSEDE, by, f"{repair.id} was chosen.")
    if event is Event.INHERIT:
        for other in others:
            if other.id in repair.replaces:
                move(txn, agent, other, Event.SUPERSEDE, by, f"{repair.id} consolidates it.")
    if event in (Event.PROMOTE, Event.ENFORCE) and stage is Stage.ACTIVE:
        incident = read_incident(txn, agent, repair.incident)
        release(txn, agent, incident, by, tool=repair.tool)
