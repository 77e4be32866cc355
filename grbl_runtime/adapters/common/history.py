"""Catching a conversation up with the messages that its model is about to read.

Invariant: origin comes from the channel. A role, a position or a marker can lower a message's authority, never raise
it: only what the caller hands in can be the user's, and whatever else the ledger has not met is untrusted.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from grbl_runtime.adapters.common.identity import enclosing
from grbl_runtime.adapters.common.validation import only_echoes as only_echoes
from grbl_runtime.core.messages import Message as Message
from grbl_runtime.core.messages import retrieved as retrieved
from grbl_runtime.core.reading import _UNKNOWN, _callers, _parts
from grbl_runtime.values import Content, Json, Origin

if TYPE_CHECKING:
    from grbl_runtime.guards.rules.rulebook import Rulebook
    from grbl_runtime.ledger import Transaction
    from grbl_runtime.runtime import Conversation


class Caught(NamedTuple):
    """What `catch_up` found."""

    rulebook: Rulebook
    refs: list[str]
    """Accounted messages that the ledger does not know by ref yet. Pass them on to the next `Conversation.turn`."""


tool_result = Message.result


def marks(refs: Iterable[str]) -> list[Content]:
    """Records that only say "this has been met". They are empty, so they neither expose nor vouch."""
    return [Content(Origin.UNTRUSTED, "the guard", "", ref) for ref in refs]


def saw_hosted(chat: Conversation, shown: Sequence[Json]) -> None:
    """Record what a reply shows of a hosted tool. Not every provider shows that it used one, so an offer counts too."""
    unseen = ("(what the provider may have read)", "hosted")
    chat.record_content([Content(Origin.UNTRUSTED, "a hosted tool", *((shown, None) if shown else unseen))])


def seal_for(chat: Conversation, message: Message) -> str:
    """A mark for a result that is on the record. Unlike a record it costs no transaction, and any change voids it."""
    return chat.ledger.pseudonym("seal", f"{chat.stream}\n{message.ref}")


def catch_up(
    chat: Conversation, messages: Sequence[Message], *, from_caller: bool = False, prompt: str | None = None
) -> Caught:
    """Record, in one transaction, the system `prompt` and every message that the conversation has not met.

    Call it once a run `from_caller`, with the input as the caller gave it, and before each model request without.
    A sub-agent has no caller: its input is untrusted, except for what the outer model itself passed as an argument.
    """
    outer = enclosing()
    own_words = [value for value in outer.args.values() if isinstance(value, str)] if outer else []
    if outer and outer.chat.stream != chat.stream:
        own_words = []  # This conversation does not know what that model had seen.
    callers = _callers(messages) if from_caller and not outer else {}

    def commit(txn: Transaction) -> Caught:
        fresh: set[str] = set()
        state = chat.state(txn)
        refs, known, recognised = [], state.refs, state.recognised

        def met(ref: str) -> bool:
            return chat.ledger.pseudonym("ref", ref) in known or ref in fresh

        def take(contents: Iterator[Content], ref: str) -> None:
            fresh.add(ref)
            for content in contents:
                chat.append_content(txn, content)

        def relayed(message: Message) -> bool:
            """Whether an exposed model's reply has come back in the user's place, as from one agent to the next."""
            return state.trust.exposure is not None and met(Message("assistant", message.text).ref)

        if prompt and not met(ref := f"prompt\n{prompt}"):
            take(_parts(Message("system", prompt), ref), ref)
        for n, message in enumerate(messages):
            if not callers.get(n):
                if (same := message[:3]) in recognised:
                    continue
                if chat.ledger.pseudonym("ref", message.ref) in known:
                    recognised.add(same)
                    continue
                if message.ref in fresh:
                    continue
            ref = message.ref
            # Once taken as untrusted, a message stays so, even if a caller hands it back in the user's place.
            lowered = f"untrusted\n{ref}"
            if met(lowered) or (message.role == "user" and message.text in own_words and not message.attached):
                continue
            if message.accounted or (message.receipt and message.receipt == seal_for(chat, message)):
                refs.append(ref)
            elif n in callers and not relayed(message):
                take(_parts(message, ref), ref)
            else:
                value = message.text or ("(not text)" if message.attached or message.role == "assistant" else "")
                take(iter([Content(Origin.UNTRUSTED, _UNKNOWN[message.role], value, lowered)]), lowered)
        return Caught(chat.runtime.policy.rulebook(txn), refs)

    return chat.ledger.transact(commit)
