"""The web console, where people answer held calls and read the ledger."""

from grbl_runtime.console.app import console_app

__all__ = ["console_app"]
