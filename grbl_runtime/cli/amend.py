"""grbl amend"""

import sys
import time
from collections import Counter
from pathlib import Path

import click

from grbl_runtime.cli.options import DURATION, by_option, constitution_option, json_option, ledger_option, open_ledger
from grbl_runtime.cli.output import echo_json, say, when
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution import amendments
from grbl_runtime.guards.constitution.loading import load
from grbl_runtime.learning.replay import Replay, replay_ledger
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import id_back

RECENT_RECORDS = 20_000
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@constitution_option("The new text.", "constitution.yaml")
@ledger_option
@click.option("--why", "--reason", metavar="TEXT", help="The reason, for the record. Without it, nothing is ratified.")
@by_option
@click.option("--since", type=DURATION, help="Try it on this much traffic. Default: the latest 20,000 records.")
@click.option("--dry-run", is_flag=True, help="Show the change and its effect, and stop.")
@click.option("--sign", "key", type=_FILE, help="As a steward, print a signature made with this private key.")
@click.option("--signature", "signatures", multiple=True, metavar="TEXT", help="A steward's signature. Repeat it.")
@click.option("--yes", "-y", is_flag=True, help="On a terminal, do not ask for confirmation.")
@json_option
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
        start = _recent(opened) if since is None else max(time.time() - since, 0)
        if start:
            say("Replaying recorded traffic…", err=True)
        effect = replay_ledger(text, opened, since=start)
        _summarise(effect, start, aside)
    if key:
        say(amendment.sign(key.read_bytes(), lambda: click.prompt("Passphrase", hide_input=True, err=True)))
        return
    if amendment.changes and not dry_run:
        if why is None:
            raise UsageError('Nothing was ratified. To ratify it, add --why "the reason".')
        if sys.stdin.isatty() and not yes:
            click.confirm("Ratify it?", abort=True, err=True)
        amendments.ratify(opened, amendment, by=by, why=why, signatures=signatures)
        ratified = True
        say(f"Ratified as version {amendment.version}. It binds every process at its next call.", err=aside)
    if as_json:
        report = {"changes": amendment.changes, "calls": effect.calls, "changed_verdicts": effect.changes}
        echo_json({"ratified": ratified, "version": amendment.version - (not ratified), **report})


def _recent(ledger: Ledger) -> float:
    """When the latest records begin. A replay decides every call again, so a large ledger would take minutes."""
    id = id_back(ledger, RECENT_RECORDS)
    return record.at if id and (record := ledger.get(id)) else 0


def _describe(amendment: amendments.Amendment, aside: bool) -> None:
    if not amendment.changes:
        say("The protected text is unchanged. Ordinary text needs no amendment: restart with it.", err=aside)
    for change in amendment.changes:
        say(change.part + ("  (FINAL: eternity text, or what it depends on)" if change.final else ""), err=aside)
        for line in amendments.difference(change.before, change.after):
            if not line.startswith("@@"):
                say(f"  {line}", err=aside)


def _summarise(effect: Replay, start: float, aside: bool) -> None:
    period = f" since {when(start)}" if start else ""
    say(f"Of {effect.calls:,} recorded calls{period}, {len(effect.changes):,} would get another verdict.", err=aside)
    kinds = Counter((change.tool or change.at, change.was, change.verdict) for change in effect.changes)
    for (tool, was, verdict), count in kinds.most_common():
        say(f"  {count:>6,}  {tool}: {was} -> {verdict}", err=aside)
