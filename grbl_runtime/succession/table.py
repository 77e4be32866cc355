"""Read an evaluation table: one row per item, one score column per model."""

import csv
import difflib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from grbl_runtime.errors import UsageError

POOLED = "all"
MAX_ROWS = 5_000_000
_HEADER_WITHIN = 50
_WORDS = {"true": 1.0, "yes": 1.0, "pass": 1.0, "false": 0.0, "no": 0.0, "fail": 0.0}
_SUMMARY = re.compile(r"(grand |overall )?(totals?|sum|average|avg|mean|overall)[.:]?", re.IGNORECASE)
_JSON_ARRAY = re.compile(r"\s*\[\s*[{\]]")
_JSON_LINES = re.compile(r'\A\s*\{|^\{ *"\w+" *:', re.MULTILINE)

_Cells = Iterator[tuple[int, Sequence[object]]]


class Row(NamedTuple):
    """One item. A score is None where its cell is empty."""

    number: int
    context: str
    incumbent: float | None
    successor: float | None


def read_table(
    path: Path, incumbent: str, successor: str, context: str | None = None, *, encoding: str = "utf-8-sig"
) -> list[Row]:
    """Read the named columns of a CSV or JSON Lines file. Raises UsageError, naming the row and column at fault."""
    columns = [incumbent, successor, *([context] if context is not None else [])]
    try:
        with path.open(encoding=encoding, newline="") as file:
            rows = [_row(number, values, columns) for number, values in islice(_cells(file, columns), MAX_ROWS + 1)]
    except UnicodeError:
        raise UsageError(
            f"{path}: not {encoding.removesuffix('-sig').upper()} text. Save it as CSV UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except (UsageError, OSError, LookupError, csv.Error) as error:
        raise UsageError(f"{path}: {error}") from None
    if not rows:
        raise UsageError(f"{path}: the table has a header but no rows.")
    if len(rows) > MAX_ROWS:
        raise UsageError(f"{path}: more than {MAX_ROWS:,} rows. Replay a sample of them.")
    return rows


def merge_spellings(rows: Sequence[Row]) -> tuple[list[Row], dict[str, str]]:
    """Contexts that differ only in case, width or a full stop become the commonest. Also returns what was renamed."""
    usual: dict[str, str] = {}
    counts = Counter(row.context for row in rows)
    names = {name: usual.setdefault(_plain(name).removesuffix("."), name) for name, _ in counts.most_common()}
    renamed = {old: new for old, new in names.items() if old != new}
    return [row._replace(context=renamed[row.context]) if row.context in renamed else row for row in rows], renamed


def _cells(file: Iterator[str], columns: Sequence[str]) -> _Cells:
    top = list(islice(file, _HEADER_WITHIN))
    text = "".join(top)
    if not text.strip():
        raise UsageError("the file is empty.")
    if "\0" in text:
        raise UsageError("not a text table. Save it as CSV UTF-8, or pass --encoding utf-16-le if it is UTF-16.")
    if _JSON_ARRAY.match(text):
        raise UsageError("this is one JSON array. Put one object on each line instead, as `jq -c '.[]'` does.")
    return _json_cells(chain(top, file), columns) if _JSON_LINES.search(text) else _csv_cells(top, file, columns)


def _json_cells(lines: Iterable[str], columns: Sequence[str]) -> _Cells:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            item = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"row {number} is not JSON ({error}). Put one whole object on each line.") from None
        if not isinstance(item, Mapping):
            raise UsageError(f"row {number} is not a JSON object. Put one object on each line.")
        names = list(item)
        yield number, [item[c] if c in item else item[names[_position(c, names, number)]] for c in columns]


def _csv_cells(top: Sequence[str], rest: Iterable[str], columns: Sequence[str]) -> _Cells:
    # Cells beside the scores may hold whole transcripts.
    csv.field_size_limit(max(csv.field_size_limit(), 2**26))
    delimiter, start, header = _find_header(top, columns)
    positions = [_position(column, header, start) for column in columns]
    number, label, summaries = start, "", Counter[str]()
    last: tuple[int, list[str]] | None = None  # Held back, until it is known not to be a summary.
    try:
        reader = csv.reader(chain(top[start:], rest), delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, cells in enumerate(reader, start + 1):
            if cells == header or not "".join(cells).strip():
                continue
            if "".join(cells[len(header) :]).strip():
                raise UsageError(
                    f"row {number} has {len(cells)} cells, but the header has {len(header)}. "
                    f"Put quotes around any cell that holds {delimiter!r}."
                )
            if len(cells) <= max(positions):
                absent = next(c for c, p in zip(columns, positions, strict=True) if p >= len(cells))
                raise UsageError(f"row {number} ends before column {absent!r}. Complete the row or remove it.")
            if last:
                yield last
            last, label = (number, [cells[p] for p in positions]), next(filter(None, map(str.strip, cells)))
            if _SUMMARY.fullmatch(label):
                summaries[label] += 1
    except csv.Error as error:
        raise UsageError(f"row {number + 1} has a quote that is not closed properly ({error}).") from None
    if last and summaries[label] == 1:
        raise UsageError(f"row {last[0]}, {label!r}, looks like a summary and would count as an item. Remove it.")
    if last:
        yield last


def _find_header(lines: Sequence[str], columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter and line that name the most wanted columns; a title or a `sep=` line may come first."""
    wanted = set(map(_plain, columns))
    candidates = [
        (delimiter, number, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for number, line in enumerate(lines, 1)
        if line.strip()
        for delimiter in ",;\t|"
    ]
    return max(candidates, key=lambda c: (len(wanted & set(map(_plain, c[2]))), len(c[2]) > 1, -c[1], len(c[2])))


def _position(column: str, names: Sequence[str], number: int) -> int:
    found = [i for i, name in enumerate(names) if name == column]
    found = found or [i for i, name in enumerate(names) if _plain(name) == _plain(column)]
    if len(found) > 1:
        raise UsageError(f"row {number} has {len(found)} columns named {column!r}. Rename all but one.")
    if not found:
        close = difflib.get_close_matches(column, names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(repr(n[:40]) for n in names[:30])}."
        raise UsageError(f"row {number} has no column {column!r}. {hint}")
    return found[0]


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _row(number: int, cells: Sequence[object], columns: Sequence[str]) -> Row:
    context = POOLED
    if len(columns) == 3:
        context = "" if cells[2] is None else unicodedata.normalize("NFC", " ".join(str(cells[2]).split()))
        if not context:
            raise UsageError(f"row {number}, column {columns[2]!r} is empty. Give every row a context.")
    return Row(number, context, read_score(cells[0], number, columns[0]), read_score(cells[1], number, columns[1]))


def read_score(cell: object, number: int, column: str) -> float | None:
    text = "" if cell is None else str(cell).strip().lower()
    if not text:
        return None
    if text in _WORDS:
        return _WORDS[text]
    try:
        # No score reaches a thousand, so a comma can only be a decimal mark.
        score = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        score = -1
    if "_" in text or not 0 <= score <= 1:
        raise UsageError(
            f"row {number}, column {column!r}: {str(cell)[:40]!r} is not a score between 0 and 1. "
            "Rescale the column, or leave the cell empty if the score is missing."
        )
    return score
