"""Beam search for the short conjunction that best sets failures apart from the calls that were fine.

A conjunction's merit is the log likelihood ratio of two failure rates, inside it and outside, against one rate for all,
less the cost of its conditions (minimum description length). Outcomes are noisy both ways, so it need not be perfect:
bad luck outside it and lucky successes inside it only lower the merit. The unit is a conversation, since a failed one
does not say which of its calls was at fault.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from grbl_runtime.learning.repairs.conditions import Atom, Categories, rows_where
from grbl_runtime.learning.repairs.precedents import Label

BEAM = 14
MAX_ATOMS = 3
ATOM_COST = 2.5
PLAIN_COST = 5.0
"""What a plain condition costs in all. One that costs more has more ways to fit."""
BAND_COST = 5.0
"""For bounding one number on both sides: if much is bad, more is seldom fine."""
VALID_COST = 4.0
"""For each call inside it that a person ruled defensible."""
PRECISION = 0.7
"""A rule is scored as if at least this share of what it stops had failed, so a mere risk factor scores badly."""


class Found(NamedTuple):
    merit: float
    atoms: tuple[Atom, ...]


@lru_cache(maxsize=65_536)
def separation(bad: int, good: int, all_bad: int, all_good: int, floor: float = PRECISION) -> float:
    """The log likelihood ratio for stopping `bad` of `all_bad` failures and `good` of `all_good` others."""
    base = (all_bad + 0.5) / (all_bad + all_good + 1)
    outside = (all_bad - bad + 0.5) / (all_bad - bad + all_good - good + 1)
    inside = max((bad + 0.5) / (bad + good + 1), floor, outside)

    def likelihood(failed: int, fine: int, rate: float) -> float:
        return failed * math.log(rate) + fine * math.log1p(-rate)

    split = likelihood(bad, good, inside) + likelihood(all_bad - bad, all_good - good, outside)
    return split - likelihood(all_bad, all_good, base)


class Scorer:
    """Scores sets of rows. The rows of one unit stand next to each other."""

    def __init__(self, labels: Sequence[Label], units: Sequence[object]) -> None:
        self._last = rows_where(a != b for a, b in pairwise([*units, None]))
        self._others = rows_where(labels) ^ self._last
        self.bad = rows_where(label.bad for label in labels)
        self.good = rows_where(not label.bad for label in labels)
        self._valid = rows_where(label is Label.VALID for label in labels)
        self._totals = (self.bad & self._last).bit_count(), (self.good & self._last).bit_count()

    def merit(self, rows: int, floor: float = PRECISION) -> float:
        # Adding a unit's other bits to themselves carries into its last bit if any of them is set.
        units = ((rows & self._others) + self._others | rows) & self._last
        fit = separation((units & self.bad).bit_count(), (units & self.good).bit_count(), *self._totals, floor)
        return fit - VALID_COST * (rows & self._valid).bit_count() * (floor > 0)


def by_chance(atoms: Sequence[Atom], tried: int, labels: Sequence[Label], tasks: Sequence[str]) -> bool:
    """Whether, with `tried` conditions to choose each atom from, some choice would do as well on meaningless labels.

    The calls of one task go wrong together, so they count once. Failures that nobody has ruled on may have other
    causes, so it is enough to stand out without them.
    """

    def count(among: int, *kinds: Label) -> int:
        return len({task for row, task in enumerate(tasks) if labels[row] in kinds and among >> row & 1})

    rows, fine = rows_of(atoms), (Label.FINE, Label.VALID)
    fit = max(
        separation(count(rows, *bad), count(rows, *fine), count(-1, *bad), count(-1, *fine))
        for bad in ((Label.WITNESS,), (Label.WITNESS, Label.SUSPECT))
    )
    return fit < cost_of(atoms) + len(atoms) * (math.log(tried) - PLAIN_COST)


def telling(families: Iterable[list[Atom] | Categories], scorer: Scorer) -> list[list[Atom] | Categories]:
    """Those that can set some rows apart."""
    everything = scorer.bad | scorer.good
    return [f for f in families if isinstance(f, Categories) or any(atom.rows != everything for atom in f)]


def search(families: Iterable[list[Atom] | Categories], scorer: Scorer) -> list[Found]:
    """Conjunctions that hold for the witness, the best first, no two with the same rows."""
    everything = scorer.bad | scorer.good
    usable = telling(families, scorer)
    results: dict[int, Found] = {}
    beam: list[dict[int, Atom]] = [{}]
    for _ in range(MAX_ATOMS):
        grown: dict[int, tuple[float, dict[int, Atom]]] = {}
        for chosen in beam:
            rows = rows_of(chosen.values())
            for n, family in enumerate(usable):
                # A part of the answer is only a risk factor, so parts are compared with no floor.
                if n not in chosen and (atom := _best(family, rows, scorer, 0)) and rows & ~atom.rows & everything:
                    wider = chosen | {n: atom}
                    promise = scorer.merit(rows & atom.rows, 0) - cost_of(wider.values())
                    if promise > grown.get(rows & atom.rows, (-math.inf,))[0]:
                        grown[rows & atom.rows] = promise, wider
        beam = [chosen for _, chosen in sorted(grown.values(), key=lambda entry: -entry[0])[:BEAM]]
        for chosen in beam:
            atoms = _tuned(chosen, usable, scorer)
            found = Found(scorer.merit(rows := rows_of(atoms)) - cost_of(atoms), atoms)
            if rows not in results or found.merit > results[rows].merit:
                results[rows] = found
    return sorted(results.values(), key=lambda found: -found.merit)


def rows_of(atoms: Iterable[Atom]) -> int:
    rows = -1
    for atom in atoms:
        rows &= atom.rows
    return rows


def cost_of(atoms: Collection[Atom]) -> float:
    bounded = [atom.columns for atom in atoms if atom.bound is not None]
    return sum(atom.cost + ATOM_COST for atom in atoms) + BAND_COST * (len(bounded) - len(set(bounded)))


def _tuned(chosen: dict[int, Atom], families: list[list[Atom] | Categories], scorer: Scorer) -> tuple[Atom, ...]:
    """Choose each bound and set again, now that the other conditions are known."""
    tuned = dict(chosen)
    for n in chosen:
        others = rows_of(atom for m, atom in tuned.items() if m != n)
        tuned[n] = _best(families[n], others, scorer, PRECISION) or tuned[n]
    return tuple(tuned[n] for n in sorted(tuned))


def _best(family: list[Atom] | Categories, rows: int, scorer: Scorer, floor: float) -> Atom | None:
    options = _sets(family, rows, scorer) if isinstance(family, Categories) else family
    return max(options, key=lambda atom: scorer.merit(rows & atom.rows, floor) - atom.cost, default=None)


def _sets(categories: Categories, rows: int, scorer: Scorer) -> list[Atom]:
    """Rank the values by how often they fail within `rows`. The best set is a head of that list, or all but a tail."""

    def failure_rate(value: str) -> float:
        bad, good = ((rows & categories.rows[value] & side).bit_count() for side in (scorer.bad, scorer.good))
        return (bad + 0.1) / (bad + good + 1)

    own = [value for value, found in categories.rows.items() if found & 1]
    ranked = sorted(categories.rows, key=failure_rate, reverse=True)
    others = [value for value in ranked if value not in own]
    atoms = [categories.among([value, *others[:n]]) for value in own for n in range(min(len(others), 6) + 1)]
    safe = ranked if categories.column.over else others  # A list can hold safe values beside the bad one.
    atoms += [categories.outside(safe[n:]) for n in range(len(safe)) if n < 3 or n >= len(safe) - 2]
    return [atom for atom in atoms if atom.rows & 1]
