"""Every write to a succession's stream goes through here, so that the process which causes a move reports it, once."""

import logging
from collections.abc import Callable, Collection
from typing import TypeVar

from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.succession import OrderRecord, SuccessionRecord
from grbl_runtime.succession.evidence import Ladder
from grbl_runtime.succession.state import Move, SuccessionState, succession_stream

T = TypeVar("T")

log = logging.getLogger("grbl_runtime.succession")


def write(runtime: BaseRuntime, spec: SuccessionSpec, work: Callable[[Transaction, SuccessionState], T]) -> T:
    """Commit `work`, and report the promotions and rollbacks that its records brought about."""

    def commit(txn: Transaction) -> tuple[T, SuccessionState, set[int]]:
        state = txn.read(SuccessionState, succession_stream(runtime.name, spec.id))
        return work(txn, state), state, {record.seq for record in SuccessionRecord.among(txn.records)}

    result, state, written = runtime.ledger.transact(commit)
    if written and state.moves and state.moves[-1].seq >= min(written):
        for move in state.moves:
            if move.seq in written:
                _report(runtime, spec, move)
    return result


def roll_back_for(runtime: BaseRuntime, spec: SuccessionSpec, context: str, rules: Collection[str]) -> None:
    """Roll the successor back if one of the rules that denied it asks for that."""
    known = runtime.rulebook.rules
    if rule := next((id for id in sorted(rules) if id in known and known[id].rollback), None):
        order = OrderRecord(order="rollback", context=context, rule=rule)
        write(runtime, spec, lambda txn, state: state.add(txn, order))


def _report(runtime: BaseRuntime, spec: SuccessionSpec, move: Move) -> None:
    labels = {"grbl.succession.id": spec.id, "grbl.context": move.context, "grbl.office": str(move.office)}
    if move.rolled_back_by:
        labels["grbl.succession.cause"] = move.rolled_back_by
        log.warning('Succession "%s": rolled back in "%s", by %s.', spec.id, move.context, move.rolled_back_by)
    share = Ladder(move.rung).share(spec.floor)
    runtime.telemetry.moved("rollback" if move.rolled_back_by else "promotion", labels, spec.successor, share)
