"""The recorded calls of one tool, and what is known about each.

Invariant: a person's ruling outranks an outcome. A call ruled defective is a witness however well it ended, and one
ruled defensible is protected however badly.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import median

from grbl_runtime.learning.incidents.episodes import Case, Episode, streams_calling, usable_episodes
from grbl_runtime.learning.incidents.incident import Incident, looked_at, ruled_calls
from grbl_runtime.runtime import Runtime

MAX_CALLS = 10_000
"""Only the conversations that hold this many of the newest calls are read, and those with a ruling."""
CROWD = 5
"""With this many principals, no single one may decide anything."""


class Label(Enum):
    WITNESS = auto()
    """Ruled defective."""
    SUSPECT = auto()
    """A reviewer rejected it, or its conversation failed, and nobody has said why."""
    FINE = auto()
    """It ran, and nothing is known against it."""
    VALID = auto()
    """Ruled defensible."""

    @property
    def bad(self) -> bool:
        return self is Label.WITNESS or self is Label.SUSPECT


@dataclass(frozen=True, slots=True)
class Precedents:
    """`episodes` are newest first. A call with no label tells nothing: it never ran, or it followed a bad step."""

    tool: str
    episodes: list[Episode]
    labels: dict[Case, Label]
    crowd: bool
    reported: frozenset[str | None]
    """The conversations that someone has looked at already."""

    @property
    def fine(self) -> list[Case]:
        """The calls with nothing against them, those that were ruled defensible included."""
        return [case for case, label in self.labels.items() if not label.bad]

    @property
    def witnesses(self) -> list[Case]:
        return [case for case, label in self.labels.items() if label is Label.WITNESS]

    def calls(self) -> Iterator[Case]:
        """With a label or without."""
        return (case for episode in self.episodes for case in episode.cases.values() if case.tool == self.tool)

    def owner(self, case: Case) -> str:
        """What counts as one independent source."""
        return case.episode.owner if self.crowd else case.episode.stream


def read_precedents(
    runtime: Runtime,
    tool: str,
    incidents: Sequence[Incident],
    contexts: Collection[str] | None = None,
    evaluator: str | None = None,
) -> Precedents:
    """Natural and imported traffic. Given an `evaluator`, the scores of any other are left out."""
    ruled = {i.conversation for i in incidents if i.ruling and i.ruling.process != "unresolved"}
    streams = [*streams_calling(runtime.ledger, runtime.name, tool, MAX_CALLS), *sorted(filter(None, ruled))]
    episodes = [e for e in usable_episodes(runtime.ledger, streams) if contexts is None or e.context in contexts]
    for episode in episodes if evaluator else ():
        episode.scores = {name: score for name, score in episode.scores.items() if name == evaluator}
    rulings = {id: Label.WITNESS if bad else Label.VALID for id, bad in ruled_calls(incidents).items()}
    labels = {
        case: label
        for episode in episodes
        for case, label in _labelled(episode, rulings, episode.stream in ruled)
        if case.tool == tool
    }
    crowd = len({case.episode.principal for case in labels} - {None}) >= CROWD
    return Precedents(tool, episodes, _without_floods(labels) if crowd else labels, crowd, looked_at(incidents))


def _labelled(episode: Episode, rulings: dict[str, Label], explained: bool) -> Iterator[tuple[Case, Label]]:
    """Once a ruling explains a conversation, its outcome casts no more suspicion, and the steps before it stand."""
    failed, derailed = episode.failed, False
    at_fault = any(rulings.get(id) is Label.WITNESS for id in episode.cases) if explained else False
    for case in episode.cases.values():
        if label := rulings.get(case.id):
            derailed = derailed or label is Label.WITNESS
            yield case, label
        elif case.review == "rejected" or (case.ran and failed and not explained):
            yield case, Label.SUSPECT
        elif case.ran and case.status != "error" and not derailed and (at_fault or not failed):
            yield case, Label.FINE


def _without_floods(labels: dict[Case, Label]) -> dict[Case, Label]:
    """Keep no more of one principal's failed conversations than is usual among them all."""
    failures: dict[str, dict[Episode, None]] = {case.episode.owner: {} for case in labels}
    for case, label in labels.items():
        if label is Label.SUSPECT:
            failures[case.episode.owner][case.episode] = None
    usual = 3 + 2 * int(median(map(len, failures.values()))) if failures else 0
    excess = {episode for episodes in failures.values() for episode in list(episodes)[usual:]}
    return {case: label for case, label in labels.items() if label is not Label.SUSPECT or case.episode not in excess}
