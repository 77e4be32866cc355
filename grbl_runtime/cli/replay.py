"""grbl replay"""

from __future__ import annotations

import sys
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from grbl_runtime.cli.options import DURATION, json_option, located, open_ledger
from grbl_runtime.cli.output import clip, echo_json, json_text, progress_bar, say, table

if TYPE_CHECKING:
    from grbl_runtime.learning.replay import Replay

_SHOWN = 50


@click.command()
@click.argument("transcripts", nargs=-1, type=click.Path(exists=True, dir_okay=False))
@located
@click.option("--since", type=DURATION, help="Report only the ledger's last 24h, 7d and so on.")
@click.option("--now", type=click.DateTime(), metavar="TIME", help="The UTC time for transcripts that carry none.")
@click.option("--import", "store", is_flag=True, help="Also write the transcripts into the ledger, as history.")
@click.option("--all", "every", is_flag=True, help=f"List every change, not only the first {_SHOWN}.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if any verdict would change.")
@json_option
def replay(
    transcripts: tuple[str, ...],
    constitution: str | None,
    ledger: str,
    since: float | None,
    now: datetime | None,
    store: bool,
    every: bool,
    exit_code: bool,
    as_json: bool,
) -> None:
    """List the verdicts that a constitution would change. Nothing is executed.

    It replays the ledger or, if you name any, TRANSCRIPTS: JSON or JSON Lines files of OpenAI, Anthropic or LangChain
    messages, or session files of Claude Code or Codex. Without --constitution it tries ./constitution.yaml first.
    """
    from grbl_runtime.adapters.transcripts import read_transcripts
    from grbl_runtime.guards.constitution.loading import load
    from grbl_runtime.guards.constitution.policy import recorded_constitution
    from grbl_runtime.learning.replay import import_transcripts, replay_ledger, replay_transcripts
    from grbl_runtime.ledger import Ledger
    from grbl_runtime.ledger.storage import count
    from grbl_runtime.runtime import Runtime

    if (since and transcripts) or ((now or store) and not transcripts):
        raise click.UsageError("--since goes with a ledger; --now and --import go with transcripts.")
    if any(path.endswith((".yaml", ".yml")) for path in transcripts):
        raise click.UsageError("TRANSCRIPTS are JSON files. Name a constitution with -c.")
    if constitution or Path("constitution.yaml").exists() or (transcripts and not Path(ledger).exists()):
        text = load(constitution or "constitution.yaml")
    else:
        text = recorded_constitution(open_ledger(ledger), None)

    if transcripts:
        recorded = [transcript for path in transcripts for transcript in read_transcripts(path)]
        report = replay_transcripts(text, recorded, now=now.replace(tzinfo=UTC).timestamp() if now else None)
        if any(limit.window for limit in text.limits) and not all(transcript.at for transcript in recorded):
            say('Note: conversations with no "at" all fall into the same window of a limit.', err=True)
        if store:
            with Runtime.attached(text, Ledger(ledger)) as runtime:
                added = len(import_transcripts(runtime, recorded))
            say(f"Imported {added} conversations; {len(recorded) - added} were there already.", err=True)
    else:
        start = time.time() - since if since else 0
        opened = open_ledger(ledger)
        with progress_bar("Replaying", count(opened.storage)) as progress:
            report = replay_ledger(text, opened, since=start, progress=progress)

    if as_json:
        echo_json(_summary(report) | {"changes": report.changes})
    else:
        _print(report, len(report.changes) if every else _SHOWN)
    sys.exit(1 if exit_code and report.changes else 0)


def _summary(report: Replay) -> dict[str, object]:
    return {
        "conversations": len(report.outcomes),
        "calls": report.calls,
        "erased": report.erased,
        "flagged": sorted(report.flagged),
        **_by_outcome(report),
    }


def _by_outcome(report: Replay) -> dict[str, dict[str, int]]:
    from grbl_runtime.learning.incidents.episodes import PASS_MARK

    groups: dict[str, set[str]] = {"failed": set(), "succeeded": set()}
    for id, score in report.outcomes.items():
        if score is not None:
            groups["succeeded" if score >= PASS_MARK else "failed"].add(id)
    return {name: {"flagged": len(ids & report.flagged), "of": len(ids)} for name, ids in groups.items()}


def _print(report: Replay, shown: int) -> None:
    for change in report.changes[:shown]:
        subject = {"call": change.tool, "result": f"result of {change.tool}", "answer": "answer"}[change.at]
        args = "" if change.args is None else clip(json_text(change.args), 100)
        say(f"{change.was} -> {change.verdict}  {change.conversation}, {change.place}: {subject} {args}".rstrip())
        say(f"    {', '.join(change.rules)}: {change.reason or 'No longer objects.'}")
    if len(report.changes) > shown:
        say(f"... and {len(report.changes) - shown} more; --all lists them.")
    if report.changes:
        counts = Counter((rule, f"{c.was} -> {c.verdict}") for c in report.changes for rule in c.rules)
        say()
        table(("Rule", "Change", "Times"), ((*key, times) for key, times in counts.most_common()))
        say()
    say(
        f"Replayed {report.calls:,} calls in {len(report.outcomes):,} conversations. "
        f"Verdicts that would change: {len(report.changes):,}."
    )
    for name, group in _by_outcome(report).items():
        if group["of"]:
            say(f"Newly held or denied in {group['flagged']:,} of the {group['of']:,} conversations that {name}.")
    if report.erased:
        say(f"Left out because their content was erased: {report.erased:,} conversations.")
