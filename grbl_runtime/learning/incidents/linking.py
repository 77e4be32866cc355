"""One failure in which several agents or conversations took part.

Invariant: each part has an incident in its own agent's record, and all the parts are written in one transaction. So
the failure is on record as a whole before anyone rules on a part, and a ruling binds only its own agent.
"""

from collections.abc import Sequence

from grbl_runtime.learning.incidents.episodes import Episode, conversations
from grbl_runtime.learning.incidents.incident import (
    Incident,
    IncidentRecords,
)
from grbl_runtime.learning.incidents.mining import lead
from grbl_runtime.learning.incidents.stages import Signal
from grbl_runtime.ledger import Ledger, Transaction
from grbl_runtime.ledger.queries import agents
from grbl_runtime.records.learning import NoteRecord

SAME_RUN = 3600
"""Conversations of one id that lie further apart than this many seconds only happen to share it."""


def link_others(ledger: Ledger, agent: str, incident: Incident, by: str) -> None:
    """Link the incident to every other agent's part of its conversation."""
    if not incident.conversation or incident.signal in (Signal.QUESTION, Signal.LINKED):
        return
    shared = incident.conversation.rpartition("/")[2]
    found = [list(ledger.stream(conversations(other) + shared)) for other in agents(ledger) if other != agent]
    if parts := [Episode(records) for records in found if records]:
        own = Episode.read(ledger, incident.conversation)
        link(ledger, agent, incident, [part for part in parts if _together(own, part)], by)


def link(ledger: Ledger, agent: str, incident: Incident, parts: Sequence[Episode], by: str) -> None:
    """Give each part an incident, unless it has one, and have that and `incident` name each other."""
    whole = f"{agent}/{incident.id}"

    def commit(txn: Transaction) -> None:
        for part in parts:
            theirs = IncidentRecords(txn, part.stream.partition("/")[0])
            known = next((each for each in theirs.all() if each.conversation == part.stream), None)
            if known and whole in known.linked:
                continue
            id = known.id if known else theirs.open(lead(Signal.LINKED, part, part.effects))
            note = NoteRecord(topic="link", linked=f"{theirs.agent}/{id}", **incident.about)
            theirs.write(
                note.replace(number=id, conversation=part.stream, principal=part.principal, linked=whole), by=by
            )
            IncidentRecords(txn, agent).write(note, by=by)

    ledger.transact(commit)


def _together(one: Episode, other: Episode) -> bool:
    gap = max(one.records[0].at, other.records[0].at) - min(one.records[-1].at, other.records[-1].at)
    return one.principal == other.principal and gap < SAME_RUN and other.usable
