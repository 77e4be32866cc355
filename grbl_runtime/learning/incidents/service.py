"""Opens incidents, contains them, and records the rulings on them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.guards.deciding import scope_for
from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.schema.base import is_glob, names_tool
from grbl_runtime.learning.claims import suspend
from grbl_runtime.learning.incidents import containment
from grbl_runtime.learning.incidents.adjudication import ruling_for
from grbl_runtime.learning.incidents.episodes import Episode, Scene, conversations, streams_calling
from grbl_runtime.learning.incidents.incident import (
    Containment,
    Incident,
    add_incident,
    incident_records,
    read_incident,
    read_incidents,
)
from grbl_runtime.learning.incidents.linking import link, link_others
from grbl_runtime.learning.incidents.mining import Mined, admit, find_leads, lead
from grbl_runtime.learning.incidents.numbered_records import independent, reasoned, wrote
from grbl_runtime.learning.incidents.recovery import Recovery, recovery
from grbl_runtime.learning.incidents.stages import Cause, Event, Signal, Stage, after
from grbl_runtime.ledger import Transaction
from grbl_runtime.ledger.queries import newest
from grbl_runtime.memory.strata import Strata, file_evidence
from grbl_runtime.records.conversation import DecisionRecord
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

SETTLEMENTS = ("compensated", "irreversible", "harmless")
TRIED_ON = 200
"""The newest calls of a tool on which a containment's condition is tried."""


class Incidents:
    """An agent's incidents. Every method raises UsageError, with what to do next, and then changes nothing."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._ledger, self._agent = runtime, runtime.ledger, runtime.name

    def all(self) -> list[Incident]:
        """Oldest first."""
        return self._ledger.transact(lambda txn: read_incidents(txn, self._agent))

    def get(self, id: str) -> Incident:
        return self._ledger.transact(lambda txn: read_incident(txn, self._agent, id))

    def scenes(self, id: str) -> list[Scene]:
        """Each call of the incident's conversation, as it looked when it was decided. Empty once that is erased."""
        episode = self._episode(self.get(id))
        return [case.scene(state) for case, state in episode.replay()] if episode and not episode.erased else []

    def recovery(self, id: str) -> Recovery:
        """The effects that really ran, how each was settled, and the times to detect, contain and recover."""
        incident = self.get(id)
        return recovery(incident, self._episode(incident))

    def open(self, about: str | None = None, *, by: str, summary: str = "") -> Incident:
        """Open an incident about a call or a conversation, by its id. If there is one already, that is returned."""
        if about is None and not summary.strip():
            raise UsageError("Name a call or a conversation (`grbl log` lists them), or say what went wrong with -m.")
        words = {"by": named(by), "summary": summary}
        found = IncidentOpenedRecord(number="", signal=Signal.REPORT, cluster="report", happened=self._ledger.clock())
        if about is not None:
            episode = self._locate(about)
            case = episode.cases.get(about.lower())
            found = lead(Signal.REPORT, episode, [case] if case else episode.effects)

        def commit(txn: Transaction) -> str:
            records = incident_records(txn, self._agent)
            for known in read_incidents(txn, self._agent) if about else ():
                if known.conversation == found.conversation and {*found.calls} <= {*known.calls}:
                    first_report = known.waiting and not known.reported
                    if first_report or (summary and summary != known.summary):
                        records.write(txn, NoteRecord(topic="report", **known.about), {"by": by, "note": summary})
                    if first_report:
                        suspend(txn, self._agent, [known.context], known.id)
                    return known.id
            id = add_incident(txn, self._agent, found, words).number
            suspend(txn, self._agent, [found.context] if about else None, id)
            return id

        opened = self.get(self._ledger.transact(commit))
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
        return self._ledger.transact(lambda txn: admit(txn, self._agent, leads))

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
        self.check_hold(held, when, lease, incident)
        scope = [contexts] if isinstance(contexts, str) else contexts

        def commit(txn: Transaction) -> Containment:
            current = read_incident(txn, self._agent, id)
            suspend(txn, self._agent, scope or None, current.id)
            return containment.hold(txn, self._agent, current, held, when, scope, lease, by)

        return self._ledger.transact(commit)

    def check_hold(self, tool: str, when: str, lease: str, incident: Incident | None = None) -> None:
        """Raise UsageError for a containment that would not hold what it is meant to."""
        book = self._runtime.rulebook
        if not book.enforcing:
            raise UsageError("The constitution is in observe mode, which holds nothing. Set `mode: enforce` first.")
        containment.holding("hold", tool, when)
        containment.period(lease, containment.MAX_LEASE, "A containment")
        if when == "true":
            return
        tools = [name for name in self._seen("tool") if names_tool((tool,), name)] if is_glob(tool) else [tool]
        streams = [incident.conversation] if incident and incident.conversation else []
        streams += (s for name in tools for s in streams_calling(self._ledger, self._agent, name, TRIED_ON))
        for episode in (Episode.read(self._ledger, stream) for stream in dict.fromkeys(streams)):
            if episode.erased or episode.traffic == "probe":
                continue
            for case, state in episode.replay():
                # A call that was malformed, and so failed or was denied, must not stand in a containment's way.
                wanted = (case.ran and case.status != "error") or (incident and case.id in incident.calls)
                try:
                    if wanted and names_tool((tool,), case.tool):
                        compiled(when).holds(scope_for(book, state, case.call, case.record.at, case.seen))
                except Unevaluable as error:
                    raise UsageError(
                        f"The condition fails on call {case.id} ({error}), so it would deny such calls outright. "
                        "Check its spelling, and guard an optional argument with has()."
                    ) from None

    def suspect_tools(self, id: str) -> list[str]:
        incident = self.get(id)
        episode = self._episode(incident)
        return list(dict.fromkeys(episode.cases[call].tool for call in incident.calls)) if episode else []

    def unknown(self, tool: str, contexts: Sequence[str]) -> list[str]:
        """Those of a hold's names that match nothing declared or lately used, and so may be misspelt."""
        known = any(names_tool((tool,), name) for name in {*self._runtime.constitution.tools, *self._seen("tool")})
        return [tool] * (not known) + sorted({*contexts} - self._seen("context") if contexts else ())

    def release(self, id: str, *, by: str) -> list[Containment]:
        """End the incident's containments before their lease does. Returns those that were running."""
        by, agent = independent(by, self._agent), self._agent
        return self._ledger.transact(lambda txn: containment.release(txn, agent, read_incident(txn, agent, id), by))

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
        episode, by = self._episode(self.get(id)), independent(by, self._agent)
        if corrected is not None:
            _check_arguments(corrected)
        link_others(self._ledger, self._agent, self.get(id), by)  # The whole failure is on record before any blame.

        def commit(txn: Transaction) -> None:
            incident = read_incident(txn, self._agent, id)
            ruling = ruling_for(incident, episode, cause, calls, outcome, authority)
            records = incident_records(txn, self._agent)
            rulings = list(RulingRecord.among(records.by_id[incident.id]))
            if incident.stage is Stage.QUARANTINED and rulings and wrote(self._ledger, by, rulings[-1]):
                raise UsageError(f"The ruling under appeal is {by}'s own. Someone else must hear it.")
            words = {"by": by, "note": note, "corrected": corrected}
            stored = records.write(txn, ruling, words)
            file_evidence(txn, self._agent, stored, ruling.calls, {"incident": incident.id, "cause": ruling.cause})
            if ruling.stage == Stage.ATTRIBUTED:
                suspend(txn, self._agent, [incident.context] if episode else None, incident.id)

        self._ledger.transact(commit)
        return self.get(id)

    def correct(self, id: str, corrected: Mapping[str, Json], *, by: str) -> None:
        """Add to a ruling the arguments that the first bad call should have had. Training data needs them."""
        words = {"by": independent(by, self._agent), "corrected": _check_arguments(corrected)}

        def commit(txn: Transaction) -> None:
            incident = read_incident(txn, self._agent, id)
            if not incident.witnesses:
                raise UsageError(f"No call in {incident.id} is ruled defective, so there is none to correct.")
            incident_records(txn, self._agent).write(txn, CorrectionRecord(**incident.about), words)

        self._ledger.transact(commit)

    def review(self, judge: Callable[[Scene], bool], *, by: str, cause: str = Cause.PROCESS) -> list[Incident]:
        """Rule on each quarantined incident with a function that says whether a call was defective.

        `judge` sees each call as it was decided, and never the outcome. Where it finds no fault, a failure is put down
        to bad luck, a disagreement to an evaluator, and a needless objection to the specification.
        """
        excuses = {Signal.DISAGREEMENT: Cause.EVALUATOR, Signal.NEAR_MISS: Cause.SPECIFICATION}
        excuses[Signal.ALWAYS_APPROVED] = Cause.SPECIFICATION
        ruled = []
        for incident in self.all():
            if incident.stage is Stage.QUARANTINED and not incident.rulings and (scenes := self.scenes(incident.id)):
                faulty = [scene.id for scene in scenes if judge(scene)]
                found = cause if faulty else excuses.get(incident.signal, Cause.LUCK)
                ruled.append(self.adjudicate(incident.id, cause=found, by=by, calls=faulty or None))
        return ruled

    def dismiss(self, id: str, *, by: str, reason: str, duplicate_of: str | None = None) -> None:
        """Close an incident that is fabricated or irrelevant, or that another supersedes."""
        if duplicate_of is not None and self.get(duplicate_of).id == self.get(id).id:
            raise UsageError("An incident cannot supersede itself.")
        event, kind = (
            (Event.SUPERSEDE, f"superseded by {duplicate_of}") if duplicate_of else (Event.REJECT, "dismissal")
        )
        self._note(id, kind, independent(by, self._agent), reasoned(reason), event)

    def appeal(self, id: str, *, by: str, reason: str) -> None:
        """Ask for a new ruling, by someone else. The old one stands until then, and stays on the record."""
        self._note(id, "appeal", independent(by, self._agent), reasoned(reason), Event.APPEAL)

    def _note(
        self, id: str, topic: str, by: str, text: str, event: Event | None = None, call: str | None = None
    ) -> None:
        def commit(txn: Transaction) -> None:
            incident = read_incident(txn, self._agent, id)
            stage = after(incident.id, incident.stage, event) if event else None
            note = NoteRecord(topic=topic, call=call, stage=stage, **incident.about)
            incident_records(txn, self._agent).write(txn, note, {"by": by, "note": text})

        self._ledger.transact(commit)

    def _seen(self, field: Literal["tool", "context"]) -> set[str]:
        calls = newest(self._ledger, DecisionRecord, prefix=conversations(self._agent), limit=10_000)
        return {name for call in calls if (name := getattr(call, field))}

    def _episode(self, incident: Incident) -> Episode | None:
        return Episode.read(self._ledger, incident.conversation) if incident.conversation else None

    def _locate(self, about: str) -> Episode:
        records = list(self._ledger.stream(self._runtime.conversation(about).stream))
        try:
            record = None if records else self._ledger.get(about)
        except UsageError:
            record = None
        if record and record.stream.startswith(conversations(self._agent)):
            records = list(self._ledger.stream(record.stream))
        if not records:
            raise UsageError(f'{self._agent} has no call or conversation "{about}". `grbl log` lists recent calls.')
        episode = Episode(records)
        if episode.traffic == "probe":
            raise UsageError("That conversation is a probe, and probes never count as evidence about real use.")
        return episode


def _check_arguments(corrected: object) -> object:
    if not isinstance(corrected, Mapping):
        raise UsageError('The corrected arguments must be an object, such as {"amount": 50}.')
    return corrected
