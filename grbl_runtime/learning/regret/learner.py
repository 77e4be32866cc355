"""The learner of Blum and Mansour (2007, theorem 18), against a fixed set of lawful programs.

With every action's charge revealed each round, and the horizon T known, the expected charge of its mixed play exceeds
that of any program applied to the same play by O(max_charge * sqrt(T * actions * ln programs)). That says nothing of
a sampled path, of any earlier time, or of a change that no program declares.
"""

import math
from collections.abc import Collection, Sequence
from operator import mul

from grbl_runtime.errors import UsageError
from grbl_runtime.learning.regret.programs import Law
from grbl_runtime.learning.regret.stationary import stationary


class Account:
    """What any mixed play was charged, and what each program would have made of the same play."""

    def __init__(self, law: Law) -> None:
        self.law = law
        self.counterfactual = dict.fromkeys(law.names, 0.0)

    def add(self, play: Sequence[float], grounds: Collection[str], charges: Sequence[float]) -> None:
        """Enter one round."""
        for name, targets in zip(self.law.names, self.law.maps(grounds), strict=True):
            self.counterfactual[name] += sum(p * charges[target] for p, target in zip(play, targets, strict=True))

    @property
    def charge(self) -> float:
        """The expected charge so far."""
        return self.counterfactual[self.law.names[0]]

    @property
    def regrets(self) -> dict[str, float]:
        """What each program would have saved."""
        return {name: self.charge - charge for name, charge in self.counterfactual.items()}


class Learner:
    """Each round, `play` on the grounds and then `learn` the charges. It keeps a weight per action and program."""

    def __init__(self, law: Law, *, horizon: int, max_charge: float) -> None:
        if horizon < 1 or not 0 < max_charge < math.inf:
            raise UsageError("A learner needs a horizon of at least 1, and a positive, finite max_charge.")
        self.law, self.horizon, self.max_charge = law, horizon, max_charge
        self.rate = math.sqrt(len(law.actions) * math.log(len(law.names)) / horizon)
        self.account = Account(law)
        self.rounds = 0
        self._log_weights = [[0.0] * len(law.names) for _ in law.actions]
        self._round: tuple[frozenset[str], list[list[int]], list[list[float]], list[float]] | None = None

    @property
    def weights(self) -> list[list[float]]:
        """For each action, its shares of the programs."""
        return [_softmax(row) for row in self._log_weights]

    def play(self, grounds: Collection[str]) -> list[float]:
        """The probability of each action: a distribution that the weighted programs leave as it is."""
        maps = self.law.maps(grounds)
        matrix = [[0.0] * len(self.law.actions) for _ in self.law.actions]
        for action, shares in enumerate(self.weights):
            for share, targets in zip(shares, maps, strict=True):
                matrix[action][targets[action]] += share
        play = stationary(matrix)
        self._round = frozenset(grounds), maps, matrix, play
        return list(play)

    def learn(self, charges: Sequence[float]) -> None:
        """Take every action's charge for the round just played. Raises UsageError outside the guarantee's terms."""
        if self._round is None:
            raise UsageError("Call `play` before `learn`: the play must not depend on the charges.")
        if self.rounds == self.horizon:
            raise UsageError(f"This learner is tuned for {self.horizon} rounds. Start one with a longer horizon.")
        if len(charges) != len(self.law.actions) or not all(0 <= charge <= self.max_charge for charge in charges):
            raise UsageError(f"Give {len(self.law.actions)} charges, each from 0 to {self.max_charge}.")
        grounds, maps, matrix, play = self._round
        losses, beta = [charge / self.max_charge for charge in charges], math.exp(-self.rate)
        for action, row in enumerate(self._log_weights):
            own = beta * sum(map(mul, matrix[action], losses))
            for program, targets in enumerate(maps):
                row[program] -= self.rate * play[action] * (losses[targets[action]] - own)
        self.account.add(play, grounds, charges)
        self._round, self.rounds = None, self.rounds + 1


def _softmax(logs: list[float]) -> list[float]:
    top = max(logs)
    weights = [math.exp(log - top) for log in logs]
    total = sum(weights)
    return [weight / total for weight in weights]
