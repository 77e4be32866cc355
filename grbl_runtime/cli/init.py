"""grbl init"""

import shlex
from pathlib import Path

import click

from grbl_runtime.cli.output import say
from grbl_runtime.cli.servers import NamedTools, TakesTools, config_option
from grbl_runtime.errors import UsageError


@click.command(cls=TakesTools)
@click.argument("tools", required=False)
@click.option(
    "--constitution", "-c", metavar="FILE", default="constitution.yaml", help="Where to write it; - prints it."
)
@click.option("--name", help="The agent's name. Default: that of the current folder.")
@click.option("--observe", is_flag=True, help="Start in observe mode, which records verdicts and holds nothing.")
@click.option("--workspace", metavar="FOLDER", help="Let the agent write files here, as its tools spell the path.")
@config_option
def init(tools: NamedTools, constitution: str, name: str | None, observe: bool, workspace: str | None) -> None:
    """Draft a commented constitution from an agent's tools. An existing file is never replaced.

    TOOLS is an agent or a list of tools as agent.py:name or package.module:name, which is imported, or a JSON file of
    OpenAI, Anthropic or MCP tool definitions. With () after its name, a function that builds the agent is called. MCP
    servers are named as for `grbl mcp`, and are started.

    \b
      grbl init agent.py:agent
      grbl init 'app/agent.py:build()'
      grbl init -- uvx mcp-server-git
      grbl init --config servers.json
    """
    from grbl_runtime.guards.authoring.drafting import draft
    from grbl_runtime.guards.constitution.loading import load

    definitions = tools.read()
    name = name or Path.cwd().name or "agent"
    load({"name": name, "tools": {definition.name: {} for definition in definitions}})
    gateway, mode = bool(definitions and not tools.sources), "observe" if observe else "enforce"
    text = draft(name, definitions, gateway=gateway, mode=mode, workspace=workspace)
    if constitution == "-":
        click.echo(text, nl=False)
        return
    try:
        with Path(constitution).open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(
            f"{constitution}: {error.strerror}. Name another file with -c, or print it with -c -."
        ) from None
    if not definitions:
        message = "To draft them from an agent, delete it and run: grbl init agent.py:agent"
        say(f"Wrote {constitution} with no tools, so each counts as a send. {message}", err=True)
        return
    command = ["grbl", "check", *([] if constitution == "constitution.yaml" else ["-c", constitution])]
    command += ["--tools", *tools.sources] if tools.sources else []
    command += ["--config", tools.config] if tools.config else ["--", *tools.server] if tools.server else []
    declared = sum(definition.kind == "tool" for definition in definitions)
    count = f"{declared} tool{'' if declared == 1 else 's'}"
    say(f"Wrote {constitution} with {count}. Read its guesses, then run: {shlex.join(command)}", err=True)
