"""Listing held calls, and recording a person's answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import orjson

from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.constitution.people import named, same_person
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.history.decisions import conversation_name
from grbl_runtime.ledger import Ledger, Record, Transaction
from grbl_runtime.ledger.records import first_id
from grbl_runtime.values import Finding, Json, explain


@dataclass(frozen=True, slots=True)
class Pending:
    """A call that waits for a person. Credentials in `args` are masked."""

    id: str
    conversation: str | None
    principal: str | None
    tool: str
    args: dict[str, Json]
    reason: str
    rules: tuple[str, ...]
    self_approval: bool
    """The principal may approve it."""
    held_at: datetime
    expires: datetime


def pending(ledger: Ledger, agent: str, lifetime: float) -> Iterator[Pending]:
    """The agent's calls that were held within `lifetime` seconds and still wait, oldest first."""
    now = ledger.clock()

    def recent(tag: str, column: str) -> list[Json]:
        # Ids follow the writer's clock, so with a margin for skew they confine the search to the end of the index.
        where = f"tag = ? AND id >= ? AND at >= ? AND substr(stream, 1, {len(agent) + 1}) = ?"
        params = [tag, max(first_id(lifetime + 3600), 0), int((now - lifetime) * 1e6), f"{agent}/"]
        rows = ledger.storage.query(f"SELECT {column} FROM records WHERE {where} ORDER BY id", params)
        return [value for (value,) in rows]

    settled = {orjson.loads(facts)["decision"] for facts in recent("review", "facts")}
    settled.update(id for facts in recent("released", "facts") for id in orjson.loads(facts)["closes"])
    for record in filter(None, (ledger.get(id) for n in recent("ask", "id") if (id := f"{n:016x}") not in settled)):
        facts = record.facts
        if facts.get("expires", 0) > now and (payload := record.payload):
            asks = [Finding(**f) for f in payload["findings"] if f["then"] == "ask" and f["enforced"]]
            yield Pending(
                record.id,
                conversation_name(ledger, record.stream),
                payload.get("principal"),
                facts["tool"],
                payload["args"],
                explain(asks),
                tuple(dict.fromkeys(finding.rule for finding in asks)),
                facts["self_approval"],
                datetime.fromtimestamp(record.at, UTC),
                datetime.fromtimestamp(facts["expires"], UTC),
            )


def review(
    ledger: Ledger, agent: str, id: str, status: Literal["approved", "rejected"], by: str, note: str, lifetime: float
) -> None:
    """Raises ApprovalError unless the call is waiting and `by` may answer it. An unused approval can be rejected."""
    by = named(by)
    try:
        capsule = ledger.get(id)
    except UsageError as error:
        raise ApprovalError(str(error)) from None
    if capsule is None or capsule.kind != "decision" or not capsule.stream.startswith(f"{agent}/"):
        raise ApprovalError(f"{agent} has no call {id}. `grbl approve` with no id lists those that wait.")
    if status == "approved" and capsule.facts["verdict"] == "ask":
        _check_reviewer(ledger, capsule, by)

    def commit(txn: Transaction) -> None:
        state = txn.read(ConversationState, capsule.stream)
        hold = state.holds.by_id.get(capsule.id)
        if hold is None:
            raise ApprovalError(
                f"Call {id} was never held: its verdict was {capsule.facts['verdict']}, which is final."
            )
        if hold.status != "pending" and (hold.status, status) != ("approved", "rejected"):
            raise ApprovalError(f"Call {id} {'has run' if hold.status == 'closed' else 'was ' + hold.status} already.")
        if txn.now >= hold.expires or (hold.status == "pending" and txn.now >= capsule.at + lifetime):
            raise ApprovalError(f"Call {id} waited too long and expired. The agent must propose it again.")
        facts: dict[str, Json] = {"decision": hold.id, "status": status, "by": ledger.pseudonym("principal", by)}
        facts |= {"tool": capsule.facts["tool"], "expires": txn.now + lifetime}
        txn.append(state, "review", facts, masked(ledger, {"by": by, "note": readable(note)})[1])
        txn.durable = True

    ledger.transact(commit)


def _check_reviewer(ledger: Ledger, capsule: Record, by: str) -> None:
    if capsule.erased:
        raise ApprovalError(f"Call {capsule.id} was erased, so nobody can see what they would approve.")
    # A worker may have continued the conversation without saying again whose it is.
    principal = capsule.payload.get("principal") or next(ledger.stream(capsule.stream)).payload.get("principal")
    if not capsule.facts["self_approval"] and same_person(by, principal):
        raise ApprovalError(f"Call {capsule.id} was made for {by}, and needs another person's approval.")
