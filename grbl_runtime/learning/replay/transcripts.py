"""Replaying transcripts, and importing them as history."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import count

from grbl_runtime.guards.constitution.loading import Source
from grbl_runtime.guards.constitution.policy import PolicyState, record_of
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.learning.replay.changes import Change, Replay, judged, last_screening, screened
from grbl_runtime.learning.transcript import Proposed, Returned, Text, Transcript
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.conversation import ImportedRecord
from grbl_runtime.runtime import Conversation, Runtime
from grbl_runtime.values import Decision, Json


def replay_transcripts(constitution: Source, transcripts: Iterable[Transcript], *, now: float | None = None) -> Replay:
    """Judge recorded conversations, in which every call ran. `now` is the time for those that carry none.

    A conversation that names no principal counts as a person of its own.
    """
    report, moment = Replay(), time.time() if now is None else now
    clock, repeats = [moment], Counter[str]()
    with Runtime.rehearsal(constitution, clock=lambda: clock[0]) as runtime:
        for transcript in transcripts:
            name = transcript.id
            while name in report.outcomes:
                repeats[transcript.id] += 1
                name = f"{transcript.id} ({repeats[transcript.id] + 1})"
            clock[0] = transcript.at.timestamp() if transcript.at else moment
            report.outcomes[name] = transcript.outcome
            report.calls += sum(isinstance(event, Proposed) for event in transcript.events)
            report.changes += _play(_open(runtime, name, transcript), transcript)
    return report


def import_transcripts(
    runtime: Runtime,
    transcripts: Iterable[Transcript],
    *,
    evaluator: str = "imported",
    schemas: Mapping[str, Json] = {},
) -> dict[str, Transcript]:
    """Write conversations into the runtime's ledger as history, with their outcomes under the name `evaluator`.

    Returns those that were new, by their conversation ids. They are marked as imported traffic, charge no limit and
    can never be mistaken for a live conversation. Importing the same one again adds nothing. `schemas` has the
    JSON Schemas of the tools' arguments, by tool.
    """

    def introduce(txn: Transaction) -> None:
        # Commands find an agent by its recorded text. An import neither replaces that text nor ratifies any.
        if (policy := txn.read(PolicyState, runtime.policy.stream)).latest is None:
            txn.add(policy, record_of(runtime.policy.written))

    runtime.ledger.transact(introduce)
    imported = {}
    for transcript in transcripts:
        digest = sha256(ascii((transcript.events, transcript.outcome)).encode()).hexdigest()[:12]
        # An import that was cut short has no closing record and no outcome. It is left, and made again beside it.
        for attempt in count():
            chat = _open(runtime, f"{transcript.id} (imported {digest}{'+' * attempt})", transcript)
            state = runtime.ledger.transact(chat.state)
            if "imported" in state.latest or not state.seq:
                break
        if not state.seq:
            _import(chat, transcript, evaluator, schemas)
            imported[chat.id] = transcript
    return imported


def _play(chat: Conversation, transcript: Transcript, schemas: Mapping[str, Json] = {}) -> list[Change]:
    """Put a transcript's events through a conversation. Returns whatever the constitution objects to."""
    changes: list[Change | None] = []
    decisions: dict[Proposed, Decision] = {}
    ids = {event: str(n) for n, event in enumerate(transcript.events) if isinstance(event, Proposed)}
    turns: dict[int, list[str]] = {}
    for call, id in ids.items():
        turns.setdefault(call.turn, []).append(id)
    answers = count(1)
    for event in transcript.events:
        match event:
            case Text("system", text):
                chat.instructed(text)
            case Text("user", text):
                chat.user_said(text)
            case Text("untrusted", text):
                chat.saw(text, source="transcript")
            case Text("answer", text):
                chat.answer(text)
                changes.append(_screened(chat, f"answer {next(answers)}", None, text))
            case Proposed():
                if together := turns.pop(event.turn, None):
                    chat.turn(together)
                here = _open(chat.runtime, chat.id, transcript, event.attrs) if event.attrs else chat
                decision = decisions[event] = here.imported_call(
                    event.tool, event.args, call_id=ids[event], schema=schemas.get(event.tool)
                )
                args = masked(chat.ledger, decision.args)[0] if decision.findings else None
                changes.append(judged(chat.id, event.place, decision.tool, args, decision.findings, {}))
            case Returned(call, value, failed):
                value = str(value) if failed else value
                chat.record(decisions[call], value, error=value if failed else None)
                changes.append(_screened(chat, call.place, decisions[call].tool, value))
    return list(filter(None, changes))


def _screened(chat: Conversation, place: str, tool: str | None, value: Json) -> Change | None:
    return screened(chat.id, place, tool, chat.runtime.rulebook, last_screening(chat, value), {})


def _open(runtime: Runtime, id: str, transcript: Transcript, attrs: Mapping[str, Json] = {}) -> Conversation:
    principal = transcript.principal or id
    return runtime.conversation(
        id, principal=principal, context=transcript.context, attrs={**transcript.attrs, **attrs}, traffic="imported"
    )


def _import(chat: Conversation, transcript: Transcript, evaluator: str, schemas: Mapping[str, Json]) -> None:
    _play(chat, transcript, schemas)
    if transcript.outcome is not None:
        chat.outcome(transcript.outcome, evaluator=evaluator, attempt_group=transcript.extra.get("task"))
    chat.ledger.transact(lambda txn: chat.add(txn, ImportedRecord()))
