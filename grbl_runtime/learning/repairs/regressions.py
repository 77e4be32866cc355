"""The test that a repair leaves behind: its witnesses stay stopped, and its protected positives stay allowed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from grbl_runtime.errors import UsageError
from grbl_runtime.learning.incidents.episodes import find_cases
from grbl_runtime.learning.incidents.incident import Incident, ruled_calls
from grbl_runtime.learning.repairs.backtest import Backtester, with_constitution
from grbl_runtime.learning.repairs.compatibility import bearing_on
from grbl_runtime.learning.repairs.precedents import read_precedents
from grbl_runtime.learning.repairs.repair import Repair, clause_id
from grbl_runtime.learning.repairs.watch import notices
from grbl_runtime.memory import Strata
from grbl_runtime.runtime import Runtime


@dataclass(frozen=True, slots=True)
class Regression:
    repair: str
    passed: bool
    detail: str
    notices: tuple[str, ...]


def run_regression(
    runtime: Runtime, repair: Repair, enforced: Sequence[Repair], incidents: Sequence[Incident]
) -> Regression:
    """Any clause may do the stopping, so the case still holds once the repair has moved into the constitution."""
    ledger, tool, ruled = runtime.ledger, repair.tool or "", ruled_calls(incidents)
    members = bearing_on(tool, with_constitution(runtime, enforced))
    witnesses, positives = find_cases(ledger, repair.witnesses), find_cases(ledger, repair.positives)
    episodes = {case.episode.stream: case.episode for case in (*witnesses, *positives)}
    if any(limit.per != "conversation" for member in members for limit in member.limits):
        episodes |= {e.stream: e for e in read_precedents(runtime, tool, incidents).episodes}
    stoppers: dict[str, list[str]] = {}
    for id, stops in Backtester(runtime, members).stops(episodes.values(), tool).items():
        for case in stops:
            stoppers.setdefault(case.id, []).append(id)

    missed = [case for case in witnesses if case.id not in stoppers and ruled.get(case.id, True)]
    faults = [f"nothing stops the bad call {case.id} any more" for case in missed]
    for case in (case for case in positives if not ruled.get(case.id)):
        new = [id for id in stoppers.get(case.id, ()) if case.record.rules.keys().isdisjoint((id, clause_id(id)))]
        faults += [f"{id} now stops the protected call {case.id}" for id in new]
    erased = len(repair.witnesses) + len(repair.positives) - len(witnesses) - len(positives)
    detail = "; ".join(faults) or f"bad calls stopped: {len(witnesses)}, protected calls allowed: {len(positives)}"
    detail += f" ({erased} erased)" if erased else ""
    return Regression(repair.id, not faults, detail, tuple(notices(runtime, repair)))


def protect_examples(runtime: Runtime, repairs: Sequence[Repair], incidents: Sequence[Incident], by: str) -> None:
    """Keep the protected examples of each repair in force, and of no other. One that is ruled defective is let go."""
    strata, now, ruled = Strata(runtime), runtime.ledger.clock(), ruled_calls(incidents)
    wanted = {
        call: repair.id
        for repair in repairs
        if repair.clause and repair.in_force(now)
        for call in repair.positives
        if not ruled.get(call)
    }
    for example in strata.entries("example"):
        if example.status == "live" and example.value and not wanted.pop(example.about[0], None):
            strata.retire(example.id, by=by, reason=f"{example.value['repair']} no longer protects it.")
    for call, id in wanted.items():
        with suppress(UsageError):  # The call has been erased.
            strata.protect(call, by=by, repair=id)
