"""grbl succession: follow and steer a change of model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from grbl_runtime.cli.options import (
    by_option,
    constitution_option,
    json_option,
    ledger_option,
    with_runtime,
)
from grbl_runtime.cli.output import clip, done, echo_json, say, table, when
from grbl_runtime.text import call_text
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.runtime import Runtime
    from grbl_runtime.succession.reports import ContextStatus


@click.group()
def succession() -> None:
    """Follow and steer a change of model."""


@succession.command()
@with_runtime
@json_option
def status(runtime: Runtime, as_json: bool) -> None:
    """Show each context's office, evidence, share, cost and latency."""
    statuses = runtime.successions.status()
    if as_json:
        echo_json({"successions": statuses})
        return
    if not statuses:
        say("The constitution declares no succession.", err=True)
    for found in statuses:
        say(
            f"{found.id}: {found.incumbent} -> {found.successor}, judged by {found.evaluator}, "
            f"margin {found.margin:g}, generation {found.generation}"
        )
        if found.contexts:
            header = "CONTEXT", "OFFICE", "SHARE", "SEEN", "EVIDENCE", "NEXT RUNG", "SCORE", "RATED"
            rows = (_row(name, context, found.incumbent) for name, context in found.contexts.items())
            table((*header, "COST A TURN", "SECONDS", "SHADOWS"), rows)
        for note in found.notes:
            say(note)


@succession.command()
@click.argument("id")
@with_runtime
@json_option
def history(runtime: Runtime, id: str, as_json: bool) -> None:
    """List promotions, rollbacks, outages and orders."""
    found = runtime.successions.history(id)
    if as_json:
        echo_json(found)
    else:
        table(("WHEN", "CONTEXT", "WHAT"), ((when(e.at), e.context or "(all)", e.what) for e in found.events))


@succession.command()
@click.argument("id")
@click.option("--context", metavar="NAME", help="Only this context.")
@click.option("--limit", "-n", type=click.IntRange(1, 10**9), default=10, show_default=True)
@with_runtime
@json_option
def pairs(runtime: Runtime, id: str, context: str | None, limit: int, as_json: bool) -> None:
    """Show the latest shadowed turns, side by side."""
    found = runtime.successions.pairs(id, context=context, limit=limit)
    if as_json:
        echo_json(found)
        return
    for pair in found:
        about = "(erased)" if pair["erased"] else pair.get("void") or pair.get("request", "")
        say(f"{when(pair['at'])}  {pair['context']}  {clip(about, 100)}")
        for role in "incumbent", "successor":
            side = pair[role]
            calls = [call_text(action["tool"], action["args"]) for action in side.get("actions", ())]
            did = " ".join(filter(None, [side.get("note") and f"[{side['note']}]", *calls, side.get("answer")]))
            say(f"  {role} {_number(side['score'], '.2f'):>4}{'*' if pair['shadow'] == role else ' '} {clip(did, 140)}")
    say("* marks the shadow." if found else f"No turn has been shadowed{_within(context)} yet.", err=True)


@succession.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--incumbent", metavar="NAME", required=True, help="Its column; or its provider, prompt, model or log.")
@click.option("--successor", metavar="NAME", required=True, help="The same for the successor.")
@click.option("--context", metavar="NAME", help="The column or metadata key that gives each row's context.")
@click.option("--metric", metavar="NAME", help="Which of promptfoo's or Inspect's scores to use.")
@click.option("--margin", type=float, default=0.0, help="How much worse the successor may be, up to 0.2.")
@click.option("--seed", type=int, default=0, show_default=True, help="For the shuffle.")
@click.option("--in-order", is_flag=True, help="Take the rows as they stand, unshuffled.")
@click.option("--encoding", default="utf-8-sig", metavar="NAME", help="If the file is not UTF-8: cp1252, utf-16...")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw it to a PNG, SVG or PDF file.")
@json_option
def replay(
    files: tuple[Path, ...], margin: float, seed: int, in_order: bool, plot: Path | None, as_json: bool, **columns: Any
) -> None:
    """Try a succession on scores that you have: a CSV or JSON Lines table, or results of promptfoo or Inspect."""
    from grbl_runtime.succession import replay as replaying
    from grbl_runtime.succession.eval_results import read_rows
    from grbl_runtime.succession.table import merge_spellings

    rows, renamed = merge_spellings(read_rows(files, **columns))
    for spelling, usual in renamed.items():
        say(f"The context {spelling!r} is counted as {usual!r}.", err=True)
    contexts = replaying.replay(rows, margin=margin, seed=None if in_order else seed, curves=plot is not None)
    if plot:
        replaying.plot(contexts, plot)
    if gaps := [row for row in rows if row.incumbent is None or row.successor is None]:
        column = columns["incumbent" if gaps[0].incumbent is None else "successor"]
        first = f"row {gaps[0].number}, column {column!r}"
        say(f"Rows with an empty score count against the successor: {len(gaps)}, the first at {first}.", err=True)
    summaries = {name: replayed.summary() for name, replayed in contexts.items()}
    if as_json:
        echo_json({"contexts": summaries})
        return
    header = "CONTEXT", "OFFICE", "SHARE", "ROWS", "EVIDENCE", "TOP RUNG AT", "ROLLBACKS", "SCORE"
    table(header, (_replayed_row(name, summary) for name, summary in summaries.items()))


@succession.command()
@click.argument("id", required=False)
@click.option("--per-day", type=float, required=True, help="Conversations a day.")
@click.option("--gain", type=float, required=True, help="The gain in mean score that matters, such as 0.05.")
@click.option("--score", type=float, default=0.7, show_default=True, help="The incumbent's mean score.")
@click.option("--rated", type=float, default=1.0, show_default=True, help="The fraction that gets a score.")
@click.option("--differ", type=float, default=0.2, show_default=True, help="The fraction of pairs that are no tie.")
@click.option("--contexts", type=int, help="How many contexts share the traffic. Default: those declared, or 1.")
@click.option("--tokens", type=(int, int), metavar="IN OUT", help="For one conversation, at the declared prices.")
@click.option("--cost", type=(float, float), metavar="OLD NEW", help="Of one conversation with each model.")
@click.option("--evaluation-cost", type=float, default=0.0, help="Of scoring one attempt.")
@constitution_option("The file that declares it.", "constitution.yaml")
@ledger_option
@json_option
def plan(
    id: str | None,
    contexts: int | None,
    tokens: tuple[int, int] | None,
    cost: tuple[float, float] | None,
    constitution: str,
    ledger: str,
    as_json: bool,
    **assumed: float,
) -> None:
    """Forecast the conversations, days and money that a declared succession will take."""
    from grbl_runtime.guards.constitution.loading import load
    from grbl_runtime.succession import planning

    spec = planning.declared(load(constitution), id)
    costs = cost or [tokens and spec.cost(name, *tokens) for name in (spec.incumbent, spec.successor)]
    parts = len(spec.contexts or "1") if contexts is None else contexts
    found = planning.plan(spec, **assumed, contexts=parts, incumbent_cost=costs[0], successor_cost=costs[1])
    if as_json:
        echo_json(found)
        return
    if found.rungs:
        rows = (
            (f"{r.share:.0%}", f"{r.conversations:,}", f"{r.days:.1f}", _number(r.extra_cost, ",.2f"))
            for r in found.rungs
        )
        table(("SHARE", "CONVERSATIONS", "DAYS", "EXTRA COST"), rows)
    for note in found.notes:
        say(note)


def _add_order(order: str, summary: str) -> None:
    @succession.command(order, help=summary)
    @click.argument("id")
    @click.option("--context", metavar="NAME", help="Only this context. Default: all of them.")
    @click.option("--reason", default="", help="Why, for the record.")
    @by_option
    @with_runtime
    @json_option
    def command(runtime: Runtime, id: str, context: str | None, reason: str, by: str, as_json: bool) -> None:
        getattr(runtime.successions, order)(id, by=by, reason=reason, context=context)
        message = f"Recorded: {order} {id}{_within(context)}. Every process follows at its next request."
        done(message, as_json, id=id, order=order, context=context, by=by)


_add_order("pause", "Give the successor no new conversations, and keep its evidence.")
_add_order("resume", "Undo a pause, or restart a probe after a rollback.")
_add_order("rollback", "Return all traffic to the incumbent at once.")
_add_order("appoint", "Make the successor dominant without evidence, marked as unearned.")
_add_order("sunset", "Retire the incumbent where the successor is dominant.")


def _row(name: str, context: ContextStatus, declared: str) -> tuple[object, ...]:
    old, new = context.incumbent, context.successor
    marks = [mark for mark in ("unearned", "inherited", "paused", "sunset") if getattr(context, mark)]
    marks += [f"against {old.name}"] * (old.name != declared)
    marks += [f"rolled back {context.rollbacks}x"] * bool(context.rollbacks)
    wait = "not in sight" if context.to_next_rung is None else f"~{float(f'{context.to_next_rung:.2g}'):,.0f} requests"
    priced = old.cost is not None and new.cost is not None
    return (
        name,
        f"{context.office} ({', '.join(marks)})" if marks else context.office,
        f"{context.share:.0%}",
        context.observations,
        f"{context.evidence:.3g}" + (f" of {context.next_rung_at:g}" if context.next_rung_at else ""),
        wait if context.next_rung_at else "-",
        _change(old.mean_score, new.mean_score, ".3f"),
        _change(old.rated, new.rated, ".0%"),
        _change(old.cost, new.cost, ".3g") if priced else f"{_change(old.tokens, new.tokens, '.0f')} tokens",
        _change(old.seconds, new.seconds, ".2f"),
        f"{context.shadow_tokens:,} tokens" if context.shadow_cost is None else f"{context.shadow_cost:.4g}",
    )


def _replayed_row(name: str, summary: dict[str, Json]) -> tuple[object, ...]:
    return (
        name,
        summary["office"],
        f"{summary['share']:.0%}",
        summary["observations"],
        f"{summary['evidence']:.3g}",
        summary["dominant_at"] or "-",
        summary["rollbacks"],
        _change(summary["incumbent_mean"], summary["successor_mean"], ".3f"),
    )


def _within(context: str | None) -> str:
    return f" in {context}" if context else ""


def _change(old: float | None, new: float | None, form: str) -> str:
    return f"{_number(old, form)} -> {_number(new, form)}"


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
