"""What earlier cases did with each item, as advice on the order of a search's results.

Invariant: advice is a permutation of results that were chosen without it. Nothing here is read when an origin or a
voucher is decided.

A case is a conversation, and counts once per stage for a value, under however many keys. Rates are per case in which
the value was considered, so being shown often is no merit. Each is shrunk toward a wider one (an m-estimate): the
context's toward the value's overall rate, and that toward the rate of all values.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from grbl_runtime.ledger import Fold, Record
from grbl_runtime.records.memory import UseRecord

STAGES = ("considered", "selected", "used", "survived")
STRENGTH = 4
"""How many cases the wider rate counts for."""


@dataclass(frozen=True, slots=True)
class Prior:
    """In how many earlier cases a value reached each stage. `considered` is the sample size."""

    considered: int
    selected: int
    used: int
    survived: int

    def rate(self, wider: float) -> float:
        """The share of the three later stages that it reached, shrunk toward `wider`."""
        return ((self.selected + self.used + self.survived) / 3 + STRENGTH * wider) / (self.considered + STRENGTH)


class Priors(Fold):
    """The fold over one owner's `recall` stream."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._cases: dict[str, tuple[int, str | None]] = {}
        self._reached: dict[tuple[int, str], int] = {}
        self._counts: defaultdict[tuple[str | None, str | None, int], list[int]] = defaultdict(list)

    def apply(self, record: Record) -> None:
        if isinstance(record, UseRecord) and record.traffic == "natural":
            self.note(record.conversation, record.context, record.kind, record.digests)

    def note(self, case: str, context: str | None, stage: str, digests: Sequence[str]) -> None:
        """Count that values reached a stage, and so each stage before it."""
        number, context = self._cases.setdefault(case, (len(self._cases), context))
        for digest in digests:
            for level in range(self._reached.get((number, digest), 0), STAGES.index(stage) + 1):
                self._reached[number, digest] = level + 1
                for key in {(None, None), (digest, None), (digest, context)}:
                    insort(self._counts[(*key, level)], number)

    def prior(self, digest: str | None, context: str | None = None, *, case: str | None = None) -> Prior:
        """The counts for a value, or all values, in a context, or all, over the cases that began before `case`."""
        before = self._cases[case][0] if case in self._cases else len(self._cases)
        return Prior(*(bisect_left(self._counts.get((digest, context, n), ()), before) for n in range(len(STAGES))))

    def rates(self, digests: Sequence[str], context: str | None, case: str | None) -> list[float]:
        base = self.prior(None, case=case).rate(0.5)
        overall = [self.prior(digest, case=case).rate(base) for digest in digests]
        if context is None:
            return overall
        return [self.prior(d, context, case=case).rate(wider) for d, wider in zip(digests, overall, strict=True)]

    def advise(self, found: Sequence[tuple[str, float]], context: str | None, case: str) -> list[int]:
        """The positions of the (digest, relevance) pairs, by relevance times rate. No history, no change."""
        rates = self.rates([digest for digest, _ in found], context, case)
        return sorted(range(len(found)), key=lambda n: -found[n][1] * rates[n])
