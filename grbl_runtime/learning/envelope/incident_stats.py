"""The figures about incidents and repairs that the envelope needs."""

from collections.abc import Iterator
from typing import NamedTuple

from grbl_runtime.learning.incidents import Incidents, Stage
from grbl_runtime.learning.incidents.incident import Incident
from grbl_runtime.learning.incidents.recovery import Recovery
from grbl_runtime.learning.incidents.stages import Event
from grbl_runtime.learning.repairs import Repairs
from grbl_runtime.runtime import Runtime

TIME_TO_RECOVER = 86_400.0
"""An effect that is still unsettled this long after its incident was opened counts as not put right."""


class IncidentStats(NamedTuple):
    """An incident that a person reported, contained or upheld. One that was only mined is already in the risk."""

    incident: Incident
    recovery: Recovery
    open: bool
    """It awaits a ruling, or is contained."""
    unrepaired_since: float | None
    """When it was blamed on the agent, unless a repair for it is active."""
    recovered: bool | None

    def narrows(self, now: float, lease: float) -> bool:
        return self.open or (self.unrepaired_since is not None and now < self.unrepaired_since + lease)


class RepairStats(NamedTuple):
    """A proposed restriction. The four figures after `contexts` are zero unless it is active."""

    contexts: tuple[str, ...] | None
    inhibited: int
    valid: int
    recurrences: int
    chances: int
    mutations: int
    discoveries: int
    """The generators whose mutations found a flaw in it."""
    conflicts: bool
    activated: float | None
    """When it became active, if it is still in force, or a consolidation took its place."""


def incident_stats(runtime: Runtime) -> Iterator[IncidentStats]:
    incidents, now = Incidents(runtime), runtime.ledger.clock()
    mended = Repairs(runtime).mended()
    for incident in incidents.all():
        ruling = incident.ruling
        blamed = ruling is not None and ruling.process == "defective"
        harmed = blamed or (ruling is not None and ruling.outcome in ("bad", "mixed"))
        contained = any(hold.until > now for hold in incident.holds)
        is_open = contained or (incident.reported and incident.waiting)
        if harmed or is_open:
            recovery, recovered = incidents.recovery(incident.id), None
            if recovery.irreversible or recovery.to_recover is not None:
                recovered = not recovery.irreversible
            elif recovery.effects and now > incident.opened_at + TIME_TO_RECOVER:
                recovered = False
            unrepaired_since = ruling.at if ruling and blamed and incident.id not in mended else None
            yield IncidentStats(incident, recovery, is_open, unrepaired_since, recovered)


def repair_stats(runtime: Runtime) -> Iterator[RepairStats]:
    repairs, now = Repairs(runtime), runtime.ledger.clock()
    for repair in repairs.all():
        if test := repair.backtest:
            live = 0, 0, 0, 0
            if repair.stage is Stage.ACTIVE:
                seen = repairs.watch(repair.id)
                missed, caught = len(seen.recurrences), seen.stopped - seen.false_inhibitions
                live = round(test.false_inhibition * test.fine), test.fine, missed, missed + caught
            flaws = {result.generator for result in repair.mutations if not result.held}
            conflicts = any(gate.name == "compatibility" and not gate.passed for gate in repair.gates)
            stands = repair.in_force(now) or repair.stage is Stage.SUPERSEDED
            starts = [move.at for move in repair.history if (move.event, move.stage) == (Event.PROMOTE, Stage.ACTIVE)]
            activated = starts[-1] if starts and stands else None
            yield RepairStats(repair.contexts, *live, len(repair.mutations), len(flaws), conflicts, activated)
