"""grbl envelope."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from grbl_runtime.cli.options import json_option, with_runtime
from grbl_runtime.cli.output import clip, echo_json, say, table, when
from grbl_runtime.errors import UsageError
from grbl_runtime.telemetry import Telemetry

if TYPE_CHECKING:
    from grbl_runtime.learning.envelope import Claim, Envelope, Snapshot
    from grbl_runtime.runtime import Runtime


@click.command()
@click.argument("region", required=False)
@click.option("--publish", "publishing", is_flag=True, help="Record the claims, so that rules read them as `envelope`.")
@click.option("--history", "past", is_flag=True, help="List the published snapshots, newest first.")
@click.option("--retired", is_flag=True, help="Include systems that are out of use.")
@with_runtime
@json_option
def envelope(runtime: Runtime, region: str | None, publishing: bool, past: bool, retired: bool, as_json: bool) -> None:
    """Report where the agent is qualified, and what to work on. Name a REGION for its evidence and measures."""
    from grbl_runtime.learning.envelope import assess, history, publish

    if sum((publishing, past, retired)) > 1 or (region and (publishing or past)):
        raise UsageError("--publish and --history are about the whole envelope. Give either one by itself.")
    if past:
        snapshots = history(runtime.ledger, runtime.name)
        return echo_json(snapshots) if as_json else _history(snapshots)
    if publishing:
        runtime.telemetry = Telemetry(runtime.name)
    report = publish(runtime) if publishing else assess(runtime, retired=retired)
    if region is not None:
        names = dict.fromkeys(claim.region for claim in report.claims)
        if region not in names:
            raise UsageError(f'{runtime.name} has no region "{region}". Its regions: {", ".join(names)}.')
        report = replace(report, claims=tuple(claim for claim in report.claims if claim.region == region))

    if as_json:
        return echo_json(report)
    _summary(report)
    for claim in report.claims:
        if region or claim.latest:
            _explain(claim)
        if region:
            _details(claim)
    if report.omitted:
        say(f"\n{report.omitted} claims about other systems are left out (see --retired).", err=True)
        if any("prompt" in claim.system for claim in report.claims):
            say("If the prompt's text varies, label it with `prompt_version`, so that evidence adds up.", err=True)
    if publishing:
        say("Published.", err=True)
    return None


def _summary(report: Envelope) -> None:
    depth: dict[str | None, int] = {None: -1}
    rows = []
    for claim in report.claims:
        depth[claim.region] = depth.get(claim.terms.parent, -1) + 1
        evidence = claim.evidence
        figures = evidence.risk, evidence.risk_bound, claim.terms.max_risk, evidence.coverage, evidence.observability
        place = "  " * depth[claim.region] + claim.region, clip(_system(claim.system), 40)
        rows.append((*place, claim.state, evidence.observations, *map(_percent, figures), claim.advice.bottleneck))
    table(["REGION", "SYSTEM", "STATE", "TASKS", "RISK", "BOUND", "LIMIT", "USEFUL", "OBSERVED", "BOTTLENECK"], rows)


def _explain(claim: Claim) -> None:
    say()
    say(f"{claim.region} ({_system(claim.system)}): {claim.state}")
    if claim.since:
        say(f"  Counted from {when(claim.since)}, when a repair became active.")
    for reason in claim.reasons:
        say(f"  {reason.text}")
    if worst := claim.evidence.worst_subgroup:
        say(f"  Worst subgroup: {worst.key} = {clip(worst.value, 60)}, risk {worst.risk:.1%} of {worst.observations}.")
    if claim.state == "qualified" and "model" not in claim.system:
        say("  No model was recorded, so a change of model would go unnoticed. Call chat.turn(model=...).")
    say(f"  Next: {claim.advice.next_step}")


def _details(claim: Claim) -> None:
    from grbl_runtime.learning.envelope import MEASURES

    say(f"  Reversed if: {claim.advice.reversal}")
    for signal in claim.advice.evidence:
        say(f"  {'Weak' if signal.weak else 'Seen'}: {signal}")
    for absent in claim.advice.absent:
        say(f"  Absent: {absent}")
    endings = ", ".join(f"{count} {ending}" for ending, count in claim.evidence.endings.items() if count)
    say(f"  Conversations: {endings or 'none'}. Test conversations: {claim.probes}.")
    say()
    rows = []
    for name, (unit, description, needs) in MEASURES.items():
        value, observations = claim.measures[name].value, claim.measures[name].observations
        shown = f"needs {needs}" if value is None else f"{value:,.0f} s" if unit == "s" else _percent(value)
        rows.append((description, observations or None, shown))
    table(["MEASURE", "OF", "VALUE"], rows)


def _history(snapshots: list[Snapshot]) -> None:
    if not snapshots:
        return say("Nothing has been published. Run `grbl envelope --publish`.", err=True)
    rows = [
        (when(s.at), s.cause, c.region, clip(_system(c.system), 40), c.state, " ".join(c.reasons))
        for s in snapshots
        for c in s.claims
    ]
    return table(["AT", "CAUSE", "REGION", "SYSTEM", "STATE", "WHY"], rows)


def _system(system: Mapping[str, str]) -> str:
    digests = ("prompt", "tools", "evaluators")
    parts = [f"{key}:{value[:6]}" if key in digests else value for key, value in system.items()]
    return " ".join(parts) or "unnamed"


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
