"""Answer rules, on a model's message and on the output of a `tool_use_behavior` function."""

import json
from collections.abc import Sequence
from typing import Any

from agents import (
    AgentOutputSchemaBase,
    ModelBehaviorError,
    ModelRefusalError,
    RunContextWrapper,
    ToolsToFinalOutputResult,
)
from openai.types.responses import ResponseOutputRefusal, ResponseOutputText

from grbl_runtime.adapters.common.answers import Unfit, rebuilt
from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.items import split
from grbl_runtime.adapters.openai_agents.runs import active
from grbl_runtime.adapters.openai_agents.tools import awaited
from grbl_runtime.adapters.transcripts.reader import parsed
from grbl_runtime.core.messages import as_text
from grbl_runtime.core.model_call import ModelCall
from grbl_runtime.core.screening import Status
from grbl_runtime.core.steps import Steps, arun_steps
from grbl_runtime.values import Json

_MISFIT = "This answer was withheld: it no longer fits its type after redaction."


def screened(
    call: ModelCall, output: list[Any], schema: AgentOutputSchemaBase | None, hosted: Sequence[Json]
) -> Steps[list[Any]]:
    """A reply as the caller may see it. A provider may cut a text anywhere, so its pieces are judged together."""
    places = [n for n, item in enumerate(output) if getattr(item, "type", None) == "message"]
    output, last = list(output), output[places[-1]]
    if schema and not schema.is_plain_text() and not _refuses(last) and split(last.content)[0]:
        output[places.pop()] = yield from _structured(call, last, schema, hosted)
        places = places if call.must_buffer else []
    text = "".join(split(output[n].content, "")[0] for n in places)
    if text and (shown := (yield from call.screen(text, hosted))).status is not Status.UNCHANGED:
        for n in places:
            output[n] = _saying(output[n], shown.value if n == places[-1] else "", _refuses(output[n]))
    return output


def _structured(call: ModelCall, message: Any, schema: AgentOutputSchemaBase, hosted: Sequence[Json]) -> Steps[Any]:
    """An answer that cannot be shown in its type becomes a refusal."""
    value = parsed(text := split(message.content, "")[0])
    wrapped = internals.wraps_output(schema) and isinstance(value, dict) and value.keys() == {"response"}
    shown = yield from call.screen(value["response"] if wrapped else value, hosted)
    if shown.status is Status.WITHHELD:
        return _saying(message, shown.value, True)
    # Written afresh even if no rule acted: text with a key twice holds more than the value that was checked.
    checked = json.dumps({"response": shown.value} if wrapped else shown.value, ensure_ascii=False)
    if shown.status is Status.UNCHANGED:
        return _saying(message, checked, False) if call.must_buffer and value is not text else message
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
        if not (run and getattr(verdict, "is_final_output", False) and await arun_steps(run.core.checks_answers())):
            return verdict
        plain_text = run.agent.output_type in (None, str)
        output = str(verdict.final_output) if plain_text else verdict.final_output
        shown = await arun_steps(run.core.answer(output))
        if shown.status is Status.UNCHANGED:
            return verdict
        if shown.status is Status.WITHHELD and not plain_text:
            raise ModelRefusalError(shown.value)
        try:
            return ToolsToFinalOutputResult(True, rebuilt(output, shown.value))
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
