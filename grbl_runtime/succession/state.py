"""A succession's stream, folded: its generation, and the standing of each context.

Invariant: the state depends on the records and their times alone, so every process reaches the same one.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from grbl_runtime.ledger import Fold, Record, Transaction
from grbl_runtime.succession.context_state import ContextState
from grbl_runtime.succession.evidence import TOP, Ladder, Office
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from pydantic import TypeAdapter

EVALUATOR = "(evaluator)"
"""Stands beside the models' names in `outages`."""
MAX_CONTEXTS = 1000
SNAPSHOT_EVERY = 500


@dataclass(slots=True)
class Outage:
    until: float
    diverts: bool
    """Served requests failed, so traffic avoids the model. Failed shadows only suspend the evidence."""


@dataclass(slots=True)
class Generation:
    """One experiment under fixed terms. Number 0 means that no process has started the succession."""

    number: int = 0
    terms: dict[str, Json] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)
    hold: int = 0
    contexts: dict[str, ContextState] = field(default_factory=dict)
    elsewhere: ContextState = field(default_factory=ContextState)
    """The standing of every context that has no record of its own."""
    outages: dict[str, Outage] = field(default_factory=dict)
    hour: int = 0
    shadows: int = 0
    """How many shadows were assigned in that clock hour."""

    @property
    def successor(self) -> str:
        name: str = self.terms["successor"][0]
        return name

    def context(self, name: str) -> ContextState:
        return self.contexts.get(name, self.elsewhere)

    def shadows_at(self, now: float) -> int:
        return self.shadows if now // 3600 <= self.hour else 0

    def outage(self, model: str, now: float) -> Outage | None:
        outage = self.outages.get(model)
        return outage if outage and now < outage.until else None


class SuccessionState(Fold):
    """Reads from the newest snapshot on, so that a restart does not replay the whole history."""

    resumes = True

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.generation = Generation()
        self._snapshot_due = SNAPSHOT_EVERY

    def starts_at(self, record: Record, newest: Record) -> bool:
        return record.kind == "succession snapshot"

    def apply(self, record: Record) -> None:
        generation, facts, now = self.generation, record.facts, record.at
        match record.kind:
            case "succession started":
                self.generation = _succeed(generation, facts, now)
            case "succession assigned":
                standing = self._own(facts["context"])
                standing.commit(now)
                standing.assign(record.seq, facts["deadline"], facts["by_successor"], facts["probability"])
                if facts["probability"] is None:
                    generation.shadows = generation.shadows_at(now) + 1
                    generation.hour = max(generation.hour, int(now // 3600))
            case "succession scored":
                standing = self._own(facts["context"])
                standing.settle(facts["ticket"], facts["successor"], facts["incumbent"], now)
                for side, tokens in facts.get("tokens", {}).items():
                    tally = standing.successor_tally if side == "successor" else standing.incumbent_tally
                    tally.used(*tokens, as_shadow=side == facts["shadow"])
            case "succession order":
                everywhere = [generation.elsewhere, *generation.contexts.values()]
                for standing in everywhere if facts["context"] is None else [self._own(facts["context"])]:
                    standing.commit(now)
                    standing.obey(facts["order"])
            case "succession outage":
                generation.outages[facts["model"]] = Outage(facts["until"], facts["diverts"])
            case "succession snapshot":
                self.generation = generation = _schema().validate_python(facts)
                # A long queue makes a large snapshot, so take fewer: the cost per record stays constant.
                size = sum(20 + len(standing.pending) for standing in generation.contexts.values())
                self._snapshot_due = record.seq + max(SNAPSHOT_EVERY, size)

    def append(
        self,
        txn: Transaction,
        kind: str,
        facts: dict[str, Json],
        payload: bytes | None = None,
        *,
        routine: bool = False,
    ) -> Record:
        """Append a record, after a snapshot if one is due."""
        if self.seq >= self._snapshot_due and self not in txn.heads:
            txn.append(
                self, "succession snapshot", _schema().dump_python(self.generation, mode="json"), tag="succession"
            )
        return txn.append(self, f"succession {kind}", facts, payload, tag=None if routine else "succession")

    def _own(self, context: str) -> ContextState:
        contexts = self.generation.contexts
        if context not in contexts:
            contexts[context] = self.generation.elsewhere.blank()
        return contexts[context]


def succession_stream(agent: str, id: str) -> str:
    return f"{agent}/succession/{id}"


@cache
def _schema() -> "TypeAdapter[Generation]":
    from pydantic import TypeAdapter

    return TypeAdapter(Generation)


def _succeed(old: Generation, facts: dict[str, Json], now: float) -> Generation:
    """The next generation. Evidence starts from nothing, and in each context the model then dominant is incumbent."""
    terms, models = facts["terms"], facts["models"]
    new = Generation(old.number + 1, terms, models, facts["hold"], hour=old.hour, shadows=old.shadows)
    declared = terms["incumbent"][0]
    # Declaring another incumbent is the operator's own handover, and holds everywhere.
    continues = all(old.terms.get(key) == terms[key] for key in ("incumbent", "pooled"))

    def renamed(name: str) -> str:
        same = [other for other, id in models.items() if id == old.models[name]]
        unique = len(same) == 1 and list(old.models.values()).count(old.models[name]) == 1
        return name if name in same else same[0] if unique else declared

    def inherit(before: ContextState) -> ContextState:
        after = ContextState(declared, terms["margin"], paused=before.paused)
        if not continues:
            return after
        before.commit(now)
        dominant = before.office(old.hold) is Office.DOMINANT
        ruler, predecessor = renamed(old.successor if dominant else before.incumbent), renamed(before.incumbent)
        if ruler != new.successor:
            after.incumbent = ruler
            return after
        # It cannot succeed itself: it stays in office, watched against its predecessor under the new terms.
        after.incumbent = declared if predecessor == ruler else predecessor
        after.appointed, after.sunset = before.appointed, before.sunset
        if not before.appointed:
            after.ladder = Ladder(rung=TOP, held=new.hold)
        return after

    new.elsewhere = inherit(old.elsewhere)
    if old.terms.get("pooled") == terms["pooled"]:
        new.contexts = {name: inherit(standing) for name, standing in old.contexts.items()}
    return new
