"""The classes that applications use: the core, with memory and successions attached to it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Self

from opentelemetry import metrics, trace

from grbl_runtime.core.conversation import BaseConversation
from grbl_runtime.core.events import Event, Refused, Scored
from grbl_runtime.core.health import readers
from grbl_runtime.core.messages import Message, new_stamp
from grbl_runtime.core.nesting import enclosing, forget
from grbl_runtime.core.routing import Routing, model_id
from grbl_runtime.core.run import BaseRun
from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.guards.constitution.loading import Source, load
from grbl_runtime.guards.constitution.policy import recorded_constitution
from grbl_runtime.guards.own_files import OwnFiles
from grbl_runtime.ledger import Ledger, Transaction
from grbl_runtime.ledger.checkpoints import SEAL_EVERY, Sealer
from grbl_runtime.ledger.watching import stop_watching
from grbl_runtime.records.conversation import Traffic
from grbl_runtime.telemetry import Telemetry

if TYPE_CHECKING:
    from grbl_runtime.memory import Memory
    from grbl_runtime.succession import Evaluator, Successions


class Conversation(BaseConversation):
    """One thread of messages, as one principal takes part in it. Get it from `Runtime.conversation`.

    It is a cheap handle: the state is in the ledger, so any thread or process may hold one for the same id. Every
    method commits before it returns, and raises LedgerError if it cannot.
    """

    runtime: Runtime

    @property
    def memory(self) -> Memory:
        """The principal's long-term memory. With no principal, it lasts for this conversation."""
        from grbl_runtime.memory import Memory

        return Memory(self)


class Run(BaseRun):
    """One run of an agent, from a caller's input to an answer or a pause. Get it from `Runtime.run`.

    Put `model_call` around each request to the model, and `tool_call` around each call. Then `end` it, or use it as a
    context manager. Its parallel calls may be in different threads or tasks.
    """

    def __init__(self, chat: Conversation, input: Sequence[Message] = (), router: Routing | None = None) -> None:
        super().__init__(chat, input, router)
        self.chat = chat

    def _brief(self, txn: Transaction, tools: Collection[str]) -> str:
        return self._memory.brief(txn, tools)

    @cached_property
    def _memory(self) -> Memory:
        return self.chat.memory


def enclosing_conversation() -> Conversation | None:
    """The conversation of the guarded call that this code runs inside, under any adapter."""
    return outer.chat if (outer := enclosing()) and isinstance(outer.chat, Conversation) else None


class Runtime(BaseRuntime):
    """Guards one agent. Make one per process and share it; it is safe under threads and forks.

    `constitution` is the path of a YAML file, or the same data as a mapping. `ledger` is the path of a SQLite file,
    which is created if need be, or a postgresql:// URL. Raises ConstitutionError or LedgerError.

    `evaluators` are those that successions name. The two providers take the place of OpenTelemetry's global ones.
    `seal_every` is the number of seconds between seals of the ledger, and `clock` gives seconds since 1970, for tests.
    """

    evaluators: Mapping[str, Evaluator] = {}
    _sealer: Sealer | None = None

    def __init__(
        self,
        constitution: Source,
        *,
        ledger: str | os.PathLike[str] = "grbl.db",
        evaluators: Mapping[str, Evaluator] | None = None,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        seal_every: float = SEAL_EVERY,
        clock: Callable[[], float] = time.time,
    ) -> None:
        written = load(constitution)
        super().__init__(written, Ledger(ledger, clock=clock))
        self.own_files = OwnFiles.of(constitution, ledger, self.ledger.storage.key_file)
        self.evaluators = dict(evaluators or {})
        if self.evaluators:
            self.evaluators_hash = sha256(repr(sorted(self.evaluators)).encode()).hexdigest()[:32]
        try:
            self.ledger.pseudonym("start", "")  # A missing key should stop the start, not the first call.
            self.policy.start(
                self.ledger, os.fspath(constitution) if isinstance(constitution, str | os.PathLike) else "FILE"
            )
            health = readers(self.ledger, self.approvals)
            self.telemetry = Telemetry(self.name, tracer_provider, meter_provider, health)
            self._sealer = Sealer(self.ledger, self.telemetry.tracer, seal_every)
            self.approvals.start_announcing()
        except BaseException:
            self.ledger.close()
            raise

    @classmethod
    def attached(cls, constitution: Source | None, ledger: Ledger, *, agent: str | None = None) -> Self:
        """A runtime for operators' tools. Making one writes nothing, and it sends no telemetry.

        With no constitution, it takes the text last recorded for `agent`, or for the ledger's only agent.
        """
        runtime = cls.__new__(cls)
        written = recorded_constitution(ledger, agent) if constitution is None else load(constitution)
        BaseRuntime.__init__(runtime, written, ledger)
        return runtime

    @classmethod
    def rehearsal(cls, constitution: Source, *, clock: Callable[[], float] = time.time) -> Self:
        """A runtime on an empty ledger in memory, for replays and examples. Imported calls are charged to limits."""
        runtime = cls.attached(constitution, Ledger(":memory:", clock=clock))
        runtime.rehearsing = True
        return runtime

    def conversation(
        self,
        id: str,
        *,
        principal: str | None = None,
        context: str | None = None,
        attrs: Mapping[str, object] | None = None,
        traffic: Traffic = "natural",
    ) -> Conversation:
        """The conversation with this id, new or not.

        `principal` is who the agent acts for, `context` the kind of work, and `attrs` anything else that rules read.
        Mark tests with `traffic="probe"`, so that they never count as evidence about real use.
        """
        return Conversation(self, id, principal, context, attrs, traffic, self._hear)

    def run(
        self,
        id: str | None = None,
        *,
        principal: str | None = None,
        context: str | None = None,
        attrs: Mapping[str, object] | None = None,
        traffic: Traffic = "natural",
        input: Sequence[Message] = (),
        models: Mapping[str, object] | None = None,
    ) -> Run:
        """A run in the conversation `id`, or in a new one. Inside a guarded tool it joins that call's conversation.

        `input` is the history as the caller handed it in. `models` holds the models that successions name, each as
        the provider's id or a framework's object. The rest is as for `conversation`.
        """
        if outer := enclosing():
            chat = outer.chat
            id, principal, context, attrs, traffic = chat.id, chat.principal, chat.context, chat.attrs, chat.traffic
        joined = Conversation(self, new_stamp() if id is None else id, principal, context, attrs, traffic, self._hear)
        return Run(joined, input, self.router(models) if models else None)

    def router(self, models: Mapping[str, object]) -> Routing:
        """The router between these models, made once. Raises UsageError if they do not fit the successions."""
        ids = tuple((name, model_id(model)) for name, model in models.items())
        return self._routers.get(ids) or self._routers.setdefault(ids, self.successions.router(dict(ids)))

    @cached_property
    def _routers(self) -> dict[tuple[tuple[str, str], ...], Routing]:
        return {}

    @cached_property
    def successions(self) -> Successions:
        """Routing between models, and operators' control of it."""
        from grbl_runtime.succession import Successions

        return Successions(self, self.evaluators)

    def close(self) -> None:
        """Finish background work, flush telemetry and close the ledger."""
        try:
            if "successions" in vars(self):
                self.successions.close()
            self.approvals.close()
            if self._sealer:
                self._sealer.close()
        finally:
            forget(self.ledger)
            stop_watching(self.ledger)
            self.telemetry.close()
            self.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Frameworks copy their configuration; there is still one ledger.

    def _hear(self, chat: Conversation, event: Event) -> None:
        """Pass what happened in the core on to the parts above it."""
        routed = bool(self.policy.last_read.successions)
        match event:
            case Refused(decision) if decision.verdict == "ask":
                self.approvals.changed()
            case Refused(decision) if decision.verdict == "deny" and routed:
                self.successions.denied(chat, decision)
            case Scored(score, evaluator):
                if routed:
                    self.successions.outcome(chat, score, evaluator)
                chat.memory.settle(score)
