"""One request to the model: what it is about to read, and what it answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from grbl_runtime.adapters.common import catch_up, enclosing, is_stamp, refuse_unguarded, saw_hosted, setting
from grbl_runtime.adapters.common.answers import Unfit, checks_answers, rebuilt
from grbl_runtime.adapters.common.texts import as_text, with_lessons
from grbl_runtime.adapters.langchain.messages import STAMP, hosted_blocks, split, translate
from grbl_runtime.adapters.langchain.notices import history_of
from grbl_runtime.adapters.langchain.runs import callbacks_of, current_config, has_caller
from grbl_runtime.succession import model_id

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation

# Tools that a provider defines and the client runs. Their calls come through the tool hook like any other.
_CLIENT_SIDE = ("function", "custom", "bash_", "text_editor_", "memory_", "computer_2")


class CallersInput(dict[str, Any]):
    """The state of a request that is a run by itself, so that its messages come straight from the caller."""


class Exchange:
    """Call `prepare`, then `brief`; ask the model under `sending`; give its response to `settle`."""

    def __init__(self, chat: Conversation, request: ModelRequest[Any], manifest: str) -> None:
        self.chat, self.request, self._manifest = chat, request, manifest
        self.nested = enclosing() is not None
        self._hosted = [name for tool in request.tools if (name := hosted_name(tool))]
        self._witnessed: list[list[BaseMessage]] = []
        self._lessons = ""

    def prepare(self) -> None:
        """Record whatever the model is about to read for the first time. One transaction."""
        request, chat = self.request, self.chat
        # A message that is only in the state was put there during this run. The next run must not take it for input.
        sent = set(map(id, request.messages))
        unsent = [m for m in request.state.get("messages", ()) if id(m) not in sent and m.type == "human"]
        given = isinstance(request.state, CallersInput)
        self.messages = history_of(chat, request.messages, given=given)
        prompt = split(request.system_message)[0].strip() if request.system_message else None
        from_caller = given and has_caller(current_config())
        messages = [*map(translate, unsent), *self.messages]
        self.rulebook, self._refs = catch_up(chat, messages, prompt=prompt, from_caller=from_caller)
        self.screens = bool(self.rulebook.at_answer)
        self._checks_answers = checks_answers(self.rulebook, nested=self.nested)
        refuse_unguarded(self.rulebook.constitution, self._hosted, "the model's provider runs it")

    def brief(self, lessons: str) -> None:
        """Add the lessons that are in scope to this one request's system prompt."""
        if lessons:
            self._lessons = lessons
            system = self.request.system_message
            content = system.content if system else ""
            extended = with_lessons(content, lessons) if isinstance(content, str) else [*content, _block(lessons)]
            self.request = self.request.override(system_message=SystemMessage(extended))

    @contextmanager
    def sending(self, model: BaseChatModel | None, handler: object) -> Iterator[ModelRequest[Any]]:
        """The request to give `handler`. Under an answer rule, streams get the reply only once it is checked."""
        request = self.request = self.request.override(model=model) if model else self.request
        innermost = getattr(handler, "__name__", "").startswith("_execute_model_")
        if innermost and not self.screens:
            yield request
            return
        config = current_config()
        callbacks = callbacks_of(config)
        if not innermost:
            callbacks.add_handler(_Witness(self._witnessed))
        if self.screens:
            for streaming in filter(_streams, [*callbacks.handlers]):
                callbacks.remove_handler(streaming)
            if isinstance(request.model, BaseChatModel):
                request = request.override(model=request.model.model_copy(update={"disable_streaming": True}))
        watched: RunnableConfig = {**config, "callbacks": callbacks}
        with setting(var_child_runnable_config, watched):
            yield request

    def commits_once(self, response: ModelResponse[Any]) -> bool:
        """Whether `settle` will make a single commit, as it does for most replies that only call tools."""
        replies = [message for message in response.result if isinstance(message, AIMessage)]
        return not (
            self._hosted or self._witnessed or any(hosted_blocks(r) or self._is_answer(r, response) for r in replies)
        )

    def settle(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """Record the reply. Returns what the caller may see."""
        chat = self.chat
        for sent in self._witnessed:
            system, rest = (sent[0], sent[1:]) if sent and sent[0].type == "system" else (None, sent)
            prompt = split(system)[0].replace(self._lessons, "").strip() if system else None
            self._refs += catch_up(chat, history_of(chat, rest, given=False), prompt=prompt).refs
        replies = [message for message in response.result if isinstance(message, AIMessage)]
        blocks = [block for reply in replies for block in hosted_blocks(reply)]
        if blocks or self._hosted:
            saw_hosted(chat, blocks)

        result = [self._screened(m, response) if isinstance(m, AIMessage) else m for m in response.result]
        structured = response.structured_response
        if structured is not None and self._checks_answers and (shown := chat.answer(structured)) is not structured:
            result = [AIMessage(as_text(shown), id=replies[0].id if replies else None)]
            try:
                structured = rebuilt(structured, shown)
            except Unfit:
                structured = None

        calls = []
        for message in result:
            if isinstance(message, AIMessage):
                calls += [call["id"] or "" for call in message.tool_calls]
                if is_stamp(chat.id):
                    message.response_metadata = {**message.response_metadata, STAMP: chat.id}
        # The tool messages here acknowledge structured output. They only echo the model.
        refs = [translate(message).ref for message in result if isinstance(message, AIMessage | ToolMessage)]
        chat.turn(calls, model=model_id(self.request.model), tools=self._manifest, refs=self._refs + refs)
        return ModelResponse(result, structured)

    def _is_answer(self, reply: AIMessage, response: ModelResponse[Any]) -> bool:
        if response.structured_response is not None:
            return self._checks_answers
        return bool(split(reply)[0]) and self._checks_answers and (self.screens or not reply.tool_calls)

    def _screened(self, reply: AIMessage, response: ModelResponse[Any]) -> AIMessage:
        text, others = split(reply)
        if not (text and self._is_answer(reply, response)):
            return reply
        if response.structured_response is not None and not self.screens:
            return reply
        if (shown := self.chat.answer(text)) is text:
            return reply
        # A provider needs its other blocks back beside tool calls. Otherwise they go, with any copy of the text.
        content = [*others, _block(shown)] if reply.tool_calls and others else shown
        kept = reply.additional_kwargs if reply.tool_calls else {}
        metadata = {key: value for key, value in reply.response_metadata.items() if key != "logprobs"}
        return reply.model_copy(update={"content": content, "additional_kwargs": kept, "response_metadata": metadata})


class _Witness(BaseCallbackHandler):
    """Notes what a model is really sent, after the middleware behind the guard has had its turn."""

    run_inline = True

    def __init__(self, requests: list[list[BaseMessage]]) -> None:
        self._requests = requests

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        self._requests += messages


def hosted_name(tool: object) -> str | None:
    """The name of a tool that the provider runs itself, or None for any other."""
    if not isinstance(tool, dict) or not tool:
        return None
    kind = tool.get("type")
    described = tool.keys() & {"parameters", "input_schema", "properties", "function_declarations", "toolSpec"}
    if described or (isinstance(kind, str) and kind.startswith(_CLIENT_SIDE)):
        return None
    return str(tool.get("name") or kind or next(iter(tool)))


def tool_names(tools: Sequence[object]) -> list[str]:
    described = (tool.get("function", tool) if isinstance(tool, dict) else vars(tool) for tool in tools)
    return [str(tool.get("name") or hosted_name(tool)) for tool in described]


def _streams(handler: object) -> bool:
    """Every handler that feeds `stream`, `stream_events` or `astream_log` has this method, and no tracer does."""
    return hasattr(handler, "tap_output_aiter")


def _block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
