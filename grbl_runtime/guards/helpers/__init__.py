"""Functions that rules can call, for the things that regular expressions get wrong.

Each is pure: no name is resolved and no file is opened. Each raises ValueError for input that it cannot read, or that
two programs would read differently, and that denies the call; `errors.Uncertain` asks instead. Messages never repeat
the input.
"""

from collections.abc import Callable

from grbl_runtime.guards.helpers import content, network, paths, shell, sql

HELPERS: dict[str, Callable[..., object]] = {
    helper.__name__: helper
    for helper in (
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
