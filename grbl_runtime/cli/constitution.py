"""grbl constitution"""

from typing import Any

import click

from grbl_runtime.cli.options import (
    by_option,
    constitution_option,
    json_option,
    ledger_option,
    located,
    open_ledger,
    open_runtime,
)
from grbl_runtime.cli.output import echo_json, say, table, when
from grbl_runtime.cli.trial import confirm, trial_options, try_on_traffic
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution import amendments, revisions
from grbl_runtime.guards.constitution.loading import json_schema, load
from grbl_runtime.ledger import Ledger

_why_option = click.option("--why", "--reason", default="", metavar="TEXT", help="The reason, for the record.")


@click.group()
def constitution() -> None:
    """Publish or roll back the constitution, and show its history and schema."""


@constitution.command()
@located
@json_option
def history(constitution: str | None, ledger: str, as_json: bool) -> None:
    """List every text that was started, ratified or published."""
    runtime = open_runtime(constitution, ledger)
    found = revisions.history(runtime.ledger, runtime.name)
    if as_json:
        echo_json(found)
        return
    rows = (
        [r.number, when(r.at), r.hash[:12], r.version, _event(r), r.by, ", ".join(r.signed_by), r.why] for r in found
    )
    table(["REVISION", "TIME", "HASH", "PROTECTED VERSION", "EVENT", "BY", "SIGNED BY", "WHY"], rows)


@constitution.command()
@click.argument("old", type=int, required=False)
@click.argument("new", type=int, required=False)
@located
@json_option
def diff(old: int | None, new: int | None, constitution: str | None, ledger: str, as_json: bool) -> None:
    """Compare two revisions from `history`.

    NEW defaults to the --constitution file if that is not the latest revision, and else to the latest.
    OLD defaults to the revision before NEW.
    """
    runtime = open_runtime(constitution, ledger)
    texts = [revision.text for revision in revisions.history(runtime.ledger, runtime.name)]
    names = {}
    if constitution and runtime.policy.written.text not in texts[-1:]:
        texts.append(runtime.policy.written.text)
        names[len(texts)] = constitution
    new = len(texts) if new is None else new
    old = max(new - 1, 1) if old is None else old
    if not (0 < old <= len(texts) and 0 < new <= len(texts)):
        raise UsageError(f"Revisions run from 1 to {len(texts)}. `grbl constitution history` lists them.")
    lines = amendments.difference(texts[old - 1], texts[new - 1])
    if as_json:
        echo_json({"old": old, "new": new, "diff": lines})
        return
    for line in lines:
        say(line)
    say(f"Revision {old} to {names.get(new, new)}{'.' if lines else ': no difference.'}", err=True)


@constitution.command()
@constitution_option("The new text.", "constitution.yaml")
@ledger_option
@by_option
@_why_option
@trial_options
def publish(constitution: str, ledger: str, **options: Any) -> None:
    """Show what an edit changes on recent traffic, and put it in force.

    It binds every running process at its next call, and any that restarts with an older file. A change to protected
    text needs `grbl amend` first.
    """
    text, opened = load(constitution), open_ledger(ledger)
    _put_in_force(opened, revisions.propose(opened, text), **options)


@constitution.command()
@click.argument("revision", type=int, required=False)
@located
@by_option
@_why_option
@trial_options
def rollback(revision: int | None, constitution: str | None, ledger: str, **options: Any) -> None:
    """Publish the text before the present one again, or a REVISION from `history`.

    Protected text stays as it is. Run it again to go a step further back.
    """
    runtime = open_runtime(constitution, ledger)
    _put_in_force(runtime.ledger, revisions.propose_rollback(runtime.ledger, runtime.name, revision), **options)


@constitution.command()
def schema() -> None:
    """Print the JSON Schema, for editors."""
    echo_json(json_schema())


def _event(revision: revisions.Revision) -> str:
    return f"{revision.event} to {revision.restores}" if revision.restores else revision.event


def _put_in_force(
    ledger: Ledger,
    new: revisions.Publication,
    by: str,
    why: str,
    since: float | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    lines = amendments.difference(new.replaces.text, new.constitution.text)
    for line in lines or ["The text is the same as the latest revision."]:
        say(line, err=as_json)
    effect = try_on_traffic(new.constitution, ledger, since, as_json)
    if published := not (dry_run or new.needless):
        confirm("Put it in force?", yes)
        revisions.publish(ledger, new, by=by, why=why)
        what = f"Revision {new.restores} is back" if new.restores else "Published"
        say(f"{what} as revision {new.number}. It binds every process at its next call.", err=as_json)
    elif new.needless:
        say("It is published already.", err=as_json)
    if as_json:
        report = {"diff": lines, "calls": effect.calls, "changed_verdicts": effect.changes}
        echo_json({"published": published, "revision": new.number - (not published), **report})
