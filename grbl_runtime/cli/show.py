"""grbl show"""

from collections.abc import Iterator

import click

from grbl_runtime.cli.options import json_option, located, open_ledger
from grbl_runtime.cli.output import clip, echo_json, json_text, say, when
from grbl_runtime.history.decisions import Story, story

_VERDICTS = {"allow": "was allowed", "ask": "was held for approval", "deny": "was denied"}
_STATUSES = {
    "ok": "The tool ran.",
    "error": "The tool ran and failed.",
    "withheld": "The tool ran, and a rule withheld its result from the model.",
    "paused": "The tool started, and the run paused inside it.",
    "cancelled": "The tool started, and the run was cancelled.",
    "missing": "No result is on record. The tool may or may not have run.",
    "denied": "The tool did not run.",
    "waiting": "It is waiting: `grbl approve {id}` or `grbl reject {id}`.",
    "abandoned": "Its conversation went on without it, so it stopped waiting.",
    "expired": "It expired without running.",
    "approved": "It will run when the agent makes the same call again.",
    "rejected": "The tool did not run.",
    "released": "It then ran as {ran_as}.",
}


@click.command()
@click.argument("id")
@located
@json_option
def show(id: str, constitution: str | None, ledger: str, as_json: bool) -> None:
    """Explain one decision in plain words."""
    told = story(open_ledger(ledger), id)
    if as_json:
        echo_json(vars(told.capsule) | {key: value for key, value in vars(told).items() if key != "capsule"})
        return
    for line in _lines(told):
        say(line)


def _lines(told: Story) -> Iterator[str]:
    capsule = told.capsule
    whom = f" for {capsule.principal}" if capsule.principal else ""
    yield f"A call to {capsule.tool} ({capsule.effect}){whom} {_VERDICTS[capsule.verdict]}."
    if capsule.observed != capsule.verdict:
        yield f"With everything enforced, the verdict would have been {capsule.observed}."
    if capsule.approval:
        yield f"A person had approved it as {capsule.approval}."

    if capsule.erased:
        yield from ("", "Its arguments and reasons were erased.")
    elif capsule.args:
        yield from ("", "Arguments")
        for name, value in capsule.args.items():
            source = _provenance(capsule.vouchers[name], name in capsule.wanting) if name in capsule.vouchers else ""
            yield f"  {name} = {json_text(value)}{source}"
    if capsule.rules:
        yield from ("", "Why")
        for finding in capsule.findings:
            observed = "" if finding["enforced"] else ", not enforced"
            yield f"  {finding['rule']} ({finding['then']}{observed}): {finding['because']}"
            if finding["instead"]:
                yield f"    Instead: {finding['instead']}"
        if capsule.erased:
            yield from (f"  {rule} ({action})" for rule, action in capsule.rules.items())

    yield ""
    if cause := capsule.exposed_by:
        yield f"The model had seen untrusted content, first from {cause['source']} (record {cause['record']})."
    else:
        yield "The model had seen nothing untrusted."
    for review in told.reviews:
        who = f"{review.by or '(erased)'} at {when(review.at.timestamp())}{', signed in' * review.authenticated}"
        yield f"It was {'approved' if review.approves else 'rejected'} by {who}" + (
            f": {review.note}" if review.note else "."
        )
    if capsule.erased and told.status in ("waiting", "abandoned"):
        yield "It can no longer be approved."
    else:
        yield _STATUSES[told.status].format(id=capsule.id, ran_as=told.ran_as)
    if told.result is not None:
        yield f"  {clip(json_text(told.result), 400)}"

    yield ""
    details = {"id": capsule.id, "time": when(capsule.at.timestamp()), "agent": capsule.agent}
    more = {"conversation": capsule.conversation, "context": capsule.context, "constitution": capsule.constitution}
    for name, value in (details | more | capsule.system | {"trace": capsule.trace_id}).items():
        if value is not None:
            yield f"{name.replace('_', ' '):<15}{value}"


def _provenance(vouchers: list[dict[str, str]] | None, wanting: bool) -> str:
    if vouchers is None:
        return "  (needs a voucher)" if wanting else "  (no voucher)"
    sources = dict.fromkeys(voucher["source"] for voucher in vouchers)
    return f"  (vouched for by {', '.join(sources)})" if sources else ""
