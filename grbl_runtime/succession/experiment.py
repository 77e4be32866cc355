"""One succession as one process runs it: its terms, its budget of shadows, its circuit breaker and its writes."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Mapping
from hashlib import sha256
from typing import TYPE_CHECKING

import orjson

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.succession import ModelSpec, SuccessionSpec
from grbl_runtime.ledger import Transaction
from grbl_runtime.succession.evaluators import Evaluator, OutcomeEvaluator
from grbl_runtime.succession.state import SuccessionState, succession_stream
from grbl_runtime.succession.turns import Variant
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.core.runtime import Runtime

FAILURES_TO_TRIP = 5
FIRST_COOLDOWN = 30.0
LONGEST_COOLDOWN = 900.0

log = logging.getLogger("grbl_runtime.succession")


class Experiment:
    """Raises UsageError if a model or the evaluator is missing, or the evaluator is not independent."""

    def __init__(
        self, runtime: Runtime, constitution: Constitution, spec: SuccessionSpec, models: Mapping[str, str]
    ) -> None:
        self.runtime, self.spec = runtime, spec
        self.variants = variants(spec, models)
        self.models = {name: _identity(variant, models) for name, variant in self.variants.items()}
        self.stream = succession_stream(runtime.name, spec.id)
        self.protected = frozenset(rule.id for rule in constitution.all_rules if rule.tier != "ordinary")
        self.evaluator = self._evaluator()
        for name in spec.incumbent, spec.successor:
            self._admit(name)
        self.terms: dict[str, Json] = {
            "incumbent": [spec.incumbent, self.models[spec.incumbent]],
            "successor": [spec.successor, self.models[spec.successor]],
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
        declared = self.spec.models.get(name, ModelSpec())
        if name not in self.models:
            needed = declared.model or name
            raise self._refusal(f'needs the model "{needed}", but `models=` has only {", ".join(self.models)}.')
        base = self.spec.models.get(self.variants[name].model, ModelSpec())
        lineage = self.models[name].partition(" #")[0], *declared.lineage, *base.lineage
        if shared := self.evaluator.kinship(lineage) or (name in self.evaluator.lineage and name):
            raise self._refusal(
                f'cannot use the evaluator "{self.spec.evaluator}": it shares the lineage "{shared}" with the model '
                f'"{name}", so it would favour its kin. Use one that descends from neither model.'
            )

    def _refusal(self, cause: str) -> UsageError:
        return UsageError(f'The succession "{self.spec.id}" {cause}')


def variants(spec: SuccessionSpec, models: Mapping[str, str]) -> dict[str, Variant]:
    """Every name that can be served with these models of an adapter."""
    declared = {
        name: Variant(entry.model or name, entry.prompt, entry.extra_prompt, entry.settings)
        for name, entry in spec.models.items()
    }
    named = {name: Variant(name) for name in models} | declared
    return {name: variant for name, variant in named.items() if variant.model in models}


def _identity(variant: Variant, models: Mapping[str, str]) -> str:
    """The provider's id, and a digest of any prompt and settings, so that changing either makes a new model."""
    if variant == Variant(variant.model):
        return models[variant.model]
    digest = sha256(orjson.dumps(variant[1:], option=orjson.OPT_SORT_KEYS)).hexdigest()
    return f"{models[variant.model]} #{digest[:12]}"
