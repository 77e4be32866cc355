"""The one function that decides a call. It is pure: live checks, replays, shadows and repair trials all use it.

Invariant: clauses only restrict. The strictest verdict wins whatever their order, and one that cannot be evaluated
denies.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from msgspec import Struct

from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.commands import as_called
from grbl_runtime.guards.origin.teaching import Teaching
from grbl_runtime.guards.origin.vouching import VoucherSearch, has_voucher
from grbl_runtime.guards.rules.cel import Undecided, Unevaluable, compiled
from grbl_runtime.guards.rules.history import HistoryView
from grbl_runtime.guards.rules.limits import Charge, charge_for
from grbl_runtime.guards.rules.rulebook import EVERYTHING, Group, Rulebook
from grbl_runtime.guards.schema.rules import Limit, Rule
from grbl_runtime.guards.secrets.redaction import holds_marker, redact
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.values import Action, Call, Finding, Json, Verdict


class Judgement(Struct):
    findings: list[Finding]
    vouchers: dict[str, Json]
    unvouched: bool
    charges: list[Charge]
    """What the call costs if it runs."""
    effect: str | None = None
    """The effect of this very call, which may be less than its tool's. None if the call could not be read."""


def decide(
    book: Rulebook,
    state: ConversationState,
    call: Call,
    now: float,
    *,
    seen: int,
    spent: Callable[[Charge], Decimal] | None,
    taught: Callable[[], Sequence[Teaching]] = tuple,
) -> Judgement:
    """Judge a call whose arguments have passed `inputs.exact`.

    `seen` is how far the model had read when it proposed the call. `spent` gives what a budget has used so far;
    without it, limits are not applied. `taught` gives what approvals have taught.
    """
    plan = book.plan(call.tool)
    scope = scope_for(book, state, call, now, seen, plan.reads)
    findings = _matching(plan.at_call, scope, now)
    vouchers: dict[str, Json] = {}
    unvouched, charges = scope["exposed"], []

    tool = as_called(plan.tool, call, scope)
    effect = tool.effect
    if tool.vouch or tool.writes or (scope["exposed"] and (effect != "read" or tool.trust != "none")):
        search = VoucherSearch(tool, call, state.trust, seen, scope, book.constitution.tools, taught)
        objections, vouchers, unvouched = search.run()
        findings += objections
    if effect != "read" and holds_marker(call.args):
        findings += _written_back(book)
    for extra in plan.vouches:
        name = extra.argument
        if not has_voucher(name, extra.vouch, call, state.trust, seen, scope):
            findings.append(Finding(extra.id, "ask", f"`{name}` has no voucher.", argument=name))

    for limit in plan.limits:
        added = book.restrictions.get(limit.id)
        if spent is None or _expired(limit, now) or (added and not added.applies(call, now)):
            continue
        try:
            charge = charge_for(limit, call, scope)
        except Unevaluable as error:
            findings.append(_broken(limit, error))
            continue
        if charge:
            charges.append(charge)
            used = sum(spent(charge._replace(owner=owner)) for owner in (charge.owner, *charge.formerly))
            if used + charge.amount > Decimal(str(limit.max)):
                findings.append(_finding(limit, limit.then, f'It would exceed the limit "{limit.id}".'))

    return Judgement(
        _in_force(book, findings, call, now) if findings else findings, vouchers, unvouched, charges, effect
    )


def screen(
    book: Rulebook, state: ConversationState, call: Call, now: float, at: str, value: Json
) -> tuple[list[Finding], Json]:
    """Judge a `result` of the call, or an `answer`. Returns the findings, and the value after any redaction."""
    groups = book.plan(call.tool).at_result if at == "result" else book.at_answer
    if not groups:
        return [], value
    scope = scope_for(book, state, call, now, state.seq) | {at: structure(value) if at == "result" else value}
    findings = _matching(groups, scope, now)
    if scope[at] is not value:
        # JSON text is a structure to most rules, and text to a rule that can only read text.
        failed = [book.rules[f.rule] for f in findings if f.failed]
        findings = [f for f in findings if not f.failed]
        findings += _matching([Group(None, failed)], scope | {at: value}, now)
    findings = _in_force(book, findings, call, now)
    redactions = [book.rules[f.rule].redact for f in findings if f.then == "redact" and f.enforced]
    return findings, redact(value, redactions) if redactions else value


def strictest(findings: Iterable[Finding]) -> Verdict:
    actions = {finding.then for finding in findings}
    return Verdict.DENY if "deny" in actions else Verdict.ASK if "ask" in actions else Verdict.ALLOW


def scope_for(
    book: Rulebook, state: ConversationState, call: Call, now: float, seen: int, reads: frozenset[str] = EVERYTHING
) -> dict[str, Json]:
    """The variables that expressions read. The costly ones are there only if `reads` names them."""
    state.trust.under(book.constitution)
    scope: dict[str, Json] = {
        "tool": call.tool,
        "args": call.args,
        "values": book.constitution.values,
        "principal": call.principal,
        "attrs": call.attrs,
        "context": call.context,
        "exposed": state.trust.exposed(seen) is not None,
    }
    if "now" in reads:
        scope["now"] = datetime.fromtimestamp(now, UTC)
    if "history" in reads:
        scope["history"] = HistoryView(state.history, seen)
    if "envelope" in reads:
        scope["envelope"] = book.envelope.of(call.context, call.system or state.system, now)
    return scope


def _written_back(book: Rulebook) -> list[Finding]:
    """Hold a call that would pass a redacted text on as the real one. It may have been read in any conversation."""
    tiers = {rule.tier for rule in book.rules.values() if rule.then == "redact" and rule.at == "result"}
    because = "The arguments hold [redacted], which would take the place of the text that was hidden."
    instead = "Change only the parts that you could read."
    return [Finding("grbl/redacted", "ask", because, instead, tiers != {"ordinary"})] if tiers else []


def _matching(groups: list[Group], scope: dict[str, Json], now: float) -> list[Finding]:
    findings = []
    for any_match, rules in groups:
        try:
            if any_match and not any_match.holds(scope):
                continue
        except Unevaluable:
            pass
        for rule in rules:
            try:
                if not _expired(rule, now) and compiled(rule.when).holds(scope):
                    findings.append(_finding(rule, rule.then, f'It matches the rule "{rule.id}".'))
            except Unevaluable as error:
                findings.append(_broken(rule, error))
    return findings


def _in_force(book: Rulebook, findings: list[Finding], call: Call, now: float) -> list[Finding]:
    """Drop what is out of scope, and mark what is only observed."""
    kept = []
    for finding in findings:
        added = book.restrictions.get(finding.rule)
        if added is None or added.applies(call, now):
            enforced = finding.protected or (book.enforcing and (added is None or added.enforced_in(call.conversation)))
            kept.append(finding if enforced else finding._replace(enforced=False))
    return kept


def _expired(clause: Rule | Limit, now: float) -> bool:
    return clause.expires is not None and now >= clause.expires.timestamp()


def _finding(clause: Rule | Limit, then: Action, default: str) -> Finding:
    protected, own = clause.tier != "ordinary", clause.approver == "principal"
    return Finding(clause.id, then, clause.because or default, clause.instead, protected, own)


def _broken(clause: Rule | Limit, error: Unevaluable) -> Finding:
    if isinstance(error, Undecided) and isinstance(clause, Rule) and clause.at == "call":
        return _finding(clause, "ask", "")._replace(because=f"{error}.".capitalize(), instead="", failed=True)
    because = f'Could not evaluate "{clause.id}": {error}.'
    return Finding(clause.id, "deny", because, clause.instead, clause.tier != "ordinary", failed=True)
