"""Published claims: `envelope` records on the policy stream. A new one supersedes the last, which stays on record."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream
from grbl_runtime.guards.rules.envelope_lookup import State
from grbl_runtime.ledger import Ledger, Transaction
from grbl_runtime.values import Json


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One `envelope` record."""

    id: str
    at: float
    cause: str
    claims: tuple[dict[str, Json], ...]
    """Each with its region, system, contexts, state, bound, reasons and expiry."""
    superseded: float | None


def history(ledger: Ledger, agent: str) -> list[Snapshot]:
    """Every snapshot that was published, newest first."""
    records = list(ledger.find(tag="envelope", prefix=policy_stream(agent), newest_first=True))
    ends = [None, *(record.at for record in records)]
    return [
        Snapshot(record.id, record.at, record.facts["cause"], tuple(record.facts["claims"]), end)
        for record, end in zip(records, ends, strict=False)
    ]


def suspend(txn: Transaction, agent: str, contexts: Collection[str | None] | None, incident: str) -> None:
    """Demote the qualified claims that cover any of these contexts, or all of them, for every process at once."""
    policy = txn.read(PolicyState, policy_stream(agent))
    published = policy.envelope.get("claims", [])
    demoted = {"state": State.FRONTIER.value, "reasons": [f"Incident {incident} is open."]}
    claims = [
        claim | demoted
        if claim["state"] == State.QUALIFIED and (contexts is None or any(c in contexts for c in claim["contexts"]))
        else claim
        for claim in published
    ]
    if claims != published:
        txn.append(policy, "envelope", policy.envelope | {"cause": f"incident {incident}", "claims": claims})
