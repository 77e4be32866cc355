"""Weighs the rules that fit the record against each other, and picks the rulings that would best tell them apart.

Each rule's weight is its posterior probability, from a prior that falls with its cost. Where outcomes plainly show
the defect, the likelihood is the search's own. Otherwise the defect may be one that customers like or miss, so a call
that ended well says little, and rulings carry the weight. The calls to ask about are those whose answers are least
predictable (greedy maximum entropy, as in query by committee).
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from grbl_runtime.learning.repairs.conditions import Atom, Categories, rows_where
from grbl_runtime.learning.repairs.precedents import Label
from grbl_runtime.learning.repairs.search import Scorer, cost_of, rows_of

SURE = 0.75
"""A rule has no rivals once those that agree with it hold this much of the weight."""
AGREEMENT = 0.95
"""Two rules agree if they share this much of the calls that either stops."""
QUESTIONS = 2
PLAIN_EVIDENCE = 5.0
"""In nats beyond its cost: outcomes plainly show a defect if they favour some rule by so much."""
BLIND = 0.3
"""The prior chance that outcomes say nothing about a defect."""
WRONG_RULING = 0.002
USUAL_SHARE = 0.15
"""A rule that stops more of a tool's calls than this is doubted, the more the further."""
MAX_ATOMS_PAIRED = 200
MAX_WEIGHED = 600
MAX_ASKABLE = 500


class Candidate(NamedTuple):
    log_weight: float
    rows: int
    atoms: tuple[Atom, ...]
    """The cheapest way to say it."""


class Rivalry:
    """`found` are the search's results, and `failed` says of each row whether its conversation ended badly."""

    def __init__(
        self,
        found: Sequence[tuple[Atom, ...]],
        families: Sequence[list[Atom] | Categories],
        labels: Sequence[Label],
        failed: Sequence[bool],
        units: Sequence[object],
    ) -> None:
        self._labels = labels
        self._defective = rows_where(label is Label.WITNESS for label in labels)
        self._valid = rows_where(label is Label.VALID for label in labels)
        self._outcomes = Scorer([Label.SUSPECT if bad else Label.FINE for bad in failed], units)
        self.plain = any(self._outcomes.merit(rows_of(atoms)) > cost_of(atoms) + PLAIN_EVIDENCE for atoms in found)
        """Whether outcomes plainly show the defect."""
        # With few labels, the search has tuned each bound to them, and must pay for that freedom.
        priced = [(cost_of(atoms) + sum(bool(a.bound) and not self.plain for a in atoms), atoms) for atoms in found]
        likelihood = Scorer(labels, units).merit if self.plain else self._likelihood
        alike: dict[int, list[tuple[float, tuple[Atom, ...]]]] = {}
        for cost, atoms in (*priced, *_short_rules(families, len(labels))):
            alike.setdefault(rows_of(atoms), []).append((cost, atoms))
        weighed = (
            Candidate(likelihood(rows) + _log_sum(-cost for cost, _ in ways), rows, min(ways, key=lambda w: w[0])[1])
            for rows, ways in alike.items()
        )
        self.candidates = sorted(weighed, key=lambda candidate: -candidate.log_weight)[:MAX_WEIGHED]
        total = _log_sum(candidate.log_weight for candidate in self.candidates)
        self._weights = [(math.exp(candidate.log_weight - total), candidate.rows) for candidate in self.candidates]

    def rivals(self, rows: int) -> list[Candidate]:
        """The likeliest rules that stop other calls than these. Empty if they weigh little."""
        if sum(weight for weight, other in self._weights if _agree(rows, other)) >= SURE:
            return []
        distinct: list[Candidate] = []
        for candidate in self.candidates:
            if len(distinct) < 3 and not any(_agree(candidate.rows, r) for r in (rows, *(d.rows for d in distinct))):
                distinct.append(candidate)
        return distinct

    def questions(self, askable: Sequence[int]) -> list[int]:
        """Those of the rows on which rulings would tell most."""
        groups, chosen = [[entry for entry in self._weights if entry[0] > 1e-4]], list[int]()
        rows = askable[:: len(askable) // MAX_ASKABLE + 1] if self.candidates else ()
        for _ in range(min(QUESTIONS, len(rows))):
            splits = {row: _split(groups, row) for row in rows if row not in chosen}
            best = max(splits, key=lambda row: _entropy(splits[row]))
            if _entropy(splits[best]) < _entropy(groups) + 0.02:
                # No answer is in doubt, so ask about a call that the best rule stops, to put that rule to the test.
                stopped = (row for row in askable if self.candidates[0].rows >> row & 1 and row not in chosen)
                return [*chosen, *islice(stopped, QUESTIONS - len(chosen))]
            groups, chosen = splits[best], [*chosen, best]
        return chosen

    def confirmed(self, rows: int) -> bool:
        """Whether several rulings bear a rule out, where outcomes cannot."""
        return not self.plain and (rows & self._defective).bit_count() >= 3 and not rows & self._valid

    def _likelihood(self, rows: int) -> float:
        missed, ruled = (self._defective & ~rows).bit_count(), self._defective.bit_count()
        # A tool may have a second defect, and then a rule can miss any of the other rulings.
        rulings = _log_sum([missed * math.log(WRONG_RULING), math.log(0.01) + (ruled - 1) * math.log(0.5)])
        rulings += (rows & self._valid).bit_count() * math.log(WRONG_RULING)
        outcomes = _log_sum([math.log(1 - BLIND) + self._outcomes.merit(rows), math.log(BLIND)])
        return rulings + outcomes - 15 * max(0.0, rows.bit_count() / len(self._labels) - USUAL_SHARE)


def _short_rules(families: Sequence[list[Atom] | Categories], count: int) -> Iterator[tuple[float, tuple[Atom, ...]]]:
    """Every rule of one condition, and of two plain ones, with its cost. Each holds for the witness."""
    priced = []
    for n, family in enumerate(families):
        atoms = _sets(family) if isinstance(family, Categories) else family
        # Many bounds on one number are together no likelier than a few. Zero is no arbitrary bound.
        crowding = math.log(max(1, len(atoms) / 3))
        usable = (atom for atom in atoms if atom.rows & 1 and atom.rows.bit_count() < count)
        priced += [(cost_of([atom]) + crowding * bool(atom.bound), n, atom) for atom in usable]
    yield from ((cost, (atom,)) for cost, _, atom in priced)
    plainest = sorted(priced, key=lambda entry: entry[0])[:MAX_ATOMS_PAIRED]
    for (cost, n, one), (more, m, other) in combinations(plainest, 2):
        if n != m and one.rows & other.rows not in (one.rows, other.rows):
            yield cost + more, (one, other)


def _sets(categories: Categories) -> list[Atom]:
    own = [value for value, rows in categories.rows.items() if rows & 1]
    others = [value for value in categories.rows if value not in own]
    return [*(categories.among([value]) for value in own), *(categories.outside([value]) for value in others[:8])]


def _agree(one: int, other: int) -> bool:
    return (one & other).bit_count() >= AGREEMENT * (one | other).bit_count()


def _split(groups: Sequence[list[tuple[float, int]]], row: int) -> list[list[tuple[float, int]]]:
    bit = 1 << row
    return [[entry for entry in group if entry[1] & bit == side] for group in groups for side in (0, bit)]


def _entropy(groups: Iterable[list[tuple[float, int]]]) -> float:
    masses = (sum(weight for weight, _ in group) for group in groups)
    return -sum(mass * math.log(mass) for mass in masses if mass)


def _log_sum(logs: Iterable[float]) -> float:
    values = list(logs)
    top = max(values, default=0.0)
    return top + math.log(sum(math.exp(value - top) for value in values) or 1)
