"""Starting again, on purpose, where a ledger was lost."""

from contextlib import closing

from grbl_runtime.errors import UsageError
from grbl_runtime.ledger.folds import Tail
from grbl_runtime.ledger.ledger import Ledger, Transaction
from grbl_runtime.ledger.opening import Location, is_empty, open_storage
from grbl_runtime.records.integrity import ResetRecord


def reset(location: Location, *, by: str) -> None:
    """Make a ledger whose first record says who chose to start again. Every host then accepts it.

    Raises UsageError if the ledger holds any record, so this never destroys anything.
    """
    with closing(open_storage(location, create=True)) as storage:
        if not is_empty(storage):
            raise UsageError(f"The ledger {storage.name} holds records, so it was left as it is.")

    def note(txn: Transaction) -> None:
        txn.durable = True
        txn.add(txn.read(Tail, "/resets"), ResetRecord(), {"by": by})

    with Ledger(location, create=False) as ledger:
        ledger.transact(note)
