"""The Runtime class: one agent's constitution, on a ledger."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Self

from opentelemetry import metrics, trace

from grbl_runtime.core import approvals
from grbl_runtime.core.approvals import Pending
from grbl_runtime.core.conversation import Conversation
from grbl_runtime.guards.constitution.loading import Source, load
from grbl_runtime.guards.constitution.policy import Policy, recorded_constitution
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.checkpoints import SEAL_EVERY, Sealer
from grbl_runtime.records.conversation import Traffic
from grbl_runtime.telemetry import SILENT, Telemetry
from grbl_runtime.values import Decision

if TYPE_CHECKING:
    from grbl_runtime.core.webhooks import Announcer
    from grbl_runtime.succession import Evaluator, Successions


class Runtime:
    """Guards one agent. Make one per process and share it; it is safe under threads and forks.

    `constitution` is the path of a YAML file, or the same data as a mapping. `ledger` is the path of a SQLite file,
    which is created if need be, or a postgresql:// URL. Raises ConstitutionError or LedgerError.
    """

    evaluators_hash: str | None = None
    rehearsing = False
    _sealer: Sealer | None = None
    _announcer: Announcer | None = None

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
        self._attach(written, Ledger(ledger, clock=clock))
        self.evaluators = dict(evaluators or {})
        if self.evaluators:
            self.evaluators_hash = sha256(repr(sorted(self.evaluators)).encode()).hexdigest()[:32]
        try:
            self.ledger.pseudonym("start", "")  # A missing key should stop the start, not the first call.
            if webhook := written.approvals.webhook:
                from grbl_runtime.core.webhooks import Announcer

                self._announcer = Announcer(webhook)
            self.policy.start(
                self.ledger, os.fspath(constitution) if isinstance(constitution, str | os.PathLike) else "FILE"
            )
            self.telemetry = Telemetry(self.name, tracer_provider, meter_provider)
            self._sealer = Sealer(self.ledger, self.telemetry.tracer, seal_every)
        except BaseException:
            self.ledger.close()
            raise

    @classmethod
    def attached(cls, constitution: Source | None, ledger: Ledger, *, agent: str | None = None) -> Self:
        """A runtime for operators' tools. Making one writes nothing, and it sends no telemetry.

        With no constitution, it takes the text last recorded for `agent`, or for the ledger's only agent.
        """
        runtime = cls.__new__(cls)
        runtime._attach(recorded_constitution(ledger, agent) if constitution is None else load(constitution), ledger)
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
        return Conversation(self, id, principal, context, attrs, traffic)

    def pending(self) -> list[Pending]:
        """The calls that wait for approval, oldest first."""
        return list(approvals.pending(self.ledger, self.name, self.constitution.approvals.expire))

    def approve(self, id: str, *, by: str, note: str = "") -> None:
        """Let the held call pass `check` once. Raises ApprovalError if it is not waiting, or not for this person."""
        approvals.review(self.ledger, self.name, id, "approved", by, note, self.constitution.approvals.expire)

    def reject(self, id: str, *, by: str, note: str = "") -> None:
        """Deny the held call, or withdraw an approval that is still unused. Raises ApprovalError."""
        approvals.review(self.ledger, self.name, id, "rejected", by, note, self.constitution.approvals.expire)

    @property
    def rulebook(self) -> Rulebook:
        """The constitution in force with its active repairs, as the ledger has them now."""
        return self.ledger.transact(self.policy.rulebook)

    @property
    def constitution(self) -> Constitution:
        """The text in force: the file's, under what the ledger has ratified."""
        return self.rulebook.constitution

    @cached_property
    def successions(self) -> Successions:
        """Routing between models, and operators' control of it."""
        from grbl_runtime.succession import Successions

        return Successions(self)

    def close(self) -> None:
        """Finish background work, flush telemetry and close the ledger."""
        try:
            if "successions" in vars(self):
                self.successions.close()
            if self._announcer:
                self._announcer.close()
            if self._sealer:
                self._sealer.close()
        finally:
            self.telemetry.close()
            self.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Frameworks copy their configuration; there is still one ledger.

    def _attach(self, written: Constitution, ledger: Ledger) -> None:
        self.name = written.name
        self.policy = Policy(written)
        self.ledger = ledger
        self.telemetry = SILENT
        self.evaluators = {}

    def _refused(self, chat: Conversation, decision: Decision) -> None:
        """Told after a call was held or denied, or an answer was withheld."""
        if chat.ledger is not self.ledger:
            return
        if decision.verdict == "ask" and self._announcer:
            self._announcer.announce(chat, decision)
        elif decision.verdict == "deny" and self.policy.written.successions:
            self.successions.denied(chat, decision)

    def _scored(self, chat: Conversation, score: float, evaluator: str) -> None:
        if chat.ledger is self.ledger and self.policy.written.successions:
            self.successions.outcome(chat, score, evaluator)
