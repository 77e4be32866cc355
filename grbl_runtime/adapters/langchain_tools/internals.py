"""Everything that is read from the private names of langchain-core's tools. Its test names what has moved."""

from collections.abc import Callable, Iterable
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tools.base import _get_runnable_config_param
from langchain_core.utils.pydantic import get_fields

config_parameter = _get_runnable_config_param
"""The name of a function's RunnableConfig parameter, if it has one."""

PARSER = "_parse_input"
"""The method that validates a tool's arguments."""


def bodies(tool: BaseTool) -> tuple[str | None, str | None]:
    """The attributes that hold the tool's sync and async code, which run after validation."""
    kind = type(tool)
    plain = kind._run in (StructuredTool._run, Tool._run) and kind._arun in (StructuredTool._arun, Tool._arun)
    run, arun = ("func", "coroutine") if plain else ("_run", "_arun")
    has_own_async = getattr(tool, arun) and kind._arun is not BaseTool._arun
    return run if getattr(tool, run) else None, arun if has_own_async else None


def fields(tool: BaseTool) -> set[str]:
    """The names of all the tool's arguments, whoever supplies them."""
    named = set() if isinstance(tool.args_schema, dict) else set(get_fields(tool.get_input_schema()))
    return named | tool._injected_args_keys


def injected(tool: BaseTool) -> set[str]:
    """The arguments that the framework supplies, and no model sees."""
    names: Iterable[str] = fields(tool)
    return set(names) - tool._filter_injected_args(dict.fromkeys(names)).keys()


def validated(tool: BaseTool, args: dict[str, Any], call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What the tool's body would be called with."""
    return tool._to_args_and_kwargs(args, call_id)


def runs_alone(tool: BaseTool) -> bool:
    """Whether the tool can be called synchronously with nothing but a model's arguments."""
    body: Callable[..., Any] | None = getattr(tool, "func", tool._run)
    return body is not None and not injected(tool) and not config_parameter(body)
