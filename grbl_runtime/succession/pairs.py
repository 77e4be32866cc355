"""One shadowed turn, from its assignment to its scores on the ledger.

A third of the deadline is for the served turn, a third for the shadow, and the rest for the evaluator.
"""

import os
import random
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict

from opentelemetry import context

from grbl_runtime.core.conversation import BaseConversation
from grbl_runtime.core.routing import Driver, Step
from grbl_runtime.errors import GrblError
from grbl_runtime.guards.inputs import Unreadable, readable
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.succession import PairRecord, ScoredRecord
from grbl_runtime.succession.assignment import Pairing
from grbl_runtime.succession.background import Abandoned, Background, spawn
from grbl_runtime.succession.context_state import Usage
from grbl_runtime.succession.evaluators import checked_score
from grbl_runtime.succession.experiment import Experiment
from grbl_runtime.succession.shadow import Play, Shadow
from grbl_runtime.succession.state import EVALUATOR, SuccessionState
from grbl_runtime.succession.turns import Attempt, Case
from grbl_runtime.succession.writing import log, roll_back_for, write
from grbl_runtime.values import Json

MAX_STORED = 2**18
_order = random.SystemRandom()


class Pair:
    """Holds one of the experiment's slots from its creation until its last thread has ended."""

    def __init__(self, experiment: Experiment, chat: BaseConversation, pairing: Pairing) -> None:
        self.experiment, self.chat, self.pairing = experiment, chat, pairing
        self.served = Play()
        self._waiting = True
        """A request to the served model is under way."""
        self._void: str | None = None
        """Why the turn cannot be judged."""
        self.process, self.thread = os.getpid(), threading.current_thread()
        self.ended, self.settled = threading.Event(), threading.Event()
        self.background = Background()
        self._sides: dict[str, dict[str, Json]] = {
            name: {"model": name, "score": None} for name in (pairing.served, pairing.shadow)
        }
        self._request: str | None = None
        self._used: dict[str, Usage] = {}
        self._trace, self._office = context.get_current(), chat.office

    def start(self, make_driver: Callable[[], Driver], done: Callable[[], None]) -> None:
        """Copy the turn's input now, before the served model adds to it. All else happens in the background."""

        def work() -> None:
            try:
                self._compare(fork, driver)
            except BaseException as error:
                self._lost(error)
            self._finish(done)

        try:
            fork, driver = self.chat.fork(), make_driver()
            spawn(work)
        except Exception as error:
            self._lost(error)
            self._finish(done)

    def goes_on(self, model: str, results: Mapping[str, str]) -> bool:
        """Take the results that a further request of the turn carries. The turn ends if another model is asked."""
        if self.ended.is_set():
            return False
        self.served.answered(results)
        if model != self.pairing.served:
            self.end()
        self._waiting = model == self.pairing.served
        return self._waiting

    def answered(self, step: Step) -> None:
        """Take a reply of the served model."""
        if not self.ended.is_set():
            try:
                self.served.add(step)
            except Unreadable:
                self.fail("Unreadable")
            self._waiting = False
            if self.served.finished:
                self.end()

    def fail(self, error: str, void: str | None = None) -> None:
        """The served model failed, which ends its turn."""
        if not self.ended.is_set():
            self.served.error, self._waiting = error, False
            self.end(void)

    def end(self, void: str | None = None) -> None:
        """The served turn is over, as far as it got."""
        if not self.ended.is_set():
            self._void = void or ("the served turn was cut short" if self._waiting else None)
            self.ended.set()

    def _compare(self, fork: BaseConversation, driver: Driver) -> None:
        experiment, pairing, served = self.experiment, self.pairing, self.served
        started, deadline = time.monotonic(), experiment.spec.deadline
        if not self.ended.wait(deadline / 3):
            if self._waiting:
                self.fail("Overdue")
            self.end()
        if self._void:
            return
        shadow = Shadow(fork, driver, self.background, served, time.monotonic() + deadline / 3)
        shadow.run(pairing.shadow, experiment.spec.shadow.steps)
        plays = {pairing.served: served, pairing.shadow: shadow.play}
        successor = experiment.spec.successor
        if pairing.shadow == successor:
            roll_back_for(experiment.runtime, experiment.spec, pairing.context, shadow.play.denied_by)
        if shadow.play.steps and shadow.play.error != "Overdue":
            experiment.worked(pairing.shadow, served=False)
        elif experiment.failed(pairing.shadow, served=False):
            self._void = f'"{pairing.shadow}" is out'
            return

        case = Case(self.chat.context, tuple((role, text) for role, text in driver.messages))
        self._request = case.request
        attempts = list(zip(plays, shadow.attempts(), strict=True))
        for name, attempt in _order.sample(attempts, 2):
            play, side = plays[name], self._sides[name]
            side |= asdict(attempt) | {"tokens": list(play.usage[:2]), "seconds": play.usage.latency}
            if play.steps:
                self._used[name] = play.usage
            if broken := sorted(play.denied_by & experiment.protected):
                side |= {"score": 0.0, "note": f"denied by {', '.join(broken)}"}
            elif play.error:
                side |= {"score": 0.0, "note": f"failed: {play.error}"}
            else:
                side |= self._evaluate(case, attempt, started + deadline)

    def _evaluate(self, case: Case, attempt: Attempt, until: float) -> dict[str, Json]:
        try:
            score = self.background.call(until, self.experiment.evaluator.score, case, attempt, any_loop=True)
            verdict = self._abstained() if score is None else {"score": checked_score(score)}
        except (Exception, Abandoned) as error:
            log.warning('Succession "%s": the evaluator gave no score: %s', self.experiment.spec.id, _describe(error))
            self.experiment.failed(EVALUATOR, served=False)
            return {"note": f"the evaluator failed: {_describe(error)}"}
        self.experiment.worked(EVALUATOR, served=False)
        return verdict

    def _abstained(self) -> dict[str, Json]:
        missing = self.experiment.spec.missing
        return {"note": "the evaluator abstained", "score": None if isinstance(missing, str) else missing}

    def _lost(self, error: BaseException) -> None:
        cause = "its event loop stopped first" if isinstance(error, Abandoned) else _describe(error)
        self._void = f"the shadow could not run: {cause}"
        log.warning('Succession "%s": %s.', self.experiment.spec.id, self._void)

    def _finish(self, done: Callable[[], None]) -> None:
        try:
            self._record()
        except Exception as error:
            log.warning('Succession "%s": a pair could not be recorded: %s', self.experiment.spec.id, _describe(error))
        finally:
            self.ended.set()
            # In the usual case the slot is free by the time that anyone hears of the scores.
            if self.background.overran:
                self.settled.set()
            self.background.join()
            self.experiment.slots.release()
            self.settled.set()
            done()

    def _record(self) -> None:
        experiment, chat, pairing, spec = self.experiment, self.chat, self.pairing, self.experiment.spec
        sides = {experiment.side(name): side for name, side in self._sides.items()}
        facts: dict[str, Json] = {role: side["score"] for role, side in sides.items()}
        facts |= {"ticket": pairing.ticket, "shadow": experiment.side(pairing.shadow)}
        words = {"request": self._request, "void": self._void, **{str(role): side for role, side in sides.items()}}
        payload = masked(chat.ledger, readable({key: part for key, part in words.items() if part is not None}))[1]
        if len(payload) > MAX_STORED:
            payload = b'{"void":"too large to keep; the scores count"}'

        def commit(txn: Transaction, state: SuccessionState) -> None:
            if state.generation.terms == experiment.terms and pairing.context in state.generation.contexts:
                state.add(txn, ScoredRecord(context=pairing.context, **facts, **experiment.usage_facts(self._used)))
            # The words stay in the conversation's stream, so that they are erased with it.
            chat.add(txn, PairRecord(succession=spec.id, ladder=pairing.context, **facts, **chat.identity), payload)

        write(experiment.runtime, spec, commit)
        for name, side in self._sides.items():
            if side["score"] is not None:
                about = {"model": name, "office": "shadow"} if name == pairing.shadow else self._office
                chat.telemetry.evaluated(chat.stream, spec.evaluator, side["score"], about, self._trace)


def _describe(error: BaseException) -> str:
    """Other people's exceptions may quote the user, so only their type is kept."""
    return str(error) if isinstance(error, GrblError) else type(error).__name__
