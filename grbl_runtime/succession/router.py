"""What an adapter holds: it names the model for each request, and is told what that model replied."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Self

from grbl_runtime.errors import GrblError, LedgerError, UsageError
from grbl_runtime.guards.inputs import Unreadable
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Transaction, offload
from grbl_runtime.succession.assignment import Assignment, Pairing, Route, assign, settle_live
from grbl_runtime.succession.experiment import Experiment, log, variants
from grbl_runtime.succession.pairs import Pair
from grbl_runtime.succession.turns import Driver, Step, Variant

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation
    from grbl_runtime.succession.successions import Successions

_CACHED_ROUTES = 10_000


class Router:
    """Routes between one set of models. Get it from `Successions.router`."""

    def __init__(self, successions: Successions, models: Mapping[str, str]) -> None:
        self._successions, self._runtime, self._models = successions, successions.runtime, dict(models)
        self._constitution = self._runtime.constitution
        self._experiments = self._enter(self._constitution)
        self._settled: dict[tuple[str, Experiment], tuple[Route, int]] = {}

    def route(self, chat: Conversation) -> Route:
        """The model for this conversation. It keeps that model, unless there is a rollback or an outage."""
        return self._assign(chat, False)[1]

    def serve(
        self,
        chat: Conversation,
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

    def end_turn(self, chat: Conversation) -> None:
        """Say that a run stopped without an answer, so that its shadow need not wait for the next turn."""
        for experiment in self._experiments:
            if pair := self._successions.open_pair(experiment.spec, chat):
                pair.end()

    def _experiment(self, chat: Conversation) -> Experiment | None:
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
        return [self._successions.experiment(constitution, spec, self._models) for spec in specs]

    def _assign(self, chat: Conversation, new_turn: bool) -> tuple[Experiment | None, Route, Pairing | None]:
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

        def work(txn: Transaction) -> Assignment:
            nonlocal constitution
            if new_turn:
                constitution = self._runtime.policy.rulebook(txn).constitution
            if experiment is None or constitution is not self._constitution:
                return Assignment()
            return assign(txn, experiment, chat, new_turn, reserve)

        try:
            route, pairing, holds_at = chat.ledger.transact(work)
        finally:
            if experiment and reserved and pairing is None:
                experiment.slots.release()
        if route.model is None and constitution is not self._constitution:
            self._amended(constitution)
            return self._assign(chat, new_turn)
        if experiment and holds_at is not None:
            if len(self._settled) >= _CACHED_ROUTES:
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
        chat: Conversation,
        new_turn: bool,
        shadow: Callable[[], Driver],
        results: Mapping[str, str],
    ) -> None:
        self._router, self._chat, self._new_turn, self._shadow, self._results = router, chat, new_turn, shadow, results
        self._experiment: Experiment | None = None
        self._pair: Pair | None = None
        self._answered = False

    def variant(self, name: str) -> Variant:
        """How to ask the model of this name: `model`, or the one that a shadow's driver is given."""
        return self._experiment.variants[name] if self._experiment else Variant(name)

    def answered(self, step: Step) -> None:
        """Report the model's reply, with its text as the user will see it."""
        self._answered = True
        if self._experiment and self.model:
            self._experiment.worked(self.model, served=True)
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

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not self._answered:
            await asyncio.to_thread(self._unanswered, error)

    def _begin(self, experiment: Experiment | None, route: Route, pairing: Pairing | None) -> Self:
        self._experiment, self.model = experiment, route.model
        if experiment is None:
            return self
        successions = self._router._successions
        pair = successions.open_pair(experiment.spec, self._chat)
        if pair and not pair.ended.is_set():
            if not self._new_turn:
                pair.served.answered(self._results)
            if self._new_turn or pair.pairing.served != route.model:
                pair.end()
            else:
                self._pair, pair.waiting = pair, True
        if pair and self._new_turn:
            successions.turned(experiment.spec, self._chat)
        if pairing:
            self._pair = Pair(experiment, self._chat, pairing)
            successions.follow(self._pair, self._shadow)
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
                self._chat.ledger.transact(
                    lambda txn: settle_live(txn, experiment.spec, self._chat, None if out else 0.0)
                )
        if pair and not pair.ended.is_set():
            pair.served.error, pair.waiting = type(error).__name__, False
            pair.end(f'"{self.model}" is out' if out else None)


def _noted(chat: Conversation, route: Route) -> Route:
    """Put the route in the conversation's next capsules."""
    if route.model is not None:
        chat.office = {"model": route.model, "office": route.office, "probability": route.probability}
    return route
