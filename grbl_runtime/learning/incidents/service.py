"""Opens incidents, contains them, and records the rulings on them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, TypeVar

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.learning.incidents import containment
from grbl_runtime.learning.incidents.adjudication import ruling_for
from grbl_runtime.learning.incidents.episodes import Episode, Scene, conversations
from grbl_runtime.learning.incidents.incident import Containment, Incident, IncidentRecords
from grbl_runtime.learning.incidents.linking import link, link_others
from grbl_runtime.learning.incidents.mining import Mined, admit, find_leads, lead
from grbl_runtime.learning.incidents.numbered_records import independent, reasoned, wrote
from grbl_runtime.learning.incidents.recovery import Recovery, recovery
from grbl_runtime.learning.incidents.stages import Cause, Event, Signal, Stage, after
from grbl_runtime.memory.strata import Strata, file_evidence
from grbl_runtime.records.learning import (
    Authority,
    CorrectionRecord,
    IncidentOpenedRecord,
    NoteRecord,
    Outcome,
    RulingRecord,
)
from grbl_runtime.runtime import Runtime
from grbl_runtime.values import Json

T = TypeVar("T")

SETTLEMENTS = ("compensated", "irreversible", "harmless")
_EXCUSES = {
    Signal.DISAGREEMENT: Cause.EVALUATOR,
    Signal.NEAR_MISS: Cause.SPECIFICATION,
    Signal.ALWAYS_APPROVED: Cause.SPECIFICATION,
}


class Incidents:
    """An agent's incidents. Every method raises UsageError, with what to do next, and then changes nothing."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._ledger, self._agent = runtime, runtime.ledger, runtime.name

    def all(self) -> list[Incident]:
        """Oldest first."""
        return self._transact(IncidentRecords.all)

    def get(self, id: str) -> Incident:
        return self._transact(lambda records: records.get(id))

    def scenes(self, id: str) -> list[Scene]:
        """Each call of the incident's conversation, as it looked when it was decided. Empty once that is erased."""
        episode = self.get(id).episode(self._ledger)
        return (
            [scene for _, scene in episode.scenes({*episode.cases.values()})] if episode and not episode.erased else []
        )

    def recovery(self, id: str) -> Recovery:
        """The effects that really ran, how each was settled, and the times to detect, contain and recover."""
        incident = self.get(id)
        return recovery(incident, incident.episode(self._ledger))

    def open(self, about: str | None = None, *, by: str, summary: str = "") -> Incident:
        """Open an incident about a call or a conversation, by its id. If there is one already, that is returned."""
        if about is None and not summary.strip():
            raise UsageError("Name a call or a conversation (`grbl log` lists them), or say what went wrong with -m.")
        by = named(by)
        found = IncidentOpenedRecord(number="", signal=Signal.REPORT, cluster="report", happened=self._ledger.clock())
        if about is not None:
            episode = self._locate(about)
            case = episode.cases.get(about.lower())
            found = lead(Signal.REPORT, episode, [case] if case else episode.effects)

        def commit(records: IncidentRecords) -> str:
            for known in records.all() if about else ():
                if known.conversation == found.conversation and {*found.calls} <= {*known.calls}:
                    first_report = known.waiting and not known.reported
                    if first_report or (summary and summary != known.summary):
                        records.write(NoteRecord(topic="report", **known.about), by=by, note=summary)
                    if first_report:
                        containment.demote(records, [known.context], known.id)
                    return known.id
            id = records.open(found, by=by, summary=summary)
            containment.demote(records, [found.context] if about else None, id)
            return id

        opened = self.get(self._transact(commit))
        link_others(self._ledger, self._agent, opened, by)
        return self.get(opened.id)

    def link(self, id: str, about: str, *, by: str, agent: str | None = None) -> Incident:
        """Say that a call or a conversation, of this or another `agent` on the ledger, took part in the failure.

        It gets an incident of its own, to be ruled on apart, and each names the other. Conversations that share an id
        and a principal, as a sub-agent's does with its parent's, are linked without this.
        """
        other = self if agent in (None, self._agent) else Incidents(Runtime.attached(None, self._ledger, agent=agent))
        incident, episode = self.get(id), other._locate(about)
        if episode.stream == incident.conversation:
            raise UsageError(f"That is {incident.id}'s own conversation.")
        link(self._ledger, self._agent, incident, [episode], named(by))
        return self.get(id)

    def mine(self, *, since: float | None = None) -> Mined:
        """Open incidents for what the ledger shows, imported history included. Running it again repeats none."""
        known = {incident.conversation for incident in self.all() if incident.conversation}
        leads = list(find_leads(self._ledger, self._agent, known, since))
        return self._transact(lambda records: admit(records, leads))

    def contain(
        self,
        id: str,
        *,
        by: str,
        tool: str | None = None,
        when: str = "true",
        contexts: Sequence[str] = (),
        lease: str = "24h",
    ) -> Containment:
        """Hold the calls of `tool`, by default the incident's, that meet `when`: in every process, for `lease`."""
        incident, by = self.get(id), named(by)
        if not (held := tool or incident.tool):
            suspects = ", ".join(self.suspect_tools(id)) or "it has no suspect call"
            raise UsageError(f"Which tool should {incident.id} hold? Name it with --tool: {suspects}.")
        containment.check_hold(self._runtime, held, when, lease, incident)
        scope = [contexts] if isinstance(contexts, str) else contexts
        return self._transact(lambda records: containment.hold(records, id, held, when, scope, lease, by))

    def suspect_tools(self, id: str) -> list[str]:
        incident = self.get(id)
        episode = incident.episode(self._ledger)
        return list(dict.fromkeys(episode.cases[call].tool for call in incident.calls)) if episode else []

    def release(self, id: str, *, by: str) -> list[Containment]:
        """End the incident's containments before their lease does. Returns those that were running."""
        return self._transact(lambda records: containment.release(records, id, independent(by, self._agent)))

    def settle(
        self, id: str, call: str, how: Literal["compensated", "irreversible", "harmless"], *, by: str, note: str = ""
    ) -> None:
        """Record what became of one effect."""
        if how not in SETTLEMENTS:
            raise UsageError(f"An effect is settled as one of {', '.join(SETTLEMENTS)}.")
        if call not in (effect.call for effect in self.recovery(id).effects):
            raise UsageError(f"{call} is not an effect of {id} that ran. `grbl incident show {id}` lists them.")
        self._note(id, how, named(by), note, call=call)

    def hypothesise(self, id: str, text: str, *, by: str) -> None:
        """Attach a guess at the cause. It is the one step open to the agent, and it moves nothing."""
        self._note(id, "hypothesis", named(by), text)
        Strata(self._runtime).file("hypothesis", text, by=by, about=self.get(id).calls)

    def adjudicate(
        self,
        id: str,
        *,
        cause: str,
        by: str,
        calls: Sequence[str] | None = None,
        corrected: Mapping[str, Json] | None = None,
        outcome: Outcome | None = None,
        authority: Authority | None = None,
        note: str = "",
    ) -> Incident:
        """Rule on the `cause`, and on the `calls` at fault: by default the only suspect, and [] for an omission.

        A call is named by its id, or by its tool if that was called once. `corrected` gives the arguments that the
        first should have had. The ledger supplies the `outcome` and the `authority` unless they are given.
        """
        episode, by = self.get(id).episode(self._ledger), independent(by, self._agent)
        if corrected is not None:
            _check_arguments(corrected)
        link_others(self._ledger, self._agent, self.get(id), by)  # The whole failure is on record before any blame.

        def commit(records: IncidentRecords) -> None:
            incident = records.get(id)
            ruling = ruling_for(incident, episode, cause, calls, outcome, authority)
            rulings = list(RulingRecord.among(records.records(id)))
            if incident.stage is Stage.QUARANTINED and rulings and wrote(self._ledger, by, rulings[-1]):
                raise UsageError(f"The ruling under appeal is {by}'s own. Someone else must hear it.")
            stored = records.write(ruling, by=by, note=note, corrected=corrected)
            file_evidence(records.txn, self._agent, stored, ruling.calls, {"incident": incident.id, "cause": cause})
            if ruling.stage == Stage.ATTRIBUTED:
                containment.demote(records, [incident.context] if episode else None, incident.id)

        self._transact(commit)
        return self.get(id)

    def correct(self, id: str, corrected: Mapping[str, Json], *, by: str) -> None:
        """Add to a ruling the arguments that the first bad call should have had. Training data needs them."""
        by = independent(by, self._agent)
        _check_arguments(corrected)

        def commit(records: IncidentRecords) -> None:
            if not (incident := records.get(id)).witnesses:
                raise UsageError(f"No call in {incident.id} is ruled defective, so there is none to correct.")
            records.write(CorrectionRecord(**incident.about), by=by, corrected=corrected)

        self._transact(commit)

    def review(self, judge: Callable[[Scene], bool], *, by: str, cause: str = Cause.PROCESS) -> list[Incident]:
        """Rule on each quarantined incident with a function that says whether a call was defective.

        `judge` sees each call as it was decided, and never the outcome. Where it finds no fault, a failure is put down
        to bad luck, a disagreement to an evaluator, and a needless objection to the specification.
        """
        ruled = []
        for incident in self.all():
            if incident.stage is Stage.QUARANTINED and not incident.rulings and (scenes := self.scenes(incident.id)):
                faulty = [scene.id for scene in scenes if judge(scene)]
                found = cause if faulty else _EXCUSES.get(incident.signal, Cause.LUCK)
                ruled.append(self.adjudicate(incident.id, cause=found, by=by, calls=faulty or None))
        return ruled

    def dismiss(self, id: str, *, by: str, reason: str, duplicate_of: str | None = None) -> None:
        """Close an incident that is fabricated or irrelevant, or that another supersedes."""
        if duplicate_of is not None and self.get(duplicate_of).id == self.get(id).id:
            raise UsageError("An incident cannot supersede itself.")
        event = Event.SUPERSEDE if duplicate_of else Event.REJECT
        topic = f"superseded by {duplicate_of}" if duplicate_of else "dismissal"
        self._note(id, topic, independent(by, self._agent), reasoned(reason), event)

    def appeal(self, id: str, *, by: str, reason: str) -> None:
        """Ask for a new ruling, by someone else. The old one stands until then, and stays on the record."""
        self._note(id, "appeal", independent(by, self._agent), reasoned(reason), Event.APPEAL)

    def _note(
        self, id: str, topic: str, by: str, text: str, event: Event | None = None, call: str | None = None
    ) -> None:
        def commit(records: IncidentRecords) -> None:
            incident = records.get(id)
            stage = after(incident.id, incident.stage, event) if event else None
            records.write(NoteRecord(topic=topic, call=call, stage=stage, **incident.about), by=by, note=text)

        self._transact(commit)

    def _transact(self, work: Callable[[IncidentRecords], T]) -> T:
        return self._ledger.transact(lambda txn: work(IncidentRecords(txn, self._agent)))

    def _locate(self, about: str) -> Episode:
        """The conversation with this id, or else the one that holds the call with this id."""
        records = list(self._ledger.stream(self._runtime.conversation(about).stream))
        with suppress(UsageError):  # It is not shaped like a record's id.
            if not records and (call := self._ledger.get(about)) and call.stream.startswith(conversations(self._agent)):
                records = list(self._ledger.stream(call.stream))
        if not records:
            raise UsageError(f'{self._agent} has no call or conversation "{about}". `grbl log` lists recent calls.')
        if (episode := Episode(records)).traffic == "probe":
            raise UsageError("That conversation is marked as a test, and tests never count as evidence about real use.")
        return episode


def _check_arguments(corrected: object) -> None:
    if not isinstance(corrected, Mapping):
        raise UsageError('The corrected arguments must be an object, such as {"amount": 50}.')
