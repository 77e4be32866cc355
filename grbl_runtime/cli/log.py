"""grbl log"""

import time

import click

from grbl_runtime.cli.options import DURATION, agent_of, json_option, located, open_ledger
from grbl_runtime.cli.output import clip, echo_json, say, table, when
from grbl_runtime.history.decisions import Capsule, capsules
from grbl_runtime.text import call_text


@click.command()
@located
@click.option("--conversation", metavar="ID", help="Only this conversation.")
@click.option("--principal", metavar="NAME", help="Only calls made for this person.")
@click.option("--tool", metavar="NAME", help="Only this tool.")
@click.option("--verdict", type=click.Choice(["allow", "ask", "deny"]), help="Only this verdict, enforced or observed.")
@click.option("--rule", metavar="ID", help="Only calls that this rule or limit objected to.")
@click.option("--search", "text", metavar="TEXT", help="Only calls that hold this text.")
@click.option("--since", type=DURATION, help="Only this far back, such as 15m or 7d.")
@click.option(
    "--limit", "-n", type=click.IntRange(0, 10**9), default=50, help="At most this many; 0 for all. Default: 50."
)
@json_option
def log(
    constitution: str | None, ledger: str, since: float | None, limit: int, as_json: bool, **filters: str | None
) -> None:
    """List recent decisions, the newest last."""
    start = since and time.time() - since
    found = list(
        capsules(open_ledger(ledger), agent=agent_of(constitution), since=start, limit=limit or None, **filters)
    )
    found.reverse()
    if as_json:
        echo_json(found)
    elif found:
        table(["ID", "TIME", "CONVERSATION", "VERDICT", "CALL", "RULES"], map(_row, found))
        say("`grbl show ID` explains one.", err=True)
    else:
        say("No decision matches.", err=True)


def _row(capsule: Capsule) -> list[str]:
    verdict = capsule.verdict
    if capsule.approval or capsule.observed != verdict:
        verdict += " (approved)" if capsule.approval else f" (would {capsule.observed})"
    conversation, call = clip(capsule.conversation or "(erased)", 20), clip(call_text(capsule.tool, capsule.args), 60)
    return [capsule.id, when(capsule.at.timestamp()), conversation, verdict, call, ", ".join(capsule.rules)]
