"""Budgets. Each is a stream of charges, appended in the same transaction as the call that is charged.

Invariant: a charge carries the running total, so a budget is known from its window alone.
"""

from bisect import bisect_right
from contextlib import suppress
from decimal import Decimal
from math import inf
from operator import attrgetter
from typing import NamedTuple

import orjson

from grbl_runtime.guards.origin.matching import identity, respelt
from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.schema.rules import Limit
from grbl_runtime.ledger import CLOCK_SKEW, Conflict, Fold, Record, Transaction
from grbl_runtime.records.guards import ChargeRecord
from grbl_runtime.records.integrity import ArchivedRecord
from grbl_runtime.values import Call, Json


class Charge(NamedTuple):
    limit: Limit
    owner: str
    """Whose budget it is."""
    amount: Decimal
    formerly: tuple[str, ...] = ()
    """Other spellings of the owner. A format 1 ledger has a budget for each spelling, and those still count."""


def charge_for(limit: Limit, call: Call, scope: dict[str, Json]) -> Charge | None:
    """What the call would cost under the limit. Raises Unevaluable."""
    if limit.when and not compiled(limit.when).holds(scope):
        return None
    amount = compiled(limit.sum).value(scope) if limit.sum else 1
    if type(amount) not in (int, float) or not 0 <= amount < 2**63:
        raise Unevaluable("the amount must be a number, and not negative")
    if limit.per in ("conversation", "global"):
        return Charge(limit, call.conversation if limit.per == "conversation" else "global", Decimal(str(amount)))
    per = compiled(limit.per)
    if (value := per.value(scope)) in (None, ""):
        raise Unevaluable(f"there is no {limit.per} to charge")
    values = [value]
    if "args" in per.syntax.reads or "history" in per.needs:  # The model chose how it is spelt.
        values = [respelt(value, identity), value]
        with suppress(Unevaluable):
            values[0] = respelt(per.value(scope | {"args": respelt(call.args, identity)}), identity)
            values.append(per.value(scope | {"args": respelt(call.args, str.upper)}))
    spelt = (orjson.dumps(_whole(each), default=str, option=orjson.OPT_SORT_KEYS).decode() for each in values)
    owner, *formerly = dict.fromkeys(f"={each}" for each in spelt)
    return Charge(limit, owner, Decimal(str(amount)), tuple(formerly))


def _whole(value: Json) -> Json:
    """Account 7 has one budget, be it written 7, 7.0 or "7"."""
    return format(Decimal(str(value)).normalize(), "f") if type(value) in (int, float) else value


class _Entry(NamedTuple):
    time: float
    """When the charge counts as made. It never falls along a budget."""
    reading: float
    """What its writer's clock said."""
    before: Decimal
    """The total of all earlier charges."""


_time = attrgetter("time")


class Budget(Fold):
    """The charges that can still count.

    A host whose clock is behind the latest charge cannot tell which of the two is wrong. So it counts every charge
    that is dated in its future, and gives its own charges that date too. If that lasts for a whole window, the future
    date was the wrong one, and those charges go back to the times that their writers' clocks gave.
    """

    resumes = shared = True

    def __init__(self, stream: str, window: float | None, keep_from: float = inf) -> None:
        super().__init__(stream)
        self.window = window
        self.total = Decimal(0)
        self.disputed_since: float | None = None
        """The first reading of a clock that was behind the latest charge, if all readings since have been."""
        self._keep_from = keep_from
        self._skew = min(window or 0, CLOCK_SKEW)
        self._latest = -inf
        # Two tuples, so that a copy shares them and a charge is added to the short one.
        self._older: tuple[_Entry, ...] = ()
        self._recent: tuple[_Entry, ...] = ()

    def starts_at(self, record: Record, newest: Record) -> bool:
        if isinstance(record, ChargeRecord) and isinstance(newest, ChargeRecord):
            return self.window is None or record.time <= self._horizon(newest.time)
        return False

    def apply(self, record: Record) -> None:
        if isinstance(record, ArchivedRecord) and record.total is not None:
            self.total = record.total
        if not isinstance(record, ChargeRecord):
            return
        self.total = record.total
        if self.window is None:
            return
        if record.time < self._latest:
            self._older, self._recent = self._dated_back(record.time), ()
        self._latest, reading = record.time, record.time if record.clock is None else record.clock
        self.disputed_since = (self.disputed_since or reading) if self.is_ahead_of(reading) else None
        self._recent += (_Entry(record.time, reading, record.total - record.amount),)
        if len(self._recent) == 256:
            entries = self._older + self._recent
            self._older, self._recent = entries[bisect_right(entries, self._horizon(record.time), key=_time) :], ()
            self.size = 300 * len(self._older)

    def is_ahead_of(self, now: float) -> bool:
        """Whether the latest charge is further in the future than clocks ordinarily differ."""
        return self._latest > now + self._skew

    def next_charge(self, charge: Charge, decision: str, now: float) -> ChargeRecord:
        """The record of a charge that is made now."""
        time, total = now if self._outlasts(now) else max(now, self._latest), self.total + charge.amount
        clock = now if time > now + self._skew else None
        return ChargeRecord(
            limit=charge.limit.id, decision=decision, time=time, clock=clock, amount=charge.amount, total=total
        )

    def spent(self, now: float) -> Decimal:
        if self.window is None:
            return self.total
        for entries in [self._dated_back(now)] if self._outlasts(now) else [self._older, self._recent]:
            if (first := bisect_right(entries, now - self.window, key=_time)) < len(entries):
                return self.total - entries[first].before
        return Decimal(0)

    def _horizon(self, latest: float) -> float:
        return min(latest - (self.window or 0) - self._skew, self._keep_from)

    def _outlasts(self, now: float) -> bool:
        """Whether this clock has been behind the latest charge for a whole window."""
        since = self.disputed_since
        return since is not None and self.is_ahead_of(now) and now - since >= (self.window or 0)

    def _dated_back(self, now: float) -> tuple[_Entry, ...]:
        entries, time = [], now
        for entry in reversed(self._older + self._recent):
            time = min(time, entry.reading if entry.time > now else entry.time)
            entries.append(entry._replace(time=time))
        return tuple(reversed(entries))


def budget_for(txn: Transaction, agent: str, charge: Charge) -> Budget:
    """The budget that the charge falls on. Others may charge it meanwhile, if that leaves this one's fate the same."""
    budget, now, room = _read(txn, agent, charge), txn.now, Decimal(str(charge.limit.max)) - charge.amount
    fits = budget.spent(now) <= room

    def confirm(latest: Budget) -> ChargeRecord | None:
        if (latest.spent(now) <= room) != fits:
            raise Conflict
        if latest.is_ahead_of(now) and latest.disputed_since is None:  # Even a refused call starts the dispute.
            return latest.next_charge(charge._replace(amount=Decimal(0)), "", now)
        return None

    txn.at_commit(budget, confirm)
    return budget


def spend(txn: Transaction, agent: str, charge: Charge, decision: str) -> None:
    """Charge the budget when the transaction commits, so that calls under one limit need not take turns to decide."""
    now = txn.now
    txn.at_commit(_read(txn, agent, charge), lambda latest: latest.next_charge(charge, decision, now))


def _read(txn: Transaction, agent: str, charge: Charge) -> Budget:
    name, window = txn.ledger.pseudonym("budget", f"{charge.limit.id}\n{charge.owner}"), charge.limit.window
    budget = txn.read(Budget, f"{agent}/budget/{name}", window)
    if window and budget.is_ahead_of(txn.now):  # It has let go of charges that still count by this clock.
        budget = txn.read(Budget, budget.stream, window, (txn.now // window - 1) * window)
    return budget
