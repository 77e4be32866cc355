"""grbl erase."""

import re
import sys
from typing import Any

import click

from grbl_runtime.cli.options import DURATION, agent_of, by_option, json_option, located, open_ledger
from grbl_runtime.cli.output import echo_json, progress_bar, say
from grbl_runtime.errors import GrblError, UsageError


def _age(text: str) -> float:
    """A duration, which may be zero here: that is everything so far."""
    return 0.0 if re.fullmatch("0+[wdhms]", text) else DURATION(text)


@click.command()
@located
@click.option("--principal", metavar="NAME", help="A person's conversations and memories, and their name.")
@click.option("--conversation", metavar="ID", help="One conversation, and what was copied from it.")
@click.option("--older-than", type=_age, metavar="AGE", help="All content older than this, memories too: 90d, 12w...")
@click.option("--agent", metavar="NAME", help="Only this agent's records. Default: --constitution's, else all.")
@click.option("--dry-run", is_flag=True, help="Say what would be erased, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. It asks on a terminal only.")
@click.option("--no-scrub", is_flag=True, help="Leave clearing the database's files to a later erasure.")
@by_option
@json_option
def erase(
    constitution: str | None,
    ledger: str,
    agent: str | None,
    dry_run: bool,
    yes: bool,
    no_scrub: bool,
    by: str,
    as_json: bool,
    **what_to_erase: Any,
) -> None:
    """Remove content from the ledger for good, and record that it is gone.

    Verdicts, exposure and budgets stay, and so does every hash. No copy is left in the database's files. If they have
    to be rewritten for that, running agents wait, and their calls are refused after 10 seconds.
    """
    from grbl_runtime.guards.constitution.people import named
    from grbl_runtime.ledger import erasing
    from grbl_runtime.ledger.queries import agents

    if sum(value is not None for value in what_to_erase.values()) != 1:
        raise UsageError("Give exactly one of --principal, --conversation and --older-than.")
    by, agent, opened = named(by), agent or agent_of(constitution), open_ledger(ledger)
    plan = erasing.plan_erasure(opened, agent=agent, **what_to_erase)
    if agent and (others := [name for name in agents(opened) if name != agent]):
        say(f"Only the records of {agent}. Not covered: {', '.join(others)}.", err=True)
    if not plan.known:
        raise GrblError(f"The ledger has no such {plan.ground}, so nothing was erased. Check the spelling and case.")

    what = f"{plan.records:,} payloads in {len(plan.payloads):,} streams ({plan.conversations:,} conversations)"
    if not dry_run:
        if plan.records and not yes and sys.stdin.isatty():
            click.confirm(f"Erase {what}? This cannot be undone.", abort=True, err=True)
        with progress_bar("Erasing", plan.records) as progress:
            erasing.erase(opened, plan, by=by, scrub=not no_scrub, progress=progress)
    if as_json:
        counts = {"records": plan.records, "streams": len(plan.payloads), "conversations": plan.conversations}
        echo_json({**counts, "erased": not dry_run, "scrubbed": not (dry_run or no_scrub)})
    elif dry_run:
        say(f"Would erase {what}.")
    else:
        say(f"Erased {what}.")
        left = "Copies may be left in the database's files until the next erasure that scrubs them."
        say(left if no_scrub else "Backups, exports and your agent's own stores keep their copies.", err=True)
