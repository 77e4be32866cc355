"""What a replay finds: the difference between how something was treated and how it would be now."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from grbl_runtime.core.conversation import Conversation
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.guards.secrets.redaction import redact
from grbl_runtime.ledger import Record
from grbl_runtime.values import Decision, Json, explain

_STRICTNESS = ("allow", "warn", "redact", "ask", "deny")


@dataclass(frozen=True, slots=True)
class Change:
    """A call, result or answer that the constitution would treat differently."""

    conversation: str
    place: str
    """A record's id, or a message's number."""
    at: str
    tool: str | None
    was: str
    verdict: str
    rules: tuple[str, ...]
    """The rules that decide now or, where none objects any more, those that did."""
    reason: str
    args: Json = None


@dataclass(slots=True)
class Replay:
    """What a replay found."""

    calls: int = 0
    outcomes: dict[str, float | None] = field(default_factory=dict)
    """Each conversation that was replayed, with its score if it has one."""
    changes: list[Change] = field(default_factory=list)
    erased: int = 0
    """Conversations that were left out because their content is gone."""

    @property
    def flagged(self) -> set[str]:
        """The conversations in which something would newly be held or denied."""
        return {c.conversation for c in self.changes if c.verdict in ("ask", "deny") and _stricter(c.verdict, c.was)}


def _stricter(one: str, other: str) -> bool:
    return _STRICTNESS.index(one) > _STRICTNESS.index(other)


def _strictest(actions: Iterable[str]) -> str:
    return max(actions, key=_STRICTNESS.index, default="allow")


def judged(chat: Conversation, place: str, decision: Decision, before: Mapping[str, str]) -> Change | None:
    """The change to a call's verdict, if any. `before` has each rule that objected at the time, with its action."""
    was, verdict = _strictest(before.values()), _strictest(finding.then for finding in decision.findings)
    if was == verdict:
        return None
    deciding = [finding for finding in decision.findings if finding.then == verdict]
    rules = dict.fromkeys(finding.rule for finding in deciding) or (rule for rule in before if before[rule] == was)
    args = masked(chat.ledger, decision.args)[0]
    return Change(chat.id, place, "call", decision.tool, was, verdict, tuple(rules), explain(deciding), args)


def returned(
    chat: Conversation, place: str, decision: Decision, value: Json, failed: bool, before: Mapping[str, str] = {}
) -> Change | None:
    value = str(value) if failed else value
    chat.record(decision, value, error=value if failed else None)
    return _screened(chat, place, decision.tool, value, before)


def answered(chat: Conversation, place: str, answer: Json, before: Mapping[str, str] = {}) -> Change | None:
    chat.answer(answer)
    return _screened(chat, place, None, answer, before)


def newest(chat: Conversation) -> Record:
    (record,) = chat.ledger.stream(chat.stream, after=chat.ledger.transact(chat.state).seq - 1)
    return record


def last_screening(chat: Conversation, value: Json) -> dict[str, str]:
    """What each rule did to the result or answer just recorded. A redaction that removed nothing does not count."""
    return {
        rule: then
        for rule, then in newest(chat).facts.get("rules", {}).items()
        if then != "redact" or redact(readable(value), [chat.runtime.rulebook.rules[rule].redact]) != readable(value)
    }


def _screened(
    chat: Conversation, place: str, tool: str | None, value: Json, before: Mapping[str, str]
) -> Change | None:
    """What rules removed the first time was never stored, so only a stricter treatment can be seen."""
    acting = last_screening(chat, value)
    was, verdict = _strictest(then for then in before.values() if then != "redact"), _strictest(acting.values())
    if not _stricter(verdict, was):
        return None
    rules, known = tuple(rule for rule in acting if acting[rule] == verdict), chat.runtime.rulebook.rules
    reason = " ".join(known[rule].because for rule in rules if rule in known)
    return Change(chat.id, place, "result" if tool else "answer", tool, was, verdict, rules, reason)
