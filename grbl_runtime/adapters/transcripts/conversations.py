"""Finds the conversations among a file's values: lists of messages, and objects that hold one."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from grbl_runtime.adapters.transcripts import anthropic, langchain, openai_chat, openai_responses
from grbl_runtime.adapters.transcripts.reader import Kinds, Reader, refuse_unread_calls
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.base import Time
from grbl_runtime.learning.transcript import Transcript
from grbl_runtime.values import Json

KINDS: Kinds = {**openai_chat.KINDS, **openai_responses.KINDS, **anthropic.KINDS, **langchain.KINDS}
"""One history often mixes formats: LangChain's messages, for one, keep each provider's own blocks."""

_HISTORIES = ("messages", "input", "output", "items", "choices")


class _Record(BaseModel):
    """What may stand beside a conversation's messages."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    id: str | None = Field(None, validation_alias=AliasChoices("id", "conversation_id", "thread_id"), max_length=500)
    outcome: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, validation_alias=AliasChoices("reward", "outcome")
    )
    principal: str | None = None
    context: str | None = None
    attrs: dict[str, Any] | None = None
    at: Annotated[Time, Field(ge=datetime(1970, 1, 2, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))] | None = None


def conversations(values: Iterable[tuple[int, Json]], path: str) -> Iterator[Transcript]:
    """The conversations in a file, given each of its values and the line on which it starts. Raises UsageError."""
    entries = []
    for line, value in values:
        if isinstance(value, list) and value and not _is_message(value[0]):
            entries += [(f"{path}:{line}[{n}]", item) for n, item in enumerate(value)]
        else:
            entries.append((f"{path}:{line}", value))
    if entries and _is_message(entries[0][1]):
        entries = [(path, [message for _, message in entries])]
    transcripts = [_transcript(entry, place) for place, entry in entries]
    if not any(transcript.events for transcript in transcripts):
        raise UsageError(f"{path}: the file holds no conversation.")
    yield from transcripts


def _is_message(value: Json) -> bool:
    return (
        isinstance(value, dict) and bool(value.keys() & {"role", "type"}) and not value.keys() & {"messages", "items"}
    )


def _transcript(entry: Json, place: str) -> Transcript:
    entry = {"messages": entry} if isinstance(entry, list) else entry
    if not isinstance(entry, dict) or not entry.keys() & _HISTORIES:
        raise UsageError(f'{place}: expected a list of messages, or an object that has one under "messages".')
    fields = dict(entry)
    prompts, messages = _take_prompts(fields), _take_messages(fields, place)
    try:
        refuse_unread_calls(fields, ("attrs", "function_call"))
        record = _Record.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(f'{place}: "{fault["loc"][0]}": {fault["msg"].removeprefix("Value error, ")}.') from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{place}: {error}.") from None

    reader = Reader(KINDS)
    for number, message in enumerate(prompts + messages, 1 - len(prompts)):
        with reader.at(place, f"message {number}"):
            reader.read(message)
    return Transcript(
        record.id or Path(place).name,
        tuple(reader.events),
        record.outcome,
        record.principal,
        record.context,
        record.attrs or {},
        record.at,
        record.model_extra or {},
    )


def _take_prompts(fields: dict[str, Json]) -> list[Json]:
    """Remove Anthropic's `system` and OpenAI's `instructions`, which may be a list of messages, from the fields."""
    system, instructions = fields.pop("system", None), fields.pop("instructions", None)
    if isinstance(instructions, list):
        return instructions
    return [{"role": "system", "content": prompt} for prompt in (system, instructions) if prompt]


def _take_messages(fields: dict[str, Json], place: str) -> list[Json]:
    """Remove a record's messages from its fields, under whichever keys its provider puts them."""
    messages: list[Json] = []
    for key in ["messages", "choices"] if "messages" in fields else _HISTORIES:
        part = fields.pop(key, None) or []
        if isinstance(part, str) and key in ("input", "output"):
            part = [{"role": "user" if key == "input" else "assistant", "content": part}]
        if not isinstance(part, list):
            raise UsageError(f'{place}: "{key}" must be a list of messages.')
        if key == "choices":
            part = [choice.get("message", choice) for choice in part[:1] if isinstance(choice, dict)]
        messages += part
    return messages
