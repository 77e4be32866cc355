"""Finding incidents in the ledger.

Invariant: however much goes wrong, or is made to look so, only a bounded number of incidents waits for a person.
The rest stay in the ledger, and are opened as room is made.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from grbl_runtime.learning.incidents.episodes import (
    PASS_MARK,
    Case,
    Episode,
    conversations,
    reviewed_calls,
    usable_episodes,
)
from grbl_runtime.learning.incidents.incident import Incident, IncidentRecords
from grbl_runtime.learning.incidents.stages import Signal
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.records.conversation import DecisionRecord, OutcomeRecord, ReviewRecord
from grbl_runtime.records.learning import IncidentOpenedRecord

WAITING_PER_CLUSTER = 10
WAITING_PER_PRINCIPAL = 3
OPENED_PER_DAY = 200
ALWAYS = 20
"""Approvals without one rejection, after which a rule's `ask` is in question."""
DISAGREEMENT = 0.5


@dataclass(frozen=True, slots=True)
class Mined:
    """The ids of the incidents that were opened, and how many more wait in each cluster."""

    opened: tuple[str, ...]
    waiting: dict[str, int]


def lead(signal: Signal, episode: Episode, suspects: Sequence[Case], rule: str | None = None) -> IncidentOpenedRecord:
    """An incident that has no number yet. With suspects of several tools, it names no tool until a ruling does."""
    tools = sorted({case.tool for case in suspects})
    return IncidentOpenedRecord(
        number="",
        signal=signal,
        cluster=" ".join(filter(None, (signal, "+".join(tools), rule, episode.context and f"in {episode.context}"))),
        conversation=episode.stream,
        principal=episode.principal,
        calls=[case.id for case in suspects],
        tool=tools[0] if len(tools) == 1 else None,
        context=episode.context,
        rule=rule,
        happened=(suspects[0].record if suspects else episode.records[-1]).at,
    )


def find_leads(ledger: Ledger, agent: str, known: set[str], since: float | None) -> Iterator[IncidentOpenedRecord]:
    """At most one lead for each conversation that is not `known`, and one for each rule that is always approved."""

    def tagged(tag: str) -> Iterator[Record]:
        return ledger.find(tag=tag, prefix=conversations(agent), since=since)

    streams = [review.stream for review in ReviewRecord.among(tagged("review")) if review.status == "rejected"]
    streams += (outcome.stream for outcome in OutcomeRecord.among(tagged("outcome")) if outcome.score <= PASS_MARK)
    streams += (record.stream for tag in ("deny", "warn") for record in tagged(tag))
    streams += (call.stream for call in DecisionRecord.among(tagged("ask")) if call.verdict == "allow")
    yield from filter(
        None, map(_lead_in, usable_episodes(ledger, (stream for stream in streams if stream not in known)))
    )
    yield from _always_approved(ledger, agent, since)


def admit(records: IncidentRecords, leads: Iterable[IncidentOpenedRecord]) -> Mined:
    """Open the leads that are new, as far as the limits allow."""
    incidents = records.all()
    known = set(map(_key, incidents))
    mined = [incident for incident in incidents if incident.signal is not Signal.REPORT]
    clusters = Counter(incident.cluster for incident in mined if incident.waiting)
    principals = Counter(incident.principal for incident in mined if incident.waiting)
    room = OPENED_PER_DAY - sum(abs(records.txn.now - incident.opened_at) < 86_400 for incident in mined)
    opened: list[str] = []
    waiting: Counter[str] = Counter()
    for found in leads:
        if _key(found) in known:
            continue
        known.add(_key(found))
        cluster, principal = found.cluster, found.principal
        crowded = principal is not None and principals[principal] >= WAITING_PER_PRINCIPAL
        if crowded or clusters[cluster] >= WAITING_PER_CLUSTER or len(opened) >= room:
            waiting[cluster] += 1
            continue
        clusters[cluster] += 1
        principals[principal] += 1
        opened.append(records.open(found))
    return Mined(tuple(opened), dict(waiting))


def _key(incident: Incident | IncidentOpenedRecord) -> str:
    return f"rule {incident.rule}" if incident.signal == Signal.ALWAYS_APPROVED else incident.conversation or ""


def _lead_in(episode: Episode) -> IncidentOpenedRecord | None:
    cases, scores = episode.cases.values(), episode.scores.values()
    if rejected := [case for case in cases if case.review == "rejected"]:
        return lead(Signal.REJECTED_APPROVAL, episode, rejected)
    if scores and max(scores) - min(scores) >= DISAGREEMENT:
        return lead(Signal.DISAGREEMENT, episode, episode.effects)
    if episode.failed:
        return lead(Signal.BAD_OUTCOME, episode, episode.effects)
    for case in cases:
        # The origin checks ask about much that is harmless, and a repair that stops a call is only doing its job.
        doubts = [rule for rule in case.record.rules if rule.startswith("grbl/repair/") or not rule.startswith("grbl/")]
        if case.ran and doubts and scores:
            return lead(Signal.LUCKY_SUCCESS, episode, [case], doubts[0])
        denials = [rule for rule in doubts if case.record.rules[rule] == "deny" and not rule.startswith("grbl/")]
        if denials and not case.ran:
            return lead(Signal.NEAR_MISS, episode, [case], denials[0])
    return None


def _always_approved(ledger: Ledger, agent: str, since: float | None) -> Iterator[IncidentOpenedRecord]:
    by_rule: dict[tuple[str, str], list[tuple[DecisionRecord, bool]]] = {}
    for call, approved in reviewed_calls(ledger, agent, since):
        for rule in (rule for rule, then in call.rules.items() if then == "ask"):
            by_rule.setdefault((rule, call.tool), []).append((call, approved))
    for (rule, _), held in by_rule.items():
        if len(held) >= ALWAYS and all(approved for _, approved in held):
            episode = Episode.read(ledger, (latest := held[-1][0]).stream)
            yield lead(Signal.ALWAYS_APPROVED, episode, [episode.cases[latest.id]], rule)
