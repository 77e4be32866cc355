"""Getting erased payloads out of the database's files, if possible without keeping a writer waiting.

SQLite with `secure_delete` overwrites a removed payload, but when it rebuilds a page it can leave a copy of a row in
the unused space. New rows fill that space from its end, so a copy that still holds any of a payload also holds what
stands just before it: the commitment and the salt. The ledger keeps the commitment, so such a copy can be found.
"""

import os
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from grbl_runtime.errors import LedgerError
from grbl_runtime.ledger.sqlite import SQLiteStorage
from grbl_runtime.ledger.storage import Storage
from grbl_runtime.records import SALT_LENGTH

READER_TIMEOUT = 10.0
_KEPT = 16
"""How many of a commitment's last digits stand for it."""
_START = b"0" * (_KEPT + SALT_LENGTH) + b"{"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_CHUNK = 2**22
"""A multiple of every page size, so that no copy is split."""
_reading = threading.Lock()


def scrub(storage: Storage) -> None:
    """Raises LedgerError if a copy may be left. Writers wait only if the files have to be rewritten."""
    if isinstance(storage, SQLiteStorage) and storage.path:
        _empty_log(storage)
        if list(storage.query("PRAGMA secure_delete")) == [(1,)] and not _holds_a_copy(storage, storage.path):
            return
    storage.scrub()


def _empty_log(storage: Storage) -> None:
    def emptied() -> bool:
        # Truncating keeps writers out while it waits for readers, so first see that none is holding the log back.
        ((busy, written, moved),) = storage.query("PRAGMA wal_checkpoint(PASSIVE)")
        if not busy and moved == written:
            ((busy, written, moved),) = storage.query("PRAGMA wal_checkpoint(TRUNCATE)")
        return not busy and moved == written

    patiently = Retrying(
        retry=retry_if_result(lambda done: not done),
        wait=wait_fixed(0.05),
        stop=stop_after_delay(READER_TIMEOUT),
        retry_error_callback=lambda _: False,
    )
    if not patiently(emptied):
        raise LedgerError(f"A long read of the ledger {storage.name} keeps its old pages in use.")


def _holds_a_copy(storage: Storage, path: Path) -> bool:
    sql = f"SELECT substr(commitment, -{_KEPT}) FROM records WHERE payload IS NULL AND commitment IS NOT NULL"
    erased = {str(ending).encode() for (ending,) in storage.query(sql)}
    try:
        with _reading:
            return not erased.isdisjoint(_commitments_before_payloads(path))
    except OSError:
        return True


def _commitments_before_payloads(path: Path) -> Iterator[bytes]:
    with open(_descriptor(path, path.stat().st_ino), "rb", closefd=False) as file:
        file.seek(0)
        while chunk := file.read(_CHUNK):
            outline, at = chunk.translate(_DIGITS_AS_ZEROS), -1
            while (at := outline.find(_START, at + 1)) >= 0:
                yield chunk[at : at + _KEPT]


@cache
def _descriptor(path: Path, inode: int) -> int:
    """Never closed: closing any descriptor of a file gives up the locks that SQLite holds on it in this process.

    `inode` keys the cache, so that a file that was replaced is opened afresh.
    """
    return os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
