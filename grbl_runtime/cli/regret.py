"""grbl regret."""

import click

from grbl_runtime.cli.options import json_option, with_runtime
from grbl_runtime.cli.output import echo_json, say, table
from grbl_runtime.learning.regret import Costs, review_approvals
from grbl_runtime.runtime import Runtime

_DEFAULT = Costs()


@click.command(context_settings={"show_default": True})
@click.option("--ask", default=_DEFAULT.ask, help="The cost of asking a person.")
@click.option("--wrong-allow", default=_DEFAULT.wrong_allow, help="The cost of running a call that they rejected.")
@click.option("--wrong-deny", default=_DEFAULT.wrong_deny, help="The cost of denying a call that they approved.")
@click.option("--record", is_flag=True, help="Write the learner's updates and their compute cost to the ledger.")
@with_runtime
@json_option
def regret(runtime: Runtime, ask: float, wrong_allow: float, wrong_deny: float, record: bool, as_json: bool) -> None:
    """Show which held calls would have been cheaper to allow or deny than to ask about. It changes nothing."""
    questions = review_approvals(runtime, Costs(ask, wrong_allow, wrong_deny), record=record)
    if as_json:
        return echo_json([question.as_json() for question in questions])
    if not questions:
        return say("Nobody has reviewed a held call yet, so there is nothing to learn from.", err=True)
    rows = []
    for q in questions:
        saving = f"{q.savings[q.cheaper]:g}" if q.cheaper else None
        rows.append((q.tool, ", ".join(q.objections), q.reviews, q.approved, f"{q.charge:g}", saving, q.advice))
    table(["TOOL", "HELD BY", "REVIEWS", "APPROVED", "COST", "SAVING", "ADVICE"], rows)
    updates, seconds = sum(q.weight_updates for q in questions), sum(q.cpu_seconds for q in questions)
    say(f"Costs: ask {ask:g}, wrong allow {wrong_allow:g}, wrong deny {wrong_deny:g}.", err=True)
    return say(f"{updates} weight updates took {seconds:.3f} s{' and were recorded' if record else ''}.", err=True)
