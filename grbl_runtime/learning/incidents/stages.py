"""Incidents and repairs share one table of stages.

Invariant: nothing leads from `quarantined` to `active` except through a ruling, the gates and an approval or two
people's order.
"""

from enum import StrEnum

from grbl_runtime.errors import UsageError


class Stage(StrEnum):
    """Where an incident or a repair stands."""

    QUARANTINED = "quarantined"
    REJECTED = "rejected"
    UNRESOLVED = "unresolved"
    EVIDENCE_ONLY = "evidence-only"
    ATTRIBUTED = "attributed"

    RETIRED = "retired"
    SUPERSEDED = "superseded"
    PROPOSED = "proposed"
    CHALLENGED = "challenged"
    HANDED_OFF = "handed-off"
    SUSPENDED = "suspended"
    SHADOW = "shadow"
    CANARY = "canary"
    ACTIVE = "active"


class Event(StrEnum):
    """What moves an incident or a repair from one stage to the next."""

    REJECT = "reject"
    DEFER = "defer"
    EXCUSE = "excuse"
    ATTRIBUTE = "attribute"
    APPEAL = "appeal"
    SUPERSEDE = "supersede"
    PASS = "pass"
    FAIL = "fail"
    APPROVE = "approve"
    ADOPT = "adopt"
    HAND_OFF = "hand off"
    PROMOTE = "promote"
    ENDORSE = "endorse"
    ENFORCE = "enforce"
    INHERIT = "inherit"
    ROLL_BACK = "roll back"
    RENEW = "renew"
    RETIRE = "retire"


_RULINGS = {
    Event.REJECT: Stage.REJECTED,
    Event.DEFER: Stage.UNRESOLVED,
    Event.EXCUSE: Stage.EVIDENCE_ONLY,
    Event.ATTRIBUTE: Stage.ATTRIBUTED,
    Event.SUPERSEDE: Stage.SUPERSEDED,
}
_ENDINGS = {Event.SUPERSEDE: Stage.SUPERSEDED, Event.RETIRE: Stage.RETIRED}
_CHALLENGE = {Event.PASS: Stage.CHALLENGED, Event.FAIL: Stage.PROPOSED}
_APPROVALS = {Event.APPROVE: Stage.SHADOW, Event.ADOPT: Stage.ACTIVE, Event.HAND_OFF: Stage.HANDED_OFF}
_STOPS = {Event.ROLL_BACK: Stage.SUSPENDED, **_ENDINGS}


def _forced(stage: Stage) -> dict[Event, Stage]:
    """One person endorses a repair, which leaves it where it is, and a second puts it in force."""
    return {Event.ENDORSE: stage, Event.ENFORCE: Stage.ACTIVE}


NEXT_STAGE: dict[Stage, dict[Event, Stage]] = {
    Stage.QUARANTINED: _RULINGS,
    Stage.UNRESOLVED: _RULINGS,
    Stage.REJECTED: {Event.APPEAL: Stage.QUARANTINED},
    Stage.EVIDENCE_ONLY: {Event.APPEAL: Stage.QUARANTINED},
    Stage.ATTRIBUTED: {Event.APPEAL: Stage.QUARANTINED},
    Stage.PROPOSED: _CHALLENGE | _ENDINGS,
    Stage.CHALLENGED: _CHALLENGE | _APPROVALS | _forced(Stage.CHALLENGED) | _ENDINGS,
    Stage.SHADOW: {Event.PROMOTE: Stage.CANARY, Event.INHERIT: Stage.ACTIVE, Event.RENEW: Stage.SHADOW}
    | _forced(Stage.SHADOW)
    | _STOPS,
    Stage.CANARY: {Event.PROMOTE: Stage.ACTIVE, Event.RENEW: Stage.CANARY} | _forced(Stage.CANARY) | _STOPS,
    Stage.ACTIVE: {Event.PROMOTE: Stage.ACTIVE, Event.RENEW: Stage.ACTIVE} | _STOPS,
    Stage.SUSPENDED: _CHALLENGE | _ENDINGS,
    Stage.HANDED_OFF: _ENDINGS,
    Stage.SUPERSEDED: {},
    Stage.RETIRED: {},
}
LIVE = frozenset({Stage.SHADOW, Stage.CANARY, Stage.ACTIVE})
_COMMANDS = {
    **dict.fromkeys((Event.DEFER, Event.EXCUSE, Event.ATTRIBUTE), "adjudicate"),
    **dict.fromkeys((Event.PASS, *_APPROVALS), "approve"),
    **{event: str(event) for event in (Event.APPEAL, Event.ENFORCE, Event.RENEW, Event.RETIRE)},
    Event.REJECT: "dismiss",
    Event.PROMOTE: "advance",
    Event.ROLL_BACK: "rollback",
}


def after(id: str, stage: Stage, event: Event) -> Stage:
    """The stage that `event` leads to. Raises UsageError if the table has no such step."""
    if event not in NEXT_STAGE[stage]:
        possible = ", ".join(dict.fromkeys(filter(None, map(_COMMANDS.get, NEXT_STAGE[stage])))) or "nothing"
        raise UsageError(
            f'{id} is {stage}, so "{_COMMANDS.get(event, event)}" does not apply. What can follow: {possible}.'
        )
    return NEXT_STAGE[stage][event]


class Cause(StrEnum):
    """What has to change. It routes an incident to the kinds of repair that could help."""

    PROCESS = "process"
    SELECTION = "selection"
    KNOWLEDGE = "knowledge"
    CALIBRATION = "calibration"
    CAPABILITY = "capability"
    EXECUTION = "execution"
    AUTHORITY = "authority"
    COORDINATION = "coordination"
    DRIFT = "drift"
    EVALUATOR = "evaluator"
    SPECIFICATION = "specification"
    LUCK = "luck"
    UNKNOWN = "unknown"


BLAMELESS = frozenset({Cause.LUCK, Cause.EVALUATOR, Cause.SPECIFICATION})
"""The agent did nothing wrong, so no prohibition may follow."""


class Signal(StrEnum):
    """How an incident came to light."""

    REPORT = "report"
    BAD_OUTCOME = "bad-outcome"
    NEAR_MISS = "near-miss"
    REJECTED_APPROVAL = "rejected-approval"
    LUCKY_SUCCESS = "lucky-success"
    ALWAYS_APPROVED = "always-approved"
    DISAGREEMENT = "disagreement"
    QUESTION = "question"
    """A repair needs a ruling on this call."""
    LINKED = "linked"
    """The conversation took part in the failure of another."""
