"""ADK's requests and replies in the guard's terms."""

import json
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from functools import partial
from typing import Any
from uuid import uuid4

from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic_core import to_jsonable_python

from grbl_runtime.core.messages import Message, Reply, ToolSpec, as_text, digest, retrieved
from grbl_runtime.core.routing import ToolCall, Variant
from grbl_runtime.core.screening import Status
from grbl_runtime.core.shadowing import Shadow, ShadowRequest
from grbl_runtime.core.steps import arun_steps


class GuardedLlm(BaseLlm):
    """Stands in for an agent's model for one request."""

    own: Any
    agent: Any
    invocation: Any
    run: Any
    setup: Any

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse]:
        self.invocation.agent, request = self.agent, llm_request
        tools = [ToolSpec(name, tool.description) for name, tool in request.tools_dict.items()]
        tools += [ToolSpec(name, hosted=True) for tool in request.config.tools or () for name in _hosted(tool)]
        tools += [ToolSpec("code_execution", hosted=True)] * bool(self.agent.code_executor)
        shadow = Shadow(partial(self._ask, request), request.contents)
        routed = self.agent.parent_agent is None
        async with self.run.model_call(
            self._messages(request), self._origins(request), tools, shadow=shadow, routed=routed
        ) as call:
            model = self.setup.models[call.model] if call.model else self.own
            whole = []
            async with aclosing(model.generate_content_async(_varied(request, model, call.variant), stream)) as parts:
                async for response in parts:
                    if not response.partial:
                        whole.append(response)
                    elif not call.must_buffer:
                        yield response
            reply = _reply(whole, model)
            if (shown := await arun_steps(call.screen_reply(reply))).status is not Status.UNCHANGED:
                _reword(whole, shown.text)
                reply = _reply(whole, model)
            await call.afinish(reply, screened=messages_of(reply.raw))
        for response in whole:
            yield response

    def _messages(self, request: LlmRequest) -> list[Message]:
        """ADK leaves its own call ids out of a request, so those of the latest results come from the session."""
        messages, latest = messages_of(request.contents), self.invocation.session.events[-1].get_function_responses()
        for n, result in enumerate(latest, len(messages) - len(latest)):
            if n >= 0 and (messages[n].role, messages[n].key) == ("tool", result.name):
                # ADK's notice about a tool that does not exist only repeats the model's words.
                echoes = result.name not in request.tools_dict and self.run.proposed(result.id)
                messages[n] = messages[n]._replace(call_id=result.id, accounted=echoes)
        return messages

    def _origins(self, request: LlmRequest) -> str:
        """The prompt for the record. What a run wrote to the state, and an artifact, are not the operator's."""
        prompt, session = _prompt(request), self.invocation.session
        own = self.agent.instruction if isinstance(self.agent.instruction, str) else ""
        written = {key for event in session.events if event.author != "user" for key in event.actions.state_delta}
        # A key with a prefix, such as "user:", may have been written in another session.
        values = (str(value) for key, value in session.state.items() if key in written or ":" in key)
        outside = "{artifact." in own or any(
            len(value) > 2 and value in prompt and value not in own for value in values
        )
        return f"{own}\n{retrieved(prompt, source='state')}" if outside else prompt

    async def _ask(self, live: LlmRequest, shadow: ShadowRequest) -> Reply:
        contents, offered = list(shadow.history), {tool.name for tool in shadow.tools}
        for reply, results in shadow.steps:
            parts = [
                types.Part.from_function_response(name=c.name, response={"result": results[c.id]}) for c in reply.calls
            ]
            contents += [*reply.raw, types.Content(role="user", parts=parts)]
        model = self.setup.models[shadow.model]
        request = _varied(live.model_copy(update={"contents": contents}), model, shadow.variant)
        request.config.tools = [tool for tool in request.config.tools or () if offered.issuperset(_hosted(tool))]
        return _reply([response async for response in model.generate_content_async(request)], model, name_calls=False)


def messages_of(contents: Iterable[types.Content]) -> list[Message]:
    """A message for each part, since ADK regroups parts. Call ids are left out, since it drops them."""
    messages = []
    for content in contents:
        for part in content.parts or ():
            role: Any = "assistant" if content.role == "model" else "user"
            if call := part.function_call:
                messages.append(Message("assistant", _json(call.args or {}), call.name or ""))
            elif result := part.function_response:
                messages.append(result_message(result.name, result.response)._replace(attached=bool(result.parts)))
            elif part.text is not None:
                messages.append(Message(role, part.text))
            elif other := part.model_dump(exclude_none=True, exclude={"thought", "thought_signature"}):
                messages.append(Message(role, "", digest(other), True))
    return messages


def result_message(tool: str | None, result: object) -> Message:
    return Message("tool", _json(result if isinstance(result, dict) else {"result": result}), tool or "")


def _json(value: object) -> str:
    """The same text before and after a session has stored the value."""
    return json.dumps(to_jsonable_python(value, fallback=str, bytes_mode="base64"), sort_keys=True, ensure_ascii=False)


def _prompt(request: LlmRequest) -> str:
    return as_text(request.config.system_instruction)


def _hosted(tool: Any) -> set[str]:
    return set(tool.model_dump(exclude_none=True)) - {"function_declarations"}


def _varied(request: LlmRequest, model: BaseLlm, variant: Variant) -> LlmRequest:
    """A copy for this model, with the lessons in scope and a successor's prompt and settings."""
    changes = dict(variant.settings)
    if variant.prompt or variant.extra_prompt:
        changes["system_instruction"] = variant.system_prompt(_prompt(request))
    checked = types.GenerateContentConfig(**changes)
    config = request.config.model_copy(update={name: getattr(checked, name) for name in checked.model_fields_set})
    name = model.model if variant.model else request.model
    return request.model_copy(update={"model": name, "config": config, "contents": list(request.contents)})


def _reply(responses: list[LlmResponse], model: BaseLlm, *, name_calls: bool = True) -> Reply:
    contents = [response.content for response in responses if response.content]
    parts, calls = [part for content in contents for part in content.parts or ()], []
    for call in filter(None, (part.function_call for part in parts)):
        calls.append(ToolCall(call.id or f"adk-{uuid4()}", call.name or "", call.args or {}))
        call.id = calls[-1].id if name_calls else call.id  # ADK would name it likewise, but only after the reply.
    hosted = [part.executable_code or part.code_execution_result for part in parts]
    shown = [each.model_dump(mode="json") for each in (*hosted, *(r.grounding_metadata for r in responses)) if each]
    usage = next((r.usage_metadata for r in reversed(responses) if r.usage_metadata), None) or _NO_USAGE
    tokens = usage.prompt_token_count or 0, (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
    text = "".join(part.text for part in parts if part.text and not part.thought)
    return Reply(text, calls, *tokens, model.model, shown, raw=contents)


def _reword(responses: list[LlmResponse], text: str) -> None:
    """Grounding and log probabilities go too, since they may spell out what was removed."""
    for response in reversed(responses):
        response.grounding_metadata = response.logprobs_result = None
        for part in (response.content.parts if response.content else None) or ():
            if part.text and not part.thought:
                part.text, text = text, ""


_NO_USAGE = types.GenerateContentResponseUsageMetadata()
