"""grbl incident: open, mine, contain and adjudicate."""

import json
from collections import Counter
from datetime import timedelta
from typing import Any, get_args

import click

from grbl_runtime.cli.options import by_option, contexts_option, json_option, reason_option, with_runtime
from grbl_runtime.cli.output import clip, echo_json, json_text, say, suggest, table, when
from grbl_runtime.errors import UsageError
from grbl_runtime.learning import Incidents, Repairs
from grbl_runtime.learning.incidents import Cause, Incident, Stage
from grbl_runtime.learning.incidents.containment import check_hold, unknown_names
from grbl_runtime.learning.incidents.service import SETTLEMENTS
from grbl_runtime.learning.incidents.stages import LIVE
from grbl_runtime.learning.repairs import wording
from grbl_runtime.learning.repairs.repair import clause_id
from grbl_runtime.learning.repairs.watch import overturned
from grbl_runtime.records.learning import Authority, Outcome
from grbl_runtime.runtime import Runtime


def _arguments(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The corrected arguments are not JSON: {error}.") from None


@click.group()
def incident() -> None:
    """Find, contain and rule on incidents.

    The usual path: open, adjudicate, then `grbl repair propose`. Each command prints the next.
    """


@incident.command("open")
@click.argument("about", metavar="[CALL|CONVERSATION]", required=False)
@click.option("--summary", "-m", default="", help="What went wrong.")
@by_option
@with_runtime
def open_(runtime: Runtime, about: str | None, summary: str, by: str) -> None:
    """Open an incident about a call or a conversation."""
    _show(runtime, Incidents(runtime).open(about, by=by, summary=summary).id)


@incident.command()
@json_option
@with_runtime
def mine(runtime: Runtime, as_json: bool) -> None:
    """Search the ledger for failures, near misses and doubtful approvals, and open incidents."""
    incidents = Incidents(runtime)
    mined = incidents.mine()
    if as_json:
        return echo_json(mined)
    opened = [found for found in incidents.all() if found.id in mined.opened]
    if opened:
        _table(opened)
    say(f"Opened {len(opened)}.")
    for cluster, count in Counter(mined.waiting).most_common(10):
        say(f'{count} more in the cluster "{cluster}" will open as these are ruled on.')
    if waiting := opened or [found for found in incidents.all() if found.waiting]:
        suggest(f"grbl incident show {waiting[0].id}")
    return None


@incident.command("list")
@click.option("--all", "everything", is_flag=True, help="Also those that need nothing more.")
@json_option
@with_runtime
def list_(runtime: Runtime, everything: bool, as_json: bool) -> None:
    """List the incidents that wait for a ruling, or for a repair to become active."""
    repairs = Repairs(runtime)
    done = {*repairs.mended(), *(each.incident for each in repairs.all() if each.stage is Stage.HANDED_OFF)}
    found = [
        each
        for each in Incidents(runtime).all()
        if everything or each.waiting or (each.stage is Stage.ATTRIBUTED and each.id not in done)
    ]
    if as_json:
        echo_json(found)
    elif found:
        _table(found)
    else:
        say("No incident is open.")
        suggest("grbl incident mine")


@incident.command()
@click.argument("id")
@json_option
@with_runtime
def show(runtime: Runtime, id: str, as_json: bool) -> None:
    """Show an incident's evidence."""
    if as_json:
        echo_json(Repairs(runtime).bundle(id))
    else:
        _show(runtime, id)


@incident.command()
@click.argument("id", required=False)
@click.option("--tool", help="A name or a glob. Default: the incident's tool.")
@click.option("--when", "condition", metavar="CEL", default="true", help="Only the calls that meet this condition.")
@contexts_option
@click.option("--for", "lease", default="24h", show_default=True, help="How long it lasts, up to 30d.")
@by_option
@with_runtime
def contain(
    runtime: Runtime, id: str | None, tool: str | None, condition: str, contexts: tuple[str, ...], lease: str, by: str
) -> None:
    """Hold calls for approval, at once and in every process. With no ID, open an incident too."""
    incidents = Incidents(runtime)
    if id is None:
        if tool is None:
            raise UsageError("Name an incident, or the tool to hold with --tool.")
        check_hold(runtime, tool, condition, lease)
        id = incidents.open(by=by, summary=f"{tool} was contained.").id
    held = incidents.contain(id, by=by, tool=tool, when=condition, contexts=contexts, lease=lease)
    scope = (f" when {condition}" if condition != "true" else "") + (f" in {', '.join(contexts)}" if contexts else "")
    found = incidents.get(id)
    say(f"{found.id}: calls of {held.tool}{scope} wait for approval until {when(held.until)}.")
    for name in unknown_names(runtime, held.tool, contexts) if tool or contexts else ():
        say(f'Warning: no recent call matches "{name}". Check the spelling.', err=True)
    suggest(
        wording.next_command(found) if found.conversation else "grbl incident open CALL",
        f"grbl incident release {found.id}",
    )


@incident.command()
@click.argument("id")
@by_option
@with_runtime
def release(runtime: Runtime, id: str, by: str) -> None:
    """End an incident's containment early."""
    ended = Incidents(runtime).release(id, by=by)
    say(f"Released {', '.join(held.tool for held in ended)}." if ended else "Nothing was being held.")


@incident.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--cause", type=click.Choice([str(cause) for cause in Cause]), required=True, help="What must change.")
@click.option(
    "--call", "calls", metavar="CALL", multiple=True, help="A call at fault, by id or tool. Default: the only one."
)
@click.option("--omission", is_flag=True, help="No call was wrong: one was missing.")
@click.option(
    "--corrected", type=_arguments, metavar="JSON", help="The arguments that the first bad call should have had."
)
@click.option("--outcome", type=click.Choice(get_args(Outcome)), help="Default: as scored.")
@click.option("--authority", type=click.Choice(get_args(Authority)), help="Default: as recorded.")
@click.option("--note", "-m", default="", help="Your reasoning.")
@by_option
@with_runtime
def adjudicate(runtime: Runtime, ids: tuple[str, ...], calls: tuple[str, ...], omission: bool, **ruling: Any) -> None:
    """Rule on the cause.

    Judge each call by what was known when it was made, not by how things ended.

    The causes luck, evaluator and specification clear the agent, and lead to no prohibition.
    """
    if calls and omission:
        raise UsageError("Give either --call or --omission.")
    if len(ids) > 1 and ruling["corrected"] is not None:
        raise UsageError("--corrected is about one incident. Adjudicate these one at a time.")
    incidents = Incidents(runtime)
    for id in dict.fromkeys([incidents.get(id).id for id in ids]):
        ruled = incidents.adjudicate(id, calls=() if omission else calls or None, **ruling)
        say(f"{ruled.id} is {ruled.stage}. {_verdicts(ruled)}")
    _after_ruling(runtime, ruled)


@incident.command()
@click.argument("id")
@click.argument("corrected", type=_arguments, metavar="JSON")
@by_option
@with_runtime
def correct(runtime: Runtime, id: str, corrected: Any, by: str) -> None:
    """Add to a ruling the arguments that the first bad call should have had."""
    incidents = Incidents(runtime)
    incidents.correct(id, corrected, by=by)
    say(f"{incidents.get(id).id} has its corrected call.")
    suggest("grbl export training")


@incident.command()
@click.argument("id")
@click.argument("about")
@click.option("--agent", metavar="NAME", help="The agent whose call or conversation it is. Default: this one.")
@by_option
@with_runtime
def link(runtime: Runtime, id: str, about: str, agent: str | None, by: str) -> None:
    """Add a call or a conversation, of any agent on the ledger, that took part in the same failure."""
    found = Incidents(runtime).link(id, about, by=by, agent=agent)
    say(f"{found.id} is part of one failure with {', '.join(found.linked)}.")


@incident.command()
@click.argument("id")
@click.argument("call")
@click.argument("how", type=click.Choice(SETTLEMENTS))
@click.option("--note", "-m", default="", help="What was done, or what remains.")
@by_option
@with_runtime
def settle(runtime: Runtime, id: str, call: str, how: Any, note: str, by: str) -> None:
    """Record what became of an effect that ran."""
    incidents = Incidents(runtime)
    incidents.settle(id, call, how, by=by, note=note)
    left = [effect.call for effect in incidents.recovery(id).effects if not effect.settled]
    say(f"Effects left to settle: {len(left)}.")
    if left:
        suggest(f"grbl incident settle {id} {left[0]} {how}")


@incident.command()
@click.argument("id")
@reason_option
@click.option("--duplicate-of", metavar="ID", help="The incident that supersedes it.")
@by_option
@with_runtime
def dismiss(runtime: Runtime, id: str, reason: str, duplicate_of: str | None, by: str) -> None:
    """Close an incident that is fabricated, irrelevant or a duplicate."""
    Incidents(runtime).dismiss(id, by=by, reason=reason, duplicate_of=duplicate_of)
    found = Incidents(runtime).get(id)
    say(f"{found.id} is {found.stage}.")
    _after_ruling(runtime, found)


@incident.command()
@click.argument("id")
@reason_option
@by_option
@with_runtime
def appeal(runtime: Runtime, id: str, reason: str, by: str) -> None:
    """Ask for a new ruling by someone else. The old one stays on the record."""
    incidents = Incidents(runtime)
    incidents.appeal(id, by=by, reason=reason)
    found = incidents.get(id)
    say(f"{found.id} waits for a new ruling, by someone other than who gave the last.")
    suggest(wording.next_command(found))


def _after_ruling(runtime: Runtime, found: Incident) -> None:
    repairs = Repairs(runtime)
    known = repairs.all()
    doubted = next((repair for repair in known if clause_id(repair.id) == found.rule), None)
    if fallen := [r.id for r in known if r.incident == found.id and r.stage in LIVE and overturned(r, found)]:
        say(f"{', '.join(fallen)} rests on the old ruling, and stands until the next command rolls it back.")
        suggest("grbl repair advance")
    elif mender := repairs.mended().get(found.id):
        say(f"{mender} is active, and answers it.")
    elif doubted and found.witnesses:
        suggest("grbl repair advance" if doubted.stage in LIVE else f"grbl repair propose {doubted.incident}")
    elif found.stage is Stage.ATTRIBUTED:
        suggest(wording.next_command(found))
    elif any(held.until > runtime.ledger.clock() for held in found.holds):
        say("Its containment is still running.")
        suggest(f"grbl incident release {found.id}")


def _verdicts(found: Incident) -> str:
    ruling = found.rulings[-1]
    return f"Outcome {ruling.outcome}, process {ruling.process}, authority {ruling.authority}; cause: {ruling.cause}."


def _table(found: list[Incident]) -> None:
    rows = ((i.id, i.stage, when(i.happened_at), i.cluster, clip(i.summary, 50)) for i in found)
    table(("INCIDENT", "STAGE", "HAPPENED", "CLUSTER", "SUMMARY"), rows)


def _call(tool: str, args: object) -> str:
    return clip(f"{tool} {json_text(args)}", 110)


def _show(runtime: Runtime, id: str) -> None:
    incidents, bundle = Incidents(runtime), Repairs(runtime).bundle(id)
    scenes = incidents.scenes(id)
    found, recovery = bundle.incident, bundle.recovery
    say(f"{found.id} is {bundle.stage} ({found.cluster}). {found.summary}".rstrip())
    effects = {effect.call: effect for effect in recovery.effects}
    for scene in scenes:
        mark = "bad" if scene.id in found.witnesses else "?" if scene.id in found.calls and found.waiting else ""
        ran = f"  [ran: {e.status}, {e.settled or 'not settled'}]" if (e := effects.get(scene.id)) else ""
        say(f"{mark:>5} {scene.id} {_call(scene.tool, scene.args)}{ran}")
    if found.conversation and not scenes:
        say("Its conversation has no calls, or was erased.")
    for ruling in found.rulings:
        say(f"Ruling by {ruling.by or '(erased)'}, {when(ruling.at)}: {ruling.cause}. {ruling.note}".rstrip())
    if found.ruling:
        say(_verdicts(found))
    if found.linked:
        say(f"Part of one failure with {', '.join(found.linked)}.")
    for note in (note for note in found.notes if note.kind != "link"):
        say(f"Note ({note.kind}) by {note.by or '(erased)'}, {when(note.at)}: {note.text}")
    for held in found.holds:
        say(f"Containment of {held.tool}: from {when(held.at)} to {when(held.until)}.")
    if better := bundle.corrected:
        say(f"{wording.CORRECTION_LABELS[better.source]}: {_call(better.tool, better.args)}")
    for title, examples in (("Similar", bundle.positives), ("Would stop", bundle.counterexamples)):
        for scene in examples[:3]:
            say(f"{title}: {scene.id} {_call(scene.tool, scene.args)}")
    times = {"detect": recovery.to_detect, "contain": recovery.to_contain, "recover": recovery.to_recover}
    say("Time " + ", ".join(f"to {n}: {timedelta(seconds=round(t))}" for n, t in times.items() if t is not None) + ".")
    suggest(*wording.after_incident(bundle, incidents).commands)
