"""What an adapter holds: it names the model for each request, and is told what that model replied."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Self

from grbl_runtime.core.conversation import BaseConversation
from grbl_runtime.core.journal import Journal
from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import GrblError, LedgerError, UsageError
from grbl_runtime.guards.inputs import Unreadable
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Transaction, offload
from grbl_runtime.succession.assignment import Assignment, Pairing, Route, assign, record_usage, score_live
from grbl_runtime.succession.context_state import Usage
from grbl_runtime.succession.experiment import Experiment, Experiments, variants
from grbl_runtime.succession.open_pairs import OpenPairs
from grbl_runtime.succession.pairs import Pair
from grbl_runtime.succession.shadow import timed
from grbl_runtime.succession.state import SuccessionState
from grbl_runtime.succession.turns import Driver, Step, Variant
from grbl_runtime.succession.writing import log, write

_CACHED = 10_000


class Router:
    """Routes between one set of models. Get it from `Successions.router`."""

    def __init__(self, runtime: BaseRuntime, started: Experiments, pairs: OpenPairs, models: Mapping[str, str]) -> None:
        self._runtime, self._started, self._pairs, self._models = runtime, started, pairs, dict(models)
        self._constitution = self._runtime.constitution
        self._experiments = self._enter(self._constitution)
        self._settled: dict[tuple[str, Experiment], tuple[Route, int]] = {}
        self._live_turns: dict[str, tuple[str, Usage]] = {}
        """By conversation: the model, and what it has used so far in a turn that live outcomes judge."""

    def route(self, chat: Journal) -> Route:
        """The model for this conversation. It keeps that model, unless there is a rollback or an outage."""
        return self._assign(chat, False)[1]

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

    def _assign(self, chat: Journal, new_turn: bool) -> tuple[Experiment | None, Route, Pairing | None]:
        if chat.ledger is not self._runtime.ledger:
            return None, Route(), None
        experiment = self._experiment(chat)
        if experiment and (settled := self._settled.get((chat.stream, experiment))):
            route, position = settled
            if not chat.ledger.grown(experiment.stream, position):
                return experiment, _noted(chat, route), None
        reserved, pairing, constitution = False, None, self._constitution

        def reserve() -> bool:
            nonlocal reserved
            reserved = reserved or (experiment is not None and experiment.slots.acquire(blocking=False))
            return reserved

        def work(txn: Transaction, state: SuccessionState) -> Assignment:
            nonlocal constitution
            if new_turn:
                constitution = self._runtime.policy.rulebook(txn).constitution
            if experiment is None or constitution is not self._constitution:
                return Assignment()
            return assign(txn, state, experiment, chat, new_turn, reserve)

        try:
            if experiment:
                route, pairing, holds_at = write(self._runtime, experiment.spec, work)
            else:
                route, holds_at, constitution = Route(), None, self._runtime.constitution if new_turn else constitution
        finally:
            if experiment and reserved and pairing is None:
                experiment.slots.release()
        if route.model is None and constitution is not self._constitution:
            self._amended(constitution)
            return self._assign(chat, new_turn)
        if experiment and holds_at is not None:
            if len(self._settled) >= _CACHED:
                self._settled.clear()
            self._settled[chat.stream, experiment] = route, holds_at
        return experiment, _noted(chat, route), pairing

    def _amended(self, constitution: Constitution) -> None:
        try:
            self._experiments = self._enter(constitution)
        except UsageError as error:
            self._experiments = []
            log.error("The agent's own model answers until this is mended: %s", error)
        self._constitution = constitution


class Serving:
    """One request. `model` names who must answer it, or is None if the agent's own model does."""

    model: str | None = None

    def __init__(
        self,
        router: Router,
        chat: BaseConversation,
        new_turn: bool,
        shadow: Callable[[], Driver],
        results: Mapping[str, str],
    ) -> None:
        self._router, self._chat, self._new_turn, self._shadow, self._results = router, chat, new_turn, shadow, results
        self._experiment: Experiment | None = None
        self._pair: Pair | None = None
        self._answered = self._ends_turn = False

    def variant(self, name: str) -> Variant:
        """How to ask the model of this name: `model`, or the one that a shadow's driver is given."""
        return self._experiment.variants[name] if self._experiment else Variant(name)

    def answered(self, step: Step) -> None:
        """Report the model's reply, with its text as the user will see it."""
        self._answered, step = True, timed(step, self._started)
        if self._experiment and self.model:
            self._experiment.worked(self.model, served=True)
            if self._experiment.spec.probe is not None and self._chat.traffic == "natural":
                self._router._add_step(self._chat, self.model, step)
                self._ends_turn = not step.calls
        if (pair := self._pair) and not pair.ended.is_set():
            try:
                pair.served.add(step)
            except Unreadable:
                pair.served.error = "Unreadable"
            pair.waiting = False
            if pair.served.finished or pair.served.error:
                pair.end()

    def __enter__(self) -> Self:
        return self._begin(*self._router._assign(self._chat, self._new_turn))

    async def __aenter__(self) -> Self:
        return self._begin(*await offload(self._router._assign, self._chat, self._new_turn))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not self._answered:
            self._unanswered(error)
        elif self._experiment and self._ends_turn:
            self._router._record_turn(self._experiment, self._chat)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not self._answered:
            await asyncio.to_thread(self._unanswered, error)
        elif self._experiment and self._ends_turn:
            await offload(self._router._record_turn, self._experiment, self._chat)

    def _begin(self, experiment: Experiment | None, route: Route, pairing: Pairing | None) -> Self:
        self._experiment, self.model = experiment, route.model
        self._started = time.monotonic()
        if experiment is None:
            return self
        self._chat.telemetry.routed(self._chat.stream, self._chat.office)
        pairs = self._router._pairs
        if self._new_turn:
            self._router._live_turns.pop(self._chat.stream, None)
        pair = pairs.observing(experiment.spec, self._chat)
        if pair and not pair.ended.is_set():
            if not self._new_turn:
                pair.served.answered(self._results)
            if self._new_turn or pair.pairing.served != route.model:
                pair.end()
            else:
                self._pair, pair.waiting = pair, True
        if pair and self._new_turn:
            pairs.turned(experiment.spec, self._chat)
        if pairing:
            self._pair = Pair(experiment, self._chat, pairing)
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
            if experiment.spec.probe is not None:
                score_live(experiment.spec, self._chat, None if out else 0.0)
        if pair and not pair.ended.is_set():
            pair.served.error, pair.waiting = type(error).__name__, False
            pair.end(f'"{self.model}" is out' if out else None)


def _noted(chat: Journal, route: Route) -> Route:
    """Put the route in the conversation's next capsules."""
    if route.model is not None:
        chat.office = {"model": route.model, "office": route.office, "probability": route.probability}
    return route
