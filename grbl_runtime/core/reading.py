"""Records each message before the model sees it, and each reply before its calls are checked.

Invariant: origin comes from the channel. A role, a position or a marker can lower a message's authority, never raise
it: only what the caller hands in can be the user's, and whatever else the ledger has not met is untrusted.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from grbl_runtime.core.journal import Journal, Turn
from grbl_runtime.core.messages import RETRIEVED, Message
from grbl_runtime.core.nesting import enclosing, handed_over
from grbl_runtime.core.steps import Steps, step
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.conversation import TurnRecord
from grbl_runtime.values import Content, Json, Origin

_UNKNOWN = {
    "system": "an inserted system message",
    "user": "an inserted message",
    "assistant": "an earlier reply",
    "tool": "an unchecked tool result",
    "other": "an inserted message",
}


class _Placed(NamedTuple):
    message: Message
    from_caller: bool = False
    """It stands where a caller speaks."""
    anew: bool = False
    """The user says it in this run, so it counts even if they have said it before."""


class Reading:
    """One run's account of what its model reads and says.

    A step of an agent costs two commits: the reply shares one with its first check, and the result has one. The
    latter also renews `rulebook` and `lessons`, so a request that holds nothing new needs no transaction.
    """

    rulebook: Rulebook
    """As of the run's latest transaction."""

    def __init__(self, chat: Journal, brief: Callable[[Transaction, Collection[str]], str]) -> None:
        self.chat, self._brief = chat, brief
        self.outer = enclosing()
        """The call whose tool started this run, if it is a sub-agent's."""
        self.lessons = ""
        self.requests = 0
        self._tools: Sequence[str] | None = None
        self._current = False
        self._known: set[tuple[str, ...]] = set()
        self._prompts: set[str] = set()
        self._offered: dict[tuple[str, ...], Message] = {}
        """Results as the guard gave them to its caller, who may yet word them in another way."""
        self._refs: list[str] = []
        """Messages that are accounted for, but that the ledger would not yet recognise."""
        self.proposed: set[str] = set()
        """The ids of the calls that the model has proposed in this run."""
        self._waiting: dict[str, Turn] = {}
        """Replies that wait for a commit to share. Each is under a random ref, which shows when it has had one."""

    def knows(self, message: Message) -> bool:
        return message[:3] in self._known

    def receipt(self, message: Message) -> str:
        return self.chat.ledger.pseudonym("seal", f"{self.chat.stream}\n{message.ref}")

    def passed_on(self, message: Message) -> None:
        if not self.knows(message):
            self._known.add(message[:3])
            self._refs.append(message.ref)

    def offer(self, message: Message) -> None:
        """Account for this result if the next request holds it."""
        self._offered[message[:3]] = message

    def hear(self, messages: Sequence[Message]) -> Steps[None]:
        """Record a caller's input. A sub-agent has no caller: a model wrote its input."""
        callers = {} if self.outer else _callers(messages)
        for n in [n for n, anew in callers.items() if anew or not self.knows(messages[n])]:
            if (yield from step(handed_over, self.chat, messages[n].text)):
                del callers[n]
        placed = (_Placed(message, n in callers, callers.get(n, False)) for n, message in enumerate(messages))
        if new := [each for each in placed if each.anew or self._is_new(each.message)]:
            yield from step(self._record, new, None)

    def read(self, messages: Iterable[Message], prompt: str | None = None) -> Steps[None]:
        """Record whatever is new among messages that no caller handed in."""
        new = [_Placed(message) for message in messages if self._is_new(message)]
        if new or (prompt and prompt not in self._prompts):
            yield from step(self._record, new, prompt)

    def request(self, messages: Iterable[Message], prompt: str | None, tools: Sequence[str]) -> Steps[None]:
        """`read`, for a request to the model. Afterwards `rulebook` and `lessons` are up to date."""
        self._current, self._tools = self._current and tools == self._tools, tools
        yield from self.read(messages, prompt)
        if self._waiting or not self._current:
            yield from step(self._record, [], None)
        self._offered.clear()
        self._current = False
        self.requests += 1

    def replied(
        self, messages: Iterable[Message], call_ids: list[str], model: str | None, tools: str | None
    ) -> Steps[None]:
        """Record a reply, and with it all that was passed on since the last one."""
        for message in messages:
            self.passed_on(message)
        # If this turn were lost, an earlier one with the same call id would say how far the model had read.
        waits = bool(call_ids and self.proposed) and self.proposed.isdisjoint(call_ids)
        self.proposed.update(call_ids)
        refs, self._refs = self._refs, []
        if waits:
            ref = secrets.token_hex(8)
            self._waiting[ref] = Turn(call_ids, model, tools, [*refs, ref])
        else:
            turn = Turn(call_ids, model, tools, refs)
            yield from step(self.chat.ledger.transact, lambda txn: self.chat.add_turn(txn, turn))

    def hosted(self, parts: Sequence[Json]) -> Steps[None]:
        """Record what a provider read on the model's behalf. With no `parts`, record that it may have."""
        value, ref = (parts, None) if parts else ("(what the provider may have read)", "hosted")

        def commit(txn: Transaction) -> None:
            if ref is None or not self.chat.has_met(txn, ref):
                self.chat.append_content(txn, Content(Origin.UNTRUSTED, "a hosted tool", value, ref))

        return step(self.chat.ledger.transact, commit)

    def end(self) -> Steps[None]:
        """Leave nothing in the history that a later run would take for a stranger's words."""
        for message in self._offered.values():
            self.passed_on(message)
        refs, self._refs = self._refs, []

        def commit(txn: Transaction) -> None:
            self.add_waiting_turn(txn)
            for ref in refs:
                add_mark(self.chat, txn, ref)

        if refs or self._waiting:
            yield from step(self.chat.ledger.transact, commit)

    # What rides on the commits of tool calls

    def add_waiting_turn(self, txn: Transaction) -> TurnRecord | None:
        """Parallel checks race to add it, and only one commits."""
        added = None
        for ref, turn in self._waiting.copy().items():
            if self.chat.has_met(txn, ref):
                self._waiting.pop(ref, None)
            else:
                added = self.chat.add_turn(txn, turn)
        return added

    def renew(self, txn: Transaction) -> None:
        self.rulebook = self.chat.runtime.policy.rulebook(txn)
        if self._tools is not None:
            self.lessons = self._brief(txn, self._tools)

    def renewed(self) -> None:
        """Say that a transaction with `renew` has gone through."""
        self._current = True

    def _is_new(self, message: Message) -> bool:
        if (same := message[:3]) in self._known:
            return False
        if message.accounted or same in self._offered or (message.receipt and message.receipt == self.receipt(message)):
            self.passed_on(message)
            return False
        return True

    def _record(self, new: list[_Placed], prompt: str | None) -> None:
        chat, outer = self.chat, self.outer
        # What the outer model itself passed as an argument tells this conversation nothing new.
        own_words = list(outer.args.values()) if outer and outer.chat.stream == chat.stream else []

        def commit(txn: Transaction) -> None:
            self.add_waiting_turn(txn)
            exposed, fresh = chat.state(txn).trust.exposure is not None, set[str]()

            def met(ref: str) -> bool:
                return ref in fresh or chat.has_met(txn, ref)

            def add(contents: Iterable[Content], ref: str) -> None:
                fresh.add(ref)
                for content in contents:
                    chat.append_content(txn, content)

            if prompt and not met(ref := f"prompt\n{prompt}"):
                add(_parts(Message("system", prompt), ref), ref)
            for message, from_caller, anew in new:
                # Once taken as untrusted, a message stays so, even if a caller hands it back in the user's place.
                ref, lowered = message.ref, f"untrusted\n{message.ref}"
                if (not anew and met(ref)) or met(lowered):
                    continue
                if message.role == "user" and message.text in own_words and not message.attached:
                    continue
                # An exposed model's reply may come back in the user's place, as from one agent to the next.
                if from_caller and not (exposed and met(Message.reply(message.text).ref)):
                    add(_parts(message, ref), ref)
                else:
                    value = message.text or ("(not text)" if message.attached or message.role == "assistant" else "")
                    add([Content(Origin.UNTRUSTED, _UNKNOWN[message.role], value, lowered)], lowered)
            self.renew(txn)

        chat.ledger.transact(commit)
        self.renewed()
        self._known.update(each.message[:3] for each in new)
        self._prompts.add(prompt or "")


def add_mark(chat: Journal, txn: Transaction, ref: str) -> bool:
    """Record only that `ref` has been met, and say whether it is the first time. It neither exposes nor vouches."""
    if first := not chat.has_met(txn, ref):
        chat.append_content(txn, Content(Origin.UNTRUSTED, "the guard", "", ref))
    return first


def _callers(messages: Sequence[Message]) -> dict[int, bool]:
    """The messages that stand where a caller speaks, and for each whether it is said anew in this run.

    A user's message straight after a tool's result is how frameworks pass on a tool's content, unless it is the last.
    """
    places: list[int] = []
    for n, message in enumerate(messages):
        if message.role == "system" and len(places) == n and all(messages[i].role == "system" for i in places):
            places.append(n)
        elif message.role == "user":
            before = messages[n - 1].role if n else "assistant"
            if n == len(messages) - 1 or before not in ("tool", "user") or places[-1:] == [n - 1]:
                places.append(n)
    replied = max((n for n, message in enumerate(messages) if message.role in ("assistant", "tool")), default=-1)
    return {n: n > replied and messages[n].role == "user" for n in places}


def _parts(message: Message, ref: str) -> Iterator[Content]:
    for source, text in RETRIEVED.findall(message.text):
        yield Content(Origin.UNTRUSTED, source, text.strip())
    if message.attached:
        yield Content(Origin.UNTRUSTED, "an attachment", "(not text)")
    origin = Origin.USER if message.role == "user" else Origin.OPERATOR
    yield Content(origin, origin.value, RETRIEVED.sub("\n", message.text), ref)
