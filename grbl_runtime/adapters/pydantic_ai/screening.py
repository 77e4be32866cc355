"""Applying answer rules to a reply, before any of it is streamed or kept in the history.

Text is an answer as it stands. Structured output is one only after validation, so here it is judged off the record, to
learn how much of it the history may hold. The model's own version is set aside for the output hooks.
"""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError
from pydantic_ai import ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart

from grbl_runtime.adapters.pydantic_ai.internals import Context, Structure, structure_of
from grbl_runtime.adapters.pydantic_ai.messages import parsed
from grbl_runtime.core.messages import as_text
from grbl_runtime.core.model_call import ModelCall
from grbl_runtime.core.screening import Status
from grbl_runtime.core.steps import Steps
from grbl_runtime.guards.inputs import readable
from grbl_runtime.runtime import Run
from grbl_runtime.values import Json


class Screened:
    """What answer rules made of one reply."""

    def __init__(self, run: Run, call: ModelCall, ctx: Context) -> None:
        self._run, self._call, self._ctx = run, call, ctx
        self.answer: str | None = None
        """The reply's text, if it is on the record as an answer."""
        self.originals: dict[str | None, Json] = {}
        """Structured output as the model gave it, where the history holds less. By call id, or None for text."""

    def reply(self, response: ModelResponse, hosted: Sequence[Json]) -> Steps[ModelResponse]:
        """What the caller may see of it."""
        yield from self._call.saw_hosted(hosted)
        parts = list(response.parts)
        for n, part in enumerate(parts):
            if isinstance(part, ToolCallPart) and (structure := structure_of(self._ctx, part.tool_name)):
                parts[n] = replace(part, args=(yield from self._kept(structure, part.args or {}, part.tool_call_id)))
        # A provider may cut a text anywhere, so its pieces are judged together.
        places = [n for n, part in enumerate(parts) if isinstance(part, TextPart)]
        text = "".join(part.content for part in parts if isinstance(part, TextPart))
        if text and (shown := (yield from self._text(text))) != text:
            parts[places[-1]] = TextPart(shown)
            parts = [part for n, part in enumerate(parts) if n not in places[:-1]]
        details = {key: value for key, value in (response.provider_details or {}).items() if key != "logprobs"}
        changed = parts != list(response.parts)
        return replace(response, parts=parts, provider_details=details or None) if changed else response

    def _text(self, text: str) -> Steps[str]:
        if (structure := structure_of(self._ctx, None)) and isinstance(parsed(text), dict):
            return as_text((yield from self._kept(structure, text, None)))
        self.answer = (yield from self._call.screen(text)).text
        return self.answer

    def _kept(self, structure: Structure, raw: Json, key: str | None) -> Steps[Json]:
        """It is written anew even if no rule acts, without what no rule has read: words around it, or a key twice."""
        value = parsed(raw)
        enveloped = isinstance(value, dict) and list(value) == [structure.envelope]
        given = value[structure.envelope] if enveloped else value
        shown, status, _ = yield from self._run.answer(given, record=False)
        try:
            validated = structure.validate(raw)
        except (ValidationError, ModelRetry):
            pass
        else:
            # What a rule makes of an output may turn on a default or a conversion.
            final = yield from self._run.answer(validated, record=False)
            if final.status is not Status.UNCHANGED or status is Status.WITHHELD:
                shown = readable(final.value)
        if shown is given:
            return value
        self.originals[key] = raw
        return {structure.envelope: shown} if enveloped else shown if isinstance(shown, dict) else {"withheld": shown}
