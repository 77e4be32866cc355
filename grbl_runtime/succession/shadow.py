"""Playing one user turn again with the other model, and putting the two plays on equal terms.

Invariant: the only thing that a shadow ever executes is a `read` tool that the constitution allows. It is checked on
a fork of the conversation, so it files no approval, spends no limit and leaves no record.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce

import orjson

from grbl_runtime.core.conversation import BaseConversation
from grbl_runtime.core.routing import Driver, Step, ToolCall
from grbl_runtime.guards.inputs import readable
from grbl_runtime.succession.background import Background, Overdue
from grbl_runtime.succession.context_state import Usage
from grbl_runtime.succession.turns import Action, Attempt
from grbl_runtime.values import Finding, Verdict


@dataclass(slots=True)
class Play:
    """What one model did in one user turn."""

    steps: list[Step] = field(default_factory=list)
    results: list[dict[str, str]] = field(default_factory=list)
    """For each step, by call id. Some providers use an id again in a later step."""
    denied_by: set[str] = field(default_factory=set)
    error: str | None = None

    @property
    def finished(self) -> bool:
        return bool(self.steps) and not self.steps[-1].calls

    @property
    def usage(self) -> Usage:
        return reduce(Usage.plus, self.steps, Usage())

    def add(self, step: Step) -> None:
        """Keep a copy, since the framework, a tool or an evaluator may change the original."""
        calls = [ToolCall(call.id, call.name, readable(call.args)) for call in step.calls]
        self.steps.append(step._replace(calls=calls))
        self.results.append({})

    def answered(self, results: Mapping[str, str]) -> None:
        """Take the results of the last step's calls."""
        if self.steps:
            self.results[-1] = {call.id: results[call.id] for call in self.steps[-1].calls if call.id in results}

    def note(self, findings: Iterable[Finding]) -> None:
        self.denied_by.update(finding.rule for finding in findings if finding.then == "deny")

    def actions(self) -> list[list[Action]]:
        return [
            [Action(call.name, readable(call.args), results.get(call.id)) for call in step.calls]
            for step, results in zip(self.steps, self.results, strict=True)
        ]


class Shadow:
    """Plays a turn against the record of the model that served it."""

    def __init__(
        self, fork: BaseConversation, driver: Driver, background: Background, served: Play, until: float
    ) -> None:
        self._fork, self._driver, self._background, self._served, self._until = fork, driver, background, served, until
        self._tools = fork.ledger.transact(fork.runtime.policy.rulebook).constitution.tools
        self._recorded = [action for step in served.actions() for action in step if action.result is not None]
        self._reread: list[Action] = []
        self.play = Play()

    def run(self, model: str, steps: int) -> None:
        """Play until the model answers, proposes something that cannot be run, or fails."""
        play = self.play
        for number in range(1, steps + 1):
            try:
                results = dict(play.results[-1]) if play.results else {}
                started = time.monotonic()
                play.add(timed(self._background.call(self._until, self._driver.step, model, results), started))
            except Exception as error:
                play.error = type(error).__name__
                return
            calls = play.steps[-1].calls
            if not calls:
                self._answer()
                return
            self._fork.turn(call.id for call in calls)
            outcomes = {call.id: self._result(call) for call in calls}
            if None in outcomes.values():
                return
            if number < steps:
                play.answered({id: text for id, text in outcomes.items() if text is not None})
        # Running out of steps is a failure only where the served model did not need more.
        if len(self._served.steps) <= steps:
            play.error = "TooManySteps"

    def attempts(self) -> tuple[Attempt, Attempt]:
        """The served model's attempt and the shadow's.

        If either stops at a proposal, both end at their first effect that the other did not make. Otherwise the
        served model would be judged on a finished job, and the shadow on a plan.
        """
        served, shadow = self._served.actions(), self.play.actions()
        stopped = [play for play in (self._served, self.play) if not play.finished and not play.error]
        if not stopped:
            return _attempt(self._served, served), _attempt(self.play, shadow)
        # A play that stops at reads has not come to its effects, so the other is cut at its first different read.
        at_effects = all(any(not self._reads(call.name) for call in play.steps[-1].calls) for play in stopped)

        def cuts(tool: str) -> bool:
            return not (at_effects and self._reads(tool))

        return _attempt(self._served, served, shadow, cuts), _attempt(self.play, shadow, served, cuts)

    def _result(self, call: ToolCall) -> str | None:
        """What the model is told, or None if the call stays a proposal."""
        fork, reads = self._fork, self._reads(call.name)
        decision = fork.check(call.name, call.args, call_id=call.id)
        recorded = _take(self._recorded, call.name, call.args)
        if recorded and reads:
            self._reread.insert(0, recorded)
        elif reads:
            recorded = _take(list(self._reread), call.name, call.args)
        if recorded:
            # The live check saw the arguments after the tool's own validation, so its word on this call stands.
            self.play.note(finding for finding in decision.findings if finding.rule in self._served.denied_by)
            if decision.verdict is Verdict.ALLOW:
                fork.record(decision, recorded.result)
            return recorded.result
        self.play.note(decision.findings)
        if decision.verdict is Verdict.DENY:
            return decision.message
        if decision.verdict is Verdict.ASK or not reads:
            return None
        try:
            result = self._background.call(self._until, self._driver.read, call._replace(args=readable(call.args)))
        except (NotImplementedError, Overdue):
            return None
        except Exception as error:
            return str(fork.record(decision, error=error))
        shown = fork.record(decision, result)
        return shown if isinstance(shown, str) else orjson.dumps(readable(shown)).decode()

    def _answer(self) -> None:
        step = self.play.steps[-1]
        text, decision = self._fork.screen(step.text)
        self.play.note(decision.findings)
        self.play.steps[-1] = step._replace(text=text)

    def _reads(self, tool: str) -> bool:
        return tool in self._tools and self._tools[tool].effect == "read"


def timed(step: Step, started: float) -> Step:
    """The step with the time since `started`, unless its adapter has timed it."""
    return step if step.seconds is not None else step._replace(seconds=time.monotonic() - started)


def _take(actions: list[Action], tool: str, args: object) -> Action | None:
    """Remove and return the first action that is this call."""
    index = next((n for n, action in enumerate(actions) if (action.tool, action.args) == (tool, args)), None)
    return None if index is None else actions.pop(index)


def _attempt(
    play: Play,
    steps: list[list[Action]],
    other: Iterable[list[Action]] = (),
    cuts: Callable[[str], bool] = lambda tool: False,
) -> Attempt:
    shared = [action for step in other for action in step if action.result is not None]
    actions: list[Action] = []
    for step in steps:
        if any(a.result is None or (cuts(a.tool) and not _take(shared, a.tool, a.args)) for a in step):
            return Attempt((*actions, *(Action(action.tool, action.args) for action in step)))
        actions += step
    return Attempt(tuple(actions), play.steps[-1].text if play.finished else "")
