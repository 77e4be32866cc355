"""How records are hashed, and given ids.

Invariant: every stored column is under the record's hash. The payload is under it through a salted commitment, so
that it can be erased while the chain stays verifiable.
"""

import os
import time
from hashlib import sha256

from grbl_runtime.errors import LedgerAltered, UsageError
from grbl_runtime.records.base import SALT_LENGTH, Record, Row

GENESIS = "0" * 64
CLOCK_SKEW = 60.0
"""By how many seconds two clocks may differ without one of them being taken for wrong."""
_SKEW_MICROSECONDS = int(CLOCK_SKEW * 1e6)
_BLANK = sha256()
COLUMNS = ", ".join(Row._fields)


def in_term(start: float, end: float, now: float) -> bool:
    """Whether something that was granted at `start`, until `end`, holds now.

    A grant from a clock that ran ahead does not, or it would last for as long as that clock was wrong.
    """
    return start - CLOCK_SKEW <= now < end


def sha256_of(text: str) -> str:
    """The hash of a record, or the commitment to a stored payload."""
    digest = _BLANK.copy()  # OpenSSL 3 looks the algorithm up again for every new hash.
    digest.update(text.encode())
    return digest.hexdigest()


def chain_hash(
    previous: str,
    id: int,
    stream: str,
    seq: int,
    kind: str,
    at: int,
    tag: str | None,
    facts: str,
    commitment: str | None,
) -> str:
    """SHA-256 over the previous hash and the columns, one to a line. None is written as a dash."""
    tag = "-" if tag is None else f"#{tag}"
    commitment = "-" if commitment is None else f"#{commitment}"
    return sha256_of(f"{previous}\n{id}\n{stream}\n{seq}\n{kind}\n{at}\n{tag}\n{facts}\n{commitment}")


def check_link(row: Row, seq: int, previous: str) -> None:
    """Raise LedgerAltered unless `row` is intact and follows position `seq`, whose hash is `previous`."""
    if row.seq != seq + 1:
        problem = f"follows record {seq}, so something between them is missing"
    elif chain_hash(previous, *row[:8]) != row.hash:
        problem = f"does not match its hash {str(row.hash)[:8]}…"
    elif row.payload is not None and sha256_of(row.payload) != row.commitment:
        problem = "has a payload that does not match its commitment"
    else:
        return
    raise LedgerAltered(f"Record {row.seq} of stream {row.stream} {problem}.", stream=row.stream, seq=row.seq)


class Ids:
    """Record ids: the time in microseconds, then 11 bits that keep processes apart. A clash is only a retry."""

    def __init__(self) -> None:
        self._last = 0
        self._suffix = int.from_bytes(os.urandom(2)) >> 5
        self._salts: list[str] = []

    def salt(self) -> str:
        """A fresh salt. They are drawn in bulk, to save a system call for each."""
        while True:
            try:
                return self._salts.pop()
            except IndexError:
                self._salts = os.urandom(256 * SALT_LENGTH // 2).hex(" ", SALT_LENGTH // 2).split()

    def next(self) -> int:
        """Ids rise, unless the clock was set back by over a minute: one wrong reading must not date all later ids."""
        now = time.time_ns() // 1000
        self._last = now = self._last + 1 if 0 <= self._last - now < _SKEW_MICROSECONDS else now
        return now << 11 | self._suffix


def link(
    ids: Ids,
    record: Record,
    stream: str,
    seq: int,
    previous: str,
    now: float,
    tag: str | None = None,
    payload: bytes | None = None,
) -> Row:
    """Give the record the row that follows position `seq`, whose hash is `previous`."""
    stored = commitment = None
    if payload is not None:
        stored = ids.salt() + payload.decode()
        commitment = sha256_of(stored)
    hashed = ids.next(), stream, seq + 1, record.kind, int(now * 1e6), tag or record.tag, record.encode(), commitment
    record.row = row = tuple.__new__(Row, (*hashed, stored, chain_hash(previous, *hashed)))
    return row


def first_id(seconds_ago: float) -> int:
    """The lowest id that this host can have given out since then."""
    return (time.time_ns() // 1000 - int(seconds_ago * 1e6)) << 11


def parse_id(id: str) -> int:
    """The stored form of an id that was shown to a person."""
    if not isinstance(id, str) or len(id) != 16 or id.lower().strip("0123456789abcdef") or id[0] > "7":
        raise UsageError(f"{id!r} is not a record id. An id is 16 hexadecimal digits, as `grbl log` shows them.")
    return int(id, 16)
