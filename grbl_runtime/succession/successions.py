"""The Successions class: a runtime's successions, as adapters and operators reach them."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Transaction
from grbl_runtime.succession import reports
from grbl_runtime.succession.assignment import NO_CONTEXT, current_route, read_assignment, settle_live
from grbl_runtime.succession.context_state import Order
from grbl_runtime.succession.evidence import Office
from grbl_runtime.succession.experiment import Experiment, log
from grbl_runtime.succession.pairs import Pair
from grbl_runtime.succession.router import Router
from grbl_runtime.succession.state import Generation, SuccessionState, succession_stream
from grbl_runtime.succession.turns import Driver
from grbl_runtime.values import Decision, Json

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation
    from grbl_runtime.core.runtime import Runtime

CLOSING_WAIT = 10.0


class Successions:
    """Get it from `Runtime.successions`. Orders go on the record, and bind every process at its next request."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._lock = threading.Lock()
        self._experiments: list[Experiment] = []
        self._pairs: set[Pair] = set()
        self._latest: dict[tuple[str, str], Pair] = {}

    # For operators

    def status(self) -> list[reports.Status]:
        """Where each declared succession stands."""
        return [reports.status(self.runtime, spec) for spec in self.runtime.constitution.successions]

    def history(self, id: str) -> reports.History:
        """Evidence and share over time in the current generation, and what has happened in all of them."""
        return reports.history(self.runtime, self._spec(id))

    def pairs(self, id: str, *, context: str | None = None, limit: int = 20) -> list[dict[str, Json]]:
        """The latest shadowed turns, newest first, with both attempts and their scores."""
        return reports.pairs(self.runtime, self._spec(id), context, limit)

    def pause(self, id: str, *, by: str, reason: str = "", context: str | None = None) -> None:
        """Give the successor no new conversations, and stop observing. Its evidence is kept."""
        self._order(id, "pause", by, reason, context)

    def resume(self, id: str, *, by: str, reason: str = "", context: str | None = None) -> None:
        """Undo `pause`, and restart a probe that a rollback ended."""
        self._order(id, "resume", by, reason, context)

    def rollback(self, id: str, *, by: str, reason: str = "", context: str | None = None) -> None:
        """Return all traffic to the incumbent at once, conversations under way included. The evidence starts again."""
        self._order(id, "rollback", by, reason, context)

    def appoint(self, id: str, *, by: str, reason: str = "", context: str | None = None) -> None:
        """Make the successor dominant without evidence. It is marked as unearned, and can still be rolled back."""
        self._order(id, "appoint", by, reason, context)

    def sunset(self, id: str, *, by: str, reason: str = "", context: str | None = None) -> None:
        """Retire the emeritus where the successor is dominant. Shadows stop, and with them automatic rollback."""
        self._order(id, "sunset", by, reason, context)

    # For adapters and applications

    def router(self, models: Mapping[str, str]) -> Router:
        """Start the successions between these models, given as name -> the provider's id.

        Raises UsageError for a missing model or evaluator, an evaluator that is kin to a model, or one change too many.
        """
        return Router(self, models)

    def drain(self, timeout: float | None = None) -> bool:
        """Wait until every finished turn has been shadowed and scored. False if `timeout` seconds were not enough."""
        until = time.monotonic() + (threading.TIMEOUT_MAX / 2 if timeout is None else timeout)
        try:
            blocked = asyncio.get_running_loop()
        except RuntimeError:
            blocked = None
        for pair in self._finished():
            loop = pair.background.loop
            while not pair.settled.wait(0.01 if loop else max(0, until - time.monotonic())):
                if time.monotonic() >= until or (pair.background.needs_loop and loop is blocked):
                    return False
                # A framework's `run_sync` leaves its loop idle between runs, with the shadow suspended in it.
                if loop and not blocked and pair.thread is threading.current_thread() and not loop.is_closed():
                    loop.run_until_complete(asyncio.sleep(0.01))
        return True

    async def adrain(self, timeout: float | None = None) -> bool:  # noqa: ASYNC109
        """`drain`, for async code. Await it before the event loop ends, or async shadows are lost."""
        return await asyncio.to_thread(self.drain, timeout)

    def close(self) -> None:
        """End the open turns, and give their shadows up to 10 seconds."""
        for pair in self._all():
            pair.end()
        if not self.drain(CLOSING_WAIT):
            log.warning(
                "Shadows were still running at the close, and count as missing. Call drain() or adrain() first."
            )

    # For the runtime's other parts

    def denied(self, chat: Conversation, decision: Decision) -> None:
        """Hold a denial against the model that serves this conversation."""
        rules = {finding.rule for finding in decision.findings if finding.then == "deny"}
        book = self.runtime.rulebook
        broken = [book.rules[id] for id in rules if id in book.rules]
        for spec in book.constitution.successions:
            if pair := self.open_pair(spec, chat):
                pair.served.note(decision.findings)
            if spec.probe is not None and any(rule.tier != "ordinary" for rule in broken):
                self._score(spec, chat, 0.0)
            if any(rule.rollback for rule in broken) and (context := self._successors_context(spec, chat)):
                self.breached(spec, context, rules)

    def breached(self, spec: SuccessionSpec, context: str, rules: Collection[str]) -> None:
        """Roll the successor back if one of the rules that denied it asks for that."""
        known = self.runtime.rulebook.rules
        if rule := next((id for id in sorted(rules) if id in known and known[id].rollback), None):
            facts = {"order": "rollback", "context": context, "rule": rule}
            self.runtime.ledger.transact(lambda txn: self._state(txn, spec).append(txn, "order", facts))
            log.warning('Succession "%s": the rule "%s" rolled the successor back in "%s".', spec.id, rule, context)

    def outcome(self, chat: Conversation, score: float, evaluator: str) -> None:
        """Count a live outcome, if it is the conversation's first from a succession's evaluator, and in time."""
        for spec in self.runtime.constitution.successions:
            if spec.evaluator == evaluator and spec.probe is not None:
                self._score(spec, chat, score)

    def experiment(self, constitution: Constitution, spec: SuccessionSpec, models: Mapping[str, str]) -> Experiment:
        """A process starts given terms once, so that an old one does not undo a newer one's generation."""
        new = Experiment(self.runtime, constitution, spec, models)
        with self._lock:
            same = [old for old in self._experiments if (old.stream, old.terms) == (new.stream, new.terms)]
            for old in same:
                if (old.spec, old.protected, old.models) == (new.spec, new.protected, new.models):
                    return old
            if not same:
                self.runtime.ledger.transact(new.start)
            self._experiments.append(new)
        return new

    def follow(self, pair: Pair, make_driver: Callable[[], Driver]) -> None:
        key = pair.experiment.spec.id, pair.chat.stream

        def forget() -> None:
            with self._lock:
                self._pairs.discard(pair)
                if self._latest.get(key) is pair:
                    del self._latest[key]

        with self._lock:
            self._pairs.add(pair)
            self._latest[key] = pair
        pair.start(make_driver, forget)

    def open_pair(self, spec: SuccessionSpec, chat: Conversation) -> Pair | None:
        """The pair that observes the conversation's current turn."""
        return self._latest.get((spec.id, chat.stream))

    def turned(self, spec: SuccessionSpec, chat: Conversation) -> None:
        """A new user turn has begun: what happens from here on is no part of the observed one."""
        with self._lock:
            self._latest.pop((spec.id, chat.stream), None)

    def _all(self) -> list[Pair]:
        with self._lock:
            return [pair for pair in self._pairs if pair.process == os.getpid()]

    def _finished(self) -> list[Pair]:
        return [pair for pair in self._all() if pair.ended.is_set()]

    def _score(self, spec: SuccessionSpec, chat: Conversation, score: float) -> None:
        chat.ledger.transact(lambda txn: settle_live(txn, spec, chat, score))

    def _successors_context(self, spec: SuccessionSpec, chat: Conversation) -> str | None:
        def read(txn: Transaction) -> str | None:
            generation, seat = self._state(txn, spec).generation, read_assignment(txn, spec, chat).last
            if seat is None or seat.facts["generation"] != generation.number:
                return None
            serves = current_route(spec, generation, seat.facts, txn.now).model == generation.successor
            return str(seat.facts["context"]) if serves else None

        return chat.ledger.transact(read)

    def _state(self, txn: Transaction, spec: SuccessionSpec) -> SuccessionState:
        return txn.read(SuccessionState, succession_stream(self.runtime.name, spec.id))

    def _spec(self, id: str) -> SuccessionSpec:
        specs = {spec.id: spec for spec in self.runtime.constitution.successions}
        if id not in specs:
            raise UsageError(f'There is no succession "{id}". The constitution declares: {", ".join(specs) or "none"}.')
        return specs[id]

    def _order(self, id: str, order: Order, by: str, reason: str, context: str | None) -> None:
        spec, ledger = self._spec(id), self.runtime.ledger
        payload = masked(ledger, {"by": named(by), "reason": readable(reason)})[1]
        if order == "appoint" and spec.tier != "ordinary":
            raise UsageError(f'The succession "{id}" is {spec.tier}, so only evidence can promote its successor.')
        if context is not None:
            self._check_context(spec, order, context)

        def commit(txn: Transaction) -> None:
            state = self._state(txn, spec)
            for target in _targets(spec, state.generation, order, context):
                facts = {"order": order, "context": target, "by": ledger.pseudonym("principal", named(by))}
                state.append(txn, "order", facts, payload)
            txn.durable = True

        ledger.transact(commit)

    def _check_context(self, spec: SuccessionSpec, order: Order, context: str) -> None:
        """A misspelt context must not look like a rollback that worked."""
        ledger = self.runtime.ledger
        known = ledger.transact(lambda txn: set(self._state(txn, spec).generation.contexts))
        known.update(() if spec.pooled else spec.contexts or ())
        if context in known:
            return
        if not (spec.pooled or spec.contexts):
            # A context can be served without having been observed, and an appointment can come before any traffic.
            opened = ledger.find(tag="opened", prefix=f"{self.runtime.name}/", newest_first=True)
            if order == "appoint" or any(record.facts.get("context", NO_CONTEXT) == context for record in opened):
                return
        names = ", ".join(sorted(known)) or "none"
        raise UsageError(f'The succession "{spec.id}" has no context "{context}". It has: {names}.')


def _targets(spec: SuccessionSpec, generation: Generation, order: Order, context: str | None) -> list[str | None]:
    """The contexts that an order applies to; None is all of them, future ones included."""
    if not generation.number:
        raise UsageError(f'The succession "{spec.id}" has not started: no adapter has been given its `models=` yet.')
    if order != "sunset":
        return [context]
    candidates = generation.contexts if context is None else {context: generation.context(context)}
    dominant = [name for name, standing in candidates.items() if standing.office(spec.hold) is Office.DOMINANT]
    if context is None and generation.elsewhere.appointed and len(dominant) == len(candidates):
        return [None]
    if not dominant:
        where = "any context" if context is None else f'"{context}"'
        raise UsageError(f'"{spec.successor}" is not dominant in {where}, so there is no emeritus to retire.')
    return [*dominant]
