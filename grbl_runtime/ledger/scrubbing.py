"""Searching a SQLite file for copies of erased payloads, so that it is rewritten only if it holds one.

SQLite with `secure_delete` overwrites a removed payload, but when it rebuilds a page it can leave a copy of a row in
the unused space. New rows fill that space from its end, so a copy that still holds any of a payload also holds what
stands just before it: the commitment and the salt. The ledger keeps the commitment, so such a copy can be found.
"""

import os
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from grbl_runtime.ledger.storage import Storage
from grbl_runtime.records import SALT_LENGTH

_KEPT = 16
"""How many of a commitment's last digits stand for it."""
_START = b"0" * (_KEPT + SALT_LENGTH) + b"{"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_CHUNK = 2**22
"""A multiple of every page size, so that no copy is split."""
_reading = threading.Lock()


def holds_a_copy(storage: Storage, path: Path) -> bool:
    """Whether any part of an erased payload may be left in the file. Its log must be empty."""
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
