"""Screening and recording what comes back: a tool's result or error, and the model's answer.

Invariant: the record holds what was passed on. What a rule redacted or withheld is not stored, vouches for nothing
and exposes nothing.
"""

from __future__ import annotations

from opentelemetry.trace import Span

from grbl_runtime.core.events import Refused
from grbl_runtime.core.journal import Journal
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.deciding import scope_for, screen, strictest
from grbl_runtime.guards.inputs import Unreadable, readable
from grbl_runtime.guards.origin.stores import writes_read
from grbl_runtime.guards.origin.trust import is_empty, label_result
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Transaction
from grbl_runtime.values import Call, Decision, Finding, Json, Verdict


def error_text(error: BaseException | str) -> str:
    return error if isinstance(error, str) else f"{type(error).__name__}: {error}"


def record_result(chat: Journal, decision: Decision, result: object, failed: bool, span: Span) -> Json:
    """Returns `result` itself unless a rule changed it."""
    # An exception that comes back as a value, as from `asyncio.gather`, is an error all the same.
    failed = failed or isinstance(result, BaseException)
    plain, unfit = _read(result, "result")

    def commit(txn: Transaction) -> tuple[Json, bytes]:
        book, state = chat.runtime.policy.rulebook(txn), chat.state(txn)
        if (step := state.steps.get(decision.id)) is None:
            raise UsageError(
                f"Call {decision.id} was not allowed in this conversation, so it has no result. "
                "Give the model `decision.message` instead."
            )
        plan = book.plan(decision.tool)
        facts: dict[str, Json] = {
            "decision": decision.id,
            "source": decision.tool,
            "status": "error" if failed else "ok",
        }
        value, tag, call = plain, None, None
        if plan.at_result or plan.tool.store or unfit:
            call = Call(decision.tool, decision.args, chat.principal, chat.context, chat.attrs, None, chat.stream)
            findings, value = (unfit, None) if unfit else screen(book, state, call, txn.now, "result", plain)
            if findings:
                facts["rules"], tag = {finding.rule: finding.then for finding in findings}, "screened"
            if _denied(findings):
                chat.append(txn, "result", facts | {"status": "withheld"}, tag=tag)
                return f"Withheld: the call ran, but its result cannot be shown. {_reasons(book, findings)}", b"null"

        # A tool that recalled an untrusted memory while it ran may be passing it on.
        recall = state.latest.get("untrusted-recall")
        believed = not (failed or (recall and recall.seq > step.seq))
        if call and plan.tool.store:
            scope = scope_for(book, state, call, txn.now, state.seq)
            untrusted, secret = writes_read(txn, chat.runtime.name, plan.tool.store, scope)
            if untrusted and believed:
                believed, facts["written_by"] = False, untrusted
            if secret and not is_empty(value):
                facts["secret"] = True
        hidden, serialised = masked(chat.ledger, value)
        labels, trusted = label_result(plan.tool, hidden, believed)
        facts.update(labels)
        parts = b"" if trusted is None else b',"trusted":' + masked(chat.ledger, trusted)[1]
        chat.append(txn, "result", facts, b'{"result":%b%b}' % (serialised, parts), tag=tag)
        return result if value is plain or value == plain else value, serialised

    shown, serialised = chat.ledger.transact(commit)
    chat.telemetry.content(span, "gen_ai.tool.call.result", serialised)
    return shown


def record_answer(chat: Journal, answer: object) -> tuple[Json, Decision]:
    """Returns what the user may see, which is `answer` itself unless a rule changed it, and the decision."""
    plain, unfit = _read(answer, "answer")
    call = Call("", {}, chat.principal, chat.context, chat.attrs, None, chat.stream)

    def commit(txn: Transaction) -> tuple[Json, Decision]:
        book, state = chat.runtime.policy.rulebook(txn), chat.state(txn)
        findings, value = (unfit, None) if unfit else screen(book, state, call, txn.now, "answer", plain)
        verdict = Verdict.DENY if _denied(findings) else Verdict.ALLOW
        if verdict is Verdict.DENY:
            value = f"This answer was withheld. {_reasons(book, findings)}"
        facts: dict[str, Json] = {"verdict": str(verdict), "constitution": book.constitution.hash, **chat.identity}
        if findings:
            facts["rules"] = {finding.rule: finding.then for finding in findings}
        payload = b'{"answer":%b}' % masked(chat.ledger, value)[1]
        record = chat.append(txn, "answer", facts, payload, tag="screened" if findings else None)
        decision = Decision(record.id, verdict, "", {}, tuple(findings), strictest(findings))
        return answer if value == plain else value, decision

    shown, decision = chat.ledger.transact(commit)
    if decision.verdict is Verdict.DENY:
        chat.tell(Refused(decision))
    return shown, decision


def _read(value: object, what: str) -> tuple[Json, list[Finding]]:
    try:
        return readable(value), []
    except Unreadable as error:
        return None, [Finding("grbl/input", "deny", f"The {what} {error}.", protected=True)]


def _denied(findings: list[Finding]) -> bool:
    return any(finding.then == "deny" and finding.enforced for finding in findings)


def _reasons(book: Rulebook, findings: list[Finding]) -> str:
    """Only the constitution's own words: why a rule failed could quote the very text that is withheld."""
    parts = []
    for finding in findings:
        if finding.then == "deny" and finding.enforced:
            rule = book.rules.get(finding.rule)
            parts += [rule.because or f'See the rule "{rule.id}".', rule.instead] if rule else [finding.because]
    return " ".join(filter(None, parts))
