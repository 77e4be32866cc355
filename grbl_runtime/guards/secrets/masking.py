"""Credentials are masked before anything is stored.

A mask ends in a keyed digest of what it hides. So the same credential gets the same mask and can still be vouched
for, while nobody without the key can forge or reverse one.
"""

import re

import orjson

from grbl_runtime.guards.detectors import may_hold_secret
from grbl_runtime.guards.secrets.structures import BY_NAME, hide
from grbl_runtime.ledger import Ledger
from grbl_runtime.values import Json

_MASK = re.compile(r"\[masked:(\w{1,20}):[0-9a-f]{16}\]")


def masked(ledger: Ledger, value: Json) -> tuple[Json, bytes]:
    """A plain JSON value with its credentials masked, and that serialised. The same object if it has none."""
    serialised = orjson.dumps(value)
    if not may_hold_secret(serialised):
        return value, serialised

    hidden = hide(value, ["secrets"], lambda kind, text: f"[masked:{kind}:{ledger.pseudonym('credential', text)[:16]}]")
    return (value, serialised) if hidden == value else (hidden, orjson.dumps(hidden))


def masked_kinds(text: str) -> set[str]:
    """The kinds of credential whose masks stand in a text."""
    return {"password" if kind == BY_NAME else kind for kind in _MASK.findall(text)}
