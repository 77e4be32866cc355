"""The steps around `decide`: reading and marking other streams, and labelling what the model is shown.

Live checks and replays both go through these, which is why a call that is decided again gets the same verdict.
"""

from collections.abc import Callable
from decimal import Decimal
from functools import partial

from msgspec import Struct

from grbl_runtime.guards.deciding import Judgement, decide, scope_for, screen
from grbl_runtime.guards.origin.grants import grants_to, still_granted
from grbl_runtime.guards.origin.labels import is_empty, trusted_parts
from grbl_runtime.guards.origin.stores import Writes, note_write, writes_read
from grbl_runtime.guards.origin.teaching import taught_for
from grbl_runtime.guards.origin.vouching import may_pass_secret
from grbl_runtime.guards.rules.history import Step
from grbl_runtime.guards.rules.limits import Charge
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.conversation import ContentRecord, DecisionRecord, ResultRecord
from grbl_runtime.values import Action, Call, Finding, Json, Origin

CHANNELS = {"user message": (Origin.USER, "user"), "system prompt": (Origin.OPERATOR, "operator")}
"""The sources under which `label_content` records a channel that is not trusted, with what each came as."""
_NO_GROUNDS = frozenset[str]()


class JudgedResult(Struct, frozen=True):
    record: ResultRecord
    findings: list[Finding]
    value: Json = None
    """What is left after any redaction."""
    serialised: bytes = b"null"
    """The same as it is stored."""
    payload: bytes | None = None


def judge_call(
    txn: Transaction,
    book: Rulebook,
    state: ConversationState,
    call: Call,
    seen: int,
    spent: Callable[[Charge], Decimal] | None,
) -> Judgement:
    """`decide`, with what the ledger holds beside the conversation."""
    taught = partial(taught_for, txn, book.constitution.name, call)
    return decide(book, state, call, txn.now, seen=seen, spent=spent, taught=taught)


def note_store_write(
    txn: Transaction, book: Rulebook, state: ConversationState, call: Call, decision: DecisionRecord
) -> None:
    """If a call that runs writes to a store, note whether it may put untrusted text or a secret there."""
    tool = book.plan(call.tool).tool
    if tool.store and decision.effect != "read":
        scope = scope_for(book, state, call, txn.now, decision.seen)
        secret = may_pass_secret(tool, call, state.trust, decision.seen)
        text, shown = (
            book.constitution,
            (each for each in state.trust.shown if each.trust and each.seq <= decision.seen),
        )
        grants = {grant for each in shown for grant in (*grants_to(text, each), *each.rests_on)}
        # Only the trust in tools is noted. Nearly every write rests on the user, and would cost a record.
        grounds = frozenset(grant for grant in grants - {"user", "prompt"} if still_granted(text, [grant]))
        write = Writes(decision.id if decision.unvouched else None, decision.id if secret else None, grounds)
        note_write(txn, text, tool.store, scope, decision.id, write)


def judge_result(
    txn: Transaction,
    book: Rulebook,
    state: ConversationState,
    call: Call,
    step: Step,
    value: Json,
    *,
    failed: bool,
    mask: Callable[[Json], tuple[Json, bytes]],
) -> JudgedResult:
    """Apply the result rules, and label what is left with its origin. `mask` hides credentials, and serialises."""
    tool = book.plan(call.tool).tool
    findings, value = screen(book, state, call, txn.now, "result", value)
    if findings and denies(findings):
        return withheld(step, findings)
    # A tool that recalled an untrusted memory while it ran may be passing it on.
    recall = state.latest.get("untrusted-recall")
    believed = not (failed or (recall and recall.seq > step.seq))
    hidden, serialised = mask(value)
    record = ResultRecord(decision=step.id, source=call.tool, status="error" if failed else "ok", secret=tool.secret)
    if findings:
        record.rules = actions(findings)
    untrusted, grounds, trusted = None, _NO_GROUNDS, None
    if tool.store:
        scope = scope_for(book, state, call, txn.now, state.seq)
        untrusted, secret, grounds = writes_read(txn, book.constitution, tool.store, scope)
        record.secret = tool.secret or (bool(secret) and not is_empty(value))
        record.written_by = untrusted if believed else None
    if not believed or untrusted or tool.trust == "none":
        record.exposes = not is_empty(hidden)
    elif tool.trust == "all":
        record.trust = "all"
    else:
        record.trust, (trusted, record.exposes) = "part", trusted_parts(tool, hidden)
    if record.trust and (recall := state.latest.get("recall")) and recall.seq > step.seq:
        grounds |= {grant for shown in state.trust.shown for grant in shown.rests_on}
    if record.trust and grounds:
        record.rests_on = sorted(grounds)
    parts = b"" if trusted is None else b',"trusted":' + mask(trusted)[1]
    return JudgedResult(record, findings, value, serialised, b'{"result":%b%b}' % (serialised, parts))


def label_content(book: Rulebook, state: ConversationState, origin: Origin, source: str, value: Json) -> ContentRecord:
    """The record of content other than a result. The user and the prompt have the authority that the book gives."""
    if (origin, source) == (Origin.USER, "user") and book.constitution.user != "trusted":
        origin, source = Origin.UNTRUSTED, "user message"
    # A prompt that was put together after an untrusted memory was recalled may hold it.
    elif (origin, source) == (Origin.OPERATOR, "operator") and (
        book.constitution.prompt != "trusted" or "untrusted-recall" in state.latest
    ):
        origin, source = Origin.UNTRUSTED, "system prompt"
    if origin is Origin.UNTRUSTED:
        return ContentRecord(origin=origin, source=source, exposes=not is_empty(value))
    return ContentRecord(origin=origin, source=source, trust="all")


def withheld(step: Step, findings: list[Finding]) -> JudgedResult:
    """A result that the model is not shown. It is not stored either."""
    record = ResultRecord(decision=step.id, source=step.tool, status="withheld", rules=actions(findings))
    return JudgedResult(record, findings)


def denies(findings: list[Finding]) -> bool:
    return any(finding.then == "deny" and finding.enforced for finding in findings)


def actions(findings: list[Finding]) -> dict[str, Action]:
    """The findings as a record's `rules`."""
    return {finding.rule: finding.then for finding in findings}
