"""What each button does. A form posts to the page that shows its outcome, and the page reads that from the ledger."""

from collections.abc import Callable, Mapping
from typing import cast

from grbl_runtime.console.access import Right
from grbl_runtime.console.visit import Forbidden, Visit
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.origin.teaching import Scope
from grbl_runtime.learning import Repairs
from grbl_runtime.ledger import Tail
from grbl_runtime.memory import Curator
from grbl_runtime.records.console import ActedRecord

Buttons = Mapping[str, Callable[[], object]]


def _review(visit: Visit, id: str, note: str) -> Buttons:
    grbl, by, message = visit.grbl, visit.visitor, visit.params.get("message", "")
    teach = cast("Scope | None", visit.params.get("teach"))  # The library checks it.
    return {
        "approve": lambda: grbl.approve(id, by=by, note=note, teach=teach),
        "reject": lambda: grbl.approvals.reject(id, by, note, message, withdraws=False),
        "withdraw": lambda: grbl.reject(id, by=by, note=note, message=message),
    }


def _teaching(visit: Visit, id: str, note: str) -> Buttons:
    return {"revoke": lambda: visit.grbl.revoke(id, by=visit.visitor)}


def _succession(visit: Visit, id: str, note: str) -> Buttons:
    service, by, context = visit.grbl.successions, visit.name, visit.params.get("context")
    return {
        "pause": lambda: service.pause(id, by=by, reason=note, context=context),
        "resume": lambda: service.resume(id, by=by, reason=note, context=context),
        "rollback": lambda: service.rollback(id, by=by, reason=note, context=context),
    }


def _memory(visit: Visit, id: str, note: str) -> Buttons:
    curator, by = Curator(visit.grbl), visit.name
    return {
        "promote": lambda: curator.promote(id, by=by, note=note),
        "revoke": lambda: curator.revoke(id, by=by, note=note, previewed=visit.params.get("previewed")),
    }


def _repair(visit: Visit, id: str, note: str) -> Buttons:
    repairs, by = Repairs(visit.grbl), visit.name
    return {
        "approve": lambda: repairs.approve(id, by=by),
        "enforce": lambda: repairs.enforce(id, by=by, reason=note),
        "rollback": lambda: repairs.rollback(id, by=by, reason=note),
    }


FORMS: dict[str, tuple[Right, Callable[[Visit, str, str], Buttons]]] = {
    "/decisions/{record}": ("approve", _review),
    "/taught": ("approve", _teaching),
    "/succession": ("steer", _succession),
    "/memory/{record}": ("steer", _memory),
    "/repairs/{id}": ("steer", _repair),
}
"""By route: the right that a form needs, and its buttons, given the id of what it is about and the note."""


def submit(route: str, visit: Visit) -> str:
    """Do what the button says. Returns the address to go on to."""
    (right, buttons), params, grbl = FORMS[route], visit.params, visit.grbl
    if not visit.may(right):
        raise Forbidden(f"{visit.name} does not have the right to {right} here.")
    if len(visit.agents) > 1 and not params.keys() & {"agent", "record"}:
        raise UsageError("The form does not say which agent it is for.")
    target, action = params.get("record") or params.get("id", ""), params.get("action", "")
    if action not in (known := buttons(visit, target, params.get("note", ""))):
        raise UsageError(f"Choose one of: {', '.join(known)}.")
    known[action]()
    if right == "steer":  # A review says by itself whether its reviewer had signed in.
        by = grbl.ledger.pseudonym("principal", visit.name)
        record = ActedRecord(action=action, target=target, by=by, authenticated=visit.authenticated)
        stream = ActedRecord.stream_of(grbl.name)
        grbl.ledger.transact(lambda txn: txn.add(txn.read(Tail, stream), record, {"by": visit.name}))
    return visit.url(route.format(record=target, id=target))
