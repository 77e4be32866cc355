"""grbl constitution and grbl amend: the text in force, and changing it."""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click

from grbl_runtime import Runtime
from grbl_runtime.cli.options import (
    DURATION,
    by_option,
    constitution_option,
    json_option,
    ledger_option,
    located,
    open_ledger,
    open_runtime,
    together,
    with_runtime,
)
from grbl_runtime.cli.output import echo_json, say, table, when
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution import amendments, revisions
from grbl_runtime.guards.constitution.loading import json_schema, load
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.learning.replay import Replay, replay_ledger
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import id_back

RECENT_RECORDS = 20_000

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_why_option = click.option("--why", "--reason", default="", metavar="TEXT", help="The reason, for the record.")
_trial_options = together(
    click.option("--since", type=DURATION, help="Try it on this much traffic. Default: the latest 20,000 records."),
    click.option("--dry-run", is_flag=True, help="Show the change and its effect, and stop."),
    click.option("--yes", "-y", is_flag=True, help="On a terminal, do not ask for confirmation."),
    json_option,
)


@click.group()
def constitution() -> None:
    """Publish or roll back the constitution, and show its history and schema."""


@constitution.command()
@with_runtime
@json_option
def history(runtime: Runtime, as_json: bool) -> None:
    """List every text that was started, ratified or published."""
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
@_trial_options
def publish(constitution: str, ledger: str, **options: Any) -> None:
    """Show what an edit changes on recent traffic, and put it in force.

    It binds every running process at its next call, and any that restarts with an older file. A change to protected
    text needs `grbl amend` first.
    """
    text, opened = load(constitution), open_ledger(ledger)
    _put_in_force(opened, revisions.propose(opened, text), **options)


@constitution.command()
@click.argument("revision", type=int, required=False)
@with_runtime
@by_option
@_why_option
@_trial_options
def rollback(runtime: Runtime, revision: int | None, **options: Any) -> None:
    """Publish the text before the present one again, or a REVISION from `history`.

    Protected text stays as it is. Run it again to go a step further back.
    """
    _put_in_force(runtime.ledger, revisions.propose_rollback(runtime.ledger, runtime.name, revision), **options)


@constitution.command()
def schema() -> None:
    """Print the JSON Schema, for editors."""
    echo_json(json_schema())


@click.command()
@constitution_option("The new text.", "constitution.yaml")
@ledger_option
@click.option("--why", "--reason", metavar="TEXT", help="The reason, for the record. Without it, nothing is ratified.")
@by_option
@click.option("--sign", "key", type=_FILE, help="As a steward, print a signature made with this private key.")
@click.option("--signature", "signatures", multiple=True, metavar="TEXT", help="A steward's signature. Repeat it.")
@_trial_options
def amend(
    constitution: str,
    ledger: str,
    why: str | None,
    by: str,
    since: float | None,
    dry_run: bool,
    key: Path | None,
    signatures: tuple[str, ...],
    yes: bool,
    as_json: bool,
) -> None:
    """Show a change to protected text with its effect on recorded traffic, and ratify it.

    It then binds every running process at its next call.
    """
    text, opened = load(constitution), open_ledger(ledger)
    amendment = amendments.propose(opened, text)
    aside, effect, ratified = as_json or key is not None, Replay(), False
    _describe(amendment, aside)
    if amendment.changes:
        effect = _try_on_traffic(amendment.constitution, opened, since, aside)
    if key:
        say(amendment.sign(key.read_bytes(), lambda: click.prompt("Passphrase", hide_input=True, err=True)))
        return
    if amendment.changes and not dry_run:
        if why is None:
            raise UsageError('Nothing was ratified. To ratify it, add --why "the reason".')
        _confirm("Ratify it?", yes)
        amendments.ratify(opened, amendment, by=by, why=why, signatures=signatures)
        ratified = True
        say(f"Ratified as version {amendment.version}. It binds every process at its next call.", err=aside)
    if as_json:
        report = {"changes": amendment.changes, "calls": effect.calls, "changed_verdicts": effect.changes}
        echo_json({"ratified": ratified, "version": amendment.version - (not ratified), **report})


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
    effect = _try_on_traffic(new.constitution, ledger, since, as_json)
    if published := not (dry_run or new.needless):
        _confirm("Put it in force?", yes)
        revisions.publish(ledger, new, by=by, why=why)
        what = f"Revision {new.restores} is back" if new.restores else "Published"
        say(f"{what} as revision {new.number}. It binds every process at its next call.", err=as_json)
    elif new.needless:
        say("It is published already.", err=as_json)
    if as_json:
        report = {"diff": lines, "calls": effect.calls, "changed_verdicts": effect.changes}
        echo_json({"published": published, "revision": new.number - (not published), **report})


def _describe(amendment: amendments.Amendment, aside: bool) -> None:
    if not amendment.changes:
        say(
            "The protected text is unchanged. Ordinary text needs no amendment: `grbl constitution publish` it.",
            err=aside,
        )
    for change in amendment.changes:
        say(change.part + ("  (FINAL: eternity text, or what it depends on)" if change.final else ""), err=aside)
        for line in amendments.difference(change.before, change.after):
            if not line.startswith("@@"):
                say(f"  {line}", err=aside)


def _try_on_traffic(text: Constitution, ledger: Ledger, since: float | None, aside: bool) -> Replay:
    """Replay recent traffic under the text, and print how many verdicts would change."""
    if since is None:
        id = id_back(ledger, RECENT_RECORDS)
        start = record.at if id and (record := ledger.get(id)) else 0
    else:
        start = max(time.time() - since, 0)
    if start:
        say("Replaying recorded traffic…", err=True)
    effect, period = replay_ledger(text, ledger, since=start), f" since {when(start)}" if start else ""
    say(f"Of {effect.calls:,} recorded calls{period}, {len(effect.changes):,} would get another verdict.", err=aside)
    kinds = Counter((change.tool or change.at, change.was, change.verdict) for change in effect.changes)
    for (tool, was, verdict), count in kinds.most_common():
        say(f"  {count:>6,}  {tool}: {was} -> {verdict}", err=aside)
    return effect


def _confirm(question: str, yes: bool) -> None:
    if sys.stdin.isatty() and not yes:
        click.confirm(question, abort=True, err=True)
