"""The envelope: a claim for each region and system, computed from the ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from grbl_runtime.guards.rules.envelope_lookup import State
from grbl_runtime.guards.schema.regions import TIERS, Terms, region_of, resolve
from grbl_runtime.learning.envelope.allocator import BAR, Advice, allocate, latch
from grbl_runtime.learning.envelope.episodes import EpisodeSummary, Version, read_episodes
from grbl_runtime.learning.envelope.incident_stats import incident_stats, repair_stats
from grbl_runtime.learning.envelope.losses import Trial, judge, settled
from grbl_runtime.learning.envelope.measures import Measure, figures, measure
from grbl_runtime.learning.envelope.qualifying import Evidence, Reason, since_repair, state_of, weigh
from grbl_runtime.runtime import Runtime

MAX_SYSTEMS = 20
UNDECLARED = Terms("(undeclared)", None, (), "medium", **TIERS["medium"])  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class Claim:
    """What the ledger supports about one system in one region, and in the regions inside it."""

    region: str
    terms: Terms
    system: dict[str, str]
    """Those of model, prompt or prompt_version, tools and evaluators that were recorded."""
    latest: bool
    """This system served the region's newest conversation."""
    contexts: tuple[str | None, ...]
    """The contexts that the evidence comes from. The claim holds for no other."""
    since: float | None
    """If set, the evidence starts here, when a repair became active."""
    state: State
    reasons: tuple[Reason, ...]
    evidence: Evidence
    probes: int
    """How many test conversations there were."""
    measures: dict[str, Measure]
    advice: Advice


@dataclass(frozen=True, slots=True)
class Envelope:
    """Claims in the order of the hierarchy, and within a region the latest system first."""

    agent: str
    at: float
    claims: tuple[Claim, ...]
    omitted: int
    """Claims that were left out: their systems are out of use, or beyond MAX_SYSTEMS in one region."""


def assess(runtime: Runtime, *, retired: bool = False) -> Envelope:
    """Compute the envelope. It writes nothing. `retired` includes systems that have not served for a whole lease."""
    return Assessment(runtime, retired).envelope()


class Assessment:
    def __init__(self, runtime: Runtime, retired: bool) -> None:
        constitution = runtime.constitution
        self.agent, self.retired, self.omitted = runtime.name, retired, 0
        self.regions = regions = resolve(constitution.regions)
        self.home = cache(lambda context: region_of(regions, context) or UNDECLARED)
        episodes = read_episodes(runtime.ledger, constitution, {key for terms in regions for key in terms.subgroups})
        self.incidents, self.repairs = list(incident_stats(runtime)), list(repair_stats(runtime))
        self.now = runtime.ledger.clock()

        # A prohibited region is no part of the region around it.
        self.scopes: dict[str, list[str]] = {UNDECLARED.name: [UNDECLARED.name]}
        """For each region, those that its conversations count in."""
        for terms in regions:
            around = self.scopes[terms.parent] if terms.parent and terms.risk != "prohibited" else []
            self.scopes[terms.name] = [terms.name, *around]
        self.trials: defaultdict[str, defaultdict[Version, list[Trial]]] = defaultdict(lambda: defaultdict(list))
        self.proven = {s.evaluator for e in episodes if e.traffic != "imported" for s in e.scores if not s.passed}
        for episode in episodes:
            self._file(episode)

    def envelope(self) -> Envelope:
        claims = [claim for terms in self.regions if terms.parent is None for claim in self._claims(terms)]
        claims += self._claims(UNDECLARED) if UNDECLARED.name in self.trials else []
        return Envelope(self.agent, self.now, tuple(claims), self.omitted)

    def _file(self, episode: EpisodeSummary) -> None:
        home = self.home(episode.context)
        trial, versions = judge(episode, home), episode.versions
        if episode.suspect is not None and episode.suspect not in versions and not trial.succeeded:
            versions += (episode.suspect,)
        for region in self.scopes[home.name]:
            for version in versions:
                self.trials[region][version].append(trial)

    def _claims(self, terms: Terms) -> list[Claim]:
        inner = [claim for child in self.regions if child.parent == terms.name for claim in self._claims(child)]
        return [self._claim(terms, v, n == 0, inner) for n, v in enumerate(self._versions(terms))] + inner

    def _versions(self, terms: Terms) -> list[Version]:
        """The latest system, then the busiest of the others."""
        served = self.trials[terms.name]
        if not served:
            return [()]

        def last_use(version: Version) -> tuple[bool, float, int]:
            real = next((t.episode for t in reversed(served[version]) if t.episode.traffic != "probe"), None)
            return real is not None, (real or served[version][-1].episode).at, len(version)

        # Of systems last used at one moment, the one that appeared later is the newer.
        latest = max(reversed(served), key=last_use)
        cutoff = self.now - terms.lease - terms.settle
        others = [v for v in served if v != latest and (self.retired or served[v][-1].episode.at > cutoff)]
        kept = [latest, *sorted(others, key=lambda version: -len(served[version]))[: MAX_SYSTEMS - 1]]
        self.omitted += len(served) - len(kept)
        return kept

    def _claim(self, terms: Terms, version: Version, latest: bool, inner: list[Claim]) -> Claim:
        trials, system = self.trials[terms.name].get(version, []), dict(version)
        tests = [trial for trial in trials if trial.episode.traffic == "probe"]
        natural = settled([trial for trial in trials if trial.episode.traffic != "probe"], terms, self.now)
        failed = any(not score.passed for trial in trials for score in trial.episode.scores)
        weighed = partial(weigh, terms=terms, now=self.now, failed_here=failed, proven=self.proven)

        def inside(context: str | None) -> bool:
            return terms.name in self.scopes[self.home(context).name]

        incidents = [s for s in self.incidents if s.incident.conversation is None or inside(s.incident.context)]
        repairs = [repair for repair in self.repairs if repair.contexts is None or any(map(inside, repair.contexts))]
        # No repair changes what a transcript's agent did.
        activations = [repair.activated for repair in repairs if repair.activated and "source" not in system]
        natural, since = since_repair(natural, activations, terms)
        evidence = weighed(natural)
        series = figures(natural, tests, incidents, terms)
        measures = measure(series, natural, tests, incidents, repairs, terms)
        parts = [c for c in inner if c.system == system and c.terms.parent == terms.name and c.evidence.conversations]
        reasons = [*evidence.reasons, *self._structure(terms, natural, parts, weighed)]
        if ids := [stats.incident.id for stats in incidents if stats.narrows(self.now, terms.lease)]:
            named = ", ".join(ids[:5]) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")
            reasons.append(Reason("incident", State.FRONTIER, f"Incidents that are open or unrepaired: {named}."))
        if (caught := latch("sensitivity", series["sensitivity"], BAR)) and caught.weak:
            reasons.append(Reason("evaluator", State.FRONTIER, f"The evaluators miss failures ({caught})."))
        if terms.risk == "prohibited":
            text = f"The constitution prohibits this region. {len(natural)} conversations took place in it."
            reasons = [Reason("prohibited", State.PROHIBITED, text)]

        state = state_of(reasons)
        contexts = tuple(sorted({t.episode.context for t in natural if t.succeeded}, key=lambda name: name or ""))
        advice = allocate(series, terms, state)
        return Claim(
            terms.name, terms, system, latest, contexts, since, state, tuple(reasons), evidence, len(tests), measures,
            advice,
        )  # fmt: skip

    def _structure(
        self, terms: Terms, natural: list[Trial], parts: list[Claim], weighed: Callable[[list[Trial]], Evidence]
    ) -> Iterator[Reason]:
        """Pooling must hide nothing: each region inside stands on its own evidence, and so does what is left."""
        if terms is UNDECLARED:
            yield Reason("undeclared", State.UNKNOWN, "No region has these contexts. Add them under `regions`.")
        for part in parts:
            if part.state in (State.FRONTIER, State.UNKNOWN):
                yield Reason("part", part.state, f'"{part.region}", inside it, is {part.state}.')
        if parts and (own := [trial for trial in natural if self.home(trial.episode.context) is terms]):
            for reason in weighed(own).reasons:
                yield Reason(reason.check, reason.state, f"In its own contexts: {reason.text}")
