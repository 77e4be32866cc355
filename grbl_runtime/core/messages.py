"""What passes between an agent and its model, in terms that no framework owns."""

import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal, NamedTuple, Self, TypeGuard

from pydantic_core import PydanticSerializationError, to_json

from grbl_runtime.caching import cached_property
from grbl_runtime.core.routing import Step, ToolCall
from grbl_runtime.errors import UsageError
from grbl_runtime.values import Json

_SOURCE = r"[\w./:-]{1,100}"
RETRIEVED = re.compile(rf'<retrieved source="({_SOURCE})">(.*?)(?:</retrieved>|\Z)', re.DOTALL)
_STAMP = re.compile(r"grbl-[0-9a-f]{32}")


class Message(NamedTuple):
    """One message of a history. Make a model's with `Message.reply`, and a tool's with `Message.result`."""

    role: Literal["system", "user", "assistant", "tool", "other"]
    """What it claims to be. "other" is for what is known not to be the user's, such as a summary."""
    text: str
    key: str = ""
    """What else tells it apart, and survives serialisation: call ids, or a digest of its attachments."""
    attached: bool = False
    """It holds an image, a file or another part that is not text. That part is untrusted, whoever sent it."""
    accounted: bool = False
    """The adapter knows that this very content is on the record, or only repeats the model's own words."""
    receipt: str | None = None
    """What `Run.receipt` gave when the guard passed it on. If that still fits, the message is accounted for."""
    call_id: str | None = None
    """The call that it is the result of."""

    @classmethod
    def reply(cls, text: str, call_ids: Iterable[str] = ()) -> Self:
        """What the model said, and the ids of the calls that it proposed."""
        return cls("assistant", text, " ".join(call_ids))

    @classmethod
    def result(cls, call_id: str, text: str, attachments: str = "", receipt: str | None = None) -> Self:
        """What the model is told of a call. `attachments` is a `digest` of the parts that are not text."""
        return cls("tool", text, f"{call_id} {attachments}", bool(attachments), False, receipt, call_id)

    @property
    def ref(self) -> str:
        """The name by which the ledger recognises this very message."""
        return f"{self.role}\n{self.key}\n{self.text}"


@dataclass(frozen=True)
class ToolSpec:
    """A tool as it is offered to the model."""

    name: str
    description: str = ""
    schema: Mapping[str, Json] | None = None
    hosted: bool = False
    """The model's provider runs it, so its calls cannot be checked."""

    @cached_property
    def version(self) -> str:
        """Changes when the definition does."""
        return digest([self.name, self.description, self.schema])


class Reply(NamedTuple):
    """What a model answered to one request."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    model: str | None = None
    """The provider's name for the model."""
    hosted: Sequence[Json] = ()
    """The parts that show what the provider searched or ran on the model's behalf."""
    output: str | None = None
    """A structured answer, as JSON text. It ends the turn even if it came as a call."""
    raw: Any = None
    """The provider's own object. A shadow gets it back in its later requests."""

    @property
    def step(self) -> Step:
        """The reply as a succession compares it."""
        text, calls = (self.text, self.calls) if self.output is None else (self.output, ())
        return Step(text, calls, self.input_tokens, self.output_tokens)


def retrieved(text: object, *, source: str = "retrieval") -> str:
    """Mark text that you paste into a message or a prompt as untrusted, under any adapter.

    It comes back between `<retrieved>` tags, which it cannot close. The rest of the message keeps its origin.
    """
    if not re.fullmatch(_SOURCE, source):
        raise UsageError(f"A source is 1 to 100 letters, digits and the signs _ . / : -, not {source!r}.")
    return f'<retrieved source="{source}">\n{str(text).replace("</retrieved", "&lt;/retrieved")}\n</retrieved>'


def as_text(value: Json) -> str:
    """Text as it is, nothing for None, and anything else as JSON."""
    if isinstance(value, str):
        return value
    try:
        return "" if value is None else to_json(value, fallback=str).decode()
    except PydanticSerializationError:  # A lone surrogate.
        return repr(value)


def digest(value: object) -> str:
    """What stands for the parts of a message that are not text. The order of keys makes no difference."""
    try:
        text = json.dumps(value, sort_keys=True, default=repr)
    except TypeError:  # Keys that JSON lacks, or cannot sort.
        text = ascii(value)
    return sha256(text.encode()).hexdigest()


def new_stamp() -> str:
    """An id for a conversation that its framework gives none."""
    return f"grbl-{secrets.token_hex(16)}"


def is_stamp(value: object) -> TypeGuard[str]:
    """Messages may come from a client, so only an id that cannot be guessed is taken from them."""
    return isinstance(value, str) and _STAMP.fullmatch(value) is not None
