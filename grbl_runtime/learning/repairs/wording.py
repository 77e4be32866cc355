"""Incidents and repairs in words, and what to do next. The commands and the console both say these."""

import shlex
from typing import NamedTuple

from grbl_runtime.learning.incidents import Incident, Incidents, Stage
from grbl_runtime.learning.incidents.stages import LIVE, Event
from grbl_runtime.learning.repairs.bundles import Bundle
from grbl_runtime.learning.repairs.repair import Kind, Repair, clause_id
from grbl_runtime.learning.repairs.watch import Watch

STAGE_MEANINGS = {
    Stage.SHADOW: "Its objections are recorded and not enforced.",
    Stage.CANARY: "It is enforced in half of the conversations.",
    Stage.SUSPENDED: "It is lifted in every process.",
}
APPROVABLE = (Stage.CHALLENGED, Stage.SUSPENDED)
CORRECTION_LABELS = {
    "adjudicator": "Corrected in the ruling",
    "conversation": "What the agent then did instead",
    "repair": "A guess that the repair would allow",
}


class NextStep(NamedTuple):
    advice: str = ""
    commands: tuple[str, ...] = ()
    """Alternatives."""


def headline(repair: Repair) -> str:
    subject = f"({repair.destination})" if repair.kind is Kind.HAND_OFF else f"on {repair.tool or 'any tool'}"
    scope = f" in {', '.join(repair.contexts)}" if repair.contexts else ""
    stage = f"{repair.stage} (unearned)" if repair.unearned else repair.stage
    return f"{repair.id} is {stage}: a {repair.kind} {subject}{scope}, for {repair.incident}."


def terms(repair: Repair) -> dict[str, str]:
    """What the repair does and why, under short labels."""
    verdict = f"{repair.clause['then']} when" if repair.clause and "when" in repair.clause else "text"
    parts = {verdict: repair.text, "because": repair.because, "instead": repair.instead}
    parts["replaces"] = ", ".join(repair.replaces)
    parts["judged by"] = repair.judged_by or ("all evaluators" if repair.clause else "")
    return {label: text for label, text in parts.items() if text}


def progress(seen: Watch) -> list[str]:
    """What live traffic has shown."""
    if seen.moved:
        lines = [f"{seen.repair} is now {seen.stage}. {seen.moved} {STAGE_MEANINGS.get(seen.stage, '')}".rstrip()]
    elif seen.stage is Stage.ACTIVE:
        counts = f"Stopped: {seen.stopped}, wrongly: {seen.false_inhibitions}."
        lines = [f"{seen.repair} is active. {counts} Recurrences: {', '.join(seen.recurrences) or 'none'}."]
    else:
        evidence = f"evidence {seen.evidence:.3g} of the {seen.needed:g} needed"
        lines = [f"{seen.repair} is in {seen.stage}. It objected in {seen.flagged} conversations: {evidence}."]
        if seen.unheard:
            why = "since they come from so few principals"
            lines.append(f"{seen.unheard} of them do not count, {why}. Rulings on them do.")
    if seen.harm and not seen.moved:
        lines += [f"{seen.harm} `grbl repair advance` will roll it back."]
    return lines + [f"{seen.repair}: {notice}" for notice in seen.notices]


def after_repair(repair: Repair, incidents: Incidents) -> NextStep:
    asked = [each.id for each in incidents.all() if each.waiting and each.rule == clause_id(repair.id)]
    if repair.history[-1].event is Event.ENDORSE:
        return NextStep("A second person must agree.", (f"grbl repair enforce {repair.id} --why REASON",))
    if asked and (repair.rivals or repair.guess or repair.stage in LIVE):
        why = "Rulings will judge it" if repair.stage in LIVE else "The record does not settle which rule is right"
        advice = f"{why}. Was the call defective (process) or sound (luck) in each of {', '.join(asked)}?"
        then = "grbl repair advance" if repair.stage in LIVE else f"grbl repair propose {repair.incident}"
        ruling = f"grbl incident show {asked[0]}", f"grbl incident adjudicate {asked[0]} --cause CAUSE"
        return NextStep(advice, (*ruling, then))
    if repair.stage in APPROVABLE:
        advice = f"It needs the approval of someone other than {repair.author or 'its author'}."
        return NextStep(advice, (f"grbl repair approve {repair.id}",))
    if repair.stage in (Stage.SHADOW, Stage.CANARY) or (repair.kind, repair.stage) == (Kind.TEST, Stage.PROPOSED):
        return NextStep(commands=("grbl repair advance",))
    if repair.stage is not Stage.PROPOSED:
        return NextStep()
    if repair.guess or repair.rivals:
        condition = shlex.quote(repair.text) if repair.clause and "when" in repair.clause else "CONDITION"
        advice = "Rule on more failures and propose again, or put your own word behind a condition."
        return NextStep(advice, ("grbl incident mine", f"grbl repair propose {repair.incident} --when {condition}"))
    if asked:
        advice = f"It stops calls that ended well. Were they lucky, or valid? See {', '.join(asked)}."
        adjudicate = f"grbl incident adjudicate {' '.join(asked)} --cause"
        return NextStep(advice, (f"{adjudicate} process", f"{adjudicate} luck"))
    return NextStep(commands=(f"grbl repair propose {repair.incident} --when CONDITION",))


def after_incident(bundle: Bundle, incidents: Incidents) -> NextStep:
    found = bundle.incident
    if bundle.repair and not found.waiting:
        return NextStep(commands=(f"grbl repair show {bundle.repair.id}",))
    if not (found.waiting or found.stage is Stage.ATTRIBUTED):
        return NextStep()
    tools = () if found.holds else incidents.suspect_tools(found.id)
    containments = (f"grbl incident contain {found.id} --tool {shlex.quote(tool)}" for tool in tools)
    return NextStep(commands=(next_command(found), *containments))


def next_command(found: Incident) -> str:
    """The command that moves an open incident on."""
    if not found.waiting:
        return f"grbl repair propose {found.id}"
    return f"grbl incident adjudicate {found.id} --cause process" + (" --call CALL" if len(found.calls) > 1 else "")
