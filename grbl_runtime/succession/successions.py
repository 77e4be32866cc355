"""A runtime's successions, as adapters and operators reach them."""

import asyncio
from collections.abc import Mapping

from grbl_runtime.core.journal import Journal
from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.schema.succession import SuccessionSpec
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.conversation import OpenedRecord
from grbl_runtime.records.succession import Order, OrderRecord
from grbl_runtime.succession import reports
from grbl_runtime.succession.assignment import NO_CONTEXT, current_choice, score_live, seat_of
from grbl_runtime.succession.evaluators import Evaluator
from grbl_runtime.succession.evidence import Office
from grbl_runtime.succession.experiment import Experiments
from grbl_runtime.succession.history import History, read_history, read_pairs
from grbl_runtime.succession.open_pairs import OpenPairs
from grbl_runtime.succession.planning import declared
from grbl_runtime.succession.router import Router
from grbl_runtime.succession.state import Generation, SuccessionState, succession_stream
from grbl_runtime.succession.writing import log, roll_back_for, write
from grbl_runtime.values import Decision, Json

CLOSING_WAIT = 10.0


class Successions:
    """Get it from `Runtime.successions`. Orders go on the record, and bind every process at its next request."""

    def __init__(self, runtime: BaseRuntime, evaluators: Mapping[str, Evaluator]) -> None:
        self.runtime = runtime
        self._experiments, self._pairs = Experiments(runtime, evaluators), OpenPairs()

    # For operators

    def status(self) -> list[reports.Status]:
        """Where each declared succession stands."""
        return [reports.status(self.runtime, spec) for spec in self.runtime.constitution.successions]

    def history(self, id: str) -> History:
        """Evidence and share over time in the current generation, and what has happened in all of them."""
        return read_history(self.runtime, declared(self.runtime.constitution, id))

    def pairs(self, id: str, *, context: str | None = None, limit: int = 20) -> list[dict[str, Json]]:
        """The latest shadowed turns, newest first, with both attempts and their scores."""
        return read_pairs(self.runtime, declared(self.runtime.constitution, id), context, limit)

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
        return Router(self.runtime, self._experiments, self._pairs, models)

    def drain(self, timeout: float | None = None) -> bool:
        """Wait until every finished turn has been shadowed and scored. False if `timeout` seconds were not enough."""
        return self._pairs.drain(timeout)

    async def adrain(self, timeout: float | None = None) -> bool:  # noqa: ASYNC109
        """`drain`, for async code. Await it before the event loop ends, or async shadows are lost."""
        return await asyncio.to_thread(self.drain, timeout)

    def close(self) -> None:
        """End the open turns, and give their shadows up to 10 seconds."""
        self._pairs.end_all()
        if not self.drain(CLOSING_WAIT):
            log.warning("Shadows were running at the close, and count as missing. Call drain() or adrain() first.")

    # For the runtime's other parts

    def denied(self, chat: Journal, decision: Decision) -> None:
        """Hold a denial against the model that serves this conversation."""
        rules = {finding.rule for finding in decision.findings if finding.then == "deny"}
        book = self.runtime.rulebook
        broken = [book.rules[id] for id in rules if id in book.rules]
        for spec in book.constitution.successions:
            if pair := self._pairs.observing(spec, chat):
                pair.served.note(decision.findings)
            if not spec.shadowed and any(rule.tier != "ordinary" for rule in broken):
                score_live(spec, chat, 0.0)
            if any(rule.rollback for rule in broken) and (context := self._successors_context(spec, chat)):
                roll_back_for(self.runtime, spec, context, rules)

    def outcome(self, chat: Journal, score: float, evaluator: str) -> None:
        """Count a live outcome, if it is the conversation's first from a succession's evaluator, and in time."""
        for spec in self.runtime.constitution.successions:
            if spec.evaluator == evaluator and not spec.shadowed:
                score_live(spec, chat, score)

    def _successors_context(self, spec: SuccessionSpec, chat: Journal) -> str | None:
        def read(txn: Transaction) -> str | None:
            generation = self._state(txn, spec).generation
            seat = seat_of(txn, spec, chat, generation)
            serves = seat and current_choice(spec, generation, seat, txn.now).model == generation.successor
            return seat.context if seat and serves else None

        return chat.ledger.transact(read)

    def _state(self, txn: Transaction, spec: SuccessionSpec) -> SuccessionState:
        return txn.read(SuccessionState, succession_stream(self.runtime.name, spec.id))

    def _order(self, id: str, order: Order, by: str, reason: str, context: str | None) -> None:
        spec, ledger = declared(self.runtime.constitution, id), self.runtime.ledger
        payload = masked(ledger, {"by": named(by), "reason": readable(reason)})[1]
        if order == "appoint" and spec.tier != "ordinary":
            raise UsageError(f'The succession "{id}" is {spec.tier}, so only evidence can promote its successor.')
        if context is not None:
            self._check_context(spec, order, context)

        def commit(txn: Transaction, state: SuccessionState) -> None:
            person = ledger.pseudonym("principal", named(by))
            for target in _targets(spec, state.generation, order, context):
                state.add(txn, OrderRecord(order=order, context=target, by=person), payload)
            txn.durable = True

        write(self.runtime, spec, commit)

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
            if order == "appoint" or any((r.context or NO_CONTEXT) == context for r in OpenedRecord.among(opened)):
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
    dominant = [name for name, state in candidates.items() if state.office(spec.hold) is Office.DOMINANT]
    if context is None and generation.elsewhere.appointed and len(dominant) == len(candidates):
        return [None]
    if not dominant:
        where = "any context" if context is None else f'"{context}"'
        raise UsageError(f'"{spec.successor}" is not dominant in {where}, so there is no emeritus to retire.')
    return [*dominant]
