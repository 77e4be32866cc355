"""grbl verify and grbl seal."""

from __future__ import annotations

import dataclasses
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from grbl_runtime.cli.options import json_option, located, open_ledger
from grbl_runtime.cli.output import echo_json, progress_bar, say
from grbl_runtime.errors import LedgerError, UsageError

if TYPE_CHECKING:
    from grbl_runtime.ledger.seals import Seal
    from grbl_runtime.ledger.verifying import Verified


@click.command()
@click.argument("source", metavar="[EXPORT]", required=False)
@located
@click.option("--seal", "seal_file", metavar="FILE", help="A seal that was kept elsewhere.")
@click.option("--key", metavar="HEX", help="The public key that must have signed.")
@click.option("--archive", metavar="FOLDER", help="Check the records that were archived to this folder too.")
@json_option
def verify(
    source: str | None,
    constitution: str | None,
    ledger: str,
    seal_file: str | None,
    key: str | None,
    archive: str | None,
    as_json: bool,
) -> None:
    """Re-hash the ledger, or a file from `grbl export`, and name the first bad record.

    Without a seal this finds damage and careless edits. Only a seal shows that nobody cut records off the end, or
    rewrote a stream with fresh hashes.
    """
    from grbl_runtime.ledger.seals import Seal

    if key is not None and not re.fullmatch("[0-9a-fA-F]{64}", key):
        raise UsageError('--key takes a public key: the 64 hexadecimal digits under "key" in a seal.')
    seal = None if seal_file is None else Seal.read(seal_file)
    if (exported := _is_export(source, ledger)) and archive:
        raise UsageError("--archive goes with a ledger, not with an export.")
    check = _verify_export if exported else partial(_verify_ledger, archive=archive)
    try:
        found = check(source or ledger, seal, key and key.lower())
    except LedgerError as error:
        if as_json:
            place = {name: getattr(error, name, None) for name in ("stream", "seq")}
            echo_json({"ok": False, "problem": str(error), **place})
        raise
    if as_json:
        echo_json({"ok": True, **dataclasses.asdict(found)})
        return
    erased = f" {found.erased:,} payloads were erased, on the record." if found.erased else ""
    say(f"Verified {found.records:,} records in {found.streams:,} streams.{erased}")
    if found.archived:
        say(f"{found.archived:,} more were archived, on the record. Give --archive to check those too.")
    if found.sealed_at:
        where = "there or archived" if found.archived else "there"
        say(f"All that was sealed at {found.sealed_at} is {where}, under the key {found.key}.")
    else:
        say("No seal was given, so a lost tail or a rewritten stream could go unseen. See `grbl seal --help`.")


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


def _is_export(source: str | None, ledger: str) -> bool:
    """By what the file holds. One that is missing or damaged goes by its name, so that the error is about that kind."""
    from grbl_runtime.ledger.storage import is_url

    place = source or ledger
    if is_url(place):
        return False
    with suppress(OSError):
        if Path(place).is_file():
            with Path(place).open("rb") as file:
                start = file.read(16)
            if start.startswith(b"SQLite format 3") or b'"grbl"' in start:
                return b'"grbl"' in start
    return not source.endswith((".db", ".sqlite", ".sqlite3")) if source else ledger.endswith(".jsonl")


def _verify_ledger(location: str, seal: Seal | None, key: str | None, archive: str | None) -> Verified:
    from grbl_runtime.ledger import archiving, verifying
    from grbl_runtime.ledger.storage import count

    ledger = open_ledger(location)
    if archive:
        return archiving.verify_with_archives(ledger, Path(archive), seal, key=key)
    with progress_bar("Verifying", count(ledger.storage)) as progress:
        return verifying.verify(ledger, seal, key=key, progress=progress)


def _verify_export(path: str, seal: Seal | None, key: str | None) -> Verified:
    from grbl_runtime.ledger.copying import verify_export

    records = 0
    if Path(path).is_file():
        with suppress(OSError), Path(path).open("rb") as lines:
            records = sum(1 for _ in lines) - 2
    with progress_bar("Verifying", records) as progress:
        return verify_export(path, seal, key=key, progress=progress)
