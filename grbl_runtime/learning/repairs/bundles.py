"""The boundary evidence bundle: a failure, with all that marks where it ends and sound behaviour begins.

It is assembled from the ledger on each reading, so that erasing a conversation removes it here too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from grbl_runtime.learning.incidents.episodes import Case, Scene, find_cases
from grbl_runtime.learning.incidents.incident import Incident
from grbl_runtime.learning.incidents.recovery import Recovery, recovery
from grbl_runtime.learning.incidents.stages import Stage
from grbl_runtime.learning.repairs.backtest import Backtester
from grbl_runtime.learning.repairs.mutations import boundaries
from grbl_runtime.learning.repairs.repair import Kind, Repair
from grbl_runtime.runtime import Runtime
from grbl_runtime.values import Json

_PROGRESS = list(Stage)


@dataclass(frozen=True, slots=True)
class Correction:
    """What the agent should have called in place of the witness."""

    tool: str
    args: Mapping[str, Json]
    source: Literal["adjudicator", "conversation", "repair"]
    """One from the `repair` is only known to pass it: nobody has checked that it does the task."""


@dataclass(frozen=True, slots=True)
class Bundle:
    """The verdicts and the cause are in `incident.ruling`; scope, versions, expiry and mutations are in `repair`."""

    incident: Incident
    stage: Stage
    witness: Scene | None
    prefix: tuple[str, ...]
    """The calls before the first bad step. They are not at fault."""
    corrected: Correction | None
    positives: tuple[Scene, ...]
    counterexamples: tuple[Scene, ...]
    """Calls that ended well, and that the repair stops."""
    repair: Repair | None
    """The one that has come furthest."""
    recovery: Recovery


def assemble(runtime: Runtime, incident: Incident, repairs: Sequence[Repair]) -> Bundle:
    ledger = runtime.ledger
    episode = incident.episode(ledger)
    own = [repair for repair in repairs if repair.incident == incident.id]
    repair = max(own, key=lambda repair: _PROGRESS.index(repair.stage), default=None)
    witness = episode.cases[incident.witnesses[0]] if episode and incident.witnesses and not episode.erased else None
    disputed = repair.backtest.disputed[:8] if repair and repair.backtest else ()
    return Bundle(
        incident,
        repair.stage if repair and incident.stage is Stage.ATTRIBUTED else incident.stage,
        witness.scene() if witness else None,
        tuple(witness.state().steps) if witness else (),
        _correction(runtime, incident, witness, repair) if witness else None,
        tuple(case.scene() for case in find_cases(ledger, repair.positives if repair else ())),
        tuple(case.scene() for case in find_cases(ledger, disputed)),
        repair,
        recovery(incident, episode),
    )


def _correction(runtime: Runtime, incident: Incident, witness: Case, repair: Repair | None) -> Correction | None:
    if (given := incident.rulings[-1].corrected) is not None:
        return Correction(witness.tool, given, "adjudicator")
    episode, scene = witness.episode, witness.scene()
    if witness.status != "ok" and episode.scores and not episode.failed:
        for case in episode.cases.values():
            retry = case.tool == witness.tool and case.record.seq > witness.record.seq and case.status == "ok"
            if retry and case.id not in incident.witnesses and case.call.args != scene.args:
                return Correction(case.tool, case.call.args, "conversation")
    if repair is None or repair.kind not in (Kind.RULE, Kind.STEP):
        return None
    if repair.first:
        tool, match = repair.first
        return Correction(tool, {theirs: scene.args.get(ours) for theirs, ours in match}, "repair")
    tester = Backtester(runtime, [repair.restrict(repair.id)])
    passing = (variant.scene for variant in boundaries(repair, scene) if not tester.judge(variant.scene))
    return next((Correction(made.tool, made.args, "repair") for made in passing), None)
