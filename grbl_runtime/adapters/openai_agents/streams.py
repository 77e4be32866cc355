"""A streamed reply. Without an answer rule its events pass as they come.

Invariant: under an answer rule, an event passes early only if it is known to carry none of a message's text. The
messages follow whole, made from what was checked.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, nullcontext
from typing import Any, get_args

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
    """The events that would have brought the message, had each of its parts come in one piece."""

    def event(kind: Any, **fields: Any) -> Any:
        [name] = get_args(kind.model_fields["type"].annotation)
        return kind.model_construct(type=name, output_index=index, sequence_number=number, **fields)

    empty = message.model_copy(update={"content": [], "status": "in_progress"})
    yield event(responses.ResponseOutputItemAddedEvent, item=empty)
    for n, part in enumerate(message.content):
        at, field = {"item_id": message.id, "content_index": n}, "refusal" if part.type == "refusal" else "text"
        yield event(responses.ResponseContentPartAddedEvent, part=part.model_copy(update={field: ""}), **at)
        if part.type == "refusal":
            yield event(responses.ResponseRefusalDeltaEvent, delta=part.refusal, **at)
            yield event(responses.ResponseRefusalDoneEvent, refusal=part.refusal, **at)
        else:
            yield event(responses.ResponseTextDeltaEvent, delta=part.text, logprobs=[], **at)
            yield event(responses.ResponseTextDoneEvent, text=part.text, logprobs=[], **at)
        yield event(responses.ResponseContentPartDoneEvent, part=part, **at)
    yield event(responses.ResponseOutputItemDoneEvent, item=message)
