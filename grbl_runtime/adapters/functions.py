"""The guard for plain functions and langchain-core tools. It needs no extra."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, cast

from grbl_runtime.core.tool_call import Proceed, Refuse, Start
from grbl_runtime.errors import CallRefused, UsageError
from grbl_runtime.guards.inputs import readable
from grbl_runtime.runtime import Conversation, Run, enclosing_conversation
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

T = TypeVar("T")
Source: TypeAlias = Conversation | Callable[[], Conversation | None] | None

# What frameworks hand to a tool beside the model's arguments, by top-level package and class.
_CONTEXTS = {
    "agents": ("RunContextWrapper",),
    "agno": ("RunContext", "Agent", "Team"),
    "autogen_core": ("CancellationToken",),
    "fastmcp": ("Context",),
    "google": ("ReadonlyContext",),
    "langgraph": ("Runtime", "ToolRuntime"),
    "mcp": ("Context",),
    "pydantic_ai": ("RunContext",),
    "strands": ("ToolContext", "Agent"),
    "workflows": ("Context",),
}


def guard(
    tool: T,
    chat: Source = None,
    *,
    name: str | None = None,
    refusals: Literal["raise", "return"] = "raise",
    ignore: Collection[str] = (),
) -> T:
    """A function, coroutine function or langchain-core tool whose every call is checked and recorded.

    `chat` is the conversation, or a function that gives the current one. Left out, it is that of the guarded call
    in progress. `name` is what the constitution calls a function; it defaults to the function's own.

    A call that is denied or held raises CallRefused. With `refusals="return"` it gives the text for the model
    instead, and so does a tool that is invoked with a model's tool call. What a result rule redacts or withholds comes
    back as JSON, whatever the function's own type.

    A framework's context object is passed on, but is no argument to the rules. Name in `ignore` any other parameter
    that the model cannot set.
    """
    if refusals not in ("raise", "return"):
        raise UsageError('`refusals` is "raise" or "return".')
    tools = sys.modules.get("langchain_core.tools.base")  # If it was never imported, this is no such tool.
    if tools and isinstance(tool, tools.BaseTool):
        renamed = cast("BaseTool", tool).model_copy(update={"name": name}) if name else tool
        return cast(T, _guard_tool(cast("BaseTool", renamed), chat, refusals == "raise"))
    name = name or getattr(tool, "__name__", None)
    if not callable(tool) or name in (None, "<lambda>"):
        raise UsageError("`guard` takes a function or a langchain-core tool. Give `name=` for one that has no name.")
    if inspect.isgeneratorfunction(tool) or inspect.isasyncgenfunction(tool):
        raise UsageError(f"{name} is a generator, so its results would escape the record. Return a list instead.")
    return cast(T, _guard_function(tool, chat, str(name), refusals == "raise", ignore))


def _guard_function(
    function: Callable[..., Any], source: Source, name: str, raises: bool, ignore: Collection[str]
) -> Callable[..., Any]:
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    extra = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
    if isinstance(ignore, str) or (not extra and set(ignore) - signature.parameters.keys()):
        raise UsageError(f"`ignore` is a list of parameters of {name}, which has: {', '.join(signature.parameters)}.")
    chosen = [p for p in parameters if p.name not in ignore]
    schema = {"properties": {p.name: {} if p.default is p.empty else {"default": readable(p.default)} for p in chosen}}

    def arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Json]:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
        if next(iter(named), None) in ("self", "cls"):
            del named[next(iter(named))]
        rest = named.pop(extra) if extra else {}
        if twice := rest.keys() & named.keys():
            raise UsageError(f"{name} was given `{min(twice)}` twice, so a rule could not tell which it is judging.")
        return {key: value for key, value in (named | rest).items() if not (key in ignore or _is_context(type(value)))}

    def refusal(start: Start) -> str:
        text, decision = cast(Refuse, start)
        if raises and decision:
            raise CallRefused(decision)
        return text

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with _current(source).guard(name) as call:
            if not isinstance(start := call.start(arguments(args, kwargs), schema), Proceed):
                return refusal(start)
            if inspect.iscoroutine(result := function(*args, **kwargs)):
                result.close()
                raise UsageError(f"{name} returned a coroutine. Guard the `async def` function itself.")
            return call.finish(result).value

    @functools.wraps(function)
    async def aguarded(*args: Any, **kwargs: Any) -> Any:
        async with _current(source).guard(name) as call:
            if not isinstance(start := await call.astart(arguments(args, kwargs), schema), Proceed):
                return refusal(start)
            return (await call.afinish(await function(*args, **kwargs))).value

    awaited = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return aguarded if awaited else guarded


def _guard_tool(tool: BaseTool, source: Source, raises: bool) -> BaseTool:
    from grbl_runtime.adapters.langchain_tools.gate import Gate, Invocation

    gate = Gate(tool)
    if gate.escapes:
        raise UsageError(f"{tool.name} has its own `invoke` or `run`, which may skip the guard. Guard its function.")

    def run(*args: Any, **kwargs: Any) -> Any:
        with Invocation(Run(_current(source)), kwargs.get("tool_call_id"), raises=raises).underway():
            return gate.gated.run(*args, **kwargs)

    async def arun(*args: Any, **kwargs: Any) -> Any:
        with Invocation(Run(_current(source)), kwargs.get("tool_call_id"), raises=raises).underway():
            return await gate.gated.arun(*args, **kwargs)

    guarded = gate.gated.model_copy()
    vars(guarded).update(run=run, arun=arun)
    return guarded


def _current(source: Source) -> Conversation:
    chat = enclosing_conversation() if source is None else source() if callable(source) else source
    if not isinstance(chat, Conversation):
        raise UsageError("A guarded function needs a conversation: pass `grbl.conversation(id)` to `guard`.")
    return chat


def _is_context(kind: type) -> bool:
    """It goes by the value's class and not by a parameter's name, so nothing that a model writes can pass for one."""
    return any(base.__name__ in _CONTEXTS.get(base.__module__.partition(".")[0], ()) for base in kind.__mro__)
