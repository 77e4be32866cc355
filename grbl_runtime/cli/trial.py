"""What `grbl amend` and `grbl constitution publish` do before they change anything."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from grbl_runtime.cli.options import DURATION, json_option
from grbl_runtime.cli.output import say, when
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.learning.replay import Replay, replay_ledger
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import id_back

RECENT_RECORDS = 20_000


def trial_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --since, --dry-run, --yes and --json."""
    for option in (
        json_option,
        click.option("--yes", "-y", is_flag=True, help="On a terminal, do not ask for confirmation."),
        click.option("--dry-run", is_flag=True, help="Show the change and its effect, and stop."),
        click.option("--since", type=DURATION, help="Try it on this much traffic. Default: the latest 20,000 records."),
    ):
        command = option(command)
    return command


def try_on_traffic(text: Constitution, ledger: Ledger, since: float | None, aside: bool) -> Replay:
    """Replay recent traffic under the text, and print how many verdicts would change."""
    if since is None:
        id = id_back(ledger, RECENT_RECORDS)
        start = record.at if id and (record := ledger.get(id)) else 0
    else:
        start = max(time.time() - since, 0)
    if start:
        say("Replaying recorded traffic…", err=True)
    effect, period = replay_ledger(text, ledger, since=start), f" since {when(start)}" if start else ""
    say(f"Of {effect.calls:,} recorded calls{period}, {len(effect.changes):,} would get another verdict.", err=aside)
    kinds = Counter((change.tool or change.at, change.was, change.verdict) for change in effect.changes)
    for (tool, was, verdict), count in kinds.most_common():
        say(f"  {count:>6,}  {tool}: {was} -> {verdict}", err=aside)
    return effect


def confirm(question: str, yes: bool) -> None:
    if sys.stdin.isatty() and not yes:
        click.confirm(question, abort=True, err=True)
