"""Functions that rules can call, for the things that regular expressions get wrong.

Each is pure: no name is resolved and no file is opened. Each raises ValueError for input that it cannot read, or that
two programs would read differently, and that denies the call; `errors.Uncertain` asks instead. Messages never repeat
the input.
"""

from collections.abc import Callable

from grbl_runtime.guards.helpers import coding, content, network, paths, shell, sql

HELPERS: dict[str, Callable[..., object]] = {
    helper.__name__: helper
    for helper in (
        coding.paths_read,
        coding.paths_written,
        coding.paths_removed,
        coding.in_project,
        coding.hosts_reached,
        coding.known_host,
        coding.reached_by,
        coding.command_risks,
        content.texts,
        content.holds,
        network.host,
        network.scheme,
        network.is_public,
        network.domain,
        network.domains,
        network.host_in,
        paths.inside,
        paths.path_like,
        paths.paths_in,
        paths.is_sensitive,
        paths.holds_credentials,
        shell.shell_lines,
        shell.runs,
        shell.runs_only,
        shell.shell_risks,
        sql.sql_actions,
        sql.sql_tables,
        sql.sql_risks,
        sql.sql_unknown_functions,
    )
}
