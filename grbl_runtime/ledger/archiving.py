"""Moving the starts of streams out of the database, into files.

Invariant: records leave only after their file is on disk, and in the same transaction as a signed `archived` record
that holds the hash of the last of them. So what stays still verifies, and the files can be checked against it.
An archive never holds a payload, so erasure need not reach it.
"""

import gzip
import os
import secrets
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from grbl_runtime.errors import LedgerAltered, LedgerError, UsageError
from grbl_runtime.ledger.batches import batched
from grbl_runtime.ledger.folds import Fold
from grbl_runtime.ledger.keys import sync_folder
from grbl_runtime.ledger.ledger import Ledger, Transaction
from grbl_runtime.ledger.records import GENESIS, check_link
from grbl_runtime.ledger.row_lines import line_of, object_in, row_of
from grbl_runtime.ledger.seals import Seal, Signer
from grbl_runtime.ledger.storage import COMPACTED, Conflict, all_rows
from grbl_runtime.ledger.verifying import Verified, look_up, verify
from grbl_runtime.records import Record, Row
from grbl_runtime.records.conversation import DecisionRecord, ResultRecord, ShownRecord
from grbl_runtime.records.guards import ChargeRecord
from grbl_runtime.records.integrity import ArchivedRecord, CompactedRecord
from grbl_runtime.values import Verdict

RECORDS_PER_COMMIT = 2000
"""How many records of a budget leave in one commit, so that no call waits long behind it."""
_STREAMS_PER_FILE = 10_000


class Cut(NamedTuple):
    """The records of a stream up to a position."""

    stream: str
    through: int
    whole: bool
    """They are the whole stream, and are to stay if it grows meanwhile."""


def archive(ledger: Ledger, cuts: Iterable[Cut], folder: Path) -> Counter[str]:
    """Move the records into new files in `folder`. Returns how many left each stream."""
    moved, signer = Counter[str](), Signer(ledger)
    for some in batched(sorted(cuts), _STREAMS_PER_FILE):
        with archive_file(ledger, folder) as (name, out):
            portions = [portion for cut in some for portion in _copy(ledger, cut, name, out)]
        for portion in portions:
            portion.note.signature = signer.sign(portion.note.statement(portion.stream))
            moved[portion.stream] += portion.remove(ledger)
    return +moved


@contextmanager
def archive_file(ledger: Ledger, folder: Path) -> Iterator[tuple[str, gzip.GzipFile]]:
    """A new archive, and its name. Once the block has ended, it is on disk."""
    name = f"{datetime.fromtimestamp(ledger.clock(), UTC):%Y%m%d}-{secrets.token_hex(4)}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(folder / f"{name}.part", "xb", opener=partial(os.open, mode=0o600)) as file:
            with gzip.GzipFile("", "wb", 6, file) as out:
                yield name, out
            file.flush()
            os.fsync(file.fileno())
        (folder / f"{name}.part").rename(folder / f"{name}.jsonl.gz")
        sync_folder(folder)
    except OSError as error:
        raise LedgerError(f"Cannot write an archive in {folder}: {error.strerror}.") from None


class _Portion(NamedTuple):
    """The records that leave in one commit."""

    stream: str
    note: ArchivedRecord
    after: int
    """The position of the last record that had left before."""
    whole: bool

    def remove(self, ledger: Ledger) -> int:
        """Returns how many left. None do if the conversation has gone on, or another process has archived them."""

        def commit(txn: Transaction) -> int:
            end, first = txn.read(_End, self.stream), next(ledger.stream(self.stream), None)
            if not first or first.seq != self.after + 1 or (self.whole and end.seq > self.note.through):
                return 0
            if self.whole:
                txn.add(end, self.note)
            else:  # A busy budget never stands still, so the record is added at the commit, as a charge is.
                txn.durable = True
                txn.at_commit(end, note_unless_archived)
            return self.note.through - self.after

        def note_unless_archived(latest: _End) -> ArchivedRecord:
            if latest.through > self.after:
                raise Conflict
            return self.note.replace()

        return ledger.transact(commit)


class _End(Fold):
    resumes = shared = True
    through = 0
    """How far the records that it has met say that the stream is archived."""

    def apply(self, record: Record) -> None:
        if isinstance(record, ArchivedRecord):
            self.through = record.through


def _copy(ledger: Ledger, cut: Cut, name: str, out: gzip.GzipFile) -> Iterator[_Portion]:
    """Write the records out, checking each."""
    earlier = ledger.archived(cut.stream) or ArchivedRecord(through=0, previous=GENESIS, file="")
    after = seq = earlier.through
    head, secret, tools = earlier.previous, earlier.secret, dict(earlier.tools)
    calls: dict[str, DecisionRecord] = {}
    total = None
    for record in ledger.stream(cut.stream):
        if record.seq != seq + 1 or record.seq > cut.through or record.row.payload is not None:
            return
        check_link(record.row, seq, head)
        out.write(line_of(record.row))
        seq, head = record.seq, record.row.hash
        secret = secret or (isinstance(record, ShownRecord) and record.secret)
        match record:
            case DecisionRecord(verdict=Verdict.ALLOW):
                runs, _, succeeded = tools.get(record.tool, (0, 0, 0))
                calls[record.id], tools[record.tool] = record, (runs + 1, seq, succeeded)
            case ResultRecord(status="ok") if call := calls.get(record.decision):
                runs, last, succeeded = tools[call.tool]
                tools[call.tool] = runs, last, max(succeeded, call.seq)
            case ChargeRecord() if cut.whole:
                total = record.total
        if seq == cut.through or (not cut.whole and seq - after == RECORDS_PER_COMMIT):
            note = ArchivedRecord(through=seq, previous=head, file=name, secret=secret, tools=dict(tools), total=total)
            yield _Portion(cut.stream, note, after, cut.whole)
            after = seq


def verify_with_archives(ledger: Ledger, folder: Path, seal: Seal | None = None, *, key: str | None = None) -> Verified:
    """`verify`, with every archived record put back in its place. That takes temporary disk space for them all."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name the one that `grbl maintain` writes archives to.")
    key = verify(ledger, key=key).key or (seal.key if seal else None)
    with tempfile.TemporaryDirectory() as scratch, Ledger(Path(scratch, "whole.db")) as whole:
        whole.storage.name = f"{ledger.storage.name} with {folder}"
        settings = {"key": fingerprint} if (fingerprint := ledger.storage.setting("key")) else {}
        whole.storage.load(all_rows(ledger.storage, "id"), settings)
        for rows in batched(_rows_in(folder), 5000):
            # A record is in two places if its stream grew while it was being archived. Either copy will do.
            new = {row.id: row for row in rows}
            for (id,) in whole.storage.query(f"SELECT id FROM records WHERE id IN ({', '.join(map(str, new))})"):
                del new[id]
            try:
                whole.storage.load(new.values(), {})
            except (Conflict, OverflowError):
                raise LedgerAltered(f"A record in {folder} takes the place of another, or is out of range.") from None
        found = verify(whole, seal, key=key, with_archives=True)
        for record in [] if found.archived else CompactedRecord.among(whole.stream(COMPACTED)):
            hashes = look_up(whole, {stream: stub.through for stream, stub in record.restored().items()})
            if record.digest(hash or "" for _, hash in hashes) != record.heads:
                raise LedgerAltered(f"A stream that ends in the archive {record.file} was rewritten.")
    if found.archived:
        raise LedgerAltered(f"The archives in {folder} lack {found.archived:,} of the records that were moved there.")
    return found


def _rows_in(folder: Path) -> Iterator[Row]:
    for path in sorted(folder.glob("*.jsonl.gz")):
        try:
            with gzip.open(path) as lines:
                for number, line in enumerate(lines, 1):
                    yield row_of(object_in(line, f"{path}:{number}"), f"{path}:{number}")
        except (OSError, EOFError, zlib.error) as error:
            raise LedgerAltered(f"Cannot read the archive {path}: {error}.") from None
