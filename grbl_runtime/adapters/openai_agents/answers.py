"""Answer rules, on a model's message and on the output of a `tool_use_behavior` function."""

from __future__ import annotations

import asyncio
import json
from typing import TYPE_CHECKING, Any

from agents import (
    AgentOutputSchemaBase,
    ModelBehaviorError,
    ModelRefusalError,
    RunContextWrapper,
    ToolsToFinalOutputResult,
)
from openai.types.responses import ResponseOutputRefusal, ResponseOutputText

from grbl_runtime.adapters.common.answers import Unfit, rebuilt
from grbl_runtime.adapters.common.texts import as_text
from grbl_runtime.adapters.openai_agents.items import parsed, split
from grbl_runtime.adapters.openai_agents.natives import awaited
from grbl_runtime.adapters.openai_agents.runs import active
from grbl_runtime.values import Json, Verdict

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation

_MISFIT = "This answer was withheld: it no longer fits its type after redaction."


def screened(chat: Conversation, output: list[Any], schema: AgentOutputSchemaBase | None, screens: bool) -> list[Any]:
    """A reply as the caller may see it. A provider may cut a text anywhere, so its pieces are judged together."""
    places = [n for n, item in enumerate(output) if getattr(item, "type", None) == "message"]
    output, last = list(output), output[places[-1]]
    if schema and not schema.is_plain_text() and not _refuses(last) and split(last.content)[0]:
        output[places.pop()] = _structured(chat, last, schema, screens)
        places = places if screens else []
    text = "".join(split(output[n].content, "")[0] for n in places)
    if text and (shown := chat.answer(text)) is not text:
        for n in places:
            output[n] = _saying(output[n], shown if n == places[-1] else "", _refuses(output[n]))
    return output


def _structured(chat: Conversation, message: Any, schema: AgentOutputSchemaBase, screens: bool) -> Any:
    """An answer that cannot be shown in its type becomes a refusal."""
    text = split(message.content, "")[0]
    value = parsed(text)
    # The SDK asks for a list or a number as {"response": ...}.
    wrapped = getattr(schema, "_is_wrapped", False) and isinstance(value, dict) and value.keys() == {"response"}
    value = value["response"] if wrapped else value
    shown, decision = chat.screen(value)
    if decision.verdict is Verdict.DENY:
        return _saying(message, shown, True)
    # Written afresh even if no rule acted: text with a key twice holds more than the value that was checked.
    checked = json.dumps({"response": shown} if wrapped else shown, ensure_ascii=False)
    if shown is value:
        return _saying(message, checked, False) if screens and value is not text else message
    try:
        schema.validate_json(checked)
    except ModelBehaviorError:
        return _saying(message, _MISFIT, True)
    return _saying(message, checked, False)


class CheckedBehaviour:
    """A `tool_use_behavior` function whose final output is an answer like any other."""

    def __init__(self, behaviour: Any) -> None:
        self._behaviour = behaviour

    async def __call__(self, context: RunContextWrapper[Any], results: list[Any]) -> Any:
        verdict = await awaited(self._behaviour(context, results))
        run = active()
        if not (run and run.checks_answers and getattr(verdict, "is_final_output", False)):
            return verdict
        plain_text = run.agent.output_type in (None, str)
        output = str(verdict.final_output) if plain_text else verdict.final_output
        shown, decision = await asyncio.to_thread(run.chat.screen, output)
        if shown is output:
            return verdict
        if decision.verdict is Verdict.DENY and not plain_text:
            raise ModelRefusalError(shown)
        try:
            return ToolsToFinalOutputResult(True, rebuilt(output, shown))
        except Unfit:
            raise ModelRefusalError(_MISFIT) from None


def _refuses(message: Any) -> bool:
    return any(part.type == "refusal" for part in message.content)


def _saying(message: Any, shown: Json, refusal: bool) -> Any:
    """Annotations and log probabilities go too, since they may spell out what was removed."""
    text = as_text(shown)
    if refusal:
        return message.model_copy(update={"content": [ResponseOutputRefusal(type="refusal", refusal=text)]})
    return message.model_copy(update={"content": [ResponseOutputText(type="output_text", text=text, annotations=[])]})
