"""One run of an agent, from a caller's input to an answer or a pause. Every adapter stands on this."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

from grbl_runtime.core.journal import Journal
from grbl_runtime.core.messages import Message, ToolSpec
from grbl_runtime.core.model_call import ModelCall
from grbl_runtime.core.reading import Reading, add_mark
from grbl_runtime.core.resuming import REVIEW
from grbl_runtime.core.routing import Routing
from grbl_runtime.core.screening import Shown, record_answer, record_beside
from grbl_runtime.core.shadowing import Shadow
from grbl_runtime.core.steps import Steps, arun_steps, run_steps, step
from grbl_runtime.core.tool_call import GuardedCall
from grbl_runtime.errors import LedgerError, UsageError
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.ledger import Transaction
from grbl_runtime.values import Json

log = logging.getLogger("grbl_runtime")


class BaseRun:
    """A `Run` without lessons. Making one touches no ledger: its input is recorded before its first call.

    Methods that return `Steps` are for adapters, which hand them to `run_steps` or `arun_steps`.
    """

    def __init__(self, chat: Journal, input: Sequence[Message], router: Routing | None) -> None:
        self._chat, self._input = chat, _checked(input)
        self._reading = Reading(chat, self._brief)
        self.nested = self._reading.outer is not None
        """A guarded call's tool started this run. A sub-agent has no user, and keeps its own model."""
        self._router = None if self.nested else router

    def model_call(
        self,
        messages: Sequence[Message],
        prompt: str | None = None,
        tools: Sequence[ToolSpec] = (),
        *,
        shadow: Shadow | None = None,
        routed: bool = True,
    ) -> ModelCall:
        """A context manager around one request, which holds these messages, system prompt and tools.

        A message that is neither the run's input nor something that the guard passed on is untrusted. A succession
        needs `shadow`. Unless `routed`, the agent's own model answers.
        """
        router = self._router if routed else None
        return ModelCall(self._reading, self.begin(), router, _checked(messages), prompt or "", tools, shadow)

    def tool_call(
        self,
        tool: str,
        call_id: str | None = None,
        *,
        can_pause: bool = True,
        signals: tuple[type[BaseException], ...] = (),
        how: str = REVIEW,
    ) -> GuardedCall:
        """A context manager around one call. Unless it `can_pause`, a held call is refused until it is made again.

        `signals` are the exceptions with which a tool suspends its framework's run. `how` is the code with which that
        framework takes a review, for the reviewer to read.
        """
        return GuardedCall(
            self._chat, tool, call_id, reading=self._reading, before=self.begin(), can_pause=can_pause, signals=signals,
            how=how,
        )  # fmt: skip

    def end(self) -> None:
        """Say that the run has stopped, with or without an answer. Leaving a `with` block does this."""
        run_steps(self.stop())

    async def aend(self) -> None:
        await arun_steps(self.stop())

    def __enter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    async def __aexit__(self, *_: object) -> None:
        await self.aend()

    # For adapters

    def begin(self) -> Steps[None]:
        """Record the input now. Until that has succeeded, each call tries first."""
        if self._input:
            yield from self.hear(self._input)
            self._input = ()

    def stop(self) -> Steps[None]:
        """What `end` does."""
        try:
            yield from self.end_turn()
            yield from self.begin()
            yield from self._reading.end()
        except LedgerError as error:  # Raising would hide all that the run has done.
            log.error("A later run will take this one's last messages for untrusted: %s", error)

    def end_turn(self) -> Steps[None]:
        """Let a shadow be compared up to here, as before a hand-off that it could not follow."""
        if self._router:
            yield from step(self._router.end_turn, self._chat)

    def hear(self, messages: Sequence[Message]) -> Steps[None]:
        """Record more that the caller handed in. Only this, and the run's input, can be the user's word."""
        return self._reading.hear(messages)

    def read(self, messages: Iterable[Message], prompt: str | None = None) -> Steps[None]:
        """Record a system prompt, and as untrusted each message that the conversation has not met."""
        return self._reading.read(messages, prompt)

    def adopt(self, reply: Message, call_ids: list[str], hosted: Sequence[Json]) -> Steps[None]:
        """Record a reply that the model gave out of the guard's sight, with its `hosted` parts."""
        if hosted:
            yield from self._reading.hosted(hosted)
        yield from self._reading.replied([reply], call_ids, None, None)

    def proposed(self, call_id: str) -> bool:
        """Whether the model proposed this call in this very run, so that it is not being resumed."""
        return call_id in self._reading.proposed

    def passed_on(self, message: Message) -> None:
        """Note the form in which a recorded result, or a refusal, enters the history."""
        self._reading.passed_on(message)

    def knows(self, message: Message) -> bool:
        """Whether this run has dealt with the message."""
        return self._reading.knows(message)

    def receipt(self, message: Message) -> str:
        """A mark to keep beside a recorded message, by which any process knows it. Any change voids it."""
        return self._reading.receipt(message)

    def answer(self, answer: object, *, record: bool = True) -> Steps[Shown]:
        """Record an answer that is no model's reply, such as an output function's. Or only see what would be shown."""
        return (yield from step(record_answer, self._chat if record else self._chat.fork(), answer))[0]

    def beside(self, source: str, args: Mapping[str, Json], value: Json) -> Steps[Shown]:
        """Record untrusted content that comes beside a result of `source`, under that tool's result rules."""
        return step(record_beside, self._chat, source, args, value)

    def rulebook(self) -> Steps[Rulebook]:
        """What is in force, as of the run's latest transaction."""
        if not hasattr(self._reading, "rulebook"):
            yield from step(self._chat.ledger.transact, self._reading.renew)
        return self._reading.rulebook

    def checks_answers(self) -> Steps[bool]:
        """Whether to record answers. A sub-agent answers to a model, so only an answer rule makes it."""
        return not self.nested or bool((yield from self.rulebook()).at_answer)

    def mark(self, ref: str) -> Steps[bool]:
        """Leave a mark in the conversation. True only the first time, so a resume ticket can be spent once."""
        return step(self._chat.ledger.transact, lambda txn: add_mark(self._chat, txn, ref))

    def marked(self, refs: Sequence[str]) -> Steps[str | None]:
        """The first of these marks, or messages' refs, that the conversation has met."""
        chat = self._chat
        return step(chat.ledger.transact, lambda txn: next((ref for ref in refs if chat.has_met(txn, ref)), None))

    def _brief(self, txn: Transaction, tools: Collection[str]) -> str:
        """The lessons to add to the system prompt."""
        return ""


def _checked(messages: Sequence[Message]) -> Sequence[Message]:
    if isinstance(messages, str) or not all(type(m) is Message and isinstance(m.text, str) for m in messages):
        raise UsageError('Give the messages as a list, such as [Message("user", "Pay the rent")].')
    return list(messages)
