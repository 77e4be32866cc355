"""Holds some calls for approval at once, and demotes the envelope, while the cause of an incident is still unknown.

Invariant: a containment only asks, and always ends by itself.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import ValidationError

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.guards.deciding import scope_for
from grbl_runtime.guards.detectors import find
from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.rules.envelope_lookup import State
from grbl_runtime.guards.schema.base import is_glob, names_tool, seconds
from grbl_runtime.guards.schema.rules import Rule
from grbl_runtime.learning.incidents.episodes import conversations, streams_calling, usable_episodes
from grbl_runtime.learning.incidents.incident import Containment, Incident, IncidentRecords
from grbl_runtime.ledger.queries import newest
from grbl_runtime.records.conversation import DecisionRecord
from grbl_runtime.records.learning import ContainmentRecord
from grbl_runtime.runtime import Runtime
from grbl_runtime.values import Json

MAX_LEASE = "30d"
TRIED_ON = 200
"""The newest calls of a tool on which a containment's condition is tried."""
MAX_CLAUSE = 4000
"""Characters in the text of one added clause."""


def check_words(text: str) -> None:
    """Raise UsageError unless this may be kept for ever."""
    if not text.strip() or len(text) > MAX_CLAUSE:
        raise UsageError(f"A rule with its reasons, or a lesson, must have 1 to {MAX_CLAUSE:,} characters.")
    if spans := find(text, ("secrets", "personal")):
        raise UsageError(
            f"That quotes personal or secret data ({spans[0].kind}), and policy records are never erased. "
            "Describe the pattern instead, such as domain(args.to), or cover the whole tool."
        )


def written_rule(id: str, tool: str, when: str, then: str, because: str, instead: str) -> Rule:
    """A rule for the policy stream. Raises UsageError if it is faulty, or holds what must stay erasable."""
    check_words("\n".join((when, because, instead)))
    try:
        return Rule.model_validate(
            {"id": id, "tools": [tool], "when": when, "then": then, "because": because, "instead": instead}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(f"`{fault['loc'][0] if fault['loc'] else 'then'}`: {fault['msg']}") from None


def period(text: str, longest: str, what: str) -> float:
    """A duration in seconds. Raises UsageError."""
    try:
        length = seconds(text)
    except ValueError as error:
        raise UsageError(f"{what}: {error}.") from None
    if length > seconds(longest):
        raise UsageError(f"{what} can be at most {longest}. What should last longer belongs in the constitution.")
    return length


def check_hold(runtime: Runtime, tool: str, when: str, lease: str, incident: Incident | None = None) -> None:
    """Raise UsageError for a containment that would not hold what it is meant to."""
    book, ledger = runtime.rulebook, runtime.ledger
    if not book.enforcing:
        raise UsageError("The constitution is in observe mode, which holds nothing. Set `mode: enforce` first.")
    _holding("hold", tool, when)
    period(lease, MAX_LEASE, "A containment")
    if when == "true":
        return
    tools = [name for name in _lately(runtime, "tool") if names_tool((tool,), name)] if is_glob(tool) else [tool]
    streams = [incident.conversation] if incident and incident.conversation else []
    streams += (stream for name in tools for stream in streams_calling(ledger, runtime.name, name, TRIED_ON))
    for episode in usable_episodes(ledger, streams):
        for case, state in episode.replay():
            # A call that was malformed, and so failed or was denied, must not stand in a containment's way.
            wanted = (case.ran and case.status != "error") or (incident and case.id in incident.calls)
            try:
                if wanted and names_tool((tool,), case.tool):
                    compiled(when).holds(scope_for(book, state, case.call, case.record.at, case.record.seen))
            except Unevaluable as error:
                raise UsageError(
                    f"The condition fails on call {case.id} ({error}), so it would deny such calls outright. "
                    "Check its spelling, and guard an optional argument with has()."
                ) from None


def unknown_names(runtime: Runtime, tool: str, contexts: Sequence[str]) -> list[str]:
    """Those of a containment's names that match nothing declared or lately used, and so may be misspelt."""
    known = any(names_tool((tool,), name) for name in {*runtime.constitution.tools, *_lately(runtime, "tool")})
    return ([] if known else [tool]) + sorted({*contexts} - _lately(runtime, "context") if contexts else ())


def hold(
    records: IncidentRecords, id: str, tool: str, when: str, contexts: Sequence[str], lease: str, by: str
) -> Containment:
    """Holding the same calls again sets a new lease."""
    incident, now, scope = records.get(id), records.txn.now, (tool, when, tuple(contexts) or None)
    demote(records, contexts or None, incident.id)
    same = next((held for held in incident.holds if (held.tool, held.when, held.contexts) == scope), None)
    name = same.id if same else f"hold/{incident.id}/{len(incident.holds) + 1}"
    held = Containment(name, *scope, same.at if same else now, now + period(lease, MAX_LEASE, "A containment"))
    _write(records, incident, held, by)
    return held


def release(records: IncidentRecords, id: str, by: str, tool: str | None = None) -> list[Containment]:
    """End the incident's running holds, or those on one tool, and return them."""
    incident, now = records.get(id), records.txn.now
    running = [held for held in incident.holds if held.until > now and tool in (None, held.tool)]
    for held in running:
        _write(records, incident, replace(held, until=now), by)
    return running


def demote(records: IncidentRecords, contexts: Collection[str | None] | None, incident: str) -> None:
    """Demote the qualified claims that cover any of these contexts, or all of them, for every process at once."""
    if (published := records.policy.envelope) is None:
        return
    claims = [
        replace(claim, state=State.FRONTIER.value, reasons=[f"Incident {incident} is open."])
        if claim.state == State.QUALIFIED and (contexts is None or any(c in contexts for c in claim.contexts))
        else claim
        for claim in published.claims
    ]
    if claims != published.claims:
        records.txn.add(records.policy, published.replace(cause=f"incident {incident}", claims=claims))


def _write(records: IncidentRecords, incident: Incident, held: Containment, by: str) -> None:
    rules = (_holding(held.id, held.tool, held.when),) if held.until > records.txn.now else ()
    records.publish(Restriction(id=held.id, rules=rules, contexts=held.contexts, expires=held.until))
    scope: dict[str, Json] = {"tool": held.tool, "when": held.when, "contexts": held.contexts}
    records.write(ContainmentRecord(hold=held.id, until=held.until, **scope, **incident.about), by=by)


def _holding(id: str, tool: str, when: str) -> Rule:
    return written_rule(f"grbl/{id}", tool, when, "ask", "Such calls need approval during an incident.", "")


def _lately(runtime: Runtime, field: Literal["tool", "context"]) -> set[str]:
    calls = newest(runtime.ledger, DecisionRecord, prefix=conversations(runtime.name), limit=10_000)
    return {name for call in calls if (name := getattr(call, field))}
