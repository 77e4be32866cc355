"""grbl outcome: record how well a conversation went."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from grbl_runtime.cli.options import json_option, with_runtime
from grbl_runtime.cli.output import done
from grbl_runtime.errors import UsageError

if TYPE_CHECKING:
    from grbl_runtime.runtime import Runtime


@click.command()
@click.argument("conversation")
@click.argument("score", type=float)
@click.option("--evaluator", required=True, metavar="NAME", help="Who or what gave the score.")
@click.option("--severity", type=float, help="From 0 to 1: how much a failure matters.")
@click.option("--attempt-group", metavar="NAME", help="Shared by conversations that try the same task.")
@click.option("--note", default="", help="For the record.")
@with_runtime
@json_option
def outcome(runtime: Runtime, conversation: str, score: float, as_json: bool, **details: Any) -> None:
    """Record how well CONVERSATION went, as a SCORE from 0 to 1."""
    from grbl_runtime.records.conversation import OpenedRecord

    opening = next(OpenedRecord.among(runtime.ledger.stream(runtime.conversation(conversation).stream)), None)
    if opening is None:
        raise UsageError(f'{runtime.name} has no conversation "{conversation}". `grbl log` shows the recent ones.')
    principal, context = opening.payload.get("principal"), opening.context
    chat = runtime.conversation(conversation, principal=principal, context=context)
    chat.outcome(score, **details)
    done(f"Recorded {score:g} for {conversation}.", as_json, conversation=conversation, score=score)
