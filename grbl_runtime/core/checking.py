"""Checking a call: decide, settle approvals, and write the capsule and its charges, all in one transaction."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from time import perf_counter

import orjson
from opentelemetry.trace import INVALID_SPAN, Span

from grbl_runtime.core.events import Refused
from grbl_runtime.core.journal import MAX_NAME, Journal
from grbl_runtime.core.reading import Reading
from grbl_runtime.core.steps import Cancelled, Steps, step
from grbl_runtime.guards.deciding import Judgement, strictest
from grbl_runtime.guards.holds import settle
from grbl_runtime.guards.inputs import Unreadable, exact
from grbl_runtime.guards.judging import actions, denies, judge_call, note_store_write
from grbl_runtime.guards.rules.history import Step
from grbl_runtime.guards.rules.limits import budget_for, spend
from grbl_runtime.guards.rules.rulebook import UNDECLARED, Rulebook
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.ledger import Transaction
from grbl_runtime.ledger.records import in_term
from grbl_runtime.records.conversation import CancelledRecord, DecisionRecord, ExposedBy, ResumedRecord
from grbl_runtime.telemetry import serving
from grbl_runtime.values import Call, Decision, Finding, Json, Verdict

_ALLOW, _ASK = Verdict.ALLOW, Verdict.ASK


class Check:
    """One proposed call on its way to a capsule.

    Unless it `resumes`, a call id that was allowed and has no result yet makes a second call. One that is `imported`
    has already run elsewhere, as in a transcript.
    """

    _refusal: Finding | None = None
    _digest: str | None = None
    _repeated = _only_objections = False

    def __init__(
        self,
        chat: Journal,
        tool: str,
        args: object,
        call_id: str | None,
        schema: Mapping[str, Json] | None,
        *,
        resumes: bool = True,
        imported: bool = False,
        pauses: bool = False,
        run: Reading | None = None,
    ) -> None:
        self.chat, self._run, self._pauses, self._resumes, self._imported = chat, run, pauses, resumes, imported
        try:
            if not (isinstance(tool, str) and 0 < len(tool) <= MAX_NAME and tool.isprintable()):
                tool = "(unreadable)"
                raise Unreadable(f"does not name its tool in at most {MAX_NAME} printable characters")
            if type(plain := exact({} if args is None else args)) is not dict:
                raise Unreadable("does not give its arguments as an object")
        except Unreadable as error:
            plain, self._refusal = {}, Finding("grbl/input", "deny", f"The call {error}.", protected=True)
        self._trespass = chat.runtime.own_files.objection(tool, plain, chat.attrs)
        hidden, self._serialised = masked(chat.ledger, plain)
        key = None if call_id is None else chat.call_key(call_id)
        self.call = Call(
            tool, plain, chat.principal, chat.context, chat.attrs, key, chat.stream,
            None if hidden is plain else hidden, schema,
        )  # fmt: skip

    def run(self, span: Span) -> Decision:
        chat, started, self._span = self.chat, perf_counter(), span
        decision = None
        while decision is None:
            decision = chat.ledger.transact(self._commit)
        if self._only_objections and decision.verdict is _ALLOW:
            return decision
        declared = self._tool is not UNDECLARED
        chat.telemetry.decided(span, decision, self.exposed, declared, perf_counter() - started, self._serialised)
        if self._system and span.is_recording():
            span.set_attributes(serving(self._system))
        if decision.verdict is not _ALLOW and not self._imported and not self._repeated:
            chat.tell(Refused(decision))
        return decision

    def objection(self, span: Span) -> Decision | None:
        """`run`, if the call would be held or denied. Otherwise it gets no capsule, and this authorises nothing."""
        self._only_objections = True
        decision = self.run(span)
        return None if decision.verdict is _ALLOW else decision

    def take_back(self, decision: Decision) -> None:
        """Record that nobody received this decision, so that what it spent serves the same call later."""

        def commit(txn: Transaction) -> None:
            expires = txn.now + self.chat.runtime.policy.rulebook(txn).constitution.approvals.expire
            self.chat.add(txn, CancelledRecord(decision=decision.id, unstarted=self.digest, expires=expires))

        if decision.verdict is _ALLOW and self._first:
            self.chat.ledger.transact(commit)

    @property
    def exposed(self) -> bool:
        """Whether the model had seen anything untrusted when it proposed the call."""
        return self._exposure is not None

    @property
    def digest(self) -> str:
        """What an approval is bound to. It covers the arguments before masking."""
        if self._digest is None:
            call = self.call
            bound = orjson.dumps([call.conversation, call.principal, call.tool, call.args], option=orjson.OPT_SORT_KEYS)
            self._digest = self.chat.ledger.pseudonym("approval", bound)
        return self._digest

    def _commit(self, txn: Transaction) -> Decision | None:
        """None if the policy had to be corrected first, which only a later transaction can see."""
        chat, call, now = self.chat, self.call, txn.now
        if chat.runtime.policy.correct_terms(txn):
            return None
        book, state = chat.book_and_state(txn)
        # The state shows nothing of this transaction, so a turn that shares it is taken into account by hand.
        turn = self._run.add_waiting_turn(txn) if self._run else None
        self._system = turn.system if turn else state.system
        if turn and turn.system != state.system:
            call = call._replace(system=turn.system)
        seen = state.seq if turn or call.call_id is None else state.seen_by(call.call_id, self.digest)
        earlier, self._first = None, True  # It is the first if no earlier check has let this very call start.
        if (call.call_id in state.by_call or state.unstarted) and not self._imported:
            earlier, self._first = self._earlier(state, now)
        self._exposure, self._tool = state.trust.exposed(seen), book.plan(call.tool).tool

        if self._refusal:
            judgement = Judgement([self._refusal], {}, False, [])
        else:
            spent = None if earlier else lambda charge: budget_for(txn, chat.runtime.name, charge).spent(now)
            judgement = judge_call(txn, book, state, call, seen, spent)
        findings = judgement.findings
        if self._trespass and not denies(findings):
            findings.append(self._trespass)
        holds = state.holds.about(self.digest, call.call_id, now, state.user_spoke) if state.holds.by_id else []
        if self._imported or not (findings or holds or earlier):
            return self._capsule(txn, book, state, seen, judgement, _ALLOW)

        verdict = strictest(finding for finding in findings if finding.enforced)
        if earlier and verdict is not Verdict.DENY:
            if (earlier.paused or self._first) and not self._only_objections:
                chat.add(txn, ResumedRecord(decision=earlier.id, call_id=call.call_id if self._first else None))
            txn.durable = judgement.effect != "read"  # The earlier check may have failed before its capsule was synced.
            return Decision(earlier.id, _ALLOW, call.tool, call.args, _without_asks(findings), _ALLOW)
        verdict, findings, fields, repeats = settle(book, holds, call, findings, verdict, now, pauses=self._pauses)
        if repeats:
            self._repeated = True
            return Decision(repeats, _ASK, call.tool, call.args, tuple(findings), strictest(findings))
        judgement.findings = findings
        return self._capsule(txn, book, state, seen, judgement, verdict, fields)

    def _earlier(self, state: ConversationState, now: float) -> tuple[Step | None, bool]:
        """The allowed call that this one goes on with, if any, and whether its tool is yet to start."""
        last = None if self.call.call_id is None else state.by_call.get(self.call.call_id)
        goes_on = last and last.digest == self.digest and not last.ended and (self._resumes or last.paused)
        earlier = last if goes_on else None
        unstarted = state.unstarted.get(self.digest)
        if unstarted and in_term(unstarted.at, unstarted.expires, now) and not state.steps[unstarted.decision].ended:
            earlier = earlier or state.steps[unstarted.decision]
        return earlier, not earlier or bool(unstarted and unstarted.decision == earlier.id)

    def _capsule(
        self,
        txn: Transaction,
        book: Rulebook,
        state: ConversationState,
        seen: int,
        judgement: Judgement,
        verdict: Verdict,
        fields: dict[str, Json] | None = None,
    ) -> Decision:
        chat, call, findings = self.chat, self.call, judgement.findings
        observed = strictest(findings) if findings else _ALLOW
        if self._only_objections and verdict is _ALLOW:
            return Decision("", verdict, call.tool, call.args, tuple(findings), observed)
        schema = chat.runtime.schemas.stored(call.schema)
        record = DecisionRecord(
            principal=chat.identity.get("principal"),
            context=chat.context,
            tool=call.tool,
            effect=judgement.effect or self._tool.effect,
            verdict=verdict,
            constitution=book.constitution.hash,
            seen=seen,
            read={fold.stream: fold.seq for fold in txn.reads if fold is not state},
            system=self._system,
            schema=schema.digest,
            call_id=call.call_id,
            digest=self.digest if call.call_id is not None or verdict is _ASK else None,
            imported=self._imported,
        )
        if exposure := self._exposure:
            record.exposed, record.unvouched = ExposedBy(exposure.record, exposure.source), judgement.unvouched
        if self._span is not INVALID_SPAN and (context := self._span.get_span_context()).is_valid:
            record.trace, record.span = f"{context.trace_id:032x}", f"{context.span_id:016x}"
        details = chat.details
        if schema.digest and schema.digest not in state.schemas:
            details += b',"schema":%b' % schema.serialised
        if findings or judgement.vouchers:
            reasons = masked(chat.ledger, [finding._asdict() for finding in findings])[1] if findings else b"[]"
            details += b',"findings":%b,"vouchers":%b' % (reasons, orjson.dumps(judgement.vouchers))
        if findings:
            record.observed, record.rules = observed, actions(findings)
        payload = b'{"args":%b%b}' % (self._serialised, details)
        record = chat.add(txn, record.replace(**fields) if fields else record, payload)

        if verdict is _ALLOW:
            txn.durable = record.effect != "read" and not self._imported
            if not self._imported or chat.runtime.rehearsing:
                if not (self._imported and observed is Verdict.DENY and book.enforcing):
                    for charge in judgement.charges:
                        spend(txn, chat.runtime.name, charge, record.id)
                if self._tool.store:
                    note_store_write(txn, book, state, call, record)
        return Decision(record.id, verdict, call.tool, call.args, tuple(findings), observed)


def delivered(work: Callable[..., tuple[Check, Decision]], *args: object) -> Steps[tuple[Check, Decision]]:
    """Make a check as one step. If the caller is cancelled the check goes on in its thread, and is then taken back."""
    lock, cancelled = threading.Lock(), False
    made: list[tuple[Check, Decision]] = []

    def run(*args: object) -> tuple[Check, Decision]:
        check, decision = work(*args)
        with lock:
            made.append((check, decision))
            unwanted = cancelled
        if unwanted:
            check.take_back(decision)
        return check, decision

    try:
        return (yield from step(run, *args))
    except Cancelled:
        with lock:
            cancelled, late = True, list(made)
        for check, decision in late:
            yield from step(check.take_back, decision)
        raise


def _without_asks(findings: list[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.then != "ask" or not finding.enforced)
