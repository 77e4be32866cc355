"""The envelope as OpenTelemetry gauges."""

from __future__ import annotations

from typing import TYPE_CHECKING

from grbl_runtime.guards.rules.envelope_lookup import State
from grbl_runtime.learning.envelope.allocator import Bottleneck
from grbl_runtime.learning.envelope.measures import MEASURES

if TYPE_CHECKING:
    from opentelemetry.metrics import Meter

    from grbl_runtime.learning.envelope.report import Envelope


def report_metrics(envelope: Envelope, meter: Meter) -> None:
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
            gauge(
                "bottleneck", "1", "1 for its bottleneck", int(claim.advice.bottleneck is kind), bottleneck=kind.value
            )
        for ending, count in evidence.endings.items():
            gauge("conversations", "{conversation}", "Natural conversations, by ending", count, ending=ending)
        gauge("risk", "1", "Mean severity-weighted loss", evidence.risk)
        gauge("risk_bound", "1", "Upper bound on the risk", evidence.risk_bound)
        gauge("coverage", "1", "Conversations that were useful without help", evidence.coverage)
        gauge("observability", "1", "Conversations that were observed", evidence.observability)
        gauge("subgroup_risk", "1", "Risk of the worst subgroup", worst.risk if worst else None)
        for name, (unit, description, _) in MEASURES.items():
            gauge(name, unit, description, claim.measures[name].value)
