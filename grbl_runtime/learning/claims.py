"""Published claims: `envelope` records on the policy stream. A new one supersedes the last, which stays on record."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream
from grbl_runtime.guards.rules.envelope_lookup import State
from grbl_runtime.ledger import Ledger, Transaction
from grbl_runtime.ledger.queries import newest
from grbl_runtime.records.policy import EnvelopeRecord, PublishedClaim


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One `envelope` record."""

    id: str
    at: float
    cause: str
    claims: tuple[PublishedClaim, ...]
    superseded: float | None


def history(ledger: Ledger, agent: str) -> list[Snapshot]:
    """Every snapshot that was published, newest first."""
    records = list(newest(ledger, EnvelopeRecord, prefix=policy_stream(agent), tags=["envelope"]))
    ends = [None, *(record.at for record in records)]
    return [
        Snapshot(record.id, record.at, record.cause, tuple(record.claims), end)
        for record, end in zip(records, ends, strict=False)
    ]


def suspend(txn: Transaction, agent: str, contexts: Collection[str | None] | None, incident: str) -> None:
    """Demote the qualified claims that cover any of these contexts, or all of them, for every process at once."""
    policy = txn.read(PolicyState, policy_stream(agent))
    if (published := policy.envelope) is None:
        return
    claims = [
        replace(claim, state=State.FRONTIER.value, reasons=[f"Incident {incident} is open."])
        if claim.state == State.QUALIFIED and (contexts is None or any(c in contexts for c in claim.contexts))
        else claim
        for claim in published.claims
    ]
    if claims != published.claims:
        txn.add(policy, published.replace(cause=f"incident {incident}", claims=claims))
