"""What an adapter holds: it names the model for each request, and is told what that model replied."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from grbl_runtime.core.conversation import BaseConversation
from grbl_runtime.core.journal import Journal
from grbl_runtime.core.routing import Driver, Step, Variant
from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import GrblError, LedgerError, UsageError
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import offload
from grbl_runtime.succession.assignment import Assigner, Assignment, record_usage, score_live
from grbl_runtime.succession.context_state import Usage
from grbl_runtime.succession.experiment import Experiment, Experiments, variants
from grbl_runtime.succession.open_pairs import OpenPairs
from grbl_runtime.succession.pairs import Pair
from grbl_runtime.succession.shadow import timed
from grbl_runtime.succession.writing import log

_CACHED = 10_000


class Router:
    """Routes between one set of models. Get it from `Successions.router`."""

    def __init__(self, runtime: BaseRuntime, started: Experiments, pairs: OpenPairs, models: Mapping[str, str]) -> None:
        self._runtime, self._started, self._pairs, self._models = runtime, started, pairs, dict(models)
        self._constitution = self._runtime.constitution
        self._experiments = self._enter(self._constitution)
        self._settled: dict[tuple[str, Experiment], Assignment] = {}
        self._live_turns: dict[str, tuple[str, Usage]] = {}
        """By conversation: the model, and what it has used so far in a turn that live outcomes judge."""

    def serve(
        self,
        chat: BaseConversation,
        *,
        new_turn: bool,
        shadow: Callable[[], Driver],
        results: Mapping[str, str] | None = None,
    ) -> Serving:
        """A context manager, sync or async, around one request to a model.

        `new_turn` marks the first request after a user's message. `results` are the tool results in the request, by
        call id. `shadow` is called before the request if this turn is to be shadowed.
        """
        return Serving(self, chat, new_turn, shadow, results or {})

    def end_turn(self, chat: Journal) -> None:
        """Say that a run stopped without an answer, so that its shadow need not wait for the next turn."""
        if experiment := self._experiment(chat):
            if pair := self._pairs.observing(experiment.spec, chat):
                pair.end()
            self._record_turn(experiment, chat)

    def _add_step(self, chat: Journal, model: str, step: Step) -> None:
        before, usage = self._live_turns.get(chat.stream, (model, Usage()))
        if len(self._live_turns) >= _CACHED:
            self._live_turns.clear()
        self._live_turns[chat.stream] = model, (usage if before == model else Usage()).plus(step)

    def _record_turn(self, experiment: Experiment, chat: Journal) -> None:
        if turn := self._live_turns.get(chat.stream):
            try:
                record_usage(experiment, chat, *turn)
            except LedgerError as error:  # The user has their answer, and must not lose it to a statistic.
                log.warning('Succession "%s": the usage of a turn was not recorded: %s', experiment.spec.id, error)
            self._live_turns.pop(chat.stream, None)

    def _experiment(self, chat: Journal) -> Experiment | None:
        return next((c for c in self._experiments if c.spec.contexts is None or chat.context in c.spec.contexts), None)

    def _enter(self, constitution: Constitution) -> list[Experiment]:
        specs = [s for s in constitution.successions if {s.incumbent, s.successor} <= variants(s, self._models).keys()]
        # With no complete pair, let the first succession say what it lacks.
        specs = specs or list(constitution.successions[:1])
        for n, spec in enumerate(specs):
            for other in specs[:n]:
                if not (spec.contexts and other.contexts) or set(spec.contexts) & set(other.contexts):
                    raise UsageError(
                        f'The successions "{other.id}" and "{spec.id}" would decide the same requests. '
                        "Give each its own `contexts`, or run one after the other."
                    )
        return [self._started.start(constitution, spec, self._models) for spec in specs]

    def _assign(self, chat: Journal, new_turn: bool) -> tuple[Experiment, Assignment] | None:
        """None where no succession applies."""
        if chat.ledger is not self._runtime.ledger:
            return None
        if new_turn and (constitution := self._runtime.constitution) is not self._constitution:
            self._amended(constitution)
        if (experiment := self._experiment(chat)) is None:
            return None
        settled = self._settled.get((chat.stream, experiment))
        if settled and settled.holds_at and not chat.ledger.grown(experiment.stream, settled.holds_at):
            return experiment, settled
        assignment = Assigner(experiment, chat, new_turn).assign()
        if assignment.holds_at:
            if len(self._settled) >= _CACHED:
                self._settled.clear()
            self._settled[chat.stream, experiment] = assignment._replace(pairing=None)
        return experiment, assignment

    def _amended(self, constitution: Constitution) -> None:
        try:
            self._experiments = self._enter(constitution)
        except UsageError as error:
            self._experiments = []
            log.error("The agent's own model answers until this is mended: %s", error)
        self._constitution = constitution


@dataclass(eq=False, repr=False)
class Serving:
    """One request. `model` names who must answer it, or is None if the agent's own model does."""

    _router: Router
    _chat: BaseConversation
    _new_turn: bool
    _shadow: Callable[[], Driver]
    _results: Mapping[str, str]
    model: str | None = None
    _experiment: Experiment | None = None
    _pair: Pair | None = None
    _answered: bool = False
    _ends_turn: bool = False

    def variant(self, name: str) -> Variant:
        """How to ask the model of this name: `model`, or the one that a shadow's driver is given."""
        return self._experiment.variants[name] if self._experiment else Variant(name)

    def answered(self, step: Step) -> None:
        """Report the model's reply, with its text as the user will see it."""
        self._answered, step = True, timed(step, self._started)
        if self._experiment and self.model:
            self._experiment.worked(self.model, served=True)
            if not self._experiment.spec.shadowed and self._chat.traffic == "natural":
                self._router._add_step(self._chat, self.model, step)
                self._ends_turn = not step.calls
        if self._pair:
            self._pair.answered(step)

    def __enter__(self) -> Self:
        return self._begin(self._router._assign(self._chat, self._new_turn))

    async def __aenter__(self) -> Self:
        return self._begin(await offload(self._router._assign, self._chat, self._new_turn))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._answered:
            self._unanswered(error)
        elif self._experiment and self._ends_turn:
            self._router._record_turn(self._experiment, self._chat)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._answered:
            await asyncio.to_thread(self._unanswered, error)
        elif self._experiment and self._ends_turn:
            await offload(self._router._record_turn, self._experiment, self._chat)

    def _begin(self, assigned: tuple[Experiment, Assignment] | None) -> Self:
        self._started = time.monotonic()
        if assigned is None:
            return self
        (experiment, (choice, pairing, _)), chat, pairs = assigned, self._chat, self._router._pairs
        self._experiment, self.model = experiment, choice.model
        chat.office = choice._asdict()  # The conversation's next capsules record it.
        chat.telemetry.routed(chat.stream, chat.office)
        if self._new_turn:
            self._router._live_turns.pop(chat.stream, None)
            pairs.turned(experiment.spec, chat)
        elif (pair := pairs.observing(experiment.spec, chat)) and pair.goes_on(choice.model, self._results):
            self._pair = pair
        if pairing:
            self._pair = Pair(experiment, chat, pairing)
            pairs.start(self._pair, self._shadow)
        return self

    def _unanswered(self, error: BaseException | None) -> None:
        """An error is the model's failure. A cancellation or a refusal by the runtime itself is not."""
        experiment, pair = self._experiment, self._pair
        if experiment is None or self.model is None or not isinstance(error, Exception) or isinstance(error, GrblError):
            if pair:
                pair.end()
            return
        out = True
        with suppress(LedgerError):  # The model's own error is the one to raise.
            out = experiment.failed(self.model, served=True)
            if not experiment.spec.shadowed:
                score_live(experiment.spec, self._chat, None if out else 0.0)
        if pair:
            pair.fail(type(error).__name__, f'"{self.model}" is out' if out else None)
