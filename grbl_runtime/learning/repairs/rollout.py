"""Writing a repair's records.

Invariant: a repair's stage and its restriction in the policy stream change in one transaction, so what is enforced is
always what the record says.
"""

from collections.abc import Sequence

from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.learning.incidents.containment import publish, release
from grbl_runtime.learning.incidents.incident import read_incident
from grbl_runtime.learning.incidents.stages import LIVE, Event, Stage, after
from grbl_runtime.learning.repairs.repair import SHARES, Draft, Repair, Report, as_facts, read_repairs, repair_files
from grbl_runtime.ledger import Transaction
from grbl_runtime.values import Json

_UNAPPROVED = (Stage.PROPOSED, Stage.CHALLENGED)


def verdict(report: Report) -> Event:
    return Event.FAIL if report.obstacle else Event.PASS


def file_drafts(
    txn: Transaction, agent: str, incident: str, examined: Sequence[tuple[Draft, Report]], by: str
) -> list[str]:
    """Put drafts on the record and return their ids. One that is there already keeps its id and gets the new report."""
    files, ids = repair_files(txn, agent), []
    waiting = [r for r in read_repairs(txn, agent) if r.incident == incident and r.stage in _UNAPPROVED]
    count = len(files.by_id)
    for draft, report in examined:
        drafted, event = as_facts(draft, Draft), verdict(report)
        if same := next((repair for repair in waiting if as_facts(repair, Draft) == drafted), None):
            move(txn, agent, same, event, by, facts=as_facts(report, Report))
            ids.append(same.id)
        else:
            ids.append(f"R{(count := count + 1)}")
            facts = {
                "id": ids[-1],
                "incident": incident,
                "event": event,
                "stage": after(ids[-1], Stage.PROPOSED, event),
            }
            files.write(txn, "repair", facts | drafted | as_facts(report, Report), {"by": by})
    return ids


def move(
    txn: Transaction,
    agent: str,
    repair: Repair,
    event: Event,
    by: str,
    reason: str = "",
    facts: dict[str, Json] | None = None,
) -> None:
    """Take one step in the table of stages, with all that follows from it. Raises UsageError if there is none."""
    stage, facts = after(repair.id, repair.stage, event), facts or {}
    record = {"id": repair.id, "event": event, "stage": stage, **facts}
    repair_files(txn, agent).write(txn, "move", record, {"by": by, "reason": reason})
    if repair.clause and stage in LIVE:
        publish(txn, agent, repair.restrict(repair.id, SHARES[stage], facts.get("expires", repair.expires)))
    elif repair.clause and repair.stage in LIVE:
        publish(txn, agent, Restriction(id=repair.id))

    others = [other for other in read_repairs(txn, agent) if other.id != repair.id]
    if event is Event.APPROVE:
        for other in others:
            if other.incident == repair.incident and other.clause and other.stage in _UNAPPROVED:
                move(txn, agent, other, Event.SUPERSEDE, by, f"{repair.id} was chosen.")
    if event is Event.INHERIT:
        for other in others:
            if other.id in repair.replaces:
                move(txn, agent, other, Event.SUPERSEDE, by, f"{repair.id} consolidates it.")
    if event is Event.PROMOTE and stage is Stage.ACTIVE:
        incident = read_incident(txn, agent, repair.incident)
        release(txn, agent, incident, by, tool=repair.tool)
