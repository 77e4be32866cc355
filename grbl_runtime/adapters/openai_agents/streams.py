"""A streamed reply. Without an answer rule its events pass as they come.

Invariant: under an answer rule, an event passes early only if it is known to carry none of a message's text. The
messages follow whole, made from what was checked.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, nullcontext
from typing import Any

from agents import Model
from openai.types import responses

from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.requests import Request

_TEXTLESS = tuple(
    f"response.{kind}"
    for kind in (
        *("function_call_arguments", "custom_tool_call_input", "reasoning", "error"),
        *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_"),
    )
)


async def checked_stream(events: Any, request: Request, model: Model) -> AsyncGenerator[Any, None]:
    screens, done = request.call.must_buffer, []
    async with aclosing(events) if hasattr(events, "aclose") else nullcontext():
        async for event in events:
            kind = event.type
            if kind == "response.output_item.done":
                done.append(event)
            if kind == "response.completed" or (kind == "response.incomplete" and internals.is_checkpoint(event)):
                response = event.response
                output = response.output or [each.item for each in done]
                event = _with_output(event, await request.finish(output, response.usage, response.id, model))
                for n, item in enumerate(event.response.output if screens else ()):
                    if item.type == "message":
                        for each in _events_of(item, n, event.sequence_number):
                            yield each
                yield event
            elif not screens or kind == "error" or kind.startswith(_TEXTLESS):
                yield event
            elif kind.startswith("response.output_item."):
                if event.item.type != "message":
                    yield event
            elif isinstance(getattr(event, "response", None), responses.Response):
                yield _with_output(event, [item for item in event.response.output or () if item.type != "message"])


def _with_output(event: Any, output: list[Any]) -> Any:
    response = event.response.model_copy(update={"output": output})
    changed = event.model_copy(update={"response": response})
    for original, copy in ((event, changed), (event.response, response)):
        vars(copy).update({key: value for key, value in vars(original).items() if key.startswith("_")})
    return changed


def _events_of(message: Any, index: int, number: int) -> Iterator[Any]:
    item: dict[str, Any] = {"output_index": index, "sequence_number": number}
    empty = message.model_copy(update={"content": [], "status": "in_progress"})
    yield responses.ResponseOutputItemAddedEvent.model_construct(type="response.output_item.added", item=empty, **item)
    for n, part in enumerate(message.content):
        at = {**item, "item_id": message.id, "content_index": n}
        field = "refusal" if part.type == "refusal" else "text"
        added = part.model_copy(update={field: ""})
        yield responses.ResponseContentPartAddedEvent.model_construct(
            type="response.content_part.added", part=added, **at
        )
        if part.type == "refusal":
            text = part.refusal
            yield responses.ResponseRefusalDeltaEvent.model_construct(type="response.refusal.delta", delta=text, **at)
            yield responses.ResponseRefusalDoneEvent.model_construct(type="response.refusal.done", refusal=text, **at)
        else:
            text, rest = part.text, {**at, "logprobs": []}
            yield responses.ResponseTextDeltaEvent.model_construct(
                type="response.output_text.delta", delta=text, **rest
            )
            yield responses.ResponseTextDoneEvent.model_construct(type="response.output_text.done", text=text, **rest)
        yield responses.ResponseContentPartDoneEvent.model_construct(type="response.content_part.done", part=part, **at)
    yield responses.ResponseOutputItemDoneEvent.model_construct(type="response.output_item.done", item=message, **item)
