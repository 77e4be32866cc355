"""The secret behind pseudonyms and approval digests.

Invariant: the key is never in the ledger, and a ledger is never used with another key. Under a wrong key every
conversation would look new, so unexposed, and every budget full.
"""

import os
import secrets
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from grbl_runtime.errors import LedgerAltered, LedgerError
from grbl_runtime.ledger.storage import Storage

KEY_VARIABLE = "GRBL_LEDGER_KEY"


def config_folder() -> Path:
    """Where a host keeps what it knows of ledgers on a server."""
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111 (it never raises)
    return Path(home, "grbl")


def load_key(storage: Storage) -> bytes:
    """The ledger's key, from the environment or its key file. A new ledger gets a new key."""
    text, file = os.environ.get(KEY_VARIABLE), storage.key_file
    new = not is_keyed(storage)
    try:
        if new and not text and file and not file.exists():
            save_key(file, secrets.token_hex(32))
        text = text or (file.read_text(encoding="utf-8-sig", errors="replace") if file else secrets.token_hex(32))
    except OSError as error:
        raise LedgerError(
            f"The ledger {storage.name} needs its key: {error.strerror}: {file}. "
            f"Restore that file, or set {KEY_VARIABLE} to its contents. The host that first used the ledger has it."
        ) from error
    if len(text.strip()) < 32:
        raise LedgerError(f"The ledger's key ({KEY_VARIABLE} or {file}) must have at least 32 random characters.")
    key = sha256(text.strip().encode()).digest()
    fingerprint = sha256(b"grbl key fingerprint\n" + key).hexdigest()
    if storage.setting("key", fingerprint) != fingerprint:
        raise LedgerError(
            f"The ledger {storage.name} was written under another key than the one in "
            f"{KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else file}. Every host needs the key that was used first."
        )
    return key


def is_keyed(storage: Storage) -> bool:
    """Whether the ledger has been used with a key. Raises LedgerAltered if that was covered up."""
    # In this order, since another process may set the key and open the first conversation at any moment.
    used = list(storage.query("SELECT 1 FROM records WHERE tag = 'opened' LIMIT 1"))
    keyed = storage.setting("key") is not None
    if used and not keyed:
        raise LedgerAltered(f"The ledger {storage.name} holds conversations, but its key's fingerprint was removed.")
    return keyed


def has_key(storage: Storage) -> bool:
    """Whether this host holds a key for the ledger, be it the right one or not."""
    return bool(os.environ.get(KEY_VARIABLE)) or bool(storage.key_file and os.access(storage.key_file, os.R_OK))


def save_key(file: Path, text: str) -> None:
    """Write a key file that only its owner can read, unless it exists."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
        draft.write(text.strip() + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        # A link is atomic and never overwrites: of several processes that start at once, the first one's key stands.
        with suppress(FileExistsError):
            file.hardlink_to(draft.name)
    sync_folder(file.parent)


def sync_folder(folder: Path) -> None:
    """Put the names of a folder's new files on disk, on the systems that allow it."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
