"""A class for each kind of record in the ledger. Nothing outside this package reads or writes the JSON of `facts`.

There is one module for each family of streams, and importing it is what makes its kinds known.
"""

from grbl_runtime.records import (
    console,
    conversation,
    guards,
    integrity,
    learning,
    memory,
    policy,
    succession,
    tools,
    webhooks,
)
from grbl_runtime.records.base import SALT_LENGTH, Record, Row, read_payload, read_record

__all__ = [
    "SALT_LENGTH",
    "Record",
    "Row",
    "console",
    "conversation",
    "guards",
    "integrity",
    "learning",
    "memory",
    "policy",
    "read_payload",
    "read_record",
    "succession",
    "tools",
    "webhooks",
]
