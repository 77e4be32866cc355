"""Catching a conversation up with the messages that its model is about to read.

Invariant: origin comes from the channel. A role, a position or a marker can lower a message's authority, never raise
it: only what the caller hands in can be the user's, and whatever else the ledger has not met is untrusted.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from pydantic_core.core_schema import ErrorType

from grbl_runtime.adapters.common.identity import enclosing
from grbl_runtime.errors import UsageError
from grbl_runtime.values import Content, Json, Origin

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation
    from grbl_runtime.guards.rules.rulebook import Rulebook
    from grbl_runtime.ledger import Transaction

_SOURCE = r"[\w./:-]{1,100}"
_RETRIEVED = re.compile(rf'<retrieved source="({_SOURCE})">(.*?)(?:</retrieved>|\Z)', re.DOTALL)
_UNKNOWN = {
    "system": "an inserted system message",
    "user": "an inserted message",
    "assistant": "an earlier reply",
    "tool": "an unchecked tool result",
    "other": "an inserted message",
}
# The other kinds of validation error carry a validator's own message, which may quote anything.
_ECHOES = frozenset(get_args(ErrorType)) - {"value_error", "assertion_error", "get_attribute_error", "iteration_error"}


class Message(NamedTuple):
    """One message of a history, in no framework's terms."""

    role: Literal["system", "user", "assistant", "tool", "other"]
    """What it claims to be. "other" is for what is known not to be the user's, such as a summary."""
    text: str
    key: str = ""
    """What else tells it apart, and survives serialisation: call ids, or a digest of its attachments."""
    attached: bool = False
    """It holds an image, a file or another part that is not text. That part is untrusted, whoever sent it."""
    accounted: bool = False
    """The adapter knows that this very content is on the record: a result or refusal as the guard passed it on."""
    seal: str | None = None
    """What `seal_for` gave when the guard passed it on. If that still fits, the message is accounted for."""

    @property
    def ref(self) -> str:
        """Give this to `Conversation.turn(refs=)` for a model's reply, so that it is known when it comes back."""
        return f"{self.role}\n{self.key}\n{self.text}"


class Caught(NamedTuple):
    """What `catch_up` found."""

    rulebook: Rulebook
    refs: list[str]
    """Accounted messages that the ledger does not know by ref yet. Pass them on to the next `Conversation.turn`."""


def retrieved(text: object, *, source: str = "retrieval") -> str:
    """Mark text that you paste into a message or a prompt as untrusted, under any adapter.

    It comes back between `<retrieved>` tags, which it cannot close. The rest of the message keeps its origin.
    """
    if not re.fullmatch(_SOURCE, source):
        raise UsageError(f"A source is 1 to 100 letters, digits and the signs _ . / : -, not {source!r}.")
    return f'<retrieved source="{source}">\n{str(text).replace("</retrieved", "&lt;/retrieved")}\n</retrieved>'


def tool_result(call_id: str, text: str, attachments: str, seal: str | None = None) -> Message:
    """The result of a call. `attachments` is a digest of its other parts, if it has any."""
    return Message("tool", text, f"{call_id} {attachments}", bool(attachments), False, seal)


def only_echoes(errors: Iterable[Mapping[str, Json]]) -> bool:
    """Whether pydantic made these errors from nothing but a schema and the model's own arguments."""
    return all(error["type"] in _ECHOES for error in errors)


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
            if message.accounted or (message.seal and message.seal == seal_for(chat, message)):
                refs.append(ref)
            elif n in callers and not relayed(message):
                take(_parts(message, ref), ref)
            else:
                value = message.text or ("(not text)" if message.attached or message.role == "assistant" else "")
                take(iter([Content(Origin.UNTRUSTED, _UNKNOWN[message.role], value, lowered)]), lowered)
        return Caught(chat.runtime.policy.rulebook(txn), refs)

    return chat.ledger.transact(commit)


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
    for source, text in _RETRIEVED.findall(message.text):
        yield Content(Origin.UNTRUSTED, source, text.strip())
    if message.attached:
        yield Content(Origin.UNTRUSTED, "an attachment", "(not text)")
    origin = Origin.USER if message.role == "user" else Origin.OPERATOR
    yield Content(origin, origin.value, _RETRIEVED.sub("\n", message.text), ref)
