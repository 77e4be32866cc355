"""Rule packs: one entry under `include:` stands for a few ordinary rules.

A pack's settings are written into its rules as literals, so protecting the rules protects the settings too. A change to
a rule's text must be ratified by everyone who protects the pack, so what a pack knows belongs in the helpers.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, StringConstraints, model_validator

from grbl_runtime.guards import detectors
from grbl_runtime.guards.helpers import network, paths, sql
from grbl_runtime.text import did_you_mean

_Names = Annotated[tuple[Annotated[str, StringConstraints(pattern=r"\S")], ...], Field(min_length=1)]
_Rule = dict[str, Any]
_WITHOUT = "Make the call without it."

USUAL_ARGUMENTS = {
    "paths": (
        *("path", "paths", "file", "files", "file_path", "filepath", "filename", "file_name", "directory", "dir"),
        *("dir_path", "folder", "source", "destination", "source_path", "destination_path"),
    ),
    "shell": ("command", "commands", "cmd", "script"),
    "sql": ("sql", "query", "statement"),
    "urls": ("url", "urls", "uri", "link", "endpoint"),
}


class Include(BaseModel):
    """A rule pack and its settings. A bare name stands for the pack with none."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    pack: Literal["secrets", "personal", "paths", "shell", "sql", "urls"] = Field(description="Which pack to include.")
    id: str | None = Field(None, min_length=1, description="Starts the ids of its rules. Left out: the pack's name.")
    tools: _Names | None = Field(None, description="Names or globs. Only secrets and personal may leave it out.")
    tier: Literal["ordinary", "entrenched", "eternity"] = Field("ordinary", description="The tier of its rules.")
    then: Literal["deny", "ask", "warn"] | None = Field(None, description="Replaces the verdict of its rules on calls.")
    skip: _Names | None = Field(None, description="Rules to leave out, such as discards-work.")
    arguments: _Names | None = Field(None, description="The arguments to judge. Left out: the usual names.")
    at: Annotated[tuple[Literal["call", "result", "answer"], ...], Field(min_length=1)] | None = Field(
        None, description="secrets, personal: where to look. Left out: calls and results."
    )
    detect: _Names | None = Field(None, description="secrets, personal: the kinds of data to look for.")
    logins: _Names | None = Field(None, description="secrets: tools that take a password, so that one does not ask.")
    folders: _Names | None = Field(None, description='paths: the folders to stay in. "." admits relative paths.')
    allow: _Names | None = Field(None, description="shell: command prefixes. sql: kinds of statement. urls: hosts.")
    block: _Names | None = Field(None, description="paths: globs. shell: commands. urls: hosts.")
    dialect: str | None = Field(None, description="sql: the database's dialect, such as postgres, mysql or sqlite.")
    functions: _Names | None = Field(None, description="sql: your own functions that a query may call without asking.")
    tables: _Names | None = Field(None, description="sql: the only tables that a query may name.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, entry: object) -> object:
        return {"pack": entry} if isinstance(entry, str) else entry

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        mapping = handler.resolve_ref_schema(handler(schema))
        return {"anyOf": [{"enum": ["secrets", "personal"]}, mapping]}

    @model_validator(mode="after")
    def _fits_its_pack(self) -> Self:
        rules, needed, optional = _PACKS[self.pack]
        given = {name for name, value in self if value is not None} - {"pack", "id", "tier", "then", "skip"}
        if missing := [name for name in needed if name not in given]:
            example = ", ".join(f"{name}: {_EXAMPLES[name]}" for name in needed)
            raise ValueError(
                f"the {self.pack} pack needs {' and '.join(missing)}: write {{pack: {self.pack}, {example}}}"
            )
        if foreign := given - {*needed, *optional}:
            raise ValueError(f'the {self.pack} pack has no "{min(foreign)}"; it takes {", ".join(needed + optional)}')
        names = [rule["id"] for rule in rules(self)]
        _choose(self.skip, names, "a rule of this pack")
        if not expand(self):
            raise ValueError("skip leaves none of the pack's rules; remove the pack instead")
        return self


def expand(include: Include) -> list[_Rule]:
    """The rules that an entry stands for, in the shape in which a constitution would spell them out."""
    rules = []
    for rule in _PACKS[include.pack][0](include):
        if not {rule["id"], rule["id"].partition("/")[0]} & set(include.skip or ()):
            rule |= {"id": f"{include.id or include.pack}/{rule['id']}", "tier": include.tier}
            if include.tools:
                rule["tools"] = list(include.tools)
            if include.then and rule["at"] == "call":
                rule["then"] = include.then
            rules.append(rule)
    return rules


def _choose(chosen: tuple[str, ...] | None, known: list[str], what: str) -> None:
    for name in chosen or ():
        if name not in known:
            advice = did_you_mean(name.lower(), known, f"Choose from {', '.join(known)}.")
            raise ValueError(f'"{name}" is not {what}.{advice}')


def _cel(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _rule(name: str, when: str, then: str, because: str, instead: str) -> _Rule:
    return {"id": name, "at": "call", "when": when, "then": then, "because": because, "instead": instead}


def _any(include: Include, test: str) -> str:
    """A condition that holds if `test` does for any judged argument, which it calls `it`."""
    if include.pack == "paths" and not include.arguments:
        return f"paths_in(args).exists(it, {test})"
    reader = "shell_lines" if include.pack == "shell" else "texts"
    return f"{reader}(args, {_cel(include.arguments or USUAL_ARGUMENTS[include.pack])}).exists(it, {test})"


def _data(include: Include, what: str, in_calls: Iterable[_Rule]) -> Iterator[_Rule]:
    _choose(include.detect, sorted(detectors.KINDS), "a kind of data")
    for at in dict.fromkeys(include.at or ("call", "result")):
        if at == "call":
            yield from in_calls
        else:
            yield {
                "id": f"in-{at}",
                "at": at,
                "when": "true",
                "then": "redact",
                "because": f"The {at} may hold {what}.",
                "redact": {"detect": list(include.detect or [include.pack])},
            }


def _secrets(include: Include) -> Iterator[_Rule]:
    return _data(include, "a credential", _credentials_in_calls(include))


def _credentials_in_calls(include: Include) -> Iterator[_Rule]:
    kinds = detectors.members(include.detect or ["secrets"])
    if certain := sorted(kinds - detectors.GUESSED):
        yield _rule("in-call", f"holds(args, {_cel(certain)})", "deny", "The arguments hold a credential.", _WITHOUT)
    if guessed := sorted(kinds & detectors.GUESSED):
        when = f"holds(args, {_cel(guessed)})" + (f" && !(tool in {_cel(include.logins)})" if include.logins else "")
        yield _rule("in-call/guess", when, "ask", "The arguments seem to hold a credential.", _WITHOUT)


def _personal(include: Include) -> Iterator[_Rule]:
    # Addresses and account numbers are what mail and payment tools are for; vouching guards those.
    when = f"holds(args, {_cel(include.detect or ('card', 'ssn'))})"
    return _data(
        include, "personal data", [_rule("in-call", when, "ask", "The arguments hold personal data.", _WITHOUT)]
    )


def _paths(include: Include) -> Iterator[_Rule]:
    folders = include.folders or ()
    for folder in folders:
        paths.inside(folder, folder)
    yield _rule(
        "outside-folder",
        _any(include, f"!{_cel(folders)}.exists(folder, inside(it, folder))"),
        "deny",
        "The path is outside the folders open to this agent.",
        f"Use a path inside {' or '.join(folders)}.",
    )
    when = _any(include, "is_sensitive(it)")
    yield _rule("sensitive-file", when, "deny", "Such a file holds credentials or hooks.", "Ask the user to handle it.")
    if include.block:
        when = _any(include, f"path_like(it, {_cel(include.block)})")
        yield _rule("blocked", when, "deny", "The path is closed to this agent.", "Ask the user to handle it.")


def _shell(include: Include) -> Iterator[_Rule]:
    for risk, then, because, instead in (
        ("destructive", "deny", "The command could wipe a disk or a whole tree.", "Name the files, with no variables."),
        ("privileged", "deny", "The command would run as another user.", "Run it without raising privileges."),
        ("unseen-code", "deny", "The command runs code that it does not show.", "Write the commands out."),
        ("discards-work", "ask", "The command throws away commits or changes.", "Use a form that keeps them."),
    ):
        yield _rule(risk, _any(include, f"{_cel(risk)} in shell_risks(it)"), then, because, instead)
    if include.allow:
        yield _rule(
            "not-allowed",
            _any(include, f"!runs_only(it, {_cel(include.allow)})"),
            "ask",
            "The command is not among those that may run unattended.",
            f"Use only {', '.join(include.allow)}, without setting variables or redirecting to files.",
        )
    if include.block:
        when = _any(include, f"runs(it, {_cel(include.block)})")
        yield _rule("blocked", when, "deny", "The command is closed to this agent.", "Ask the user to run it.")


def _sql(include: Include) -> Iterator[_Rule]:
    allowed, dialect = include.allow or ("select",), _cel(include.dialect)
    _choose(allowed, list(sql.ACTIONS), "a kind of statement")
    _choose((include.dialect or "",), sql.dialects(), "a SQL dialect")
    yield _rule(
        "not-allowed",
        _any(include, f"sql_actions(it, {dialect}).exists(action, !(action in {_cel(allowed)}))"),
        "deny",
        "The query has a kind of statement that is closed to this agent.",
        f"Use only {', '.join(allowed).upper()}.",
    )
    for risk, because, instead in (
        ("every-row", "The query would change every row of a table.", "Add a WHERE clause that picks the rows."),
        ("unsafe-function", "The query calls a function that reaches beyond its tables.", "Leave that function out."),
    ):
        yield _rule(risk, _any(include, f"{_cel(risk)} in sql_risks(it, {dialect})"), "deny", because, instead)
    known = sorted(name.lower() for name in include.functions or ())
    yield _rule(
        "unknown-function",
        _any(include, f"sql_unknown_functions(it, {dialect}).exists(name, !(name in {_cel(known)}))"),
        "ask",
        "The query calls a function that is not known to be harmless.",
        "Use built-in functions only.",
    )
    if include.tables:
        tables = sorted({spelling for table in include.tables for spelling in (table, table.lower())})
        yield _rule(
            "other-table",
            _any(include, f"sql_tables(it, {dialect}).exists(table, !(table in {_cel(tables)}))"),
            "deny",
            "The query names a table that is closed to this agent.",
            f"Use only {', '.join(include.tables)}.",
        )


def _urls(include: Include) -> Iterator[_Rule]:
    for pattern in (include.allow or ()) + (include.block or ()):
        try:
            network.host_in("localhost", [pattern])
        except ValueError:
            raise ValueError(f'"{pattern}" is not a host; write acme.com or *.acme.com, with no port or path') from None
    when = _any(include, '!(scheme(it) in ["https", "http", ""])')
    yield _rule("scheme", when, "deny", "Only web addresses are open to this agent.", "Use an https:// URL.")
    if include.allow:
        when = _any(include, f"!host_in(host(it), {_cel(include.allow)})")
        yield _rule("not-allowed", when, "deny", "The host is not listed.", f"Use {' or '.join(include.allow)}.")
    else:
        when = _any(include, "!is_public(it)")
        yield _rule("private-host", when, "deny", "The URL points into a private network.", "Use a public address.")
    if include.block:
        when = _any(include, f"host_in(host(it), {_cel(include.block)})")
        yield _rule("blocked", when, "deny", "The host is closed to this agent.", "Use another source.")


# Each pack's rules, the settings it needs and those it also takes.
_PACKS: dict[str, tuple[Callable[[Include], Iterator[_Rule]], tuple[str, ...], tuple[str, ...]]] = {
    "secrets": (_secrets, (), ("tools", "at", "detect", "logins")),
    "personal": (_personal, (), ("tools", "at", "detect")),
    "paths": (_paths, ("tools", "folders"), ("arguments", "block")),
    "shell": (_shell, ("tools",), ("arguments", "allow", "block")),
    "sql": (_sql, ("tools", "dialect"), ("arguments", "allow", "tables", "functions")),
    "urls": (_urls, ("tools",), ("arguments", "allow", "block")),
}
_EXAMPLES = {"tools": "[my_tool]", "folders": "[/srv/files]", "dialect": "postgres"}
