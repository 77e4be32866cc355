"""grbl memory"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from grbl_runtime.cli.options import (
    by_option,
    json_option,
    located,
    note_option,
    open_runtime_of,
    open_runtimes,
    together,
)
from grbl_runtime.cli.output import clip, echo_json, json_text, say, table, when
from grbl_runtime.values import Origin

if TYPE_CHECKING:
    from grbl_runtime.memory import Entry, Item, Lineage
    from grbl_runtime.memory.lineage import Touched


@click.group()
def memory() -> None:
    """Inspect, promote and revoke memories."""


_filters = together(
    click.option("--principal", metavar="NAME", help="Only this principal's items."),
    click.option("--origin", type=click.Choice([str(origin) for origin in Origin]), help="Only this origin."),
    click.option("--all", "past", is_flag=True, help="Also what expired or was replaced, withdrawn or erased."),
    click.option("--limit", "-n", type=click.IntRange(1), default=50, show_default=True, help="How many to show."),
    located,
    json_option,
)


@memory.command("list")
@_filters
def list_items(**options: Any) -> None:
    """List items, newest first."""
    _find("", **options)


@memory.command()
@click.argument("words", nargs=-1, required=True)
@_filters
def search(words: tuple[str, ...], **options: Any) -> None:
    """List the items that hold all of WORDS."""
    _find(" ".join(words), **options)


@memory.command()
@click.argument("id")
@located
@json_option
def why(id: str, constitution: str | None, ledger: str, as_json: bool) -> None:
    """Trace an item back to its sources."""
    from grbl_runtime.memory import Curator

    curator = Curator(open_runtime_of(id, constitution, ledger))
    graph = curator.why(id)
    if as_json:
        echo_json(graph)
        return
    item, prior = graph.items[graph.root], curator.prior(id)
    say(_line(item))
    say(f"  value: {json_text(item.value)}")
    say(f"  stored {when(item.at)} for {item.author or 'nobody named'}")
    if item.expires is not None:
        say(f"  expires {when(item.expires)}")
    say(f"  cases: {', '.join(f'{count} {stage}' for stage, count in asdict(prior).items())}")
    _trace(graph)


@memory.command()
@click.argument("id")
@by_option
@note_option
@located
def promote(id: str, by: str, note: str, constitution: str | None, ledger: str) -> None:
    """Trust an item, so that every value in it can vouch. Its author cannot do this."""
    from grbl_runtime.memory import Curator

    item = Curator(open_runtime_of(id, constitution, ledger)).promote(id, by=by, note=note)
    say(f"Promoted {item.id} as {item.reviewer}: {clip(json_text(item.value), 200)}")


@memory.command()
@click.argument("id")
@click.option("--dry-run", is_flag=True, help="Show what would happen, and write nothing.")
@by_option
@note_option
@located
@json_option
def revoke(id: str, dry_run: bool, by: str, note: str, constitution: str | None, ledger: str, as_json: bool) -> None:
    """Withdraw an item and whatever rested on it, and list the decisions that it touched."""
    from grbl_runtime.memory import Curator

    curator = Curator(open_runtime_of(id, constitution, ledger))
    done = curator.preview(id) if dry_run else curator.revoke(id, by=by, note=note)
    if as_json:
        echo_json(done)
        return
    _section("Would withdraw" if dry_run else "Withdrawn", map(_line, done.withdrawn))
    _section("Kept, on independent support", map(_line, done.kept))
    _section("Decisions made after recalling these", map(_decision, done.decisions))


@memory.command()
@click.argument("stratum", required=False, type=click.Choice(["evidence", "hypothesis", "lesson", "example"]))
@located
@json_option
def strata(stratum: Any, constitution: str | None, ledger: str, as_json: bool) -> None:
    """List evidence, hypotheses, lessons and protected examples."""
    from grbl_runtime.memory import Strata

    entries = [entry for runtime in open_runtimes(constitution, ledger) for entry in Strata(runtime).entries(stratum)]
    if as_json:
        echo_json(entries)
        return
    rows = [(entry.id, entry.stratum, entry.status, entry.by, _content(entry)) for entry in entries]
    table(("ID", "STRATUM", "STATUS", "BY", "ENTRY"), rows)


def _find(query: str, constitution: str | None, ledger: str, as_json: bool, limit: int, **filters: Any) -> None:
    from grbl_runtime.memory import Curator

    curators = map(Curator, open_runtimes(constitution, ledger))
    found = [item for curator in curators for item in curator.items(query, limit=limit + 1, **filters)]
    items = sorted(found, key=lambda item: item.id, reverse=True)[:limit]
    if as_json:
        echo_json(items)
    elif items:
        rows = [(i.id, i.origin, i.status, i.author, clip(_name(i), 30), clip(json_text(i.value), 60)) for i in items]
        table(("ID", "ORIGIN", "STATUS", "PRINCIPAL", "KEY", "VALUE"), rows)
    else:
        say("No memory matches.", err=True)
    if len(found) > limit:
        say(f"These are the newest {limit}. --limit shows more.", err=True)


def _trace(graph: Lineage) -> None:
    """Print the graph as a tree, each item's own sources once."""
    pending = [(edge, 1) for edge in reversed(graph.edges) if edge.item == graph.root]
    shown = {graph.root}
    while pending:
        edge, depth = pending.pop()
        if source := graph.sources.get(edge.came_from):
            place = f"decision {source.capsule}" if source.capsule else when(source.at)
            say(f"{'  ' * depth}{edge.how} {source.name} ({source.origin}, {place})")
            continue
        say(f"{'  ' * depth}{edge.how} {_line(graph.items[edge.came_from])}")
        if edge.how != "supersedes" and edge.came_from not in shown:
            shown.add(edge.came_from)
            pending += [(inner, depth + 1) for inner in reversed(graph.edges) if inner.item == edge.came_from]
    if graph.truncated:
        say("The lineage goes on. Run `grbl memory why` on one of these items.", err=True)


def _section(title: str, lines: Iterable[str]) -> None:
    listed = list(lines)
    say(f"{title}:" if listed else f"{title}: none")
    for line in listed:
        say(f"  {line}")


def _decision(touched: Touched) -> str:
    vouched = f", where it vouched for {', '.join(touched.vouched)}" if touched.vouched else ""
    return f"{touched.capsule}  {when(touched.at)}  {touched.verdict}  {touched.tool}{vouched}"


def _content(entry: Entry) -> str:
    return f"{entry.about[0]} gets {entry.verdict}" if entry.verdict else clip(json_text(entry.value), 70)


def _line(item: Item) -> str:
    notes = [item.origin, item.status, item.transform, item.reviewer and f"promoted by {item.reviewer}"]
    return f"{item.id} {clip(_name(item), 60)} ({', '.join(filter(None, notes))})"


def _name(item: Item) -> str:
    return "/".join([*item.namespace, item.key])
