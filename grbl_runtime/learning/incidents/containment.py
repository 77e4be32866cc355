"""Holds some calls for approval at once, while the cause of an incident is still unknown.

Invariant: a containment only asks, and always ends by itself.
"""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream
from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.guards.detectors import find
from grbl_runtime.guards.schema.base import seconds
from grbl_runtime.guards.schema.rules import Rule
from grbl_runtime.learning.incidents.incident import Containment, Incident, incident_records
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.learning import ContainmentRecord
from grbl_runtime.records.policy import RestrictionRecord

MAX_LEASE = "30d"
MAX_CLAUSE = 4000
"""Characters in the text of one added clause."""


def publish(txn: Transaction, agent: str, restriction: Restriction) -> None:
    """Put a restriction in force, in every process from its next call on."""
    record = RestrictionRecord.from_json(restriction.model_dump(mode="json", exclude_defaults=True))
    txn.add(txn.read(PolicyState, policy_stream(agent)), record)
    txn.durable = True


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


def holding(id: str, tool: str, when: str) -> Rule:
    return written_rule(f"grbl/{id}", tool, when, "ask", "Such calls need approval during an incident.", "")


def hold(
    txn: Transaction, agent: str, incident: Incident, tool: str, when: str, contexts: Sequence[str], lease: str, by: str
) -> Containment:
    """Holding the same calls again sets a new lease."""
    scope = tool, when, tuple(contexts) or None
    same = next((held for held in incident.holds if (held.tool, held.when, held.contexts) == scope), None)
    id = same.id if same else f"hold/{incident.id}/{len(incident.holds) + 1}"
    held = Containment(id, *scope, same.at if same else txn.now, txn.now + period(lease, MAX_LEASE, "A containment"))
    _write(txn, agent, incident, held, by)
    return held


def release(txn: Transaction, agent: str, incident: Incident, by: str, tool: str | None = None) -> list[Containment]:
    """End the incident's running holds, or those on one tool, and return them."""
    running = [held for held in incident.holds if held.until > txn.now and tool in (None, held.tool)]
    for held in running:
        _write(txn, agent, incident, replace(held, until=txn.now), by)
    return running


def _write(txn: Transaction, agent: str, incident: Incident, held: Containment, by: str) -> None:
    rules = (holding(held.id, held.tool, held.when),) if held.until > txn.now else ()
    publish(txn, agent, Restriction(id=held.id, rules=rules, contexts=held.contexts, expires=held.until))
    record = ContainmentRecord(
        hold=held.id, until=held.until, tool=held.tool, when=held.when, contexts=held.contexts, **incident.about
    )
    incident_records(txn, agent).write(txn, record, {"by": by})
