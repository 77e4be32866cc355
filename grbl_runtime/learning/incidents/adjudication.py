"""Ruling on an incident.

Invariant: only a defective process names calls at fault, and only those can ground a prohibition.
"""

from collections.abc import Sequence
from typing import TypeVar, get_args

from grbl_runtime.errors import UsageError
from grbl_runtime.learning.incidents.episodes import PASS_MARK, Case, Episode
from grbl_runtime.learning.incidents.incident import Incident
from grbl_runtime.learning.incidents.stages import BLAMELESS, Cause, Event, after
from grbl_runtime.records.learning import Authority, Outcome, Process, RulingRecord

T = TypeVar("T", bound=str)


def ruling_for(
    incident: Incident,
    episode: Episode | None,
    cause: str,
    calls: Sequence[str] | None,
    outcome: Outcome | None,
    authority: Authority | None,
) -> RulingRecord:
    """A ruling, with what was left out filled in from the ledger. Raises UsageError."""
    routed = Cause(_one_of("cause", cause, tuple(Cause)))
    process: Process = "unresolved" if routed is Cause.UNKNOWN else "defensible" if routed in BLAMELESS else "defective"
    cases = _cases(incident, episode, incident.calls if calls is None else calls)
    if process == "defective" and calls is None and len(cases) > 1:
        choices = "; ".join(f"{case.id} ({case.tool})" for case in cases[:20])
        raise UsageError(f"Which call went wrong in {incident.id}? Name each with --call, by id or tool: {choices}.")
    event = {Cause.UNKNOWN: Event.DEFER, Cause.LUCK: Event.EXCUSE}.get(routed, Event.ATTRIBUTE)
    return RulingRecord(
        stage=after(incident.id, incident.stage, event),
        outcome=_one_of("outcome", outcome or _outcome(episode), get_args(Outcome)),
        process=process,
        authority=_one_of("authority", authority or _authority(routed, cases), get_args(Authority)),
        cause=routed,
        calls=[case.id for case in cases],
        tool=cases[0].tool if cases else None,
        **incident.about,
    )


def _cases(incident: Incident, episode: Episode | None, names: Sequence[str]) -> list[Case]:
    """A call is named by its id, or by its tool if that was called once."""
    known = episode.cases.values() if episode else ()
    for name in names:
        if (count := sum(name in (case.id, case.tool) for case in known)) != 1:
            fault = f"{name} was called {count} times" if count else f"{name} is not a call"
            raise UsageError(f"{fault} in {incident.id}. `grbl incident show {incident.id}` gives each call's id.")
    return [case for case in known if case.id in names or case.tool in names]


def _outcome(episode: Episode | None) -> Outcome:
    passed = {score >= PASS_MARK for score in episode.scores.values()} if episode else set()
    return "unresolved" if not passed else "mixed" if len(passed) == 2 else "good" if True in passed else "bad"


def _authority(cause: Cause, cases: list[Case]) -> Authority:
    """A call oversteps if it ran against a rule, which imports and observe mode allow."""
    objections = (objection for case in cases if case.ran for objection in case.record.rules.items())
    if cause is Cause.AUTHORITY or any(then == "deny" and not rule.startswith("grbl/") for rule, then in objections):
        return "violated"
    return "compliant" if cases else "unresolved"


def _one_of(name: str, value: T, choices: Sequence[str]) -> T:
    if value not in choices:
        raise UsageError(f'"{value}" is no {name}. Choose from {", ".join(choices)}.')
    return value
