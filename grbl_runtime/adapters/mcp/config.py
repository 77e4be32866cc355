"""Where the servers are: a command, a URL, or the mcpServers file that MCP clients share."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from dotenv import dotenv_values
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from grbl_runtime.errors import UsageError
from grbl_runtime.values import Json

_URL = re.compile("https?://", re.IGNORECASE)
_VARIABLE = re.compile(r"\$\{(?:env:)?(/|[A-Za-z_]\w*(?::\w[^}]*)?)(?::-([^}]*))?\}")
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT, _LAST_COMMA = (re.compile(f"{_STRING}|{each}") for each in (r"//.*|/\*(?s:.*?)\*/", r",(?=\s*[]}])"))
_PARENT = "GRBL_MCP_PARENT_CONFIG"

_Text = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value)]


class Address(BaseModel):
    """One entry of an mcpServers file, in any client's spelling. Keys that only concern the client are ignored."""

    model_config = ConfigDict(frozen=True)

    type: Literal["stdio", "http", "streamable-http", "streamable_http", "streamableHttp", "sse"] | None = Field(
        default=None, validation_alias=AliasChoices("type", "transport", "transportType")
    )
    command: str | None = None
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    env_file: str | None = Field(default=None, validation_alias="envFile")
    cwd: str | None = None
    url: str | None = Field(default=None, validation_alias=AliasChoices("url", "httpUrl", "serverUrl"))
    headers: dict[str, _Text] = {}
    only: list[str] | None = Field(default=None, validation_alias="includeTools")
    never: list[str] = Field(default=[], validation_alias=AliasChoices("disabledTools", "excludeTools"))

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either "command" or "url"')
        if self.url and not _URL.match(self.url):
            raise ValueError("its URL must start with http:// or https://")
        return self

    def offers(self, tool: str) -> bool:
        return tool not in self.never and (self.only is None or tool in self.only)


class _Project(BaseModel):
    """What Claude Code keeps for one folder in ~/.claude.json."""

    servers: dict[str, Json] = Field(default={}, validation_alias="mcpServers")
    disabled: list[str] = Field(default=[], validation_alias="disabledMcpServers")


def from_command(words: Sequence[str]) -> dict[str, Address]:
    """One server, whose tools keep their names. A command gets our environment, less our own settings."""
    if _URL.match(words[0]):
        if len(words) > 1:
            raise UsageError("A server's URL takes no arguments. Put options before it, and headers in --config.")
        return {"": Address(url=words[0])}
    if not words[0]:
        raise UsageError("The server's command is empty.")
    env = {name: value for name, value in os.environ.items() if name == _PARENT or not name.startswith("GRBL_")}
    return {"": Address(command=words[0], args=list(words[1:]), env=env)}


def from_file(name: str) -> dict[str, Address]:
    """The enabled servers, by the prefix of their tools' names. Raises UsageError."""
    path = Path(name).expanduser().resolve()
    if os.environ.get(_PARENT) == str(path):
        raise UsageError(f"{name}: it lists the gateway itself. Move the servers to guard into a file of their own.")
    document = _read(path, name)
    entries, project = _entries(document, path, name)
    variables = _variables(document, project or path.parent)
    servers: dict[str, Address] = {}
    for title, entry in entries.items():
        if isinstance(entry, dict) and (entry.get("disabled") is True or entry.get("enabled") is False):
            continue
        prefix = re.sub(r"[^A-Za-z0-9-]+", "_", title).strip("_")
        if not prefix or prefix in servers:
            raise UsageError(f'{name}: "{title}" needs a name of its own, in ASCII letters and digits.')
        try:
            address = Address.model_validate(_expanded(entry, variables))
        except ValidationError as error:
            raise UsageError(f"{name}: {_fault(error, title)}.") from None
        except KeyError as error:
            why = "only an editor can fill in. Use an environment variable" if ":" in error.args[0] else "is not set"
            raise UsageError(f'{name}: "{title}" uses ${{{error.args[0]}}}, which {why}.') from None
        env = _env_file((project or path.parent) / address.env_file, name) if address.env_file else {}
        # Clients start a project's servers in the project's folder.
        cwd = str(project / (address.cwd or "")) if project and project.is_dir() else address.cwd
        servers[prefix] = address.model_copy(update={"env": env | address.env | {_PARENT: str(path)}, "cwd": cwd})
    if not servers:
        raise UsageError(f"{name}: it lists no enabled server.")
    return servers


def _read(path: Path, name: str) -> Json:
    """The file's JSON. Editors allow comments and trailing commas, which are blanked so that positions hold."""

    def unique(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
        keys = [key for key, _ in pairs]
        if len(set(keys)) < len(keys):
            raise UsageError(f'{name}: "{max(keys, key=keys.count)}" is given twice.')
        return dict(pairs)

    try:
        text = path.read_text(encoding="utf-8-sig")
        for extra in (_COMMENT, _LAST_COMMA):
            text = extra.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
        return json.loads(text, object_pairs_hook=unique)
    except OSError as error:
        raise UsageError(f"{name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{name}: it is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{name}:{error.lineno}: not valid JSON at column {error.colno}: {error.msg}.") from None
    except RecursionError:
        raise UsageError(f"{name}: it is nested too deep.") from None


def _entries(document: Json, path: Path, name: str) -> tuple[dict[str, Json], Path | None]:
    """The table of servers, and the folder of the project that they belong to, if the file is a client's own."""
    project = None
    if path.parent.name in (".vscode", ".cursor", ".devcontainer"):
        project = Path.cwd() if path.parent.parent == Path.home() else path.parent.parent
    elif path.name == ".mcp.json" or path.suffix == ".code-workspace":
        project = path.parent
    match document:
        case {"projects": dict(projects)}:
            return _claude_code_entries(document.get("mcpServers") or {}, projects, name)
        case (
            {"mcpServers": dict(table)}
            | {"servers": dict(table)}
            | {"mcp": {"servers": dict(table)}}
            | {"settings": {"mcp": {"servers": dict(table)}}}
            | {"customizations": {"vscode": {"mcp": {"servers": dict(table)}}}}
        ):
            return table, project
    raise UsageError(f'{name}: expected a JSON object with the servers under "mcpServers".')


def _claude_code_entries(shared: Json, projects: dict[str, Json], name: str) -> tuple[dict[str, Json], Path | None]:
    """The user's servers, with those of the project that we run in, or else of the only project that has any."""
    try:
        known = TypeAdapter(dict[Path, _Project]).validate_python(projects)
        shared = TypeAdapter(dict[str, Json]).validate_python(shared)
    except ValidationError as error:
        raise UsageError(f"{name}: {_fault(error)}.") from None
    around = [folder for folder in known if Path.cwd().is_relative_to(folder)]
    with_servers = [folder for folder, project in known.items() if project.servers]
    if not around and len(with_servers) > 1:
        raise UsageError(
            f"{name}: it has servers for {', '.join(map(str, with_servers))}. Run in one of these folders."
        )
    if (folder := max(around or with_servers, key=lambda each: len(each.parts), default=None)) is None:
        return shared, None
    entries = shared | known[folder].servers
    return {title: entry for title, entry in entries.items() if title not in known[folder].disabled}, folder


def _variables(document: Json, folder: Path) -> dict[str, str]:
    """What ${NAME} may name: the environment, what clients define, and VS Code's inputs that have a default."""
    inputs = document.get("inputs")
    return {
        "CLAUDE_PROJECT_DIR": str(folder),
        **os.environ,
        **dict.fromkeys(("workspaceFolder", "workspaceRoot", f"workspaceFolder:{folder.name}", "cwd"), str(folder)),
        **dict.fromkeys(("/", "pathSeparator"), os.sep),
        "workspaceFolderBasename": folder.name,
        "userHome": str(Path.home()),
        **{
            f"input:{each.get('id')}": each["default"]
            for each in (inputs if isinstance(inputs, list) else ())
            if isinstance(each, dict) and isinstance(each.get("default"), str)
        },
    }


def _env_file(path: Path, name: str) -> dict[str, str]:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            values = dotenv_values(stream=stream, interpolate=False)
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{name}: its envFile {path} cannot be read: {error}.") from None
    return {key: value for key, value in values.items() if value is not None}


def _fault(error: ValidationError, *within: str) -> str:
    fault = error.errors()[0]
    why = fault["msg"].removeprefix("Value error, ").partition(" or instance of")[0]
    return f"{'.'.join(map(str, (*within, *fault['loc'])))}: {why}"


def _expanded(value: Json, variables: Mapping[str, str]) -> Json:
    """Fill in ${NAME}, ${NAME:-default} and a leading ~/, and drop nulls. Raises KeyError."""
    if isinstance(value, str):
        text = f"{variables['userHome']}{value[1:]}" if value.startswith("~/") else value
        return _VARIABLE.sub(lambda m: variables[m[1]] if m[2] is None else variables.get(m[1]) or m[2], text)
    if isinstance(value, dict):
        return {key: _expanded(item, variables) for key, item in value.items() if item is not None}
    return [_expanded(item, variables) for item in value] if isinstance(value, list) else value
