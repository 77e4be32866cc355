"""grbl amend"""

from pathlib import Path

import click

from grbl_runtime.cli.options import by_option, constitution_option, ledger_option, open_ledger
from grbl_runtime.cli.output import echo_json, say
from grbl_runtime.cli.trial import confirm, trial_options, try_on_traffic
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution import amendments
from grbl_runtime.guards.constitution.loading import load
from grbl_runtime.learning.replay import Replay

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@constitution_option("The new text.", "constitution.yaml")
@ledger_option
@click.option("--why", "--reason", metavar="TEXT", help="The reason, for the record. Without it, nothing is ratified.")
@by_option
@click.option("--sign", "key", type=_FILE, help="As a steward, print a signature made with this private key.")
@click.option("--signature", "signatures", multiple=True, metavar="TEXT", help="A steward's signature. Repeat it.")
@trial_options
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
        effect = try_on_traffic(amendment.constitution, opened, since, aside)
    if key:
        say(amendment.sign(key.read_bytes(), lambda: click.prompt("Passphrase", hide_input=True, err=True)))
        return
    if amendment.changes and not dry_run:
        if why is None:
            raise UsageError('Nothing was ratified. To ratify it, add --why "the reason".')
        confirm("Ratify it?", yes)
        amendments.ratify(opened, amendment, by=by, why=why, signatures=signatures)
        ratified = True
        say(f"Ratified as version {amendment.version}. It binds every process at its next call.", err=aside)
    if as_json:
        report = {"changes": amendment.changes, "calls": effect.calls, "changed_verdicts": effect.changes}
        echo_json({"ratified": ratified, "version": amendment.version - (not ratified), **report})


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
