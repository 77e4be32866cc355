"""A record as one line of JSON, as exports and archives hold it."""

import orjson

from grbl_runtime.errors import LedgerAltered, UsageError
from grbl_runtime.ledger.records import parse_id
from grbl_runtime.records import Row

_TEXT, _OPTIONAL = (str,), (str, type(None))
_TYPES = (_TEXT, _TEXT, (int,), _TEXT, (int,), _OPTIONAL, _TEXT, _OPTIONAL, _OPTIONAL, _TEXT)


def line_of(row: Row) -> bytes:
    try:
        return orjson.dumps(row._asdict() | {"id": f"{row.id:016x}"}, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:
        raise LedgerAltered(f"Record {row.seq} of stream {row.stream} has a column of the wrong type.") from None


def object_in(line: str | bytes, place: str) -> dict[str, object]:
    """Like `row_of`, this raises LedgerAltered, with a message that starts with `place`."""
    try:
        if isinstance(entry := orjson.loads(line), dict):
            return entry
    except orjson.JSONDecodeError:
        pass
    raise LedgerAltered(f"{place}: this line is not a JSON object.")


def row_of(entry: dict[str, object], place: str) -> Row:
    try:
        row = Row(**entry)  # type: ignore[arg-type]
        if all(type(value) in types for value, types in zip(row, _TYPES, strict=True)):
            return row._replace(id=parse_id(str(row.id)))
    except (TypeError, UsageError):
        pass
    raise LedgerAltered(f"{place}: this line does not have the columns of a record.")
