"""grbl approve, grbl reject and grbl taught"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from grbl_runtime.cli.options import by_option, json_option, located, note_option, open_runtime_of, open_runtimes
from grbl_runtime.cli.output import done, echo_json, say, when
from grbl_runtime.text import call_text

if TYPE_CHECKING:
    from grbl_runtime import Runtime
    from grbl_runtime.guards.origin.teaching import Scope


@click.command()
@click.argument("id", required=False)
@by_option
@note_option
@click.option(
    "--teach",
    type=click.Choice(["none", "conversation", "principal"]),
    help="Let the values that had no voucher pass from now on. Left out, the constitution's approvals.teach decides.",
)
@click.option("--conversation", metavar="ID", help="List only the calls of this conversation.")
@click.option("--principal", metavar="NAME", help="List only the calls made for this person.")
@click.option("--tool", metavar="NAME", help="List only the calls of this tool.")
@click.option("--rule", metavar="ID", help="List only the calls that this rule or limit held.")
@click.option("--group", metavar="NAME", help="List only the calls that wait for this group of reviewers.")
@click.option("--search", "text", metavar="TEXT", help="List only the calls that mention this.")
@located
@json_option
def approve(
    id: str | None,
    by: str,
    note: str,
    teach: Scope | None,
    constitution: str | None,
    ledger: str,
    as_json: bool,
    **filters: str | None,
) -> None:
    """Let a held call run once or, with no ID, list the calls that wait."""
    if id is not None:
        call = _reviewing(id, constitution, ledger).approve(id, by=by, note=note, teach=teach)
        then = "It runs once, when the agent resumes or makes the same call again."
        message = f"Approved {id} as {by}. " + (f"It still needs {call.needs_text}." if call.needs else then)
        done(message, as_json, id=id, status=call.status, by=by, needs=call.needs)
        return
    waiting = [call for grbl in open_runtimes(constitution, ledger) for call in grbl.pending(limit=None, **filters)]
    if as_json:
        echo_json(waiting)
        return
    for call in waiting:
        say(f"{call.id}  {call_text(call.tool, call.args)}")
        say(f"  {call.reason}" + (f" It needs {call.needs_text}." if call.needs else ""))
        say(f"  For {call.principal or 'nobody named'} in {call.conversation}, until {when(call.expires.timestamp())}.")
    say("`grbl approve ID` or `grbl reject ID` decides one." if waiting else "No call is waiting.", err=True)


@click.command()
@click.argument("id")
@by_option
@note_option
@click.option("--message", default="", help="Words for the model, such as what to do instead. It never sees the note.")
@located
@json_option
def reject(id: str, by: str, note: str, message: str, constitution: str | None, ledger: str, as_json: bool) -> None:
    """Deny a held call, or withdraw an approval that is still unused."""
    _reviewing(id, constitution, ledger).reject(id, by=by, note=note, message=message)
    done(f"Rejected {id} as {by}.", as_json, id=id, status="rejected", by=by)


@click.command()
@click.option("--revoke", metavar="ID", help="Take back what the approval of this call taught.")
@by_option
@located
@json_option
def taught(revoke: str | None, by: str, constitution: str | None, ledger: str, as_json: bool) -> None:
    """List the values that earlier approvals let pass without asking again."""
    if revoke is not None:
        open_runtime_of(revoke, constitution, ledger).revoke(revoke, by=by)
        done(f"Revoked what {revoke} taught, as {by}.", as_json, id=revoke, status="revoked", by=by)
        return
    found = [each for grbl in open_runtimes(constitution, ledger) for each in grbl.taught()]
    if as_json:
        echo_json(found)
        return
    for each in found:
        where = f"For {each.principal}" if each.scope == "principal" else f"In {each.conversation}"
        sites = f" Also links to {', '.join(each.sites)}." if each.sites else ""
        say(f"{each.id}  {call_text(each.tool, each.values)}")
        say(f"  {where}, until {when(each.expires.timestamp())}.{sites} Approved by {', '.join(each.by) or 'someone'}.")
    say("`grbl taught --revoke ID` takes one back." if found else "No approval has taught anything.", err=True)


def _reviewing(id: str, constitution: str | None, ledger: str) -> Runtime:
    """The runtime of the call's agent. If the webhook's secret is at hand, it announces the review itself."""
    grbl = open_runtime_of(id, constitution, ledger)
    grbl.approvals.start_announcing(secret_required=False)
    return grbl
