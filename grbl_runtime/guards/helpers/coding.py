"""What a coding agent's call would touch, whether it is a shell command or a tool for files or the web.

The conversation's `attrs` give the `project` folder, the call's `cwd` and the user's `home`. In a path or a host, "?"
stands for a part that the shell works out.
"""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress

from grbl_runtime.guards.helpers import network, paths, shell
from grbl_runtime.values import Json

_PATH_ARGUMENTS = ["file_path", "notebook_path", "path", "paths"]
_CLIENTS = ("claude", "codex")
_TEMPORARY = re.compile(r"(?:/private)?(?:/var)?/tmp/[^/]+|(?:/private)?/var/folders/[^/]+/[^/]+/T/[^/]+")
_LONGEST = 1024


def paths_read(args: dict[str, Json], attrs: dict[str, Json]) -> list[str]:
    """The files that a command reads, or else those that the arguments name. Each is absolute if it can be known."""
    if "command" in args:
        return _absolute(_effects(args).reads, attrs)
    searched = [posixpath.join(args.get("path") or "", args["glob"])] if args.get("glob") else []
    return _absolute(_named(args) + searched, attrs)


def paths_written(args: dict[str, Json], attrs: dict[str, Json]) -> list[str]:
    """The files that a command writes or removes, or else those that the arguments name."""
    return _absolute(_effects(args).writes if "command" in args else _named(args), attrs)


def paths_removed(args: dict[str, Json], attrs: dict[str, Json]) -> list[str]:
    """The files and whole folders that a command removes or moves away."""
    return _absolute(_effects(args).removes if "command" in args else [], attrs)


def in_project(path: str, attrs: dict[str, Json], also: list[str]) -> bool:
    """Whether an absolute path is in the project, in one of the folders `also`, or among temporary files."""
    if any(paths.inside(path, folder) for folder in _absolute([attrs["project"], *also], attrs)):
        return True
    # A temporary folder that holds the project or the home is no scratch space.
    found = _TEMPORARY.match(path)
    held = found and any(paths.inside(attrs[key], found[0]) for key in ("project", "home"))
    return path in ("/tmp", "/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty") or bool(found and not held)


def hosts_reached(args: dict[str, Json]) -> list[str]:
    """The hosts, other than this machine, that a command or a `url` names."""
    found = _effects(args).hosts if "command" in args else [network.host(args["url"])]
    return sorted(host.replace(shell.UNKNOWN, "?") for host in found if not _is_local(host))


def known_host(host: str, listed: list[str], said: str) -> bool:
    """Whether a host is `listed`, as for `host_in`, or stands in what was `said`."""
    if "?" in host:
        return False
    name = re.escape(host.removeprefix("www."))
    return network.host_in(host, listed) or bool(re.search(rf"(?i)(?<![\w.@-])(?:www\.)?{name}(?![\w-]|\.\w)", said))


def reached_by(host: str, calls: list[Json]) -> bool:
    """Whether any of these calls' arguments reached the host."""
    for args in calls if "?" not in host else ():
        with suppress(ValueError, KeyError):
            if host in str(args).lower() and host in hosts_reached(args):
                return True
    return False


def command_risks(command: str) -> list[str]:
    """The shell pack's risks, and whichever apply of `publishes`, `prints-credentials` and `starts-agent`.

    Unlike `shell_risks`, it believes the variables that the command itself sets.
    """
    found = shell.effects(command)
    more = {
        "publishes": found.publishes or not all(map(_is_local, found.uploads_to)),
        "prints-credentials": found.prints_credentials,
        "starts-agent": any(
            name in _CLIENTS and rest not in (["--version"], ["--help"]) for name, *rest in found.programs
        ),
    }
    return sorted(found.risks.union(risk for risk, applies in more.items() if applies))


def _effects(args: dict[str, Json]) -> shell.Effects:
    return shell.effects("\n".join(shell.shell_lines(args, ["command"])))


def _named(args: dict[str, Json]) -> list[str]:
    return paths.paths_in(given) if (given := {key: args[key] for key in _PATH_ARGUMENTS if args.get(key)}) else []


def _absolute(found: Iterable[str], attrs: dict[str, Json]) -> list[str]:
    absolute = set()
    for path in found:
        if path.startswith(shell.UNKNOWN) or len(path) > _LONGEST:
            path = f"/?/{path[-_LONGEST:].replace('..', '?')}"
        elif path.partition("/")[0] == "~":
            path = attrs["home"] + path[1:]
        elif not re.match(r"[/~]|[A-Za-z]:[/\\]", path):
            path = posixpath.join(attrs["cwd"], path)
        absolute.add(re.sub(r"[\x00-\x1f]", "?", posixpath.normpath(path)))
    return sorted(absolute)


def _is_local(host: str) -> bool:
    return bool(re.fullmatch(r"(?:.+\.)?localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1?\]", host))
