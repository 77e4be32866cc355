"""A tool's JSON Schema as a decision's record keeps it, so that the call can be decided again.

Each conversation stores a schema once, with the first call that uses it. A schema can be built from a person's own
data, as an enum of their accounts is, so it has to be erased with the conversation.
"""

from collections.abc import Mapping
from typing import NamedTuple

import orjson

from grbl_runtime.guards.inputs import Unreadable, readable
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Ledger
from grbl_runtime.values import Json

_MAX_CACHED = 1024
_PROSE = ("description", "title", "examples")
_VALUES = ("default", "const", "enum")


class StoredSchema(NamedTuple):
    digest: str | None
    """Empty if the call had no schema, and None if it had one that cannot be stored."""
    serialised: bytes = b""


class Schemas:
    """Prepares schemas for storage, and remembers the ones that it has met."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._met: dict[bytes, StoredSchema] = {}

    def stored(self, schema: Mapping[str, Json] | None) -> StoredSchema:
        if not schema:
            return _NONE
        try:
            given = orjson.dumps(schema, default=readable)
        except (orjson.JSONEncodeError, Unreadable):
            return StoredSchema(None)
        if (stored := self._met.get(given)) is None:
            serialised = orjson.dumps(self._pruned(orjson.loads(given)))
            if len(self._met) >= _MAX_CACHED:
                self._met = {}
            stored = self._met[given] = StoredSchema(self._ledger.pseudonym("schema", serialised)[:16], serialised)
        return stored

    def _pruned(self, part: Json, name: str = "") -> Json:
        """Without prose, which no decision reads. Its values are masked as the argument of that name would be."""
        if isinstance(part, list):
            return [self._pruned(item, name) for item in part]
        if not isinstance(part, dict):
            return part
        pruned = {}
        for key, item in part.items():
            if key in ("properties", "$defs", "definitions") and isinstance(item, dict):
                pruned[key] = {field: self._pruned(inner, field) for field, inner in item.items()}
            elif key in _VALUES:
                (pruned[key],) = masked(self._ledger, {name: item})[0].values()
            elif key not in _PROSE:
                pruned[key] = self._pruned(item, name)
        return pruned


_NONE = StoredSchema("")
