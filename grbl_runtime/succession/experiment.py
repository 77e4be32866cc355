"""One succession as one process runs it: its terms, its budget of shadows, its circuit breaker and its writes."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.succession import ModelSpec, SuccessionSpec
from grbl_runtime.ledger import Transaction
from grbl_runtime.succession.evaluators import Evaluator, OutcomeEvaluator
from grbl_runtime.succession.state import SuccessionState, succession_stream
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.core.runtime import Runtime

FAILURES_TO_TRIP = 5
FIRST_COOLDOWN = 30.0
LONGEST_COOLDOWN = 900.0

log = logging.getLogger("grbl_runtime.succession")


class Contest:
    """Raises UsageError if a model or the evaluator is missing, or the evaluator is not independent."""

    def __init__(
        self, runtime: Runtime, constitution: Constitution, spec: SuccessionSpec, models: Mapping[str, str]
    ) -> None:
        self.runtime, self.spec, self.models = runtime, spec, dict(models)
        self.stream = succession_stream(runtime.name, spec.id)
        self.protected = frozenset(rule.id for rule in constitution.all_rules if rule.tier != "ordinary")
        self.evaluator = self._evaluator()
        for name in spec.incumbent, spec.successor:
            self._admit(name)
        self.terms: dict[str, Json] = {
            "incumbent": [spec.incumbent, models[spec.incumbent]],
            "successor": [spec.successor, models[spec.successor]],
            "evaluator": [spec.evaluator, self.evaluator.identity],
            "margin": spec.margin,
            "prompt_version": constitution.prompt_version,
            "pooled": spec.pooled,
            "paired": spec.probe is None,
        }
        self.slots = threading.BoundedSemaphore(spec.shadow.concurrency)
        self._failures: Counter[tuple[str, bool]] = Counter()
        self._trips: Counter[str] = Counter()

    def start(self, txn: Transaction) -> None:
        """Open a new generation unless the ledger's has these terms."""
        state = self.state(txn)
        generation = state.generation
        if generation.terms == self.terms:
            for standing in generation.elsewhere, *generation.contexts.values():
                self._admit(standing.incumbent)
            return
        if generation.number >= self.spec.max_generations:
            changed = ", ".join(key for key, value in self.terms.items() if generation.terms.get(key) != value)
            raise self._refusal(
                f"has had its {generation.number} generations, and this change ({changed}) would start another. "
                "Every fresh start is another chance of a false promotion: raise max_generations, or use a new id."
            )
        if generation.number and generation.successor in self.models:
            self._admit(generation.successor)
        state.append(txn, "started", {"terms": self.terms, "models": self.models, "hold": self.spec.hold})

    def state(self, txn: Transaction) -> SuccessionState:
        return txn.read(SuccessionState, self.stream)

    def worked(self, model: str, *, served: bool) -> None:
        if self._failures:
            del self._failures[model, served], self._failures[model, False], self._trips[model]

    def failed(self, model: str, *, served: bool) -> bool:
        """Count a failure. True if the model is out, so that this one says nothing about its quality."""
        self._failures[model, served] += 1
        if self._failures[model, served] < FAILURES_TO_TRIP:
            return False
        cooldown = min(FIRST_COOLDOWN * 2 ** min(self._trips[model], 10), LONGEST_COOLDOWN)

        def trip(txn: Transaction) -> bool:
            state = self.state(txn)
            outage = state.generation.outage(model, txn.now)
            if state.generation.terms != self.terms or (outage and outage.diverts >= served):
                return False
            state.append(txn, "outage", {"model": model, "until": txn.now + cooldown, "diverts": served})
            return True

        if self.runtime.ledger.transact(trip):
            self._trips[model] += 1
            log.warning('Succession "%s": "%s" keeps failing, and rests for %d s.', self.spec.id, model, cooldown)
        return True

    def _evaluator(self) -> Evaluator:
        spec, evaluator = self.spec, self.runtime.evaluators.get(self.spec.evaluator)
        if not isinstance(evaluator, Evaluator):
            raise self._refusal(
                f'needs the evaluator "{spec.evaluator}". Pass it to the runtime, as in '
                f'Runtime(..., evaluators={{"{spec.evaluator}": FunctionEvaluator(score, lineage="...")}}).'
            )
        if isinstance(evaluator, OutcomeEvaluator) and spec.probe is None:
            raise self._refusal(
                "is judged on live outcomes, which only a served model has. Add `probe`, the share of real traffic "
                "that the unproven successor may answer, such as 0.05."
            )
        if spec.probe is not None and not isinstance(evaluator, OutcomeEvaluator):
            raise self._refusal("has a `probe`, which is for an OutcomeEvaluator. This evaluator can judge shadows.")
        return evaluator

    def _admit(self, name: str) -> None:
        if name not in self.models:
            raise self._refusal(f'needs the model "{name}", but `models=` has only {", ".join(self.models)}.')
        lineage = self.models[name], *self.spec.models.get(name, ModelSpec()).lineage
        if shared := self.evaluator.kinship(lineage) or (name in self.evaluator.lineage and name):
            raise self._refusal(
                f'cannot use the evaluator "{self.spec.evaluator}": it shares the lineage "{shared}" with the model '
                f'"{name}", so it would favour its kin. Use one that descends from neither model.'
            )

    def _refusal(self, cause: str) -> UsageError:
        return UsageError(f'The succession "{self.spec.id}" {cause}')
