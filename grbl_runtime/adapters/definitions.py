"""Find out which tools an agent has, from its Python objects or from a JSON file."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError

from grbl_runtime.adapters.transcripts import json_values
from grbl_runtime.errors import ConstitutionError, UsageError
from grbl_runtime.guards.authoring.definition import ToolDefinition

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def read_definitions(source: str) -> list[ToolDefinition]:
    """The tools at `module:name` or `file.py:name`, which is imported, or in a JSON file. Raises UsageError.

    The name may be an agent of LangChain, Pydantic AI or the OpenAI Agents SDK, or a list of tools or functions.
    `name()` calls a factory for one. The file holds OpenAI, Anthropic or MCP tool definitions.
    """
    place, _, name = source.rpartition(":")
    if Path(source).is_file() and not source.endswith(".py"):
        found = [value for _, value in json_values(Path(source))]
    elif place and all(part.isidentifier() for part in name.removesuffix("()").split(".")):
        found = _imported(place, name)
    else:
        raise UsageError(
            f"{source}: give the agent or its tools as agent.py:name, a function that builds the agent as "
            "'agent.py:name()' with no arguments, or a JSON file of tool definitions."
        )
    return defined_in(found, source)


def defined_in(found: Any, source: str) -> list[ToolDefinition]:
    """The tools in an agent, a list or a JSON document, each once. Raises UsageError, which names `source`."""
    try:
        definitions = {definition.name: definition for definition in _definitions(found, {})}
    except PydanticUserError:
        raise UsageError(f"{source}: a function's parameter has no JSON Schema. Name the agent instead.") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"{source}: {error}.") from None
    if not definitions:
        raise UsageError(f"{source}: there are no tools in it.")
    return list(definitions.values())


def _imported(place: str, name: str) -> Any:
    before = sys.path[:]
    module, sys.path[:] = _located(place)
    try:
        with redirect_stdout(sys.stderr):  # Our own output may be JSON or a draft.
            found = attrgetter(name.removesuffix("()"))(import_module(module))
            if name.endswith("()"):
                found = found()
                return asyncio.run(found) if inspect.iscoroutine(found) else found
    except (Exception, SystemExit) as error:
        if isinstance(error, ConstitutionError):
            advice = (
                "\nIt loads a constitution itself. Until that works, name a list of tools in a module that does not."
            )
        elif isinstance(error, SystemExit):
            advice = '\nIt ran as a program. Put that part under `if __name__ == "__main__":`.'
        else:
            advice = ""
        raise UsageError(f"Cannot load {name} from {place}: {type(error).__name__}: {error}{advice}") from None
    finally:
        sys.path[:] = before
    # It may as well be a tool as a factory, so it is never called on a guess.
    if callable(found) and _framework(found) is None:
        raise UsageError(
            f"{place}:{name} is not an agent or a list of tools. If it builds one with no arguments, write "
            f"'{place}:{name}()' to have it called. Otherwise name a list of the tools."
        )
    return found


def _located(place: str) -> tuple[str, list[str]]:
    """The module's name, and a search path on which its own imports work, whether it is run as a script or with -m."""
    if not place.endswith(".py"):
        return place, [str(Path.cwd()), *sys.path]
    if not (file := Path(place).resolve()).is_file():
        raise UsageError(f"{place}: there is no such file.")
    root = file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    return module, [str(root), *sys.path, str(file.parent), str(Path.cwd())]


def _definitions(found: Any, met: dict[int, Any]) -> Iterator[ToolDefinition]:
    """No framework has to be installed but the one in use. `met` holds the agents so far, which may form a cycle."""
    if isinstance(found, Mapping):
        yield from _in_json(found, met)
    elif isinstance(found, list | tuple):
        for each in found:
            yield from _definitions(each, met)
    elif reader := _READERS.get(_framework(found)):
        yield from reader(found, met)
    elif callable(found):
        yield from _of_langchain(found, met)
    else:
        raise ValueError(f"a {type(found).__name__} is not an agent, a tool or a list of tools")


def _framework(found: Any) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(found).__mro__)
    return next((package for package in packages if package in _READERS), None)


def _is_new(agent: Any, met: dict[int, Any]) -> bool:
    new, met[id(agent)] = id(agent) not in met, agent
    return new


def _in_json(found: Mapping[str, Any], met: dict[int, Any]) -> Iterator[ToolDefinition]:
    if isinstance(found.get("name"), str) and "tools" not in found:
        schema: Any = next((found[key] for key in _SCHEMA_KEYS if found.get(key)), {})
        returns, claims = (dict(found.get(key) or {}) for key in ("outputSchema", "annotations"))
        definition = ToolDefinition(found["name"], str(found.get("description") or ""), schema, returns, claims)
        if not (isinstance(schema, Mapping) and isinstance(definition.arguments, Mapping)):
            raise ValueError(f"the arguments of {found['name']} are not described by a JSON Schema")
        yield definition
    elif found.keys() & {"mcpServers", "servers"}:
        raise ValueError("it lists MCP servers, not tools. Give it as --config, which starts them")
    elif inner := [found[key] for key in ("function", "tools", "result") if key in found]:
        yield from _definitions(inner, met)
    elif isinstance(found.get("type"), str):
        yield ToolDefinition(found["type"], kind="hosted")
    else:
        yield from _definitions(list(found.values()), met)


def _of_langchain(found: Any, met: dict[int, Any]) -> Iterator[ToolDefinition]:
    if hasattr(found, "tool_call_schema") or _framework(found) is None:
        from langchain_core.utils.function_calling import convert_to_openai_function

        backend = getattr(_captured(getattr(found, "func", None), "self", None), "backend", None)  # deepagents' files
        scratch = type(backend).__name__ == "StateBackend"
        yield from (replace(each, scratch=scratch) for each in _in_json(convert_to_openai_function(found), met))
        inner = list(_captured(getattr(found, "func", None), "subagent_graphs", {}).values())  # deepagents' `task`
    elif hasattr(found, "tools_by_name"):
        inner = list(found.tools_by_name.values())
    elif hasattr(found, "nodes"):
        inner = [getattr(node, "bound", None) or getattr(node, "runnable", None) for node in found.nodes.values()]
    else:
        yield from _definitions(getattr(found, "kwargs", {}).get("tools", []), met)
        inner = [getattr(found, "bound", None)]
    yield from _definitions([each for each in inner if _framework(each) and _is_new(each, met)], met)


def _of_pydantic_ai(found: Any, met: dict[int, Any]) -> Iterator[ToolDefinition]:
    if hasattr(found, "tool_def"):
        yield ToolDefinition(found.name, found.description or "", found.tool_def.parameters_json_schema)
    elif hasattr(found, "wrapped"):
        prefix = f"{found.prefix}_" if hasattr(found, "prefix") else ""
        renamed = {old: new for new, old in getattr(found, "name_map", {}).items()}
        yield from (replace(d, name=prefix + renamed.get(d.name, d.name)) for d in _definitions(found.wrapped, met))
    elif isinstance(tools := getattr(found, "tools", None), Mapping):
        yield from _definitions(list(tools.values()), met)
    else:  # An agent, several toolsets, or one whose tools are known only while it runs.
        yield from _definitions(list(getattr(found, "toolsets", ())), met)
        for output in getattr(getattr(found, "_output_toolset", None), "processors", {}).values():
            if function := getattr(output, "_function_schema", None):
                yield ToolDefinition(function.function.__name__, function.description or "", function.json_schema)
        natives = (each for each in getattr(found, "_cap_native_tools", ()) if not getattr(each, "optional", True))
        yield from (ToolDefinition(native.kind, kind="hosted") for native in natives)


def _of_openai_agents(found: Any, met: dict[int, Any]) -> Iterator[ToolDefinition]:
    inner = []
    if hasattr(found, "params_json_schema"):
        yield ToolDefinition(getattr(found, "qualified_name", found.name), found.description, found.params_json_schema)
        inner = [getattr(found, "_agent_instance", None)]
    elif hasattr(found, "on_invoke_handoff"):
        body = next(iter(getattr(found.on_invoke_handoff, "args", ())), found.on_invoke_handoff)
        # The guard's copy of a handoff has made the same test.
        plain = _captured(body, "only_transfers", False) or _captured(body, "on_handoff", True) is None
        yield ToolDefinition(
            found.tool_name, found.tool_description, found.input_json_schema, kind="handoff" if plain else "tool"
        )
        inner = [found._agent_ref and found._agent_ref()]
    elif not hasattr(found, "handoffs"):
        local = getattr(found, "on_invoke_tool", None) or (found.name == "shell" and found.executor)
        label = getattr(found, "tool_config", None) or {}
        yield ToolDefinition(label.get("server_label", found.name), kind="tool" if local else "hosted")
    elif _is_new(found, met):
        from agents import handoff

        inner = [*found.tools, *(handoff(each) if hasattr(each, "handoffs") else each for each in found.handoffs)]
    yield from _definitions(list(filter(None, inner)), met)


def _captured(function: Any, name: str, default: Any) -> Any:
    """A variable that a closure holds."""
    return inspect.getclosurevars(function).nonlocals.get(name, default) if inspect.isfunction(function) else default


_READERS: dict[str | None, Callable[[Any, dict[int, Any]], Iterator[ToolDefinition]]] = {
    "langchain_core": _of_langchain,
    "langgraph": _of_langchain,
    "pydantic_ai": _of_pydantic_ai,
    "agents": _of_openai_agents,
}
