"""Applying answer rules to a reply, before any of it is streamed or kept in the history.

Text is an answer as it stands. Structured output is one only after validation, so here it is judged off the record, to
learn how much of it the history may hold. The model's own version is set aside for the output hooks.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import ValidationError
from pydantic_ai import ModelRetry
from pydantic_ai.messages import ModelResponse, ModelResponsePart, TextPart, ToolCallPart

from grbl_runtime.adapters.common.texts import as_text
from grbl_runtime.adapters.pydantic_ai.internals import Context, Structure, structure_of
from grbl_runtime.adapters.pydantic_ai.messages import parsed
from grbl_runtime.guards.inputs import readable
from grbl_runtime.values import Json, Verdict

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation


class Screened:
    """A reply, and in `response` what the caller may see of it. This commits, so async code makes it in a thread."""

    def __init__(self, chat: Conversation, ctx: Context, response: ModelResponse) -> None:
        self._chat, self._ctx = chat, ctx
        self.answer: str | None = None
        """The reply's text, if it is on the record as an answer."""
        self.originals: dict[str | None, Json] = {}
        """Structured output as the model gave it, where the history holds less. By call id, or None for text."""

        parts = [self._call(part) if isinstance(part, ToolCallPart) else part for part in response.parts]
        # A provider may cut a text anywhere, so its pieces are judged together.
        places = [n for n, part in enumerate(parts) if isinstance(part, TextPart)]
        text = "".join(part.content for part in parts if isinstance(part, TextPart))
        if text and (shown := self._text(text)) != text:
            parts[places[-1]] = TextPart(shown)
            parts = [part for n, part in enumerate(parts) if n not in places[:-1]]
        details = {key: value for key, value in (response.provider_details or {}).items() if key != "logprobs"}
        changed = parts != list(response.parts)
        self.response = replace(response, parts=parts, provider_details=details or None) if changed else response

    def _text(self, text: str) -> str:
        if (structure := structure_of(self._ctx, None)) and isinstance(parsed(text), dict):
            return as_text(self._kept(structure, text, None))
        self.answer = str(self._chat.answer(text))
        return self.answer

    def _call(self, call: ToolCallPart) -> ModelResponsePart:
        structure = structure_of(self._ctx, call.tool_name)
        return replace(call, args=self._kept(structure, call.args or {}, call.tool_call_id)) if structure else call

    def _kept(self, structure: Structure, raw: Json, key: str | None) -> Json:
        """It is written anew even if no rule acts, without what no rule has read: words around it, or a key twice."""
        value, fork = parsed(raw), self._chat.fork()
        enveloped = isinstance(value, dict) and list(value) == [structure.envelope]
        given = value[structure.envelope] if enveloped else value
        shown, on_given = fork.screen(given)
        try:
            validated = structure.validate(raw)
        except (ValidationError, ModelRetry):
            pass
        else:
            # What a rule makes of an output may turn on a default or a conversion.
            final = fork.answer(validated)
            if final is not validated or on_given.verdict is Verdict.DENY:
                shown = readable(final)
        if shown is given:
            return value
        self.originals[key] = raw
        return {structure.envelope: shown} if enveloped else shown if isinstance(shown, dict) else {"withheld": shown}
