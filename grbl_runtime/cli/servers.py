"""The tools and MCP servers that a command line names."""

from __future__ import annotations

import logging
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from grbl_runtime.cli.output import clip, visible
from grbl_runtime.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from grbl_runtime.adapters.mcp.config import Address
    from grbl_runtime.guards.authoring.definition import ToolDefinition

config_option = click.option(
    "--config", metavar="FILE", help="The servers in an mcpServers file. Their tools are named SERVER__TOOL."
)


def tools_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --tools and --config, for `named_tools`."""
    help = "The agent's tools, as `grbl init` takes them. Repeatable."
    return click.option("--tools", metavar="SOURCE", multiple=True, help=help)(config_option(command))


class TakesServer(click.Command):
    """A command with arguments of its own, which gets whatever follows -- as `server`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.params["server"] = tuple(args[split + 1 :])
        return super().parse_args(ctx, args[:split])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND... | -- URL]"]


def named_tools(sources: Iterable[str], server: tuple[str, ...], config: str | None) -> list[ToolDefinition]:
    """All the tools that the command line names, each once."""
    from grbl_runtime.adapters.definitions import read_definitions

    found = [*(tool for source in sources for tool in read_definitions(source)), *_tools_of_servers(server, config)]
    return list({tool.name: tool for tool in found}.values())


def _tools_of_servers(server: tuple[str, ...], config: str | None) -> list[ToolDefinition]:
    """Start the MCP servers that the command line names, if any, and ask for their tools."""
    if not (server or config):
        return []
    from grbl_runtime.adapters.definitions import defined_in
    from grbl_runtime.adapters.mcp.serving import run_until_signalled
    from grbl_runtime.adapters.mcp.upstream import list_tools

    if (tools := run_until_signalled(partial(list_tools, named_servers(server, config)))) is None:
        raise click.Abort
    return defined_in(tools, config or server[0])


def named_servers(server: tuple[str, ...], config: str | None) -> dict[str, Address]:
    """Their addresses. From here on, what is logged about them goes to standard error, a line at a time."""
    from grbl_runtime.adapters.mcp.config import from_command, from_file

    if server and config:
        raise UsageError("Give a server or --config, not both.")
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    handler.addFilter(_is_news)
    logging.basicConfig(handlers=[handler])
    return from_file(config) if config else from_command(server)


def _is_news(record: logging.LogRecord) -> bool:
    """The gateway reports its servers' faults itself, by name. That stopping cuts open streams is no fault."""
    cause = record.exc_info[1] if record.exc_info else None
    return not (record.name.startswith("mcp.client.") or "graceful shutdown" in f"{record.msg} {cause}")


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
        return f"grbl: {visible(clip(record.getMessage().strip() + cause, 1000))}"
