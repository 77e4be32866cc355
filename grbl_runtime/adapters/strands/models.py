"""Strands' requests and replies in the guard's terms."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from copy import copy, deepcopy
from typing import Any

from strands.event_loop.streaming import stream_messages
from strands.middleware import InvokeModelContext, ModelStopReason, TypedEvent
from strands.models import Model

from grbl_runtime.core.messages import Message, Reply, ToolSpec, as_text, digest
from grbl_runtime.core.routing import ToolCall, Variant, model_id
from grbl_runtime.core.screening import Status
from grbl_runtime.core.shadowing import Shadow, ShadowRequest
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.runtime import Run


async def ask_model(
    run: Run, models: Mapping[str, Model], context: InvokeModelContext, proceed: Any
) -> AsyncGenerator[Any]:
    """The middleware around one request."""
    blocks: Any = context.system_prompt or []
    prompt = blocks if isinstance(blocks, str) else "\n".join(block["text"] for block in blocks if "text" in block)
    tools = [ToolSpec(spec["name"], spec["description"], spec["inputSchema"]) for spec in context.tool_specs]
    hosted = [ToolSpec(name, hosted=True) for model in (context.model, *models.values()) for name in _hosted(model)]

    async def ask(shadow: ShadowRequest) -> Reply:
        history = list(shadow.history)
        for reply, results in shadow.steps:
            returned = [{"toolUseId": id, "status": "success", "content": [{"text": t}]} for id, t in results.items()]
            history += [reply.raw, {"role": "user", "content": [{"toolResult": each} for each in returned]}]
        model = _varied(models[shadow.model], shadow.variant)
        events = [event async for event in stream_messages(model, shadow.prompt or None, history, context.tool_specs)]
        return _reply(events[-1], model)

    # Calling an agent makes an event loop and closes it with the answer, so a shadow needs one of its own.
    shadow = None if hosted else Shadow(lambda request: asyncio.run(ask(request)), context.messages)
    async with run.model_call(messages_of(context.messages), prompt, [*tools, *hosted], shadow=shadow) as call:
        if call.model:
            context = context.replace(model=_varied(models[call.model], call.variant))
        if call.variant.prompt or isinstance(blocks, str):
            context = context.replace(system_prompt=call.prompt)
        elif call.variant.extra_prompt:
            context = context.replace(system_prompt=[*blocks, {"text": call.variant.extra_prompt}])
        async for event in proceed(context):
            if isinstance(event, ModelStopReason):
                stop = event
            elif not call.must_buffer:
                yield event
        reply = _reply(stop, context.model)
        if (shown := await arun_steps(call.screen_reply(reply))).status is not Status.UNCHANGED:
            kept = [block for block in reply.raw["content"] if not _text(block)]
            kept.insert(sum("reasoningContent" in block for block in kept), {"text": shown.text})
            reply.raw["content"], reply = kept, reply._replace(text=shown.text)
        await call.afinish(reply, screened=messages_of([reply.raw]))
    if call.must_buffer and reply.text:
        yield TypedEvent({"data": reply.text, "delta": {"text": reply.text}})
    yield stop


def messages_of(messages: Any) -> list[Message]:
    """A message for each block. Conversation managers cut histories and results, and what they alter is untrusted."""
    found = []
    for message in messages:
        for block in message["content"]:
            if "toolResult" in block:
                found.append(result_message(block["toolResult"]))
            elif use := block.get("toolUse"):
                found.append(Message("assistant", f"{use['name']} {digest(use['input'])}", use["toolUseId"]))
            elif "text" in block:
                found.append(Message(message["role"], block["text"]))
            elif "cachePoint" not in block:
                found.append(Message(message["role"], "", digest(block), True))
    return found


def result_message(result: Any) -> Message:
    texts = [as_text(block.get("text", block.get("json"))) for block in result["content"]]
    others = [block for block in result["content"] if not block.keys() & {"text", "json"}]
    return Message.result(result["toolUseId"], "\n".join(texts), digest(others) if others else "")


def _text(block: Any) -> str:
    cited = block.get("citationsContent", {}).get("content", ())
    return "".join(part.get("text", "") for part in (block, *cited))


def _reply(stop: Any, model: Model) -> Reply:
    blocks = stop.message["content"]
    calls = [ToolCall(use["toolUseId"], use["name"], use["input"]) for block in blocks if (use := block.get("toolUse"))]
    hosted = [block for block in blocks if not block.keys() & {"text", "toolUse", "reasoningContent"}]
    name = model_id(_config(model).get("model_id") or model)
    tokens = stop.usage["inputTokens"], stop.usage["outputTokens"]
    return Reply("".join(map(_text, blocks)), calls, *tokens, name, hosted, raw=stop.message)


def _config(model: Model) -> Mapping[str, Any]:
    return config if isinstance(config := model.get_config(), Mapping) else {}


def _hosted(model: Model) -> list[str]:
    """The settings through which a provider is given tools of its own, such as `gemini_tools`."""
    config = _config(model)
    settings = {**config, **(config.get("params") or {}), **(config.get("additional_request_fields") or {})}
    return [key for key, value in settings.items() if key.endswith("tools") and value and isinstance(value, list)]


def _varied(model: Model, variant: Variant) -> Model:
    """Strands keeps a request's settings on the model, so a successor's go on a copy."""
    if variant.settings:
        model = copy(model)
        vars(model)["config"] = deepcopy(model.get_config())
        model.update_config(**variant.settings)
    return model
