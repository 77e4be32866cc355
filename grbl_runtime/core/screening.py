"""Screening and recording what comes back: a tool's result or error, and the model's answer.

Invariant: the record holds what was passed on. What a rule redacted or withheld is not stored, vouches for nothing
and exposes nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from opentelemetry.trace import Span

from grbl_runtime.core.events import Refused
from grbl_runtime.core.journal import Journal
from grbl_runtime.core.messages import as_text
from grbl_runtime.core.reading import Reading
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.deciding import screen, strictest
from grbl_runtime.guards.inputs import Unreadable, readable
from grbl_runtime.guards.judging import actions, denies, judge_result, withheld
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.conversation import AnswerRecord
from grbl_runtime.values import Call, Content, Decision, Finding, Json, Origin, Verdict


class Status(StrEnum):
    """What the rules did to a result or an answer."""

    UNCHANGED = "unchanged"
    REDACTED = "redacted"
    WITHHELD = "withheld"


class Shown(NamedTuple):
    """What may be passed on: the very object that was given, JSON with parts redacted, or why it is withheld."""

    value: Json
    status: Status = Status.UNCHANGED
    note: str = ""
    """What the model must be told before a result, if a reviewer edited the call."""

    @property
    def text(self) -> str:
        """The note and the value, as a model reads them."""
        return self.note + as_text(self.value)


def error_text(error: BaseException | str) -> str:
    return error if isinstance(error, str) else f"{type(error).__name__}: {error}"


def record_result(
    chat: Journal, decision: Decision, result: object, failed: bool, span: Span, run: Reading | None = None
) -> Shown:
    """Record the result of an allowed call. Raises UsageError if there is no such call."""
    # An exception that comes back as a value, as from `asyncio.gather`, is an error all the same.
    failed = failed or isinstance(result, BaseException)
    plain, unfit = _read(result, "result")

    def commit(txn: Transaction) -> tuple[Shown, bytes]:
        book, state = chat.book_and_state(txn)
        if (step := state.steps.get(decision.id)) is None:
            raise UsageError(
                f"Call {decision.id} was not allowed in this conversation, so it has no result. "
                "Give the model `decision.message` instead."
            )
        if run:
            run.add_waiting_turn(txn)
            run.renew(txn)
        call = Call(decision.tool, decision.args, chat.principal, chat.context, chat.attrs, None, chat.stream)
        if unfit:
            judged = withheld(step, unfit)
        else:
            judged = judge_result(txn, book, state, call, step, plain, failed=failed, mask=partial(masked, chat.ledger))
        chat.add(txn, judged.record, judged.payload)
        if judged.record.status == "withheld":
            why = f"Withheld: the call ran, but its result cannot be shown. {_reasons(book, judged.findings)}"
            return Shown(why, Status.WITHHELD), judged.serialised
        return _shown(result, plain, judged.value), judged.serialised

    shown, serialised = chat.ledger.transact(commit)
    if run:
        run.renewed()
    chat.telemetry.content(span, "gen_ai.tool.call.result", serialised)
    return shown


def record_answer(chat: Journal, answer: object) -> tuple[Shown, Decision]:
    """Returns what the user may see, and the decision."""
    plain, unfit = _read(answer, "answer")
    call = Call("", {}, chat.principal, chat.context, chat.attrs, None, chat.stream)

    def commit(txn: Transaction) -> tuple[Shown, Decision]:
        book, state = chat.book_and_state(txn)
        findings, value = (unfit, None) if unfit else screen(book, state, call, txn.now, "answer", plain)
        verdict = Verdict.DENY if denies(findings) else Verdict.ALLOW
        if verdict is Verdict.DENY:
            value = f"This answer was withheld. {_reasons(book, findings)}"
        record = AnswerRecord(
            verdict=verdict, constitution=book.constitution.hash, rules=actions(findings), **chat.identity
        )
        record = chat.add(txn, record, b'{"answer":%b}' % masked(chat.ledger, value)[1])
        decision = Decision(record.id, verdict, "", {}, tuple(findings), strictest(findings))
        return Shown(value, Status.WITHHELD) if verdict is Verdict.DENY else _shown(answer, plain, value), decision

    shown, decision = chat.ledger.transact(commit)
    if decision.verdict is Verdict.DENY:
        chat.tell(Refused(decision))
    return shown, decision


def record_beside(chat: Journal, source: str, args: Mapping[str, Json], value: Json) -> Shown:
    """Record untrusted content that comes beside a result of `source`, or in place of one, under its result rules."""
    try:
        call = Call(source, readable(args), chat.principal, chat.context, chat.attrs, None, chat.stream)
        plain = readable(value)
    except Unreadable as error:
        return Shown(f"Withheld: it {error}.", Status.WITHHELD)

    def commit(txn: Transaction) -> Shown:
        findings, left = screen(*chat.book_and_state(txn), call, txn.now, "result", plain)
        denials = [finding.rule for finding in findings if finding.then == "deny" and finding.enforced]
        chat.append_content(
            txn, Content(Origin.UNTRUSTED, source, None if denials else left), {"rules": actions(findings)}
        )
        if denials:
            return Shown(f"Withheld: see the rule {', '.join(denials)}.", Status.WITHHELD)
        return _shown(value, plain, left)

    return chat.ledger.transact(commit)


def _shown(given: object, plain: Json, left: Json) -> Shown:
    return Shown(given) if left is plain or left == plain else Shown(left, Status.REDACTED)


def _read(value: object, what: str) -> tuple[Json, list[Finding]]:
    try:
        return readable(value, copy=False), []
    except Unreadable as error:
        return None, [Finding("grbl/input", "deny", f"The {what} {error}.", protected=True)]


def _reasons(book: Rulebook, findings: list[Finding]) -> str:
    """Only the constitution's own words: why a rule failed could quote the very text that is withheld."""
    parts = []
    for finding in findings:
        if finding.then == "deny" and finding.enforced:
            rule = book.rules.get(finding.rule)
            parts += [rule.because or f'See the rule "{rule.id}".', rule.instead] if rule else [finding.because]
    return " ".join(filter(None, parts))
