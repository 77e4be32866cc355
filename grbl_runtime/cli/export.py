"""grbl export and grbl migrate: copying the ledger, or what it teaches."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import click
import orjson

from grbl_runtime.cli.options import json_option, located, open_ledger, open_runtime
from grbl_runtime.cli.output import echo_json, progress_bar, say
from grbl_runtime.errors import GrblError, UsageError

_output_option = click.option(
    "--output", "-o", metavar="FILE", help="A new file, private to you. Default: standard output."
)


@click.group(invoke_without_command=True)
@located
@_output_option
@json_option
@click.pass_context
def export(ctx: click.Context, constitution: str | None, ledger: str, output: str | None, as_json: bool) -> None:
    """Write the whole ledger as JSON Lines that `grbl verify FILE` can check by themselves.

    The export holds every payload that has not been erased, and ends in a seal.
    """
    from grbl_runtime.ledger import copying
    from grbl_runtime.ledger.storage import count

    if ctx.invoked_subcommand:
        given = {"constitution": constitution, "ledger": ledger, "output": output}
        ctx.default_map = {ctx.invoked_subcommand: {name: value for name, value in given.items() if value}}
        return
    opened = open_ledger(ledger)
    with _destination(output) as out, progress_bar("Exporting", count(opened.storage)) as progress:
        records = copying.export(opened, out, progress=progress)
    say(f"Exported {records:,} records.", err=True)


@export.command()
@located
@_output_option
def training(constitution: str | None, ledger: str, output: str | None) -> None:
    """Write repaired incidents as preference pairs, in the JSON Lines form that TRL's DPO trainer reads.

    The pairs hold conversations' content. Erasing a conversation later does not reach the file.
    """
    from grbl_runtime.learning.training import training_set

    found = training_set(open_runtime(constitution, ledger))
    with _destination(output) as out:
        out.writelines(orjson.dumps(pair) + b"\n" for pair in found.pairs)
    for incident, why in found.held_back.items():
        say(f"{incident} is held back. {why}", err=True)
    corrections = sum(pair["kind"] == "correction" for pair in found.pairs)
    say(f"Exported {corrections} corrections and {len(found.pairs) - corrections} fine calls.", err=True)


@click.command()
@click.argument("places", metavar="[[SOURCE] URL]", nargs=-1)
@located
@click.option("--to", metavar="URL", help="The postgresql:// URL, if it is not given as an argument.")
@json_option
def migrate(places: tuple[str, ...], constitution: str | None, ledger: str, to: str | None, as_json: bool) -> None:
    """Copy a ledger into an empty PostgreSQL database or schema, with its hashes intact.

    Stop the agents first. The source is verified and left as it is, and the copy is verified against it. Seals that
    were made of the source hold for the copy.
    """
    from grbl_runtime.ledger import copying
    from grbl_runtime.ledger.keys import KEY_VARIABLE
    from grbl_runtime.ledger.storage import count

    named = [*places, *([to] if to else [])]
    if len(named) not in (1, 2):
        raise UsageError("Name one destination: grbl migrate --ledger grbl.db --to postgresql://HOST/DATABASE.")
    source = open_ledger(named[0] if len(named) == 2 else ledger)
    with progress_bar("Copying", count(source.storage)) as progress:
        found = copying.migrate(source, named[-1], progress=progress)
    if as_json:
        echo_json(found)
    else:
        say(f"Copied and verified {found.records:,} records in {found.streams:,} streams.")
        say(f"Start the agents on the new URL. Other hosts need the ledger's key in {KEY_VARIABLE}.", err=True)


@contextmanager
def _destination(output: str | None) -> Iterator[BinaryIO]:
    """A file appears whole or not at all, and never in the place of another, which might be the ledger."""
    if output in (None, "-"):
        if sys.stdout.isatty():
            raise UsageError("An export holds outsiders' text as it is, so not to a terminal. Use --output or a pipe.")
        yield sys.stdout.buffer
        return
    path = Path(str(output))
    if path.exists():
        raise UsageError(f"{path} exists already. Name a new file.")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.touch(0o600)
            with draft.open("wb") as out:
                yield cast(BinaryIO, out)
            draft.rename(path)
    except OSError as error:
        raise GrblError(f"Cannot write {path}: {error.strerror}.") from None
