"""Whole copies of a ledger, with their hashes intact: to JSON Lines and back, and to PostgreSQL."""

import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import orjson
from pydantic import ValidationError

from grbl_runtime.errors import LedgerAltered, LedgerError, UsageError
from grbl_runtime.ledger.keys import KEY_VARIABLE, save_key
from grbl_runtime.ledger.ledger import Ledger
from grbl_runtime.ledger.row_lines import line_of, object_in, row_of
from grbl_runtime.ledger.seals import Seal, Signer, seal
from grbl_runtime.ledger.storage import Conflict, Progress, all_rows, check_format, count, is_url
from grbl_runtime.ledger.verifying import Verified, check_heads, check_seal, verify
from grbl_runtime.records import Row


def export(ledger: Ledger, out: BinaryIO, *, progress: Progress | None = None) -> int:
    """Write a header, every record as of one moment, and a seal of exactly those. Returns how many records."""
    signer, heads, written = Signer(ledger), {}, 0
    out.write(orjson.dumps({"grbl": "ledger", "format": ledger.storage.format}) + b"\n")
    for written, row in enumerate(all_rows(ledger.storage, "stream, seq", progress), 1):  # noqa: B007
        out.write(line_of(row))
        heads[row.stream] = row.seq, row.hash
    out.write(signer.seal(heads).model_dump_json().encode() + b"\n")
    return written


def verify_export(
    path: str | Path, seal: Seal | None = None, *, key: str | None = None, progress: Progress | None = None
) -> Verified:
    """`verify` for a file that `export` wrote: against the seal that ends it, and against `seal`."""
    with _imported(Path(path)) as (ledger, own):
        key = key or (seal or own).key
        check_seal(ledger, own, key)
        found = verify(ledger, seal, key=key, progress=progress)
        check_heads(ledger, own.heads, "the export's seal")
        return replace(found, sealed_at=found.sealed_at or own.at)


def migrate(source: Ledger, url: str, *, progress: Progress | None = None) -> Verified:
    """Verify a ledger, copy it into an empty PostgreSQL schema, and verify the copy. The source is left as it is.

    Raises LedgerError if the source is written to meanwhile.
    """
    if not is_url(url):
        raise UsageError("A ledger can be migrated only to a postgresql:// URL.")
    sealed, records = seal(source), verify(source).records

    def unchanged() -> Iterator[Row]:
        yield from all_rows(source.storage, "id", progress)
        if count(source.storage) != records:
            raise LedgerError(f"{source.storage.name} is still being written to. Stop its agents, and migrate again.")

    with Ledger(url) as target:
        target.storage.load(unchanged(), {"key": sealed.ledger})
        if not os.environ.get(KEY_VARIABLE) and source.storage.key_file and target.storage.key_file:
            try:
                save_key(target.storage.key_file, source.storage.key_file.read_text(encoding="utf-8-sig"))
            except OSError as error:
                raise LedgerError(
                    f"The records were copied, but not the key: {error}. "
                    f"Set {KEY_VARIABLE} to the contents of {source.storage.key_file}."
                ) from None
        return verify(target, sealed)


@contextmanager
def _imported(path: Path) -> Iterator[tuple[Ledger, Seal]]:
    """An export as a ledger in a private temporary folder, so that one verifier serves both."""
    with tempfile.TemporaryDirectory() as folder, Ledger(Path(folder, "export.db")) as ledger:
        ledger.storage.name = str(path)
        try:
            with path.open(encoding="utf-8-sig") as lines:
                reader = _ExportReader(path)
                ledger.storage.load(reader.rows(lines), {})
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        except UnicodeError:
            raise UsageError(f"{path} is not UTF-8. Write an export with `grbl export --output FILE`.") from None
        except (Conflict, OverflowError):
            raise LedgerAltered(f"{path}:{reader.line}: this record repeats an id, or is out of range.") from None
        own = reader.seal()
        ledger.storage.setting("key", own.ledger)
        yield ledger, own


class _ExportReader:
    def __init__(self, path: Path) -> None:
        self.path, self.line = path, 0
        self._seal: Seal | None = None
        self._ends: dict[str, int] = {}

    def rows(self, lines: Iterable[str]) -> Generator[Row, None, None]:
        last = None
        for self.line, text in enumerate(lines, 1):
            if not text.strip():
                continue
            entry = object_in(text, f"{self.path}:{self.line}")
            if last is None:
                if entry.get("grbl") != "ledger":
                    raise LedgerAltered(f"{self.path} does not start as `grbl export` starts a file.")
                check_format(str(self.path), str(entry.get("format")))
                last = "", 0
            elif self._seal:
                raise self._fault("nothing may follow the seal")
            elif "seal" in entry:
                try:
                    self._seal = Seal.model_validate(entry)
                except ValidationError:
                    raise self._fault("this is not a whole seal") from None
            else:
                row = row_of(entry, f"{self.path}:{self.line}")
                if (row.stream, row.seq) <= last:
                    raise self._fault(f"record {row.seq} of stream {row.stream} is out of order")
                last = row.stream, row.seq
                self._ends[row.stream] = row.seq
                yield row

    def seal(self) -> Seal:
        """The closing seal, which must leave no record uncovered."""
        if self._seal is None:
            raise LedgerAltered(f"{self.path} does not end in a seal, so it was cut short.")
        for stream, end in self._ends.items():
            if (sealed := self._seal.heads.get(stream, (0, ""))[0]) < end:
                message = f"Record {sealed + 1} of stream {stream} was added after the export."
                raise LedgerAltered(message, stream=stream, seq=sealed + 1)
        return self._seal

    def _fault(self, problem: str) -> LedgerAltered:
        return LedgerAltered(f"{self.path}:{self.line}: {problem}.")
