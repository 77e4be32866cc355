"""The hash-chained record that every state is a fold over."""

from grbl_runtime.ledger.async_bridge import offload
from grbl_runtime.ledger.folds import Fold, Tail
from grbl_runtime.ledger.ledger import Ledger, Transaction
from grbl_runtime.ledger.records import CLOCK_SKEW
from grbl_runtime.ledger.sandbox import Sandbox
from grbl_runtime.ledger.storage import Conflict
from grbl_runtime.records import Record

__all__ = ["CLOCK_SKEW", "Conflict", "Fold", "Ledger", "Record", "Sandbox", "Tail", "Transaction", "offload"]
