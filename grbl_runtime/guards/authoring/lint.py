"""Find what loads without fault and is still wrong: rules that cannot match, and trust that outsiders can reach.

An error is a certain mistake. A warning is a guess from names, or something that may be meant.
"""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from grbl_runtime.guards.authoring import vocabulary as known
from grbl_runtime.guards.authoring.definition import MCP_CONTENT, ToolDefinition
from grbl_runtime.guards.authoring.entries import asked_for
from grbl_runtime.guards.authoring.guessing import Guess, reads_outsiders, topic
from grbl_runtime.guards.authoring.literals import dead_literals, named_tools
from grbl_runtime.guards.authoring.reach import always_stopped
from grbl_runtime.guards.authoring.yaml_text import inline
from grbl_runtime.guards.helpers.paths import names_a_path
from grbl_runtime.guards.packs import USUAL_ARGUMENTS, Include
from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.schema.base import is_glob, names_tool
from grbl_runtime.guards.schema.constitution import Constitution, Location
from grbl_runtime.guards.schema.rules import Clause, Limit, Rule
from grbl_runtime.guards.schema.tools import Tool
from grbl_runtime.text import did_you_mean, last_word, name_words
from grbl_runtime.values import Json

_NOTICE = 14 * 86_400
_SOURCES = ("user", "operator", "memory")
_OPEN_HOSTS = r"gmail\.com|outlook\.com|hotmail\.com|yahoo\.com|icloud\.com|proton\.me|github\.io|amazonaws\.com"
_TOO_BROAD = re.compile(rf"[^/]*[@.]\*|\*|(?:.*@)?\*(?:[\w-]+\.\w+|\.(?:com|net|org|io))|\*[@.](?:{_OPEN_HOSTS})")


class Problem(NamedTuple):
    level: Literal["error", "warning"]
    location: Location
    message: str


def lint(constitution: Constitution, definitions: Iterable[ToolDefinition] | None, now: float) -> list[Problem]:
    """Check a constitution against itself and, if they are given, against the definitions of all the agent's tools."""
    linter = _Linter(constitution, definitions, now)
    linter.check()
    return list(dict.fromkeys(linter.problems))


class _Linter:
    def __init__(self, constitution: Constitution, definitions: Iterable[ToolDefinition] | None, now: float) -> None:
        self.constitution, self.now = constitution, now
        self.defined = {definition.name: definition for definition in definitions or ()}
        self.complete = definitions is not None
        self.names = self.defined.keys() if self.complete else constitution.tools.keys()
        self.problems: list[Problem] = []

    def error(self, location: Location, message: str) -> None:
        self.problems.append(Problem("error", location, message))

    def warn(self, location: Location, message: str) -> None:
        self.problems.append(Problem("warning", location, message))

    def check(self) -> None:
        constitution = self.constitution
        for name in sorted(self.defined.keys() - set(constitution.unguarded)):
            if self.defined[name].kind == "hosted":
                self.warn(("tools",), f"{name} cannot be guarded, so the agent is refused until `unguarded:` names it.")
            elif self.defined[name].kind == "tool" and name not in constitution.tools:
                self.warn(("tools",), f"{name} is not declared, so it is a send with an untrusted result.")
        for name, tool in constitution.tools.items():
            self._unknown_tool(("tools", name), name)
            for check in (self._arguments, self._effect, self._pointers, self._vouchers, self._trust):
                check(name, tool)
        for n, include in enumerate(constitution.include):
            self._pack(("include", n), include)
        for (section, n), clause in constitution.clauses():
            if section == "limits" or n < len(constitution.rules):
                self._clause((section, n), clause)
        read = [compiled(source).syntax.reads.get("values", frozenset()) for _, source in constitution.expressions()]
        for key in constitution.values:
            if not any(keys is None or key in keys for keys in read):
                self.warn(("values", key), f"nothing reads values.{key}.")

    def _pack(self, location: Location, include: Include) -> None:
        self._coverage(location, include.tools)
        judged = include.arguments or USUAL_ARGUMENTS.get(include.pack)
        for definition in self._covered(include.tools):
            by_name = judged is USUAL_ARGUMENTS["paths"] and any(map(names_a_path, definition.arguments))
            if judged and not (by_name or definition.arguments.keys() & set(judged)):
                fault = f"the {include.pack} pack finds no argument to judge in {definition.name}"
                advice = f"Name one under arguments: {', '.join(definition.arguments) or 'none'}."
                self.error(location, f"{fault}, and would deny every call. {advice}")

    def _covered(self, patterns: tuple[str, ...] | None) -> list[ToolDefinition]:
        named = (definition for name, definition in self.defined.items() if names_tool(patterns, name))
        return [definition for definition in named if patterns or definition.kind == "tool"]

    def _unknown_tool(self, location: Location, name: str) -> None:
        if name in self.names or name in self.constitution.unguarded or name in MCP_CONTENT:
            return
        if self.complete:
            self.error(location, f'the agent has no tool named "{name}".{did_you_mean(name, self.names)}')
        elif hint := did_you_mean(name, self.names, cutoff=0.85):
            self.warn(location, f'"{name}" is not declared under tools.{hint}')

    def _coverage(self, location: Location, patterns: tuple[str, ...] | None) -> None:
        for pattern in patterns or ():
            if not is_glob(pattern):
                self._unknown_tool((*location, "tools"), pattern)
            elif self.complete and not any(names_tool((pattern,), n) for n in (*self.defined, *MCP_CONTENT)):
                self.error((*location, "tools"), f'"{pattern}" matches none of the agent\'s tools.')

    def _clause(self, location: Location, clause: Rule | Limit) -> None:
        self._coverage(location, clause.tools)
        if clause.expires and (left := clause.expires.timestamp() - self.now) < _NOTICE:
            tense = "expires" if left > 0 else "expired"
            self.warn((*location, "expires"), f'"{clause.id}" {tense} on {clause.expires:%Y-%m-%d}.')
        if clause.when and _never(clause.when):
            self.error((*location, "when"), f'"{clause.id}" can never match: its condition is always false.')
        for key, source in clause.expressions().items():
            for name in named_tools(compiled(source).syntax, self.constitution.values):
                self._unknown_tool((*location, key), name)
            self._reads((*location, key), clause, source)

    def _reads(self, location: Location, clause: Clause, source: str) -> None:
        syntax, covered = compiled(source).syntax, self._covered(clause.tools)
        by_tool = "tool" in syntax.reads
        for name in sorted(syntax.reads.get("args") or ()):
            careful, start = by_tool or syntax.tests_presence(name), f'"{clause.id}" reads args.{name}'
            lacking = [each for each in covered if name not in each.arguments and not _takes_anything(each)]
            if lacking and (not careful or len(lacking) == len(covered)):
                hint = did_you_mean(name, lacking[0].arguments) or " Narrow its tools, or test has() first."
                self.error(location, f"{start}, which {lacking[0].name} lacks.{hint}")
            elif not (careful or clause.tools or self.complete):
                advice = f"Give it tools, or start it with has(args.{name}) &&."
                self.warn(location, f"{start} on every tool, and denies a call without it. {advice}")
            elif not careful and (optional := [each.name for each in covered if _optional(each, name)]):
                advice = f"Test has(args.{name}) first."
                self.warn(location, f"{start}, and denies a call of {optional[0]} without it. {advice}")
        for message in dead_literals(syntax, self.constitution.values, [] if by_tool else covered, self.defined):
            self.error(location, f'"{clause.id}" {message}')

    def _arguments(self, name: str, tool: Tool) -> None:
        if (definition := self.defined.get(name)) is None or _takes_anything(definition):
            return
        named = {"free": () if tool.free == "all" else tool.free, "vouch": tool.vouch, "follow": tool.follow}
        named |= {key: [value] for key in ("opens", "sql", "shell") if (value := getattr(tool, key))}
        for key, arguments in named.items():
            for argument in arguments:
                if argument not in definition.arguments:
                    message = f'{name} has no argument "{argument}".{did_you_mean(argument, definition.arguments)}'
                    self.error(("tools", name, key), message)

    def _effect(self, name: str, tool: Tool) -> None:
        guess = Guess(self.defined.get(name, ToolDefinition(name)))
        if tool.effect == "read":
            if guess.verb or guess.runs_code or guess.urls or guess.mentions(known.REMOTE - {"browser"}):
                why = "it seems to change something" if guess.verb else "what it asks for can carry data out"
                message = f"{name} is declared a read, but {why}. Use {guess.effect}."
                self.warn(("tools", name, "effect"), message)
            return
        arguments = guess.tool.arguments or (() if tool.free == "all" else tool.free)
        for argument in filter(tool.frees, arguments) if tool.effect == "send" else ():
            if last_word(argument) in known.DESTINATIONS:
                message = f'"{argument}" is free, so injected text can choose where {name} sends. Vouch for it instead.'
                self.warn(("tools", name, "free"), message)
        needed = [each for each in guess.arguments if each.required] or guess.arguments
        open_to_all = [tool.frees(each.name) or (each.options and tool.options == "free") for each in needed]
        unproven = tool.effect == "send" and (all(open_to_all) if needed else tool.free == "all")
        needs_asking = (guess.is_grave and asked_for(guess)) or unproven
        if needs_asking and "asked" not in tool.model_fields_set and not always_stopped(self.constitution, name):
            why = "destroys something or hands it over" if guess.is_grave else "can be called with free arguments alone"
            advice = f"Add `asked: {inline(asked_for(guess) or ['send'])}`, or `asked: []` if that is meant."
            self.warn(("tools", name), f"{name} {why}, whatever the user asked for. {advice}")

    def _pointers(self, name: str, tool: Tool) -> None:
        pointers = {pointer for each in tool.follow.values() for pointer in each}
        for pointer, key in (("site", "opens"), ("file", "opens"), ("sender", "sender")):
            if pointer in pointers and not any(getattr(each, key) for each in self.constitution.tools.values()):
                message = f"follow: {pointer} never vouches, because no tool declares `{key}`."
                self.error(("tools", name, "follow"), message)

    def _vouchers(self, name: str, tool: Tool) -> None:
        declared = self.constitution.tools
        self._patterns(("tools", name, "links"), tool.links)
        for argument, vouch in tool.vouch.items():
            location = ("tools", name, "vouch", argument)
            for source in (each.removeprefix("tool:") for each in vouch.sources or () if each not in _SOURCES):
                if source not in declared:
                    hint = did_you_mean(source, [*_SOURCES, *declared])
                    self.error(location, f'"{source}" is not a declared tool, so it never vouches.{hint}')
                elif declared[source].trust == "none":
                    self.error(location, f"{source} never vouches, because it has no trust.")
            self._patterns(location, vouch.like or ())

    def _patterns(self, location: Location, patterns: Iterable[str]) -> None:
        for pattern in filter(admits_strangers, patterns):
            self.warn(location, f'anyone can get an address or host that is like "{pattern}".')

    def _trust(self, name: str, tool: Tool) -> None:
        if tool.trust == "none":
            return
        location, definition = ("tools", name, "trust"), self.defined.get(name, ToolDefinition(name))
        paths = [] if isinstance(tool.trust, str) else [path for path in tool.trust if path != "ids"]
        fields = _fields(definition.returns) if tool.trust == "all" else list(map(_last_name, paths))
        if "ids" in tool.trust and (tool.opens or tool.shell):
            message = f"{name} returns an outsider's own text, which can pass for a record with ids. Trust none of it."
            self.warn(location, message)
        advice = "If so, injected text can vouch for itself: trust only what your own system assigns."
        if open_fields := [each for each in fields if _outsiders(each, reads_outsiders(name))]:
            self.warn(location, f'can an outsider set "{open_fields[0]}" in {name}? {advice}')
        elif reads_outsiders(name) and (tool.trust == "all" or "" in fields):
            self.warn(location, f"can an outsider write any of what {name} returns? {advice}")
        for other, writer in self.constitution.tools.items():
            launders = tool.effect == "read" and writer.effect != "read" and writer.free and tool.trust == "all"
            if launders and not (tool.store and writer.store) and topic(name) == topic(other):
                message = f"{name} is trusted, and may return what the model freely wrote through {other}."
                self.warn(location, f"{message} Give both the same store.")


def admits_strangers(pattern: str) -> bool:
    """Whether anyone can get an address or a host that is like this."""
    return bool(_TOO_BROAD.fullmatch(pattern.rpartition("://")[2].partition("/")[0]))


def _never(source: str) -> bool:
    try:
        return not compiled(source).needs and not compiled(source).holds({})
    except Unevaluable:
        return False


def _takes_anything(definition: ToolDefinition) -> bool:
    return bool(definition.schema.get("additionalProperties")) or "properties" not in definition.schema


def _optional(definition: ToolDefinition, name: str) -> bool:
    return name in definition.arguments and name not in definition.required


def _last_name(path: str) -> str:
    """The field in which a JSONPath ends, or "" if it takes whole records."""
    match = re.search(r"""(?:\.(\w+)|\[["']([^"']+)["']\])(?:\[\*\])?\Z""", path)
    return match[1] or match[2] if match else ""


def _fields(schema: Json) -> list[str]:
    """Every property that a JSON Schema names, at any depth."""
    if isinstance(schema, dict):
        return [*schema.get("properties", ()), *_fields(list(schema.values()))]
    return [name for item in schema for name in _fields(item)] if isinstance(schema, list) else []


def _outsiders(field: str, inbound: bool) -> bool:
    """In what outsiders wrote, whatever is no id may be theirs. Elsewhere the field's name has to say so."""
    theirs = known.OUTSIDERS_FIELDS | {"name", "email", "to"} if inbound else known.OUTSIDERS_FIELDS
    return last_word(field) not in ("id", "ids") and not theirs.isdisjoint(name_words(field))
