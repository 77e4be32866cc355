"""A gate inside a langchain-core tool, between the validation of its arguments and its body.

Invariant: what is checked is what the body receives, whatever wraps, edits, renames or retries the call outside. The
result is screened before any callback or stream can see it.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from operator import is_
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel, PydanticUserError, ValidationError

from grbl_runtime.adapters.common.setup import setting
from grbl_runtime.adapters.common.validation import only_echoes
from grbl_runtime.adapters.langchain_tools import internals
from grbl_runtime.adapters.langchain_tools.outputs import Output
from grbl_runtime.core.messages import ToolSpec
from grbl_runtime.core.steps import Steps, arun_steps, run_steps
from grbl_runtime.core.tool_call import GuardedCall, Pause, Proceed, Refuse
from grbl_runtime.errors import CallRefused, ToolFailed, UsageError
from grbl_runtime.runtime import Run
from grbl_runtime.values import Json

GATED = "grbl_gated"
"""The metadata key by which callbacks can tell a gated tool."""

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Invocation:
    """One proposed call on its way to a gate. This one cannot pause: a held call is refused."""

    can_pause = False
    signals: tuple[type[BaseException], ...] = ()

    def __init__(self, run: Run, call_id: str | None, *, raises: bool = False) -> None:
        self.run, self.call_id, self.raises = run, call_id, raises
        self.call: GuardedCall | None = None
        self.accounted = False
        """Whether the call reached the gate, or failed validation in words that only echo it."""
        self.pause: Pause | None = None

    def resume(self, call: GuardedCall) -> Steps[Pause | Refuse | None]:
        """File what people have said since the call paused. It is asked only if the call `can_pause`."""
        return call.resume(())

    def history(self) -> Sequence[BaseMessage]:
        """The messages so far. A hand-off repeats them, and they are no part of its result."""
        return ()

    def underway(self) -> AbstractContextManager[None]:
        """Put this around the invocation of a gated tool."""
        return setting(_invocation, self)


_invocation: ContextVar[Invocation] = ContextVar("grbl_invocation")


class Gate:
    """Makes `gated`, a copy of a tool that runs only under `Invocation.underway`."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool
        self.schema = _schema(tool)
        self.spec = ToolSpec(tool.name, tool.description, self.schema)
        ways_in = (getattr(type(tool), name) for name in ("invoke", "ainvoke", "run", "arun"))
        self.escapes = not all(method.__module__.startswith("langchain_core.") for method in ways_in)
        """The tool's class has its own way in, which need not lead through the gate."""
        self.gated = tool.model_copy(update={"metadata": {**(tool.metadata or {}), GATED: True}})
        for name, wrap in zip(internals.bodies(tool), (self._sync, self._async), strict=True):
            if name:
                vars(self.gated)[name] = wrap(getattr(tool, name))
        vars(self.gated)[internals.PARSER] = self._parse

    def proposed(self, arguments: Arguments, supplied: frozenset[str] = frozenset()) -> dict[str, Any]:
        """The part of a body's arguments that the model or a reviewer chose, by name."""
        args, kwargs = arguments
        named = {name: value for name, value in kwargs.items() if name not in supplied}
        if args:
            named[next(iter(self.schema.get("properties") or ["tool_input"]))] = args[0]
        return named

    def _parse(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(self.tool, internals.PARSER)(*args, **kwargs)
        except ValidationError as error:
            if invocation := _invocation.get(None):
                invocation.accounted = only_echoes(error.errors())
            raise

    def _sync(self, body: Callable[..., Any]) -> Callable[..., Any]:
        supplied, ends_run = self._supplied(body), self.tool.return_direct

        @_like(body)
        def gate(*args: Any, **kwargs: Any) -> Any:
            invocation, call = self._enter()
            with _handled(), call:
                stopped = run_steps(invocation.resume(call)) if invocation.can_pause else None
                args, kwargs = self._edited(call, (args, kwargs), supplied)
                start = stopped or call.start(self.proposed((args, kwargs), supplied), self.schema)
                if not isinstance(start, Proceed):
                    return self._stop(invocation, start)
                output = Output(self.tool, body(*args, **kwargs), invocation.history)
                return output.showing(call.finish(output.value, failed=output.failed, ends_run=ends_run))

        return gate

    def _async(self, body: Callable[..., Any]) -> Callable[..., Any]:
        supplied, ends_run = self._supplied(body), self.tool.return_direct

        @_like(body)
        async def gate(*args: Any, **kwargs: Any) -> Any:
            invocation, call = self._enter()
            with _handled():
                async with call:
                    stopped = await arun_steps(invocation.resume(call)) if invocation.can_pause else None
                    args, kwargs = self._edited(call, (args, kwargs), supplied)
                    start = stopped or await call.astart(self.proposed((args, kwargs), supplied), self.schema)
                    if not isinstance(start, Proceed):
                        return self._stop(invocation, start)
                    output = Output(self.tool, await body(*args, **kwargs), invocation.history)
                    return output.showing(await call.afinish(output.value, failed=output.failed, ends_run=ends_run))

        return gate

    def _enter(self) -> tuple[Invocation, GuardedCall]:
        if (it := _invocation.get(None)) is None:
            raise UsageError(f"The guarded copy of {self.tool.name} was called outside its conversation.")
        it.accounted = True
        it.call = it.run.tool_call(self.tool.name, it.call_id, can_pause=it.can_pause, signals=it.signals)
        return it, it.call

    def _supplied(self, body: Callable[..., Any]) -> frozenset[str]:
        """The parameters that the framework fills."""
        plumbing = {"callbacks", "run_manager"} & inspect.signature(body).parameters.keys()
        return frozenset({*internals.injected(self.tool), *plumbing, internals.config_parameter(body) or ""})

    def _edited(self, call: GuardedCall, arguments: Arguments, supplied: frozenset[str]) -> Arguments:
        """The body's arguments after any edit by a reviewer."""
        if call.edited is None:
            return arguments
        given = {name: value for name, value in arguments[1].items() if name in supplied}
        injected = {name: given[name] for name in given.keys() & internals.fields(self.tool)}
        args, kwargs = internals.validated(self.tool, call.edited | injected, call.call_id)
        return args, kwargs | given

    def _stop(self, invocation: Invocation, start: Pause | Refuse) -> object:
        """A value and not an exception, so that nothing retries the call, and no callback takes it for a failure."""
        if isinstance(start, Pause):
            invocation.pause, start = start, Refuse(f"Held for approval as {start.question['id']}.")
        if invocation.call_id is None:
            if invocation.raises and start.decision:
                raise CallRefused(start.decision)
            message: object = start.text
        else:
            message = ToolMessage(start.text, tool_call_id=invocation.call_id, name=self.tool.name, status="error")
        return (message, None) if self.tool.response_format == "content_and_artifact" else message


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
            config = internals.config_parameter(body)
            gate.__annotations__ = {config: RunnableConfig} if config else {}
        return gate

    return dress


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
