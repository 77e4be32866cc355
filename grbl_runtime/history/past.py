"""Decides a recorded call again. Replays, backtests, amendments and protected examples all do that here."""

from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from itertools import takewhile
from typing import NamedTuple, TypeVar

from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream, text_of
from grbl_runtime.guards.deciding import Judgement, strictest
from grbl_runtime.guards.holds import settle
from grbl_runtime.guards.judging import judge_call
from grbl_runtime.guards.origin.matching import FIELD_NAME
from grbl_runtime.guards.rules.limits import Charge
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.ledger import Fold, Ledger, Record, Transaction
from grbl_runtime.records.conversation import DecisionRecord
from grbl_runtime.values import Call, Finding, Json, Verdict

F = TypeVar("F", bound=Fold)
R = TypeVar("R", bound=Record)

UNREADABLE, REJECTED = "grbl/input", "grbl/rejected"
_REFUSALS = {UNREADABLE, "grbl/own-files"}
"""These come before any constitution, so no other can change them."""
_ORIGIN_RULES = {"grbl/vouch", "grbl/link", "grbl/asked", "grbl/secret"}
_MAX_KEPT = 2048


class Redecision(NamedTuple):
    """What a rulebook says about a recorded call."""

    record: DecisionRecord
    call: Call
    """The call as it was stored, with its schema."""
    findings: list[Finding]
    """What objects to it, whatever a reviewer then said."""
    verdict: Verdict
    """The verdict, given what reviewers had said about this call by then."""
    judgement: Judgement


class Past(Transaction):
    """Stands in for the transaction that wrote a record: it reads each stream as it stood then, and commits nothing.

    What is added to a stream stays in its fold, beside what the ledger holds.
    """

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._kept: dict[Hashable, Fold] = {}
        self._added_to: set[Fold] = set()
        self._texts: dict[str, Constitution | None] = {}
        self._alike: dict[tuple[str, str], bool] = {}
        self._schemas: dict[str, Json] = {}

    def go_to(self, record: Record) -> None:
        self.now, self._record = record.at, record
        self._positions = record.read if isinstance(record, DecisionRecord) else {}

    def read(self, kind: Callable[..., F], stream: str, *args: Hashable) -> F:
        key, position = (kind, stream, args), self._positions.get(stream)
        fold = self._kept.get(key)
        if fold is None or (position is not None and position < fold.seq and fold not in self._added_to):
            if len(self._kept) >= _MAX_KEPT + len(self._added_to):
                self._kept = {key: fold for key, fold in self._kept.items() if fold in self._added_to}
            fold = self._kept[key] = kind(stream, *args)
        if position != fold.seq:
            for record in self.ledger.stream(stream, after=fold.seq):
                if record.row.id > self._record.row.id if position is None else record.seq > position:
                    break
                fold.advance(record)
        return fold  # type: ignore[return-value]

    def add(self, fold: Fold, record: R, payload: object = None, *, tag: str | None = None) -> R:
        fold.apply(record)
        self._added_to.add(fold)
        return record

    def at_commit(self, fold: Fold, step: object = None) -> None:
        """There is no commit."""

    def policy(self) -> PolicyState:
        return self.read(PolicyState, self._policy)

    def constitution(self, hash: str) -> Constitution | None:
        """The text that the present record names. None if it was never recorded, as in a rehearsal."""
        if hash not in self._texts:
            text = self.ledger.transact(lambda txn: txn.read(PolicyState, self._policy)).text_with(hash)
            if text is None and isinstance(self._record, DecisionRecord) and self._record.schema is None:
                # Some format 1 hashes name no recorded text. The one that was then the latest comes nearest.
                text = text_of(latest) if (latest := self.policy().latest) and not self._record.imported else None
            self._texts[hash] = text
        return self._texts[hash]

    def had_the_origin_rules_of(self, hash: str, other: Constitution) -> bool:
        """Whether the text with this hash agrees with `other` on what is screened, trusted and vouched for."""
        if (key := (hash, other.hash)) not in self._alike:
            own = self.constitution(hash)
            self._alike[key] = own is not None and _origin_rules(own) == _origin_rules(other)
        return self._alike[key]

    def schema(self, state: ConversationState, record: DecisionRecord, digest: str) -> Json:
        """The schema of a call. The conversation's first call with that schema holds it."""
        if (schema := self._schemas.get(digest)) is None:
            if len(self._schemas) >= _MAX_KEPT:
                self._schemas.clear()
            schema = self._schemas[digest] = state.schemas.get(digest, record).payload.get("schema")
        return schema

    @property
    def _policy(self) -> str:
        return policy_stream(self._record.stream.partition("/")[0])


def records_before(ledger: Ledger, stream: str, seq: int) -> Iterator[Record]:
    """What a stream holds before a position. Its start may have been archived."""
    return takewhile(lambda record: record.seq < seq, ledger.stream(stream))


def decide_again(
    past: Past,
    book: Rulebook,
    state: ConversationState,
    record: DecisionRecord,
    spent: Callable[[Charge], Decimal] | None,
) -> Redecision:
    """Judge a recorded call at the time that `past` stands at. `state` is its conversation just before it.

    Two things can be missing from a record: the characters of a credential, and in format 1 the tool's schema. Then
    a clause that is the same as it was keeps its recorded finding, and any other is judged on what there is.
    """
    call, masked = record.call, "[masked:" in (record.row.payload or "")
    if record.schema:
        call = call._replace(schema=past.schema(state, record, record.schema))
    own = past.constitution(record.constitution) if masked or record.schema is None else None
    if own and record.schema is None:
        call = call._replace(schema=_likely_schema(record, own))

    if not _REFUSALS.isdisjoint(record.rules):
        judgement = Judgement(record.findings, {}, record.unvouched, [])
    else:
        judgement = judge_call(past, book, state, call, record.seen, spent)
    findings = judgement.findings
    if own and (findings or record.rules):
        kept = _unchanged_rules(own, book.constitution) if masked else set()
        if past.had_the_origin_rules_of(record.constitution, book.constitution):
            kept |= _ORIGIN_RULES
        findings = [f for f in findings if f.rule not in kept] + [f for f in record.findings if f.rule in kept]

    verdict = strictest(finding for finding in findings if finding.enforced) if findings else Verdict.ALLOW
    if REJECTED in record.rules:
        verdict = Verdict.DENY
    elif hold := state.holds.by_id.get(record.approval or ""):
        verdict = settle(book, [hold], call, findings, verdict, past.now).verdict
    return Redecision(record, call, findings, verdict, judgement)


def _origin_rules(constitution: Constitution) -> list[Json]:
    text = constitution.text
    screens = [rule for rule in text["rules"] if "at" in rule]
    return [screens, *map(text.get, ("mode", "prompt", "user", "tools", "values"))]


def _unchanged_rules(own: Constitution, new: Constitution) -> set[str]:
    if (own.mode, own.values) != (new.mode, new.values):
        return set()
    before = {rule.id: rule for rule in own.all_rules}
    return {rule.id for rule in new.all_rules if before.get(rule.id) == rule}


def _likely_schema(record: DecisionRecord, own: Constitution) -> dict[str, Json]:
    """Format 1 kept no schema. But an argument that was due a look for vouchers, and got none, had its default."""
    payload, tool = record.payload, own.tools.get(record.tool)
    args = payload.get("args", {})
    all_due = record.exposed and (tool is None or tool.vouch or tool.effect != "read" or tool.trust != "none")
    due = args.keys() if all_due else args.keys() & (tool.vouch if tool else ())
    defaults = {name: {"default": args[name]} for name in due - payload.get("vouchers", {}).keys()}
    return {"properties": _naming(args)["properties"] | defaults}


def _naming(value: Json) -> dict[str, Json]:
    """A schema that names each plain field name in a value."""
    if isinstance(value, dict):
        return {"properties": {key: _naming(item) for key, item in value.items() if FIELD_NAME.fullmatch(key)}}
    return {"items": {"anyOf": [_naming(item) for item in value]}} if isinstance(value, list) else {}
