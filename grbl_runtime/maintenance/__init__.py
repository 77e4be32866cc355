"""The jobs that keep a ledger in order. `grbl maintain` runs them, once or on a schedule."""

from grbl_runtime.maintenance.jobs import Report, maintain

__all__ = ["Report", "maintain"]
