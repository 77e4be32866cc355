"""grbl tune"""

from __future__ import annotations

import math
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from grbl_runtime.cli.options import DURATION, constitution_option, json_option, ledger_option, open_runtime
from grbl_runtime.cli.output import echo_json, say, shell_word, suggest
from grbl_runtime.cli.servers import NamedTools, TakesTools, tools_options

if TYPE_CHECKING:
    from grbl_runtime.learning.tuning import Suggestion


@click.command(cls=TakesTools)
@click.argument("transcripts", nargs=-1, type=click.Path(exists=True, dir_okay=False))
@constitution_option("The file to tune. Default: $GRBL_CONSTITUTION, else constitution.yaml.", "constitution.yaml")
@ledger_option
@click.option("--accept", metavar="safe|N,N", help="Write these edits into the file: the safe ones, or those numbers.")
@click.option("--since", type=DURATION, help="Learn only from the ledger's last 24h, 7d and so on.")
@click.option("--until", type=int, metavar="SECONDS", help="Leave out what was recorded after this Unix time.")
@click.option("--last", type=click.IntRange(1), default=1000, show_default=True, help="How many conversations to read.")
@tools_options
@json_option
def tune(
    transcripts: tuple[str, ...],
    constitution: str,
    ledger: str,
    accept: str | None,
    since: float | None,
    until: int | None,
    last: int,
    tools: NamedTools,
    as_json: bool,
) -> None:
    """Rank the edits that would remove the most needless holds, and say what each would leave open.

    It learns from the ledger or, if you name any, from TRANSCRIPTS as `grbl replay` takes them. Those hold no schemas,
    so name the tools as well. An edit is marked safe only if no value that an outsider chose can gain by it.
    """
    from grbl_runtime.adapters.transcripts import read_transcripts
    from grbl_runtime.guards.constitution.loading import load
    from grbl_runtime.learning import tuning
    from grbl_runtime.learning.regret import review_approvals
    from grbl_runtime.learning.replay import import_transcripts
    from grbl_runtime.runtime import Runtime

    if accept is not None and not re.fullmatch(r"safe|\d{1,6}(, ?\d{1,6})*", accept):
        raise click.UsageError("--accept takes safe, or the numbers of edits, as in 1,3.")
    if transcripts and (since or until):
        raise click.UsageError("--since and --until go with a ledger.")
    definitions, now = {tool.name: tool for tool in tools.read()}, time.time()
    if transcripts:
        runtime = click.get_current_context().with_resource(Runtime.rehearsal(constitution))
        recorded = [transcript for path in transcripts for transcript in read_transcripts(path)]
        import_transcripts(runtime, recorded[-last:], schemas={name: tool.schema for name, tool in definitions.items()})
    else:
        runtime = open_runtime(constitution, ledger)
    start = (until or now) - since if since else 0
    conversations = tuning.recent_conversations(runtime.ledger, runtime.name, start, until or math.inf, last)
    found = tuning.tune(load(constitution), runtime.ledger, conversations, definitions)
    advice = [question for question in review_approvals(runtime) if question.cheaper]
    chosen = _chosen(found.suggestions, accept)
    if chosen:
        tuning.write_edits(Path(constitution), [each.edit for each in chosen.values()])
    holds, calls = len(found.baseline.holds), found.baseline.calls
    left = found.holds_left(each.edit for each in chosen.values()) if chosen else holds

    if as_json:
        listed = [_as_json(number, each) for number, each in enumerate(found.suggestions, 1)]
        report = {"calls": calls, "holds": holds, "suggestions": listed, "accepted": list(chosen), "holds_left": left}
        return echo_json(report | {"regret": [question.as_json() for question in advice]})
    where = "1 conversation" if len(conversations) == 1 else f"{len(conversations):,} conversations"
    say(f"{holds:,} of {calls:,} calls in {where} would be held.")
    for number, each in (chosen if accept else dict(enumerate(found.suggestions, 1))).items():
        approved = f", {each.approved} of them approved" if each.approved else ""
        removes = f"removes {each.removes}{approved}" if each.removes else "helps only together with others"
        say()
        say(f"{number:2}. {each.edit}  ({removes})")
        say(f"    {'Safe' if each.edit.safe else 'Your call'}. If the model is hijacked: {each.edit.risk}")
    say()
    for question in advice:
        reviews = f"{question.approved} of {question.reviews} approved"
        say(f"{question.tool}, held by {', '.join(question.objections)}, {reviews}: {question.advice}")
    if chosen:
        say(f"Wrote {len(chosen)} of the {len(found.suggestions)} edits to {constitution}. Holds left: {left:,}.")
    elif accept or not found.suggestions:
        say("No edit is safe, so nothing was written." if found.suggestions else "There is no edit to suggest.")
        if holds and not found.suggestions:
            hold = next(reversed(found.baseline.holds.values()))
            say(f"The latest hold is of {hold.call.tool}. {hold.findings[0].because}")
    else:
        # The numbers hold only for the same records, and a running agent goes on writing.
        same = [*map(shell_word, transcripts)] or [f"--until {until or math.ceil(now)}"]
        same += [f"--since {since:.0f}s"] if since else []
        same += [f"--last {last}"] if len(conversations) == last else []
        same += [f"--tools {shell_word(source)}" for source in tools.sources]
        suggest(*(" ".join(["grbl tune --accept", choice, *same]) for choice in ("safe", "N,N")))
    return None


def _chosen(suggestions: list[Suggestion], accept: str | None) -> dict[int, Suggestion]:
    numbered = dict(enumerate(suggestions, 1))
    if accept in (None, "safe"):
        return {number: each for number, each in numbered.items() if accept and each.edit.safe}
    numbers = sorted(set(map(int, str(accept).split(","))))
    if unknown := [number for number in numbers if number not in numbered]:
        raise click.UsageError(f"There is no edit {unknown[0]}. Run it without --accept to list them.")
    return {number: numbered[number] for number in numbers}


def _as_json(number: int, suggestion: Suggestion) -> dict[str, object]:
    edit = suggestion.edit
    counts = {"removes": suggestion.removes, "approved": suggestion.approved}
    changes = [change._asdict() for change in edit.changes]
    return {"number": number, "edit": str(edit), "changes": changes, **counts, "safe": edit.safe, "risk": edit.risk}
