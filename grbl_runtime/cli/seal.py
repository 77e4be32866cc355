"""grbl seal."""

import click

from grbl_runtime.cli.options import json_option, located, open_ledger


@click.command()
@located
@click.option("--short", is_flag=True, help="List the streams in a checkpoint in the ledger, and seal only that.")
@json_option
def seal(constitution: str | None, ledger: str, short: bool, as_json: bool) -> None:
    """Print a signed list of where every stream of records ends, as one line of JSON.

    Keep it where those who can write to the ledger cannot, and give it to `grbl verify --seal` at any later time.
    Nothing is written to the ledger, unless you ask for --short.
    """
    from grbl_runtime.ledger import checkpoints, seals

    make = checkpoints.short_seal if short else seals.seal
    click.echo(make(open_ledger(ledger)).model_dump_json(ensure_ascii=True))
