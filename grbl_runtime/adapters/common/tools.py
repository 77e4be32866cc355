"""A gate inside a langchain-core tool, between the validation of its arguments and its body.

Invariant: what is checked is what the body receives, whatever wraps, edits, renames or retries the call outside. The
result is screened before any callback or stream can see it.
"""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from hashlib import sha256
from operator import is_
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langchain_core.tools.base import _get_runnable_config_param
from langchain_core.utils.pydantic import get_fields
from pydantic import BaseModel, PydanticUserError, ValidationError

from grbl_runtime.adapters.common.approvals import Answers
from grbl_runtime.adapters.common.history import only_echoes
from grbl_runtime.adapters.common.identity import setting, within
from grbl_runtime.adapters.common.texts import as_text
from grbl_runtime.errors import CallRefused, ToolFailed, UsageError
from grbl_runtime.ledger import offload
from grbl_runtime.values import Decision, Json, Verdict

if TYPE_CHECKING:
    from grbl_runtime.core.conversation import Conversation

GATED = "grbl_gated"
"""The metadata key by which callbacks can tell a gated tool."""


class Passage:
    """One proposed call on its way to a gate. This one cannot pause: a held call is refused."""

    pauses: tuple[type[BaseException], ...] = ()
    resumable = False

    def __init__(self, chat: Conversation, call_id: str | None) -> None:
        self.chat, self.call_id = chat, call_id
        self.accounted = False
        """Whether the call reached the gate, or failed validation in words that only echo it."""
        self.edited: dict[str, Json] | None = None

    def answers(self) -> Answers:
        """What people have said since the call was paused."""
        return _NO_ANSWERS

    def pause(self, capsule: str, problem: str | None) -> None:
        """Raise one of `pauses`, if the run can be resumed."""

    def history(self) -> Sequence[BaseMessage]:
        """The messages so far. A hand-off repeats them, and they are no part of its result."""
        return ()

    def underway(self) -> AbstractContextManager[None]:
        """Put this around the invocation of a gated tool."""
        return setting(_passage, self)


_passage: ContextVar[Passage] = ContextVar("grbl_passage")


def escapes(tool: BaseTool) -> bool:
    """Whether the tool's class has its own way in, which need not lead through the gate."""
    methods = (getattr(type(tool), name) for name in ("invoke", "ainvoke", "run", "arun"))
    return not all(method.__module__.startswith("langchain_core.") for method in methods)


class Gate:
    """Makes `gated`, a copy of a tool that runs only under `Passage.underway`."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool
        self.schema = _schema(tool)
        self.manifest = sha256(repr((tool.name, tool.description, self.schema)).encode()).hexdigest()
        self.escapes = escapes(tool)
        self.gated = tool.model_copy(update={"metadata": {**(tool.metadata or {}), GATED: True}})
        plain = type(tool)._run in (StructuredTool._run, Tool._run)
        plain = plain and type(tool)._arun in (StructuredTool._arun, Tool._arun)
        run, arun = ("func", "coroutine") if plain else ("_run", "_arun")
        if body := getattr(tool, run):
            vars(self.gated)[run] = self._sync(body)
        if (body := getattr(tool, arun)) and type(tool)._arun is not BaseTool._arun:
            vars(self.gated)[arun] = self._async(body)
        vars(self.gated)["_parse_input"] = self._parse_input

    def _parse_input(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.tool._parse_input(*args, **kwargs)
        except ValidationError as error:
            if passage := _passage.get(None):
                passage.accounted = only_echoes(error.errors())
            raise

    def _sync(self, body: Callable[..., Any]) -> Callable[..., Any]:
        supplied = self._supplied(body)

        @_like(body)
        def gate(*args: Any, **kwargs: Any) -> Any:
            passage = self._enter()
            chat = passage.chat
            with _handled(), chat.guard(self.tool.name, passage.call_id, pauses=passage.pauses) as call:
                answers = passage.answers() if passage.resumable else _NO_ANSWERS
                if answers.refusal:
                    return self._refusal(passage, answers.refusal)
                args, kwargs, proposed = self._final(passage, answers, args, kwargs, supplied)
                decision = call.check(proposed, self.schema)
                if decision.verdict is not Verdict.ALLOW:
                    return self._stop(passage, decision)
                with within(chat, decision.args):
                    output = _Output(self.tool, passage, body(*args, **kwargs))
                shown = call.finish(output.value, failed=output.failed)
                return output.showing(chat.answer(shown) if self.tool.return_direct else shown)

        return gate

    def _async(self, body: Callable[..., Any]) -> Callable[..., Any]:
        supplied = self._supplied(body)

        @_like(body)
        async def gate(*args: Any, **kwargs: Any) -> Any:
            passage = self._enter()
            chat = passage.chat
            with _handled():
                async with chat.guard(self.tool.name, passage.call_id, pauses=passage.pauses) as call:
                    answers = await asyncio.to_thread(passage.answers) if passage.resumable else _NO_ANSWERS
                    if answers.refusal:
                        return self._refusal(passage, answers.refusal)
                    args, kwargs, proposed = self._final(passage, answers, args, kwargs, supplied)
                    decision = await call.acheck(proposed, self.schema)
                    if decision.verdict is not Verdict.ALLOW:
                        return await asyncio.to_thread(self._stop, passage, decision)
                    with within(chat, decision.args):
                        output = _Output(self.tool, passage, await body(*args, **kwargs))
                    shown = await call.afinish(output.value, failed=output.failed)
                    return output.showing(await offload(chat.answer, shown) if self.tool.return_direct else shown)

        return gate

    def _enter(self) -> Passage:
        if (passage := _passage.get(None)) is None:
            raise UsageError(f"The guarded copy of {self.tool.name} was called outside its conversation.")
        passage.accounted = True
        return passage

    def _supplied(self, body: Callable[..., Any]) -> frozenset[str]:
        """The parameters that the framework fills."""
        fields = _fields(self.tool)
        injected = fields - self.tool._filter_injected_args(dict.fromkeys(fields)).keys()
        plumbing = {"callbacks", "run_manager"} & inspect.signature(body).parameters.keys()
        return frozenset({*injected, *plumbing, _get_runnable_config_param(body) or ""})

    def _final(
        self,
        passage: Passage,
        answers: Answers,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        supplied: frozenset[str],
    ) -> tuple[tuple[Any, ...], dict[str, Any], dict[str, Any]]:
        """The body's arguments after any edit, and the part of them that the model or the reviewer chose."""
        if answers.edited is not None:
            passage.edited = answers.edited
            given = {name: value for name, value in kwargs.items() if name in supplied}
            injected = {name: given[name] for name in given.keys() & _fields(self.tool)}
            args, kwargs = self.tool._to_args_and_kwargs(answers.edited | injected, passage.call_id)
            kwargs |= given
        proposed = {name: value for name, value in kwargs.items() if name not in supplied}
        if args:
            proposed[next(iter(self.schema.get("properties") or ["tool_input"]))] = args[0]
        return args, kwargs, proposed

    def _stop(self, passage: Passage, decision: Decision) -> object:
        if decision.verdict is Verdict.ASK and passage.resumable:
            passage.pause(decision.id, None)
        if passage.call_id is None:
            raise CallRefused(decision)
        return self._refusal(passage, decision.message)

    def _refusal(self, passage: Passage, text: str) -> object:
        # A value, not an exception, so that nothing retries it.
        message = ToolMessage(text, tool_call_id=passage.call_id, name=self.tool.name, status="error")
        return (message, None) if self.tool.response_format == "content_and_artifact" else message


_NO_ANSWERS = Answers()


class _Definition:
    """A tool as a cache key. Tools are mutable, so two are the same only while their fields are."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool
        self._fields = list(map(vars(tool).get, type(tool).__pydantic_fields__))

    def __hash__(self) -> int:
        return id(self.tool)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Definition) and self.tool is other.tool and all(map(is_, self._fields, other._fields))


@functools.lru_cache(maxsize=2048)
def _gate_of(definition: _Definition) -> Gate:
    return Gate(definition.tool)


def gate_for(tool: BaseTool) -> Gate:
    """The tool's gate, made once."""
    return _gate_of(_Definition(tool))


class _Output:
    """What a tool's body returned: the part of it that a model will read, and a way to replace that part."""

    def __init__(self, tool: BaseTool, passage: Passage, returned: Any) -> None:
        self._returned = returned
        self._paired = tool.response_format == "content_and_artifact" and isinstance(returned, tuple) and returned
        self._content = returned[0] if self._paired else returned
        items = self._content if isinstance(self._content, list) else [self._content]
        self._wrapped = bool(items) and all(isinstance(item, ToolOutputMixin) for item in items)
        self.failed = False
        if self._wrapped:
            self._old = {(m.id, str(m.content)) for m in passage.history()}
            messages = list(filter(self._is_new, messages_in(self._content)))
            texts = [_flat(message.content) for message in messages]
            self.failed = any(getattr(message, "status", None) == "error" for message in messages)
            self._count = len(texts)
            self.value: Json = texts[0] if len(texts) == 1 else texts
        else:
            self.value = _flat(self._content)

    def _is_new(self, message: BaseMessage) -> bool:
        return message.id is None or (message.id, str(message.content)) not in self._old

    def showing(self, shown: Json) -> Any:
        if shown is self.value:
            return self._returned
        if self._wrapped:
            each = self._count != 1 and isinstance(shown, list) and len(shown) == self._count
            texts = iter(shown if each else [shown] * self._count)
            shown = with_messages(self._content, lambda m: _reworded(m, next(texts)) if self._is_new(m) else m)
        return (shown, None) if self._paired else shown  # An artifact holds what was just taken out.


def with_messages(output: Any, change: Callable[[BaseMessage], BaseMessage]) -> Any:
    """A tool's output (a message, a LangGraph Command, or a list of both) with each message in it changed."""
    if isinstance(output, list):
        return [with_messages(item, change) for item in output]
    if isinstance(output, BaseMessage):
        return change(output)
    update = getattr(output, "update", None)
    if isinstance(update, list) and update and isinstance(update[0], BaseMessage):
        return dataclasses.replace(output, update=with_messages(update, change))
    if not isinstance(update, Mapping):
        return output
    changed = dict(update)
    for key, value in update.items():
        items = value if isinstance(value, list) else [value]
        if key == "messages" or (items and all(isinstance(item, BaseMessage) for item in items)):
            messages = [m if m.type == "remove" else change(m) for m in convert_to_messages(items)]
            changed[key] = messages if isinstance(value, list) else messages[0]
    return dataclasses.replace(output, update=changed)


def messages_in(output: Any) -> list[BaseMessage]:
    """The messages that a tool's output adds."""
    found: list[BaseMessage] = []

    def note(message: BaseMessage) -> BaseMessage:
        found.append(message)
        return message

    with_messages(output, note)
    return found


def _reworded(message: BaseMessage, text: Json) -> BaseMessage:
    artifact = {"artifact": None} if isinstance(message, ToolMessage) else {}
    return message.model_copy(update={"content": text if isinstance(text, list) else as_text(text), **artifact})


def _flat(content: Json) -> Json:
    """Blocks of text as one text, so that rules and trusted paths read them like any other result."""
    if isinstance(content, list) and content and all(_is_text_block(block) for block in content):
        return "\n".join(block["text"] for block in content)
    return content


def _is_text_block(block: object) -> bool:
    plain = isinstance(block, dict) and block.keys() <= {"type", "text", "id"}
    return plain and block.get("type") == "text" and isinstance(block.get("text"), str)  # type: ignore[attr-defined]


@contextmanager
def _handled() -> Iterator[None]:
    """An error that the tool would have handled stays one, after a rule has changed its text."""
    try:
        yield
    except ToolFailed as error:
        if isinstance(error.__context__, ToolException):
            raise ToolException(str(error)) from None
        raise


def _like(body: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """LangChain reads a body's signature and annotations to decide what to pass it."""

    def dress(gate: Callable[..., Any]) -> Callable[..., Any]:
        functools.update_wrapper(gate, body)
        vars(gate)["__signature__"] = inspect.signature(body)  # It is asked for several times in every call.
        if isinstance(body, functools.partial):
            config = _get_runnable_config_param(body)
            gate.__annotations__ = {config: RunnableConfig} if config else {}
        return gate

    return dress


def _fields(tool: BaseTool) -> set[str]:
    named = set() if isinstance(tool.args_schema, dict) else set(get_fields(tool.get_input_schema()))
    return named | tool._injected_args_keys


def _schema(tool: BaseTool) -> dict[str, Json]:
    if isinstance(tool.args_schema, dict):
        return tool.args_schema
    try:
        offered = tool.tool_call_schema if tool.args_schema else None
        return (
            offered.model_json_schema()
            if isinstance(offered, type) and issubclass(offered, BaseModel)
            else {"properties": tool.args}
        )
    except PydanticUserError:  # A parameter's type has no JSON Schema, so no default is known.
        return {}


def runs_alone(tool: BaseTool) -> bool:
    """Whether the tool can be called synchronously with nothing but a model's arguments."""
    fields = dict.fromkeys(_fields(tool))
    body = getattr(tool, "func", tool._run)
    return body is not None and tool._filter_injected_args(fields) == fields and not _get_runnable_config_param(body)
