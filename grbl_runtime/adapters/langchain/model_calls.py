"""One request to the model in a graph: keeping its reply from streams until it is screened, and putting it back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from grbl_runtime.adapters.common.answers import Unfit, rebuilt
from grbl_runtime.adapters.common.setup import setting
from grbl_runtime.adapters.langchain import internals
from grbl_runtime.adapters.langchain.internals import current_config
from grbl_runtime.adapters.langchain.messages import STAMP, history_of, hosted_blocks, split, translate
from grbl_runtime.adapters.langchain.requests import reply_of, sent, shadow_of, spec_of, text_block, varied
from grbl_runtime.adapters.langchain.runs import callbacks_of
from grbl_runtime.core.messages import is_stamp
from grbl_runtime.core.screening import Status
from grbl_runtime.core.steps import Steps
from grbl_runtime.runtime import Run


class GraphModelCall:
    """Enter `call`, ask the model under `sending`, and give its response to `settle`."""

    def __init__(self, run: Run, request: ModelRequest[Any], models: Mapping[str, BaseChatModel]) -> None:
        self._run, self.request, self._models = run, request, models
        self.tools = [spec_of(tool) for tool in request.tools]
        self._sent: list[list[BaseMessage]] = []
        self.listeners: list[BaseCallbackHandler] = []
        """The event streams that are waiting for `retell`."""
        # A message that is only in the state was put there during this run. The next run must not take it for input.
        in_request = set(map(id, request.messages))
        unsent = [m for m in request.state.get("messages", ()) if id(m) not in in_request and m.type == "human"]
        messages = [*map(translate, unsent), *history_of(run, request.messages, given=False)]
        prompt = split(request.system_message)[0] if request.system_message else None
        self.call = run.model_call(messages, prompt, self.tools, shadow=shadow_of(request, models) if models else None)

    @contextmanager
    def sending(self, *, innermost: bool) -> Iterator[ModelRequest[Any]]:
        """The request to send. Unless the guard is `innermost`, other middleware may still change it."""
        request = self.request = varied(self.request, self.call.variant, self._models)
        if innermost and not self.call.must_buffer:
            yield request
            return
        config = current_config()
        callbacks = callbacks_of(config)
        if not innermost:
            callbacks.add_handler(_Requests(self._sent))
        if self.call.must_buffer:
            self.listeners = list(filter(internals.feeds_events, callbacks.handlers))
            for handler in list(filter(internals.feeds_a_stream, callbacks.handlers)):
                callbacks.remove_handler(handler)
            if isinstance(request.model, BaseChatModel):
                request = request.override(model=request.model.model_copy(update={"disable_streaming": True}))
        watched: RunnableConfig = {**config, "callbacks": callbacks}
        with setting(var_child_runnable_config, watched):
            yield request

    def settle(self, response: ModelResponse[Any]) -> Steps[ModelResponse[Any]]:
        """Record the reply. Returns what the caller may see."""
        call, run = self.call, self._run
        for messages in self._sent:
            prompt, rest = ("", messages)
            if messages and messages[0].type == "system":
                prompt, rest = split(messages[0])[0], messages[1:]
            yield from call.sent(history_of(run, rest, given=False), prompt)
        result, structured = list(response.result), response.structured_response
        replies = {n: message for n, message in enumerate(result) if isinstance(message, AIMessage)}
        hosted = [block for reply in replies.values() for block in hosted_blocks(reply)]
        for n, reply in replies.items():
            if (text := split(reply)[0]) and call.is_answer(calls=bool(reply.tool_calls) or structured is not None):
                shown = yield from call.screen(text, hosted)
                result[n] = reply if shown.status is Status.UNCHANGED else _saying(reply, shown.text)
        if structured is not None and call.checks_answers:
            shown = yield from call.screen(structured, hosted)
            if shown.status is not Status.UNCHANGED:
                first = next(iter(replies.values()), AIMessage(""))
                result = [AIMessage(shown.text, id=first.id, usage_metadata=first.usage_metadata)]
                try:
                    structured = rebuilt(structured, shown.value)
                except Unfit:
                    structured = None
        if is_stamp(run.chat.id):
            for message in result:
                if isinstance(message, AIMessage):
                    message.response_metadata = {**message.response_metadata, STAMP: run.chat.id}
        response = ModelResponse(result, structured)
        # The tool messages here acknowledge structured output. They only echo the model.
        screened = [translate(message) for message in result if isinstance(message, AIMessage | ToolMessage)]
        yield from call.finishing(reply_of(response, self.request.model)._replace(hosted=hosted), screened)
        return response

    def retell(self, response: ModelResponse[Any]) -> None:
        """Give the screened reply, as a model's events, to the streams that were kept from the real ones."""
        reply = next((message for message in response.result if isinstance(message, AIMessage)), None)
        if reply is None:
            return
        node = callbacks_of(current_config())
        manager = CallbackManager(
            self.listeners, parent_run_id=node.parent_run_id, tags=node.tags, metadata=node.metadata
        )
        [events] = manager.on_chat_model_start({}, [sent(self.request)], name=self.request.model.get_name())
        chunk = AIMessageChunk(**reply.model_dump(exclude={"type"}), chunk_position="last")
        events.on_llm_new_token(chunk.text, chunk=ChatGenerationChunk(message=chunk))
        events.on_llm_end(LLMResult(generations=[[ChatGeneration(message=reply)]]))


class _Requests(BaseCallbackHandler):
    """Notes what a model is really sent, after the middleware behind the guard has had its turn."""

    run_inline = True

    def __init__(self, requests: list[list[BaseMessage]]) -> None:
        self._requests = requests

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        self._requests += messages


def _saying(reply: AIMessage, text: str) -> AIMessage:
    """A provider needs its other blocks back beside tool calls. Otherwise they go, with any copy of the text."""
    others = split(reply)[1]
    content = [*others, text_block(text)] if reply.tool_calls and others else text
    kept = reply.additional_kwargs if reply.tool_calls else {}
    metadata = {key: value for key, value in reply.response_metadata.items() if key != "logprobs"}
    return reply.model_copy(update={"content": content, "additional_kwargs": kept, "response_metadata": metadata})
