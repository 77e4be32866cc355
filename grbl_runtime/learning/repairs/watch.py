"""What live traffic says of a repair. It is judged on the ladder that judges a successor model.

Only natural conversations in which the repair objected count, each once. In shadow, the question is whether they fail
far more often than others. In canary, it is enforced in a random half of them, and the question is whether that half
ends better. So a repair that merely does no harm is never promoted.

Invariant: a ruling outranks an outcome. Where outcomes speak against a repair that stops nothing yet, or are known to
pass its defect, they are set aside and people are asked.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice, takewhile
from typing import NamedTuple

from grbl_runtime.learning.incidents.episodes import PASS_MARK, Case, Episode, conversations, find_cases, traffic_of
from grbl_runtime.learning.incidents.incident import Incident, looked_at, ruled_calls
from grbl_runtime.learning.incidents.stages import Event, Stage
from grbl_runtime.learning.repairs.precedents import CROWD
from grbl_runtime.learning.repairs.repair import RULINGS, SHARES, Repair, clause_id, labelled_version
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.records.conversation import DecisionRecord, TurnRecord
from grbl_runtime.runtime import Runtime
from grbl_runtime.succession.evidence import ALPHAS, Ladder, Observation, paired, unpaired

RUNG = 2
NEEDED = 1 / ALPHAS[RUNG - 1]
SETTLE = 3600
"""For this long, a conversation with no outcome counts against the repair. After that, it is left out."""
NOTICE = 14 * 86_400
MAX_FLAGGED = 5000
MAX_QUESTIONS = 10
STALLED_AFTER = 40
"""With no progress from so many conversations, outcomes will not settle it."""
FEW_RULINGS = 3
"""So many rulings that agree with the outcomes are enough to roll back."""


@dataclass(frozen=True, slots=True)
class Watch:
    """A repair's record in its present stage."""

    repair: str
    stage: Stage
    flagged: int = 0
    """Conversations in which it objected."""
    observations: int = 0
    evidence: float = 0
    """An e-value. Promotion takes `needed`."""
    needed: float = NEEDED
    earned: bool = False
    harm: str = ""
    """Why it must be rolled back, if it must."""
    stopped: int = 0
    """Calls that it kept from running."""
    false_inhibitions: int = 0
    """Those of them that a reviewer approved, or that were ruled defensible."""
    unheard: int = 0
    """Conversations that were not counted, because their principals had supplied their share of the evidence."""
    recurrences: tuple[str, ...] = ()
    """Incidents with its tool and cause, whose call ran after it became active."""
    stale: bool = False
    """The model, tools or prompt have changed since it was qualified."""
    judged_by: str | None = None
    """The evaluator whose outcomes count, or "rulings" if none do. None is the mean of all evaluators."""
    questions: tuple[str, ...] = ()
    """Calls that it objected to, and on which it needs rulings."""
    notices: tuple[str, ...] = ()
    moved: str = ""
    """What `advance` has just done to it."""


class _Flagged(NamedTuple):
    """A conversation in which the repair objected, to these calls."""

    episode: Episode
    cases: list[Case]
    enforced: bool
    deserved: bool | None
    """What a ruling or a reviewer said of the objection."""
    ruled: bool


def watch(runtime: Runtime, repair: Repair, incidents: Sequence[Incident]) -> Watch:
    origin = next(incident for incident in incidents if incident.id == repair.incident)
    flagged = list(_flagged(runtime, repair, incidents)) if repair.clause else []
    heard = list(_independent(flagged)) if repair.backtest and repair.backtest.crowd else flagged
    ladder, fell, by_rulings = _weigh(repair, flagged, heard, runtime.ledger.clock())
    earned = ladder.rung >= RUNG and (repair.stage is not Stage.ACTIVE or repair.unearned)
    in_canary = repair.stage is Stage.CANARY and not by_rulings

    harm, questions, todo = "", tuple[str, ...](), notices(runtime, repair)
    if overturned(repair, origin):
        harm = f"The ruling on {origin.id} was overturned."
    elif fell:
        harm = "Conversations end worse with it." if in_canary else "It objects to valid calls."
    # Where only failures are reported, a repair that works is bound to be scored less.
    if blind := bool(in_canary and repair.backtest and repair.backtest.scores_success and _blinds(flagged)):
        todo.append("Outcomes go missing where it is enforced.")
    if not (earned or fell) and (questions := _questions(repair, flagged, incidents, ladder, by_rulings)):
        todo.append("It needs rulings on calls that it objects to. See `grbl incident list`.")
    held = [found for found in flagged if found.enforced for case in found.cases if not case.ran]
    return Watch(
        repair.id,
        repair.stage,
        flagged=len(flagged),
        observations=ladder.observations,
        evidence=ladder.evidence,
        earned=earned and not blind,
        harm=harm,
        stopped=len(held),
        false_inhibitions=sum(found.deserved is False for found in held),
        unheard=len(flagged) - len(heard),
        recurrences=_recurrences(runtime.ledger, repair, origin, incidents),
        stale=bool(_changed(runtime, repair)),
        judged_by=RULINGS if by_rulings else repair.judged_by,
        questions=questions,
        notices=tuple(todo),
    )


def _weigh(repair: Repair, flagged: list[_Flagged], heard: list[_Flagged], now: float) -> tuple[Ladder, bool, bool]:
    """The ladder, whether the repair has fallen, and whether outcomes were set aside so that only rulings count."""
    if repair.consolidating or repair.judged_by != RULINGS:
        ladder, fell = _climb(repair, heard, now)
        restricts_nothing_yet = repair.stage is Stage.SHADOW and not repair.replaces
        if not (restricts_nothing_yet and (fell or _flattered(flagged, repair.judged_by))):
            return ladder, fell, False
    answered = [found for found in heard if found.deserved is not None]
    ladder, fell = _climb(repair, answered, now)
    against = sum(not found.deserved for found in answered)
    overruled = repair.stage is Stage.SHADOW and against >= FEW_RULINGS and 2 * against > len(answered)
    return ladder, fell or overruled, True


def _questions(
    repair: Repair, flagged: list[_Flagged], incidents: Sequence[Incident], ladder: Ladder, by_rulings: bool
) -> tuple[str, ...]:
    """The calls to ask people about, if outcomes cannot settle the repair."""
    stalled = repair.stage is Stage.SHADOW and not (repair.replaces or ladder.rung) and len(flagged) >= STALLED_AFTER
    if not (repair.unearned or stalled or (by_rulings and repair.stage is not Stage.ACTIVE)):
        return ()
    settled = looked_at(incidents)
    unruled = (found for found in flagged if found.deserved is None and found.episode.stream not in settled)
    return tuple(found.cases[0].id for found in islice(unruled, MAX_QUESTIONS))


def _climb(repair: Repair, flagged: Sequence[_Flagged], now: float) -> tuple[Ladder, bool]:
    """The ladder after these conversations, and whether its detector fired."""
    ladder = start = Ladder(rollbacks=sum(move.event is Event.ROLL_BACK for move in repair.history))
    for found in flagged:
        if ladder.rollbacks == start.rollbacks and (observation := _observe(repair, found, now)):
            ladder = ladder.observe(*observation)
    return ladder, ladder.rollbacks > start.rollbacks


def _flattered(flagged: Sequence[_Flagged], evaluator: str | None) -> bool:
    """Whether rulings uphold the repair, though the conversations that it objects to are mostly scored well."""
    passed = [score >= PASS_MARK for found in flagged if (score := _score(found.episode, evaluator)) is not None]
    upheld = sum(bool(found.ruled and found.deserved) for found in flagged)
    return upheld >= FEW_RULINGS and 2 * sum(passed) > len(passed)


def _score(episode: Episode, evaluator: str | None) -> float | None:
    return episode.score if evaluator is None else episode.scores.get(evaluator)


def overturned(repair: Repair, origin: Incident) -> bool:
    """Whether the ruling that a repair rests on has fallen, or now blames another call."""
    return bool(repair.witnesses) and repair.witnesses[0] not in origin.witnesses


def notices(runtime: Runtime, repair: Repair) -> list[str]:
    """What a person has to do about a repair before long."""
    found, now, renew = [], runtime.ledger.clock(), f"grbl repair renew {repair.id}"
    if repair.expires is not None and now >= repair.expires - NOTICE:
        verb = "lapsed" if now >= repair.expires else "lapses"
        day = datetime.fromtimestamp(repair.expires, UTC)
        found.append(f"It {verb} on {day:%Y-%m-%d}. Retire it, or run: {renew}")
    if changed := _changed(runtime, repair):
        found.append(f"The agent's {changed} changed since it was qualified. To revalidate it, run: {renew}")
    return found


def _changed(runtime: Runtime, repair: Repair) -> str:
    turns = _since(runtime, "system", repair.history[-1].record, 500) if repair.witnesses else ()
    for record in TurnRecord.among(turns):
        version = labelled_version(record)
        if version and version not in repair.versions and traffic_of(runtime.ledger, record.stream) == "natural":
            new = [key for key in version if all(version[key] != old.get(key) for old in repair.versions)]
            return " and ".join(key.removesuffix("_version") for key in new or version)
    return ""


def _since(runtime: Runtime, tag: str, record: str, limit: int | None = None) -> list[Record]:
    newest = runtime.ledger.find(tag=tag, prefix=conversations(runtime.name), newest_first=True, limit=limit)
    return list(takewhile(lambda found: found.id > record, newest))


def _flagged(runtime: Runtime, repair: Repair, incidents: Sequence[Incident]) -> Iterator[_Flagged]:
    """In the order in which it first objected. A consolidation also answers for what the repairs it replaces flag."""
    own = clause_id(repair.id)
    clauses = {own, *(map(clause_id, repair.replaces) if repair.stage is Stage.SHADOW else ())}
    tagged = (_since(runtime, tag, repair.arrival.record) for tag in ("deny", "ask", "released"))
    records = [record for record in DecisionRecord.among(chain(*tagged)) if not clauses.isdisjoint(record.rules)]
    rulings = ruled_calls(incidents)
    restriction = repair.restrict(repair.id, SHARES.get(repair.stage, 0))
    for stream in list(dict.fromkeys(record.stream for record in sorted(records, key=lambda r: r.id)))[-MAX_FLAGGED:]:
        episode = Episode.read(runtime.ledger, stream)
        cases = [case for case in episode.cases.values() if not clauses.isdisjoint(case.record.rules)]
        if episode.traffic == "natural" and cases[0].id > repair.arrival.record:
            ruled = [rulings[case.id] for case in cases if case.id in rulings]
            said = ruled or [case.review == "rejected" for case in cases if case.review]
            yield _Flagged(episode, cases, restriction.enforced_in(stream), any(said) if said else None, bool(ruled))


def _independent(flagged: Sequence[_Flagged]) -> Iterator[_Flagged]:
    """A principal is heard again only while it has supplied at most a fifth, so no four of them can carry a repair.

    A ruling is the adjudicator's word and not the principal's, so it is always heard.
    """
    heard: Counter[str] = Counter()
    total = 0
    for found in flagged:
        if found.ruled:
            yield found
        elif heard[found.episode.owner] * CROWD <= total:
            heard[found.episode.owner] += 1
            total += 1
            yield found


def _observe(repair: Repair, found: _Flagged, now: float) -> Observation | None:
    if repair.consolidating:
        own, old = clause_id(repair.id), set(map(clause_id, repair.replaces))
        agrees = all((own in case.record.rules) == (not old.isdisjoint(case.record.rules)) for case in found.cases)
        return paired(agrees, not agrees)
    if repair.stage is Stage.ACTIVE:
        return None if found.deserved is None else paired(found.deserved, not found.deserved)
    assert repair.backtest is not None
    ran = any(case.ran for case in found.cases)
    if not (found.enforced or ran or found.deserved is not None):
        return None  # Something else stopped the call, so its outcome says nothing of this repair.
    score = _score(found.episode, repair.judged_by)
    if found.deserved is not None:
        score = float(found.deserved == found.enforced)
    if score is None and now - found.episode.records[-1].at >= SETTLE:
        if repair.backtest.scores_success:
            return None
        score = 1.0
    if repair.stage is Stage.CANARY:
        share = SHARES[Stage.CANARY]
        x, imputed = unpaired(score, by_successor=found.enforced, probability=share, baseline=0.5)
        return Observation(2 * x / max(share, 1 - share), imputed)
    bar = (1 + repair.backtest.base_rate) / 2 if repair.backtest.base_rate > 0.25 else 0.5
    return Observation((1 - (1 if score is None else score) - bar) / bar, score is None)


def _blinds(flagged: Sequence[_Flagged]) -> bool:
    """Whether far fewer conversations get a score where it is enforced, which would flatter it."""

    def scored(enforced: bool) -> float:
        arm = [bool(f.episode.scores) or f.deserved is not None for f in flagged if f.enforced is enforced]
        return (sum(arm) + 1) / (len(arm) + 1)

    return scored(True) < scored(False) / 2


def _recurrences(ledger: Ledger, repair: Repair, origin: Incident, incidents: Sequence[Incident]) -> tuple[str, ...]:
    if repair.stage is not Stage.ACTIVE:
        return ()
    cause = origin.rulings[-1].cause
    alike = [i for i in incidents if i.witnesses and (i.tool, i.rulings[-1].cause) == (origin.tool, cause)]
    later = [incident for incident in alike if incident.witnesses[0] > repair.arrival.record]
    return tuple(i.id for i in later if any(case.ran for case in find_cases(ledger, i.witnesses[:1])))
