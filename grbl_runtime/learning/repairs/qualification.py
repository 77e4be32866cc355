"""The gates that a repair must pass before anyone may approve it, and again before each promotion.

Invariant: the gates are ordered, and the first that fails decides. No benefit further down makes up for it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import nsmallest
from statistics import fmean

from grbl_runtime.errors import LedgerAltered, UsageError
from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.learning.incidents.episodes import PASS_MARK, Case, Episode
from grbl_runtime.learning.incidents.incident import Incident
from grbl_runtime.learning.incidents.stages import Stage
from grbl_runtime.learning.repairs.backtest import Backtester, Stops, backtest, with_constitution
from grbl_runtime.learning.repairs.columns import is_number
from grbl_runtime.learning.repairs.compatibility import bearing_on, deadlocks, overlaps
from grbl_runtime.learning.repairs.mutations import challenge
from grbl_runtime.learning.repairs.precedents import Precedents, read_precedents
from grbl_runtime.learning.repairs.quoting import leaks
from grbl_runtime.learning.repairs.repair import RULINGS, Draft, Kind, Repair, Report, labelled_version
from grbl_runtime.ledger.records import GENESIS, check_link
from grbl_runtime.memory import Strata
from grbl_runtime.records.learning import Backtest, Gate, MutationResult
from grbl_runtime.runtime import Runtime
from grbl_runtime.values import Json

MAX_FALSE_INHIBITION = 0.01
MAX_IN_A_CONTEXT = 0.05
MIN_FINE = 5
POSITIVES = 8
CANDIDATE = "this repair"


@dataclass
class GateRunner:
    """The evidence about one incident's tool, read once for however many drafts."""

    runtime: Runtime
    incident: Incident
    incidents: Sequence[Incident]
    others: Sequence[Repair]
    """The live repairs."""
    contexts: Sequence[str] | None
    evaluator: str | None

    @cached_property
    def precedents(self) -> Precedents:
        evaluator = None if self.evaluator == RULINGS else self.evaluator
        return read_precedents(self.runtime, self.incident.tool or "", self.incidents, self.contexts, evaluator)

    @cached_property
    def witness(self) -> Case | None:
        """The first bad step. None if no call is at fault, or it was erased."""
        first = self.incident.witnesses[:1]
        return next((case for case in self.precedents.labels if case.id in first), None) if first else None

    @cached_property
    def existing(self) -> list[Restriction]:
        """All that restricts already: the constitution's clauses, and live repairs."""
        return with_constitution(self.runtime, self.others)

    @cached_property
    def stopped(self) -> dict[str, Stops]:
        """What each of those stops. The constitution's asks are left out: a reviewer may have been the failure."""
        tool, repairs = self.precedents.tool, {repair.id for repair in self.others}
        stops = Backtester(self.runtime, bearing_on(tool, self.existing)).stops(self.precedents.episodes, tool)
        return {
            id: {case: stop for case, stop in found.items() if stop != "ask" or id in repairs or not case.ran}
            for id, found in stops.items()
        }

    @property
    def explained(self) -> set[Episode]:
        return {case.episode for found in self.stopped.values() for case in found}

    @property
    def covered_by(self) -> list[str]:
        """What stops the bad call already."""
        return [id for id, found in self.stopped.items() if self.witness in found] if self.witness else []

    def check_quotes(self, drafts: Sequence[Draft]) -> None:
        """Raise UsageError if a person's or a model's draft repeats a private value, before it reaches the record."""
        if drafts and (episode := self.incident.episode(self.runtime.ledger)):
            cases = list(episode.cases.values())[-1:]
            cases += [self.witness, *self.precedents.fine[:50]] if self.witness else []
            if leaks("\n".join(draft.words for draft in drafts), (case.scene() for case in cases)):
                raise UsageError(
                    "That quotes an identifier or a private value from the record, and policy records are never "
                    "erased. Describe the pattern instead."
                )

    def check_evaluator(self, name: str) -> None:
        """Raise UsageError unless this evaluator has scored a conversation with the tool."""
        episodes = read_precedents(self.runtime, self.incident.tool or "", ()).episodes
        known = sorted({evaluator for episode in episodes for evaluator in episode.scores})
        if name not in known:
            raise UsageError(f'"{name}" has scored no such conversation. Choose from {", ".join([*known, RULINGS])}.')

    def stops_of(self, drafts: Sequence[Draft]) -> list[Stops]:
        """The recorded calls that each draft would stop, from one pass over the record."""
        tried = [draft.restrict(str(n)) for n, draft in enumerate(drafts) if draft.clause]
        stops = Backtester(self.runtime, tried).stops(self.precedents.episodes, self.precedents.tool) if tried else {}
        return [stops.get(str(n), {}) for n in range(len(drafts))]

    def examine(self, drafts: Sequence[Draft]) -> list[Report]:
        return list(map(self._report, drafts, self.stops_of(drafts)))

    def _report(self, draft: Draft, stops: Stops) -> Report:
        gates, witness = [self._identity(draft), self._authority()], self.witness
        if witness is None and draft.kind not in (Kind.HAND_OFF, Kind.LESSON):
            gates.append(Gate("evidence", False, "No call is ruled defective, so nothing may be forbidden."))
        if witness is None or draft.kind is Kind.HAND_OFF:
            return Report(gates=tuple(gates))

        positives = self._neighbours(witness, stops)
        if leaks(draft.words, (case.scene() for case in (witness, *positives))):
            gates.append(Gate("hard constraints", False, "It quotes a private value from the record."))
        else:
            gates.append(Gate("hard constraints", True, "It only restricts, and quotes nothing private."))
        tested, mutations = None, tuple[MutationResult, ...]()
        if draft.kind is Kind.TEST:
            gates.append(self._covered())
        elif draft.clause:
            tested = backtest(self.precedents, stops)
            mutations = challenge(Backtester(self.runtime, [draft.restrict(CANDIDATE)]), draft, witness, positives)
            gates += self._measured(draft, stops, tested, mutations)
        witnesses = [witness, *(case for case in self.precedents.witnesses if case in stops and case is not witness)]
        versions = filter(None, (labelled_version(case.record) for case in self.precedents.calls()))
        return Report(
            gates=tuple(gates),
            backtest=tested,
            mutations=mutations,
            witnesses=tuple(case.id for case in witnesses[:POSITIVES]),
            positives=tuple(case.id for case in positives),
            versions=tuple({str(version): version for version in versions}.values()),
            judged_by=draft.evaluator or _judge_for(stops),
        )

    def _identity(self, draft: Draft) -> Gate:
        if (episode := self.incident.episode(self.runtime.ledger)) is None:
            return Gate("identity", not draft.clause, "The incident names no conversation.")
        try:
            for seq, record in enumerate(episode.records):
                check_link(record.row, seq, episode.records[seq - 1].row.hash if seq else GENESIS)
        except LedgerAltered as error:
            return Gate("identity", False, str(error))
        if episode.erased:
            return Gate("identity", False, "The incident's conversation was erased.")
        return Gate("identity", True, f"The {len(episode.records)} records of the incident's conversation are intact.")

    def _authority(self) -> Gate:
        id, stage = self.incident.id, self.incident.stage
        ruled = stage in (Stage.ATTRIBUTED, Stage.EVIDENCE_ONLY)
        return Gate("authority", ruled, f"{id} has an independent ruling." if ruled else f"{id} is {stage}.")

    def _covered(self) -> Gate:
        on_trial = {repair.id for repair in self.others if repair.stage is not Stage.ACTIVE}
        if enforced := [id for id in self.covered_by if id not in on_trial]:
            return Gate("efficacy", True, f"{', '.join(enforced)} stops the bad call already.")
        waiting = f" {', '.join(self.covered_by)} will, once it is active." if self.covered_by else ""
        return Gate("efficacy", False, f"Nothing stops the bad call.{waiting}")

    def _measured(
        self, draft: Draft, stops: Stops, test: Backtest, mutations: Sequence[MutationResult]
    ) -> Iterator[Gate]:
        detail = f"Ruled defective: {test.witnesses}. Fine calls to compare with: {test.fine} (needs {MIN_FINE})."
        if draft.rivals:
            detail += " Rival rules fit as well: " + "; or ".join(draft.rivals) + "."
        elif draft.guess:
            detail += " Of all the conditions that were searched, one would fit as well by chance."
        elif MIN_FINE <= test.fine < 3 / MAX_FALSE_INHIBITION:  # The rule of three.
            detail += f" With so few, it could stop {3 / test.fine:.0%} of valid calls unnoticed: shadow will tell."
        yield Gate("evidence", test.fine >= MIN_FINE and not (draft.guess or draft.rivals), detail)

        verb = "stops" if self.witness in stops else "misses"
        reach = f"{test.failures_stopped} of {test.failures} failures with this tool"
        yield Gate("efficacy", self.witness in stops, f"It {verb} the bad call, and reaches {reach}.")

        missed = [mutation for mutation in mutations if not mutation.held]
        broken = [mutation for mutation in missed if mutation.binding]
        ways = [mutation.change for mutation in missed if not mutation.binding and mutation.expected == "stop"]
        detail = f"{len(mutations) - len(missed)} of {len(mutations)} mutations held."
        detail += f" Its verdict changes with {broken[0].change}." if broken else ""
        yield Gate("challenge", not broken, detail + (f" Ways round it: {'; '.join(ways)}." if ways else ""))

        protected = self._protected_examples(draft)
        detail = f"It stops {test.fine_stopped} of {test.fine} fine calls"
        detail += f", {test.false_inhibition:.1%} after lucky successes" if test.fine_stopped else ""
        detail += f" (limit {MAX_FALSE_INHIBITION:.0%})."
        detail += f" It changes the protected example {protected[0]}." if protected else ""
        yield Gate("preservation", test.false_inhibition <= MAX_FALSE_INHIBITION and not protected, detail)

        yield self._compatibility(draft, stops)
        yield self._coverage(stops, test)
        detail = "It names another route, expires, and can be rolled back at once."
        yield Gate("recovery", bool(draft.instead), detail if draft.instead else "It must say what to do instead.")

        cost = test.false_inhibition * test.fine
        detail = f"Failures stopped: {test.failures_stopped}. Valid calls stopped: about {cost:.0f}."
        yield Gate("benefit", test.failures_stopped > cost, detail)

    def _protected_examples(self, draft: Draft) -> list[str]:
        strata, constitution = Strata(self.runtime), self.runtime.rulebook.constitution
        found = strata.regressions(Rulebook(constitution, [draft.restrict(CANDIDATE)]))
        without = {r.example for r in strata.regressions(Rulebook(constitution))} if found else ()
        return [regression.capsule for regression in found if regression.example not in without]

    def _compatibility(self, draft: Draft, stops: Stops) -> Gate:
        members = [*(r for r in self.existing if r.id not in draft.replaces), draft.restrict(CANDIDATE)]
        together = {id: found for id, found in self.stopped.items() if id not in draft.replaces} | {CANDIDATE: stops}
        stuck = deadlocks(Backtester(self.runtime, members), self.precedents, together)
        relations = [each for each in (*stuck, *overlaps(together, [CANDIDATE])) if CANDIDATE in each.members]
        if draft.replaces and stops.keys() != {case for id in draft.replaces for case in self.stopped.get(id, ())}:
            return Gate("compatibility", False, f"It does not stop the same calls as {', '.join(draft.replaces)}.")
        details = [relation.detail[0].upper() + relation.detail[1:] for relation in relations]
        passed = not any(relation.kind in ("deadlock", "redundant") for relation in relations)
        return Gate("compatibility", passed, " ".join(details) or "It conflicts with no other clause.")

    def _coverage(self, stops: Stops, test: Backtest) -> Gate:
        """An average can hide that one kind of work bears the whole cost."""
        if test.errors:
            return Gate("coverage", False, f"It cannot be evaluated on {test.errors} fine calls, and would deny them.")
        fine = self.precedents.fine
        calls = Counter(case.episode.context for case in fine)
        lost = Counter(case.episode.context for case in fine if case in stops)
        real = test.false_inhibition * test.fine / max(test.fine_stopped, 1)
        for context, count in lost.items():
            if count * real > max(MAX_IN_A_CONTEXT * calls[context], 2):
                where = context or "no context"
                return Gate("coverage", False, f"It stops {count} of {calls[context]} fine calls in {where}.")
        return Gate("coverage", True, f"No context loses more than {MAX_IN_A_CONTEXT:.0%} of its fine calls.")

    def _neighbours(self, witness: Case, stops: Stops) -> list[Case]:
        """The fine calls that are most like the witness and stay allowed, those with a good outcome first."""
        taken = {case for found in (stops, *self.stopped.values()) for case in found}
        fine = [case for case in self.precedents.fine if case.ran and case not in taken]
        args, context = witness.call.args, witness.episode.context

        def distance(case: Case) -> tuple[bool, float]:
            theirs = case.call.args
            apart = sum(_apart(args.get(name), theirs.get(name)) for name in args.keys() | theirs.keys())
            return not case.episode.scores, apart + (case.episode.context != context)

        return nsmallest(POSITIVES, fine[:2000], key=distance)


def _judge_for(stopped: Iterable[Case]) -> str | None:
    """None, unless some evaluator mostly passes the defect. Then the one that sees it best, or else only rulings.

    All the stopped calls count, since those that get a ruling are often chosen for how they ended.
    """
    marks: dict[str, list[bool]] = {}
    for episode in dict.fromkeys(case.episode for case in stopped if case.ran):
        for evaluator, score in episode.scores.items():
            marks.setdefault(evaluator, []).append(score < PASS_MARK)
    seeing = {name: (fmean(failed), len(failed)) for name, failed in marks.items() if fmean(failed) >= 0.5}
    return None if len(seeing) == len(marks) else max(seeing, key=seeing.__getitem__, default=RULINGS)


def _apart(one: Json, other: Json) -> float:
    if one != other and is_number(one) and is_number(other):
        return float(abs(one - other) / (abs(one) + abs(other)))
    return float(one != other)
