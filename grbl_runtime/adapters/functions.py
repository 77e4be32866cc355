"""The guard for plain functions and langchain-core tools. It needs no extra."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from grbl_runtime.adapters.common import enclosing, within
from grbl_runtime.core.conversation import Conversation
from grbl_runtime.errors import CallRefused, UsageError
from grbl_runtime.guards.inputs import readable
from grbl_runtime.values import Decision, Json, Verdict

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

T = TypeVar("T")
Source: TypeAlias = Conversation | Callable[[], Conversation | None] | None


def guard(tool: T, chat: Source = None, *, name: str | None = None) -> T:
    """A function, coroutine function or langchain-core tool whose every call is checked and recorded.

    `chat` is the conversation, or a function that gives the current one. Left out, it is that of the guarded call
    in progress. `name` is what the constitution calls a function; it defaults to the function's own.

    A call that is denied or held raises CallRefused. A tool invoked with a model's tool call gives an error message
    instead. What a result rule redacts or withholds comes back as JSON, whatever the function's own type.
    """
    tools = sys.modules.get("langchain_core.tools.base")  # If it was never imported, this is no such tool.
    if tools and isinstance(tool, tools.BaseTool):
        renamed = cast("BaseTool", tool).model_copy(update={"name": name}) if name else tool
        return cast(T, _guard_tool(cast("BaseTool", renamed), chat))
    name = name or getattr(tool, "__name__", None)
    if not callable(tool) or name in (None, "<lambda>"):
        raise UsageError("`guard` takes a function or a langchain-core tool. Give `name=` for one that has no name.")
    if inspect.isgeneratorfunction(tool) or inspect.isasyncgenfunction(tool):
        raise UsageError(f"{name} is a generator, so its results would escape the record. Return a list instead.")
    return cast(T, _guard_function(tool, chat, str(name)))


def _guard_function(function: Callable[..., Any], source: Source, name: str) -> Callable[..., Any]:
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    schema = {
        "properties": {p.name: {} if p.default is p.empty else {"default": readable(p.default)} for p in parameters}
    }
    extra = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)

    def arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Json]:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
        if next(iter(named), None) in ("self", "cls"):
            del named[next(iter(named))]
        rest = named.pop(extra) if extra else {}
        if twice := rest.keys() & named.keys():
            raise UsageError(f"{name} was given `{min(twice)}` twice, so a rule could not tell which it is judging.")
        return {**named, **rest}

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        chat, proposed = _current(source), arguments(args, kwargs)
        with chat.guard(name) as call:
            with within(chat, _allowed(call.check(proposed, schema)).args):
                result = function(*args, **kwargs)
            if inspect.iscoroutine(result):
                result.close()
                raise UsageError(f"{name} returned a coroutine. Guard the `async def` function itself.")
            return call.finish(result)

    @functools.wraps(function)
    async def aguarded(*args: Any, **kwargs: Any) -> Any:
        chat, proposed = _current(source), arguments(args, kwargs)
        async with chat.guard(name) as call:
            with within(chat, _allowed(await call.acheck(proposed, schema)).args):
                result = await function(*args, **kwargs)
            return await call.afinish(result)

    awaited = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return aguarded if awaited else guarded


def _guard_tool(tool: BaseTool, source: Source) -> BaseTool:
    from grbl_runtime.adapters.common.tools import Gate, Passage

    gate = Gate(tool)
    if gate.escapes:
        raise UsageError(f"{tool.name} has its own `invoke` or `run`, which may skip the guard. Guard its function.")

    def run(*args: Any, **kwargs: Any) -> Any:
        with Passage(_current(source), kwargs.get("tool_call_id")).underway():
            return gate.gated.run(*args, **kwargs)

    async def arun(*args: Any, **kwargs: Any) -> Any:
        with Passage(_current(source), kwargs.get("tool_call_id")).underway():
            return await gate.gated.arun(*args, **kwargs)

    guarded = gate.gated.model_copy()
    vars(guarded).update(run=run, arun=arun)
    return guarded


def _current(source: Source) -> Conversation:
    if source is None:
        chat = outer.chat if (outer := enclosing()) else None
    else:
        chat = source() if callable(source) else source
    if not isinstance(chat, Conversation):
        raise UsageError("A guarded function needs a conversation: pass `grbl.conversation(id)` to `guard`.")
    return chat


def _allowed(decision: Decision) -> Decision:
    if decision.verdict is not Verdict.ALLOW:
        raise CallRefused(decision)
    return decision
