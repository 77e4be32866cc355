"""Rules and limits as they stand: which are enforced, on trial or over, and how they read when a call was decided."""

from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeAlias

from grbl_runtime.guards.constitution.restrictions import ExtraVouch
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.rules import Limit, Rule
from grbl_runtime.history.decisions import Capsule, decision_record
from grbl_runtime.ledger import Ledger
from grbl_runtime.records.policy import ConstitutionRecord
from grbl_runtime.values import Json

Stage: TypeAlias = Literal["enforced", "canary", "shadow", "observed", "expired"]


@dataclass(frozen=True)
class ClauseStatus:
    clause: Rule | Limit | ExtraVouch
    stage: Stage
    """A "shadow" repair is only recorded, and so is all ordinary text in observe mode, as "observed"."""
    expires: float | None
    contexts: tuple[str, ...] | None
    """If set, it applies in these contexts alone."""


def clause_statuses(book: Rulebook, now: float) -> list[ClauseStatus]:
    """Every rule, limit and added voucher. Those that have expired come last."""
    vouches = {vouch.id: vouch for added in book.restrictions.values() for vouch in added.vouches}
    clauses: list[Rule | Limit | ExtraVouch] = [*book.rules.values(), *book.limits.values(), *vouches.values()]
    return sorted((_status(book, clause, now) for clause in clauses), key=lambda each: each.stage == "expired")


def _status(book: Rulebook, clause: Rule | Limit | ExtraVouch, now: float) -> ClauseStatus:
    added, written = book.restrictions.get(clause.id), None if isinstance(clause, ExtraVouch) else clause
    ends = [written.expires.timestamp() if written and written.expires else None, added.end(now) if added else None]
    expires, share = min(filter(None, ends), default=None), added.share if added else 1
    stage: Stage
    if expires is not None and now >= expires:
        stage = "expired"
    elif written and written.tier != "ordinary":
        stage = "enforced"
    elif not book.enforcing:
        stage = "observed"
    else:
        stage = "shadow" if share == 0 else "canary" if share < 1 else "enforced"
    return ClauseStatus(clause, stage, expires, added.contexts if added else None)


def clauses_of(ledger: Ledger, capsule: Capsule) -> dict[str, Json]:
    """The text of each rule, limit or repair that objected to a call, as it stood then."""
    policy = f"{capsule.agent}/policy"
    read = decision_record(ledger, capsule.id).read.get(policy, 0)
    clauses: dict[str, Json] = {}
    exact: dict[str, Json] = {}
    for entry in islice(ledger.stream(policy), read if capsule.rules else 0):
        text = entry.text if isinstance(entry, ConstitutionRecord) else entry.as_json()
        written = {clause["id"]: clause for key in ("rules", "limits", "vouches") for clause in text.get(key, ())}
        clauses |= written
        exact = written if isinstance(entry, ConstitutionRecord) and entry.hash == capsule.constitution else exact
    return {id: clause for id, clause in (clauses | exact).items() if id in capsule.rules}
