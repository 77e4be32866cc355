"""Repairs: drafting them from an incident's evidence, qualifying them, and rolling them out."""

from grbl_runtime.learning.repairs.bundles import Bundle, Correction
from grbl_runtime.learning.repairs.compatibility import Relation
from grbl_runtime.learning.repairs.regressions import Regression
from grbl_runtime.learning.repairs.repair import Kind, Repair
from grbl_runtime.learning.repairs.service import Repairs
from grbl_runtime.learning.repairs.watch import Watch
from grbl_runtime.records.learning import Backtest, Gate, MutationResult

__all__ = [
    "Backtest",
    "Bundle",
    "Correction",
    "Gate",
    "Kind",
    "MutationResult",
    "Regression",
    "Relation",
    "Repair",
    "Repairs",
    "Watch",
]
