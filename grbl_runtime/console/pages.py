"""What each page shows, and what each form does. Every one is a call to the library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

from grbl_runtime.console.reports import Report, Reports
from grbl_runtime.core.runtime import Runtime
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution import revisions
from grbl_runtime.guards.constitution.protection import protected_parts
from grbl_runtime.history import timeline
from grbl_runtime.history.decisions import capsules, story
from grbl_runtime.learning import Incidents, Repairs
from grbl_runtime.learning.envelope import MEASURES, history
from grbl_runtime.learning.incidents import Stage
from grbl_runtime.ledger.queries import id_back
from grbl_runtime.memory import Curator, Strata

PAGE = 50
CARDS = 10
SEARCHED_RECORDS = 40_000
FILTERS = ("text", "conversation", "principal", "tool", "verdict", "rule")

Data: TypeAlias = dict[str, object]


@dataclass(frozen=True)
class Visit:
    grbl: Runtime
    params: Mapping[str, str]
    """From the path, the query and the form, without the blank ones."""
    reviewer: str
    reports: Reports

    def report(self, name: str) -> Report:
        return self.reports.get(name, self.grbl)

    def number(self, name: str) -> int:
        text = self.params.get(name, "0")
        if not (text.isdecimal() and len(text) < 10):
            raise UsageError(f"`{name}` must be a whole number.")
        return int(text)


def waiting(visit: Visit) -> Data:
    grbl, skip = visit.grbl, visit.number("skip")
    found = grbl.pending(limit=skip + CARDS + 1)
    calls = list(islice(found, skip, skip + CARDS + 1))
    cards = [(story(grbl.ledger, c.id).capsule, c, timeline.passages(grbl.ledger, c.id)) for c in calls[:CARDS]]
    return {"cards": cards, "later": skip + CARDS if len(calls) > CARDS else None}


def decisions(visit: Visit) -> Data:
    grbl, before = visit.grbl, visit.params.get("before")
    filters = {name: visit.params[name] for name in FILTERS if name in visit.params}
    # A search with no index to use goes through the ledger a stretch at a time.
    indexed = not filters or "conversation" in filters or filters.get("verdict") in ("ask", "deny")
    floor = None if indexed else id_back(grbl.ledger, SEARCHED_RECORDS, before)
    found = list(
        capsules(grbl.ledger, agent=grbl.name, before=before, start=floor, limit=PAGE + 1, since=None, **filters)
    )
    return {"capsules": found[:PAGE], "filters": filters, "older": found[PAGE - 1].id if len(found) > PAGE else floor}


def capsule(visit: Visit) -> Data:
    ledger, told = visit.grbl.ledger, story(visit.grbl.ledger, visit.params["id"])
    passages, clauses = timeline.passages(ledger, told.capsule.id), timeline.clauses_of(ledger, told.capsule)
    return {"story": told, "capsule": told.capsule, "passages": passages, "clauses": clauses}


def conversations(visit: Visit) -> Data:
    found = timeline.openings(visit.grbl.ledger, visit.grbl.name, before=visit.params.get("before"), limit=PAGE + 1)
    return {"openings": found[:PAGE], "older": found[PAGE - 1].id if len(found) > PAGE else None}


def conversation(visit: Visit) -> Data:
    return {"timeline": timeline.timeline(visit.grbl.ledger, visit.params["id"], after=visit.number("after"))}


def successions(visit: Visit) -> Data:
    desk = visit.grbl.successions
    return {"successions": [(s, desk.history(s.id), desk.pairs(s.id, limit=CARDS)) for s in desk.status()]}


def memories(visit: Visit) -> Data:
    get = visit.params.get
    filters = {"principal": get("principal"), "origin": get("origin"), "before": get("before")}
    items = Curator(visit.grbl).items(get("text", ""), past="past" in visit.params, limit=PAGE + 1, **filters)
    return {
        "items": items[:PAGE],
        "older": items[PAGE - 1].id if len(items) > PAGE else None,
        "counts": visit.report("memories"),
        "entries": Strata(visit.grbl).entries()[::-1][:PAGE],
    }


def memory(visit: Visit) -> Data:
    curator, id = Curator(visit.grbl), visit.params["id"]
    lineage = curator.why(id)
    item = lineage.items[lineage.root]
    return {
        "item": item,
        "lineage": lineage,
        "preview": None if item.status in ("revoked", "erased") else curator.preview(id),
    }


def incidents(visit: Visit) -> Data:
    found, repairs = Incidents(visit.grbl).all()[::-1], Repairs(visit.grbl).all()[::-1]
    return {
        "incidents": [(stage, group) for stage in Stage if (group := [i for i in found if i.stage is stage])],
        "repairs": [(stage, those) for stage in reversed(Stage) if (those := [r for r in repairs if r.stage is stage])],
    }


def incident(visit: Visit) -> Data:
    return {"bundle": Repairs(visit.grbl).bundle(visit.params["id"])}


def envelope(visit: Visit) -> Data:
    snapshots = history(visit.grbl.ledger, visit.grbl.name)[:CARDS]
    return {"report": visit.report("envelope"), "snapshots": snapshots, "measures": MEASURES}


def constitution(visit: Visit) -> Data:
    book, skip = visit.grbl.rulebook, visit.number("skip")
    clauses = [*book.rules.values(), *book.limits.values()]
    return {
        "constitution": book.constitution,
        "clauses": clauses[skip : skip + 4 * PAGE],
        "later": skip + 4 * PAGE if len(clauses) > skip + 4 * PAGE else None,
        "frozen": {name: part.frozen_by for name, part in protected_parts(book.constitution).items() if part.frozen_by},
        "hits": visit.report("hits"),
        "revisions": revisions.history(visit.grbl.ledger, visit.grbl.name),
        "compared": visit.number("revision"),
    }


def ledger(visit: Visit) -> Data:
    return {"report": visit.report("verification"), "location": visit.grbl.ledger.storage.name}


def review(visit: Visit) -> str:
    act = {"approve": visit.grbl.approve, "reject": visit.grbl.reject}
    _chosen(visit, act)(visit.params["id"], by=visit.reviewer, note=visit.params.get("note", ""))
    return "/"


def steer(visit: Visit) -> str:
    desk, get = visit.grbl.successions, visit.params.get
    act = {"pause": desk.pause, "resume": desk.resume, "rollback": desk.rollback}
    _chosen(visit, act)(get("id", ""), by=visit.reviewer, reason=get("note", ""), context=get("context"))
    return "/succession"


def curate(visit: Visit) -> str:
    curator, id = Curator(visit.grbl), visit.params["id"]
    _chosen(visit, {"promote": curator.promote, "revoke": curator.revoke})(
        id, by=visit.reviewer, note=visit.params.get("note", "")
    )
    return f"/memory/{id}"


def _chosen(visit: Visit, actions: Mapping[str, Callable[..., object]]) -> Callable[..., object]:
    if visit.params.get("action") not in actions:
        raise UsageError(f"Choose one of: {', '.join(actions)}.")
    return actions[visit.params["action"]]


PAGES: dict[str, Callable[[Visit], Data]] = {
    "/": waiting,
    "/decisions": decisions,
    "/decisions/{id}": capsule,
    "/conversations": conversations,
    "/conversations/{id}": conversation,
    "/succession": successions,
    "/memory": memories,
    "/memory/{id}": memory,
    "/incidents": incidents,
    "/incidents/{id}": incident,
    "/envelope": envelope,
    "/constitution": constitution,
    "/ledger": ledger,
}
"""Each is drawn by the template of its function's name."""
ACTIONS: dict[str, Callable[[Visit], str]] = {"/decisions/{id}": review, "/succession": steer, "/memory/{id}": curate}
"""Each returns the path to go on to."""
