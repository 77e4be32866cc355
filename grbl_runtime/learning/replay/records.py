"""Replaying the records of a ledger."""

import math

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.loading import Source, load
from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream
from grbl_runtime.guards.judging import actions
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.history.past import REJECTED, Redecision
from grbl_runtime.history.replaying import Found, Replayer
from grbl_runtime.learning.incidents.episodes import conversations
from grbl_runtime.learning.replay.changes import Change, Replay, acting, judged, screened
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import agents
from grbl_runtime.ledger.storage import Progress
from grbl_runtime.records.conversation import DecisionRecord, OpenedRecord, OutcomeRecord, ResultRecord


def replay_ledger(
    constitution: Source, ledger: Ledger, *, since: float = 0, progress: Progress | None = None
) -> Replay:
    """Judge again what the ledger holds for the agent that the constitution names, each record at its own time.

    Only records from `since` on are reported; earlier ones that bear on them are still replayed. Reviews and
    repairs are left out on both sides, so that only the constitution's text makes a difference.
    """
    book = Rulebook(text := load(constitution))
    if not any(ledger.find(prefix=f"{text.name}/", limit=1)):
        raise UsageError(f'The ledger has no agent named "{text.name}". It has: {", ".join(agents(ledger)) or "none"}.')
    policy = ledger.transact(lambda txn: txn.read(PolicyState, policy_stream(text.name)))
    report, replayer, not_text = Replay(), Replayer(ledger, book), {REJECTED, *policy.ever_added}
    records = ledger.find(prefix=conversations(text.name), since=max(since - _lookback(text), 0))
    for done, record in enumerate(records):
        if progress and not done % 1000:
            progress(done)
        chat, found = replayer.apply(record)
        if record.at < since:
            continue
        if chat.erased or chat.name is None:
            report.erased += not chat.counted
            chat.counted = True
            continue
        if isinstance(record, OutcomeRecord):
            report.outcomes[chat.name] = record.score
        elif isinstance(record, OpenedRecord | DecisionRecord):
            report.outcomes.setdefault(chat.name, None)
            report.calls += isinstance(record, DecisionRecord)
        if found and (change := _change(chat.name, book, found, not_text)):
            report.changes.append(change)
    return report


def _lookback(constitution: Constitution) -> float:
    """For how long one conversation's spending can bear on another's verdicts."""
    return max((limit.window or math.inf for limit in constitution.limits if limit.per != "conversation"), default=0)


def _change(conversation: str, book: Rulebook, found: Found, not_text: set[str]) -> Change | None:
    record, rules = found.record, actions(found.findings)
    if not (rules or record.rules):
        return None
    if not isinstance(found, Redecision):
        tool = record.source if isinstance(record, ResultRecord) else None
        return screened(conversation, record.id, tool, book, acting(book, rules, found.value), record.rules)
    if found.record.approval and "deny" not in rules.values():
        return None  # The capsule that asked for this approval stands for the call.
    before = {rule: then for rule, then in record.rules.items() if rule not in not_text}
    return judged(conversation, record.id, found.call.tool, found.call.args, found.findings, before)
