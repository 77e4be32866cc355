"""What the ledger knows about each conversation, read in bulk. Only subgroups need a payload."""

from bisect import bisect
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeVar

from grbl_runtime.guards.constitution.policy import policy_stream
from grbl_runtime.guards.rules.cel import compiled
from grbl_runtime.guards.rules.envelope_lookup import version_of
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.learning.incidents.episodes import PASS_MARK, conversations
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import call_progress
from grbl_runtime.records import Record
from grbl_runtime.records.conversation import (
    AnswerRecord,
    DecisionRecord,
    OpenedRecord,
    OutcomeRecord,
    ReviewRecord,
    TurnRecord,
)
from grbl_runtime.records.policy import ConstitutionRecord
from grbl_runtime.values import Json

R = TypeVar("R", bound=Record)
Version = tuple[tuple[str, str], ...]
"""The items of `version_of`."""


class Score(NamedTuple):
    evaluator: str
    score: float
    severity: float
    at: float

    @property
    def passed(self) -> bool:
        return self.score >= PASS_MARK


@dataclass(slots=True)
class EpisodeSummary:
    """One conversation."""

    stream: str
    at: float
    context: str | None = None
    traffic: str = "natural"
    versions: tuple[Version, ...] = ()
    """Every system that served a turn of it."""
    suspect: Version | None = None
    """For one with no turn, the system that last served its context: it may have failed before it could reply."""
    attrs: tuple[tuple[str, str], ...] = ()
    scores: tuple[Score, ...] = ()
    group: str | None = None
    acted: bool = False
    """A call succeeded."""
    gap: bool = False
    """An allowed call has no result."""
    withheld: bool = False
    violated: bool = False
    """A call ran that the constitution would have denied, in observe mode or before it was imported."""
    asked: int = 0
    approved: int = 0
    rejected: int = 0
    escalated: bool = False
    """Something other than a rule about the envelope itself asked a person."""


def read_episodes(ledger: Ledger, constitution: Constitution, attrs: Collection[str]) -> list[EpisodeSummary]:
    """The agent's conversations in the order they were opened, with these keys of their `attrs`."""
    reader = _Reader(ledger, constitution)
    reader.open(attrs)
    # The database does the scan by itself, so it runs beside the parsing.
    with ThreadPoolExecutor(1) as pool:
        scan = pool.submit(reader.calls)
        reader.versions()
        reader.outcomes()
        reader.objections()
        scan.result()
    return list(reader.episodes.values())


class _Reader:
    """Conversations that open while it reads are left for the next report."""

    def __init__(self, ledger: Ledger, constitution: Constitution) -> None:
        self.ledger, self.constitution = ledger, constitution
        self.prefix = conversations(constitution.name)
        self.episodes: dict[str, EpisodeSummary] = {}

    def open(self, keys: Collection[str]) -> None:
        for opened in OpenedRecord.among(self.ledger.find(tag="opened", prefix=self.prefix)):
            episode = EpisodeSummary(opened.stream, opened.at, opened.context, opened.traffic)
            self.episodes[opened.stream] = episode
            if keys and (attrs := opened.payload.get("attrs")):
                episode.attrs = tuple((key, str(attrs[key])) for key in keys if key in attrs)

    def calls(self) -> None:
        for stream, unfinished, acted in call_progress(self.ledger):
            if episode := self.episodes.get(stream):
                episode.gap, episode.acted = unfinished, acted

    def versions(self) -> None:
        version_for = cache(lambda traffic, system: _version(traffic, dict(system)))
        for episode, turn in self._tagged("system", TurnRecord):
            version = version_for(episode.traffic, tuple(turn.system.items()))
            if version not in episode.versions:
                episode.versions += (version,)

        texts = list(ConstitutionRecord.among(self.ledger.stream(policy_stream(self.constitution.name))))
        starts, labels = [r.at for r in texts], [None, *(r.text.get("prompt_version") for r in texts)]
        latest: dict[tuple[str | None, str], Version] = {}
        for episode in self.episodes.values():
            if episode.versions:
                latest[episode.context, episode.traffic] = episode.versions[-1]
            else:
                episode.suspect = latest.get((episode.context, episode.traffic))
                label = labels[bisect(starts, episode.at)]
                episode.versions = (version_for(episode.traffic, (("prompt_version", label),)),)

    def outcomes(self) -> None:
        for episode, outcome in self._tagged("outcome", OutcomeRecord):
            severity = 1.0 if outcome.severity is None else outcome.severity
            episode.scores += (Score(outcome.evaluator, outcome.score, severity, outcome.at),)
            episode.group = outcome.group or episode.group

    def objections(self) -> None:
        rules = self.constitution.all_rules
        written = {rule.id for rule in rules} | {limit.id for limit in self.constitution.limits}
        trial = {rule.id for rule in rules if "envelope" in compiled(rule.when).needs}
        holds: dict[str, set[Json]] = {}
        for episode, call in self._tagged("ask", DecisionRecord):
            # A call that is proposed again while it waits is held again, and one review settles both.
            if call.verdict == "ask":
                holds.setdefault(episode.stream, set()).add(call.digest)
                episode.asked = len(holds[episode.stream])
                episode.escalated |= any(then == "ask" and id not in trial for id, then in call.rules.items())
        for episode, review in self._tagged("review", ReviewRecord):
            episode.approved += review.status == "approved"
            episode.rejected += review.status == "rejected"
        for episode, call in self._tagged("deny", DecisionRecord):
            if call.verdict == "allow":
                broken = {id for id, then in call.rules.items() if then == "deny"}
                episode.violated |= bool(broken & (written - trial))
        for episode, answer in self._tagged("screened", AnswerRecord):
            episode.withheld |= answer.verdict == "deny"

    def _tagged(self, tag: str, kind: type[R]) -> Iterator[tuple[EpisodeSummary, R]]:
        for record in kind.among(self.ledger.find(tag=tag)):
            if episode := self.episodes.get(record.stream):
                yield episode, record


def _version(traffic: str, system: Json) -> Version:
    """A transcript was not made under this runtime, so it is a system of its own and qualifies no live call."""
    return (("source", "imported"),) if traffic == "imported" else tuple(version_of(system).items())
