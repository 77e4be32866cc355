"""Keeping credentials and personal data out of the ledger, results and answers."""
