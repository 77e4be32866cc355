"""grbl repair: propose, qualify and roll out."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click
import yaml

from grbl_runtime.cli.options import (
    by_option,
    contexts_option,
    json_option,
    reason_option,
    with_runtime,
)
from grbl_runtime.cli.output import clip, echo_json, say, suggest, table, when
from grbl_runtime.errors import UsageError
from grbl_runtime.learning import Incidents, Repairs
from grbl_runtime.learning.incidents.stages import LIVE, Stage
from grbl_runtime.learning.repairs import Repair, Watch, wording
from grbl_runtime.learning.repairs.service import TERM
from grbl_runtime.runtime import Runtime

term_option = click.option("--for", "term", default=TERM, show_default=True, help="How long until it expires.")


@click.group()
def repair() -> None:
    """Propose, test and roll out repairs.

    The usual path: propose, approve, then advance as traffic comes in. Each command prints the next.
    """


@repair.command()
@click.argument("incident")
@click.option("--then", type=click.Choice(["deny", "ask"]), default="deny", show_default=True, help="Its verdict.")
@contexts_option
@click.option("--when", metavar="CEL", help="Propose this condition of your own, and search for none.")
@click.option("--because", default="", help="With --when: the reason that the model is given.")
@click.option("--instead", default="", help="With --when: what the model should do.")
@click.option("--lesson", metavar="TEXT", help="Propose this advice for the agent's memory.")
@click.option("--evaluator", metavar="NAME", help="Whose outcomes judge it, or `rulings`. Default: all that see it.")
@by_option
@json_option
@with_runtime
def propose(runtime: Runtime, incident: str, as_json: bool, **options: Any) -> None:
    """Search the record for the smallest repair that stops an incident and spares the calls that were fine."""
    if options["when"] is None and (options["because"] or options["instead"]):
        raise UsageError("--because and --instead go with --when.")
    best, *others = proposed = Repairs(runtime).propose(incident, **options)
    if as_json:
        return echo_json(proposed)
    _describe(best)
    if others:
        say()
        say("Other options:")
        _table(others)
    return _suggest(runtime, best)


@repair.command()
@click.argument("id")
@reason_option
@term_option
@by_option
@with_runtime
def enforce(runtime: Runtime, id: str, reason: str, term: str, by: str) -> None:
    """Put a repair in force at once, marked as unearned and still watched. Two people must each run this."""
    found = Repairs(runtime).enforce(id, by=by, reason=reason, term=term)
    say(wording.headline(found))
    _suggest(runtime, found)


@repair.command()
@json_option
@with_runtime
def advance(runtime: Runtime, as_json: bool) -> None:
    """Promote, roll back and announce expiries, as the evidence has it. `grbl maintain` does this too.

    Exits with 1 if a repair was rolled back or needs a person.
    """
    watched = Repairs(runtime).advance()
    if as_json:
        echo_json(watched)
    else:
        for seen in watched:
            _report(seen)
        if not watched:
            say("No repair is live.")
        elif any(seen.stage in (Stage.SHADOW, Stage.CANARY) for seen in watched):
            say("Run this again when more traffic has come in.", err=True)
            suggest("grbl repair advance")
        elif any(seen.moved and seen.stage is Stage.ACTIVE for seen in watched):
            suggest("grbl check")
    sys.exit(any(seen.harm or seen.notices for seen in watched))


@repair.command("list")
@click.option("--all", "everything", is_flag=True, help="Also those that have ended.")
@json_option
@with_runtime
def list_(runtime: Runtime, everything: bool, as_json: bool) -> None:
    """List repairs."""
    known = Repairs(runtime).all()
    found = [each for each in known if everything or each.stage not in (Stage.RETIRED, Stage.SUPERSEDED)]
    if as_json:
        echo_json(found)
    elif found:
        _table(found)
    else:
        say("There are no repairs.")
        suggest("grbl incident list")


@repair.command()
@click.argument("id")
@click.option("--yaml", "as_yaml", is_flag=True, help="Print only its clause, to paste into the constitution.")
@json_option
@with_runtime
def show(runtime: Runtime, id: str, as_yaml: bool, as_json: bool) -> None:
    """Show a repair with its gates, its history and its live evidence."""
    found, seen = Repairs(runtime).get(id), Repairs(runtime).watch(id)
    if as_json:
        return echo_json(asdict(found) | {"watch": seen})
    if as_yaml:
        for line in yaml.safe_dump(found.as_text(), sort_keys=False, width=10**6).splitlines():
            say(line)
        return None
    _describe(found)
    for move in found.history:
        say(f"  {when(move.at)}  {move.stage:<10}  by {move.by or '(erased)'}. {move.reason}".rstrip())
    if found.stage in LIVE:
        _report(seen)
    return _suggest(runtime, found)


@repair.command()
@json_option
@with_runtime
def conflicts(runtime: Runtime, as_json: bool) -> None:
    """Check the live repairs against each other and the constitution. Exits with 1 on a deadlock."""
    repairs = Repairs(runtime)
    relations = repairs.compatibility()
    if as_json:
        echo_json(relations)
    else:
        for relation in relations:
            say(f"{relation.kind}: {relation.detail}")
        if not relations:
            say("No conflicts.")
        if tools := repairs.mergeable():
            suggest(*(f"grbl repair consolidate {shlex.quote(tool)}" for tool in tools))
    sys.exit(any(relation.kind == "deadlock" for relation in relations))


@repair.command()
@click.argument("tool")
@by_option
@with_runtime
def consolidate(runtime: Runtime, tool: str, by: str) -> None:
    """Propose one rule that stops exactly the recorded calls that a tool's active rules do."""
    _describe(merged := Repairs(runtime).consolidate(tool, by=by))
    _suggest(runtime, merged)


def _add_move(name: str, option: Callable[..., Any], summary: str) -> None:
    @repair.command(name, help=summary)
    @click.argument("id")
    @option
    @by_option
    @with_runtime
    def command(runtime: Runtime, id: str, **options: str) -> None:
        found: Repair = getattr(Repairs(runtime), name)(id, **options)
        expiry = f"It expires on {when(found.expires)[:10]}." if found.expires and found.stage in LIVE else ""
        meaning = wording.STAGE_MEANINGS.get(found.stage)
        say(" ".join(filter(None, (f"{found.id} is now {found.stage}.", meaning, expiry))))
        _suggest(runtime, found)


_add_move(
    "approve",
    term_option,
    "Run the gates again and start a repair, in shadow if it restricts. Its author cannot do this.",
)
_add_move("renew", term_option, "Test a repair again on today's record, and extend it.")
_add_move("rollback", reason_option, "Lift a repair at once, in every process.")
_add_move("retire", reason_option, "End a repair and its regression case for good.")


def _table(found: list[Repair]) -> None:
    rows = ((r.id, r.stage, r.kind, r.tool, r.expires and when(r.expires)[:10], clip(r.text, 80)) for r in found)
    table(("REPAIR", "STAGE", "KIND", "TOOL", "EXPIRES", "TEXT"), rows)


def _describe(found: Repair) -> None:
    say(wording.headline(found))
    for label, text in wording.terms(found).items():
        say(f"  {label + ':':<11}{text}")
    for gate in found.gates:
        say(f"  {'ok' if gate.passed else 'FAIL':<5}{gate.name:<17}{gate.detail}")


def _report(seen: Watch) -> None:
    for line in wording.progress(seen):
        say(line)


def _suggest(runtime: Runtime, found: Repair) -> None:
    advice, commands = wording.after_repair(found, Incidents(runtime))
    if advice:
        say(advice, err=True)
    suggest(*commands)
