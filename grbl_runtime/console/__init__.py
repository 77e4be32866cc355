"""The web console, where people review held calls and read the ledger."""

from grbl_runtime.console.app import console_app

__all__ = ["console_app"]
