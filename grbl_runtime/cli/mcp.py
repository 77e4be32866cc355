"""grbl mcp"""

import json
import os
from contextlib import ExitStack
from difflib import unified_diff
from os.path import expanduser

import click

from grbl_runtime.cli.options import (
    by_option,
    constitution_option,
    json_option,
    ledger_option,
    login,
    open_runtime_of,
    open_runtimes,
)
from grbl_runtime.cli.output import echo_json, say
from grbl_runtime.cli.servers import config_option, named_servers
from grbl_runtime.http_servers import listen


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("server", nargs=-1, metavar="[-- COMMAND... | URL]")
@constitution_option("The constitution. Default: $GRBL_CONSTITUTION, else constitution.yaml.")
@ledger_option
@config_option
@click.option("--conversation", metavar="ID", help="Continue this conversation. Default: a new one at each start.")
@click.option("--principal", metavar="NAME", default=login, help="Who is at the client. Default: your login.")
@click.option("--context", metavar="NAME", help="The kind of work, for rules to read.")
@click.option("--no-elicit", is_flag=True, help="Never ask in the client: held calls wait for `grbl approve`.")
@click.option(
    "--http",
    "port",
    metavar="PORT",
    type=click.IntRange(0, 65535),
    help="Serve streamable HTTP, to clients that bear the token in $GRBL_MCP_TOKEN.",
)
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where --http listens. Default: 127.0.0.1.")
@click.option("--changes", is_flag=True, help="Show the changed tools that are held for review, and exit.")
@click.option("--accept", metavar="ID", help="Accept one of those changes, and exit.")
@by_option
@json_option
def mcp(
    server: tuple[str, ...],
    constitution: str | None,
    ledger: str,
    config: str | None,
    conversation: str | None,
    principal: str,
    context: str | None,
    no_elicit: bool,
    port: int | None,
    host: str,
    changes: bool,
    accept: str | None,
    by: str,
    as_json: bool,
) -> None:
    """Guard MCP servers as a gateway. Give your client this command in place of the server's.

    \b
      grbl mcp -- uvx mcp-server-git
      grbl mcp https://tools.example.com/mcp
      grbl mcp --config servers.json

    The ledger is created if need be.
    """
    from grbl_runtime import Runtime, UsageError
    from grbl_runtime.adapters.mcp import open_gateway, serving
    from grbl_runtime.core import pins

    # A client starts this command with no shell.
    constitution, ledger = constitution and expanduser(constitution), expanduser(ledger)  # noqa: PTH111
    if sum(map(bool, (server, config, changes, accept))) != 1:
        raise UsageError("Give one of: a server's command after --, its URL, --config, --changes or --accept.")
    if accept:
        say(f"Accepted the new {pins.accept(open_runtime_of(accept, constitution, ledger), accept, by=by)} as {by}.")
        return
    if changes:
        _show_changes(constitution, ledger, as_json)
        return

    servers = named_servers(server, config)
    with ExitStack() as stack:
        if port is None:
            wire = serving.claim_stdout()
        else:
            token = serving.checked_token(os.environ.get("GRBL_MCP_TOKEN", ""))
            listener = stack.enter_context(listen(host, port))
        grbl = stack.enter_context(Runtime(constitution or "constitution.yaml", ledger=ledger))
        chat = grbl.run(conversation, principal=principal or None, context=context).chat

        async def serve() -> None:
            async with open_gateway(chat, servers, elicit=not no_elicit) as gateway:
                if port is None:
                    await serving.serve_stdio(gateway, wire)
                else:
                    place = f"[{host}]" if ":" in host else host
                    say(f"Serving http://{place}:{listener.getsockname()[1]}/mcp", err=True)
                    await serving.serve_http(serving.http_app(gateway, token, host=host), listener)

        serving.run_until_signalled(serve)


def _show_changes(constitution: str | None, ledger: str, as_json: bool) -> None:
    from grbl_runtime.core import pins

    waiting = [change for runtime in open_runtimes(constitution, ledger) for change in pins.changes(runtime)]
    if as_json:
        echo_json(waiting)
        return
    for change in waiting:
        say(f"{change.id}  {change.tool}")
        old, new = (
            json.dumps(each, indent=2, sort_keys=True).splitlines() for each in (change.accepted, change.offered)
        )
        for line in unified_diff(old, new, "accepted", "offered", lineterm=""):
            say(f"  {line}")
    say("`grbl mcp --accept ID` accepts one." if waiting else "No changed tool is waiting.", err=True)
