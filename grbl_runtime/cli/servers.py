"""The tools and MCP servers that a command line names."""

import logging
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from grbl_runtime.cli.options import together
from grbl_runtime.errors import UsageError
from grbl_runtime.text import clip, visible

if TYPE_CHECKING:
    from grbl_runtime.guards.authoring.definition import ToolDefinition

config_option = click.option(
    "--config", metavar="FILE", help="The servers in an mcpServers file. Their tools are named SERVER__TOOL."
)
_TOOLS = "The agent's tools, as `grbl init` takes them. Repeatable."
tools_options = together(click.option("--tools", metavar="SOURCE", multiple=True, help=_TOOLS), config_option)


class NamedTools(NamedTuple):
    """Where the command line says that an agent's tools are."""

    sources: tuple[str, ...]
    server: tuple[str, ...]
    config: str | None

    def read(self) -> list["ToolDefinition"]:
        """Each tool once. Sources are imported, and MCP servers are started and asked."""
        from grbl_runtime.adapters.definitions import defined_in, read_definitions

        found = [tool for source in self.sources for tool in read_definitions(source)]
        if self.server or self.config:
            from grbl_runtime.adapters.mcp.serving import run_until_signalled
            from grbl_runtime.adapters.mcp.upstream import list_tools

            if (listed := run_until_signalled(partial(list_tools, named_servers(self.server, self.config)))) is None:
                raise click.Abort
            found += defined_in(listed, self.config or self.server[0])
        return list({tool.name: tool for tool in found}.values())


class TakesTools(click.Command):
    """A command that gets its `tools`, its --config and the server that follows -- together, as `NamedTools`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        sources = (given,) if isinstance(given := ctx.params["tools"] or (), str) else given
        ctx.params["tools"] = NamedTools(sources, tuple(args[split + 1 :]), ctx.params.pop("config"))
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND... | -- URL]"]


def named_servers(server: tuple[str, ...], config: str | None) -> dict[str, Any]:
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
