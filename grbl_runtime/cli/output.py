"""Printing. Ledger content is an outsider's text, so nothing reaches a terminal unescaped."""

import dataclasses
import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime

import click
from click.core import ParameterSource

from grbl_runtime.text import clip as clip
from grbl_runtime.text import visible


def say(line: str = "", *, err: bool = False) -> None:
    """Print one line. Data goes to stdout; pass `err` for a message."""
    click.echo(visible(line), err=err)


def echo_json(data: object) -> None:
    """Print JSON in ASCII. Dataclasses and times are understood."""
    click.echo(json.dumps(data, indent=2, default=_simplify))


def done(message: str, as_json: bool, **result: object) -> None:
    """Say what a command did. With `as_json`, stdout has only the result."""
    say(message, err=as_json)
    if as_json:
        echo_json(result)


def suggest(*commands: str) -> None:
    """Print what to run next, on the ledger and constitution that this command was given."""
    context, place = click.get_current_context(), ""
    for name in "constitution", "ledger":
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            place += f" --{name} {shell_word(context.params[name])}"
    for n, command in enumerate(commands):
        say(f"{'  or:' if n else 'Next:'} {command}{place}", err=True)


def shell_word(location: str) -> str:
    """A path as a shell takes it. A URL may hold a password, which should not be printed again."""
    return "URL" if "://" in location else shlex.quote(location)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns."""
    cells = [list(header), *([visible("" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for n, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        click.secho(line, bold=True if n == 0 else None)


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much is done. The bar shows on a terminal only, and only for long work."""
    hidden = total < 10_000 or not sys.stderr.isatty()
    with click.progressbar(length=total, label=label, file=sys.stderr, hidden=hidden, show_pos=True) as bar:
        yield lambda done: bar.update(done - bar.pos)


def json_text(value: object) -> str:
    """A value as one line of JSON, for `say` or `table`."""
    return json.dumps(value, ensure_ascii=False)


def when(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def _simplify(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    return value.isoformat() if isinstance(value, date) else str(value)
