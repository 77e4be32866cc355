"""Everything that the adapter reads from the private names and the sentences of LangChain, LangGraph and deepagents.

No public hook tells a middleware that a graph's run has ended, what the graph's other nodes are, or which messages
LangChain wrote itself. The test of this file names what has moved.
"""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.func import task
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from grbl_runtime.errors import UsageError

# A graph's run


def current_config() -> RunnableConfig:
    return var_child_runnable_config.get() or {}


def graph_runtime(config: RunnableConfig) -> Any:
    """LangGraph's own Runtime, or None outside a graph."""
    return config.get("configurable", {}).get("__pregel_runtime")


def in_graph(config: RunnableConfig) -> bool:
    return graph_runtime(config) is not None


def can_pause(config: RunnableConfig) -> bool:
    """Whether an interrupt could ever be resumed."""
    return bool(config.get("configurable", {}).get("__pregel_checkpointer"))


def under_a_tool(config: RunnableConfig) -> bool:
    """Whether this graph was started by another's tool node."""
    parents = config.get("configurable", {}).get("checkpoint_ns", "").split("|")[:-1]
    return any(parent.startswith("tools:") for parent in parents)


def messages_in_state(config: RunnableConfig) -> Sequence[Any]:
    read = config.get("configurable", {}).get("__pregel_read")
    try:
        return (read and read(["messages"]).get("messages")) or ()
    except KeyError:  # This graph has no such channel.
        return ()


def kept_for_run(config: RunnableConfig) -> dict[object, Any]:
    """A table that lasts for one invocation of the current graph. Outside a graph it is a new one each time."""
    loop = _loop(config)
    kept: dict[object, Any] = vars(loop).setdefault("_grbl", {}) if loop else {}
    return kept


def at_end_of_run(config: RunnableConfig, end: Callable[[], None], aend: Callable[[], Awaitable[None]]) -> None:
    """Have one of the two called when the current graph answers, pauses or fails."""
    if loop := _loop(config):
        stack = loop.stack
        stack.push_async_callback(aend) if isinstance(stack, AsyncExitStack) else stack.callback(end)


def has_middleware(config: RunnableConfig, name: str) -> bool:
    """Whether the current graph is an agent that `create_agent` made with this middleware."""
    loop = _loop(config)
    return bool(loop) and f"{name}.before_agent" in loop.nodes


def tools_in_graph(config: RunnableConfig, guard: type) -> tuple[set[str], set[str]]:
    """The tools of the current graph's tool nodes: those that are wrapped by a `guard`, and those that are not."""
    kept, loop = kept_for_run(config), _loop(config)
    if ToolNode not in kept:
        guarded, plain = set[str](), set[str]()
        for found in (found for node in (loop.nodes.values() if loop else ()) for found in _tool_nodes(node.bound)):
            wrappers = found._wrap_tool_call, found._awrap_tool_call or found._wrap_tool_call
            wrapped = all(isinstance(getattr(wrapper, "__self__", None), guard) for wrapper in wrappers)
            (guarded if wrapped else plain).update(found.tools_by_name)
        kept[ToolNode] = guarded, plain
    names: tuple[set[str], set[str]] = kept[ToolNode]
    return names


def _tool_nodes(node: object) -> Iterator[ToolNode]:
    """The node itself, or the ToolNodes that it adds fallbacks or options to, or that its function names."""
    if isinstance(node, ToolNode):
        yield node
    elif inner := getattr(node, "runnable", None) or getattr(node, "bound", None):
        yield from _tool_nodes(inner)
    elif inspect.isfunction(function := getattr(node, "func", None) or getattr(node, "afunc", None)):
        names = inspect.getclosurevars(function)
        yield from (each for each in (*names.nonlocals.values(), *names.globals.values()) if isinstance(each, ToolNode))


def _loop(config: RunnableConfig) -> Any:
    try:
        return config["configurable"]["__pregel_call"].keywords["schedule_task"].__self__
    except (KeyError, AttributeError):
        if in_graph(config):
            raise UsageError(
                "The LangChain adapter does not fit this version of LangGraph: reinstall grbl-runtime with [langchain]."
            ) from None
        return None


# What stands behind the guard


def sends_to_model(handler: object) -> bool:
    """Whether no middleware stands between this handler and the model."""
    return getattr(handler, "__name__", "").startswith("_execute_model_")


def runs_the_tool(handler: object) -> bool:
    """Whether no middleware stands between this handler and the tool."""
    return getattr(handler, "__qualname__", "").startswith("ToolNode.")


def delegates(tool: BaseTool) -> bool:
    """Whether this is the tool with which deepagents hands all of an agent's tools to a sub-agent."""
    return getattr(getattr(tool, "func", None), "__module__", "") == "deepagents.middleware.subagents"


def feeds_a_stream(handler: object) -> bool:
    """Every handler behind `stream`, `astream_events` or `astream_log` has this method, and no tracer does."""
    return hasattr(handler, "tap_output_aiter")


def feeds_events(handler: object) -> bool:
    """Whether a stream knows a reply only from the model's events. LangGraph's own also read what a node returns."""
    return feeds_a_stream(handler) and type(handler).__module__.startswith("langchain_core.")


class TaskPerCall(ToolNode):
    """A ToolNode that, with a checkpointer, runs each of several calls as a task of its own."""

    def _func(self, input: Any, config: RunnableConfig, runtime: Any) -> Any:
        if not (parts := self._parts(input, config)):
            return super()._func(input, config, runtime)

        def tool_call(n: int) -> Any:
            return ToolNode._func(self, parts[n], current_config(), runtime)

        futures = [task(tool_call)(n) for n in range(len(parts))]
        return self._merged([future.exception() or future.result() for future in futures], input)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Any) -> Any:
        if not (parts := self._parts(input, config)):
            return await super()._afunc(input, config, runtime)

        async def tool_call(n: int) -> Any:
            return await ToolNode._afunc(self, parts[n], current_config(), runtime)

        futures = [task(tool_call)(n) for n in range(len(parts))]
        return self._merged(await asyncio.gather(*futures, return_exceptions=True), input)

    def _parts(self, input: Any, config: RunnableConfig) -> list[dict[str, Any]]:
        """One input per call, if the calls need keeping apart."""
        calls, kind = self._parse_input(input)
        if len(calls) < 2 or not can_pause(config):
            return []
        state = self._extract_state(input, config)
        if kind == "list":
            state = {self._messages_key: state}
        return [{"__type": "tool_call_with_context", "tool_call": call, "state": state} for call in calls]

    def _merged(self, outputs: list[Any], input: Any) -> Any:
        """The calls' outputs as one. Every call has finished or paused by now, so all pauses are raised together."""
        for output in outputs:
            if isinstance(output, BaseException) and not isinstance(output, GraphInterrupt):
                raise output
        if pauses := [pause for output in outputs if isinstance(output, GraphInterrupt) for pause in output.args[0]]:
            raise GraphInterrupt(pauses)
        items = [item for output in outputs for item in (output if isinstance(output, list) else [output])]
        flat = [m for item in items for m in ([item] if isinstance(item, Command) else item[self._messages_key])]
        return self._combine_tool_outputs(flat, self._parse_input(input)[1])


# What LangChain's own middleware writes into a history. A notice neither vouches nor exposes, so it is recognised
# only by its whole text, in which nothing varies but the model's own call.

NOTICE_OPENINGS = ("[cleared]", "Tool call ", "User rejected ", "Model call ", "Note: a human ")
_SUMMARIES = ("Here is a summary of the conversation", "You are in the middle of a conversation that has been summar")
_REJECTED = "User rejected the tool call for `{name}` with "
_FIXED = (
    "[cleared]",
    "Tool call limit exceeded. Do not call '{name}' again.",
    "Tool call limit exceeded. Do not make additional tool calls.",
    "Tool call {name} with id {id} could not be executed - arguments were malformed or truncated.",
    "Tool call {name} with id {id} did not complete - no result was recorded. It may have been cancelled or "
    "interrupted.",
    _REJECTED + "id {id}. The tool was not executed. Do not retry this tool call unless the user explicitly "
    "requests it.",
)
_STOPPED = re.compile(r"Model call limits exceeded: (?:(?:thread|run) limit \(\d+/\d+\)(?:, )?){1,2}")
_EDITED = re.compile(
    r"Note: a human reviewer replaced this tool call before it ran\.(?>[^\n]*? Executed instead: )[^\n]*\}\."
    r"(?:\n\nTool response:\n|\Z)"
)


def is_inserted(message: BaseMessage, text: str) -> bool:
    """Whether middleware wrote this user's message. A history that went through plain JSON has lost `lc_source`."""
    return "lc_source" in message.additional_kwargs or text.startswith(_SUMMARIES)


def after_edit_note(text: str) -> str | None:
    """The tool's own result, if HumanInTheLoopMiddleware has put its note about an edit before it."""
    return text[note.end() :] if (note := _EDITED.match(text)) else None


def is_notice(text: str, upto: Sequence[BaseMessage], *, reviewed: bool) -> bool:
    """Whether the last of these messages, which has this text, is a notice. With `reviewed` it may quote a reviewer."""
    last = upto[-1]
    if isinstance(last, AIMessage):
        return not last.tool_calls and bool(_STOPPED.fullmatch(text))
    if not isinstance(last, ToolMessage):
        return False
    replies = (reply for reply in reversed(upto) if isinstance(reply, AIMessage))
    calls = (call for reply in replies for call in (*reply.tool_calls, *reply.invalid_tool_calls))
    if not (call := next((call for call in calls if call["id"] == last.tool_call_id), None)):
        return False
    if text in (fixed.format(name=call["name"], id=call["id"]) for fixed in _FIXED):
        return True
    reviewed = reviewed and last.additional_kwargs.get("lc_source") == "hitl_interrupt_decision"
    return reviewed and text.startswith(_REJECTED.format(name=call["name"]))


def says_no(value: object) -> bool:
    """Whether a resume value is a rejection as HumanInTheLoopMiddleware takes one. It names no capsule."""
    if not isinstance(value, Mapping) or "id" in value:
        return False
    decisions = value.get("decisions")
    return any(map(says_no, decisions)) if isinstance(decisions, list) else value.get("type") == "reject"
