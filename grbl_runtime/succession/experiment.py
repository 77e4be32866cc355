"""One succession as one process runs it: its terms, its budget of shadows, its circuit breaker and its writes."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping

from grbl_runtime.core.routing import Variant
from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.base import digest
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.succession import ModelSpec, SuccessionSpec
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.succession import OutageRecord, Side, StartedRecord
from grbl_runtime.succession.context_state import Usage
from grbl_runtime.succession.evaluators import Evaluator, OutcomeEvaluator
from grbl_runtime.succession.state import LONGEST_OUTAGE, SuccessionState, succession_stream
from grbl_runtime.succession.writing import log, write
from grbl_runtime.values import Json

FAILURES_TO_TRIP = 5
FIRST_COOLDOWN = 30.0


class Experiment:
    """Raises UsageError if a model or the evaluator is missing, or the evaluator is not independent."""

    def __init__(
        self,
        runtime: BaseRuntime,
        constitution: Constitution,
        spec: SuccessionSpec,
        models: Mapping[str, str],
        evaluator: Evaluator | None,
    ) -> None:
        self.runtime, self.spec = runtime, spec
        self.variants = variants(spec, models)
        self.models = {name: _identity(variant, models) for name, variant in self.variants.items()}
        self.stream = succession_stream(runtime.name, spec.id)
        self.protected = frozenset(rule.id for rule in constitution.all_rules if rule.tier != "ordinary")
        self.evaluator = self._suitable(evaluator)
        for name in spec.incumbent, spec.successor:
            self._admit(name)
        self.terms: dict[str, Json] = {
            "incumbent": [spec.incumbent, self.models[spec.incumbent]],
            "successor": [spec.successor, self.models[spec.successor]],
            "evaluator": [spec.evaluator, self.evaluator.identity],
            "margin": spec.margin,
            "prompt_version": constitution.prompt_version,
            "pooled": spec.pooled,
            "paired": spec.shadowed,
            **dict(_optional_terms(spec)),
        }
        self.slots = threading.BoundedSemaphore(spec.shadow.concurrency)
        self._failures: Counter[tuple[str, bool]] = Counter()
        self._trips: Counter[str] = Counter()

    def start(self, txn: Transaction, state: SuccessionState) -> None:
        """Open a new generation unless the ledger's has these terms."""
        generation = state.generation
        if generation.terms == self.terms:
            for context in generation.elsewhere, *generation.contexts.values():
                self._admit(context.incumbent)
            return
        if generation.number >= self.spec.max_generations:
            old, new = generation.terms, self.terms
            changed = ", ".join(key for key in old | new if old.get(key) != new.get(key))
            raise self._refusal(
                f"has had its {generation.number} generations, and this change ({changed}) would start another. "
                "Every fresh start is another chance of a false promotion: raise max_generations, or use a new id."
            )
        if generation.number and generation.successor in self.models:
            self._admit(generation.successor)
        state.add(txn, StartedRecord(terms=self.terms, models=self.models, hold=self.spec.hold))

    def side(self, model: str) -> Side:
        return "successor" if model == self.spec.successor else "incumbent"

    def usage_facts(self, used: Mapping[str, Usage]) -> dict[str, Json]:
        """What these models used in a turn, as the fields of a `UsageRecord`. With no tokens, the cost is unknown."""
        costs = {name: self.spec.cost(name, *usage[:2]) for name, usage in used.items() if any(usage[:2])}
        return {
            "tokens": {self.side(name): usage[:2] for name, usage in used.items()},
            "seconds": {self.side(name): usage.latency for name, usage in used.items() if usage.latency is not None},
            "cost": {self.side(name): cost for name, cost in costs.items() if cost is not None},
        }

    def worked(self, model: str, *, served: bool) -> None:
        if self._failures:
            del self._failures[model, served], self._failures[model, False], self._trips[model]

    def failed(self, model: str, *, served: bool) -> bool:
        """Count a failure. True if the model is out, so that this one says nothing about its quality."""
        self._failures[model, served] += 1
        if self._failures[model, served] < FAILURES_TO_TRIP:
            return False
        cooldown = min(FIRST_COOLDOWN * 2 ** min(self._trips[model], 10), LONGEST_OUTAGE)

        def trip(txn: Transaction, state: SuccessionState) -> bool:
            outage = state.generation.outage(model, txn.now)
            if state.generation.terms != self.terms or (outage and outage.diverts >= served):
                return False
            state.add(txn, OutageRecord(model=model, until=txn.now + cooldown, diverts=served))
            return True

        if write(self.runtime, self.spec, trip):
            self._trips[model] += 1
            log.warning('Succession "%s": "%s" keeps failing, and rests for %d s.', self.spec.id, model, cooldown)
        return True

    def _suitable(self, evaluator: Evaluator | None) -> Evaluator:
        spec = self.spec
        if not isinstance(evaluator, Evaluator):
            raise self._refusal(
                f'needs the evaluator "{spec.evaluator}". Pass it to the runtime, as in '
                f'Runtime(..., evaluators={{"{spec.evaluator}": FunctionEvaluator(score, lineage="...")}}).'
            )
        if isinstance(evaluator, OutcomeEvaluator) and spec.shadowed:
            raise self._refusal(
                "is judged on live outcomes, which only a served model has. Add `probe`, the share of real traffic "
                "that the unproven successor may answer, such as 0.05."
            )
        if not spec.shadowed and not isinstance(evaluator, OutcomeEvaluator):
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


class Experiments:
    """A process starts given terms once, so that an old one does not undo a newer one's generation."""

    def __init__(self, runtime: BaseRuntime, evaluators: Mapping[str, Evaluator]) -> None:
        self._runtime, self._evaluators = runtime, evaluators
        self._lock = threading.Lock()
        self._started: list[Experiment] = []

    def start(self, constitution: Constitution, spec: SuccessionSpec, models: Mapping[str, str]) -> Experiment:
        new = Experiment(self._runtime, constitution, spec, models, self._evaluators.get(spec.evaluator))
        with self._lock:
            same = [old for old in self._started if (old.stream, old.terms) == (new.stream, new.terms)]
            for old in same:
                if (old.spec, old.protected, old.models) == (new.spec, new.protected, new.models):
                    return old
            if not same:
                write(self._runtime, spec, new.start)
            self._started.append(new)
        return new


def _optional_terms(spec: SuccessionSpec) -> Iterator[tuple[str, Json]]:
    """The terms that are stored only where they are in use."""
    if spec.missing != "worst":
        yield "missing", spec.missing
    if spec.inherit:
        yield "inherit", True
    if spec.familywise:
        yield "familywise", sorted(set(spec.contexts or ()))
    limits: list[Json] = []
    for measure, guardrail in spec.guardrails:
        if guardrail and guardrail.max:
            limits.append([measure, guardrail.max, False, guardrail.percentile])
        if guardrail and guardrail.ratio:
            limits.append([measure, guardrail.ratio, True, None])
    if limits:
        yield "guardrails", limits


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
    return f"{models[variant.model]} #{digest(variant[1:])[:12]}"
