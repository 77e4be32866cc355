"""Opening a ledger's database, and refusing to start afresh where one was lost.

A new ledger has full budgets and no exposed conversation. So a host keeps a marker file for each ledger that it has
seen records in. While it has the marker and the key, it takes a ledger that is missing or empty for an accident.
"""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from grbl_runtime.errors import LedgerAltered, NoLedger, UsageError
from grbl_runtime.ledger.keys import KEY_VARIABLE, config_folder
from grbl_runtime.ledger.sqlite import SQLiteStorage
from grbl_runtime.ledger.storage import Storage, is_url

Location = str | os.PathLike[str]


def open_storage(location: Location, create: bool) -> Storage:
    """The database, whatever became of it."""
    if is_url(location):
        storage: Storage = _postgres(location).PostgresStorage(str(location), create=create)
        return storage
    return SQLiteStorage(location, create=create)


def is_empty(storage: Storage) -> bool:
    return not list(storage.query("SELECT 1 FROM records LIMIT 1"))


class Marker:
    """What this host knows of the ledger at one location. The file holds the path of that ledger's key file."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._key_file: Path | None = None
        if is_url(location):
            self.name: str = _postgres(location).Pool(str(location)).name
            # The environment fills in what a URL leaves out.
            place = [self.name, *(os.environ.get(f"PG{part}") for part in ("HOST", "PORT", "DATABASE", "SERVICE"))]
            self._file = config_folder() / f"used-{sha256(repr(place).encode()).hexdigest()[:16]}"
        else:
            self.name, path = os.fspath(location), Path(location).resolve()
            self._file, self._key_file = Path(f"{path}.used"), Path(f"{path}.key")

    def open(self) -> Storage:
        """The database, created if it never existed. Raises LedgerAltered if it was lost."""
        # The files are looked at first, since a process that starts at the same moment makes them last.
        marked = os.path.exists(self._file)  # noqa: PTH110 (it never raises)
        used = marked and (bool(os.environ.get(KEY_VARIABLE)) or self._has_key_file())
        if marked and not used:
            with suppress(OSError):
                self._file.unlink()
        known = used or (self._key_file is not None and self._has_key_file())
        try:
            storage = open_storage(self._location, create=not known)
        except NoLedger:
            if known:
                raise self._lost() from None
            raise
        if used and is_empty(storage):
            storage.close()
            raise self._lost()
        return storage

    def write(self, storage: Storage) -> None:
        """Note that the ledger holds records. A host that can keep no files does without."""
        with suppress(OSError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.touch(0o600)
            if self._file.read_bytes() != (key_file := os.fsencode(str(storage.key_file))):
                self._file.write_bytes(key_file)

    def _has_key_file(self) -> bool:
        try:
            return (self._key_file or Path(os.fsdecode(self._file.read_bytes()))).exists()
        except OSError:
            return False

    def _lost(self) -> LedgerAltered:
        return LedgerAltered(
            f"The ledger {self.name} is missing or empty, though this host has used it and still has its key. Restore "
            "it from a backup. To start again with full budgets and no history, run `grbl reset` with that --ledger."
        )


def _postgres(location: Location) -> ModuleType:
    if not str(location).startswith(("postgresql://", "postgres://")):
        raise UsageError("A ledger is the path of a SQLite file, or a URL given as text that starts postgresql://.")
    try:
        from grbl_runtime.ledger import postgres
    except ImportError as error:
        raise UsageError('PostgreSQL needs the "postgres" extra: reinstall grbl-runtime with [postgres].') from error
    return postgres
