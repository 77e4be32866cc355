"""One conversation's stream in the ledger: whom it is about, and how records are added to it."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, Self, TypeVar

from grbl_runtime.core.events import Event
from grbl_runtime.core.runtime import BaseRuntime
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.inputs import Unreadable, exact, readable
from grbl_runtime.guards.judging import CHANNELS, label_content
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.ledger import Ledger, Record, Sandbox, Transaction
from grbl_runtime.records.conversation import ContentRecord, OpenedRecord, Traffic, TurnRecord
from grbl_runtime.telemetry import SILENT, Telemetry
from grbl_runtime.values import Content, Json, Origin

R = TypeVar("R", bound=Record)

MAX_NAME = 200
_PROVIDERS_ID = re.compile(r"[A-Za-z0-9_.:-]{0,100}")


class Turn(NamedTuple):
    """A reply of the model, as the record needs it."""

    call_ids: Sequence[str]
    model: str | None
    tools: str | None
    """Any text that changes when the tool definitions do."""
    refs: Sequence[str] = ()
    """Names by which the reply, and whatever else is already on the record, are recognised when they come back."""


class Journal:
    """What the runtime's own parts know of a conversation. Its methods work inside the caller's transaction."""

    def __init__(
        self,
        runtime: BaseRuntime,
        id: str,
        principal: str | None,
        context: str | None,
        attrs: Mapping[str, object] | None,
        traffic: Traffic,
        listener: Callable[[Any, Event], None] | None = None,
    ) -> None:
        self.runtime, self._listener = runtime, listener
        self.ledger: Ledger = runtime.ledger
        self.telemetry: Telemetry = runtime.telemetry
        self.id = label("A conversation's id", id, 1000)
        self.principal: str | None = None if principal is None else label("A principal", principal, 1000)
        self.context: str | None = None if context is None else label("A context", context, MAX_NAME)
        try:
            self.attrs: dict[str, Json] = exact(dict(attrs)) if attrs else {}
        except Unreadable as error:
            raise UsageError(f"`attrs` {error}.") from None
        if traffic not in ("natural", "probe", "imported"):
            raise UsageError("`traffic` must be natural, probe or imported.")
        self.traffic = traffic
        self.stream: str = f"{runtime.name}/conversation/{self.ledger.pseudonym('conversation', self.id)}"
        self.identity: dict[str, Json] = {} if self.context is None else {"context": self.context}
        """The facts that say whom a record is about."""
        who: dict[str, Json] = {"attrs": self.attrs} if self.attrs else {}
        if self.principal is not None:
            self.identity["principal"] = self.ledger.pseudonym("principal", self.principal)
            who["principal"] = self.principal
        self.details = b"," + masked(self.ledger, who)[1][1:-1] if who else b""
        """The same for a payload: members to splice into its JSON object."""
        self.office: dict[str, Json] = {}
        """Set by a succession: the `model`, `office` and `probability` that the next turns are served under."""

    def tell(self, event: Event) -> None:
        """Pass on an event, once its record is committed."""
        if self._listener:
            self._listener(self, event)

    def fork(self) -> Self:
        """This conversation as it stands now, in a sandbox: it decides the same, and keeps and sends nothing."""
        fork = copy(self)
        fork.ledger, fork.telemetry, fork.office, fork._listener = Sandbox(self.ledger), SILENT, {}, None
        return fork

    def call_key(self, call_id: object) -> str:
        """A call id as records hold it. They keep it for ever, so only one that looks like a provider's is readable."""
        text = str(call_id)
        return text if _PROVIDERS_ID.fullmatch(text) else self.ledger.pseudonym("call", text)

    def has_met(self, txn: Transaction, ref: str) -> bool:
        """Whether content or a model's reply was recorded under this `ref`."""
        return self.ledger.pseudonym("ref", ref) in txn.read(ConversationState, self.stream).refs

    def book_and_state(self, txn: Transaction) -> tuple[Rulebook, ConversationState]:
        """The rules that are in force, and the conversation as they judge it."""
        book, state = self.runtime.policy.rulebook(txn), txn.read(ConversationState, self.stream)
        state.trust.under(book.constitution)
        return book, state

    def state(self, txn: Transaction) -> ConversationState:
        return self.book_and_state(txn)[1]

    def add(
        self, txn: Transaction, record: R, payload: dict[str, Json] | bytes | None = None, *, tag: str | None = None
    ) -> R:
        """`Transaction.add` on this conversation's stream."""
        state = txn.read(ConversationState, self.stream)
        # It is opened again after an erasure, so that its id is known once more.
        if OpenedRecord.kind not in state.latest and state not in txn.added:
            opening = b'{"conversation":%b%b}' % (masked(self.ledger, self.id)[1], self.details)
            txn.add(state, OpenedRecord(traffic=self.traffic, **self.identity), opening)
        return txn.add(state, record, payload, tag=tag)

    def append_content(self, txn: Transaction, content: Content, fields: Mapping[str, Json] = {}) -> ContentRecord:
        """Add a `content` record, with any further `fields`."""
        origin, source, value, ref = content
        try:
            value = readable(value, copy=False)
        except Unreadable as error:
            # The model may see it all the same, so it counts, and what was not read cannot vouch.
            origin, value = Origin.UNTRUSTED, f"(not stored: it {error})"
        source = label("A source", source)
        record = label_content(*self.book_and_state(txn), origin, source, value)
        payload = b'"value":%b' % masked(self.ledger, value)[1]
        if record.origin is Origin.UNTRUSTED and record.source not in (*CHANNELS, "application"):
            record.source = "application"  # The label may name a person or a file, so it has to be erasable.
            payload += b',"source":%b' % masked(self.ledger, source)[1]
        refs = [] if ref is None else [self.ledger.pseudonym("ref", ref)]
        return self.add(txn, record.replace(refs=refs, **self.identity, **fields), b"{%b}" % payload)

    def add_turn(self, txn: Transaction, turn: Turn) -> TurnRecord:
        """Add a model's reply, with the versions of all that produced it."""
        (book, state), pseudonym = self.book_and_state(txn), self.ledger.pseudonym
        known = {
            "model": turn.model,
            "tools": turn.tools and pseudonym("tools", turn.tools),
            **self.office,
            "prompt": state.prompt,
            "prompt_version": book.constitution.prompt_version,
            "evaluators": self.runtime.evaluators_hash,
        }
        system = {key: value for key, value in known.items() if value is not None}
        calls, refs = list(map(self.call_key, turn.call_ids)), [pseudonym("ref", ref) for ref in turn.refs]
        for abandoned in state.holds.left_behind(state.user_spoke, txn.now):
            self.add(txn, abandoned)
        record = TurnRecord(calls=calls, refs=refs, system=system)
        return self.add(txn, record, tag=None if system == state.system else "system")


def label(what: str, value: object, longest: int = MAX_NAME) -> str:
    """A name that the application chose, as text. Raises UsageError, in which `what` is its subject."""
    text = "" if value is None or isinstance(value, bool | bytes | Mapping | list) else str(value)
    if not (0 < len(text) <= longest and (text.isprintable() or ("\0" not in text and readable(text) == text))):
        raise UsageError(f"{what} must be text of 1 to {longest} characters.")
    return text
