"""Proposes repairs, and moves them from shadow to active."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypeVar

from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.learning.incidents import Incident, Incidents, Signal
from grbl_runtime.learning.incidents.containment import period
from grbl_runtime.learning.incidents.episodes import find_cases
from grbl_runtime.learning.incidents.incident import IncidentRecords
from grbl_runtime.learning.incidents.mining import admit, lead
from grbl_runtime.learning.incidents.numbered_records import independent, reasoned, wrote
from grbl_runtime.learning.incidents.stages import LIVE, Event, Stage, after
from grbl_runtime.learning.repairs import proposals
from grbl_runtime.learning.repairs.backtest import Backtester, with_constitution
from grbl_runtime.learning.repairs.bundles import Bundle, assemble
from grbl_runtime.learning.repairs.compatibility import Relation, relations
from grbl_runtime.learning.repairs.precedents import read_precedents
from grbl_runtime.learning.repairs.qualification import GateRunner
from grbl_runtime.learning.repairs.regressions import Regression, protect_examples, run_regression
from grbl_runtime.learning.repairs.repair import (
    RULINGS,
    Draft,
    Kind,
    Move,
    Repair,
    RepairRecords,
    Report,
    clause_id,
    fields_of,
)
from grbl_runtime.learning.repairs.rollout import file_drafts, move, verdict
from grbl_runtime.learning.repairs.watch import Watch, watch
from grbl_runtime.memory import Scope, Strata
from grbl_runtime.records.learning import NumberedRecord, RepairNoticeRecord
from grbl_runtime.runtime import Runtime
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

T = TypeVar("T")

TERM = "90d"
MAX_TERM = "365d"
EVIDENCE = "the evidence"
"""Who is named for a step that `advance` takes."""


class Repairs:
    """An agent's repairs. Every method raises UsageError or ApprovalError, with what to do next."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._ledger, self._agent = runtime, runtime.ledger, runtime.name
        self._incidents = Incidents(runtime)

    # Reading

    def all(self) -> list[Repair]:
        """Oldest first."""
        return self._transact(RepairRecords.all)

    def get(self, id: str) -> Repair:
        return self._transact(lambda records: records.get(id))

    def watch(self, id: str) -> Watch:
        """What live traffic has shown since the repair reached its stage."""
        repair = self.get(id)
        if repair.stage not in LIVE:
            return Watch(repair.id, repair.stage)
        return watch(self._runtime, repair, self._incidents.all())

    def bundle(self, incident: str) -> Bundle:
        return assemble(self._runtime, self._incidents.get(incident), self.all())

    def bundles(self) -> list[Bundle]:
        """Those of the incidents whose cause is known, and is not luck."""
        repairs = self.all()
        return [assemble(self._runtime, i, repairs) for i in self._incidents.all() if i.stage is Stage.ATTRIBUTED]

    def compatibility(self) -> list[Relation]:
        """How the live repairs bear on each other and on the constitution, deadlocks first."""
        live, incidents = self._live(), self._incidents.all()
        tester = Backtester(self._runtime, with_constitution(self._runtime, live))
        tools = dict.fromkeys(repair.tool for repair in live if repair.tool)
        record = (read_precedents(self._runtime, tool, incidents) for tool in tools)
        return relations(tester, record, [repair.id for repair in live])

    def mergeable(self) -> dict[str, list[Repair]]:
        """The tools that have several active rules with one verdict and scope, which `consolidate` can merge."""
        groups: dict[object, list[Repair]] = {}
        for repair in self._live():
            if repair.stage is Stage.ACTIVE and repair.clause and "when" in repair.clause:
                groups.setdefault((repair.tool, repair.clause["then"], repair.contexts), []).append(repair)
        return {str(group[0].tool): group for group in sorted(groups.values(), key=len) if len(group) > 1}

    def mended(self) -> dict[str, str]:
        """The active repair that answers each incident: its own, or one that stops its first bad call."""
        now = self._ledger.clock()
        active = [repair for repair in self.all() if repair.in_force(now)]
        faults = {i.witnesses[0]: i.id for i in self._incidents.all() if i.witnesses} if active else {}
        cases, found = find_cases(self._ledger, faults), dict[str, str]()
        for repair in active:
            episodes = dict.fromkeys(case.episode for case in cases if case.tool == repair.tool)
            stops = Backtester(self._runtime, [repair.restrict(repair.id)]).stops(episodes, repair.tool or "")
            calls = (*repair.witnesses, *(case.id for case in stops[repair.id]))
            found |= {faults[call]: repair.id for call in calls if call in faults}
        return found | {repair.incident: repair.id for repair in active}

    def regressions(self) -> list[Regression]:
        """Run the case that each active repair left, against this runtime's constitution. `grbl check` calls this."""
        repairs = self.all()
        replaced = {id for repair in repairs if repair.stage is Stage.ACTIVE for id in repair.replaces}
        kept = [r for r in repairs if (r.stage is Stage.ACTIVE or r.id in replaced) and r.kind is not Kind.LESSON]
        enforced = [repair for repair in self._live() if repair.stage is Stage.ACTIVE]
        incidents = self._incidents.all() if kept else []
        return [run_regression(self._runtime, repair, enforced, incidents) for repair in kept]

    # Proposing

    def propose(
        self,
        incident: str,
        *,
        by: str,
        then: Literal["deny", "ask"] = "deny",
        contexts: Sequence[str] = (),
        when: str | None = None,
        because: str = "",
        instead: str = "",
        lesson: str | None = None,
        model: BaseChatModel | None = None,
        evaluator: str | None = None,
    ) -> list[Repair]:
        """Draft repairs for an incident and put them through the gates. Returns them, the best first.

        They come from a search of the record, unless you give a rule (`when`), a `lesson`, or a chat `model` to ask.
        If the best has rivals, or stops calls that ended well, a few calls are opened as incidents for a ruling.
        `evaluator` names the outcomes that judge it, or is "rulings". By default, those that see the defect do.
        """
        found, by = self._incidents.get(incident), named(by)
        if found.stage is Stage.EVIDENCE_ONLY:
            raise UsageError(f"{found.id} was bad luck, and a sound process is not repaired. To dispute that, appeal.")
        if found.stage is not Stage.ATTRIBUTED:
            command = f"grbl incident adjudicate {found.id}"
            raise UsageError(f"{found.id} is {found.stage}. A repair needs a cause: {command}")
        if then not in ("deny", "ask"):
            raise UsageError("A repair can deny or ask. To loosen a rule, edit the constitution.")
        scope = (contexts,) if isinstance(contexts, str) else tuple(contexts) or None
        if scope and found.conversation and found.context not in scope:
            raise UsageError(f"{found.id} happened in {found.context or 'no context'}, which that scope leaves out.")
        protect_examples(self._runtime, self.all(), self._incidents.all(), by)
        runner = self._gate_runner(found, scope, evaluator=evaluator)
        if evaluator not in (None, RULINGS):
            runner.check_evaluator(evaluator)
        drafts = [proposals.by_hand(found, when, then, because, instead)] if when is not None else []
        drafts += [proposals.lesson(found, lesson)] if lesson is not None else []
        drafts += [proposals.by_model(runner, model, then)] if model is not None else []
        runner.check_quotes(drafts)
        drafts = drafts or list(proposals.searched(runner, then))
        return self._file(runner, [replace(draft, contexts=scope, evaluator=evaluator) for draft in drafts], by)

    def consolidate(self, tool: str, *, by: str) -> Repair:
        """Propose one rule in place of a tool's active ones. It takes over once it has agreed with them in shadow."""
        if not (patches := self.mergeable().get(tool)):
            raise UsageError(f"{tool} has no two active rules with the same verdict and scope, so none to merge.")
        runner = self._gate_runner(self._incidents.get(patches[-1].incident), patches[0].contexts)
        return self._file(runner, [proposals.consolidated(runner, patches)], named(by))[0]

    # Deciding

    def approve(self, id: str, *, by: str, term: str = TERM) -> Repair:
        """Run the gates again, and start the repair: in shadow if it restricts, and at once if it does not."""
        repair, by = self._to_review(id, by)
        event = Event.APPROVE if repair.clause else Event.HAND_OFF if repair.kind is Kind.HAND_OFF else Event.ADOPT
        after(repair.id, after(repair.id, repair.stage, Event.PASS), event)
        expires = self._end_of(term)
        report = self._examine(repair)
        repair = self._move(repair, verdict(report), by, **fields_of(Report, report))
        self._require(repair.id, report)
        return self._move(repair, event, by, **self._term(repair, by, expires))

    def enforce(self, id: str, *, by: str, reason: str, term: str = TERM) -> Repair:
        """Put a repair that passes its gates in force at once. It takes two people, each in a call of their own.

        It is then marked as unearned, and asks for rulings on what it stops until they bear it out or roll it back.
        """
        repair, by, reason = self.get(id), independent(by, self._agent), reasoned(reason)
        if not repair.clause or repair.replaces:
            raise UsageError(f"{repair.id} restricts nothing new, so there is nothing to hurry: approve it.")
        after(repair.id, repair.stage, Event.ENFORCE)
        expires = self._end_of(term)
        self._require(repair.id, report := self._examine(repair))
        if repair.history[-1].event is not Event.ENDORSE:
            return self._move(repair, Event.ENDORSE, by, reason)
        if self._made(by, repair.history[-1]):
            raise ApprovalError(f"{by} has asked for that already. A second person must: grbl repair enforce {id}")
        return self._move(repair, Event.ENFORCE, by, reason, **fields_of(Report, report), expires=expires)

    def advance(self) -> list[Watch]:
        """Promote, roll back and announce, as the evidence has it. Run this on a schedule; it needs no person."""
        incidents, watched = self._incidents.all(), []
        for id in [repair.id for repair in self.all() if repair.stage in LIVE]:
            if (repair := self.get(id)).stage in LIVE:
                watched.append(self._advance(repair, watch(self._runtime, repair, incidents)))
        protect_examples(self._runtime, self.all(), incidents, EVIDENCE)
        return watched

    def renew(self, id: str, *, by: str, term: str = TERM) -> Repair:
        """Run the gates again, on today's record and versions, and start a new term."""
        repair, by = self._to_review(id, by)
        after(repair.id, repair.stage, Event.RENEW)
        expires = self._end_of(term)
        self._require(repair.id, report := self._examine(repair))
        return self._move(repair, Event.RENEW, by, **fields_of(Report, report), **self._term(repair, by, expires))

    def rollback(self, id: str, *, by: str, reason: str) -> Repair:
        """Lift a repair in every process at once. It can be approved again, and then starts over in shadow."""
        return self._move(self.get(id), Event.ROLL_BACK, independent(by, self._agent), reasoned(reason))

    def retire(self, id: str, *, by: str, reason: str) -> Repair:
        """End a repair for good, and its regression case with it."""
        return self._move(self.get(id), Event.RETIRE, independent(by, self._agent), reasoned(reason))

    def _to_review(self, id: str, by: str) -> tuple[Repair, str]:
        repair, by = self.get(id), independent(by, self._agent)
        if self._made(by, repair.history[0]):
            raise ApprovalError(f"{repair.id} is {by}'s own proposal. Someone else must approve or renew it.")
        return repair, by

    def _made(self, by: str, move: Move) -> bool:
        return any(wrote(self._ledger, by, record) for record in NumberedRecord.among([self._ledger.get(move.record)]))

    def _end_of(self, term: str) -> float:
        return self._ledger.clock() + period(term, MAX_TERM, "A term")

    def _advance(self, repair: Repair, seen: Watch) -> Watch:
        if seen.harm:
            stage = self._move(repair, Event.ROLL_BACK, EVIDENCE, seen.harm).stage
            return replace(seen, stage=stage, moved=f"Rolled back. {seen.harm}", notices=())
        self._ask(repair.id, seen.questions)
        if seen.earned and not seen.stale and repair.live(self._ledger.clock()):
            report = self._examine(repair)
            if report.obstacle is None:
                report = replace(report, judged_by=seen.judged_by or report.judged_by)
                event = Event.INHERIT if repair.replaces else Event.PROMOTE
                reason = f"Evidence {seen.evidence:.3g} from {seen.observations} conversations."
                stage = self._move(repair, event, EVIDENCE, reason, **fields_of(Report, report)).stage
                how = "It has earned its place." if repair.unearned else f"Promoted from {repair.stage}."
                return replace(seen, stage=stage, moved=f"{how} {reason}")
            self._doubt(repair.id, report)
            held = f"The {report.obstacle.name} gate holds it back. {report.obstacle.detail} See `grbl incident list`."
            seen = replace(seen, notices=(*seen.notices, held))

        def announce(records: RepairRecords) -> None:
            for notice in seen.notices:
                if notice not in records.get(repair.id).announced:
                    records.write(RepairNoticeRecord(number=repair.id, notice=notice))

        self._transact(announce)
        return seen

    def _file(self, runner: GateRunner, drafts: Sequence[Draft], by: str) -> list[Repair]:
        examined = proposals.ranked(drafts, runner.examine(drafts))
        ids = self._transact(lambda records: file_drafts(records, runner.incident.id, examined, by))
        self._ask(ids[0], examined[0][0].questions)
        self._doubt(ids[0], examined[0][1])
        return [self.get(id) for id in ids]

    def _doubt(self, id: str, report: Report) -> None:
        """If calls that ended well stand in a repair's way, ask for a ruling on the oldest of them."""
        if report.backtest and report.obstacle and report.obstacle.name == "preservation":
            self._ask(id, report.backtest.disputed, Signal.LUCKY_SUCCESS)

    def _ask(self, id: str, calls: Sequence[str], signal: Signal = Signal.QUESTION) -> None:
        """Open an incident on each of these calls, for a ruling that a repair needs."""
        if leads := [lead(signal, case.episode, [case], clause_id(id)) for case in find_cases(self._ledger, calls)]:
            self._ledger.transact(lambda txn: admit(IncidentRecords(txn, self._agent), leads))

    def _gate_runner(
        self, incident: Incident, contexts: Sequence[str] | None, besides: str = "", evaluator: str | None = None
    ) -> GateRunner:
        # A consolidation on trial duplicates the repairs that it is to replace, and must not make them look redundant.
        others = [r for r in self._live() if r.id != besides and not r.consolidating]
        return GateRunner(self._runtime, incident, self._incidents.all(), others, contexts, evaluator)

    def _examine(self, repair: Repair) -> Report:
        incident = self._incidents.get(repair.incident)
        report = self._gate_runner(incident, repair.contexts, repair.id, repair.evaluator).examine([repair])[0]
        return replace(report, judged_by=RULINGS) if repair.judged_by == RULINGS and repair.stage in LIVE else report

    def _live(self) -> list[Repair]:
        now = self._ledger.clock()
        return [repair for repair in self.all() if repair.clause and repair.live(now)]

    def _transact(self, work: Callable[[RepairRecords], T]) -> T:
        return self._ledger.transact(lambda txn: work(RepairRecords(txn, self._agent)))

    def _require(self, id: str, report: Report) -> None:
        if gate := report.obstacle:
            self._doubt(id, report)
            raise ApprovalError(f"{id} fails the {gate.name} gate. {gate.detail} See `grbl repair show {id}`.")

    def _term(self, repair: Repair, by: str, expires: float) -> dict[str, Json]:
        """The fields of a new term. A test and a hand-off forbid nothing, so they have none."""
        if repair.kind is not Kind.LESSON:
            return {"expires": expires} if repair.clause else {}
        strata, scope = Strata(self._runtime), Scope(repair.contexts or (), (repair.tool,) if repair.tool else ())
        hypothesis = strata.file("hypothesis", repair.text, by=repair.author or "(erased)")
        return {"expires": expires, "lesson": strata.qualify(hypothesis.id, by=by, scope=scope, expires=expires).id}

    def _move(self, repair: Repair, event: Event, by: str, reason: str = "", **changes: Json) -> Repair:
        def commit(records: RepairRecords) -> None:
            current = records.get(repair.id)
            if len(current.history) != len(repair.history):
                raise UsageError(f"Someone else has just moved {repair.id}: it is {current.stage}. Look again.")
            move(records, current, event, by, reason, **changes)

        self._transact(commit)
        if repair.lesson and repair.stage is Stage.ACTIVE:
            with suppress(UsageError):  # It has expired, or was retired in memory already.
                Strata(self._runtime).retire(repair.lesson, by=by, reason=reason)
        protect_examples(self._runtime, self.all(), self._incidents.all(), by)
        return self.get(repair.id)
