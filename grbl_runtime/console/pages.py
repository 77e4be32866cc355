"""What each page shows. Every one is a few calls to the library, drawn by the template of its function's name."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from grbl_runtime import HeldCall
from grbl_runtime.console.visit import Data, Visit
from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.constitution import revisions
from grbl_runtime.guards.constitution.protection import protected_parts
from grbl_runtime.guards.holds import Status
from grbl_runtime.history import timeline
from grbl_runtime.history.clauses import clause_statuses, clauses_of
from grbl_runtime.history.decisions import capsules, story
from grbl_runtime.history.explaining import explain_call
from grbl_runtime.history.held import Filter
from grbl_runtime.learning import Incidents, Repairs
from grbl_runtime.learning.envelope import MEASURES, history
from grbl_runtime.learning.incidents.stages import LIVE, NEXT_STAGE, Event
from grbl_runtime.learning.repairs import wording
from grbl_runtime.ledger.queries import id_back
from grbl_runtime.memory import Curator, Strata
from grbl_runtime.records.console import ActedRecord

ROWS = 50
CARDS = 10
SEARCHED_RECORDS = 15_000
DECISION_FILTERS = ("text", "conversation", "principal", "tool", "verdict", "rule")


def waiting(visit: Visit) -> Data:
    """The queue of every agent, unless one is named.

    A page that is open asks again with the calls that it has as `shown`, and gets only their latest status.
    """
    get, agents = visit.params.get, [visit.grbl] if "agent" in visit.params else list(visit.agents.values())
    status: Status = "approved" if get("status") == "approved" else "waiting"
    wanted = Filter(*map(get, Filter._fields))
    found = [
        call for grbl in agents for call in grbl.approvals.find(status, wanted, after=get("after"), limit=CARDS + 1)
    ]
    calls, shown = sorted(found, key=lambda call: call.id)[:CARDS], get("shown", "").split()[: 20 * CARDS]
    known: list[HeldCall] = []
    for id in shown:
        for grbl in agents:
            with suppress(ApprovalError):
                known.append(grbl.held(id))
    return {
        "cards": [(call, explain_call(visit.grbl.ledger, call.id)) for call in calls if call.id not in shown],
        "known": known,
        # A search reads payloads, so it stops at the end of the page.
        "count": None if wanted.text else sum(grbl.approvals.count(status, wanted) for grbl in agents),
        "filters": {name: get(name) for name in (*Filter._fields, "status", "agent")},
        "later": calls[-1].id if len(found) > CARDS else None,
    }


def taught(visit: Visit) -> Data:
    skip = visit.number("skip")
    found = visit.grbl.taught()[::-1][skip:]
    return {"teachings": found[:ROWS], "later": skip + ROWS if found[ROWS:] else None}


def decisions(visit: Visit) -> Data:
    ledger, agent, before = visit.grbl.ledger, visit.grbl.name, visit.params.get("before")
    filters = {name: visit.params[name] for name in DECISION_FILTERS if name in visit.params}
    if filters.keys() == {"text"}:
        moments, older = timeline.mentions(ledger, agent, filters["text"], before=before, limit=ROWS)
        return {"capsules": [], "moments": moments, "filters": filters, "older": older}
    # A search with no index to use goes through the ledger a stretch at a time.
    older = None if "conversation" in filters else id_back(ledger, SEARCHED_RECORDS, before)
    found = list(capsules(ledger, agent=agent, before=before, start=older, limit=ROWS, since=None, **filters))
    moments = []
    if filters.keys() == {"rule"}:
        moments = timeline.screened_by(ledger, agent, filters["rule"], before=before, start=older, limit=ROWS)
    for ids in [capsule.id for capsule in found], [moment.record.id for moment in moments]:
        older = max(older or "", ids[-1]) if len(ids) == ROWS else older
    return {
        "capsules": [capsule for capsule in found if capsule.id >= (older or "")],
        "moments": [moment for moment in moments if moment.record.id >= (older or "")],
        "filters": filters,
        "older": older,
    }


def capsule(visit: Visit) -> Data:
    grbl, id = visit.grbl, visit.params["record"]
    explained = explain_call(grbl.ledger, id)
    return {
        "explained": explained,
        "story": story(grbl.ledger, id),
        "call": grbl.held(id) if explained.capsule.verdict == "ask" else None,
        "clauses": clauses_of(grbl.ledger, explained.capsule),
    }


def conversations(visit: Visit) -> Data:
    found = timeline.openings(visit.grbl.ledger, visit.grbl.name, before=visit.params.get("before"), limit=ROWS + 1)
    return {"openings": found[:ROWS], "older": found[ROWS - 1].id if len(found) > ROWS else None}


def conversation(visit: Visit) -> Data:
    after = visit.number("after") if "after" in visit.params else None
    return {"timeline": timeline.timeline(visit.grbl.ledger, visit.params["record"], after=after)}


def whole(visit: Visit) -> Data:
    """One message or result, however long it is."""
    ledger, id = visit.grbl.ledger, visit.params["record"]
    if not ((record := ledger.get(id)) and "/conversation/" in record.stream):
        raise UsageError(f"No conversation has a record {id}.")
    return {"moment": timeline.moments(ledger, [record])[0]}


def successions(visit: Visit) -> Data:
    service = visit.grbl.successions
    return {"successions": [(s, service.history(s.id), service.pairs(s.id, limit=CARDS)) for s in service.status()]}


def pairs(visit: Visit) -> Data:
    get, skip = visit.params.get, visit.number("skip")
    found = visit.grbl.successions.pairs(get("id", ""), context=get("context"), limit=skip + ROWS + 1)[skip:]
    return {"pairs": found[:ROWS], "later": skip + ROWS if len(found) > ROWS else None}


def memories(visit: Visit) -> Data:
    get = visit.params.get
    filters = {"principal": get("principal"), "origin": get("origin"), "before": get("before")}
    items = Curator(visit.grbl).items(get("text", ""), past="past" in visit.params, limit=ROWS + 1, **filters)
    return {
        "items": items[:ROWS],
        "older": items[ROWS - 1].id if len(items) > ROWS else None,
        "counts": visit.report("memories"),
        "entries": Strata(visit.grbl).entries()[::-1][:ROWS],
    }


def memory(visit: Visit) -> Data:
    curator, id = Curator(visit.grbl), visit.params["record"]
    lineage, withdrawal = curator.why(id), curator.withdrawal(id)
    item = lineage.items[lineage.root]
    return {
        "item": item,
        "lineage": lineage,
        "withdrawal": withdrawal,
        "preview": None if withdrawal or item.status == "erased" else curator.preview(id),
        "siblings": curator.from_same_source(id, limit=ROWS),
    }


def incidents(visit: Visit) -> Data:
    skip = visit.number("skip")
    found, repairs = Incidents(visit.grbl).all()[::-1], Repairs(visit.grbl).all()[::-1]
    found.sort(key=lambda incident: not incident.waiting)
    repairs.sort(key=lambda repair: (repair.stage not in wording.APPROVABLE, repair.stage not in LIVE))
    found, repairs = found[skip:], repairs[skip:]
    return {
        "incidents": found[:ROWS],
        "repairs": repairs[:ROWS],
        "later": skip + ROWS if found[ROWS:] or repairs[ROWS:] else None,
    }


def incident(visit: Visit) -> Data:
    service, repairs, id = Incidents(visit.grbl), Repairs(visit.grbl), visit.params["id"]
    bundle = repairs.bundle(id)
    return {
        "bundle": bundle,
        "suspects": [scene for scene in service.scenes(id) if scene.id in bundle.incident.calls],
        "repairs": [repair for repair in repairs.all() if repair.incident == bundle.incident.id],
        "next_step": wording.after_incident(bundle, service),
    }


def repair(visit: Visit) -> Data:
    repairs = Repairs(visit.grbl)
    found = repairs.get(visit.params["id"])
    return {
        "repair": found,
        "enforceable": found.clause and not found.replaces and Event.ENDORSE in NEXT_STAGE[found.stage],
        "progress": wording.progress(repairs.watch(found.id)) if found.stage in LIVE else [],
        "next_step": wording.after_repair(found, Incidents(visit.grbl)),
    }


def envelope(visit: Visit) -> Data:
    snapshots = history(visit.grbl.ledger, visit.grbl.name)[:CARDS]
    return {"report": visit.report("envelope"), "snapshots": snapshots, "measures": MEASURES}


def constitution(visit: Visit) -> Data:
    book, skip = visit.grbl.rulebook, visit.number("skip")
    statuses = clause_statuses(book, visit.grbl.ledger.clock())[skip:]
    return {
        "constitution": book.constitution,
        "statuses": statuses[: 4 * ROWS],
        "later": skip + 4 * ROWS if statuses[4 * ROWS :] else None,
        "frozen": {name: part.frozen_by for name, part in protected_parts(book.constitution).items() if part.frozen_by},
        "hits": visit.report("hits"),
        "revisions": revisions.history(visit.grbl.ledger, visit.grbl.name),
        "compared": visit.number("revision"),
    }


def ledger(visit: Visit) -> Data:
    opened = visit.grbl.ledger
    actions = list(islice(opened.backwards(ActedRecord.stream_of(visit.grbl.name)), ROWS))
    return {
        "report": visit.report("verification"),
        "location": opened.storage.name,
        "actions": list(ActedRecord.among(actions)),
    }


PAGES: dict[str, Callable[[Visit], Data]] = {
    "/": waiting,
    "/taught": taught,
    "/decisions": decisions,
    "/decisions/{record}": capsule,
    "/conversations": conversations,
    "/conversations/{record}": conversation,
    "/conversations/{record}/whole": whole,
    "/succession": successions,
    "/succession/pairs": pairs,
    "/memory": memories,
    "/memory/{record}": memory,
    "/incidents": incidents,
    "/incidents/{id}": incident,
    "/repairs/{id}": repair,
    "/envelope": envelope,
    "/constitution": constitution,
    "/ledger": ledger,
}
