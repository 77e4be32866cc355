"""grbl constitution"""

import click

from grbl_runtime.cli.options import json_option, located, open_runtime
from grbl_runtime.cli.output import echo_json, say, table, when
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution import amendments
from grbl_runtime.guards.constitution.loading import json_schema


@click.group()
def constitution() -> None:
    """Show the constitution's history, changes and schema."""


@constitution.command()
@located
@json_option
def history(constitution: str | None, ledger: str, as_json: bool) -> None:
    """List every text that was started or ratified."""
    runtime = open_runtime(constitution, ledger)
    revisions = amendments.history(runtime.ledger, runtime.name)
    if as_json:
        echo_json(revisions)
        return
    rows = (
        [r.number, when(r.at), r.hash[:12], r.version, _event(r), r.by, ", ".join(r.signed_by), r.why]
        for r in revisions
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
    texts = [revision.text for revision in amendments.history(runtime.ledger, runtime.name)]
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
def schema() -> None:
    """Print the JSON Schema, for editors."""
    echo_json(json_schema())


def _event(revision: amendments.Revision) -> str:
    return "amended" if revision.amends else "ratified" if revision.number == 1 else "started"
