"""Budgets. Each is a stream of charges, appended in the same transaction as the call that is charged.

Invariant: a charge carries the running total, so a budget is known from its window alone.
"""

from bisect import bisect_right
from decimal import Decimal
from typing import NamedTuple

import orjson

from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.schema.rules import Limit
from grbl_runtime.ledger import Fold, Record, Transaction
from grbl_runtime.values import Call, Json


class Charge(NamedTuple):
    limit: Limit
    owner: str
    """Whose budget it is."""
    amount: Decimal


def charge_for(limit: Limit, call: Call, scope: dict[str, Json]) -> Charge | None:
    """What the call would cost under the limit. Raises Unevaluable."""
    if limit.when and not compiled(limit.when).holds(scope):
        return None
    amount = compiled(limit.sum).value(scope) if limit.sum else 1
    if type(amount) not in (int, float) or not 0 <= amount < 2**63:
        raise Unevaluable("the amount must be a number, and not negative")
    if limit.per in ("conversation", "global"):
        owner = call.conversation if limit.per == "conversation" else "global"
    elif (value := compiled(limit.per).value(scope)) in (None, ""):
        raise Unevaluable(f"there is no {limit.per} to charge")
    else:
        owner = "=" + orjson.dumps(_whole(value), default=str, option=orjson.OPT_SORT_KEYS).decode()
    return Charge(limit, owner, Decimal(str(amount)))


def _whole(value: Json) -> Json:
    """Account 7 has one budget, be it written 7, 7.0 or "7"."""
    return format(Decimal(str(value)).normalize(), "f") if type(value) in (int, float) else value


class Budget(Fold):
    """The charges that can still count."""

    resumes = True

    def __init__(self, stream: str, window: float | None) -> None:
        super().__init__(stream)
        self.window = window
        self.total = Decimal(0)
        self._times: list[float] = []
        self._totals_before: list[Decimal] = []

    def starts_at(self, record: Record, newest: Record) -> bool:
        return self.window is None or record.facts["time"] <= newest.facts["time"] - self.window

    def apply(self, record: Record) -> None:
        self.total = Decimal(record.facts["total"])
        if self.window is not None:
            self._times.append(record.facts["time"])
            self._totals_before.append(self.total - Decimal(record.facts["amount"]))
            if (lapsed := bisect_right(self._times, self._times[-1] - self.window)) > len(self._times) // 2:
                del self._times[:lapsed], self._totals_before[:lapsed]

    def time(self, now: float) -> float:
        """A budget's clock never runs backwards, whatever a host's does."""
        return max(now, self._times[-1]) if self._times else now

    def spent(self, now: float) -> Decimal:
        if self.window is None:
            return self.total
        first = bisect_right(self._times, self.time(now) - self.window)
        return self.total - self._totals_before[first] if first < len(self._times) else Decimal(0)


def budget_for(txn: Transaction, agent: str, charge: Charge) -> Budget:
    name = txn.ledger.pseudonym("budget", f"{charge.limit.id}\n{charge.owner}")
    return txn.read(Budget, f"{agent}/budget/{name}", charge.limit.window)


def spend(txn: Transaction, agent: str, charge: Charge, decision: str) -> None:
    budget = budget_for(txn, agent, charge)
    facts = {
        "limit": charge.limit.id,
        "decision": decision,
        "time": budget.time(txn.now),
        "amount": str(charge.amount),
        "total": str(budget.total + charge.amount),
    }
    txn.append(budget, "charge", facts, tag=None)
