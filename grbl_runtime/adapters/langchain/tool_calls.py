"""One tool call in a graph: its pause for approval, and the watch over whatever stands between guard and tool."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import interrupt

from grbl_runtime.adapters.langchain import internals
from grbl_runtime.adapters.langchain.messages import add_receipt, history_of, hosted_blocks, messages_of, translate
from grbl_runtime.adapters.langchain.runs import callbacks_of
from grbl_runtime.adapters.langchain_tools.gate import GATED, Invocation, gate_for
from grbl_runtime.adapters.langchain_tools.outputs import messages_in
from grbl_runtime.core.messages import Message
from grbl_runtime.core.model_call import refuse_unguarded
from grbl_runtime.core.steps import Steps
from grbl_runtime.core.tool_call import GuardedCall, Pause, Refuse
from grbl_runtime.errors import UsageError
from grbl_runtime.runtime import Run

_MOST_RESUMES = 1000
_LIST_LAST = "Middleware listed after GrblMiddleware supplied it. List GrblMiddleware last."
_SUBAGENTS = (
    "A sub-agent does not inherit middleware. Pass `subagents=guarded_subagents(guard, ...)` to create_deep_agent, "
    "or accept it with `unguarded: [task]` in the constitution."
)


class GraphInvocation(Invocation):
    """Hand the request on under `gated`, and give what comes back to `settle`. A held call is an interrupt."""

    signals = (GraphBubbleUp,)

    def __init__(self, run: Run, request: ToolCallRequest, handler: object) -> None:
        super().__init__(run, request.tool_call["id"] or "")
        self.can_pause = internals.can_pause(request.runtime.config)
        self._request, self._innermost = request, internals.runs_the_tool(handler)

    def history(self) -> Sequence[BaseMessage]:
        return messages_of(self._request.state)

    def resume(self, call: GuardedCall) -> Steps[Pause | Refuse | None]:
        if self.run.proposed(call.call_id or ""):
            return None
        hold, started = yield from call.last_hold()
        if hold is None:
            return None
        # Values are handed out by position, and those after ours belong to interrupts in the tool's own body. So a
        # mark says how many had been given when the call went on: none, if `grbl approve` was enough, or many tries.
        values, ours = [], f"resume values\n{hold}\n"
        mark = (yield from self.run.marked([f"{ours}{n}" for n in range(_MOST_RESUMES)])) if started else None
        for _ in range(int(mark.removeprefix(ours)) if mark else 0) if started else count():
            try:
                values.append(False if internals.says_no(value := interrupt(None)) else value)
            except GraphInterrupt:
                break
        stopped = yield from call.resume(values)
        if not (stopped or started):
            yield from self.run.mark(f"{ours}{len(values)}")
        return stopped

    @contextmanager
    def gated(self) -> Iterator[ToolCallRequest]:
        request, children, descendants = self._request, None, None
        if (tool := request.tool) is not None:
            gate, grbl = gate_for(tool), self.run.chat.runtime
            if gate.escapes:
                refuse_unguarded(grbl.constitution, [tool.name], "its class has its own `invoke` or `run`")
            if internals.delegates(tool) and tool.name not in grbl.constitution.unguarded:
                descendants = _Tripwire(_SUBAGENTS)
            request = request.override(tool=gate.gated)
        if not self._innermost:  # Other middleware comes next, and may choose another tool.
            children = _Tripwire(_LIST_LAST, self)
            tools = [gate_for(other).gated for other in request.runtime.tools]
            request = dataclasses.replace(request, runtime=dataclasses.replace(request.runtime, tools=tools))
        watch = _watching(request.runtime.config, children, descendants) if children or descendants else nullcontext()
        with watch, self.underway():
            yield request

    def settle(self, output: object) -> Steps[None]:
        """Pause now, outside the tool, whose callbacks would take that for its failure. Or account for the output."""
        while self.pause:
            interrupt(self.pause.question)  # A value that is already there was given before this question was put.
        return self.run.read(self.account_for(output, receipt=self._innermost))

    def account_for(self, output: object, *, receipt: bool) -> list[Message]:
        """Give the call's own result its `receipt`. Returns the other messages that the tool added."""
        others = []
        for message in [output] if isinstance(output, ToolMessage) else messages_in(output):
            if not (isinstance(message, ToolMessage) and message.tool_call_id == self.call_id):
                others.append(translate(message))
            elif receipt and (self.accounted or (self._request.tool is None and message.status == "error")):
                if note := self.call and self.call.note:
                    content = message.content
                    message.content = note + content if isinstance(content, str) else [note, *content]
                add_receipt(message, self.run)
        return others


def adopt(run: Run, messages: Sequence[BaseMessage], reply: AIMessage | None) -> Steps[None]:
    """Record a turn that the guard did not see, from the messages alone. What else the model read is its prompt."""
    if reply and (yield from run.marked([translate(reply).ref])):
        return
    if (yield from run.rulebook()).at_answer:
        raise UsageError("The constitution has answer rules, so the graph must call its model through `guarded_model`.")
    history = history_of(run, messages, given=True)
    if reply is None:
        yield from run.hear(history)
        yield from run.read([Message("other", "(a state without messages)")])
        return
    history = [m._replace(accounted=True) if m.role == "assistant" else m for m in history]
    last = max(n for n, message in enumerate(messages) if message is reply)
    yield from run.read((), "(the graph's own prompt)")
    yield from run.hear(history[:last])
    hosted = [block for message in messages if isinstance(message, AIMessage) for block in hosted_blocks(message)]
    yield from run.adopt(history[last], [call["id"] or "" for call in reply.tool_calls], hosted)


class _Tripwire(BaseCallbackHandler):
    """Stops a tool call that is about to run without a gate."""

    raise_error = run_inline = True

    def __init__(self, advice: str, invocation: GraphInvocation | None = None) -> None:
        self._advice, self._invocation = advice, invocation

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        if kwargs.get("tool_call_id") is not None and not (kwargs.get("metadata") or {}).get(GATED):
            raise UsageError(f"{serialized['name']} was about to run unguarded, and did not. {self._advice}")

    def on_tool_end(self, output: Any, **kwargs: Any) -> None:
        """The result gets its receipt here, before other middleware can add to it."""
        if self._invocation:
            self._invocation.account_for(output, receipt=True)


@contextmanager
def _watching(config: RunnableConfig, children: _Tripwire | None, descendants: _Tripwire | None) -> Iterator[None]:
    """Add tripwires to the config that a ToolNode is about to call its tool with."""
    original = config.get("callbacks")
    manager = callbacks_of(config)
    for tripwire, inherit in ((children, False), (descendants, True)):
        if tripwire:
            manager.add_handler(tripwire, inherit)
    config["callbacks"] = manager
    try:
        yield
    finally:
        config["callbacks"] = original
