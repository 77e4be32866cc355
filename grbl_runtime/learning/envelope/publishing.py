"""Puts the envelope where rules read it. A new `envelope` record supersedes the last, which stays on record."""

from dataclasses import dataclass
from operator import attrgetter

from opentelemetry.metrics import Meter

from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream
from grbl_runtime.guards.rules.envelope_lookup import State, declaration
from grbl_runtime.learning.envelope.allocator import Bottleneck
from grbl_runtime.learning.envelope.measures import MEASURES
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
    return [Snapshot(r.id, r.at, r.cause, tuple(r.claims), end) for r, end in zip(records, ends, strict=False)]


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
        claims = [_published(claim, until) for claim in envelope.claims if (until := claim.evidence.expires)]
        record = EnvelopeRecord(cause="published", regions=declaration(assessment.regions), claims=claims)
        if runtime.ledger.transact(commit):
            _report_metrics(envelope, runtime.telemetry.meter)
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
        gist(was) == gist(claim) and min(claim.expires, (now + claim.expires) / 2) <= was.expires <= claim.expires
        for was, claim in zip(old.claims, new.claims, strict=True)
    )


def _report_metrics(envelope: Envelope, meter: Meter) -> None:
    """Set `grbl.envelope.*` for each region's latest system. A figure that is absent is not sent.

    The system is no attribute, so that a superseded claim leaves no series behind that still says qualified.
    """

    def gauge(name: str, unit: str, description: str, value: float | None, **more: str) -> None:
        if value is not None:
            labels = {"gen_ai.agent.name": envelope.agent, "grbl.region": claim.region}
            labels |= {f"grbl.{key}": label for key, label in more.items()}
            meter.create_gauge(f"grbl.envelope.{name}", unit, description).set(value, labels)

    for claim in (claim for claim in envelope.claims if claim.latest):
        evidence, worst = claim.evidence, claim.evidence.worst_subgroup
        for state in State:
            gauge("state", "1", "1 for the region's state", int(claim.state is state), state=state.value)
        for kind in Bottleneck:
            holds = int(claim.advice.bottleneck is kind)
            gauge("bottleneck", "1", "1 for its bottleneck", holds, bottleneck=kind.value)
        for ending, count in evidence.endings.items():
            gauge("conversations", "{conversation}", "Natural conversations, by ending", count, ending=ending)
        gauge("risk", "1", "Mean severity-weighted loss", evidence.risk)
        gauge("risk_bound", "1", "Upper bound on the risk", evidence.risk_bound)
        gauge("coverage", "1", "Conversations that were useful without help", evidence.coverage)
        gauge("observability", "1", "Conversations that were observed", evidence.observability)
        gauge("subgroup_risk", "1", "Risk of the worst subgroup", worst.risk if worst else None)
        for name, (unit, description, _) in MEASURES.items():
            gauge(name, unit, description, claim.measures[name].value)
