"""Replacing the stubs that archived streams leave behind, many at a time, with one signed record.

A stream cannot leave without any trace. `check` is given no history, so only the ledger can tell an id that comes back
from a new one, and only a signed list can tell a stream that left from one that somebody deleted.

Invariant: what a stub says survives. A fold starts from it, and the first commit stores it in the stream again.
"""

from collections.abc import Iterator
from functools import partial
from itertools import count, groupby
from pathlib import Path

from grbl_runtime.ledger.archiving import archive_file
from grbl_runtime.ledger.folds import Tail
from grbl_runtime.ledger.ledger import Ledger, Transaction
from grbl_runtime.ledger.records import check_link
from grbl_runtime.ledger.row_lines import line_of
from grbl_runtime.ledger.seals import Signer
from grbl_runtime.ledger.storage import COMPACTED
from grbl_runtime.ledger.verifying import check_signed
from grbl_runtime.records.integrity import ArchivedRecord, CompactedRecord

STUBS_PER_RECORD = 400
"""About the most. It bounds a commit, and what is searched when a conversation starts."""


def compact(ledger: Ledger, stubs: list[ArchivedRecord], folder: Path) -> int:
    """Move the stubs, each all that is left of its stream, to a file in `folder`. Returns how many left."""
    if not stubs:
        return 0
    key = Signer(ledger).public_key
    for stub in stubs:  # Or the key would come to sign for a stub that somebody else has put there.
        check_signed(ledger, stub, key)
        check_link(stub.row, stub.through, stub.previous)
    with archive_file(ledger, folder) as (name, out):
        out.writelines(line_of(stub.row) for stub in stubs)
    return sum(ledger.transact(partial(_replace, *group, name)) for group in _groups(stubs))


def _groups(stubs: list[ArchivedRecord]) -> Iterator[tuple[str, list[ArchivedRecord]]]:
    """Part the stubs by the first digits of their pseudonyms, so that a search reads only one group."""
    digits = next(n for n in count() if len(stubs) <= STUBS_PER_RECORD * 16**n)
    for prefix, group in groupby(stubs, lambda stub: CompactedRecord.prefixes(stub.stream)[digits]):
        yield prefix, list(group)


def _replace(prefix: str, stubs: list[ArchivedRecord], file: str, txn: Transaction) -> int:
    """A stream that has gone on meanwhile, or that another process has compacted, is left out."""
    ends = txn.ledger.storage.heads([stub.stream for stub in stubs])
    if stubs := [stub for stub in stubs if ends[stub.stream] == stub.row.id]:
        txn.expected |= {stub.stream: stub.row.id for stub in stubs}
        record = CompactedRecord.of(prefix, stubs, file)
        record.signature = Signer(txn.ledger).sign(record.statement(COMPACTED))
        txn.add(txn.read(Tail, COMPACTED), record)
    return len(stubs)
