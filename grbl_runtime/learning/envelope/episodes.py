"""What the ledger knows about each conversation, read in bulk. Only subgroups need a payload."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import orjson

from grbl_runtime.guards.constitution.policy import policy_stream
from grbl_runtime.guards.rules.cel import compiled
from grbl_runtime.guards.rules.envelope_lookup import version_of
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.learning.incidents.episodes import PASS_MARK, conversations
from grbl_runtime.ledger import Ledger
from grbl_runtime.records import read_payload
from grbl_runtime.values import Json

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
        sql = f"SELECT stream, at, facts, {'payload' if keys else 'NULL'} FROM records WHERE tag = 'opened' ORDER BY id"
        for stream, at, text, payload in self.ledger.storage.query(sql):
            if stream.startswith(self.prefix):
                facts = orjson.loads(text)
                episode = self.episodes[stream] = EpisodeSummary(
                    stream, at / 1e6, facts.get("context"), facts["traffic"]
                )
                if payload and (attrs := read_payload(payload).get("attrs")):
                    episode.attrs = tuple((key, str(attrs[key])) for key in keys if key in attrs)

    def calls(self) -> None:
        # Routine records have no tag, so this is the one pass over the table. Quotes inside a JSON string are escaped,
        # so no name can imitate these patterns. `|| ''` keeps the planner from visiting the rows in index order.
        sql = """SELECT stream || '', SUM(CASE WHEN kind = 'result' THEN -1 ELSE 1 END),
                        MAX(CASE WHEN kind = 'result' AND facts LIKE ? THEN 1 ELSE 0 END)
                 FROM records WHERE kind = 'result' OR (kind = 'decision' AND facts LIKE ?)
                 GROUP BY 1"""
        for stream, unfinished, acted in self.ledger.storage.query(sql, ['%"status":"ok"%', '%"verdict":"allow"%']):
            if episode := self.episodes.get(stream):
                episode.gap, episode.acted = unfinished > 0, bool(acted)

    def versions(self) -> None:
        version_for = cache(lambda traffic, system: _version(traffic, dict(system)))
        for episode, _, _, facts in self._tagged("system"):
            version = version_for(episode.traffic, tuple(facts["system"].items()))
            if version not in episode.versions:
                episode.versions += (version,)

        texts = [r for r in self.ledger.stream(policy_stream(self.constitution.name)) if r.kind == "constitution"]
        starts, labels = [r.at for r in texts], [None, *(r.facts["text"].get("prompt_version") for r in texts)]
        latest: dict[tuple[str | None, str], Version] = {}
        for episode in self.episodes.values():
            if episode.versions:
                latest[episode.context, episode.traffic] = episode.versions[-1]
            else:
                episode.suspect = latest.get((episode.context, episode.traffic))
                episode.versions = (
                    version_for(episode.traffic, (("prompt_version", labels[bisect(starts, episode.at)]),)),
                )

    def outcomes(self) -> None:
        for episode, _, at, facts in self._tagged("outcome"):
            episode.scores += (Score(facts["evaluator"], facts["score"], facts.get("severity", 1.0), at / 1e6),)
            episode.group = facts.get("group", episode.group)

    def objections(self) -> None:
        rules = self.constitution.all_rules
        written = {rule.id for rule in rules} | {limit.id for limit in self.constitution.limits}
        trial = {rule.id for rule in rules if "envelope" in compiled(rule.when).needs}
        holds: dict[str, set[Json]] = {}
        for episode, _, _, facts in self._tagged("ask"):
            # A call that is proposed again while it waits is held again, and one answer settles both.
            if facts["verdict"] == "ask":
                holds.setdefault(episode.stream, set()).add(facts["digest"])
                episode.asked = len(holds[episode.stream])
                episode.escalated |= any(then == "ask" and id not in trial for id, then in facts["rules"].items())
        for episode, _, _, facts in self._tagged("review"):
            episode.approved += facts["status"] == "approved"
            episode.rejected += facts["status"] == "rejected"
        for episode, _, _, facts in self._tagged("deny"):
            if facts["verdict"] == "allow":
                broken = {id for id, then in facts["rules"].items() if then == "deny"}
                episode.violated |= bool(broken & (written - trial))
        for episode, kind, _, facts in self._tagged("screened"):
            episode.withheld |= kind == "answer" and facts["verdict"] == "deny"

    def _tagged(self, tag: str) -> Iterator[tuple[EpisodeSummary, str, int, Json]]:
        sql = "SELECT stream, kind, at, facts FROM records WHERE tag = ? ORDER BY id"
        for stream, kind, at, text in self.ledger.storage.query(sql, [tag]):
            if episode := self.episodes.get(stream):
                yield episode, kind, at, orjson.loads(text)


def _version(traffic: str, system: Json) -> Version:
    """A transcript was not made under this runtime, so it is a system of its own and qualifies no live call."""
    return (("source", "imported"),) if traffic == "imported" else tuple(version_of(system).items())
