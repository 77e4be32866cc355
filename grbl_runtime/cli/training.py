"""grbl export training."""

import click
import orjson

from grbl_runtime.cli.export import destination
from grbl_runtime.cli.options import located, open_runtime
from grbl_runtime.cli.output import say


@click.command()
@located
@click.option("--output", "-o", metavar="FILE", help="A new file, private to you. Default: standard output.")
def training(constitution: str | None, ledger: str, output: str | None) -> None:
    """Write repaired incidents as preference pairs, in the JSON Lines form that TRL's DPO trainer reads.

    The pairs hold conversations' content. Erasing a conversation later does not reach the file.
    """
    from grbl_runtime.learning.training import training_set

    found = training_set(open_runtime(constitution, ledger))
    with destination(output) as out:
        out.writelines(orjson.dumps(pair) + b"\n" for pair in found.pairs)
    for incident, why in found.held_back.items():
        say(f"{incident} is held back. {why}", err=True)
    corrections = sum(pair["kind"] == "correction" for pair in found.pairs)
    say(f"Exported {corrections} corrections and {len(found.pairs) - corrections} fine calls.", err=True)
