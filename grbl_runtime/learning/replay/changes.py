"""What a replay finds: the difference between how something was treated and how it would be now."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from grbl_runtime.core.journal import Journal
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.secrets.redaction import redact
from grbl_runtime.records.conversation import AnswerRecord, ResultRecord
from grbl_runtime.values import Finding, Json, explain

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


def judged(
    conversation: str, place: str, tool: str, args: Json, findings: Sequence[Finding], before: Mapping[str, str]
) -> Change | None:
    """The change to a call's verdict, if any. `before` has each rule that objected at the time, with its action."""
    was, verdict = _strictest(before.values()), _strictest(finding.then for finding in findings)
    if was == verdict:
        return None
    deciding = [finding for finding in findings if finding.then == verdict]
    rules = dict.fromkeys(finding.rule for finding in deciding) or (rule for rule in before if before[rule] == was)
    return Change(conversation, place, "call", tool, was, verdict, tuple(rules), explain(deciding), args)


def screened(
    conversation: str, place: str, tool: str | None, book: Rulebook, now: Mapping[str, str], before: Mapping[str, str]
) -> Change | None:
    """The same for a result or an answer. What rules removed was never stored, so only a stricter treatment shows."""
    was, verdict = _strictest(then for then in before.values() if then != "redact"), _strictest(now.values())
    if not _stricter(verdict, was):
        return None
    deciding = tuple(rule for rule in now if now[rule] == verdict)
    reason = " ".join(book.rules[rule].because for rule in deciding if rule in book.rules)
    return Change(conversation, place, "result" if tool else "answer", tool, was, verdict, deciding, reason)


def acting(book: Rulebook, rules: Mapping[str, str], value: Json) -> dict[str, str]:
    """The rules that matched a value, without any redaction that removes nothing from it."""
    return {
        rule: then
        for rule, then in rules.items()
        if then != "redact" or redact(readable(value), [book.rules[rule].redact]) != readable(value)
    }


def last_screening(chat: Journal, value: Json) -> dict[str, str]:
    """What each rule did to the result or answer that was just recorded."""
    (record,) = islice(chat.ledger.backwards(chat.stream), 1)
    return acting(chat.runtime.rulebook, record.rules if isinstance(record, ResultRecord | AnswerRecord) else {}, value)
