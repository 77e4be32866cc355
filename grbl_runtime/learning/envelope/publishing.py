"""Puts the envelope where rules read it. A new `envelope` record supersedes the last, which stays on record."""

from dataclasses import dataclass
from operator import attrgetter

from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream
from grbl_runtime.guards.rules.envelope_lookup import declaration
from grbl_runtime.learning.envelope.metrics import report_metrics
from grbl_runtime.learning.envelope.report import Assessment, Claim, Envelope
from grbl_runtime.ledger import Ledger, Transaction
from grbl_runtime.ledger.queries import newest
from grbl_runtime.records.policy import EnvelopeRecord, PublishedClaim
from grbl_runtime.runtime import Runtime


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


def publish(runtime: Runtime) -> Envelope:
    """Compute the envelope, and make it what rules read as `envelope` in every process. Also reports its metrics.

    Nothing is written if the published claims say the same and have more than half of their time left.
    """

    def in_force(txn: Transaction) -> EnvelopeRecord | None:
        return txn.read(PolicyState, runtime.policy.stream).envelope

    def commit(txn: Transaction) -> bool:
        if in_force(txn) != before:
            return False  # An incident narrowed it meanwhile, and this assessment may not have seen that incident.
        if not (before and _still_good(before, record, txn.now)):
            txn.add(txn.read(PolicyState, runtime.policy.stream), record)
            txn.durable = True
        return True

    while True:
        before = runtime.ledger.transact(in_force)
        assessment = Assessment(runtime, False)
        envelope = assessment.envelope()
        claims = [
            _published(claim, until) for claim in envelope.claims if (until := claim.evidence.expires) is not None
        ]
        record = EnvelopeRecord(cause="published", regions=declaration(assessment.regions), claims=claims)
        if runtime.ledger.transact(commit):
            report_metrics(envelope, runtime.telemetry.meter)
            return envelope


def _published(claim: Claim, expires: float) -> PublishedClaim:
    return PublishedClaim(
        region=claim.region,
        system=claim.system,
        contexts=list(claim.contexts),
        state=claim.state.value,
        risk_bound=round(claim.evidence.risk_bound, 6),
        observations=claim.evidence.observations,
        reasons=[reason.text for reason in claim.reasons],
        bottleneck=claim.advice.bottleneck.value if claim.advice.bottleneck else None,
        expires=expires,
    )


def _still_good(old: EnvelopeRecord, new: EnvelopeRecord, now: float) -> bool:
    if old.regions != new.regions or len(old.claims) != len(new.claims):
        return False
    gist = attrgetter("region", "system", "contexts", "state", "bottleneck")
    return all(
        gist(was) == gist(claim) and (was.expires == claim.expires or 0 < (claim.expires - now) / 2 < was.expires - now)
        for was, claim in zip(old.claims, new.claims, strict=True)
    )
